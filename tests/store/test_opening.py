"""Opening a database: what may create or migrate a schema, and what the reader role sees."""

import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import filelock
import psycopg
import pytest
from sqlalchemy import inspect, text

from monitor.api import Monitor
from monitor.cli import main
from monitor.store import migrate
from monitor.store.database import Database, create_database_engine, open_transaction, parse_url
from monitor.util.errors import MonitorError
from tests.servers import find_program
from tests.store.formats import create_database

READER_SCRIPT = Path(__file__).parents[2] / "deploy/postgres/reader.sql"


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def open_raw_transaction(url):
    engine = create_database_engine(parse_url(url))
    try:
        with open_transaction(engine, writing=True) as connection:
            yield connection
    finally:
        engine.dispose()


@pytest.mark.parametrize("command", ["matrix", "alerts", "errors", "rejects", "report"])
def test_reading_command_leaves_an_unrelated_sqlite_file_unchanged(tmp_path, capsys, command):
    file = tmp_path / "notes.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE notes (body)")
    original_bytes = file.read_bytes()
    assert main([command, "--database", f"sqlite:///{file}"]) != 0
    assert "no tables of confusion-monitor" in capsys.readouterr().err
    assert file.read_bytes() == original_bytes
    assert list(tmp_path.iterdir()) == [file]


def test_api_creates_no_schema(database_url):
    with open_raw_transaction(database_url) as connection:
        connection.execute(text("CREATE TABLE notes (body text)"))
    with pytest.raises(MonitorError, match="no tables of confusion-monitor"):
        Monitor(database=database_url)
    with open_raw_transaction(database_url) as connection:
        assert inspect(connection).get_table_names() == ["notes"]


def test_alembic_revision_of_another_program_is_not_migrated(database_url):
    with open_raw_transaction(database_url) as connection:
        connection.execute(text("CREATE TABLE alembic_version AS SELECT '0001' AS version_num"))
    with pytest.raises(MonitorError, match="another program"):
        Database(database_url)


@contextmanager
def simulate_released_worker(url):
    """Hold what a `run` of 0.1.0 holds: the lock file on SQLite, or a lease on PostgreSQL."""
    if url.startswith("sqlite"):
        with filelock.FileLock(f"{parse_url(url).database}.lock"):
            yield
        return
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("INSERT INTO workers VALUES ('w', '[]', extract(epoch FROM now()) + 60)")
        yield
        connection.execute("UPDATE workers SET seen_at = extract(epoch FROM now()) - 11")


def test_migration_is_refused_until_the_released_worker_stops(database_url):
    create_database(database_url, "0002")
    with simulate_released_worker(database_url):
        for create in (True, False):
            with pytest.raises(MonitorError, match="Stop every worker"):
                Database(database_url, create)
        with open_raw_transaction(database_url) as connection:
            assert migrate.read_revision(connection) == "0002"
    with Database(database_url, create=False) as database, database.read() as connection:
        assert migrate.is_current(connection)


def test_sqlite_database_uses_the_write_ahead_log(tmp_path):
    with Database(f"sqlite:///{tmp_path}/m.db") as database, database.read() as connection:
        assert connection.scalar(text("PRAGMA journal_mode")) == "wal"
        assert connection.scalar(text("PRAGMA page_size")) == 8192


def test_reader_role_sees_only_the_views_in_a_schema_other_than_public(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute('CREATE SCHEMA "Monitoring"')
    Database(f'{postgres_url}?options=-csearch_path%3D"Monitoring"').close()
    subprocess.run(
        [find_program("psql", "postgresql"), "--quiet", "--file", READER_SCRIPT, postgres_url],
        env=os.environ | {"READER_PASSWORD": "secret"},
        check=True,
    )
    with psycopg.connect(postgres_url, user="monitor_reader") as reader:
        assert reader.execute("SELECT count(*) FROM review_windows").fetchone() == (0,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute("SELECT * FROM rejects")
