"""What detectors return: data, with no text."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.verdict.signals import Onset

# "superseded" is by a fuller account of the same change, "overtaken" by an alert of another topic.
EndReason = Literal["recovered", "superseded", "overtaken", "new normal", "planned"]
Figures = dict[str, Any]  # JSON values


class Tracking(NamedTuple):
    """What an alert records in `figures["tracking"]`, so that its end can be detected."""

    signal: str  # a name that `EvaluationContext.get_signal` knows, or one of the detector's own
    row: int  # the class, stream or cell of that signal
    level: float  # its log ratio to the baseline when the alert fired
    ceilings: tuple[float, ...] = ()  # by class: the largest rise in errors that the alert covers
    is_challenger: bool = False  # it is about a version that runs beside the incumbent

    @classmethod
    def from_alert(cls, alert: Alert) -> "Tracking":
        return cls(**alert.figures.get("tracking", {"signal": "", "row": 0, "level": 0.0}))


@dataclass(frozen=True)
class Finding:
    """A change that a detector has established."""

    kind: AlertKind
    time_seconds: int
    onset: Onset
    tracking: Tracking
    evidence: Figures  # the test that established it
    ruled_out: tuple[str, ...] = ()  # the values of the kinds that do not explain it
    figures: Figures = field(default_factory=dict)  # those that `Detector.measure` cannot give
    version: str = ""
    subject: str = ""


class Resolution(NamedTuple):
    """The end of an open alert."""

    hour: int
    reason: EndReason = "recovered"
    change_end: int | None = None  # the estimated hour at which the change itself ended


def get_rate_key(model: Model, row: int, by_amount: bool = False) -> str:
    """Return the key in `figures` of the rate that shows the errors of class `row`."""
    if model.is_binary:
        key = "recall" if row == model.positive_index else "fpr"
    else:
        key = f"recall:{model.class_names[row]}"
    return f"amount_{key}" if by_amount else key
