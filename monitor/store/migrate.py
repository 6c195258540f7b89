"""Migrates a database to this release's schema revision."""

from contextlib import ExitStack
from pathlib import Path

import filelock
from sqlalchemy import Connection, func, inspect, select, text

from monitor.util.errors import MonitorError, UnavailableError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the directory inside the package; a checkout has it beside the package.
MIGRATIONS_DIRECTORY = next(
    path
    for path in (_PACKAGE_DIRECTORY / "migrations", _PACKAGE_DIRECTORY.parent / "migrations")
    if path.is_dir()
)
REVISIONS = sorted(path.name[:4] for path in (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))
_ADVISORY_LOCK_KEY = 0x636F_6E66  # arbitrary, but the same in all workers
_LEASE_SECONDS = 10  # of the workers of earlier releases
_COUNT_LIVE_WORKERS = text(
    "SELECT count(*) FROM workers WHERE seen_at > extract(epoch FROM now()) - :lease_seconds"
)


def is_current(connection: Connection) -> bool:
    """Return whether the database has the latest migration."""
    return read_revision(connection) == REVISIONS[-1]


def read_revision(connection: Connection) -> str | None:
    """Return the database's format, or None if the monitor has never written it.

    It is read without Alembic, whose import would take a third of a query command's time.
    """
    inspector = inspect(connection)
    if not inspector.has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision is not None and not inspector.has_table("installation"):
        raise MonitorError(
            f"the database has Alembic revision {revision} of another program: "
            "choose another database"
        )
    if revision is not None and revision not in REVISIONS:
        raise MonitorError(
            f"the database has format {revision}, and this release knows up to {REVISIONS[-1]}: "
            "it was written by a newer release or by another program. Upgrade confusion-monitor, "
            "or choose another database"
        )
    return revision


def create_worker_lock(file: Path) -> filelock.BaseFileLock:
    """Return the lock, not yet acquired, that a `run` of any release holds on a SQLite file."""
    return filelock.FileLock(f"{file.resolve()}.lock", thread_local=False)


def upgrade_schema(connection: Connection, file: Path | None, locks: ExitStack) -> None:
    """Migrate in the caller's transaction, so that a kill leaves the old format intact.

    `file` is the SQLite file, or None on PostgreSQL. The caller closes `locks` after the commit.
    Raises UnavailableError while a worker runs on the old format.
    """
    from alembic import command, config

    if file is None:
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK_KEY)))
    revision = read_revision(connection)
    if revision == REVISIONS[-1]:  # another process has just migrated it
        return
    if revision is not None and not _exclude_workers(connection, file, locks):
        raise UnavailableError(
            f"the database has format {revision}, and a `monitor run` of an earlier release is "
            f"using it. Stop every worker before this release migrates it to {REVISIONS[-1]}; "
            f"on PostgreSQL, one that was killed counts as live for {_LEASE_SECONDS} s"
        )
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(settings, "head")


def _exclude_workers(connection: Connection, file: Path | None, locks: ExitStack) -> bool:
    """Return whether no worker is live. On SQLite, none can start until `locks` is closed."""
    if file is None:
        return not connection.scalar(_COUNT_LIVE_WORKERS, {"lease_seconds": _LEASE_SECONDS})
    try:
        locks.enter_context(create_worker_lock(file).acquire(timeout=0.5))
    except filelock.Timeout:
        return False
    return True
