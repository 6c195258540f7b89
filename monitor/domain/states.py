"""The states of a model: the alert kinds, and the conditions of the monitor and its inputs."""

from typing import Literal, NamedTuple

from monitor.domain.alerts import AlertKind

Tone = Literal["good", "info", "warning", "critical"]  # in ascending order of severity


class StateKind(NamedTuple):
    tone: Tone
    metric_code: int  # value of `confusion_verdict`; public, so never changed or reused
    title: str


def _list_alert_states(is_critical: bool) -> dict[str, StateKind]:
    return {
        kind.value: StateKind(kind.severity, kind.metric_code, kind.display_name.capitalize())
        for kind in AlertKind
        if (kind.severity == "critical") == is_critical
    }


# By name, in descending order of precedence.
STATE_KINDS = {
    "evaluation_failed": StateKind("critical", -1, "Evaluation failed"),
    "catching_up": StateKind("info", 3, "Catching up"),
    **_list_alert_states(is_critical=True),
    "not_reading": StateKind("critical", -2, "Nothing is being read"),
    "records_rejected": StateKind("warning", -3, "Records are rejected"),
    "labels_unmatched": StateKind("warning", -4, "Labels match no prediction"),
    "traffic_stopped": StateKind("warning", -5, "Traffic stopped"),
    "misconfigured": StateKind("warning", -6, "Correct the config"),
    **_list_alert_states(is_critical=False),
    "limit_exceeded": StateKind("warning", -8, "Over a monthly limit"),
    "stale": StateKind("warning", -7, "The data is stale"),
    "learning": StateKind("info", 1, "Learning"),
    "too_little_data": StateKind("info", 2, "Too little to tell"),
    "healthy": StateKind("good", 0, "Healthy"),
}
