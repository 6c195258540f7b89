"""Unloading, erasing and dropping while a worker is live."""

import polars as pl
import pytest

from monitor.app.erasing import erase_ids
from monitor.app.load_tracker import LoadTracker
from monitor.app.unloading import unload_file
from monitor.cli import main
from monitor.domain.records import Batch
from monitor.ingest.engine import IngestEngine
from monitor.sources.memory import MemoryBroker
from monitor.store import catalog, inbox, loads
from monitor.util.errors import MonitorError
from monitor.util.times import MICROS_PER_SECOND
from tests.app.deployment import START, Deployment


@pytest.fixture
def deployment(database_url):
    deployment = Deployment(MemoryBroker(), database_url)
    deployment.create_topics()
    return deployment


def start_wrong_load(database, model):
    """Return a function that queues, as a file, the stream's first 20 items with other scores."""
    empty, engine = Batch.empty(model), IngestEngine(database, [model], 10)
    rows = [
        (f"i{i}", (START + 60 * i) * MICROS_PER_SECOND, "", 0, 0.1, 1.0, 0.0) for i in range(20)
    ]
    batch = Batch(pl.DataFrame(rows, empty.predictions.schema, orient="row"), empty.labels)
    tracker = LoadTracker(engine.joiners[model.name].model_id, {"hash": "wrong.csv"}, {}, START)
    batch = tracker.mark_input(batch, "hash")
    with engine.transaction() as connection:
        tracker.begin_loads(connection, [])

    def queue_batch():
        with engine.transaction() as connection:
            engine.ingest_batch(connection, model.name, tracker.assign_load_ids(batch), START)

    return queue_batch


def read_matrix(deployment, model_name="a"):
    with deployment.open_reader(model_name) as reader:
        cells = reader.read_table("cells", by=["predicted", "actual"]).filter(pl.col("actual") >= 0)
        return cells["predicted", "actual", "items"].sort("predicted").rows()


def test_streamed_repeats_count_once_the_file_is_unloaded(deployment):
    config = deployment.build_config("a")
    with deployment.start_worker("a") as worker:
        queue_batch = start_wrong_load(worker.database, config.models["a"])
        queue_batch()
        deployment.produce_items(30)
        deployment.run_until_caught_up(worker)
        assert read_matrix(deployment) == [(0, 1, 20), (1, 1, 10)]
        queue_batch()  # still in the inbox when the file is unloaded
        assert unload_file(worker.database, config, 1).restored_count == 20
        assert read_matrix(deployment) == [(1, 1, 30)]
        with pytest.raises(MonitorError, match="unloaded while"):
            queue_batch()

        deployment.item_count = 10  # redeliveries, which a stale cache would take for conflicts
        deployment.produce_items(30)
        deployment.run_until_caught_up(worker)
        worker.run_iteration()
        assert read_matrix(deployment) == [(1, 1, 40)]
        assert worker.evaluators[0].counts.cells.filter(predicted=0)["items"].sum() == 0
        with deployment.open_reader("a") as reader:
            totals = reader.read_totals()
            assert loads.list_loads(reader.connection) == []
        assert [totals[name] for name in ("predictions", "duplicates", "conflicts")] == [60, 40, 0]


def test_worker_forgets_an_erased_id_and_unconfigured_inbox_is_erased(deployment):
    config = deployment.build_config("a")
    with deployment.start_worker("a") as worker:
        start_wrong_load(worker.database, deployment.build_config("b").models["b"])()
        deployment.produce_items(2)
        deployment.run_until_caught_up(worker)
        assert erase_ids(worker.database, config, ["i1"]) == [("a", 1, 1, 0, 0), ("b", 0, 0, 1, 0)]
        deployment.item_count = 0
        deployment.produce_items(2)
        deployment.run_until_caught_up(worker)
        worker.run_iteration()
        assert read_matrix(deployment) == [(1, 1, 3)]
        with worker.database.write() as connection:
            queued = inbox.dequeue(connection, catalog.find_model(connection, "b").id, range(8))
    ids = {item_id for _, batch in queued for item_id in batch.predictions["id"]}
    assert ids == {f"i{i}" for i in range(20)} - {"i1"}


def test_only_a_model_without_a_worker_is_dropped(deployment, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def drop_model(name):
        return main(["models", "drop", name, "--yes", "--database", deployment.database_url])

    deployment.produce_items(4)
    deployment.run_to_end("ab")
    with deployment.start_worker("a") as worker:
        assert (drop_model("a"), drop_model("b")) == (1, 0)
        assert "a live `monitor run`" in capsys.readouterr().err
        deployment.produce_items(2)
        deployment.run_until_caught_up(worker)
    assert read_matrix(deployment) == [(1, 1, 6)]
    assert drop_model("a") == 0
    deployment.run_to_end("c")  # on SQLite it gets the dropped model's id
    assert read_matrix(deployment, "c") == [(1, 1, 6)]
