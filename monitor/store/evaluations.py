"""Each model's evaluation progress, evaluator state and alerts. Times are epoch seconds."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select, update

from monitor.domain.alerts import Alert
from monitor.store import tables
from monitor.store.sql import upsert_rows
from monitor.store.tables import inbox, models, shards, verdicts
from monitor.util.times import HOUR


class ModelProgress(NamedTuple):
    """The stored values that determine whether a model needs a refresh or an evaluation."""

    model_id: int
    revision: int  # of the counts
    newest_time: int  # the newest event time of any input, outliers excluded
    clock: int  # the event clock: the watermark of all inputs
    prediction_watermark: int  # as `clock`, of the predictions alone
    unswept_since: int | None  # the earliest clock at which a pending sweep became due
    queued_since: int | None  # the earliest clock of a row in the inbox
    evaluated_until: int
    verdict_revision: int  # of the evaluator state, for compare-and-set

    @property
    def complete_until(self) -> int:
        """The event time before which every record has been joined."""
        times = (self.clock, self.unswept_since, self.queued_since)
        return min(time for time in times if time is not None)


_PROGRESS_QUERY = select(
    *models.c["name", "id", "revision", "newest", "clock", "prediction_watermark"],
    select(func.min(shards.c.unswept_since)).where(shards.c.model == models.c.id).scalar_subquery(),
    select(func.min(inbox.c.clock)).where(inbox.c.model == models.c.id).scalar_subquery(),
    *verdicts.c["judged", "revision"],
).where(verdicts.c.model == models.c.id)


def read_model_progress(connection: Connection) -> dict[str, ModelProgress]:
    """Return the progress of every stored model, by model name."""
    rows = connection.execute(_PROGRESS_QUERY)
    return {row[0]: ModelProgress._make(row[1:]) for row in rows}


def read_evaluated_until(connection: Connection, model_id: int) -> int:
    """Return the event time up to which the model has been evaluated."""
    return int(connection.execute(select(verdicts.c.judged).filter_by(model=model_id)).scalar_one())


def save_evaluation(
    connection: Connection,
    progress: ModelProgress,
    until: int,
    evaluator_state: str,
    changed_alerts: Sequence[Alert],
) -> bool:
    """Store `evaluator_state` as of the event time `until`, and upsert `changed_alerts`.

    Return False, with nothing written, if another process has saved since `progress` was read.
    """
    statement = update(verdicts).filter_by(
        model=progress.model_id, revision=progress.verdict_revision
    )
    statement = statement.values(
        judged=until, memory=evaluator_state, revision=verdicts.c.revision + 1
    )
    if not connection.execute(statement).rowcount:
        return False
    upsert_rows(
        connection,
        tables.alerts,
        [vars(alert) | {"model": progress.model_id} for alert in changed_alerts],
    )
    return True


def enqueue_notifications(connection: Connection, alerts: Sequence[Alert]) -> None:
    """Append `alerts` to the outbox, from which the webhooks are delivered."""
    if alerts:
        connection.execute(tables.outbox.insert(), [{"alert": alert.to_json()} for alert in alerts])


def read_active_hours(connection: Connection, model_id: int, start: int, end: int) -> list[int]:
    """Return, in ascending order, the start of each hour with predictions in [start, end)."""
    cells = tables.counts["cells"]
    query = select(cells.c.start).filter_by(model=model_id).distinct()
    starts = connection.scalars(query.where(cells.c.start >= start, cells.c.start < end))
    return sorted({start // HOUR * HOUR for start in starts})
