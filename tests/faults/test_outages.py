"""Server and disk outages: the worker waits, reports the cause and resumes."""

import resource
import signal
import subprocess
import time
from contextlib import closing

import psycopg
import pytest

from tests.faults.installation import select_by_form
from tests.faults.proxy import CommitInterruptingProxy
from tests.faults.stream import Record
from tests.servers import Postgres


def load_label_file(installation, name):
    label = Record("labels", id=name, ts=installation.generator.now, label=1)
    installation.generator.generated_records.append(label)
    installation.start_command(
        "replay", "--labels", installation.write_files([label])[1]
    ).assert_success()


def test_worker_resumes_after_broker_restart(
    create_installation, kafka, postgres_url, tmp_path, rng
):
    installations = [
        create_installation(postgres_url),
        create_installation(f"sqlite:///{tmp_path / 'monitor.db'}"),
    ]
    workers = [installation.start_worker() for installation in installations]
    with installations[0].produce_traffic(), installations[1].produce_traffic():
        for iteration in range(select_by_form(1, 6)):
            for worker in workers:
                worker.wait_for_progress()
            time.sleep(rng.random() / 2)
            kafka.stop(crash=iteration % 2 == 0)
            for worker in workers:
                worker.wait_for_problem("cannot reach Kafka")
            load_label_file(installations[1], f"no-such-id-{iteration}")
            kafka.start()
            for worker in workers:
                worker.wait_until_ready()
    for installation, worker in zip(installations, workers, strict=True):
        installation.assert_exact_counts(worker)


def test_worker_resumes_after_postgres_restart(create_installation, postgres, postgres_url, rng):
    installation = create_installation(postgres_url)
    workers = [installation.start_worker() for _ in range(select_by_form(1, 2))]
    with installation.produce_traffic():
        for iteration in range(select_by_form(2, 20)):
            for worker in workers:
                worker.wait_for_progress()
            time.sleep(rng.random() / 2)
            postgres.stop(crash=iteration % 2 == 0)
            for worker in workers:
                worker.wait_for_problem("database")
            postgres.start()
    installation.assert_exact_counts(workers[0])


def test_commit_with_unknown_outcome_is_counted_once(create_installation, postgres, postgres_url):
    installation = create_installation(postgres_url)
    with closing(CommitInterruptingProxy(postgres.port)) as proxy, installation.produce_traffic():
        worker = installation.start_worker(
            database=postgres_url.replace(f":{postgres.port}/", f":{proxy.port}/")
        )
        worker.wait_for_progress()
        for _ in range(select_by_form(1, 10)):
            for is_committed in (True, False):
                proxy.interrupt_commit(is_committed)
                proxy.interrupt_commit(is_committed, callback=lambda: postgres.restart(crash=True))
        worker.wait_for_progress()
        worker.wait_for_log("waiting: database")
        worker.stop()
    installation.assert_exact_counts(installation.start_worker())


def test_worker_resumes_after_postgres_was_read_only(create_installation, postgres, postgres_url):
    installation, name = create_installation(postgres_url), postgres_url.rpartition("/")[2]
    worker = installation.start_worker()
    with installation.produce_traffic():
        worker.wait_for_progress()
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        postgres.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        worker.wait_for_problem("read-only")
        postgres.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    installation.assert_exact_counts(worker)
    worker.stop()


def test_worker_rereads_after_failover_to_a_lagging_replica(create_installation):
    with Postgres(durable=False) as server:
        installation = create_installation(server.create_database())
        installation.send_records(installation.generator.generate_hours(5))
        worker = installation.start_worker()
        installation.assert_exact_counts(worker)
        server.stop()
        subprocess.run(["cp", "-a", "data", "replica"], cwd=server.directory, check=True)
        server.start()
        installation.send_records(installation.generator.generate_hours(5))
        installation.assert_exact_counts(worker)

        worker.process.send_signal(signal.SIGSTOP)  # so it does not observe the failover
        server.stop(crash=True)
        (server.directory / "data").rename(server.directory / "lost")
        (server.directory / "replica").rename(server.directory / "data")
        server.start()
        worker.process.send_signal(signal.SIGCONT)
        installation.assert_exact_counts(worker)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_worker_resumes_after_full_disk_on_sqlite(create_installation, tmp_path, rng):
    installation = create_installation(f"sqlite:///{tmp_path / 'monitor.db'}")
    worker = installation.start_worker()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with installation.produce_traffic():
        for _ in range(select_by_form(2, 20)):
            worker.wait_for_progress()
            # Writes past this size fail, so a transaction may be cut off in the middle.
            size = rng.randrange((tmp_path / "monitor.db-wal").stat().st_size + 200_000)
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
            worker.wait_for_problem("disk")
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, limits)
            worker.wait_until_ready()
    installation.assert_exact_counts(worker)


def test_worker_resumes_after_full_disk_on_postgres(create_installation, postgres_url):
    """A trigger raises the server's own error, late in the transaction."""
    installation = create_installation(postgres_url)
    worker = installation.start_worker().wait_until_ready()
    with installation.produce_traffic(), psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(
            "CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$"
        )
        for table in ["journal", "chunks", "cells"][: select_by_form(1, 3)]:
            worker.wait_for_progress()
            admin.execute(
                f"CREATE TRIGGER stop AFTER INSERT ON {table} EXECUTE FUNCTION raise_disk_full()"
            )
            worker.wait_for_problem("No space left")
            admin.execute(f"DROP TRIGGER stop ON {table}")
            worker.wait_until_ready()
    installation.assert_exact_counts(worker)
