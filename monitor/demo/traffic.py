"""An unbounded stream of simulated predictions and labels, in event-time order.

>>> changes = (ScheduledChange(DAY, prevalence=3),)
>>> traffic = TrafficGenerator(SimulationConfig(labelling=REGIMES["review"], changes=changes))
>>> batch, truth = traffic.generate_until(2 * DAY)
>>> batch.labels.height < batch.predictions.height == truth.height
True

The records depend only on the `SimulationConfig`, not on the sizes of the requested batches.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import polars as pl

from monitor.demo.labelling import (
    REGIMES,
    LabelDelayChange,
    LabelOutage,
    LabelProcess,
    LabelRoute,
    ReviewQueue,
    SimulatedAction,
)
from monitor.demo.sampling import RecordSampler
from monitor.demo.simulation import (
    Burst,
    PositiveClusters,
    ScheduledChange,
    SimulatedVersion,
    SimulationConfig,
)
from monitor.domain.records import Batch
from monitor.util.times import DAY, MICROS_PER_SECOND

__all__ = [
    "REGIMES",
    "Burst",
    "LabelDelayChange",
    "LabelOutage",
    "LabelProcess",
    "LabelRoute",
    "PositiveClusters",
    "ReviewQueue",
    "ScheduledChange",
    "SimulatedAction",
    "SimulatedBatch",
    "SimulatedVersion",
    "SimulationConfig",
    "TrafficGenerator",
]

_MAX_ITEMS_PER_DRAW = 250_000


class SimulatedBatch(NamedTuple):
    batch: Batch
    truth: pl.DataFrame  # the batch's predictions, with their `actual` class


class TrafficGenerator:
    """A cursor over the records of one simulation."""

    def __init__(self, simulation: SimulationConfig) -> None:
        self.simulation = simulation
        self.elapsed = 0.0  # seconds after the start; all earlier records have been returned
        self._draw_seconds = ceil(DAY / ceil(simulation.daily_volume / _MAX_ITEMS_PER_DRAW))
        self._drawn_until = 0
        self._sampler = RecordSampler(simulation)
        self._predictions = _PendingRecords()
        self._labels = _PendingRecords()

    def generate_until(self, elapsed: float) -> SimulatedBatch:
        """Return the unread records before `elapsed` seconds after the start, in time order."""
        while self._drawn_until < elapsed or not self._drawn_until:
            predictions, labels = self._sampler.sample_records(
                self._drawn_until, self._drawn_until + self._draw_seconds
            )
            self._predictions.add(predictions)
            self._labels.add(labels)
            self._drawn_until += self._draw_seconds
        self.elapsed = max(self.elapsed, elapsed)
        before = self.simulation.start * MICROS_PER_SECOND + round(elapsed * MICROS_PER_SECOND)
        truth = self._predictions.take(before)
        return SimulatedBatch(Batch(truth.drop("actual"), self._labels.take(before)), truth)

    def generate_batches(
        self, elapsed: float, step: float | None = None
    ) -> Iterator[SimulatedBatch]:
        """Yield the records before `elapsed`, which may be infinite, `step` seconds at a time."""
        while self.elapsed < elapsed:
            yield self.generate_until(min(self.elapsed + (step or self._draw_seconds), elapsed))


class _PendingRecords:
    """Sampled records that are not due yet, as frames that are each sorted by `ts`."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._empty_frame = pl.DataFrame()

    def add(self, frame: pl.DataFrame) -> None:
        self._empty_frame = frame.clear()
        self._frames.append(frame.sort("ts", maintain_order=True))

    def take(self, before: int) -> pl.DataFrame:
        """Remove and return the records with `ts` below `before` (epoch microseconds), sorted."""
        due, pending = [self._empty_frame], []
        for frame in self._frames:
            due_count = int(frame["ts"].to_numpy().searchsorted(before))
            if due_count:
                due.append(frame[:due_count])
            if due_count < frame.height:
                pending.append(frame[due_count:] if due_count else frame)
        self._frames = pending
        return pl.concat(due, rechunk=True).sort("ts", maintain_order=True)
