"""Notes on a model's timeline, such as a release or a sale. Times are epoch seconds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from monitor.domain.alerts import Alert
from monitor.util.formatting import format_datetime
from monitor.util.times import DAY, format_time

# "note" and "planned" are stored. The others are derived from the counts and the alerts.
AnnotationKind = Literal["note", "planned", "accepted", "version", "threshold"]

# Only an alert that `baseline --accept` ended has this key in `figures`. Its note may be empty.
ACCEPTANCE_NOTE_KEY = "acceptance_note"
ONSET_TOLERANCE_SECONDS = DAY  # an alert's onset is an estimate


@dataclass(frozen=True)
class Annotation:
    """A text about the instant `start`, or about the period [start, end)."""

    model: str | None  # None, before it is stored, for all models
    kind: AnnotationKind
    start: int
    end: int | None
    text: str  # untrusted: escape it for each output format
    id: int | None = None  # None unless it is stored; only stored ones can be deleted

    def overlaps(self, start: int | None, end: int | None) -> bool:
        """Return whether any part of it lies in [start, end). None is unbounded."""
        last = self.start if self.end is None else self.end - 1
        return (start is None or last >= start) and (end is None or self.start < end)

    def format_line(self) -> str:
        """Return its time in UTC and its text."""
        time_text = format_datetime(self.start)
        if self.end is not None:
            time_text += f" to {format_datetime(self.end)}"
        return f"{time_text}{' (planned)' if self.kind == 'planned' else ''}: {self.text}"

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with times as ISO 8601 strings."""
        end = None if self.end is None else format_time(self.end)
        return {"id": self.id, **vars(self), "start": format_time(self.start), "end": end}


def find_nearby_annotations(annotations: Iterable[Annotation], alert: Alert) -> list[Annotation]:
    """Return the annotations that may bear on the cause of `alert`, nearest to its onset first.

    They lie within ONSET_TOLERANCE_SECONDS of the onset, and start no later than the alert fired.
    """
    start = alert.onset - ONSET_TOLERANCE_SECONDS
    end = min(alert.onset + ONSET_TOLERANCE_SECONDS, alert.started_at) + 1
    ignored_kinds = ("accepted", "threshold" if alert.kind == "threshold_change" else None)
    nearby = (
        annotation
        for annotation in annotations
        if annotation.model == alert.model
        and annotation.kind not in ignored_kinds
        and annotation.overlaps(start, end)
    )
    return sorted(nearby, key=lambda annotation: abs(annotation.start - alert.onset))
