"""The worker loop on a cloned database, and behind PgBouncer."""

import copy
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from monitor.store import membership
from tests.servers import PgBouncer, Postgres, wait_until
from tests.servers.postgres import find_postgres_program

on_memory_only = pytest.mark.parametrize("broker", ["memory"], indirect=True)


def clone_from_template(server, url):
    server.execute(f"CREATE DATABASE from_template TEMPLATE {url.rpartition('/')[2]}")
    return server.get_url("from_template")


def clone_from_dump(server, url):
    dump = subprocess.check_output([find_postgres_program("pg_dump"), "--format=custom", url])
    clone_url = server.create_database()
    subprocess.run(
        [find_postgres_program("pg_restore"), "--dbname", clone_url], input=dump, check=True
    )
    return clone_url


@pytest.mark.parametrize("broker", ["kafka"], indirect=True)
def test_original_and_clones_each_count_every_record(deployment):
    with ExitStack() as resources:
        server = resources.enter_context(Postgres(durable=False))
        url = deployment.database_url = server.create_database()
        deployment.produce_items(10)
        deployment.run_to_end("a")
        physical_copy = resources.enter_context(Postgres(durable=False, copy_of=server))
        urls = [url, clone_from_template(server, url), clone_from_dump(server, url)]
        urls.append(physical_copy.get_url(url.rpartition("/")[2]))
        deployments = [copy.copy(deployment) for _ in urls]
        workers = []
        for each, each_url in zip(deployments, urls, strict=True):
            each.database_url = each_url
            workers.append(resources.enter_context(each.start_worker("a")))
            workers[-1].run_iteration()
        deployment.produce_items(10)
        for each, worker in zip(deployments, workers, strict=True):
            each.run_until_caught_up(worker)
        assert [each.read_totals("a") for each in deployments] == [(20, 20, 0)] * 4


@pytest.fixture
def pooled_url(postgres, postgres_url):
    with PgBouncer(postgres) as pooler:
        yield pooler.get_pooled_url(postgres_url)


@on_memory_only
def test_workers_behind_pgbouncer_count_exactly_and_leave_no_session_state(deployment, pooled_url):
    deployment.database_url = pooled_url
    deployment.produce_items(10)
    deployment.run_to_end("a")  # also migrates, under an advisory lock
    with deployment.start_worker("ab") as first, deployment.start_worker("ab") as second:
        for _ in range(6):  # psycopg would prepare a statement at its sixth use
            deployment.produce_items(4)
            deployment.run_until_caught_up(first, second)
            assert first.status.problem is second.status.problem is None
    assert deployment.read_totals("a") == deployment.read_totals("b") == (34, 34, 0)
    with psycopg.connect(pooled_url, autocommit=True, prepare_threshold=None) as connection:
        states = {
            connection.execute(
                "SELECT (SELECT count(*) FROM pg_prepared_statements),"
                " (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
                "  AND pid = pg_backend_pid()),"
                " current_setting('idle_in_transaction_session_timeout'),"
                " current_setting('transaction_read_only'), current_setting('application_name')"
            ).fetchone()
            for _ in range(10)  # each is served by the next server connection
        }
    assert states == {(0, 0, "0", "off", "")}


@on_memory_only
def test_restart_behind_pgbouncer_is_detected(deployment):
    with Postgres(durable=False) as server, PgBouncer(server) as pooler:
        deployment.database_url = pooler.get_pooled_url(server.create_database())
        with deployment.start_worker("a") as worker:
            deployment.produce_items(4)
            deployment.run_until_caught_up(worker)
            server.restart(crash=True)
            wait_until(
                lambda: worker.run_iteration() or "restarted" in (worker.status.problem or "")
            )
            deployment.produce_items(4)
            deployment.run_until_caught_up(worker)
        assert deployment.read_totals("a") == (8, 8, 0)


@on_memory_only
def test_silent_writer_is_terminated_in_its_own_database_only(deployment, postgres, pooled_url):
    """A clone has the original's rows in `workers`, where they soon look like silent workers."""
    deployment.database_url = pooled_url
    with (
        deployment.start_worker("a") as worker,
        psycopg.connect(pooled_url) as silent,
        psycopg.connect(postgres.create_database()) as in_original,
    ):
        for connection in (silent, in_original):
            connection.execute(f"SET LOCAL application_name = '{membership._WRITER_PREFIX}silent'")
        with worker.database.write() as connection:
            connection.exec_driver_sql("INSERT INTO workers VALUES ('silent', '[]', 0)")
            worker.membership._renew_lease(connection)
        with pytest.raises(psycopg.OperationalError):
            silent.execute("SELECT pg_sleep(30)")
        assert in_original.execute("SELECT 1").fetchone() == (1,)
