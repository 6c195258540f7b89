"""Finds a step change in the speed of slow labels, such as chargebacks that start to come sooner.

The chain ladder misreads one: more labels for old predictions look like a longer tail. Here, from
an onset on, every outstanding label ages `factor` times as fast, as in an accelerated failure
time model.
"""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.chain_ladder import LabelSample, compute_cdf
from monitor.stats.nowcast.delays import LONG_HALF_LIFE_HOURS, DelayDistribution
from monitor.stats.nowcast.history import MAX_SPEED_CHANGE_WEEKS, WEIGHT
from monitor.stats.nowcast.reporting import WEEK_HOURS, integrate_intensity

_LOG_FACTORS = np.linspace(-1.2, 1.2, 9)
_MIN_LOG_FACTOR = 0.2  # a smaller change is within the prior error of the delay distribution
_MIN_CHI_SQUARE = 25.0
_MAX_FIRST_WEEK_SHARE = 0.3  # with more of its labels in the first week, a curve follows by itself


class SpeedChange(NamedTuple):
    onset: int  # hour
    factors: Floats  # [class, stratum]; 1 for a cell whose labels kept their speed

    def adjust_cdf(
        self, cdf: Floats, delays: DelayDistribution, hours: Ints, times: Floats
    ) -> Floats:
        """Return `cdf` [class, stratum, hour] with the changed cells' values at `times` replaced.

        `delays` is the distribution before the onset.
        """
        result, curves = cdf.copy(), delays.mean_cdf
        ages, since_onset = _compute_ages(delays.intensity, hours, times, self.onset)
        for cell in zip(*np.nonzero(self.factors != 1), strict=True):
            curve = delays.curve_index[cell]
            scaled = ages[curve] + (self.factors[cell] - 1) * since_onset[curve]
            result[cell] = np.interp(scaled, delays.edges, curves[cell])
        return result


def find_speed_change(
    sample: LabelSample, delays: DelayDistribution, dispersion: Floats, is_tested: Flags
) -> SpeedChange | None:
    """Return the best fitting change of the cells `is_tested`, if it is significant.

    For each onset, a week apart, the curve from before it predicts how each day's labels are spread
    over the later weeks. The null hypothesis is one curve, fitted to all weeks.
    """
    week_count = min(MAX_SPEED_CHANGE_WEEKS, (sample.until - sample.start) // (2 * WEEK_HOURS))
    if not week_count or not is_tested.any() or sample.censored_at is not None:
        return None
    cuts = sample.until - WEEK_HOURS * np.arange(week_count, -1, -1)
    earliest = sample.truncate(cuts[0]).build_triangle(np.arange(is_tested.size))
    first_week = compute_cdf(earliest.compute_hazard())[:, 0, sample.edges.searchsorted(WEEK_HOURS)]
    cells = np.flatnonzero(is_tested.ravel() & (first_week < _MAX_FIRST_WEEK_SHARE))
    if not cells.size:
        return None
    curve_index = np.full(is_tested.size, len(cells))
    curve_index[cells] = np.arange(len(cells))
    days, counts = _count_by_day_and_week(sample, curve_index, cuts)
    counts = counts[: len(cells)]
    closed = days + sample.edges[np.maximum(sample.edges.searchsorted(cuts - days, "right") - 1, 0)]
    intensity = delays.intensity[delays.curve_index.ravel()[cells]]

    def compute_misfit(onset: int, log_factors: Floats) -> Floats:
        """Return [cell, factor]: the Freeman-Tukey chi-square of the counts."""
        triangle = sample.truncate(onset).build_triangle(
            curve_index, half_life=LONG_HALF_LIFE_HOURS
        )
        ages, since_onset = _compute_ages(intensity, days, closed, onset)
        scaled = ages[:, None] + np.expm1(log_factors)[:, None, None] * since_onset[:, None]
        pairs = zip(scaled, compute_cdf(triangle.compute_hazard())[:, 0], strict=False)
        cdf = np.array([np.interp(part, sample.edges, curve) for part, curve in pairs])
        shares = np.maximum(np.diff(cdf, prepend=0), 0) / np.maximum(cdf[..., -1:], TINY)
        expected = shares * counts.sum(-1)[:, None, :, None]
        residuals = np.sqrt(counts + 3 / 8)[:, None] - np.sqrt(expected + 3 / 8)
        return np.asarray(4 * (residuals**2).sum((-2, -1)))

    misfits = np.array([compute_misfit(int(onset), _LOG_FACTORS) for onset in cuts[:-1]])
    unchanged = misfits[..., len(_LOG_FACTORS) // 2].min(0)
    null = np.minimum(compute_misfit(sample.until, np.zeros(1))[:, 0], unchanged)
    freedom = np.maximum((counts > 0).sum((1, 2)) - counts.any(-1).sum(-1), 1)
    scale = np.maximum(misfits.min((0, 2)) / freedom, dispersion.ravel()[cells])
    gains = (null[:, None] - misfits) / scale[:, None]
    best = int(np.maximum(gains.max(-1), 0).sum(1).argmax())
    log_factors = np.array([_find_peak(part) for part in gains[best]])
    is_changed = np.abs(log_factors) > _MIN_LOG_FACTOR
    if (gains[best].max(-1) * is_changed).sum() < _MIN_CHI_SQUARE:
        return None
    factors = np.ones(is_tested.size)
    factors[cells] = np.exp(log_factors * is_changed)
    return SpeedChange(int(cuts[best]), factors.reshape(is_tested.shape))


def _compute_ages(
    intensity: Floats, hours: Ints, times: Floats | Ints, onset: int
) -> tuple[Floats, Floats]:
    """Return [curve, ...]: the reporting time from `hours` to `times`, and that after `onset`."""
    start, changed, end = (
        integrate_intensity(intensity, at) for at in (hours, np.maximum(hours, onset), times)
    )
    return np.maximum(end - start, 0), np.maximum(end - changed, 0)


def _count_by_day_and_week(
    sample: LabelSample, curve_index: Ints, cuts: Ints
) -> tuple[Ints, Floats]:
    """Return each day's middle hour [day, 1], and its labels [curve, day, cut] by the next cut."""
    rows, day_count = sample.rows, (sample.until - sample.start) // 24 + 1
    shape = int(curve_index.max()) + 1, day_count, len(cuts)
    day = (sample.until - 1 - rows.hour) // 24
    index = (curve_index[rows.column] * day_count + day) * len(cuts) + cuts.searchsorted(
        rows.known_at
    )
    counts = np.bincount(index, rows.sums[WEIGHT], np.prod(shape)).reshape(shape)
    return sample.until - 12 - 24 * np.arange(day_count)[:, None], np.maximum(counts, 0)


def _find_peak(values: Floats) -> float:
    """Return the log factor at the peak of the parabola through the three highest `values`."""
    index = int(np.clip(values.argmax(), 1, len(values) - 2))
    before, middle, after = values[index - 1 : index + 2]
    offset = (after - before) / (2 * max(2 * middle - before - after, TINY))
    return float(np.interp(index + offset, np.arange(len(values)), _LOG_FACTORS))
