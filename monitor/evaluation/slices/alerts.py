"""Applies the results of the slice searches to a model's alerts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.evaluation.slices import text
from monitor.evaluation.slices.daily import DailyResult, DailySearch, SliceFinding
from monitor.evaluation.slices.executor import SearchExecutor
from monitor.evaluation.slices.locating import Location, locate_change
from monitor.evaluation.slices.tracking import get_alert_slices, is_slice_alert
from monitor.stats.slices.alert_rates import get_alert_rates
from monitor.stats.slices.records import build_estimate_fields
from monitor.store.database import Database
from monitor.util.times import HOUR, format_time
from monitor.verdict.findings import Tracking
from monitor.verdict.state_machine import SLICE_DETECTOR, AlertStateMachine

MIN_SUBJECT_SHARE = 0.5  # of an alert's change, for a slice to be its subject

_LOCATED_KINDS = (
    AlertKind.MODEL_DEGRADED,
    AlertKind.CLASS_MIX_SHIFT,
    AlertKind.SHIFT_UNCONFIRMED,
    AlertKind.VOLUME_SHIFT,
)


class SliceAlerts:
    """One model's slice searches. Each public method may raise SearchPendingError."""

    def __init__(self, model: Model, executor: SearchExecutor) -> None:
        self._model, self._executor, self._daily = model, executor, DailySearch(model)

    def search_midnight(
        self,
        database: Database,
        machine: AlertStateMachine,
        known_alerts: Sequence[Alert],
        midnight: int,
        complete_until: int,
    ) -> None:
        """Fire, update and resolve the slice alerts at `midnight`, in epoch seconds.

        `known_alerts` are the states that the model's alerts have had, oldest first.
        """
        if not self._model.segments:
            return
        latest = {one.identity: one for one in (*known_alerts, *machine.open_alerts)}
        alerts = [one for one in latest.values() if get_alert_slices(one)]
        search = partial(self._daily.search_midnight, database, midnight, complete_until, alerts)
        key = self._model.name, midnight, *((one.identity, one.ended_at) for one in alerts)
        result = self._executor.get_result("daily", key, search, DailyResult())
        for alert in list(filter(is_slice_alert, machine.open_alerts)):
            if current := result.current.get(alert.identity):
                at_firing = alert.figures.get("summary_at_firing", alert.summary)
                figures = build_estimate_fields("after", current[0]) | {
                    "as_of": format_time(midnight)
                }
                alert = replace(
                    alert,
                    summary=f"{at_firing} {text.write_current(alert.figures['rate'], *current)}",
                    figures=alert.figures | {"current": figures, "summary_at_firing": at_firing},
                )
                machine.update(alert)
            if alert.identity in result.recovered:
                machine.resolve(alert, midnight, "recovered")
        for finding in result.findings:
            self._report_finding(machine, finding, midnight)

    def locate_alert(self, database: Database, machine: AlertStateMachine, alert: Alert) -> Alert:
        """Return `alert` with its slices, or as an update of the same incident's open alert."""
        if (
            not self._model.segments
            or alert.kind not in _LOCATED_KINDS
            or alert.subject
            or Tracking.from_alert(alert).is_challenger
            or not get_alert_rates(self._model, alert)
        ):
            return alert
        open_alerts = {one.identity: one for one in machine.open_alerts if get_alert_slices(one)}
        search = partial(locate_change, database, self._model, alert, [*open_alerts.values()])
        # A retry inside the same hour has a later `started_at`, and takes the same result.
        key = (
            self._model.name,
            alert.kind,
            alert.figures["rate"],
            alert.onset,
            -(-alert.started_at // HOUR),
        )
        records, same_incident = self._executor.get_result("locate", key, search, Location())
        if records and records[0]["share"] >= MIN_SUBJECT_SHARE:
            alert = replace(alert, subject=records[0]["slice"])
        for other in open_alerts.values() if alert.kind == AlertKind.MODEL_DEGRADED else ():
            if other.identity == same_incident or other.subject == alert.subject != "":
                alert = replace(
                    alert,
                    subject=other.subject,
                    version=other.version,
                    started_at=other.started_at,
                    onset=min(alert.onset, other.started_at),
                )
                if not records or records[0]["slice"] != other.subject:
                    records = other.figures.get("slices", ())
                break
        return self._attach_slices(alert, records)

    def _report_finding(self, machine: AlertStateMachine, finding: SliceFinding, now: int) -> None:
        """Fire `finding`, unless it belongs to the incident of an open alert."""
        is_fpr = finding.rate.name == "fpr"
        for other in machine.open_alerts:
            if other.kind != AlertKind.MODEL_DEGRADED or Tracking.from_alert(other).is_challenger:
                continue
            if finding.record["slice"] in (one["slice"] for one in other.figures.get("slices", ())):
                return
            if is_fpr != str(other.figures.get("rate")).endswith("fpr"):
                continue
            if not other.subject:
                machine.update(self._attach_slices(other, [finding.record]))
                return
        machine.fire(self._build_alert(finding, now))

    def _build_alert(self, finding: SliceFinding, now: int) -> Alert:
        model, rate = self._model, finding.rate
        figures = {
            "detector": SLICE_DETECTOR,
            "rate": rate.name,
            "direction": -1 if rate.is_odds else 1,
            "slices": [finding.record],
            "slice_tracking": finding.tracking._asdict(),
        }
        if rate.class_index is not None:
            figures["class"] = model.class_names[rate.class_index]
        alert = Alert(
            model.name,
            AlertKind.MODEL_DEGRADED.value,
            started_at=now,
            onset=finding.onset,
            summary=text.write_summary(model, finding),
            subject=finding.record["slice"],
            figures=figures,
        )
        return replace(alert, explanation=text.write_explanation(model, finding, alert.id))

    def _attach_slices(self, alert: Alert, records: Sequence[dict[str, Any]]) -> Alert:
        """Return `alert` with `records` added to its figures and named in its text."""
        if not records:
            return alert
        details = text.write_location_details(self._model, records, alert.id)
        location = text.write_location(records)
        figures: dict[str, Any] = {"slices": [*alert.figures.get("slices", ()), *records]}
        if at_firing := alert.figures.get("summary_at_firing"):  # a refresh starts from it
            figures["summary_at_firing"] = f"{at_firing} {location}"
        return replace(
            alert,
            summary=f"{alert.summary} {location}",
            explanation=f"{alert.explanation} {details}",
            figures=alert.figures | figures,
        )
