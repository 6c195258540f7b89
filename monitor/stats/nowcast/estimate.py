"""The estimate of one span, and the 95% interval of any figure that is computed from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.config.actions import Stratum
from monitor.stats.arrays import Floats, Ints
from monitor.stats.intervals import Interval


class NoEstimateReason(StrEnum):
    STILL_ARRIVING = "still_arriving"  # the delay distribution has not levelled off
    ONLY_POSITIVE_LABELS = "only_positive_labels"  # of unflagged items, under the policy "unknown"
    ONLY_ONE_CLASS = "only_one_class"  # is ever labelled, under the policy "unknown"
    NO_LABELS = "no_labels"  # in a stratum with the policy "unknown"
    LABELS_LOST = "labels_lost"  # too long ago for the lost share to be measured
    NO_BOUNDS = "no_bounds"  # an "unobserved" stratum has neither a hold-out nor usable scores


class UnobservedMethod(StrEnum):
    BOUNDS = "bounds"  # from the nearest labelled scores, with a calibrated point inside
    HOLDOUT = "holdout"


class UnobservedOutcomes(NamedTuple):
    """How the outcomes that one stratum never shows were estimated."""

    stratum: Stratum
    method: UnobservedMethod
    items: float
    positive_share: float
    bounds: Interval | None = None  # of `positive_share`; this and the rest only for BOUNDS
    score_range: tuple[float, float] | None = None
    holdout_size: int | None = None  # the labelled items that would replace the bounds


class Moves(NamedTuple):
    """The sources of an estimate's error. Each moves items or amounts between two cells."""

    actual: Ints  # [move]: the class that gains
    remainder: Ints  # [move]: the class that loses
    stratum: Ints  # [move]
    counts: Floats  # [2, move]: the gain at the low and at the high end
    amounts: Floats  # [2, move]
    correlation: Floats | None  # [move, move] of the leading, random moves; None if independent
    bound_count: int  # the trailing moves, which are bounds and add up linearly


@dataclass(frozen=True)
class Estimate:
    """A span's counts as they would stand if every prediction had its label."""

    stratum_counts: Floats | None  # [class, stratum]; None if they cannot be estimated
    stratum_amounts: Floats | None = None
    predicted: Floats | None = None  # [stratum, class]: 1 for the stratum's predicted class
    completeness: float | None = None  # the share of labels that are in, for the slowest cell
    unobserved: tuple[UnobservedOutcomes, ...] = ()
    reason: NoEstimateReason | None = None  # why there is no estimate
    reason_stratum: Stratum | None = None
    get_moves: Callable[[], Moves] | None = field(default=None, repr=False)  # runs the backtest

    @cached_property
    def matrix(self) -> Floats | None:
        """[actual, predicted]."""
        return self._sum_strata(self.stratum_counts)

    @cached_property
    def amounts(self) -> Floats | None:
        """[actual, predicted]: the sums of weight * |amount|."""
        return self._sum_strata(self.stratum_amounts)

    @cached_property
    def moves(self) -> Moves | None:
        return None if self.get_moves is None else self.get_moves()

    def get_interval(self, figure: Callable[[Floats, Floats], Floats]) -> Interval | None:
        """Return the interval of `figure(counts, amounts)`, or None if the figure is undefined.

        `figure` maps two stacks of matrices [k, actual, predicted] to [k], with NaN if undefined.
        The ends combine the moves by the method of variance estimates recovery (MOVER).
        """
        if self.stratum_counts is None:
            return None
        values = figure(*self._scenarios)
        if np.isnan(value := float(values[0])):
            return None
        if (moves := self.moves) is None:
            return Interval(value, value)
        values = np.where(np.isnan(values), value, values)
        low, high = (values[1:] - value).reshape(2, -1)
        margins = np.maximum([-np.minimum(low, high), np.maximum(low, high)], 0)
        random_count = len(low) - moves.bound_count
        signed = (margins * np.sign(high - low))[:, :random_count]
        mixed = signed if moves.correlation is None else signed @ moves.correlation
        down, up = np.sqrt(np.abs((mixed * signed).sum(1))) + margins[:, random_count:].sum(1)
        # Separate moves can add up past the end of a rate's scale, though none crosses it.
        floor, ceiling = 0 if values.min() >= 0 else -np.inf, 1 if values.max() <= 1 else np.inf
        return Interval(float(max(value - down, floor)), float(min(value + up, ceiling)))

    def _sum_strata(self, cells: Floats | None) -> Floats | None:
        return None if cells is None or self.predicted is None else cells @ self.predicted

    @cached_property
    def _scenarios(self) -> tuple[Floats, Floats]:
        """The counts and the amounts: as estimated, then at each move's low and high end."""
        assert self.matrix is not None and self.amounts is not None and self.predicted is not None
        if (moves := self.moves) is None:
            return self.matrix[None], self.amounts[None]
        index = np.arange(1, moves.counts.size + 1).reshape(2, -1)
        predicted = self.predicted.argmax(1)[moves.stratum]
        stacks = np.repeat(np.array([self.matrix, self.amounts])[:, None], index.size + 1, axis=1)
        gains = np.array([moves.counts, moves.amounts])
        stacks[:, index, moves.actual, predicted] += gains
        stacks[:, index, moves.remainder, predicted] -= gains
        counts, amounts = np.maximum(stacks, 0)
        return counts, amounts
