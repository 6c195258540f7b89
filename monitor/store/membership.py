"""Tracks the live workers (`run` processes) of a database, and assigns shards to them."""

import json
import logging
import secrets
import threading
from collections.abc import Collection
from contextlib import suppress

import filelock
from sqlalchemy import Connection, Double, cast, delete, extract, func, select, text

from monitor.store.database import Database
from monitor.store.migrate import create_worker_lock
from monitor.store.sql import upsert_rows
from monitor.store.tables import workers
from monitor.util.errors import MonitorError, UnavailableError

LEASE_SECONDS = 10.0  # a worker with no heartbeat for this long loses its shards

log = logging.getLogger(__name__)

_SERVER_TIME = cast(extract("epoch", func.now()), Double)  # the server's clock; workers' may differ
_WORKERS_QUERY = select(workers.c.name, workers.c.models).order_by(workers.c.name)

_WRITER_PREFIX = "confusion-monitor "
# No server timeout releases the locks of a worker that stalls in the middle of a statement.
_TERMINATE_EXPIRED_WRITERS = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user"
    " AND datname = current_database()"  # a clone of the database has the same worker names
    " AND application_name IN (SELECT :writer || name FROM workers WHERE seen_at < :before)"
)


class Membership:
    """Registers this process as a worker: by a lease on PostgreSQL, by a file lock on SQLite.

    Raises MonitorError if the SQLite file has a worker, or if a live worker has other models.
    """

    def __init__(self, database: Database, model_names: Collection[str]) -> None:
        self._database, self._name = database, secrets.token_hex(8)
        self._models_json = json.dumps(sorted(model_names))
        self._stop_event = threading.Event()
        self._heartbeat_failure: str | None = None
        if not database.is_shared:
            self._lock = _create_file_lock(database)
            try:
                self._lock.acquire(timeout=1)  # `is_model_running` may hold it briefly
            except filelock.Timeout:
                raise MonitorError(
                    f"another `monitor run` is using {database.file}. SQLite takes one worker; "
                    "several need a shared PostgreSQL database"
                ) from None
            with database.write() as connection:
                connection.execute(delete(workers))
                connection.execute(workers.insert(), self._build_row(0))
            return
        database.writer = _WRITER_PREFIX + self._name
        with database.write() as connection:
            if other_models := set(_read_live_workers(connection).values()) - {self._models_json}:
                raise MonitorError(
                    f"a worker on this database runs the models {other_models.pop()}, and this "
                    f"one has {self._models_json}. Workers share the partitions, so all need the "
                    "same models: stop the others first"
                )
            self._renew_lease(connection)
        self._heartbeat_thread = threading.Thread(
            target=self._run_heartbeat, name="heartbeat", daemon=True
        )
        self._heartbeat_thread.start()

    def get_assigned_shards(self, connection: Connection, shard_count: int) -> set[int]:
        """Return this worker's indexes in range(shard_count), round-robin by live worker name."""
        names = list(_read_live_workers(connection)) if self._database.is_shared else [self._name]
        return {
            index
            for index in range(shard_count)
            if names and names[index % len(names)] == self._name
        }

    def get_heartbeat_failure(self) -> str | None:
        """Return why the lease is not being renewed, or None. A database outage does not count."""
        if self._database.is_shared and not self._heartbeat_thread.is_alive():
            return "the heartbeat thread has exited"
        return self._heartbeat_failure

    def leave(self) -> None:
        """Release the lock or lease, so that other workers can take the shards at once."""
        if not self._database.is_shared:
            self._lock.release()
            return
        self._stop_event.set()
        self._heartbeat_thread.join(LEASE_SECONDS)
        with suppress(UnavailableError), self._database.write() as connection:
            connection.execute(delete(workers).filter_by(name=self._name))

    def _build_row(self, seen_at: float) -> dict[str, object]:
        return {"name": self._name, "models": self._models_json, "seen_at": seen_at}

    def _renew_lease(self, connection: Connection) -> None:
        """Record a heartbeat, and terminate the write transactions of expired workers."""
        now = connection.execute(select(_SERVER_TIME)).scalar_one()
        upsert_rows(connection, workers, [self._build_row(now)])
        connection.execute(
            _TERMINATE_EXPIRED_WRITERS, {"writer": _WRITER_PREFIX, "before": now - LEASE_SECONDS}
        )
        connection.execute(delete(workers).where(workers.c.seen_at < now - 100 * LEASE_SECONDS))

    def _run_heartbeat(self) -> None:
        """Renew the lease four times per LEASE_SECONDS until `leave` is called."""
        while not self._stop_event.wait(LEASE_SECONDS / 4):
            try:
                with self._database.write() as connection:
                    self._renew_lease(connection)
            except UnavailableError:
                continue  # the main loop reports the outage
            except Exception as error:
                if self._heartbeat_failure is None:
                    log.exception("the heartbeat failed; retrying")
                self._heartbeat_failure = f"the heartbeat raised {type(error).__name__}"
            else:
                self._heartbeat_failure = None


def is_model_running(database: Database, model_name: str) -> bool:
    """Return whether a live worker has `model_name` in its config."""
    if not database.is_shared and not _is_locked(database):
        return False
    with database.read() as connection:
        live_workers = (
            _read_live_workers(connection)
            if database.is_shared
            else dict(connection.execute(_WORKERS_QUERY).all())
        )
    return any(model_name in json.loads(model_names) for model_names in live_workers.values())


def _is_locked(database: Database) -> bool:
    """Return whether a worker holds the lock on the SQLite file."""
    try:
        with _create_file_lock(database).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True


def _read_live_workers(connection: Connection) -> dict[str, str]:
    """Return the JSON list of model names of each worker with a valid lease, by worker name."""
    return dict(
        connection.execute(
            _WORKERS_QUERY.where(workers.c.seen_at > _SERVER_TIME - LEASE_SECONDS)
        ).all()
    )


def _create_file_lock(database: Database) -> filelock.BaseFileLock:
    assert database.file
    return create_worker_lock(database.file)
