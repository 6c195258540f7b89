"""A model's event clock, its label gaps and its recorded input losses. Times are epoch seconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.config import Model

PREDICTIONS_INPUT = "predictions"  # every other input is named after its label feed


class LabelGap(NamedTuple):
    """The interval of one `label_gap` alert. Label age is frozen during it."""

    onset: int
    end: int | None  # None while the alert is firing


class PlannedPeriod(NamedTuple):
    """An announced interval [start, end) of unusual traffic, such as a sale."""

    start: int
    end: int


@dataclass(frozen=True)
class InputLoss:
    """Some or all records of one input with event times in [start, end) were never read.

    For a label feed these are the labels' own times, not those of their predictions.
    """

    input_name: str  # PREDICTIONS_INPUT, or the name of a label feed
    start: int
    end: int
    record_count: int | None = None  # lost offsets, of all models on the topic; None if unknown
    recorded_at: int = field(default=0, compare=False)  # wall-clock time of its detection

    @property
    def is_label_loss(self) -> bool:
        return self.input_name != PREDICTIONS_INPUT


@dataclass(frozen=True)
class Timeline:
    """The current event time of one model, and the intervals in which its input was incomplete."""

    now: int  # the event clock; 0 before any record
    gaps: tuple[LabelGap, ...] = ()
    losses: tuple[InputLoss, ...] = ()  # one per partition and incident, by start; may overlap
    # In a replay, the time at which its prediction files end. Later traffic is unknown, not zero.
    predictions_end: int | None = None
    planned_periods: tuple[PlannedPeriod, ...] = ()  # by start; may overlap or lie in the future

    def rewind_to(self, time: int) -> "Timeline":
        """Return the timeline as it stood at the earlier `time`."""
        losses = tuple(loss for loss in self.losses if loss.start < time)
        return Timeline(time, self.get_gaps_as_of(time), losses)

    def subtract_duration(self, duration_seconds: int) -> int:
        """Return the time `duration_seconds` before `now`, not counting time inside label gaps."""
        cursor = self.now
        for onset, end in sorted(self.gaps, key=lambda gap: -(gap.end or self.now)):
            elapsed_seconds = max(cursor - (end or self.now), 0)
            if elapsed_seconds > duration_seconds:
                break
            duration_seconds -= elapsed_seconds
            cursor = min(cursor, onset)
        return cursor - duration_seconds

    def get_gaps_as_of(self, time: int) -> tuple[LabelGap, ...]:
        """Return the gaps that had begun before `time`; one that ended after it is still open."""
        return tuple(
            gap if gap.end and gap.end <= time else gap._replace(end=None)
            for gap in self.gaps
            if gap.onset < time
        )

    def get_settled_boundary(self, model: Model) -> int:
        """Return the time before which every window is past the horizon. See also `is_settled`."""
        return self.subtract_duration(model.horizon) // model.window * model.window

    def get_affected_interval(self, model: Model, loss: InputLoss) -> tuple[int, int]:
        """Return the [start, end) of prediction time whose counts `loss` may have changed.

        A lost label may belong to any prediction that was within the horizon at the time.
        """
        if not loss.is_label_loss:
            return loss.start, loss.end
        gaps = tuple(gap for gap in self.gaps if gap.onset < loss.start)
        return Timeline(loss.start, gaps).subtract_duration(model.horizon), loss.end

    def find_losses(self, model: Model, start: int, end: int) -> list[InputLoss]:
        """Return the losses that affect any prediction time in [start, end)."""
        intervals = ((loss, self.get_affected_interval(model, loss)) for loss in self.losses)
        return [loss for loss, (first, last) in intervals if start < last and end > first]

    def is_affected(self, model: Model, start: ArrayLike, end: ArrayLike) -> NDArray[np.bool_]:
        """Return, element-wise, whether a loss affects any prediction time in [start, end)."""
        affected = np.zeros(np.shape(start), dtype=np.bool_)
        for first, last in {self.get_affected_interval(model, loss) for loss in self.losses}:
            affected |= np.less(start, last) & np.greater(end, first)
        return affected

    def is_settled(self, model: Model, start: ArrayLike, end: ArrayLike) -> NDArray[np.bool_]:
        """Return, element-wise, whether [start, end) is past the horizon and affected by no loss.

        Only then are its counts final, and only then does a missing label imply a class.
        """
        past_horizon = np.less_equal(end, self.get_settled_boundary(model))
        return np.asarray(past_horizon & ~self.is_affected(model, start, end))
