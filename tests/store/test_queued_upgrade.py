"""Records that 0.1.0 left in the inbox are counted after the upgrade.

0.1.0 wrote `inbox.0.1.0.sqlite.gz`. It counted the prediction `held`. A replay then queued a repeat
of it, the predictions `tp`, `fp` and `unlabelled`, and three labels, for a worker that never came.
"""

import gzip
from pathlib import Path

import pytest

from monitor.config.load import parse_config
from monitor.store import inbox
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from tests.join import reference
from tests.join.reference import Label, Prediction

CONFIG = '[models.fraud]\nsegments = ["country"]\n'
ACTIONS = "actions.pass = { predicted = 0 }\nactions.stop = { predicted = 1, threshold = 0.5 }\n"


@pytest.mark.parametrize("added_settings", ["", ACTIONS], ids=["same config", "actions added"])
def test_queued_records_are_counted_together_with_new_ones(tmp_path, added_settings):
    data = gzip.decompress(Path(__file__).with_name("inbox.0.1.0.sqlite.gz").read_bytes())
    (tmp_path / "monitor.db").write_bytes(data)
    model = parse_config(CONFIG + added_settings).models["fraud"]
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        with database.read() as connection:
            assert inbox.read_queued_bytes(connection)
        new_records = [
            Prediction("new", action="stop"),
            Label("new"),
            Label("unlabelled", actual=0),
        ]
        reference.ingest_records(reference.start_engine(database, model), model, new_records)
        cells = reference.read_counts(database, model, by=["predicted", "actual"])
        with database.read() as connection:
            assert not inbox.read_queued_bytes(connection)
            reader = ModelReader(connection, model)
            totals, errors = reader.read_totals(), find_mistakes(reader)
    assert [[cells[p, a, "items"] for p in (0, 1)] for a in (0, 1)] == [[1, 1], [1, 2]]
    assert [totals[name] for name in ("held", "duplicates", "conflicts")] == [5, 1, 0]
    assert sorted(errors.select("id", "country").rows()) == [("fp", "DE"), ("held", "US")]
