"""An id that returns after the retention is a new item, whatever the batching and the expiry."""

import random
from collections import Counter

import pytest

from monitor.app.replay import replay_batch
from monitor.config import Model
from monitor.config.base import Duration
from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES
from monitor.join.count_delta import MAX_LABELS_PER_ID, MAX_RESTATEMENTS
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR
from tests.join import reference
from tests.join.reference import START_TIME, WALL_CLOCK, Label, Prediction

MODEL = Model(horizon=Duration(2 * DAY))  # the retention is 3 days
MEMORY_BUDGETS = pytest.mark.parametrize("memory_mb", [100, 1e-6])


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path}/m.db") as database:
        yield database


def ingest_batches(database, memory_mb, *batches):
    """Keep only the first batch to `memory_mb`, so that the others meet in memory, unswept."""
    reference.ingest_records(reference.start_engine(database, MODEL, memory_mb), MODEL, batches[0])
    engine = reference.start_engine(database, MODEL)
    for batch in batches[1:]:
        reference.ingest_records(engine, MODEL, batch)
    list(engine.sweep_shards())


def count_by_day(database):
    """Return the item counts by (day after START_TIME, actual class)."""
    counts = Counter()
    for (start, actual, column), value in reference.read_counts(
        database, MODEL, by=["start", "actual"]
    ).items():
        if column == "items":
            counts[(start - START_TIME) // DAY, actual] += value
    return dict(counts)


@pytest.mark.parametrize(("seed", "memory_mb"), [(0, 100), (1, 0.002), (2, 1e-6)])
def test_expiry_and_batching_change_no_count(database, seed, memory_mb):
    rng = random.Random(seed)
    records = []
    for _ in range(120):
        item_id, ts = str(rng.randrange(25)), rng.randrange(16 * 24) * HOUR
        records += [Prediction(item_id, ts, version, rng.randrange(2)) for version in "xy"]
        records += [Label(item_id, ts + rng.randrange(48) * HOUR, actual=rng.randrange(2))]
    records.sort(key=lambda record: record.ts)
    engine = reference.start_engine(database, MODEL, memory_mb)
    for start in range(0, len(records), 30):
        reference.ingest_records(engine, MODEL, batch := records[start : start + 30])
        engine.expire_join_state(WALL_CLOCK, force=True, as_of=START_TIME + batch[-1].ts)
    assert reference.read_counts(database, MODEL) == reference.compute_expected_cells(
        MODEL, records
    )
    expected = reference.count_history(MODEL, records)
    for name in TABLE_SHAPES:
        assert reference.read_counts(database, MODEL, name) == reference.flatten_table(
            getattr(expected, name), name
        )


@pytest.mark.parametrize("replay_count", [1, 2])
def test_label_does_not_pass_to_next_item_after_expiry(database, replay_count):
    first = [Prediction("a", predicted=0), Label("a", 2 * DAY), Prediction("b", 4 * DAY)]
    first += [Label("b", 4 * DAY)]
    second = [Prediction("a", 4 * DAY + HOUR, predicted=0), Label("c", 4 * DAY + HOUR)]
    for records in [first + second] if replay_count == 1 else [first, second]:
        replay_batch(database, MODEL, reference.make_batch(MODEL, records))
    assert count_by_day(database) == {
        (0, ALL_PREDICTIONS): 1,
        (0, 1): 1,
        (4, ALL_PREDICTIONS): 2,
        (4, 1): 1,
    }
    assert reference.read_totals(database, MODEL)["held"] == 2
    with database.read() as connection:
        assert find_mistakes(ModelReader(connection, MODEL)).is_empty()


def test_undated_labels_of_two_replays_apply_to_their_own_items(database):
    for day in (0, 10):
        records = [Prediction("a", day * DAY), Label("a", None), Prediction("b", (day + 5) * DAY)]
        replay_batch(database, MODEL, reference.make_batch(MODEL, records))
    assert [day for day, actual in sorted(count_by_day(database)) if actual == 1] == [0, 10]


@MEMORY_BUDGETS
def test_repeat_does_not_suppress_next_item(database, memory_mb):
    ingest_batches(database, memory_mb, *([Prediction("a", day * DAY)] for day in (0, 2, 4)))
    assert count_by_day(database) == {(0, ALL_PREDICTIONS): 1, (4, ALL_PREDICTIONS): 1}
    totals = reference.read_totals(database, MODEL)
    assert (totals["duplicates"], totals["conflicts"], totals["held"]) == (1, 1, 2)


@MEMORY_BUDGETS
@pytest.mark.parametrize(("limit", "class_count"), [(MAX_LABELS_PER_ID, 2), (MAX_RESTATEMENTS, 1)])
def test_label_limits_apply_to_each_item(database, memory_mb, limit, class_count):
    labels = [Label("a", 2 * DAY + n, actual=n % class_count) for n in range(limit)]
    second = [Prediction("a", 4 * DAY), Label("a", 4 * DAY, actual=0)]
    ingest_batches(database, memory_mb, [Prediction("a")], labels, second)
    assert count_by_day(database) == {
        (0, ALL_PREDICTIONS): 1,
        (0, class_count - 1): 1,
        (4, ALL_PREDICTIONS): 1,
        (4, 0): 1,
    }
    assert reference.read_totals(database, MODEL)["rejects"] == 0


def test_versions_are_paired_within_each_item():
    records = [Prediction("a", n * 4 * DAY, version) for n in range(10) for version in "xy"]
    records += [Prediction("b", 0, "x"), Prediction("b", 4 * DAY, "y")]
    assert reference.count_history(MODEL, records).pairs["weight"].to_list() == [1] * 10


@MEMORY_BUDGETS
def test_errors_lists_only_the_item_that_was_labelled(database, memory_mb):
    second = [Prediction("a", 4 * DAY, predicted=0)]
    ingest_batches(database, memory_mb, [Prediction("a", predicted=0), Label("a", 2 * DAY)], second)
    with database.read() as connection:
        assert find_mistakes(ModelReader(connection, MODEL), end=START_TIME + DAY).height == 1
        assert find_mistakes(ModelReader(connection, MODEL), start=START_TIME + DAY).is_empty()


def test_redelivery_and_retry_are_not_conflicts(database):
    repeats = [
        Prediction("a"),
        Prediction("a", 30),
        Prediction("a", HOUR),
        Prediction("a", score=1),
    ]
    ingest_batches(database, 100, [Prediction("a")], repeats)
    totals = reference.read_totals(database, MODEL)
    assert (totals["duplicates"], totals["conflicts"]) == (4, 2)
