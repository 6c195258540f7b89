"""The worker loop on every source. `-k "memory or files"` runs it without a JVM."""

import pytest
from sqlalchemy import event, text

from monitor.domain.records import Partition
from monitor.ingest import consumer
from monitor.store import subscriptions
from monitor.util.errors import MonitorError, UnavailableError
from tests.app.deployment import PARTITION_COUNT, START, Deployment
from tests.store.formats import create_database

on_memory_only = pytest.mark.parametrize("broker", ["memory"], indirect=True)


def test_model_left_out_of_the_config_catches_up(deployment):
    for model_names in ("ab", "a"):
        deployment.produce_items(10)
        assert deployment.run_to_end(model_names) == 20
    assert deployment.read_totals("b") == (10, 10, 0)
    deployment.produce_items(10)
    deployment.run_to_end("ab")
    assert deployment.read_totals("a") == deployment.read_totals("b") == (30, 30, 0)
    deployment.produce_items(10)
    assert deployment.run_to_end("ab") == 20  # caught up again, so each message is read once


def test_models_at_different_offsets_catch_up_on_several_workers(
    deployment, postgres_url, monkeypatch
):
    deployment.database_url = postgres_url
    for model_names in ("abc", "ab", "a"):
        deployment.produce_items(10)
        deployment.run_to_end(model_names)
    monkeypatch.setattr(consumer, "MAX_BATCH_RECORDS", 20)
    with deployment.start_worker("abcd") as first:
        first.run_iteration()
        with deployment.start_worker("abcd") as second:
            deployment.produce_items(10)
            deployment.run_until_caught_up(first, second)
    assert second.status.records_read > 0
    assert [deployment.read_totals(name) for name in "abcd"] == [(40, 40, 0)] * 4


@on_memory_only
def test_new_model_delays_no_other_model_and_has_its_own_watermark(deployment, monkeypatch):
    deployment.produce_items(400)
    deployment.run_to_end("a")
    deployment.produce_items(10)
    monkeypatch.setattr(consumer, "MAX_BATCH_RECORDS", 200)
    with deployment.start_worker("ab") as worker:
        worker.run_iteration()
        assert deployment.read_totals("a") == (410, 410, 0)
        assert deployment.read_totals("b") == (100, 100, 0)
        assert worker.consumer.catch_up_lag == {"b": 620}
        assert not any(worker.consumer.lag.values())
        with deployment.open_reader("b") as reader:
            assert START < reader.timeline.now < START + 100 * 60
        deployment.run_until_caught_up(worker)
    assert deployment.read_totals("b") == (410, 410, 0)


# A file cannot lose only its first lines.
@pytest.mark.parametrize("broker", ["memory", "kafka"], indirect=True)
def test_loss_is_recorded_only_for_the_models_that_missed_the_records(deployment):
    for model_names in ("ab", "a"):
        deployment.produce_items(10)
        deployment.run_to_end(model_names)
    deployment.produce_items(10)
    deployment.broker.delete_messages(Partition(deployment.topics["labels"], 0), 12)
    deployment.run_to_end("abc")
    assert deployment.read_totals("a") == (30, 28, 2)  # offsets 10 and 11
    assert deployment.read_totals("b") == (30, 23, 7)  # offsets 5 to 11
    assert deployment.read_totals("c") == (30, 18, 0)  # a new model starts at the earliest offset


def test_topic_recreated_during_an_absence_is_a_gap_and_is_read_from_its_start(deployment):
    deployment.produce_items(10)
    deployment.run_to_end("ab")
    deployment.broker.delete_topic(deployment.topics["labels"])
    deployment.broker.create_topic(deployment.topics["labels"], PARTITION_COUNT)
    deployment.produce_items(20)
    deployment.run_to_end("a")
    deployment.run_to_end("ab")
    assert deployment.read_totals("b") == (30, 30, 0)
    with deployment.open_reader("b") as reader:
        query = text("SELECT reason FROM rejects JOIN models ON model = models.id WHERE name = 'b'")
        reasons = reader.connection.scalars(query).all()
    assert ["recreated" in reason for reason in reasons] == [True] * PARTITION_COUNT


