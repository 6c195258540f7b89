"""Applies planned periods, such as a sale. They never affect the tests for a degradation."""

from msgspec.structs import replace

from monitor.domain.timeline import Timeline
from monitor.util.times import HOUR
from monitor.verdict.state import PLANNED_TOPICS, EvaluatorState
from monitor.verdict.state_machine import AlertStateMachine, get_topic

_ONSET_TOLERANCE_HOURS = 6  # an estimated onset may precede the period that caused it


def list_planned_hours(timeline: Timeline) -> list[tuple[int, int]]:
    """Return the planned periods as [start, end), widened to whole epoch hours."""
    return [(start // HOUR, -(-end // HOUR)) for start, end in timeline.planned_periods]


def apply_planned_periods(
    state: EvaluatorState, alerts: AlertStateMachine, timeline: Timeline, now_seconds: int
) -> None:
    """Record in `state` the periods that have begun, and end the alerts that began in a new one.

    A period that was added or deleted after its start makes the baseline due for a fit.
    """
    periods = [period for period in list_planned_hours(timeline) if period[0] * HOUR < now_seconds]
    added = set(periods) - set(state.planned_periods)
    changed = set(periods) ^ set(state.planned_periods)
    state.planned_periods = periods
    if any(start < (state.fitted_at or 0) for start, _ in changed):
        state.fitted_at = None
        state.baseline = state.baseline and replace(state.baseline, fit_hours=(0, 0, 0))
    for alert in list(alerts.open_alerts) if added else ():
        onset = alert.onset // HOUR
        if get_topic(alert) in PLANNED_TOPICS and any(
            start - _ONSET_TOLERANCE_HOURS <= onset < end and alert.started_at > start * HOUR
            for start, end in added
        ):
            alerts.resolve(alert, max(now_seconds, alert.started_at), "planned")
