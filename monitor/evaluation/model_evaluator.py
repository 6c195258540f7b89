"""Evaluates one model as its watermark advances, and stores the resulting alerts."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Self

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertIdentity, AlertKind
from monitor.domain.annotations import Annotation
from monitor.domain.lateness import UsualLateness
from monitor.domain.timeline import Timeline
from monitor.evaluation.counts_cache import CountsCache
from monitor.evaluation.schedule import find_due_hours, read_due_windows
from monitor.evaluation.slices.alerts import SliceAlerts
from monitor.evaluation.slices.executor import SearchExecutor, SearchPendingError
from monitor.store import evaluations, writing
from monitor.store.database import Database
from monitor.store.evaluations import ModelProgress
from monitor.store.lateness import read_usual_lateness
from monitor.store.reading import ModelReader, read_label_gaps
from monitor.util.times import DAY, HOUR, MINUTE, format_time
from monitor.verdict.evaluator import AlertEvaluator

log = logging.getLogger(__name__)

_ANNOTATION_REFRESH_SECONDS = 5 * MINUTE  # for the derived ones, which take a scan of the counts


class ModelEvaluator:
    """Runs one model's alert evaluator on its cached counts. Times are epoch seconds.

    `span_seconds` is passed to the `CountsCache`, which then also holds the exported counts.
    `executor` runs the slice searches, by default in the calling thread.
    """

    def __init__(
        self, model: Model, span_seconds: int | None = None, executor: SearchExecutor | None = None
    ) -> None:
        self.model = model
        self._executor = executor or SearchExecutor()
        self._slices = SliceAlerts(model, self._executor)
        self._state_json: str | None = None  # the stored state of `alert_evaluator`
        self.counts = CountsCache(model, span_seconds)
        # The stored state that this object reflects, and so a cache key for all of it. None before
        # the first refresh and after a failure, which forces a full reload.
        self.progress: ModelProgress | None = None
        self.timeline = Timeline(0)
        self.alert_evaluator = AlertEvaluator(model, self.counts.history, None, [])
        self.alerts: list[Alert] = []
        self.annotations: list[Annotation] = []  # only with `span_seconds`, for export
        self._is_exported = span_seconds is not None
        self._annotations_due_at = 0.0  # monotonic seconds
        self.predictions_end: int | None = None  # see `Timeline`; set by a replay
        # How far evaluation stays behind the event clock because predictions are not yet due.
        self.evaluation_delay_seconds = 0
        self._lateness, self._lateness_minute = UsualLateness(), 0  # read once per event minute

    @classmethod
    def load(cls, database: Database, model: Model, span_seconds: int | None = None) -> Self:
        """Return an evaluator with the model's stored counts, state and alerts."""
        evaluator = cls(model, span_seconds)
        evaluator.refresh_state(database)
        return evaluator

    def refresh_state(self, database: Database, latest: ModelProgress | None = None) -> None:
        """Read what has changed in the database: counts, timeline, alerts and evaluator state.

        `latest` is the model's progress if the caller has just read it. No query is made if it
        equals `self.progress`.
        """
        if latest is not None and latest == self.progress:
            return
        with database.read() as connection:
            previous, self.progress = self.progress, None
            if not (current := evaluations.read_model_progress(connection).get(self.model.name)):
                return
            reader = ModelReader(connection, self.model, current.model_id)
            self.timeline = reader.timeline
            is_incremental = self.counts.update_counts(reader, previous, current)
            if not (
                is_incremental
                and previous
                and previous.verdict_revision == current.verdict_revision
            ):
                self.alerts, self._state_json = reader.read_alerts(), reader.read_evaluator_state()
                self._restore_evaluator(database)
                self._annotations_due_at = 0.0
            if self._is_exported and time.monotonic() >= self._annotations_due_at:
                self.annotations = reader.read_annotations()
                self._annotations_due_at = time.monotonic() + _ANNOTATION_REFRESH_SECONDS
            self.progress = current

    def evaluate_due_hours(
        self, database: Database, include_partial_hour: bool = False, notify: bool = False
    ) -> None:
        """Evaluate each complete hour since the last evaluation, and store the result.

        An hour is complete once its records are joined and its predictions are due. With
        `include_partial_hour`, the time since the last such hour is evaluated too, at most once
        per event minute. With `notify`, firings and resolutions are enqueued for the webhooks.
        Evaluation stops before a slice search that is still running, and a later call resumes it.
        """
        if not (progress := self.progress) or self._executor.is_searching(self.model.name):
            return
        earliest = min(
            progress.evaluated_until + MINUTE, progress.evaluated_until // HOUR * HOUR + HOUR
        )
        until = progress.complete_until
        if (until if include_partial_hour else until // HOUR * HOUR) < earliest:
            return
        limit = self._read_evaluation_limit(database, progress)
        self.evaluation_delay_seconds = progress.clock - limit
        until = min(until, limit)
        if not include_partial_hour or limit < progress.prediction_watermark:
            until = until // HOUR * HOUR  # the counts of that hour include later predictions
        if until < earliest:
            return
        self.progress = None  # `alert_evaluator` is ahead of the database until it is saved
        self.progress = self._evaluate_days(database, progress, until, notify)
        if self.progress:
            self.counts.history.drop_expired(self.progress.evaluated_until)

    def accept_alerts(
        self,
        database: Database,
        kind: str | None = None,
        alert_id: str | None = None,
        note: str = "",
    ) -> list[Alert] | None:
        """Resolve the open alerts of `kind` and `alert_id` (None is any), as the new baseline.

        Return the changed alerts, or None if another process saved an evaluation first; the
        caller should then reload and retry.
        """
        if not (progress := self.progress):
            return []
        self.progress, until = None, progress.evaluated_until
        self.alert_evaluator.alerts.accept(until, kind, alert_id, note)
        changed_alerts = self.alert_evaluator.drain_changes()
        self.progress = self._save_evaluation(
            database, progress, until, changed_alerts, notify=True
        )
        return changed_alerts if self.progress else None

    def _restore_evaluator(self, database: Database) -> None:
        """Rebuild `alert_evaluator` from the stored state and alerts."""

        def locate_alert(alert: Alert) -> Alert:
            return self._slices.locate_alert(database, self.alert_evaluator.alerts, alert)

        self.alert_evaluator = AlertEvaluator(
            self.model, self.counts.history, self._state_json, self.alerts, locate_alert
        )

    def _evaluate_days(
        self, database: Database, progress: ModelProgress, until: int, notify: bool
    ) -> ModelProgress | None:
        """Evaluate and save up to `until`, or up to a day with a pending slice search.

        Return the stored progress, or None if another process has saved an evaluation.
        """
        hours = list(find_due_hours(database, self.model, progress, until))
        open_hours = read_due_windows(database, self.model, progress, hours[-1]) if hours else {}
        days = [hours]
        if self.model.segments and hours:  # each midnight starts with a slice search
            days = [[*group] for _, group in groupby(hours, lambda hour: hour // DAY)]
        evaluator = self.alert_evaluator
        evaluator.timeline = replace(self.timeline, predictions_end=self.predictions_end)
        changes: list[Alert] = []
        for day in days:
            is_last = day is days[-1]
            try:
                if day and day[0] % DAY == 0:
                    known = [*self.alerts, *changes]
                    self._slices.search_midnight(database, evaluator.alerts, known, day[0], until)
                if day:
                    evaluator.evaluate_hours([hour // HOUR for hour in day], open_hours, is_last)
                if is_last and until % HOUR:
                    evaluator.evaluate_open_hour(evaluator.read_open_hour(until))
            except SearchPendingError:
                self._restore_evaluator(database)
                break
            changes += evaluator.drain_changes()
            if is_last or self._executor.can_defer:  # a pending search discards what is unsaved
                end = until if is_last else day[-1]
                if not (saved := self._save_evaluation(database, progress, end, changes, notify)):
                    return None
                progress, changes = saved, []
                self._executor.discard_results(self.model.name)
        return progress

    def _read_evaluation_limit(self, database: Database, progress: ModelProgress) -> int:
        """Return the event time before which all predictions have arrived or are overdue."""
        if progress.clock // MINUTE != self._lateness_minute:
            with database.read() as connection:
                self._lateness = read_usual_lateness(connection, progress.model_id, progress.clock)
            self._lateness_minute = progress.clock // MINUTE
        # Predictions in the inbox have advanced the watermark, but are not counted yet.
        watermark = progress.prediction_watermark if progress.queued_since is None else 0
        return self._lateness.get_evaluation_limit(progress.clock, watermark)

    def _save_evaluation(
        self,
        database: Database,
        progress: ModelProgress,
        until: int,
        changed_alerts: list[Alert],
        notify: bool,
    ) -> ModelProgress | None:
        """Store the evaluator state and `changed_alerts` in one transaction.

        Return the new progress; or None, with nothing written, if another process has saved since
        `progress` was read.
        """
        stored_alerts = {alert.identity: alert for alert in self.alerts}
        latest_alerts = {alert.identity: alert for alert in changed_alerts}
        transitions = _find_transitions(stored_alerts, changed_alerts)
        gaps, state_json = self.timeline.gaps, self.alert_evaluator.state.to_json()
        with database.write() as connection:
            if not evaluations.save_evaluation(
                connection,
                progress,
                until,
                state_json,
                [*latest_alerts.values()],
            ):
                return None
            evaluations.enqueue_notifications(connection, transitions if notify else [])
            writing.trim_journal(connection, progress.model_id, progress.revision)
            if any(alert.kind == AlertKind.LABEL_GAP for alert in transitions):
                writing.update_view_state(connection, self.model, progress.model_id)
                gaps = read_label_gaps(connection, progress.model_id)
        self.alerts = list((stored_alerts | latest_alerts).values())
        self.timeline = replace(self.timeline, gaps=gaps)
        self._state_json = state_json
        for alert in transitions:
            _log_transition(alert)
        return progress._replace(
            evaluated_until=until, verdict_revision=progress.verdict_revision + 1
        )


def _find_transitions(
    stored_alerts: dict[AlertIdentity, Alert], changed_alerts: Iterable[Alert]
) -> list[Alert]:
    """Return the changes that fire or resolve an alert, omitting those that only update it."""
    was_open = {identity: alert.ended_at is None for identity, alert in stored_alerts.items()}
    transitions = []
    for alert in changed_alerts:
        if was_open.get(alert.identity) != (is_open := alert.ended_at is None):
            was_open[alert.identity] = is_open
            transitions.append(alert)
    return transitions


def _log_transition(alert: Alert) -> None:
    if alert.ended_at is None:
        started_at = format_time(alert.started_at)
        log.info("%s: %s fired at %s: %r", alert.model, alert.kind, started_at, alert.summary)
    else:
        log.info("%s: %s resolved at %s", alert.model, alert.kind, format_time(alert.ended_at))
