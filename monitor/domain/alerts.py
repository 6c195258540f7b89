"""The alert kinds, and the alert record that is stored, listed, exported and sent."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self

from monitor.util.times import format_time

Severity = Literal["info", "warning", "critical"]
AlertIdentity = tuple[Any, ...]


class AlertKind(StrEnum):
    """Every kind of alert, in descending order of precedence as a model's verdict.

    The Prometheus rules, the dashboards' value mappings and the docs' tables are generated from
    this enum. To add a kind, add its entry, append its section to docs/runbook.md and run
    `python -m deploy.generate`.
    """

    severity: Severity
    metric_code: int  # value of `confusion_verdict`; public, so never changed or reused
    display_name: str  # shown on the dashboards
    color: str  # a Grafana color name
    description: str  # the condition under which it fires
    resolution: str  # the condition under which it resolves
    is_diagnosis: bool  # whether it inhibits the same model's `shift_unconfirmed` in Alertmanager

    def __new__(
        cls,
        value: str,
        severity: Severity,
        metric_code: int,
        display_name: str,
        color: str,
        description: str,
        resolution: str,
        is_diagnosis: bool = False,
    ) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.severity, member.metric_code = severity, metric_code
        member.display_name, member.color = display_name, color
        member.description, member.resolution = description, resolution
        member.is_diagnosis = is_diagnosis
        return member

    MODEL_DEGRADED = (
        "model_degraded", "critical", 8, "MODEL DEGRADED", "red",
        "Recall fell or the false-positive rate rose, by count or amount, with no other cause.",
        "The rate returns to the baseline, or you accept it.", True,
    )  # fmt: skip
    LABEL_GAP = (
        "label_gap", "warning", 7, "Labels stopped", "orange",
        "A label feed, or the reporting of false negatives, stopped or dropped sharply.",
        "The labels resume, or you accept it.",
    )  # fmt: skip
    CLASS_MIX_SHIFT = (
        "class_mix_shift", "warning", 6, "Class mix moved", "yellow",
        "The prevalence of a class changed, and the error rates are shown to be no worse.",
        "The prevalence returns to the baseline, or after `new_normal_after`.", True,
    )  # fmt: skip
    SEGMENT_MIX_SHIFT = (
        "segment_mix_shift", "warning", 10, "Segment mix moved", "light-yellow",
        "Traffic moved between segments whose usual rates differ.",
        "The segment mix returns to the baseline, or after `new_normal_after`.",
    )  # fmt: skip
    SHIFT_UNCONFIRMED = (
        "shift_unconfirmed", "info", 5, "Moved, cause unknown", "purple",
        "A rate changed, and too few labels have arrived to identify the cause.",
        "A diagnosis replaces it, the rate returns, or after `new_normal_after`.",
    )  # fmt: skip
    THRESHOLD_CHANGE = (
        "threshold_change", "info", 9, "Threshold moved", "light-blue",
        "The boundary between flagged and unflagged scores moved.",
        "The boundary returns, or after `new_normal_after`.",
    )  # fmt: skip
    LABEL_DELAY_SHIFT = (
        "label_delay_shift", "info", 11, "Label delay moved", "light-purple",
        "Labels arrive faster or slower than they did.",
        "The delay returns to the baseline, or after `new_normal_after`.",
    )  # fmt: skip
    VOLUME_SHIFT = (
        "volume_shift", "info", 4, "Traffic moved", "blue",
        "The prediction volume changed or stopped.",
        "The volume returns to the baseline, or after `new_normal_after`.",
    )  # fmt: skip

    @property
    def rule_name(self) -> str:
        """The name of the Prometheus rule and of the runbook section, such as `LabelGap`."""
        return self.value.title().replace("_", "")


# Severity by kind, in descending order of precedence.
SEVERITIES: dict[str, Severity] = {kind.value: kind.severity for kind in AlertKind}


@dataclass(frozen=True)
class Alert:
    """One incident, identified by `model`, `kind`, `version`, `subject` and `started_at`.

    `started_at` (when it fired), `onset` (the estimated start of the change) and `ended_at` (None
    while it fires) are event times in epoch seconds. The field names are SQL column names.
    """

    model: str
    kind: str  # the value of an AlertKind
    started_at: int
    onset: int
    summary: str  # the rate that changed, its old and new values, and the onset
    ended_at: int | None = None
    version: str = ""
    subject: str = ""  # the segment or feed that the alert is confined to, if any
    explanation: str = ""  # the attribution of the change, and the recommended action
    figures: dict[str, Any] = field(default_factory=dict)  # the values quoted in the text

    @property
    def identity(self) -> AlertIdentity:
        return get_alert_identity(vars(self))

    @property
    def id(self) -> str:
        """A short digest of `identity`, by which commands refer to the alert."""
        return hashlib.blake2s(json.dumps(self.identity).encode(), digest_size=4).hexdigest()

    @property
    def severity(self) -> str:
        return SEVERITIES[self.kind]

    def is_open_at(self, time: int) -> bool:
        """Return whether the alert had fired by `time`, and had not ended before it."""
        return self.started_at <= time and (self.ended_at is None or self.ended_at >= time)

    def overlaps(self, start: int, end: int) -> bool:
        """Return whether the range from its onset to its end overlaps [start, end)."""
        return self.onset < end and (self.ended_at is None or self.ended_at > start)

    def to_json(self) -> dict[str, Any]:
        """Return the fields, the id and the severity, with times as ISO 8601 strings."""
        return vars(self) | {
            "id": self.id,
            "severity": self.severity,
            "started_at": format_time(self.started_at),
            "onset": format_time(self.onset),
            "ended_at": None if self.ended_at is None else format_time(self.ended_at),
        }


def get_alert_identity(fields: Mapping[str, Any]) -> AlertIdentity:
    """Return the values that identify an alert, from `vars(alert)` or `alert.to_json()`."""
    return tuple(fields[name] for name in ("model", "kind", "version", "subject", "started_at"))
