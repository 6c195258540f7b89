"""The label model and the reader that all evaluations of one day share."""

import numpy as np

from monitor.domain.timeline import LabelGap, Timeline
from monitor.stats.nowcast.fit import fit_label_model
from monitor.stats.nowcast.history import CountHistory
from monitor.stats.nowcast.series import VersionSchedule
from monitor.util.times import HOUR
from monitor.verdict.cohorts import CohortReader, Outage
from monitor.verdict.label_model import RefinedLabelModel, refine_label_model
from monitor.verdict.label_speed import CLEARING_AGE, fit_speed_changes
from monitor.verdict.state import EvaluatorState
from monitor.verdict.state_machine import AlertStateMachine

_REFIT_HOURS = 7 * 24
_MAX_TESTED_AGE_HOURS = 35 * 24  # that of the baseline's first day
_MAX_SPEED_CHANGES = 2
_MIN_LAG_HOURS = 4 * 24
_MIN_ADAPTATION_HOURS = 8 * 7 * 24  # for the delay model to follow a change of speed by itself


def is_speed_correction_outdated(history: CountHistory, onsets: list[int], hour: int) -> bool:
    """Whether the delay model itself should take over from the corrections for `onsets`.

    It has then had time to follow them, or the speed changes too often for steps to describe it.
    """
    adaptation_hours = max(history.model.horizon // HOUR, _MIN_ADAPTATION_HOURS)
    return bool(onsets) and (
        hour - onsets[0] > adaptation_hours or len(onsets) > _MAX_SPEED_CHANGES
    )


def build_timeline(alerts: AlertStateMachine, timeline: Timeline, hour: int) -> Timeline:
    """Return the timeline as it stood just before `hour`."""
    gaps = tuple(LabelGap(gap.onset, gap.ended_at) for gap in alerts.list_gaps(hour))
    losses = tuple(loss for loss in timeline.losses if loss.start < hour * HOUR)
    return Timeline(hour * HOUR, gaps, losses, timeline.predictions_end)


def list_label_losses(timeline: Timeline) -> list[Outage]:
    return [
        Outage(loss.start // HOUR, -(-loss.end // HOUR))
        for loss in timeline.losses
        if loss.is_label_loss
    ]


def fit_reader(
    history: CountHistory,
    state: EvaluatorState,
    alerts: AlertStateMachine,
    timeline: Timeline,
    schedule: VersionSchedule | None,
    hour: int,
) -> CohortReader:
    """Return the reader as of `hour`. It depends only on what was known then."""
    outages = alerts.list_outages(hour) + list_label_losses(build_timeline(alerts, timeline, hour))

    def fit(until: int) -> RefinedLabelModel:
        past = build_timeline(alerts, timeline, until)
        key = "verdict label model", past.gaps, past.losses, schedule and schedule.key
        return history.get_cached(
            until,
            key,
            lambda: refine_label_model(history, fit_label_model(history, past, schedule)),
        )

    label_model = fit(_select_fit_hour(history, state, hour))
    reader = CohortReader(history, label_model, schedule, hour, outages)
    if label_model.until < hour and _has_new_strata(reader):
        reader = CohortReader(history, fit(hour), schedule, hour, outages)
    return fit_speed_changes(reader, state.delay_onsets)


def _select_fit_hour(history: CountHistory, state: EvaluatorState, hour: int) -> int:
    """Return the hour whose delay model is the null hypothesis at `hour`.

    The estimator follows a drift within days, and would absorb the change that is to be detected.
    So once the label ages that are tested have been seen, the fit lags by 4 to 11 days.
    """
    lagged = (hour - _MIN_LAG_HOURS) // _REFIT_HOURS * _REFIT_HOURS
    is_mature = lagged - (state.first_hour or 0) > min(
        history.model.horizon // HOUR + _REFIT_HOURS, _MAX_TESTED_AGE_HOURS
    )
    until = lagged if is_mature else hour
    # A job that clears items near the horizon gives a step that a few cohorts cannot yet describe.
    first, horizon = state.first_hour or 0, history.model.horizon // HOUR
    before_step = first + int(CLEARING_AGE * horizon)
    if horizon > _REFIT_HOURS and before_step < until < first + horizon + _MIN_LAG_HOURS:
        until = before_step
    return min([until, *state.delay_onsets])


def _has_new_strata(reader: CohortReader) -> bool:
    """Whether a stratum has had its first predictions since the label model was fitted."""
    recent = reader.read_predictions(reader.label_model.until, reader.fitted_at)[0].sum(-1)
    return bool(np.any((recent > 0) & np.isclose(recent, reader.stratum_totals)))
