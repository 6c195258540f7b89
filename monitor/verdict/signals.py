"""Signals: hourly series that can be contrasted with the baseline over any window."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.stats.nowcast.seasonality import fit_seasonality
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MAX_WINDOW_HOURS, WINDOW_HOURS
from monitor.verdict.overdispersion import (
    PRIOR_DAILY_VARIANCE,
    Overdispersion,
    compute_mean_variance,
    fit_overdispersion,
)

ONSET_DEVIANCE = 7.35  # bounds the 95% confidence set of a change point (Siegmund, 1988)
_MIN_PROFILE_COUNT = 100
_MIN_PROFILE_DAYS = 7  # to replace an earlier weekly profile


class Windows(NamedTuple):
    """Ranges [start, end) of prediction hours, each as known at its end."""

    start: Ints  # [hour, window]
    end: Ints  # [hour, 1]: evaluated hours

    @classmethod
    def scan(cls, hours: Ints) -> "Windows":
        """Return the windows of WINDOW_HOURS that end at each of `hours`."""
        return cls(hours[:, None] - WINDOW_HOURS, hours[:, None])

    @classmethod
    def between(cls, start: int | Ints, end: int) -> "Windows":
        """Return the windows from each `start` to one `end`."""
        return cls(np.atleast_2d(start), np.array([[end]]))

    @property
    def hour_count(self) -> Ints:
        return self.end - self.start


class Signal(Protocol):
    def compare(self, windows: Windows) -> Contrast:
        """Return a contrast of shape [row, hour, window]."""


class Onset(NamedTuple):
    """The estimated start of a change, and its 95% confidence limits."""

    hour: int
    earliest: int
    latest: int


def accumulate(values: Floats) -> Floats:
    """Return the prefix sums along the last axis, starting with 0."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, -1, out=sums[..., 1:])
    return sums


def sum_windows(prefix_sums: Floats, first_hour: int, windows: Windows) -> Floats:
    """Return [..., hour, window] from `accumulate` of a series that starts at `first_hour`."""
    end, start = (
        prefix_sums.take(hours - first_hour, axis=-1, mode="clip")
        for hours in (windows.end, windows.start)
    )
    return end - start


def select_whole_days(hours: Ints, selected: Flags) -> Flags:
    """Return the `selected` ones of consecutive `hours` whose whole day is selected."""
    days = hours // 24 - hours[0] // 24
    return np.asarray(np.bincount(days, selected)[days] == 24)


