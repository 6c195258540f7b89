"""The worker loop on tables: late commits, updates, ties, outages and catch-up."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest

from monitor.config.load import parse_config
from monitor.domain.records import Partition
from monitor.ingest import backfill_guard, consumer
from monitor.server.endpoints import Endpoints
from monitor.server.worker_status import WorkerStatus
from monitor.sources.memory import MemoryBroker
from monitor.sources.sql import scanner, table
from monitor.store.database import Database
from monitor.util.errors import UnavailableError
from tests.app.deployment import START
from tests.app.sql_deployment import SqlDeployment

on_sqlite_only = pytest.mark.parametrize("source_url", ["sqlite"], indirect=True)
on_postgres_only = pytest.mark.parametrize("source_url", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def shrink_pages_and_intervals(monkeypatch):
    monkeypatch.setattr(table, "PAGE_ROWS", 16)
    monkeypatch.setattr(scanner, "OVERLAP_ROWS", 4)
    monkeypatch.setattr(scanner, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(backfill_guard, "GRACE_SECONDS", 0)


@pytest.fixture(params=["sqlite", "postgres"])
def source_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'source.db'}"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def deployment(source_url, tmp_path):
    broker = MemoryBroker()
    broker.open_source = None  # the default is Kafka, which must not be opened
    return SqlDeployment(broker, f"sqlite:///{tmp_path / 'monitor.db'}", source_url)


def count_positive_labels(deployment):
    with deployment.open_reader("a") as reader:
        return reader.read_table("cells", actual=1)["items"].sum()


@pytest.mark.parametrize(
    "get_cursor",
    [lambda i: i // 5, lambda i: i // 35, lambda i: None if i % 2 else i],
    ids=["small_ties", "ties_larger_than_a_page", "nulls"],
)
def test_each_row_is_read_once_across_restarts(deployment, get_cursor):
    for indexes in (range(38), range(38, 44)):  # the restart is inside a tie
        deployment.insert_items(indexes, get_cursor)
        with deployment.start_worker("a") as worker:
            deployment.run_until_totals((indexes.stop, indexes.stop, 0), worker)
        assert (worker.status.problem, worker.status.paused_inputs) == (None, {})
    assert count_positive_labels(deployment) == 44


@pytest.mark.parametrize("column_type", ["TIMESTAMP", "TIMESTAMPTZ"])
def test_timestamp_cursor_finds_rows_that_commit_days_late(deployment, column_type):
    def get_time(index):
        time = datetime(2021, 1, 4, tzinfo=UTC) + timedelta(days=index // 3)
        return time.isoformat() if deployment.engine.name == "sqlite" else time

    deployment.execute("ALTER TABLE labels DROP COLUMN seq")
    deployment.execute(f"ALTER TABLE labels ADD COLUMN seq {column_type}")
    deployment.insert_rows("predictions", range(40))
    deployment.insert_rows("labels", range(2, 39), get_time)
    with deployment.start_worker("a") as worker:
        deployment.run_until_totals((40, 37, 0), worker)
    deployment.insert_rows("labels", [0, 1, 39], get_time)
    with deployment.start_worker("ab") as worker:
        deployment.run_until_totals((40, 40, 0), worker, model_names="ab")


@on_postgres_only
def test_row_of_a_transaction_that_stays_open_is_read_after_its_commit(deployment):
    with deployment.start_worker("a") as worker, deployment.engine.connect() as connection:
        connection.exec_driver_sql(f"INSERT INTO labels VALUES (0, 'i0', {START}, NULL, 1)")
        deployment.insert_items(range(1, 30))
        deployment.run_until_totals((29, 29, 0), worker)
        connection.commit()
        deployment.run_until_totals((29, 30, 0), worker)


@pytest.mark.parametrize("cursor_update", ["seq", "seq + 100"], ids=["in_place", "new_cursor"])
def test_updated_label_corrects_the_counts_and_can_be_restored(deployment, cursor_update):
    deployment.insert_items(range(20), lambda i: i // 2)
    with deployment.start_worker("a") as worker:
        deployment.run_until_totals((20, 20, 0), worker)
        for update_count, label in enumerate((0, 1, 0), 1):
            deployment.execute(
                f"UPDATE labels SET label = {label}, seq = {cursor_update} WHERE id = 'i2'"
            )
            deployment.run_until_totals((20, 20 + update_count, 0), worker)
            assert count_positive_labels(deployment) == 19 + label


@on_sqlite_only
def test_unmapped_changes_and_a_reload_of_the_table_count_nothing_again(deployment):
    deployment.insert_items(range(20))
    with deployment.start_worker("a") as worker:
        deployment.run_until_totals((20, 20, 0), worker)
        deployment.execute("UPDATE predictions SET note = 'seen'")
        deployment.execute("ALTER TABLE predictions ADD COLUMN version TEXT")  # mapped by default
        deployment.execute("DELETE FROM labels")
        deployment.insert_rows("predictions", [20])
        deployment.run_until_totals((21, 20, 0), worker)
        deployment.execute("ALTER TABLE predictions DROP COLUMN version")
        deployment.insert_rows("labels", range(21))
        deployment.run_until_totals((21, 21, 0), worker)
    with deployment.open_reader("a") as reader:
        assert reader.read_totals()["duplicates"] == 0


@on_sqlite_only
def test_absent_and_new_models_catch_up_on_several_workers(deployment, postgres_url):
    deployment.database_url = postgres_url
    for stop, model_names in ((20, "ab"), (40, "a")):
        deployment.insert_items(range(stop - 20, stop), lambda i: None if i == 7 else i % 25)
        with deployment.start_worker(model_names) as worker:
            deployment.run_until_totals((stop, stop, 0), worker, model_names=model_names)
    with deployment.start_worker("abc") as first:
        first.run_iteration()
        with deployment.start_worker("abc") as second:
            deployment.insert_items(range(40, 50))
            deployment.run_until_totals((50, 50, 0), first, second, model_names="abc")
            deployment.run_until(lambda: deployment.read_clock() == START + 49 * 60, first, second)
    assert first.status.records_read > 0 < second.status.records_read


@on_sqlite_only
@pytest.mark.parametrize("is_committed", [False, True], ids=["rolled_back", "committed"])
def test_commit_with_unknown_outcome_is_counted_once(deployment, monkeypatch, is_committed):
    attempts = []

    def write_and_fail(self, connection, *arguments):
        write(self, connection, *arguments)
        if self._stored_positions not in attempts:
            attempts.append(self._stored_positions)
            if is_committed:
                connection.connection.commit()
            raise UnavailableError("connection lost during commit")

    write = consumer.Consumer._write_batches
    monkeypatch.setattr(consumer.Consumer, "_write_batches", write_and_fail)
    deployment.insert_items(range(40))
    with deployment.start_worker("a") as worker:
        deployment.run_until_totals((40, 40, 0), worker)
    assert len(attempts) >= 3


@on_sqlite_only
@pytest.mark.parametrize("broker", ["memory", "kafka"], indirect=True)
@pytest.mark.parametrize("fault", ["no such table", "a query has been running"])
def test_fault_pauses_one_input_and_holds_the_clock(
    broker, source_url, tmp_path, monkeypatch, fault
):
    def produce_predictions(indexes):
        records = [{"id": f"i{i}", "ts": START + 60 * i, "score": 1} for i in indexes]
        partition = Partition(deployment.topics["predictions"], 0)
        broker.append_messages(partition, [json.dumps(record).encode() for record in records])

    deployment = SqlDeployment(broker, f"sqlite:///{tmp_path / 'm.db'}", source_url, ["labels"])
    produce_predictions(range(10))
    deployment.insert_rows("labels", range(5))
    is_released, connect = threading.Event(), table.SqlTable._connect
    with deployment.start_worker("a") as worker:
        deployment.run_until(lambda: deployment.read_clock() == START + 9 * 60, worker)
        with monkeypatch.context() as patch:
            if fault == "no such table":
                deployment.execute("ALTER TABLE labels RENAME TO moved")
            else:
                patch.setattr(scanner, "SLOW_QUERY_SECONDS", 0.2)
                patch.setattr(
                    table.SqlTable, "_connect", lambda t: is_released.wait() and connect(t)
                )
            deployment.run_until(lambda: worker.status.paused_inputs, worker)
            produce_predictions(range(10, 300))
            deployment.run_until_totals((300, 5, 0), worker)
            assert f"sql.labels: {fault}" in worker.status.paused_inputs["labels"]
            assert worker.status.problem is None
            assert deployment.read_clock() == START + 9 * 60
        is_released.set()
        if fault == "no such table":
            deployment.execute("ALTER TABLE moved RENAME TO labels")
        deployment.insert_rows("labels", range(5, 100))
        deployment.run_until(lambda: deployment.read_clock() == START + 299 * 60, worker)
        deployment.run_until_totals((300, 100, 0), worker)
        assert worker.status.paused_inputs == {}


def test_paused_input_fails_readiness_and_only_the_models_that_read_it(tmp_path):
    config = parse_config('[models.a]\nlabels.topic = "disputes"\n[models.b]')
    with Database(f"sqlite:///{tmp_path / 'monitor.db'}") as database:
        endpoints = Endpoints(config, database)
        endpoints.publish([], WorkerStatus(is_ready=True, paused_inputs={"disputes": "refused"}))
        assert endpoints._serve_readiness({}).status == 503
        reasons = [endpoints._get_pipeline_health(name).not_ready_reason for name in "ab"]
    assert reasons == ["refused", None]
