"""Several workers on one PostgreSQL database, with topics of different partition counts."""

import signal
import time

from sqlalchemy import select

from monitor.join.rows import SHARD_COUNT
from monitor.store.database import Database
from monitor.store.tables import inbox, outbox
from tests.faults.installation import select_by_form
from tests.servers import wait_until


def wait_until_shards_assigned(*workers):
    def are_shards_assigned():
        shard_counts = [worker.read_metric("confusion_worker_shards") for worker in workers]
        leader_count = sum(worker.read_metric("confusion_worker_leader") for worker in workers)
        return all(shard_counts) and sum(shard_counts) == SHARD_COUNT and leader_count == 1

    wait_until(are_shards_assigned, "the shards to be assigned")
    for worker in workers:
        worker.wait_for_progress()


def wait_until_only_leader_exports(workers):
    def is_leader_exporting():
        exporters = [
            worker
            for worker in workers
            if "confusion_lost_records_total{" in worker.fetch_path("/metrics")[1]
        ]
        assert len(exporters) <= 1
        return any(worker.read_metric("confusion_worker_leader") for worker in exporters)

    wait_until(is_leader_exporting, "the leader to export the model's metrics")


def test_scaling_workers_keeps_counts_and_sends_each_alert_once(
    create_installation, postgres_url, rng
):
    installation = create_installation(postgres_url)
    installation.generator.items_per_hour = 25
    installation.send_records(installation.generator.generate_hours(24 * 24))
    installation.generator.prevalence = 0.4
    workers = [installation.start_worker()]
    with installation.produce_traffic():
        for _ in range(select_by_form(1, 12)):
            workers[0].wait_for_progress()
            workers += [installation.start_worker(), installation.start_worker()]
            wait_until_shards_assigned(*workers)
            wait_until_only_leader_exports(workers)
            rng.shuffle(workers)
            workers.pop().kill()
            time.sleep(rng.random())
            workers.pop().stop()
            wait_until_shards_assigned(*workers)
    installation.send_records(installation.generator.generate_hours(4 * 24))
    installation.assert_exact_counts(workers[0])
    with installation.open_reader() as reader:
        alerts = reader.read_alerts()
        sent = reader.connection.scalars(select(outbox.c.alert)).all()
    assert alerts
    assert sum(alert["ended_at"] is None for alert in sent) == len(alerts)


def test_suspended_worker_loses_its_shards_and_rejoins(create_installation, postgres_url, rng):
    installation = create_installation(postgres_url)
    active_worker = installation.start_worker()
    suspend_points = [
        {"inside": "Consumer._write_batches", "after": rng.randint(4, 60)},
        {"inside": "CachedLog.compact_chunks", "after": 1, "midway": True},
        None,
        {"inside": "Joiner.sweep_shard", "after": rng.randint(4, 20)},
        {"inside": "Membership._renew_lease", "after": rng.randint(6, 12)},
    ]
    installation.write_config(memory_mb=1)
    with installation.produce_traffic():
        for suspend_point in select_by_form(suspend_points[:2], suspend_points * 3):
            if suspend_point:  # in a transaction, with its locks held
                suspended_worker = installation.start_worker(signal=signal.SIGSTOP, **suspend_point)
                suspended_worker.wait_for_log("signalling itself")
            else:
                suspended_worker = installation.start_worker()
                wait_until_shards_assigned(active_worker, suspended_worker)
                suspended_worker.process.send_signal(signal.SIGSTOP)
            target_count = len(installation.generator.generated_records) + 500
            wait_until(
                lambda target_count=target_count: installation.read_record_count() > target_count,
                "the active worker to take over",
            )
            wait_until_shards_assigned(active_worker)
            suspended_worker.process.send_signal(signal.SIGCONT)
            wait_until_shards_assigned(active_worker, suspended_worker)
            suspended_worker.stop()
    installation.assert_exact_counts(active_worker)


def test_second_worker_on_sqlite_is_refused(create_installation, tmp_path):
    installation = create_installation(f"sqlite:///{tmp_path / 'monitor.db'}")
    first = installation.start_worker().wait_until_ready()
    second = installation.start_worker()
    assert second.wait() == 1
    assert "SQLite takes one worker" in second.log
    installation.send_records(installation.generator.generate_hours(3))
    installation.assert_exact_counts(first)


def test_inbox_entries_of_removed_model_do_not_block_ingest(create_installation, tmp_path):
    installation = create_installation(f"sqlite:///{tmp_path / 'monitor.db'}", partitions=(1, 1))
    with Database(installation.database_url) as database, database.write() as connection:
        connection.execute(inbox.insert().values(model=99, shard=0, clock=0, body=bytes(2_000)))
    installation.send_records(installation.generator.generate_hours(3))
    installation.assert_exact_counts(
        installation.start_worker({"app.worker.MAX_INBOX_BYTES": 1_000})
    )