def estimate_onset(
    signal: Signal, row: int, direction: int, first: int, hour: int, window_hours: int
) -> Onset:
    """Return the maximum likelihood change point in [first, hour) of one row of `signal`.

    The search reaches somewhat beyond `window_hours`, the window that showed the change best.
    Day-to-day variation would hide the hour of a step, so the likelihood leaves it out, and is then
    tempered to give the z-score of the full test at its maximum.
    """
    reach = min(window_hours * 3 // 2 + 12, MAX_WINDOW_HOURS)
    starts = np.arange(min(max(first, hour - reach), hour - 1), hour)
    contrast = signal.compare(Windows.between(starts, hour)).select((row, 0))
    z = np.maximum(direction * contrast.z, 0)
    sharp = Contrast(
        contrast.observed, contrast.expected, contrast.dispersion, 0.0, contrast.observed_variance
    )
    # A long window of slight, ordinary drift must not win through its count alone.
    is_plausible = z >= z.max() / 2
    deviance = np.maximum(direction * sharp.z, 0) ** 2 * is_plausible
    best = len(starts) - 1 - int(deviance[::-1].argmax())
    tempering = min(z[best] ** 2 / (deviance[best] + TINY), 1)
    inside = starts[(deviance[best] - deviance) * tempering <= ONSET_DEVIANCE]
    return Onset(int(starts[best]), int(inside[0]), int(inside[-1]))


class CountBaseline(NamedTuple):
    """The usual value of a series of counts, as a multiple of an exposure."""

    profile: Floats  # [row, hour of the week]: count / exposure
    variance: Floats  # [row]: of the log of the profile's level
    overdispersion: Overdispersion

    @classmethod
    def assume(cls, variance: Floats) -> "CountBaseline":
        """Return a baseline of 1 for rows with no history."""
        ones = np.ones(len(variance))
        overdispersion = Overdispersion(ones, ones * PRIOR_DAILY_VARIANCE)
        return cls(np.ones((len(variance), WEEK_HOURS)), variance, overdispersion)

    def predict(self, hours: Ints, exposure: Floats | float) -> Floats:
        """Return the expected counts, [row, hour]."""
        return self.profile.take(hours % WEEK_HOURS, axis=1) * exposure

    def compare(self, observed: Floats, expected: Floats, windows: Windows) -> Contrast:
        """Return the contrast of window sums, each [row, hour, window]."""
        variance = self.overdispersion.get_relative_variance(windows.hour_count)
        return Contrast(
            observed,
            np.maximum(expected, TINY),
            self.overdispersion.dispersion[:, None, None],
            variance + self.variance[:, None, None],
        )


@dataclass(frozen=True)
class CountSignal:
    """A series that needs no labels, so that an hour's count is final when the hour ends."""

    first_hour: int
    prefix_sums: Floats  # [(observed, expected, error of expected), row, hour + 1]
    baseline: CountBaseline

    @classmethod
    def from_series(
        cls,
        hours: Ints,
        observed: Floats,
        exposure: Floats,
        baseline: CountBaseline,
        exposure_error: Floats | float = 0.0,
    ) -> "CountSignal":
        """`exposure_error` is a standard error that all hours share, so that it adds up."""
        series = np.array(
            [observed, baseline.predict(hours, exposure), 0 * observed + exposure_error]
        )
        return cls(int(hours[0]), accumulate(series), baseline)

    def compare(self, windows: Windows) -> Contrast:
        observed, expected, error = sum_windows(self.prefix_sums, self.first_hour, windows)
        return replace(
            self.baseline.compare(observed, expected, windows), expected_variance=error**2
        )


def fit_count_baseline(
    hours: Ints,
    observed: Floats,
    exposure: Floats,
    *,
    level_hours: Flags,
    shape_hours: Flags,
    min_dispersion: Floats,
    previous: CountBaseline | None,
) -> CountBaseline:
    """Fit a level times a factor for the hour of the day and one for the day of the week.

    `observed` and `exposure` are [row, hour]. The level is that of `level_hours`. The factors and
    the overdispersion come from `shape_hours`, or from `previous` while those are too few.
    """
    day_count = shape_hours.sum() / 24
    is_sparse = (observed @ shape_hours < _MIN_PROFILE_COUNT * min_dispersion).all()
    if previous and (day_count < _MIN_PROFILE_DAYS or is_sparse):
        profile, overdispersion = previous.profile, previous.overdispersion
    else:
        counts, expected = observed * shape_hours, exposure * shape_hours
        level = (np.maximum(counts.sum(1), TINY) / np.maximum(expected.sum(1), TINY))[:, None]
        factors = fit_seasonality(counts, expected, hours, min_dispersion)
        profile = level * factors
        expected = expected * profile.take(hours % WEEK_HOURS, axis=1)
        parameter_count = np.where(np.ptp(factors[:, ::24], axis=1) > 0, 7, 1)
        overdispersion = fit_overdispersion(
            hours, counts, expected, min_dispersion, parameter_count=parameter_count
        )
    total = np.maximum(observed @ level_hours, 0) + min_dispersion / 2
    fitted = (exposure * profile.take(hours % WEEK_HOURS, axis=1)) @ level_hours
    variance = overdispersion.dispersion / total
    variance += overdispersion.daily_variance * compute_mean_variance(level_hours.sum() / 24)
    return CountBaseline(
        profile * (total / np.maximum(fitted, TINY))[:, None], variance, overdispersion
    )
