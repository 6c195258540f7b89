"""Reads the arguments of `derive_state`, for the present or for an earlier time."""

from dataclasses import replace

from monitor.query.contradictions import describe_contradiction
from monitor.query.limits import read_limits
from monitor.query.snapshot import CountsSnapshot
from monitor.query.status import read_status
from monitor.report.limit_text import describe_limit
from monitor.report.model_state import ModelState, StateReason, derive_state
from monitor.store.input_health import read_input_health
from monitor.util.times import DAY, HOUR
from monitor.verdict.baseline import LEARNING_HOURS
from monitor.verdict.status import Status

_MAX_CONTRADICTION_COUNT = 3  # `monitor check` lists them all
_MIN_PAST_PAUSE_SECONDS = DAY // 2  # an export rarely runs until midnight


def read_count_conditions(snapshot: CountsSnapshot, time: int | None = None) -> list[StateReason]:
    """Return the contradicted settings, and the limits exceeded in the month of `time` or now."""
    model = snapshot.model
    conditions = [
        StateReason("misconfigured", f"{describe_contradiction(model, contradiction)}.")
        for contradiction in snapshot.contradictions[:_MAX_CONTRADICTION_COUNT]
    ]
    limits = read_limits(snapshot.select_version(None), time) if model.limits else []
    return conditions + [
        StateReason("limit_exceeded", f"{describe_limit(limit)}.")
        for limit in limits
        if limit.is_exceeded
    ]


def read_current_state(snapshot: CountsSnapshot, now: int) -> ModelState:
    """Return the state at the wall-clock time `now`, as far as the database shows it."""
    reader = snapshot.reader
    return derive_state(
        read_status(reader),
        [alert for alert in reader.read_alerts() if alert.ended_at is None],
        read_input_health(reader, now),
        read_count_conditions(snapshot),
        now,
    )


def read_past_state(snapshot: CountsSnapshot, status: Status, time: int) -> ModelState:
    """Return the state at the event time `time`. `status` is the evaluator's current one."""
    reader = snapshot.reader
    open_alerts = [
        replace(alert, summary=alert.figures.get("summary_at_firing", alert.summary))
        if time < snapshot.timeline.now - DAY
        else alert
        for alert in reader.read_alerts()
        if alert.is_open_at(time) and snapshot.includes_version(alert.version)
    ]
    first_time = (snapshot.extent or (time,))[0]
    if status.baseline_source == "learned" and time <= first_time + LEARNING_HOURS * HOUR:
        status = Status("learning", "There is no verdict: the monitor was still learning.")
    inputs = read_input_health(reader, time, as_of=time)
    pause_seconds = max(inputs.usual_pause_seconds, _MIN_PAST_PAUSE_SECONDS)
    inputs = inputs._replace(usual_pause_seconds=pause_seconds)
    count_conditions = read_count_conditions(snapshot, time - 1)
    return derive_state(status, open_alerts, inputs, count_conditions, inputs.newest_time)
