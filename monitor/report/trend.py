"""The periods of the trend charts, and what is drawn around them. Times are epoch seconds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from monitor.domain.alerts import Alert
from monitor.domain.annotations import Annotation
from monitor.query.snapshot import CountsSnapshot
from monitor.stats.period import Period
from monitor.stats.period_intervals import compute_sample_size
from monitor.stats.rates import Matrix
from monitor.util.times import DAY, HOUR, WEEK, format_time

_MIN_STEP_POSITIVES = 20  # labelled positives; with fewer, a longer step is used
_MAX_STEP_COUNT = 100
_MIN_STEP_COUNT = 4


class Trend(NamedTuple):
    periods: list[Period]  # adjacent; only the last may be shorter than the first
    highlight: tuple[int, int]  # the range that is shaded
    alerts: Sequence[Alert]  # those that overlap the periods
    baseline: Matrix | None
    extent: tuple[int, int]  # of the stored predictions
    annotations: Sequence[Annotation]

    @property
    def start(self) -> int:
        return self.periods[0].start

    @property
    def end(self) -> int:
        return self.periods[-1].end

    @property
    def step_seconds(self) -> int:
        return self.periods[0].end - self.start

    def to_json(self) -> list[dict[str, Any]]:
        """Return each period's volume, and its matrix [actual, predicted] and rates if known."""
        return [
            {
                "start": format_time(period.start),
                "end": format_time(period.end),
                "predictions": period.predictions,
                "basis": period.basis,
                "matrix": None if period.basis == "incomplete" else period.best.tolist(),
                "rates": None if period.basis == "incomplete" else period.best_rates,
            }
            for period in self.periods
        ]


def build_trend(
    snapshot: CountsSnapshot,
    times: tuple[int, int, int],
    highlight: tuple[int, int],
    alerts: Sequence[Alert],
    baseline: Matrix | None,
    steps_seconds: Sequence[int] = (HOUR, 6 * HOUR, DAY, WEEK),
) -> Trend:
    """Return the trend. `times` are its approximate start, an edge between two steps, and its end.

    The step is the shortest of `steps_seconds` that has enough positives, or that leaves too few
    steps to go longer.
    """
    (first_time, anchor, end), extent = times, snapshot.extent or highlight
    first_time = min(max(first_time, extent[0]), anchor)
    whole, length = snapshot.summarize_period(first_time, end), end - first_time
    positives_per_second = compute_sample_size(whole, "recall", whole.model.positive_index) / length
    steps = [step for step in steps_seconds if step % whole.model.window == 0]
    step_seconds = next(
        (
            step
            for step, longer_step in pairwise(steps)
            if length / step <= _MAX_STEP_COUNT
            and (
                positives_per_second * step >= _MIN_STEP_POSITIVES
                or length / longer_step < _MIN_STEP_COUNT
            )
        ),
        steps[-1],
    )
    # Rounding drops a first step that is less than half covered.
    start = anchor - round((anchor - first_time) / step_seconds) * step_seconds
    periods = snapshot.summarize_periods([*range(start, end, step_seconds), end])
    overlapping = [alert for alert in alerts if alert.overlaps(start, end)]
    annotations = snapshot.reader.read_annotations(start, end)
    return Trend(periods, highlight, overlapping, baseline, extent, annotations)
