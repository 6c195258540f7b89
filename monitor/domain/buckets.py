"""The fixed age buckets and score bins of the counts. Changing one changes the database format."""

import numpy as np
from numpy.typing import NDArray

from monitor.util.times import DAY, HOUR


def _build_widening_edges(*steps: tuple[int, int]) -> NDArray[np.int64]:
    """Return bucket edges from 0, given a (bucket width, last edge) pair for each range."""
    edges = [0]
    for width, last_edge in steps:
        edges += range(edges[-1] + width, last_edge + 1, width)
    return np.array(edges, dtype=np.int64)


# A label's age runs from the start of its prediction's hour, not from the prediction itself, so
# bucket `k` of hour `h` holds exactly what became known in [h + edges[k], h + edges[k + 1]).
# Leaving out the buckets that end after a time thus gives what was known at that time.
AGE_EDGES = HOUR * _build_widening_edges(
    (1, 12), (2, 24), (3, 48), (6, 96), (12, 168), (24, 384), (48, 768), (96, 1536), (192, 3072),
    (768, 9216),
)  # fmt: skip

# The same for the tables that are kept by day, from the start of the prediction's day.
DAY_AGE_EDGES = DAY * np.array([0, 1, 2, 3, 5, 8, 15, 30, 60, 120], dtype=np.int64)


def _build_score_edges() -> NDArray[np.float64]:
    """Return the ascending lower edges of the score bins, all distinct as float32."""
    near_zero = [mantissa * 10.0**exponent for exponent in range(-9, -4) for mantissa in (1, 2, 5)]
    near_zero += [mantissa * 10.0**exponent for exponent in (-4, -3) for mantissa in range(1, 10)]
    unit_interval = [*near_zero, *(n / 100 for n in range(1, 100)), *(1 - x for x in near_zero)]
    above_one = [n * 10.0**exponent for exponent in range(-1, 5) for n in range(10, 100)]
    above_one += [scale * (1 - n / 1000) for scale in (100, 1000) for n in range(1, 10)]
    negative = [-n / 20 for n in range(1, 20)] + [-x for x in above_one]
    edges = np.unique(np.round([*negative, 0, *unit_interval, *above_one], 12))
    distinct_indexes = np.unique(edges.astype(np.float32), return_index=True)[1]
    return np.concatenate([[-np.inf], edges[distinct_indexes]])


# Bin `k` holds scores in [edges[k], edges[k + 1]). The edges are round numbers, which makes round
# thresholds exact: hundredths from 0 to 1, finer near both ends, and two digits beyond.
SCORE_EDGES = _build_score_edges()
BINS_PER_BAND = 6  # hourly histograms are coarser: band = bin // BINS_PER_BAND
NO_SCORE = -1


def find_age_buckets(
    edges: NDArray[np.int64], ages_seconds: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the bucket index of each of `ages_seconds`.

    Negative ages fall in the first bucket, and the last bucket is unbounded.
    """
    bucket_by_hour = np.searchsorted(edges, np.arange(0, edges[-1] + 1, HOUR), side="right") - 1
    return bucket_by_hour.take(ages_seconds // HOUR, mode="clip")


def find_score_bins(scores: NDArray[np.float64]) -> NDArray[np.int16]:
    """Return the bin index of each score, or NO_SCORE for NaN."""
    bins = np.searchsorted(SCORE_EDGES, scores, side="right") - 1
    return np.where(np.isnan(scores), NO_SCORE, bins).astype(np.int16)
