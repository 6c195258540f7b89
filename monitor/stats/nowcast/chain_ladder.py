"""Run-off triangles of labels, and the chain ladder in its reverse-time hazard form.

The reverse-time hazard of an age bucket is the share, of the labels that had arrived by the
bucket's end, that arrived in it. It does not depend on how many items a prediction hour had, so
a change of the class mix or of the error rates does not bias it.
"""

from typing import NamedTuple

import numpy as np

from monitor.domain.buckets import AGE_EDGES
from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.history import WEIGHT
from monitor.stats.nowcast.series import SeriesRows
from monitor.util.times import HOUR

AGE_HOURS = AGE_EDGES // HOUR
_MIN_CUMULATIVE = 10.0  # labels
_CENSORED_WEIGHT = 0.01  # of labels after an outage: they decide only the ages with no others


class Triangle(NamedTuple):
    """Sums over the prediction hours for which an age bucket has ended: [curve, phase, bucket]."""

    incremental: Floats  # the labels that arrived in the bucket
    cumulative: Floats  # the labels that had arrived by its end

    def sum_phases(self) -> "Triangle":
        return Triangle(*(part.sum(1, keepdims=True) for part in self))

    def divide(self, dispersion: Floats) -> "Triangle":
        """Return the sums in units of independent labels. `dispersion` is [curve]."""
        return Triangle(*(part / dispersion[:, None, None] for part in self))

    def compute_reliability(self) -> Floats:
        """Return a weight below 1 for the oldest buckets, which only a few labels have reached.

        One label there would otherwise give a hazard of 1, and a cdf of 0 at every earlier age.
        """
        floor = np.minimum(np.maximum.accumulate(self.cumulative, axis=-1), _MIN_CUMULATIVE)
        return np.asarray(np.clip(self.cumulative / np.maximum(floor, TINY), 0, 1))

    def compute_hazard(self) -> Floats:
        """Return the reverse-time hazard, which is 0 where no label had arrived."""
        hazard = self.compute_reliability() * self.incremental / np.maximum(self.cumulative, TINY)
        return np.where(self.cumulative > TINY, np.clip(hazard, -9, 1), 0)

    def compute_log_variance(self) -> Floats:
        """Return Greenwood's variance of log(cdf) at each edge, for unit-weight labels."""
        survivors = np.maximum(self.cumulative - self.incremental, 0) + 1
        terms = np.abs(self.compute_hazard()) / survivors
        return sum_from_end(terms)


class LabelSample(NamedTuple):
    """The labels known at `until` of the predictions made in [start, until)."""

    rows: SeriesRows
    start: int
    until: int
    edges: Ints  # ages in hours; the bucket that starts at the last edge has ended for no hour
    censored_at: Ints | None = None  # [hour]: the start of the first outage after each hour

    def truncate(self, until: int) -> "LabelSample":
        """Return the labels that were known at an earlier hour."""
        row_count = self.rows.known_at.searchsorted(np.int32(until), "right")
        return LabelSample(self.rows.select(slice(row_count)), self.start, until, self.edges)

    def build_triangle(
        self, curve_index: Ints, period: int = 1, half_life: float = np.inf
    ) -> Triangle:
        """Sum the cells of each curve, by prediction hour modulo `period`.

        `curve_index` maps each column to its curve. A bucket's weight halves with each
        `half_life` hours since it ended.
        """
        rows, edge_count = self.rows, len(self.edges)
        hours, row_hour = np.arange(self.start, self.until), rows.hour - self.start
        weights = rows.sums[WEIGHT] * np.exp2((hours - self.until) / half_life).take(row_hour)
        base = (curve_index * period * edge_count).take(rows.column)
        base += (hours % period * edge_count).take(row_hour)
        shape = int(curve_index.max()) + 1, period, edge_count

        def sum_until(until: Ints | int, weights: Floats) -> Floats:
            open_bucket = np.maximum(self.edges.searchsorted(until - hours, "right") - 1, 0)
            new, last = (
                np.bincount(base + bucket, weights, np.prod(shape)).reshape(shape)
                for bucket in (rows.age, open_bucket.take(row_hour))
            )
            # Summing from the oldest age keeps the large weights of recent hours out of it.
            later = sum_from_end((last - new).astype(float))
            return np.array([new, later - last + new], dtype=float)

        sums = sum_until(self.until, weights)
        if self.censored_at is not None:
            is_before = rows.known_at <= self.censored_at.take(row_hour)
            sums = _CENSORED_WEIGHT * sums + sum_until(self.censored_at, weights * is_before)
        return Triangle(*(sums * np.exp2(np.append(self.edges[1:], 0) / half_life)))


def sum_from_end(values: Floats) -> Floats:
    """Return the sum of each element and all later ones, along the last axis."""
    return values[..., ::-1].cumsum(-1)[..., ::-1]


def compute_cdf(hazard: Floats) -> Floats:
    """Return the share of labels that has arrived by each edge. With corrections, it can pass 1."""
    cdf = np.cumprod(1 - hazard[..., ::-1], axis=-1)[..., ::-1].astype(float)
    cdf[..., 0] = 0
    return cdf
