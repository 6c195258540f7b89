import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from monitor.config import Model
from monitor.config.base import Duration
from monitor.domain.records import Partition, Position, PositionAdvance, Reject
from monitor.store import progress, rejects, tables
from monitor.store.database import Database, parse_url
from monitor.store.membership import Membership, is_model_running
from monitor.store.reading import ModelReader
from monitor.store.registration import register_model
from monitor.util.errors import MonitorError, UnavailableError
from tests.servers import find_free_port


@pytest.fixture
def database(database_url):
    with Database(database_url) as database:
        yield database


def test_migrations_match_the_table_definitions(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database, database_url):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(MonitorError, match="newer release"):
        Database(database_url)


def test_an_unreachable_server_is_one_line_with_no_password():
    with pytest.raises(UnavailableError) as failure:
        Database(f"postgresql://me:hunter2@127.0.0.1:{find_free_port()}/db?password=hunter2")
    assert "refused" in str(failure.value)
    assert "hunter2" not in str(failure.value) and "\n" not in str(failure.value)


@pytest.mark.parametrize("password", ["Pa@hunter2", "Pa@hunter2/x", "Pa@hunter2?x"])
def test_a_bare_at_sign_in_a_password_is_refused_and_not_shown(password):
    with pytest.raises(MonitorError, match="%40") as failure:
        parse_url(f"postgresql://me:{password}@127.0.0.1/db")
    assert "hunter2" not in str(failure.value)
    assert parse_url("postgresql://me@site:Pa%40ss@127.0.0.1/db").password == "Pa@ss"


def test_missing_or_foreign_file_is_not_opened_as_a_database(tmp_path):
    with pytest.raises(MonitorError, match="no database"):
        Database(f"sqlite:///{tmp_path}/typo.db", create=False)
    (tmp_path / "notes.db").write_text("not a database at all, but long enough to have a header")
    with pytest.raises(MonitorError, match="not a database"):
        Database(f"sqlite:///{tmp_path}/notes.db")


@pytest.mark.parametrize(
    "change", [{"classes": (1, 0)}, {"positive": 0}, {"window": Duration(60)}], ids=str
)
def test_settings_that_would_misread_the_counts_are_refused(tmp_path, change):
    with Database(f"sqlite:///{tmp_path}/m.db") as database, database.write() as connection:
        register_model(connection, Model())
        for open_model in (register_model, ModelReader):
            with pytest.raises(MonitorError, match=rf"models.default.{next(iter(change))}.*afresh"):
                open_model(connection, Model(**change))
        register_model(connection, Model(threshold=0.9, horizon=Duration(3600)))


def test_position_advances_only_from_its_stored_value(database):
    partition, first, second = Partition("t", 0), Position(5, "id"), Position(9, "id")
    with database.write() as connection:
        progress.advance_positions(
            connection, [PositionAdvance(partition, None, first)], {partition: 100}
        )
        progress.advance_positions(connection, [PositionAdvance(partition, first, second)], {})
        for stale in (None, first):
            with pytest.raises(progress.OffsetConflictError):
                progress.advance_positions(
                    connection, [PositionAdvance(partition, stale, Position(7, "id"))], {}
                )
        assert progress.read_positions(connection) == {partition: (second, 100)}


def test_rejects_are_capped_in_number_and_size_and_expire(database, monkeypatch):
    monkeypatch.setattr(rejects, "MAX_STORED", 3)
    new_rejects = [Reject("labels", "t", 0, n, "bad", b"\0" * 20_000, "{}") for n in range(5)]
    with database.write() as connection:
        rejects.insert_rejects(connection, 1, new_rejects[:3], now=0)
        rejects.insert_rejects(connection, 1, new_rejects[3:], now=10)
        stored_rejects = [row.reject for row in rejects.read_rejects(connection, 1)]
        assert [
            (reject.offset, len(reject.payload), reject.context) for reject in stored_rejects
        ] == [(n, 16_384, "") for n in (2, 3, 4)]
        rejects.expire_rejects(connection, now=rejects.RETENTION_SECONDS + 5)
        assert [row.reject.offset for row in rejects.read_rejects(connection, 1)] == [3, 4]


def test_sqlite_allows_one_worker(tmp_path):
    with Database(f"sqlite:///{tmp_path}/m.db") as database:
        first = Membership(database, ["m"])
        assert is_model_running(database, "m") and not is_model_running(database, "other")
        with pytest.raises(MonitorError, match="PostgreSQL"):
            Membership(database, ["m"])
        first.leave()
        assert not is_model_running(database, "m")


def test_workers_on_postgresql_divide_the_shards_and_need_the_same_models(postgres_url):
    with Database(postgres_url) as database:
        workers = [Membership(database, ["m"]) for _ in range(3)]
        with database.read() as connection:
            assignments = [worker.get_assigned_shards(connection, 8) for worker in workers]
        assert sorted(n for shards in assignments for n in shards) == list(range(8)) and all(
            assignments
        )
        with pytest.raises(MonitorError, match="same models"):
            Membership(database, ["m", "new"])
        for worker in workers:
            worker.leave()
        assert not is_model_running(database, "m")
