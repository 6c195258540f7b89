"""Backtests the estimator on its own history, and scales its intervals by the errors found.

The counts are kept by label age, so the estimate of any past day can be computed again from what
was known then, and compared with what is known now.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.intervals import Z_95
from monitor.stats.nowcast.history import WEIGHT, CountHistory, get_backtest_hours
from monitor.stats.nowcast.nowcast import Nowcast
from monitor.util.times import DAY, HOUR

SPAN_DAYS = np.array([1, 7, 28])  # the lengths of the backtested spans, which end at their origin
_PRIOR_ERRORS = 3.0  # the degrees of freedom of the prior, whose scale is 1
_PERSISTENCE_DAYS = 7  # errors of spans this far apart are still much the same error
_HALF_LIFE_DAYS = 56  # of an error's weight
_MAX_ORIGINS = 16
_MAX_ORIGIN_CELLS = 1_600  # origins times cells: with many classes, there are fewer origins
_MIN_RESOLVED = 0.3  # the share of the then pending items that is known now, for an error to count
_RECORD_RESOLVED = 0.9  # the same, for an interval to count in the record
_WINSOR_LIMIT = 3.0  # scales: one incident must not widen the intervals for months


class IntervalRecord(NamedTuple):
    """Past 95% intervals of cell counts whose labels have since arrived."""

    interval_count: int
    held_count: int


@dataclass(frozen=True)
class Calibration:
    multipliers: Floats  # [span length, class, stratum]: standard errors to each end of an interval
    record: IntervalRecord

    def get_multipliers(self, age_days: Floats) -> Floats:
        """Return [span, class, stratum] for spans that start `age_days` ago."""
        position = np.interp(
            np.log(np.maximum(age_days, 1)), np.log(SPAN_DAYS), np.arange(len(SPAN_DAYS))
        )
        weights = np.maximum(1 - np.abs(position[:, None] - np.arange(len(SPAN_DAYS))), 0)
        return np.asarray(np.tensordot(weights, self.multipliers, 1))


class _Snapshot(NamedTuple):
    """What the estimator said at one origin."""

    final: Floats  # [span length, class, stratum]
    pending: Floats
    deviation: Floats  # the model's standard error of `pending`
    is_tested: Flags  # the cell was estimated, and is not the remainder of its stratum
    daily_final: Floats  # [day, class, stratum]: summed over that many days before the origin
    daily_pending: Floats


def calibrate(history: CountHistory, timeline: Timeline) -> Calibration:
    """Backtest from midnights before `timeline.now`. Each origin's fit is cached in `history`."""
    window_days = get_backtest_hours(history.model) // 24
    origin_count = min(_MAX_ORIGINS, max(_MAX_ORIGIN_CELLS // history.labels.column_count, 4))
    stride = -(-window_days // origin_count)
    stride += stride % 7 == 0  # origins must fall on all weekdays
    today = timeline.now // DAY
    days = [day for day in range(today - window_days, today + 1) if day % stride == 0]
    snapshots = {
        day: snapshot for day in days if (snapshot := _get_snapshot(history, timeline, day))
    }
    shape = (len(SPAN_DAYS), *history.cell_shape)
    multipliers = compute_multipliers(np.zeros((0, *shape)), np.zeros((0, *shape)))
    if not snapshots:
        return Calibration(multipliers, IntervalRecord(0, 0))

    origins = np.array(list(snapshots))
    past = _Snapshot(*map(np.array, zip(*snapshots.values(), strict=True)))
    independence = (stride / (stride + SPAN_DAYS + _PERSISTENCE_DAYS))[:, None, None]
    issued = []
    for index in range(len(origins)):
        errors, resolved = _compute_errors(past, origins, index, history.depth_hours // 24)
        weights = np.where(resolved >= _MIN_RESOLVED, resolved**2 * independence, 0)
        weights *= np.exp2((origins - origins[index]) / _HALF_LIFE_DAYS)[:, None, None, None]
        multipliers = compute_multipliers(errors / np.sqrt(np.maximum(resolved, TINY)), weights)
        issued.append(multipliers)
    is_scored = resolved >= _RECORD_RESOLVED
    has_held = is_scored & (np.abs(errors) <= np.array(issued))
    return Calibration(multipliers, IntervalRecord(int(is_scored.sum()), int(has_held.sum())))


def compute_multipliers(errors: Floats, weights: Floats) -> Floats:
    """Return the 97.5% quantile of the next standardised error, given past `errors` on axis 0.

    It is Student's t, from a scaled inverse chi-square prior on the errors' variance.
    """
    freedom = _PRIOR_ERRORS + weights.sum(0)
    variance = np.ones(errors.shape[1:])
    for _ in range(3):
        squares = np.minimum(errors**2, _WINSOR_LIMIT**2 * variance)
        variance = (_PRIOR_ERRORS + (weights * squares).sum(0)) / freedom
    return compute_t_quantile(freedom) * np.sqrt(variance)


def compute_t_quantile(freedom: Floats) -> Floats:
    """Return the 97.5% quantile of Student's t by its Cornish-Fisher series, to 0.2% from 3 on.

    Importing scipy for it would add 0.2 s to every query command.
    """
    return np.asarray(np.polyval([1.5895, 2.5558, 2.8225, 2.3723, Z_95], 1 / freedom))


def standardise_error(pending: Floats, error: Floats, deviation: Floats) -> Floats:
    """Return `error` in standard errors on the square-root scale of `compute_bounds`."""
    centre = _compute_centre(pending, deviation)
    change = np.sqrt(np.maximum(centre + error * np.sign(pending), 0)) - np.sqrt(centre)
    return np.asarray(2 * change * np.sqrt(centre) / np.maximum(deviation, TINY) * np.sign(pending))


def compute_bounds(pending: Floats, deviation: Floats, multiplier: Floats) -> tuple[Floats, Floats]:
    """Return the interval of a count on Anscombe's square-root scale, so skewed to the right."""
    centre, sign = _compute_centre(pending, deviation), np.where(pending < 0, -1, 1)
    half_width = multiplier * deviation / (2 * np.sqrt(centre))
    near, far = (
        sign * np.maximum(np.maximum(np.sqrt(centre) + move, 0) ** 2 - centre + np.abs(pending), 0)
        for move in (-half_width, half_width)
    )
    return np.minimum(near, far), np.maximum(near, far)


def _compute_centre(pending: Floats, deviation: Floats) -> Floats:
    size = np.abs(pending)
    return np.asarray(size + 3 / 8 * deviation**2 / np.maximum(size, deviation + TINY) + TINY)


def _compute_errors(
    past: _Snapshot, origins: Ints, index: int, depth_days: int
) -> tuple[Floats, Floats]:
    """Return each origin's errors as seen from origin `index`, and the resolved share of each."""
    # A span is last seen by the newest origin whose history of `depth_days` still holds it.
    last_seen = origins.searchsorted(origins[:, None] - SPAN_DAYS + depth_days, "right") - 1
    later = np.minimum(last_seen, index)
    ends = np.maximum(origins[later] - origins[:, None], 0)
    final, pending = (
        sums[later, ends + SPAN_DAYS] - sums[later, ends]
        for sums in (past.daily_final, past.daily_pending)
    )
    resolved = np.clip(1 - np.abs(pending) / np.maximum(np.abs(past.pending), TINY), 0, 1)
    resolved *= past.is_tested & (ends > 0)[..., None, None]
    return standardise_error(past.pending, final - past.final, past.deviation), resolved


def _get_snapshot(history: CountHistory, timeline: Timeline, day: int) -> _Snapshot | None:
    past = timeline.rewind_to(day * DAY)
    return history.get_cached(day * 24, past, lambda: _take_snapshot(history, past))


def _take_snapshot(history: CountHistory, timeline: Timeline) -> _Snapshot | None:
    end = timeline.now // HOUR
    if not history.predictions.get_rows(end - 24 * int(SPAN_DAYS[-1]), end).hour.size:
        return None
    nowcast = Nowcast(history, timeline, includes_open_buckets=False)
    day_count = get_backtest_hours(history.model) // 24 + int(SPAN_DAYS[-1])
    days = [(end - 24 * (age + 1), end - 24 * age) for age in range(day_count)]
    days = [day for day in days if day[1] > nowcast.hours[0]]
    spans = [(end - 24 * int(length), end) for length in SPAN_DAYS]
    projection = nowcast.project_history(spans + days)
    final, count = projection.known[:, WEIGHT] + projection.pending, len(spans)
    pending, deviation = projection.pending[:count], np.sqrt(projection.variance[:count])
    is_free = np.arange(len(final[0]))[:, None] != projection.remainder[:count, None]
    is_sizeable = np.abs(pending) >= nowcast.labels.dispersion
    padding = [(1, day_count - len(days)), (0, 0), (0, 0)]
    return _Snapshot(
        final[:count],
        pending,
        deviation,
        is_free & is_sizeable & nowcast.labels.is_mature,
        np.pad(final[count:], padding).cumsum(0),
        np.pad(projection.pending[count:], padding).cumsum(0),
    )
