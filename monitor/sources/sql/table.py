"""Reads a table or query in pages, in read-only transactions, and keeps secrets out of errors."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy import URL, Connection, Engine, Select, exc

from monitor.config.sql import SqlInputSettings
from monitor.sources.sql.pages import Page, is_valid_cursor
from monitor.util.errors import MonitorError, UnavailableError

PAGE_ROWS = 50_000

_SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)
_POSTGRES_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 15, "tcp_user_timeout": 60_000}
_BEGIN_STATEMENTS = {
    # Digests cover timestamps as text, so they must not depend on the server's time zone.
    "postgresql": "SET TRANSACTION READ ONLY; SET LOCAL TIME ZONE 'UTC'",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}


class SqlTable:
    """The rows of `[sql.TOPIC]`. A failed read raises UnavailableError, and may be repeated."""

    def __init__(self, topic: str, settings: SqlInputSettings) -> None:
        """Raise MonitorError if the URL is missing or invalid, or its driver is not installed."""
        self.topic, self.settings = topic, settings
        try:
            url = _parse_url(settings.read_url())
            self._secrets = _list_secrets(url)
            self._engine = _create_engine(url)
        except MonitorError as error:
            raise MonitorError(f"sql.{topic}: {error}") from None
        self._cursor: sa.ColumnClause[Any] = sa.column(settings.cursor)
        self._select: Select[Any] = sa.select(sa.text("*")).select_from(
            _build_from_clause(settings)
        )

    def close(self) -> None:
        self._engine.dispose()

    def iter_pages(self, first: Any = None, last: Any = None) -> Generator[Page, None, None]:
        """Yield the rows with a cursor in [first, last], ending with a page that `is_last`.

        None is unbounded. Without `first`, the rows with a null cursor come first. Each page is
        one short transaction, except in a tie of more than PAGE_ROWS rows.
        """
        cursor = self._cursor
        if first is None:
            yield from self.iter_tied_pages(None)
        query = self._select if last is None else self._select.where(cursor <= last)
        condition = cursor.is_not(None) if first is None else cursor >= first
        while True:
            page = self._fetch_page(query.where(condition).order_by(cursor).limit(PAGE_ROWS))
            if len(page.rows) < PAGE_ROWS:
                page.is_last = True
                yield page
                return
            cursors = page.get_cursors()  # the limit may have split the last value's rows
            if whole_row_count := cursors.index(cursors[-1]):
                page.rows, condition = page.rows[:whole_row_count], cursor >= cursors[-1]
                yield page
            else:
                condition = cursor > cursors[-1]
                yield from self.iter_tied_pages(cursors[-1])

    def iter_tied_pages(self, value: Any) -> Iterator[Page]:
        """Yield the rows whose cursor is `value`, which may be None."""
        with self._connect() as connection:
            query = self._select.where(self._cursor == value)
            result = connection.execute(query, execution_options={"stream_results": True})
            column_names = list(result.keys())
            for index, rows in enumerate(result.partitions(PAGE_ROWS)):
                page = self._build_page(column_names, rows)
                page.has_whole_ties = index == 0 and len(rows) < PAGE_ROWS
                yield page

    def fetch_newest_rows(self, row_count: int) -> Page:
        """Return up to `row_count` rows with the highest cursors, in ascending order."""
        query = self._select.where(self._cursor.is_not(None)).order_by(self._cursor.desc())
        page = self._fetch_page(query.limit(row_count))
        page.rows = page.rows[::-1]
        return page

    def _fetch_page(self, query: Select[Any]) -> Page:
        with self._connect() as connection:
            result = connection.execute(query)
            return self._build_page(list(result.keys()), result.fetchall())

    def _build_page(self, column_names: list[str], rows: Sequence[Sequence[Any]]) -> Page:
        """Return a page, or raise UnavailableError if the columns or the cursor are unusable."""
        name = self.settings.cursor
        if repeated := {column for column in column_names if column_names.count(column) > 1}:
            raise self._build_error(f"several columns are named `{min(repeated)}`")
        if name not in column_names:
            raise self._build_error(f"`cursor` {name!r} is not one of {', '.join(column_names)}")
        page = Page(column_names, name, rows)
        # SQLite allows any value in any column, and one invalid value must not stop the input.
        sample = page.get_cursors(range(0, len(rows), len(rows) // 8 + 1))
        if sample and not any(map(is_valid_cursor, sample)) and len(set(map(repr, sample))) > 1:
            raise self._build_error(f"`cursor` {name!r} must be an integer or a timestamp")
        return page

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        """Open a transaction that is always rolled back."""
        try:
            with self._engine.connect() as connection:
                if statement := _BEGIN_STATEMENTS.get(self._engine.name):
                    connection.exec_driver_sql(statement)
                yield connection
        except MonitorError:
            raise
        except Exception as error:  # third-party drivers also raise outside the DB-API hierarchy
            cause = getattr(error, "orig", None) or error
            raise self._build_error(str(cause).strip() or type(cause).__name__) from None

    def _build_error(self, cause: str) -> UnavailableError:
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return UnavailableError(f"sql.{self.topic}: {' '.join(cause.splitlines()[0].split())}")


def _parse_url(text: str) -> URL:
    """Parse a SQLAlchemy URL. Errors never quote it."""
    if re.match(r"[^:]*://[^:/]*:[^@]*@[^?]*@", text):  # its tail would be logged as the host
        raise MonitorError("write an @ in the URL's password as %40")
    try:
        url = sa.make_url(text)
    except (exc.ArgumentError, ValueError):
        raise MonitorError("expected a URL such as postgresql://user@host/name") from None
    is_default_postgres = url.drivername in ("postgres", "postgresql")
    return url.set(drivername="postgresql+psycopg") if is_default_postgres else url


def _list_secrets(url: URL) -> list[str]:
    """Return the URL's password and secret parameters, plain and percent-encoded, longest first."""
    secrets = [str(url.password or "")]
    for name, values in url.normalized_query.items():
        secrets += values if _SECRET_PARAMETER.search(name) else ()
    secrets += [quote(secret, safe="") for secret in secrets]
    return sorted(filter(None, secrets), key=len, reverse=True)


