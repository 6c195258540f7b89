"""Outcomes that are never seen: an "unobserved" action, or a range of scores that gets no labels.

They have bounds and not a sampling interval. If the share of positives rises with the score, it
lies between that of the nearest labelled scores below and above.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.domain.buckets import DAY_AGE_EDGES, SCORE_EDGES
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.intervals import Z_95
from monitor.stats.nowcast.fit import MIN_LABELS, LabelModel
from monitor.stats.nowcast.history import BIN_COUNT, WEIGHT, CountHistory
from monitor.stats.nowcast.score_curve import ScoreSample
from monitor.stats.nowcast.structure import compute_mean_weight
from monitor.util.times import HOUR

_RECENT_DAYS = 28  # of days whose labels are in, searched for a range of scores without any
_COMPLETE_SHARE = 0.8  # of a day's labels, from which the day is used
_MIN_MISSING_LABELS = 20  # expected in such a range
_MAX_STRAY_SHARE = 0.02  # of the expected labels, which a bin of such a range may still have
HOLDOUT_HALF_WIDTH = 0.02  # of the 95% interval that a hold-out is sized for


class UnobservedRange(NamedTuple):
    """Consecutive score bins of one stratum whose outcomes are never seen."""

    stratum: int
    bins: Ints
    stratum_share: float  # of the stratum's predictions
    shares: Floats  # [bin]: the calibrated share of positives, within `low` and `high`
    low: float
    point: float  # the mean of `shares` over the range's items
    high: float

    @property
    def score_range(self) -> tuple[float, float]:
        edges = np.append(SCORE_EDGES, np.inf)
        return float(edges[self.bins[0]]), float(edges[self.bins[-1] + 1])


class ScoreModel(NamedTuple):
    sample: ScoreSample | None  # None if too few items have both a score and a known class
    ranges: tuple[UnobservedRange, ...]


def compute_holdout_size(low: float, high: float) -> int:
    """Return the labelled items that fix a share in [low, high] to within HOLDOUT_HALF_WIDTH."""
    share = min(max(0.5, low), high)
    variance = max(share * (1 - share), HOLDOUT_HALF_WIDTH)
    return math.ceil(Z_95**2 * variance / HOLDOUT_HALF_WIDTH**2)


def fit_score_model(history: CountHistory, labels: LabelModel) -> ScoreModel:
    """Fit to the daily score histograms that were known at `labels.until`. Two classes only."""
    first_day, end_day = -(-(labels.until - history.depth_hours) // 24), labels.until // 24
    rows = history.scores.get_rows(first_day * 24, labels.until)
    rows = rows.select((rows.hour >= first_day * 24) & (rows.hour < end_day * 24))
    if not rows.hour.size:
        return ScoreModel(None, ())
    day, stratum_count = rows.hour // 24 - first_day, len(history.strata)
    stratum = rows.column // BIN_COUNT % stratum_count

    def sum_bins(is_used: Flags, sum_index: int = WEIGHT) -> Floats:
        """Return [1 + class, stratum, bin], summed over the days `is_used[stratum, day]`."""
        weights = rows.sums[sum_index] * is_used[stratum, day]
        sums = np.bincount(rows.column, weights, history.scores.column_count)
        return np.maximum(sums.reshape(3, stratum_count, BIN_COUNT), 0)

    starts, ages = 24 * np.arange(first_day, end_day), DAY_AGE_EDGES // HOUR
    closed = starts + ages[ages.searchsorted(labels.until - starts, "right") - 1]
    cdf = labels.delays.get_cdf(starts + 12, closed)
    is_complete: Flags = (
        np.where(labels.label_counts[..., None] > 0, cdf, 1).min(0) > _COMPLETE_SHARE
    )
    counts = sum_bins(is_complete)
    totals = np.array([counts[1:].sum((0, 2)), sum_bins(is_complete, 1)[1:].sum((0, 2))])
    mean_weight = compute_mean_weight(totals)[:, None]
    recent = sum_bins(is_complete & (is_complete[:, ::-1].cumsum(1)[:, ::-1] <= _RECENT_DAYS))

    has_default = labels.is_default.max(0)
    is_blind = np.zeros((stratum_count, BIN_COUNT), dtype=bool)
    runs = [
        (index, np.flatnonzero(recent[0, index])) for index in np.flatnonzero(labels.is_unobserved)
    ]
    for index in np.flatnonzero(
        ~has_default & ~labels.is_unobserved & (labels.holdout_weights == 1)
    ):
        scaled = recent[:, index] / mean_weight[index]
        runs += [(index, run) for run in find_unlabelled_runs(scaled[0], scaled[1:].sum(0))]
    for index, bins in runs:
        is_blind[index, bins] = True

    known = counts[1:] + labels.is_default[..., None] * np.maximum(counts[0] - counts[1:].sum(0), 0)
    known = (known * ~is_blind / mean_weight).sum(1)
    if known.sum(1).min() < MIN_LABELS:
        return ScoreModel(None, ())
    bins = np.flatnonzero(known.sum(0))
    sample = ScoreSample(bins, known[history.model.positive_index, bins], known.sum(0)[bins])
    ranges = (
        _bound_range(sample, int(index), run, recent[0, index]) for index, run in runs if run.size
    )
    return ScoreModel(sample, tuple(ranges))


def find_unlabelled_runs(predictions: Floats, labels: Floats) -> list[Ints]:
    """Return the runs of occupied bins that lack labels, where chance cannot explain it."""
    bins = np.flatnonzero(predictions)
    has_labels: Flags = labels[bins] > 0
    coverage = labels.sum() / max(predictions[bins][has_labels].sum(), TINY)
    expected = predictions[bins] * min(coverage, 1)
    is_empty = labels[bins] <= _MAX_STRAY_SHARE * expected
    runs = np.split(np.arange(len(bins)), np.flatnonzero(np.diff(is_empty)) + 1)
    return [
        bins[run]
        for run in runs
        if is_empty[run].all() and expected[run].sum() >= _MIN_MISSING_LABELS
    ]


def _bound_range(
    sample: ScoreSample, stratum: int, bins: Ints, predictions: Floats
) -> UnobservedRange:
    weights = predictions[bins]
    # A few items outside the bulk of the range, such as manual overrides, must not void the bounds.
    first, last = bins[(weights.cumsum() / weights.sum()).searchsorted([0.005, 0.995])]
    low, high = sample.compute_bounds(first, last)
    shares = np.clip(sample.predict_shares(bins), low, high)
    point = float(np.average(shares, weights=weights))
    return UnobservedRange(
        stratum, bins, weights.sum() / predictions.sum(), shares, low, point, high
    )
