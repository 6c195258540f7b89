"""The known and estimated confusion matrix of one time range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Literal, Protocol

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import Ints
from monitor.stats.nowcast.estimate import Estimate, NoEstimateReason, UnobservedOutcomes
from monitor.stats.rates import (
    PROPORTIONS,
    Cells,
    Matrix,
    Values,
    compute_proportion,
    compute_rates,
    get_cells,
    nan_to_none,
)
from monitor.stats.settling import get_settled_classes
from monitor.stats.sums import CellSums, sum_groups

# Whether a period has every label, an estimate of the missing ones, or neither.
Basis = Literal["counted", "estimated", "incomplete"]

_NOTES = {
    NoEstimateReason.STILL_ARRIVING: "labels are still arriving at the oldest age seen so far",
    NoEstimateReason.ONLY_POSITIVE_LABELS: (
        "unflagged items are only ever labelled positive; "
        'set `unlabelled = "negative"` if silence means negative'
    ),
    NoEstimateReason.ONLY_ONE_CLASS: (
        'only one class is ever labelled, and `unlabelled` is "unknown"'
    ),
    NoEstimateReason.NO_LABELS: "no item {stratum} has a label",
    NoEstimateReason.LABELS_LOST: "some of its labels were lost before they were read",
    NoEstimateReason.NO_BOUNDS: (
        "the outcomes of items {stratum} are never seen, "
        "and neither a weighted hold-out nor labelled scores bound them"
    ),
}


@dataclass(frozen=True)
class Period:
    """Counts of the predictions made in [start, end), in epoch seconds.

    Matrices are [actual, predicted]. See `period_intervals` and `period_cost` for derived values.
    """

    model: Model
    start: int
    end: int
    settled: bool
    sums: CellSums
    estimate_factory: Callable[[], Estimate]  # lazy: called on first use of `estimate`
    has_loss: bool = False  # a recorded input loss affects it, so its counts are never final

    @property
    def matrix(self) -> Matrix:
        """The weights of the labelled items, and of unlabelled items settled by policy."""
        return self.sums.known.weight

    @cached_property
    def predictions(self) -> float:
        return float(self.sums.prediction_weights.sum())

    @cached_property
    def unlabelled(self) -> float:
        return float(self.sums.unlabelled.weight.sum())

    @cached_property
    def rates(self) -> dict[str, float | None]:
        """The rates of `matrix`. They are final only if `basis` is "counted"."""
        return compute_rates(self.matrix, self.model.positive_index)

    @cached_property
    def estimate(self) -> Estimate:
        return self.estimate_factory()

    @cached_property
    def estimated(self) -> Matrix | None:
        """The expected matrix once every prediction is labelled; None if it cannot be estimated."""
        is_scaled = any(stratum.reported_share < 1 for stratum in self.model.strata)
        if self.settled and not self.unlabelled and not is_scaled:
            return self.matrix
        estimated_matrix = self.estimate.matrix
        is_fully_labelled = not self.unlabelled and not self.has_loss
        return self.matrix if estimated_matrix is None and is_fully_labelled else estimated_matrix

    @property
    def completeness(self) -> float | None:
        """The fraction of the expected labels that has arrived; None if unknown."""
        return 1.0 if self.settled else self.estimate.completeness

    @property
    def unobserved(self) -> tuple[UnobservedOutcomes, ...]:
        """How the outcomes that are never seen were estimated, by stratum."""
        return self.estimate.unobserved if self.basis == "estimated" else ()

    @property
    def note(self) -> str | None:
        """The reason why there is no estimate; None if there is one."""
        if self.estimated is not None:
            return None
        reason, stratum = self.estimate.reason, self.estimate.reason_stratum
        assert reason is not None and stratum is not None
        by_class = f"predicted {self.model.class_names[stratum.predicted]}"
        name = f"with the action {stratum.action}" if stratum.action else by_class
        return _NOTES[reason].format(stratum=name)

    @cached_property
    def basis(self) -> Basis:
        """ "counted" if no label is missing and corrections move no cell by more than 0.5."""
        if self.estimated is None:
            return "incomplete"
        is_complete = not self.unlabelled and abs(self.estimated - self.matrix).max() <= 0.5
        return "counted" if is_complete and not self.has_loss else "estimated"

    @property
    def best(self) -> Matrix:
        """The estimated matrix if `basis` is "estimated", and otherwise the known matrix."""
        return self.matrix if self.estimated is None or self.basis == "counted" else self.estimated

    @cached_property
    def best_rates(self) -> dict[str, float | None]:
        return compute_rates(self.best, self.model.positive_index)

    @cached_property
    def masked_matrix(self) -> Matrix:
        """`best`, with NaN in each negative cell that depends on unsettled, unestimated items."""
        if self.basis != "incomplete" or not self.model.is_binary:
            return self.best
        matrix, negative = self.best.copy(), self.model.negative_index
        awaits_settling = matrix[negative] == 0
        for stratum, settled in zip(
            self.model.strata, get_settled_classes(self.model), strict=True
        ):
            is_used = bool(stratum.action) == bool(self.model.actions)
            awaits_settling[stratum.predicted] |= is_used and settled == negative
        matrix[negative, awaits_settling & (self.sums.unlabelled.weight > matrix[negative])] = (
            np.nan
        )
        return matrix

    @cached_property
    def shown_rates(self) -> dict[str, float | None]:
        """The rates of `masked_matrix`: None for those that depend on a NaN cell."""
        return compute_rates(self.masked_matrix, self.model.positive_index)

    def get_cells(self, matrix: Matrix, positive: int | None = None) -> Cells:
        """Return the cells of class index `positive`, by default the model's positive class."""
        return get_cells(matrix, self.model.positive_index if positive is None else positive)

    def compute_proportion(
        self, name: str, matrix: Matrix, positive: int | None = None
    ) -> float | None:
        """Return the proportion `name` of `matrix`, or None if it is undefined."""
        return nan_to_none(compute_proportion(*self.get_proportion_terms(name, matrix, positive)))

    def get_proportion_terms(
        self, name: str, matrix: Matrix, positive: int | None = None
    ) -> tuple[Values, Values]:
        """Return the numerator of the proportion `name`, and the remainder of its denominator."""
        if name == "accuracy" and positive is None and not self.model.is_binary:
            correct = np.trace(matrix, axis1=-2, axis2=-1)
            return correct, matrix.sum((-2, -1)) - correct
        return PROPORTIONS[name](self.get_cells(matrix, positive))