@pytest.mark.parametrize("is_committed", [False, True], ids=["rolled_back", "committed"])
def test_commit_with_unknown_outcome_is_counted_once(deployment, monkeypatch, is_committed):
    deployment.produce_items(10)
    deployment.run_to_end("a")
    deployment.produce_items(10)
    attempts, failed_models = [], set()

    def write_and_fail(self, connection, batches, losses, recipients, *arguments):
        """Fail the first attempt to store each set of positions."""
        write(self, connection, batches, losses, recipients, *arguments)
        positions = subscriptions.read_stored_positions(connection)
        if positions not in attempts:
            attempts.append(positions)
            failed_models.update(recipients.values())
            if is_committed:
                connection.connection.commit()
            raise UnavailableError("connection lost during commit")

    write = consumer.Consumer._write_batches
    monkeypatch.setattr(consumer.Consumer, "_write_batches", write_and_fail)
    deployment.run_to_end("ab")
    assert frozenset("b") in failed_models  # in the catch-up
    assert any("a" in names for names in failed_models)  # at the shared position
    assert deployment.read_totals("a") == deployment.read_totals("b") == (20, 20, 0)


def test_worker_waits_for_a_missing_topic_and_names_it(broker, tmp_path):
    deployment = Deployment(broker, f"sqlite:///{tmp_path / 'monitor.db'}")
    with deployment.start_worker("a") as worker:
        worker.run_iteration()
        assert f"no topic named {deployment.topics['labels']!r}" in worker.status.problem
        assert not worker.status.is_ready
        deployment.create_topics()
        deployment.produce_items(4)
        deployment.run_until_caught_up(worker)
    assert (worker.status.problem, worker.status.is_ready) == (None, True)
    assert deployment.read_totals("a") == (4, 4, 0)


@on_memory_only
def test_caught_up_models_add_no_position_statements(deployment, tmp_path):
    def count_position_statements(model_count):
        deployment.database_url = f"sqlite:///{tmp_path}/{model_count}.db"
        statements = []
        with deployment.start_worker([f"m{n}" for n in range(model_count)]) as worker:
            worker.run_iteration()
            deployment.produce_items(4)
            event.listen(
                worker.database.engine, "after_cursor_execute", lambda *a: statements.append(a[2])
            )
            worker.run_iteration()
        return sum("positions" in statement for statement in statements)

    # One update for each partition, and one read of each table of positions.
    assert count_position_statements(1) == count_position_statements(5) == 2 * PARTITION_COUNT + 2


@on_memory_only
def test_suspended_worker_with_other_models_cannot_commit(deployment, postgres_url):
    deployment.database_url = postgres_url
    with deployment.start_worker("a") as suspended:
        suspended.run_iteration()
        suspended.membership.leave()  # as when its lease expires
        deployment.run_to_end("ab")
        deployment.produce_items(10)
        with pytest.raises(MonitorError, match="other models or topics"):
            suspended.consumer.consume_batch(0, (), START)
    deployment.run_to_end("ab")
    assert deployment.read_totals("b") == (10, 10, 0)


@on_memory_only
def test_worker_that_missed_a_catch_up_cannot_skip_the_model(deployment, monkeypatch):
    deployment.produce_items(10)
    deployment.run_to_end("a")
    with deployment.start_worker("ab") as worker:
        worker.consumer.consume_batch(None, (), START)  # subscribes b, and reads nothing
        outdated = worker.consumer._stored_positions
        deployment.run_until_caught_up(worker)
        deployment.produce_items(10)
        with monkeypatch.context() as patch:
            patch.setattr(worker.consumer, "_stored_positions", outdated)
            patch.setattr(worker.consumer, "_load_positions", lambda: None)
            with pytest.raises(consumer.OffsetConflictError):
                worker.consumer.consume_batch(0, (), START)
        deployment.run_until_caught_up(worker)
    assert deployment.read_totals("b") == (20, 20, 0)


@on_memory_only
def test_positions_of_format_0002_hold_for_every_stored_model(deployment, database_url):
    deployment.database_url = database_url
    deployment.produce_items(10)
    ends = deployment.broker.open_source(deployment.topics.values()).fetch_ends()
    create_format_0002(deployment, "ab", ends)
    deployment.produce_items(4)
    deployment.run_to_end("a")  # b is left out of the first start after the upgrade
    deployment.run_to_end("abc")
    assert deployment.read_totals("a") == deployment.read_totals("b") == (4, 4, 0)
    assert deployment.read_totals("c") == (14, 14, 0)


def create_format_0002(deployment, model_names, positions):
    """Create a database as 0.1.0 leaves it, with these positions and with models without counts."""
    insert_model = f"INSERT INTO models VALUES (:id, :name, '[]', :window{', 0' * 12})"
    insert_position = "INSERT INTO positions VALUES (:topic, :number, :offset, :topic_id, NULL)"
    statements = [
        (insert_model, {"id": ord(model.name), "name": model.name, "window": int(model.window)})
        for model in deployment.build_config(model_names).models.values()
    ]
    statements += [(insert_position, p._asdict() | end._asdict()) for p, end in positions.items()]
    create_database(deployment.database_url, "0002", statements)
