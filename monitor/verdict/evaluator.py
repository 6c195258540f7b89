"""Runs the detectors over event time, and applies their results to the state machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.domain.timeline import LabelGap, Timeline
from monitor.stats.nowcast.history import WEIGHT, CountHistory
from monitor.util.times import HOUR
from monitor.verdict.baseline import LEARNING_HOURS, BaselineFitter
from monitor.verdict.cohorts import MIN_SEARCH_HOURS, CohortReader
from monitor.verdict.context import EvaluationContext
from monitor.verdict.criteria import MAX_WINDOW_HOURS
from monitor.verdict.daily_fit import fit_reader, is_speed_correction_outdated, list_label_losses
from monitor.verdict.detectors import DETECTORS
from monitor.verdict.findings import Finding, Resolution
from monitor.verdict.open_hour import OpenHour, evaluate_open_hour
from monitor.verdict.planned import apply_planned_periods, list_planned_hours
from monitor.verdict.recording import build_alert, refresh_alert
from monitor.verdict.score_table import orient_matrix, read_bands
from monitor.verdict.state import PLANNED_TOPICS, EvaluatorState
from monitor.verdict.state_machine import AlertStateMachine
from monitor.verdict.status import Status, describe_status
from monitor.verdict.versions import record_first_hours, schedule_incumbents

_EAGER_HOURS = 48  # beside a test set, the first labels are all that the delay model has


class _Event(NamedTuple):
    hour: int
    detector: str
    result: Finding | Resolution
    alert: Alert | None = None  # the one that a resolution ends


class AlertEvaluator:
    """Decides which alerts a model has, from what was known at each evaluated time.

    `locate`, if given, is called with each new alert before it fires. It may name a slice in the
    alert's `subject` and `figures`; if it returns the identity of an open alert, that is updated.
    """

    def __init__(
        self,
        model: Model,
        history: CountHistory,
        state_json: str | None,
        alerts: list[Alert],
        locate: Callable[[Alert], Alert] | None = None,
    ) -> None:
        self._model, self._history, self._locate = model, history, locate
        self.state = EvaluatorState.from_json(state_json)
        self.state.apply_settings(model)
        self.alerts = AlertStateMachine(model, alerts, self.state)
        self.timeline = Timeline(0)  # gives losses, planned periods and the end of a replay
        self._reader: CohortReader | None = None

    def evaluate_hours(
        self,
        hours: Sequence[int],
        open_hours: Mapping[int, OpenHour] | None = None,
        is_last: bool = True,
    ) -> None:
        """Evaluate at each of `hours`, which ascend and follow those of earlier calls.

        `open_hours` has, by the hour in which they lie, the times inside an hour to evaluate too.
        The result does not depend on how the hours are divided between calls. Unless `is_last`,
        another call with a later midnight follows before the result is read, which saves work.
        """
        pending, parts = np.array(hours, dtype=np.int64), dict(open_hours or {})
        last_midnight = max((hour for hour in hours if hour % 24 == 0 and is_last), default=None)
        self._reader = None  # the history may have changed since the last call
        if pending.size:
            self.alerts.resolve_removed_slices(int(pending[0]) * HOUR)
        while pending.size:
            hour = int(pending[0])
            if part := parts.pop(hour - 1, None):
                self.evaluate_open_hour(part)
            apply_planned_periods(self.state, self.alerts, self.timeline, hour * HOUR)
            if (context := self._build_context(self._select_block(pending, parts))) is None:
                pending = pending[1:]
                continue
            if hour == last_midnight:  # any earlier refresh would be overwritten
                last_midnight = None
                self._refresh_alerts(context)
            event = self._find_first_event(context)
            if event is None:
                pending = pending[len(context.hours) :]
            else:
                self._apply(context, event)
                # The same hour is evaluated again, unless the event has outdated the day's fit.
                pending = pending[pending >= event.hour + (self.state.fitted_at is None)]
                parts = {start: part for start, part in parts.items() if start >= event.hour}
            if is_last and not pending.size:
                self._update_early_warning(context, int(hours[-1]))

    def evaluate_open_hour(self, part: OpenHour) -> None:
        apply_planned_periods(self.state, self.alerts, self.timeline, part.times[0])
        while result := self._find_in_open_hour(part):
            self._fire(build_alert(self._model, *result))

    def read_open_hour(self, now_seconds: int) -> OpenHour:
        """Return the predictions that the history has for the hour of `now_seconds`."""
        hour = now_seconds // HOUR
        rows = self._history.predictions.get_rows(hour, hour + 1)
        predicted = np.array([stratum.predicted for stratum in self._history.strata])
        counts = np.bincount(predicted[rows.column], rows.sums[WEIGHT], len(self._model.classes))
        return OpenHour([now_seconds], counts[:, None].astype(float))

    def drain_changes(self) -> list[Alert]:
        """Return each state that an alert has taken since the last call, in order."""
        return self.alerts.drain_changes()

    def get_status(self) -> Status:
        return describe_status(self._model, self.state, self.alerts.open_alerts)

    def _find_in_open_hour(self, part: OpenHour) -> tuple[str, Finding] | None:
        baseline = self.state.baseline
        if baseline is None or self.state.fitted_at is None:
            return None
        is_planned = self.state.is_planned(part.times[0] // HOUR)
        return evaluate_open_hour(self._model, baseline, self.alerts.open_alerts, part, is_planned)

    def _select_block(self, pending: np.ndarray, parts: Mapping[int, OpenHour]) -> np.ndarray:
        """Fit if that is due, and return the hours that can be evaluated in one pass, if any."""
        hour = int(pending[0])
        if not self._has_work(hour):
            return pending[:0]
        self._fit_if_due(hour)
        block = pending[: 1 if self._is_eager(hour) else pending.searchsorted(hour // 24 * 24 + 24)]
        for start, _ in list_planned_hours(self.timeline):
            if start >= hour:  # it applies from the next block on
                block = block[block <= start]
        for index, end in enumerate(block[1:].tolist() if parts else (), 1):
            if (part := parts.get(end - 1)) and self._find_in_open_hour(part):
                return block[:index]
        return block

    def _has_work(self, hour: int) -> bool:
        state, predictions = self.state, self._history.predictions
        is_active = bool(predictions.get_rows(hour // 24 * 24 - MAX_WINDOW_HOURS, hour).hour.size)
        if is_active and state.baseline is None:  # a backfill may yet bring an earlier start
            first = int(predictions.get_rows(hour - self._history.depth_hours, hour).hour[0])
            if state.first_hour is None or first < state.first_hour:
                state.first_hour, state.fitted_at = first, None
        return is_active or bool(self.alerts.open_alerts)

    def _is_eager(self, hour: int) -> bool:
        is_new = hour - (self.state.first_hour or 0) < _EAGER_HOURS
        return is_new and self._model.verdict.baseline_matrix is not None

    def _fit_if_due(self, hour: int) -> None:
        state, settings = self.state, self._model.verdict
        is_new_day = state.fitted_at is None or state.fitted_at // 24 < hour // 24
        if not is_new_day and not (self._is_eager(hour) and state.fitted_at != hour):
            return
        state.fitted_at, self._reader = hour, None
        state.drop_expired(hour - max(self._history.depth_hours, MIN_SEARCH_HOURS))
        if is_speed_correction_outdated(self._history, state.delay_onsets, hour):
            state.delay_onsets = []
        is_given = settings.baseline_matrix or settings.baseline_period
        if state.baseline or is_given or hour - (state.first_hour or hour) >= LEARNING_HOURS:
            incidents = self.alerts.list_incidents(hour)
            for topic in PLANNED_TOPICS:
                incidents.setdefault(topic, []).extend(state.planned_periods)
            fitter = BaselineFitter(self._get_reader(hour), state, incidents)
            state.baseline = fitter.fit()

    def _get_reader(self, end: int) -> CohortReader:
        """Return the day's reader, with the incumbents and the outages known at the hour `end`."""
        history, state = self._history, self.state
        assert state.fitted_at is not None
        record_first_hours(history, state.version_first_hours, end)
        schedule = schedule_incumbents(history, state.version_first_hours, end)
        if self._reader is None:
            self._reader = fit_reader(
                history, state, self.alerts, self.timeline, schedule, state.fitted_at
            )
        outages = self.alerts.list_outages() + list_label_losses(self.timeline)
        oldest = state.fitted_at - max(history.depth_hours, MIN_SEARCH_HOURS)
        return self._reader.update(schedule, [one for one in outages if (one.end or end) > oldest])

    def _build_context(self, hours: np.ndarray) -> EvaluationContext | None:
        if self.state.baseline is None or not hours.size:
            return None
        reader = self._get_reader(int(hours[-1]))
        gaps = tuple(LabelGap(gap.onset, gap.ended_at) for gap in self.alerts.list_gaps())
        timeline = replace(self.timeline, gaps=gaps)
        return EvaluationContext(
            reader, self.state.baseline, self.state, self.alerts.open_alerts, timeline, hours
        )

    def _find_first_event(self, context: EvaluationContext) -> _Event | None:
        """Return the earliest result. Within an hour, the order is that of DETECTORS."""
        first: _Event | None = None
        for name, detector in DETECTORS.items():
            events = [] if first is None else [first]
            for alert in context.find_open_alerts(name):
                if resolution := detector.find_resolution(context, alert):
                    events.append(_Event(resolution.hour, name, resolution, alert))
                expiry = self.alerts.get_expiry_hour(alert)
                if expiry is not None and expiry <= context.hours[-1]:
                    hour = int(context.hours[context.hours.searchsorted(expiry)])
                    events.append(_Event(hour, name, Resolution(hour, "new normal"), alert))
            if finding := detector.detect(context):
                events.append(_Event(finding.time_seconds // HOUR, name, finding))
            first = min(events, key=lambda event: event.hour, default=None)
            if first and first.hour == context.hours[0]:
                break
        return first

    def _apply(self, context: EvaluationContext, event: _Event) -> None:
        if isinstance(event.result, Finding):
            self._fire(build_alert(self._model, event.detector, event.result, context))
        else:
            assert event.alert is not None
            hour, reason, change_end = event.result
            alert = refresh_alert(context, event.alert, hour, event.result)
            self.alerts.resolve(alert, hour * HOUR, reason, change_end)

    def _fire(self, alert: Alert) -> None:
        self.alerts.fire(self._locate(alert) if self._locate else alert)

    def _refresh_alerts(self, context: EvaluationContext) -> None:
        hour = int(context.hours[0])
        for alert in context.find_open_alerts(*DETECTORS):
            if alert.started_at < hour * HOUR:
                self.alerts.update(refresh_alert(context, alert, hour))
        context.open_alerts[:] = self.alerts.open_alerts

    def _update_early_warning(self, context: EvaluationContext, hour: int) -> None:
        table, self.state.early_warning = context.baseline.scores, None
        if table is not None:
            histogram = read_bands(context.reader, table.bands, hour - 24, hour).sum((0, 2))
            matrix = orient_matrix(context.baseline.errors.matrix, self._model.positive_index)
            self.state.early_warning = table.get_early_warning(matrix, histogram)
