"""Turns the variances of a projection into the calibrated moves of each span's estimate."""

import numpy as np

from monitor.stats.arrays import TINY, Floats
from monitor.stats.intervals import Z_95
from monitor.stats.nowcast.adjustments import UnobservedCounts
from monitor.stats.nowcast.amounts import PendingAmounts
from monitor.stats.nowcast.calibration import compute_bounds
from monitor.stats.nowcast.estimate import Moves
from monitor.stats.nowcast.history import AMOUNT, WEIGHT
from monitor.stats.nowcast.projection import Projection

_AMOUNT_MULTIPLIER = 2.2  # Student's t at 12 degrees of freedom: a sample understates heavy tails
MIN_VARIANCE = 1e-3  # in squared items; a cell with less has no interval


class MoveTable:
    """The ends of every cell's interval, for all spans of a projection."""

    def __init__(
        self,
        projection: Projection,
        amounts: PendingAmounts,
        unobserved: UnobservedCounts,
        multipliers: Floats,
        dispersion: Floats,
        positive: int,
    ) -> None:
        """`multipliers` [span, class, stratum] are those of the backtest."""
        pending, self._projection, self._positive = projection.pending, projection, positive
        unlabelled = projection.unlabelled[:, WEIGHT, None]
        # The backtest says nothing of the items that never get a label.
        tested = np.minimum(projection.outstanding / np.maximum(np.abs(pending), TINY), 1)
        tested = np.where(pending < 0, 1, tested)
        multipliers = np.sqrt(Z_95**2 + tested * (multipliers**2 - Z_95**2))
        self._deviation = np.sqrt(projection.variance)
        low, high = compute_bounds(pending, self._deviation, multipliers)
        self._remainder = projection.remainder
        # Items come whole: a cell that may well get none must be allowed none.
        low = np.where((pending > 0) & (low < dispersion / 2), 0, low)
        # Unless labelled items change class too, a cell gains at most the remainder's unlabelled.
        remainder = np.take_along_axis(pending, self._remainder[:, None], axis=1)
        is_limited = (unlabelled > 0) & (pending.min(1, keepdims=True) >= 0)
        available = np.where(is_limited, remainder, np.inf)
        counts = np.array([low - pending, np.minimum(high - pending, available)])

        sigma = np.sqrt(amounts.log_variance)
        ends = np.array([-1, 1]).reshape(2, 1, 1, 1) * _AMOUNT_MULTIPLIER * sigma - sigma**2 / 2
        size = np.maximum(np.abs(amounts.amounts), amounts.mean * np.minimum(counts[1], dispersion))
        severity = np.expm1(ends) * np.array([np.abs(amounts.amounts), size])
        total = projection.unlabelled[:, AMOUNT, None]
        ceiling = np.where(is_limited, total - amounts.amounts, np.inf)
        by_count, severity = np.minimum([counts * amounts.mean, severity], np.maximum(ceiling, 0))
        self._counts = np.stack([counts, 0 * counts], axis=-1)
        self._amounts = np.stack([by_count, severity], axis=-1)
        is_free = np.arange(pending.shape[1])[:, None] != self._remainder[:, None]
        is_random = is_free & (projection.variance > MIN_VARIANCE * dispersion**2)
        self._is_random = np.stack([is_random, is_random & (severity[1] > 0)], axis=-1)

        self._bound_counts = np.array([unobserved.low, unobserved.high]) - unobserved.point
        means = np.array([amounts.mean[:, positive], amounts.mean[:, 1 - positive]])
        self._bound_amounts = self._bound_counts * np.array([means.max(0), means[1]])

    def get_moves(self, span: int) -> Moves:
        actual, stratum, kind = np.nonzero(self._is_random[span])
        correlation = None
        if (covariance := self._projection.covariance) is not None:
            cell = actual * self._remainder.shape[1] + stratum
            deviation = self._deviation[span, actual, stratum]
            correlation = covariance[span, cell[:, None], cell] / deviation / deviation[:, None]
            correlation = np.where(kind[:, None] + kind == 0, correlation, np.eye(len(kind)))
        moves = Moves(
            actual,
            self._remainder[span, stratum],
            stratum,
            self._counts[:, span, actual, stratum, kind],
            self._amounts[:, span, actual, stratum, kind],
            correlation,
            0,
        )
        bounded = np.flatnonzero(self._bound_counts[:, span].any(0))
        if not bounded.size:
            return moves
        positive = np.full(len(bounded), self._positive)
        bounds = (
            positive,
            1 - positive,
            bounded,
            self._bound_counts[:, span, bounded],
            self._bound_amounts[:, span, bounded],
        )
        parts = (np.concatenate(pair, axis=-1) for pair in zip(moves[:5], bounds, strict=True))
        return Moves._make([*parts, correlation, len(bounded)])
