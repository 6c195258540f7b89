"""Opens SQLite or PostgreSQL, and translates driver errors into one-line `MonitorError`s."""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select

from monitor.store import migrate, tables
from monitor.util.errors import MonitorError, UnavailableError

# PostgreSQL ends a write transaction that is idle for this long, which releases its locks.
IDLE_TRANSACTION_SECONDS = 30
_READ_ONLY_SQLSTATE = "25006"  # PostgreSQL's error for a write to a standby, as in a failover


class ServerRestartedError(UnavailableError):
    """The database server has restarted. After a failover, it may lack the latest commits."""


class Database:
    """A connection pool on a migrated SQLite or PostgreSQL database. Threads may share it."""

    def __init__(self, url: str, create: bool = True) -> None:
        """Open the database, and migrate it if an earlier release wrote it.

        With `create` off, a database that the monitor has never written is an error and is left
        unchanged.
        """
        self.url = parse_url(url)
        self.file = Path(self.url.database or "") if self.url.drivername == "sqlite" else None
        if self.file and not (self.file if not create else self.file.parent).exists():
            advice = (
                "its directory does not exist"
                if create
                else "`monitor replay` or `run` creates one"
            )
            raise MonitorError(f"there is no database at {self.file}: {advice}")
        self.engine = create_database_engine(self.url)
        self.writer = "confusion-monitor"  # PostgreSQL's `application_name` for writes
        self._thread_state = threading.local()
        try:
            with self.read() as connection:
                revision = migrate.read_revision(connection)
            if revision is None and not create:
                raise MonitorError(
                    f"database {self} has no tables of confusion-monitor: check `database` and "
                    "--database, or fill it with `monitor replay` or `run`"
                )
            if self.file and create:
                self._enable_write_ahead_log()
            if revision != migrate.REVISIONS[-1]:
                with ExitStack() as locks, self.write() as connection:
                    migrate.upgrade_schema(connection, self.file, locks)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return redact_url(self.url)

    def close(self) -> None:
        self.engine.dispose()

    @property
    def is_shared(self) -> bool:
        """Whether several workers can use the database: True for PostgreSQL."""
        return self.file is None

    @cached_property
    def installation(self) -> tuple[str, int]:
        """The database's unique identifier, and the seed for hashing item ids."""
        with self.read() as connection:
            identity, seed = connection.execute(
                select(*tables.installation.c["identity", "seed"])
            ).one()
        return identity, seed

    def read(self) -> AbstractContextManager[Connection]:
        """Open a read transaction, in which all queries see one snapshot."""
        return self._open_transaction(writing=False)

    def write(self) -> AbstractContextManager[Connection]:
        """Open a write transaction that commits on exit.

        After UnavailableError, whether it committed is unknown.
        """
        return self._open_transaction(writing=True)

    def enable_restart_detection(self) -> None:
        """Make this thread's first transaction after a restart raise ServerRestartedError."""
        if self.is_shared:
            self._thread_state.server_start = None

    def _enable_write_ahead_log(self) -> None:
        """Set the pragmas that are stored in the SQLite file, which no transaction may do."""
        try:
            with closing(self.engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA page_size = 8192")
                connection.cursor().execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            raise UnavailableError(f"database {self}: {error}") from error

    @contextmanager
    def _open_transaction(self, writing: bool) -> Iterator[Connection]:
        """Open a transaction, and check for a server restart if this thread has enabled that."""
        with open_transaction(self.engine, writing, self.writer) as connection:
            if hasattr(self._thread_state, "server_start"):
                previous_start = self._thread_state.server_start
                self._thread_state.server_start = connection.scalar(func.pg_postmaster_start_time())
                if previous_start not in (None, self._thread_state.server_start):
                    raise ServerRestartedError(f"database {self}: the server has restarted")
            yield connection


def parse_url(text: str) -> URL:
    """Parse a SQLite file or PostgreSQL URL and set its driver. Raise MonitorError on any other."""
    advice = "write it like sqlite:///monitor.db or postgresql://user@host/name"
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise MonitorError(f"the database is not given as a URL; {advice}") from None
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        if re.match(r"[^:]*://[^:/]*:[^@]*@.*@", text):  # its tail would be logged as the host
            raise MonitorError("write an @ in the database's password as %40")
        return url.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise MonitorError(f"the database must be a SQLite file or PostgreSQL; {advice}")


def redact_url(url: URL) -> str:
    """Return `url` without its password or query string, which may also contain one."""
    return str(url.set(drivername=url.get_backend_name(), query={}))


def create_database_engine(url: URL) -> Engine:
    """Return an engine with connection timeouts, whose errors omit statement parameters."""
    if url.drivername == "sqlite":
        engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 60})
        event.listen(engine, "connect", _configure_sqlite)
    else:
        timeouts = {"connect_timeout": 10, "keepalives_idle": 15, "tcp_user_timeout": 60_000}
        default_timeouts = {
            name: value for name, value in timeouts.items() if name not in url.query
        }
        # Prepared statements belong to a session, which PgBouncer shares among transactions.
        options = default_timeouts | {"prepare_threshold": None}
        engine = create_engine(url, hide_parameters=True, connect_args=options)
    return engine


@contextmanager
def open_transaction(engine: Engine, writing: bool, writer: str = "") -> Iterator[Connection]:
    """Open a transaction that commits on exit. `writer` is PostgreSQL's `application_name`.

    A transient driver error is raised as UnavailableError, and any other as MonitorError.
    """
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql(_build_begin_statement(engine.name, writing, writer))
            yield connection
    except exc.DBAPIError as error:
        cause = " ".join(str(error.orig).splitlines()[0].split())
        if is_read_only := getattr(error.orig, "sqlstate", None) == _READ_ONLY_SQLSTATE:
            engine.dispose()  # a new connection may reach the new primary
        is_transient = (
            is_read_only or isinstance(error, exc.OperationalError) or error.connection_invalidated
        )
        error_class = UnavailableError if is_transient else MonitorError
        raise error_class(f"database {redact_url(engine.url)}: {cause}") from error


def _build_begin_statement(dialect: str, writing: bool, writer: str) -> str:
    """Return the SQL that starts a read or write transaction in `dialect`."""
    if dialect == "sqlite":  # a lock upgrade would fail without waiting for the busy timeout
        return "BEGIN IMMEDIATE" if writing else "BEGIN"
    if writing:
        return (
            f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s';"
            f"SET LOCAL application_name = '{writer}'"
        )
    return "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    """Set the per-connection pragmas, and disable the driver's implicit transactions."""
    connection.isolation_level = None  # `open_transaction` issues BEGIN, which also covers DDL
    for pragma in (
        "synchronous = FULL",
        "cache_size = -16000",
        "wal_autocheckpoint = 4000",
        "journal_size_limit = 67108864",
        "secure_delete = FAST",
    ):
        connection.execute(f"PRAGMA {pragma}")
