"""The dead-letter table. Payloads may hold personal data, so their number and age are limited."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from monitor.domain.records import Reject
from monitor.store.tables import rejects
from monitor.util.times import DAY

MAX_STORED = 10_000  # for each model, the newest
MAX_PAYLOAD_BYTES = 16_384
MAX_TEXT = 500  # characters of a reason
RETENTION_SECONDS = 30 * DAY  # seconds of wall-clock time


def truncate_reject(reject: Reject) -> Reject:
    """Truncate `reject` to the size limits. An oversized one loses its context: no retry."""
    is_complete = max(len(reject.payload), len(reject.context)) <= MAX_PAYLOAD_BYTES
    return reject._replace(
        source=reject.source.encode(errors="replace").decode(),
        reason=reject.reason[:MAX_TEXT],
        payload=reject.payload[:MAX_PAYLOAD_BYTES],
        context=reject.context if is_complete else "",
    )


def insert_rejects(
    connection: Connection, model_id: int, new_rejects: Sequence[Reject], now: int
) -> None:
    """Insert `new_rejects` at `now` (epoch seconds), and delete all but the newest MAX_STORED."""
    if not new_rejects:
        return
    common_columns = {"model": model_id, "stored_at": now}
    connection.execute(
        rejects.insert(),
        [
            truncate_reject(reject)._asdict() | common_columns
            for reject in new_rejects[-MAX_STORED:]
        ],
    )
    newest = select(rejects.c.id).filter_by(model=model_id).order_by(rejects.c.id.desc())
    if last_excess_id := connection.scalar(newest.offset(MAX_STORED).limit(1)):
        connection.execute(
            delete(rejects).filter_by(model=model_id).where(rejects.c.id <= last_excess_id)
        )


def expire_rejects(connection: Connection, now: int) -> None:
    """Delete the rejects stored more than RETENTION_SECONDS before `now` (epoch seconds)."""
    connection.execute(delete(rejects).where(rejects.c.stored_at < now - RETENTION_SECONDS))


class StoredReject(NamedTuple):
    """A reject with its row id and the time at which it was stored, in epoch seconds."""

    id: int
    stored_at: int
    reject: Reject


def read_rejects(connection: Connection, model_id: int) -> list[StoredReject]:
    """Return the model's rejects, oldest first."""
    query = select(*rejects.c[("id", "stored_at", *Reject._fields)]).filter_by(model=model_id)
    rows = connection.execute(query.order_by(rejects.c.id))
    return [StoredReject(row_id, stored_at, Reject(*reject)) for row_id, stored_at, *reject in rows]


def delete_rejects(connection: Connection, stored_rejects: Sequence[StoredReject]) -> None:
    """Delete `stored_rejects` from the table."""
    connection.execute(delete(rejects).where(rejects.c.id.in_(row.id for row in stored_rejects)))
