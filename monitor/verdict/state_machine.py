"""The life of a model's alerts: each fires once, is kept current, and ends for a stated reason."""

from dataclasses import replace

from msgspec import structs

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.annotations import ACCEPTANCE_NOTE_KEY
from monitor.util.times import DAY, HOUR, parse_time
from monitor.verdict.arrivals import MISSES
from monitor.verdict.cohorts import Outage
from monitor.verdict.criteria import MAX_WINDOW_HOURS
from monitor.verdict.detectors.challengers import get_challenger_topic
from monitor.verdict.findings import EndReason, Tracking
from monitor.verdict.state import EvaluatorState, Periods, Topic

SLICE_DETECTOR = "slice"  # its alerts are fired and resolved from outside this package
_TOPICS: dict[str, Topic] = {
    AlertKind.MODEL_DEGRADED: "rates",
    AlertKind.CLASS_MIX_SHIFT: "mix",
    AlertKind.SHIFT_UNCONFIRMED: "mix",
    AlertKind.VOLUME_SHIFT: "volume",
    AlertKind.LABEL_GAP: "arrivals",
    AlertKind.THRESHOLD_CHANGE: "threshold",
    AlertKind.SEGMENT_MIX_SHIFT: "segments",
    AlertKind.LABEL_DELAY_SHIFT: "delay",
}
# With other error rates, or other labels, the usual decisions and cells differ too.
_RESTARTED_TOPICS = {"rates": ("rates", "mix"), "arrivals": ("arrivals", "rates", "mix")}
_ACCEPTED_ONLY = (AlertKind.MODEL_DEGRADED, AlertKind.LABEL_GAP)  # never normal by lasting
_LASTING_MIX_SECONDS = 3 * DAY


def get_topic(alert: Alert) -> Topic:
    """Return the part of the baseline that `alert` is about."""
    if alert.figures.get("detector") == SLICE_DETECTOR:
        return alert.subject
    if Tracking.from_alert(alert).is_challenger:
        return get_challenger_topic(alert.version)
    return _TOPICS.get(alert.kind, alert.kind)


def _get_order(alert: Alert) -> tuple[int, str, str, str]:
    return alert.started_at, alert.kind, alert.version, alert.subject


def _drop_current_figures(alert: Alert) -> Alert:
    """Return `alert` as it fired, for when its successor gives the later figures."""
    figures = {key: value for key, value in alert.figures.items() if key != "current"}
    return replace(alert, summary=figures.pop("summary_at_firing", alert.summary), figures=figures)