class Estimates(Protocol):
    """An `Estimator`, or an object that builds one on first use."""

    def estimate_groups(
        self, rows: pl.DataFrame, group_indexes: Ints, group_count: int, step_seconds: int
    ) -> list[Estimate]: ...


def summarize_period(
    model: Model,
    cells: pl.DataFrame,
    timeline: Timeline,
    estimator: Estimates,
    start: int,
    end: int,
    step_seconds: int | None = None,
) -> Period:
    """Sum the rows of `cells` that start in [start, end), in epoch seconds.

    `step_seconds` is the duration of a row, and defaults to the model's window.
    """
    return summarize_periods(model, cells, timeline, estimator, [start, end], step_seconds)[0]


def summarize_periods(
    model: Model,
    cells: pl.DataFrame,
    timeline: Timeline,
    estimator: Estimates,
    edges: Sequence[int],
    step_seconds: int | None = None,
) -> list[Period]:
    """Like `summarise`, for each pair of adjacent `edges`, in one pass over the rows."""
    step_seconds = step_seconds or model.window
    is_settled = timeline.is_settled(model, edges[:-1], edges[1:]).tolist()
    has_loss = timeline.is_affected(model, edges[:-1], edges[1:]).tolist()
    # Groups 0 and len(edges) collect out-of-range rows, which is faster than a filter.
    group_indexes = np.searchsorted(edges, cells["start"].to_numpy(), side="right")
    sums = sum_groups(model, cells, timeline, step_seconds, group_indexes, len(edges) + 1)

    @cache
    def estimate_periods(settled: bool) -> dict[int, Estimate]:
        """Estimate the settled or the other periods in one pass; the former are rarely needed."""
        indexes = np.flatnonzero(np.array(is_settled) == settled) + 1
        row_indexes = np.flatnonzero(np.isin(group_indexes, indexes))
        groups = indexes.searchsorted(group_indexes[row_indexes])
        estimates = estimator.estimate_groups(
            cells[row_indexes], groups, len(indexes), step_seconds
        )
        return dict(zip(indexes.tolist(), estimates, strict=True))

    def estimate_group(index: int) -> Estimate:
        return estimate_periods(is_settled[index - 1])[index]

    return [
        Period(
            model,
            start,
            end,
            is_settled[index - 1],
            sums[index],
            partial(estimate_group, index),
            has_loss[index - 1],
        )
        for index, (start, end) in enumerate(pairwise(edges), start=1)
    ]
