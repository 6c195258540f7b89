"""Whether labels come faster or slower than the delay model says, whatever their number.

A change of the model or of the class mix changes how many labels a cohort gets, and not their ages.
So the likelihood here is that of the labels' ages, given each cohort's labels so far.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.chain_ladder import AGE_HOURS
from monitor.stats.nowcast.history import WEIGHT
from monitor.stats.nowcast.series import SeriesRows
from monitor.util.times import HOUR
from monitor.verdict.cohorts import CohortReader
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MAX_WINDOW_HOURS, Z_CORROBORATION, Criteria
from monitor.verdict.label_clock import SpeedChange, accelerate, convert_to_age

SPEEDS = np.concatenate([[0, 1 / 8, 1 / 6], 2.0 ** (np.arange(-12, 13) / 6)])  # 0 to 4
USUAL_SPEED_INDEX = int(SPEEDS.searchsorted(1))
SPEED_FIT_HOURS = 14 * 24  # after its onset, over which the speed of a change is measured
_SPEED_VARIANCE = 0.05**2  # of the log speed, however long the window
_DAILY_SPEED_VARIANCE = 0.1**2  # of one day's
_MIN_MEAN_DELAY_HOURS = 6
_MIN_SAMPLE_ROWS = 1_500  # with more, the variance above exceeds the sampling error
_SAMPLING_STRIDES = np.array([1, 5, 7, 11, 13, 17, 19, 23])  # each reaches every hour of the day
CLEARING_AGE = 0.8  # of the horizon; later labels often come at a deadline, which does not move
_OUTLIER_SHARE = 0.03  # of the labels, which keep the usual speed


class CellGroup(NamedTuple):
    """Cells of one stratum that share a delay curve."""

    classes: Flags  # [class]
    stratum: int

    @property
    def cell(self) -> tuple[int, int]:
        return int(self.classes.argmax()), self.stratum


def find_cell_groups(reader: CohortReader) -> list[CellGroup]:
    """Return the groups with slow labels, except review queues, whose speed follows their load."""
    label_model, groups = reader.label_model, []
    delays = label_model.delays
    mean_delays = (1 - delays.mean_cdf[..., :-1]) @ np.diff(delays.edges)
    is_tested = (mean_delays >= _MIN_MEAN_DELAY_HOURS) & (label_model.label_counts > 0)
    is_tested &= ~(reader.is_flagged & (label_model.label_counts > 0).all(0))
    for stratum, curves in enumerate(delays.curve_index.T):
        for curve in sorted(set(curves[is_tested[:, stratum]].tolist())):
            groups.append(CellGroup((curves == curve) & is_tested[:, stratum], stratum))
    return groups


def compute_speed_variance(window_hours: Ints | int) -> Floats:
    """Return the usual variance of the mean log speed over a window."""
    return np.asarray(_SPEED_VARIANCE + _DAILY_SPEED_VARIANCE * 24 / np.maximum(window_hours, 24))


def select_sampling_stride(row_count: int) -> int:
    """Return the largest stride, in cohort hours, that keeps _MIN_SAMPLE_ROWS of `row_count`."""
    return int(_SAMPLING_STRIDES[row_count >= _SAMPLING_STRIDES * _MIN_SAMPLE_ROWS].max(initial=1))


@dataclass(frozen=True)
class SpeedTest:
    """The labels of one group of cells, as known at `hour`, for onsets from `first_onset` on."""

    reader: CohortReader
    group: CellGroup
    first_onset: int
    hour: int

    def compare_arrivals(self, onsets: Ints) -> Contrast:
        """Return [onset]: the labels that earlier cohorts got since each onset, at the usual speed.

        This is a cheap screen. Faster labels give an excess at first, and a deficit later.
        """
        rows, cohorts = self._rows, self._cohorts
        totals = np.bincount(rows.hour - cohorts[0], rows.sums[WEIGHT], len(cohorts))
        cdf = self._get_cdf(cohorts, np.append(onsets, self.hour)[:, None])
        is_control = (cohorts < onsets[:, None]) & (cdf[:-1] > 0)
        late_share = np.clip(1 - cdf[:-1] / (cdf[-1] + TINY), 0, 1) * is_control
        recent = rows.select(slice(int(rows.known_at.searchsorted(onsets.min(), "right")), None))
        is_late = (recent.known_at > onsets[:, None]) & is_control[:, recent.hour - cohorts[0]]
        expected = np.maximum(late_share @ totals, 0) + 0.01
        early_share = (np.maximum((late_share * (1 - late_share)) @ totals, 0) + 0.01) / expected
        return Contrast(
            is_late @ recent.sums[WEIGHT],
            expected,
            self._dispersion * early_share,
            compute_speed_variance(self.hour - onsets) * early_share**2,
        )

    def compute_deviance(self, onset: int, speeds: Floats = SPEEDS) -> Floats:
        """Return [speed]: the deviance of a change at `onset`, less that of no change."""
        hours, ages, weights, usual = self._sample
        low, high, total = self._accelerate(ages[:, None], hours, onset, speeds)
        likelihood = (high - low) / (total + TINY) + _OUTLIER_SHARE * usual
        return np.asarray(-2 * np.log(likelihood / ((1 + _OUTLIER_SHARE) * usual)) @ weights)

    def compute_squared_z(self, onset: int) -> Floats:
        """Return [SPEEDS]: the squared z-score of each speed against the one that fits best."""
        deviance = self.compute_deviance(onset) + TINY * np.abs(SPEEDS - 1)
        log_speeds = np.log(SPEEDS + SPEEDS[1] / 2)
        distance = (log_speeds - log_speeds[deviance.argmin()]) ** 2 + TINY
        excess = deviance - deviance.min()
        return np.asarray(
            excess / (1 + excess * compute_speed_variance(self.hour - onset) / distance)
        )

    def compute_due_factors(self, start: int, onset: int) -> Floats:
        """Return [SPEEDS]: the labels due to the cohorts since `start`, relative to the usual."""
        cohorts = np.arange(start, self.hour)
        ages = self._get_ages(cohorts, np.array([self.hour]))
        due = self._accelerate(ages, cohorts, onset, SPEEDS).sum(1) + TINY
        return np.asarray(due / due[USUAL_SPEED_INDEX])

    def _accelerate(self, ages: Floats, hours: Ints, onset: int, speeds: Floats) -> Floats:
        """Return [..., speed, cohort]: the cdf at operational `ages`, by speed since `onset`."""
        changes, cell = self.reader.speed_changes, self.group.cell
        ages_at_onset = accelerate(
            np.maximum(onset - hours, 0).astype(float),
            hours,
            [change.onset for change in changes],
            [change.speeds[cell] for change in changes],
        )
        ages = ages + (speeds[:, None] - 1) * np.maximum(ages - ages_at_onset, 0)
        return np.asarray(np.interp(ages, self.reader.label_model.delays.edges, self._curve))

    def _get_cdf(self, hours: Ints, as_of: Ints) -> Floats:
        return np.asarray(self.reader.get_cdf(hours, as_of)[self.group.cell])

    def _get_ages(self, hours: Ints, as_of: Ints) -> Floats:
        edges = self.reader.label_model.delays.edges
        return convert_to_age(self._get_cdf(hours, as_of), self._curve, edges, as_of - hours)

    @cached_property
    def _curve(self) -> Floats:
        return np.maximum.accumulate(self.reader.label_model.delays.mean_cdf[self.group.cell])

    @cached_property
    def _dispersion(self) -> float:
        return float(self.reader.label_model.dispersion[self.group.cell])

    @cached_property
    def _cohorts(self) -> Ints:
        """The cohorts that could still get labels at `first_onset`, and that no outage touched."""
        edges = self.reader.label_model.delays.edges
        max_age = edges[min(int(self._curve.searchsorted(0.99)), len(edges) - 1)]
        ends = [
            outage.end or self.hour for outage in self.reader.outages if outage.start < self.hour
        ]
        start = max([self.first_onset - min(max_age, MAX_WINDOW_HOURS), *ends])
        return np.arange(min(start, self.hour - 1), self.hour)

    @cached_property
    def _rows(self) -> SeriesRows:
        history, start = self.reader.history, int(self._cohorts[0])
        rows = history.labels.get_rows(start, self.hour)
        is_member = np.zeros(history.cell_shape, dtype=bool)
        is_member[:, self.group.stratum] = self.group.classes
        rows = rows.select(np.flatnonzero(is_member.take(rows.column) & (rows.hour >= start)))
        return rows.select(self.reader.schedule.match_rows(rows)) if self.reader.schedule else rows

    @cached_property
    def _sample(self) -> tuple[Ints, Floats, Floats, Floats]:
        """By row: its cohort, three ages, its effective count and its usual likelihood.

        The ages are those at the start and the end of its bucket, and that of its cohort now.
        """
        edges = self.reader.label_model.delays.edges
        max_age = edges[edges <= CLEARING_AGE * self.reader.history.model.horizon / HOUR][-1]
        rows = self._rows.select(self._rows.known_at - self._rows.hour <= max_age)
        stride = select_sampling_stride(len(rows.hour))
        rows = rows.select((rows.hour % stride == 0) & (rows.sums[WEIGHT] > 0))
        last = np.minimum(rows.hour + max_age, self.hour)
        times = np.array([rows.hour + AGE_HOURS[rows.age], rows.known_at, last])
        ages = self._get_ages(rows.hour, times)
        low, high, total = np.interp(ages, edges, self._curve)
        usual = (high - low) / (total + TINY)
        # A label at an age at which the model expects none says nothing about its speed.
        is_possible = usual > 1e-6
        weights = rows.sums[WEIGHT] / self._dispersion
        return (
            rows.hour[is_possible],
            ages[:, is_possible],
            weights[is_possible],
            usual[is_possible],
        )


def fit_speed_changes(reader: CohortReader, onsets: list[int]) -> CohortReader:
    """Return `reader` with the speed of each group measured after each of `onsets`."""
    for onset, next_onset in zip(onsets, [*onsets[1:], reader.fitted_at], strict=False):
        end = min(next_onset, onset + SPEED_FIT_HOURS)
        key = "label speeds", tuple(onsets), onset, reader.label_model.until, tuple(reader.outages)
        speeds = reader.history.get_cached(end, key, partial(_fit_speeds, reader, onset, end))
        reader = replace(reader, speed_changes=[*reader.speed_changes, SpeedChange(onset, speeds)])
    return reader


def _fit_speeds(reader: CohortReader, onset: int, end: int) -> Floats:
    speeds, groups = np.ones(reader.history.cell_shape), find_cell_groups(reader)
    profiles = [SpeedTest(reader, group, onset, end).compute_squared_z(onset) for group in groups]
    isolation_z = Criteria.from_model(reader.history.model).isolation_z
    for group, speed in zip(groups, select_speeds(profiles, isolation_z), strict=True):
        if speed != 1:
            curves = reader.label_model.delays.curve_index[:, group.stratum]
            speeds[curves == curves[group.cell[0]], group.stratum] = speed
    return speeds


def select_speeds(profiles: list[Floats], isolation_z: float) -> list[float]:
    """Return each group's speed from its `compute_squared_z`, or 1 where no change is shown.

    A change in the direction of the most significant one only corroborates it. One in the opposite
    direction is a second change, and needs `isolation_z`.
    """
    speeds = [float(SPEEDS[max(int(profile.argmin()), 1)]) for profile in profiles]
    squared_z = [float(profile[USUAL_SPEED_INDEX]) for profile in profiles]
    is_faster = bool(speeds) and speeds[int(np.argmax(squared_z))] > 1
    limits = [Z_CORROBORATION if (speed > 1) == is_faster else isolation_z for speed in speeds]
    return [
        speed if evidence > limit**2 else 1.0
        for speed, evidence, limit in zip(speeds, squared_z, limits, strict=True)
    ]
