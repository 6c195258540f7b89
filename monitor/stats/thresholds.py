"""The confusion matrix and cost at each score threshold, and the optimal threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.config.cost import ThresholdLimits
from monitor.domain.buckets import SCORE_EDGES, find_score_bins
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import Flags
from monitor.stats.cost import compute_total_cost
from monitor.stats.curves import ScoreHistogram
from monitor.stats.nowcast.unobserved import UnobservedRange
from monitor.stats.period import Period
from monitor.stats.period_money import compute_final_figure
from monitor.stats.rates import Cells, Matrix, compute_rate, nan_to_none
from monitor.stats.savings import Saving, compute_saving, get_prices
from monitor.stats.score_groups import ScoreGroups, build_score_groups

_UPPER_EDGES = np.append(SCORE_EDGES[1:], np.inf)


def get_bin_width(score: float) -> float:
    """Return the width of the fixed score bin that contains `score`."""
    index = find_score_bins(np.array([score]))[0]
    return float(_UPPER_EDGES[index] - SCORE_EDGES[index])


class OperatingPoint(NamedTuple):
    """An operating point: the cells, cost and flag volume at one threshold."""

    threshold: float | None  # None for logged decisions that match no single threshold
    cells: Cells
    cost: float | None
    flags_per_day: float

    def compute_rate(self, name: str) -> float | None:
        return nan_to_none(compute_rate(name, self.cells))


@dataclass(frozen=True)
class ThresholdAnalysis:
    """The operating points of a period, from its score histogram."""

    period: Period  # counts of the predictions that have a score
    days: float  # the duration over which those predictions were made
    histogram: ScoreHistogram
    live_threshold: float | None
    groups: ScoreGroups
    configured_boundaries: dict[str, float]  # by action, if all versions have the same ladder

    @property
    def advice_obstacle(self) -> str | None:
        """The reason why no threshold can be called better than another; None if there is none."""
        if not self.period.model.is_as_reported:
            return None
        cells = self.period.get_cells(self.period.matrix)
        if not cells.fp or not cells.fn:
            errors = "miss" if cells.fp else "false alarm"
            return f"no {errors} was reported, so only one kind of error can be weighed"
        return "errors count only if reported, and `reported_share` does not say how many are"

    @cached_property
    def live(self) -> OperatingPoint:
        """The operating point of the logged decisions, which is not affected by binning."""
        period = self.period
        return self._build_operating_point(
            self.live_threshold, period.get_cells(period.best), compute_final_figure(period, "cost")
        )

    @cached_property
    def costs(self) -> Matrix | None:
        """The cost at each of `histogram.thresholds`; None if the model has no `cost`."""
        cost = self.period.model.cost
        return (
            None
            if cost is None
            else compute_total_cost(cost, self.histogram.cells, self.histogram.amounts)
        )

    def get_point(self, index: int) -> OperatingPoint:
        """Return the operating point at `histogram.thresholds[index]`."""
        cells = Cells(*(float(values[index]) for values in self.histogram.cells))
        cost = None if self.costs is None else float(self.costs[index])
        return self._build_operating_point(float(self.histogram.thresholds[index]), cells, cost)

    @property
    def points(self) -> list[OperatingPoint]:
        return [self.get_point(index) for index in range(len(self.histogram.thresholds))]

    def _build_operating_point(
        self, threshold: float | None, cells: Cells, cost: float | None
    ) -> OperatingPoint:
        return OperatingPoint(threshold, cells, cost, (cells.tp + cells.fp) / self.days)

    def find_point(self, threshold: float) -> OperatingPoint:
        """Return the operating point at `threshold`; inside a bin, that of the nearer bin edge."""
        index, is_exact = self.histogram.find_nearest_edge(threshold)
        point = self.get_point(index)
        return point._replace(threshold=threshold) if is_exact else point

    def get_objective(self, limits: ThresholdLimits) -> str:
        """Return the objective of `best`: "cost" if configured, else "recall" if limited, else
        "f1".
        """
        return (
            "cost" if self.costs is not None else "f1" if limits == ThresholdLimits() else "recall"
        )

    def find_optimum(self, limits: ThresholdLimits) -> OperatingPoint | None:
        """Return the optimal operating point within `limits`, or None if none is feasible."""
        cells = self.histogram.cells
        objective = (
            compute_rate(self.get_objective(limits), cells) if self.costs is None else -self.costs
        )
        is_feasible = ~np.isnan(objective) & check_limits(cells, self.days, limits)
        if not is_feasible.any():
            return None
        # Ties go to the threshold with the fewest flags.
        return self.get_point(
            int(np.flatnonzero(is_feasible & (objective == objective[is_feasible].max()))[-1])
        )

    def compute_saving(self, other: OperatingPoint) -> float | None:
        """Return the live cost minus the cost of `other`; None if the model has no `cost`."""
        return None if other.cost is None or self.live.cost is None else self.live.cost - other.cost

    def bound_saving(self, other: OperatingPoint) -> Saving | None:
        """Return `compute_saving` with its interval; None without costs or with an obstacle."""
        cost, value, groups = self.period.model.cost, self.compute_saving(other), self.groups
        if cost is None or value is None or self.advice_obstacle:
            return None
        is_flagged = groups.is_flagged
        if other.threshold is not None and other.threshold != self.live_threshold:
            is_flagged = SCORE_EDGES[groups.bins] >= other.threshold
        direction = groups.is_flagged.astype(int) - is_flagged
        price_cuts = (get_prices(cost, True) - get_prices(cost, False))[..., None] * direction
        return compute_saving(self.period, groups, price_cuts)


def check_limits(cells: Cells, days: float, limits: ThresholdLimits) -> Flags:
    """Return which of `cells` [threshold] keep to the limits on FPR, precision and flags."""
    is_feasible = np.ones(len(cells.tp), dtype=bool)
    if limits.max_fpr is not None:
        is_feasible &= compute_rate("fpr", cells) <= limits.max_fpr
    if limits.min_precision is not None:
        is_feasible &= compute_rate("precision", cells) >= limits.min_precision
    if limits.max_flags_per_day is not None:
        is_feasible &= (cells.tp + cells.fp) / days <= limits.max_flags_per_day
    return is_feasible


def analyze_thresholds(
    period: Period,
    rows: pl.DataFrame,
    timeline: Timeline,
    days: float,
    unobserved_ranges: Sequence[UnobservedRange] = (),
) -> ThresholdAnalysis:
    """Build the threshold analysis from the period's `scores` rows, which must all have a score.

    `days` is the duration that flag volumes are divided by.
    """
    model, groups = period.model, build_score_groups(period, rows, timeline, unobserved_ranges)
    bins, bin_indexes = np.unique(groups.bins, return_inverse=True)

    def sum_bins(values: Matrix) -> Cells:
        """Convert [class, group] to cells [bin]."""
        return Cells(
            *(
                np.bincount(bin_indexes, values[actual] * (groups.is_flagged == predicted))
                for actual, predicted in ((1, 1), (0, 1), (1, 0), (0, 0))
            )
        )

    weight, amount = sum_bins(groups.weight), sum_bins(groups.amount)
    low, high = SCORE_EDGES[bins], _UPPER_EDGES[bins]

    flagged, unflagged = weight.tp + weight.fp > 0, weight.fn + weight.tn > 0
    versions = rows["version"].unique().to_list()
    ladders = {
        tuple(model.actions[name].get_threshold(version) for name in model.ladder)
        for version in versions
    }
    is_configured = len(ladders) == 1 and not model.predictions.action
    boundaries = dict(zip(model.ladder, ladders.pop(), strict=True)) if is_configured else {}
    configured_thresholds = {model.thresholds.get(version, model.threshold) for version in versions}
    if flag_boundaries := [
        boundaries[stratum.action]
        for stratum in model.strata
        if stratum.action in boundaries and stratum.predicted == model.positive_index
    ]:
        configured_thresholds = {min(flag_boundaries)}
    live_threshold = _infer_live_threshold(
        configured_thresholds, low[flagged], high[flagged], low[unflagged], high[unflagged]
    )

    # For each Histogram field: the unflagged and the flagged part of each bin.
    columns = [
        (low, low),
        (high, high),
        (weight.fn, weight.tp),
        (weight.tn, weight.fp),
        (amount.fn, amount.tp),
        (amount.tn, amount.fp),
    ]
    split_bins = np.array(columns)
    if live_threshold is None:
        split_bins[2:, 0] += split_bins[2:, 1]
        split_bins[2:, 1] = 0
    else:  # splitting a bin at the live threshold puts that threshold exactly on the curve
        split_bins[0, 1], split_bins[1, 0] = (
            np.maximum(low, live_threshold),
            np.minimum(high, live_threshold),
        )
    histogram_fields = split_bins.transpose(0, 2, 1).reshape(len(columns), -1)
    return ThresholdAnalysis(
        period,
        days,
        ScoreHistogram(*histogram_fields[:, histogram_fields[2] + histogram_fields[3] > 0]),
        live_threshold,
        groups,
        boundaries,
    )


def _infer_live_threshold(
    configured: set[float],
    flagged_low: Matrix,
    flagged_high: Matrix,
    unflagged_low: Matrix,
    unflagged_high: Matrix,
) -> float | None:
    """Return the threshold that is consistent with the logged decisions, or None.

    The arrays are the edges of the bins with flagged and with unflagged items. A single configured
    threshold is preferred; otherwise the lowest flagged edge is used if it separates the two.
    """
    if len(configured) == 1:
        (threshold,) = configured
        if (flagged_high > threshold).all() and (unflagged_low < threshold).all():
            return threshold
    if flagged_low.size and (unflagged_high <= flagged_low[0]).all():
        return float(flagged_low[0])
    return None
