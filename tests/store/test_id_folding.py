"""Ids match in any spelling of a UUID, and the keys of a 0.1.0 database stay valid.

The database file was written by `monitor replay` of release 0.1.0, with one model for each entry
of `FIRST_IDS`: a prediction for each id in the first list, and a label for each in the second.
"""

import gzip
from pathlib import Path

import polars as pl
import pytest

from monitor.app.replay import replay_batch
from monitor.config.load import parse_config
from monitor.domain.ids import IdFolding, fold_ids
from monitor.join.keyed_batch import KeyedBatch
from monitor.store import inbox
from monitor.store.database import Database
from monitor.store.id_folding import select_compatible_folding
from monitor.store.reading import ModelReader
from monitor.store.registration import register_model
from tests.decode.helpers import EVENT_TIME_ISO, decode_labels, decode_predictions, make_prediction

A, B, C = (f"{digit * 8}-aaaa-4bbb-8ccc-{digit * 12}" for digit in "def")
DECOMPOSED, COMPOSED = "rene\u0301", "ren\u00e9"
FIRST_IDS = {
    "upper": ([A.upper(), "Ab1"], [B.upper()]),
    "lower": ([A, "Ab1"], [B]),
    "mixed": ([A.upper(), C], [B.upper()]),
    "labels_only": ([], [B.upper()]),
    "decomposed": ([DECOMPOSED], []),
}


def get_model(name):
    return parse_config(f"[models.{name}]").select_model(name)


def build_batch(prediction_ids, label_ids):
    predictions = decode_predictions(list(map(make_prediction, prediction_ids)))
    labels = decode_labels([{"id": text, "ts": EVENT_TIME_ISO, "label": 1} for text in label_ids])
    return predictions.concat([predictions, labels])


def replay_ids(database, name, prediction_ids, label_ids):
    """Replay the ids, and return the model's counts of predictions and of true positives."""
    replay_batch(database, get_model(name), build_batch(prediction_ids, label_ids))
    with database.read() as connection:
        cells = ModelReader(connection, get_model(name)).read_table("cells", by=["actual"])
    counts = dict(cells["actual", "items"].rows())
    return counts[-1], counts.get(1, 0)


def test_only_uuids_change_case():
    unchanged = ["Ab1", "ABCDEF", f"X{A.upper()}", None]
    ids = pl.Series([A.upper(), "{" + A.upper() + "}", "Ab" * 16, DECOMPOSED, *unchanged])
    assert fold_ids(ids).to_list() == [A, "{" + A + "}", "ab" * 16, COMPOSED, *unchanged]


def test_new_model_matches_any_spelling(database_url):
    with Database(database_url) as database:
        predictions = [A, A.upper(), B.upper(), DECOMPOSED, "Ab1"]
        assert replay_ids(database, "new", predictions, [A.upper(), B, COMPOSED, "ab1"]) == (4, 3)


@pytest.mark.parametrize(
    ("name", "prediction_ids", "label_ids", "expected_counts"),
    [
        # A redelivery, the prediction of a waiting label, and labels of held predictions.
        ("upper", [A.upper(), B.upper()], [A.upper(), "Ab1"], (3, 3)),
        ("upper", [A, B], [A, "ab1"], (3, 2)),
        ("lower", [A.upper(), B.upper()], [A.upper(), "Ab1"], (3, 3)),
        ("mixed", [A.upper(), C, B.upper()], [A.upper(), C], (3, 3)),
        ("labels_only", [B.upper()], [], (1, 1)),
        ("decomposed", [DECOMPOSED], [DECOMPOSED], (1, 1)),
    ],
)
def test_stored_ids_match_after_the_upgrade(
    tmp_path, caplog, name, prediction_ids, label_ids, expected_counts
):
    compressed = Path(__file__).with_name("id_folding.0.1.0.sqlite.gz").read_bytes()
    (tmp_path / "monitor.db").write_bytes(gzip.decompress(compressed))
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        assert replay_ids(database, name, prediction_ids, label_ids) == expected_counts
    assert ("ids match only as written" in caplog.text) == (name not in ("upper", "lower"))


def test_queued_and_logged_ids_both_determine_the_folding(database_url):
    model = get_model("m")
    queued = KeyedBatch.from_batch(model, build_batch([B], []), 0, clock=0, reach=1, undated=0)
    with Database(database_url) as database:
        replay_ids(database, "m", [A.upper()], [])
        with database.write() as connection:
            model_id = register_model(connection, model)
            assert select_compatible_folding(connection, model_id) is IdFolding.UPPER
            inbox.enqueue(connection, model_id, 0, 0, queued)
            assert select_compatible_folding(connection, model_id) is IdFolding.NONE