def _create_engine(url: URL) -> Engine:
    """Return an engine that has not connected yet. SQLite files are opened read-only."""
    options: dict[str, Any] = {"pool_pre_ping": True}
    if url.get_backend_name() == "sqlite":
        uri = url.database if "uri" in url.query else f"file:{quote(url.database or '')}"
        url = url.set(database=uri).update_query_dict({"uri": "true", "mode": "ro"})
        options = {"poolclass": sa.NullPool}  # the file may be replaced
    elif url.drivername == "postgresql+psycopg":
        timeouts = {key: value for key, value in _POSTGRES_TIMEOUTS.items() if key not in url.query}
        options["connect_args"] = timeouts | {"prepare_threshold": None}  # for PgBouncer
    try:
        return sa.create_engine(url, hide_parameters=True, **options)
    except (exc.NoSuchModuleError, ImportError) as error:
        raise MonitorError(f"install the driver for {url.drivername}: {error}") from None
    except (exc.ArgumentError, ValueError, TypeError):
        raise MonitorError(f"the URL is not valid for {url.drivername}") from None


def _build_from_clause(settings: SqlInputSettings) -> sa.FromClause:
    if settings.query:
        # Escape colons, which mark parameters. The newline ends a trailing comment.
        query = settings.query.strip().rstrip(";").replace(":", r"\:")
        return sa.text(f"{query}\n").columns().subquery("input_rows")
    schema, _, name = (settings.table or "").rpartition(".")
    return sa.table(name, schema=sa.quoted_name(schema, False) if "." in schema else schema or None)
