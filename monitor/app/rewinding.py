"""Brings the event clock and the evaluation into line with counts from which a file was removed."""

from collections import Counter

import msgspec
from sqlalchemy import Connection, delete, func, select, update

from monitor.config import Model
from monitor.domain.watermark import Watermark, Watermarks
from monitor.store import evaluations, tables, writing
from monitor.store.chunks import PREDICTIONS, REPEAT_KINDS
from monitor.store.loads import Load
from monitor.store.reading import ModelReader
from monitor.store.tables import alerts, chunks, expired_hours, models, verdicts
from monitor.util.times import HOUR
from monitor.verdict.state import EvaluatorState


def lock_evaluation(connection: Connection, model_id: int) -> None:
    """Lock the evaluator's state, and make any evaluation in progress fail its compare-and-set.

    An evaluator locks this row before the model's, so call this first.
    """
    statement = update(verdicts).filter_by(model=model_id)
    connection.execute(statement.values(revision=verdicts.c.revision + 1))


def rewind_clock(connection: Connection, model_id: int, load: Load) -> int | None:
    """Move the watermarks back to the newest records that remain without `load`.

    Return the new event clock in epoch seconds, or None if it has not moved.
    """
    last_expired = connection.scalar(
        select(func.max(expired_hours.c.start)).filter_by(model=model_id)
    )
    expired_until = 0 if last_expired is None else last_expired + HOUR
    query = select(func.max(chunks.c.newest)).filter_by(model=model_id)
    is_prediction = chunks.c.kind.in_([PREDICTIONS, REPEAT_KINDS[PREDICTIONS]])
    newest_record, newest_prediction = (
        max(connection.scalar(part) or 0, expired_until)
        for part in (query, query.where(is_prediction))
    )
    stored, prediction_count = writing.read_watermarks(connection, model_id), load.predictions or 0
    watermarks = Watermarks(
        _rewind_watermark(stored.records, newest_record, prediction_count + (load.labels or 0)),
        _rewind_watermark(stored.predictions, newest_prediction, prediction_count),
    )
    writing.record_consumed(connection, model_id, Counter(), watermarks)
    statement = update(models).filter_by(id=model_id)
    is_ahead = models.c.prediction_watermark > newest_prediction
    connection.execute(statement.where(is_ahead).values(prediction_watermark=newest_prediction))
    statement = statement.where(models.c.clock > newest_record).values(clock=newest_record)
    return newest_record if connection.execute(statement).rowcount else None


def reset_evaluation(connection: Connection, model: Model, model_id: int) -> None:
    """Have the baseline fitted again, and undo the evaluation of hours after the event clock."""
    reader = ModelReader(connection, model, model_id)
    state = EvaluatorState.from_json(reader.read_evaluator_state())
    until = evaluations.read_evaluated_until(connection, model_id)
    if until > reader.timeline.now:
        until = reader.timeline.now // HOUR * HOUR
        connection.execute(
            delete(alerts).filter_by(model=model_id).where(alerts.c.started_at > until)
        )
        reopened = update(alerts).filter_by(model=model_id).where(alerts.c.ended_at > until)
        connection.execute(reopened.values(ended_at=None))
        state = _rewind_state(state, until // HOUR)
    state.fitted_at = None
    if state.baseline:
        state.baseline = msgspec.structs.replace(state.baseline, fit_hours=(0, 0, 0))
    statement = update(verdicts).filter_by(model=model_id)
    connection.execute(statement.values(judged=until, memory=state.to_json()))
    connection.execute(delete(tables.journal).filter_by(model=model_id))  # caches reload in full
    writing.update_view_state(connection, model, model_id)


def _rewind_watermark(watermark: Watermark, newest_time: int, removed_count: int) -> Watermark:
    recent_times = [time for time in watermark.recent_times if time <= newest_time]
    if watermark.time > newest_time > 0:
        recent_times.append(newest_time)
    return Watermark(
        recent_times,
        [time for time in watermark.pending_times if time <= newest_time],
        max(watermark.record_count - removed_count, 0),
        watermark.advanced_at if recent_times else None,
    )


def _rewind_state(state: EvaluatorState, hour: int) -> EvaluatorState:
    """Return `state` without what it has learned after `hour`, in hours since the epoch."""
    if state.first_hour is None or state.first_hour >= hour:
        return EvaluatorState()
    return msgspec.structs.replace(
        state,
        baseline=state.baseline if state.baseline and state.baseline.end <= hour else None,
        version_first_hours={v: h for v, h in state.version_first_hours.items() if h <= hour},
        baseline_starts={topic: h for topic, h in state.baseline_starts.items() if h <= hour},
        excluded_periods={
            topic: [period for period in periods if period[1] <= hour]
            for topic, periods in state.excluded_periods.items()
        },
        threshold_periods=[period for period in state.threshold_periods if period[0] <= hour],
        delay_onsets=[onset for onset in state.delay_onsets if onset <= hour],
        early_warning=None,
    )
