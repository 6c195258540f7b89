"""Property tests: the engine matches the reference model for any batching, restart and budget."""

import random

import numpy as np
import pytest
from sklearn import metrics

from monitor.config import Model
from monitor.config.actions import Action
from monitor.config.base import Duration
from monitor.config.inputs import LabelFeed
from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES
from monitor.domain.records import WITHDRAWN
from monitor.join.index import HotRows, KeySet
from monitor.join.rows import LABEL_DTYPE
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR
from tests.join import reference
from tests.join.reference import Label, Prediction

FEEDS = tuple(
    LabelFeed(name=name, topic=name, precedence=rank)
    for name, rank in [("a", 0), ("b", 0), ("c", 1)]
)
ACTIONS = {
    "approve": Action(predicted=0),
    "review": Action(predicted=1, threshold=0.5),
    "decline": Action(predicted=1, threshold=0.9),
}
MODEL = Model(horizon=Duration(2 * DAY), segments=("country",), labels=FEEDS, actions=ACTIONS)


def generate_records(rng, record_count):
    """Return records with few ids and times, so repeats, ties and corrections are frequent.

    The times span almost four retentions, so ids return both within and after the retention.
    """

    def generate_record():
        item_id, ts = f"é{rng.randrange(record_count // 12 + 1)}", rng.randrange(-8, 22) * 9 * HOUR
        if rng.random() < 0.6:
            label_ts = None if rng.random() < 0.1 else ts
            return Label(item_id, label_ts, rng.randrange(3), rng.choice([0, 0, 1, 1, WITHDRAWN]))
        score = rng.choice([None, 0.1, 0.55, 0.9])
        weight_and_amount = rng.choice([1.0, 2.5]), rng.choice([0.0, 8.0, -2.0])
        action = rng.choice(list(ACTIONS))
        return Prediction(
            item_id,
            ts,
            rng.choice("xyz"),
            ACTIONS[action].predicted,
            score,
            *weight_and_amount,
            rng.choice("pq"),
            action,
        )

    records = [generate_record() for _ in range(record_count)]
    records += rng.choices(records, k=record_count // 4)
    rng.shuffle(records)
    return records


def split_randomly(rng, records, batch_count):
    boundaries = sorted(rng.choices(range(len(records)), k=batch_count - 1))
    return [
        records[start:end]
        for start, end in zip([0, *boundaries], [*boundaries, len(records)], strict=True)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_join_matches_reference_model(seed):
    rng = random.Random(seed)
    records = generate_records(rng, rng.choice([5, 40, 300]))
    counts = reference.count_history(MODEL, records)
    assert reference.flatten_table(counts.cells, "cells") == reference.compute_expected_cells(
        MODEL, records
    )


@pytest.mark.parametrize(("seed", "memory_mb"), [(0, 100), (1, 0.004), (2, 0.0001)])
def test_counts_are_independent_of_batching_restarts_and_budget(database_url, seed, memory_mb):
    rng = random.Random(seed)
    records = generate_records(rng, 400)
    with Database(database_url) as database:
        engine = reference.start_engine(database, MODEL, memory_mb)
        for batch in split_randomly(rng, records, 12):
            reference.ingest_records(engine, MODEL, batch)
            assert engine.hot_bytes <= memory_mb * 1e6
            if rng.random() < 0.25:
                engine = reference.start_engine(database, MODEL, memory_mb)
            elif rng.random() < 0.2:
                list(engine.sweep_shards())
        list(engine.sweep_shards())
        assert_counts_match_single_batch(database, records)


def test_shard_reassignment_preserves_counts(database_url):
    rng = random.Random(7)
    records = generate_records(rng, 300)
    with Database(database_url) as database:
        workers = [reference.start_engine(database, MODEL, 0.004, []) for _ in range(3)]
        for batch in split_randomly(rng, records, 8):
            # The previous owners detect the change at their next write.
            rng.choice(workers).claim_shards(rng.sample(range(8), 4))
            reference.ingest_records(rng.choice(workers), MODEL, batch)
        workers[0].claim_shards(range(8))
        reference.ingest_records(workers[0], MODEL, [])
        list(workers[0].sweep_shards())
        assert_counts_match_single_batch(database, records)


def assert_counts_match_single_batch(database, records):
    assert reference.read_counts(database, MODEL) == reference.compute_expected_cells(
        MODEL, records
    )
    expected = reference.count_history(MODEL, records)
    for name in TABLE_SHAPES.keys() - {"arrivals"}:
        assert reference.read_counts(database, MODEL, name) == reference.flatten_table(
            getattr(expected, name), name
        )
    by_feed = expected.arrivals.drop("start")
    assert reference.read_counts(
        database, MODEL, "arrivals", by=["feed", "actual"]
    ) == reference.flatten_table(by_feed, "arrivals")


def test_cells_and_errors_match_scikit_learn(tmp_path):
    records = generate_records(random.Random(3), 600)
    labelled = [
        (p, actual) for p, actual in reference.resolve_labels(MODEL, records) if actual is not None
    ]
    with Database(f"sqlite:///{tmp_path}/m.db") as database:
        engine = reference.start_engine(database, MODEL)
        for batch in split_randomly(random.Random(3), records, 6):
            reference.ingest_records(engine, MODEL, batch)
        list(engine.sweep_shards())
        cells = reference.read_counts(database, MODEL, by=["predicted", "actual"])
        with database.read() as connection:
            errors = find_mistakes(ModelReader(connection, MODEL))
            largest = find_mistakes(ModelReader(connection, MODEL), kind="fn", limit=3)
    actual, predicted, weights = zip(
        *((a, p.predicted, p.weight) for p, a in labelled), strict=True
    )
    expected = metrics.confusion_matrix(actual, predicted, sample_weight=weights)
    assert [[cells[p, a, "weight"] for p in (0, 1)] for a in (0, 1)] == expected.tolist()
    assert cells[1, ALL_PREDICTIONS, "weight"] >= expected[:, 1].sum()
    assert sorted(errors.select("id", "version", "action", "amount", "country").rows()) == sorted(
        (p.id, p.version, p.action, abs(p.amount), p.segment)
        for p, a in labelled
        if a != p.predicted
    )
    assert largest.equals(errors.filter(actual="1").head(3))
    assert errors["amount"].is_sorted(descending=True)


def test_versions_that_scored_the_same_id_are_paired():
    records = [
        Prediction("a", version="v2", predicted=0),
        Prediction("a", version="v1", predicted=1),
        Prediction("alone", version="v1"),
        Label("a"),
    ]
    pairs = reference.count_history(MODEL, records).pairs.sort("actual")
    assert pairs.select("^(version|predicted)_.$", "actual", "weight").rows() == [
        ("v1", "v2", 1, 0, ALL_PREDICTIONS, 1.0),
        ("v1", "v2", 1, 0, 1, 1.0),
    ]


def test_index_returns_all_rows_of_key_after_resizing():
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(0, 2**64, 30_000, np.uint64), 100_000)
    rows = np.zeros(len(keys), LABEL_DTYPE)
    rows["key"], rows["ts"] = keys, np.arange(len(keys))
    hot_rows = HotRows(LABEL_DTYPE)
    for part in np.array_split(rows, 17):
        hot_rows.append(part)
    query_keys = np.concatenate([keys[:200], rng.integers(0, 2**64, 200, np.uint64)])
    expected = np.flatnonzero(np.isin(keys, query_keys)).tolist()
    assert hot_rows.find_rows(query_keys)["ts"].tolist() == expected
    assert KeySet(query_keys).find_members(keys).tolist() == expected