class AlertStateMachine:
    """Holds the open alerts, and records in `state` what each transition means for the baseline."""

    def __init__(self, model: Model, alerts: list[Alert], state: EvaluatorState) -> None:
        self._model, self._state = model, state
        self.open_alerts = [alert for alert in alerts if alert.ended_at is None]
        self._ended_gaps = [
            alert
            for alert in alerts
            if alert.kind == AlertKind.LABEL_GAP and alert.ended_at is not None
        ]
        self._changes: list[Alert] = []

    def fire(self, alert: Alert) -> None:
        """Open `alert` and end those that it replaces, or update the open one of its identity."""
        for other in list(self.open_alerts):
            is_same = other.identity == alert.identity
            if not is_same and (reason := self._find_replacement_reason(other, alert)):
                self.resolve(
                    _drop_current_figures(other), max(alert.started_at, other.started_at), reason
                )
        if alert.kind == AlertKind.THRESHOLD_CHANGE:
            self._state.threshold_periods.append((alert.onset // HOUR, None))
        elif alert.kind == AlertKind.LABEL_DELAY_SHIFT:
            self._record_speed_change(alert.onset // HOUR)
        self.update(alert)

    def update(self, alert: Alert) -> None:
        """Store new text or figures, such as a slice, for the open alert of the same identity."""
        self.open_alerts = [*self._list_others(alert), alert]
        self.open_alerts.sort(key=_get_order)
        self._changes.append(alert)

    def resolve(
        self, alert: Alert, now: int, reason: EndReason, change_end: int | None = None
    ) -> None:
        """End `alert` at `now`, in seconds. `change_end` is the hour at which its change ended."""
        state, topic = self._state, get_topic(alert)
        onset, hour = alert.onset // HOUR, -(-now // HOUR)
        if reason == "new normal":
            state.baseline_starts |= dict.fromkeys(_RESTARTED_TOPICS.get(topic, (topic,)), onset)
            state.fitted_at = None
            if state.baseline and topic in _RESTARTED_TOPICS:
                state.baseline = structs.replace(state.baseline, anchor=None)
        elif reason != "superseded" or topic == "rates":
            state.exclude_period(topic, onset, hour)
        if reason == "recovered" and alert.kind == AlertKind.THRESHOLD_CHANGE:
            state.threshold_periods = [
                (start, end or hour) for start, end in state.threshold_periods
            ]
        if reason == "recovered" and alert.kind == AlertKind.LABEL_DELAY_SHIFT and change_end:
            self._record_speed_change(change_end)
        ended = replace(alert, ended_at=now, figures=alert.figures | {"ended": reason})
        if alert.kind == AlertKind.LABEL_GAP:
            self._ended_gaps.append(ended)
        self.open_alerts = self._list_others(alert)
        self._changes.append(ended)

    def accept(
        self, now: int, kind: str | None = None, alert_id: str | None = None, note: str = ""
    ) -> None:
        """End the open alerts of `kind` and `alert_id` (None is any), as the new normal."""
        for alert in sorted(self.open_alerts, key=lambda alert: alert.onset):
            if kind in (None, alert.kind) and alert_id in (None, alert.id):
                accepted = replace(alert, figures=alert.figures | {ACCEPTANCE_NOTE_KEY: note})
                self.resolve(accepted, max(now, alert.started_at), "new normal")

    def resolve_removed_slices(self, now: int) -> None:
        """End the alerts on a slice whose field is no longer one of the model's `segments`."""
        for alert in list(self.open_alerts):
            is_slice = alert.figures.get("detector") == SLICE_DETECTOR
            fields = {alert.subject.partition("=")[0]}
            fields.update(*(record["conditions"] for record in alert.figures.get("slices", ())))
            if is_slice and not fields.issubset(self._model.segments):
                self.resolve(alert, now, "new normal")

    def get_expiry_hour(self, alert: Alert) -> int | None:
        """Return the hour at which `alert` becomes the new normal, or None if it never does."""
        baseline = self._state.baseline
        if alert.kind in _ACCEPTED_ONLY or (baseline and baseline.source == "pinned"):
            return None
        expiry = alert.started_at + self._model.verdict.new_normal_after
        if expected_at := alert.figures.get("missing", {}).get("expected_at"):
            # A change is not made normal while slow labels are still expected to diagnose it.
            wait = min(2 * (parse_time(expected_at) - alert.onset), MAX_WINDOW_HOURS * HOUR)
            expiry = max(expiry, alert.onset + wait)
        return -(-expiry // HOUR)

    def list_gaps(self, before: int | None = None) -> list[Alert]:
        """Return the `label_gap` alerts; with `before`, as they stood just before that hour."""
        gaps = self._ended_gaps + [a for a in self.open_alerts if a.kind == AlertKind.LABEL_GAP]
        if before is not None:
            gaps = [
                gap if (gap.ended_at or 0) < before * HOUR else replace(gap, ended_at=None)
                for gap in gaps
                if gap.started_at < before * HOUR
            ]
        return sorted(gaps, key=_get_order)

    def list_outages(self, before: int | None = None) -> list[Outage]:
        return [
            Outage(
                gap.onset // HOUR, gap.ended_at and -(-gap.ended_at // HOUR), gap.subject == MISSES
            )
            for gap in self.list_gaps(before)
        ]

    def list_incidents(self, hour: int) -> Periods:
        """Return, by topic, the hours that the baseline must leave out at `hour`."""
        periods = {topic: list(found) for topic, found in self._state.excluded_periods.items()}
        for alert in self.open_alerts:
            periods.setdefault(get_topic(alert), []).append((alert.onset // HOUR, hour))
        return periods

    def drain_changes(self) -> list[Alert]:
        """Return each state that an alert has taken since the last call, in order."""
        changes, self._changes = self._changes, []
        return changes

    def _list_others(self, alert: Alert) -> list[Alert]:
        return [other for other in self.open_alerts if other.identity != alert.identity]

    def _record_speed_change(self, onset: int) -> None:
        self._state.delay_onsets.append(onset)
        self._state.fitted_at = None

    def _find_replacement_reason(self, old: Alert, new: Alert) -> EndReason | None:
        old_topic, new_topic = get_topic(old), get_topic(new)
        if old_topic == new_topic and new_topic != "arrivals":
            return "superseded"
        if new_topic == "rates" and old_topic == get_challenger_topic(new.version):
            return "superseded"
        if new_topic == "rates" and old_topic == "mix":
            # The mix cannot be followed during a degradation. One that had lasted is taken to stay.
            has_lasted = new.started_at - old.started_at > _LASTING_MIX_SECONDS
            stays = (
                old.kind == AlertKind.CLASS_MIX_SHIFT and has_lasted and self.get_expiry_hour(old)
            )
            return "new normal" if stays else "overtaken"
        if old.kind != AlertKind.SHIFT_UNCONFIRMED:
            return None
        if new_topic in ("arrivals", "delay"):  # it was the labels that moved
            return "overtaken" if Tracking.from_alert(old).signal == "classes" else None
        if new_topic in ("threshold", "segments") and abs(new.onset - old.onset) <= DAY:
            return "superseded"
        return None
