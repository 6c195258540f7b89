"""The decision thresholds, derived from a model's `[verdict]` settings."""

from dataclasses import dataclass
from functools import cache
from math import exp, log1p, pi, sqrt
from statistics import NormalDist

import numpy as np

from monitor.config import Model
from monitor.stats.arrays import Flags, Floats, Ints

HOURS_PER_YEAR = 8_760
MAX_WINDOW_HOURS = 28 * 24
# Each signal is tested over the windows of these lengths that end at the evaluated hour.
WINDOW_HOURS = np.array(
    [1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 30, 36, 42, *range(48, 193, 12), 216, 240, 288, 336,
     420, 504, MAX_WINDOW_HOURS]
)  # fmt: skip

PAGE_SHARE = 0.5  # of `false_alarms_per_year`, for `model_degraded`; the other kinds share the rest
SHORT_WINDOW_SHARE = 0.2  # of a test's false alarms, for the windows shorter than a day
ISOLATION_TESTS_PER_YEAR = 72  # 12 harmless changes, each with 6 independent looks at its labels
Z_CORROBORATION = 2.0  # one-sided 97.7%, for a second source on a change that is established
Z_NON_INFERIORITY = 1.28  # one-sided 90%
MIN_DAILY_SHARE = 0.25  # of a day's expected count: the least excess in a window under a day
MODEL_ERROR = 0.2  # the relative error of a correction for a new threshold, segment mix or delay
_OVERSHOOT = 0.583  # Siegmund's correction for a boundary that is crossed in discrete steps


def compute_crossing_rate(critical_z: float, min_steps: float, max_steps: float) -> float:
    """Return the false alarms per step of a one-sided scan over window lengths in the given range.

    This is Siegmund and Venkatraman's approximation for the generalized likelihood ratio test.
    """

    def integrate(x: float) -> float:  # an antiderivative of x * exp(-decay * x)
        decay = 2 * _OVERSHOOT
        return -exp(-decay * x) * (decay * x + 1) / decay**2

    area = integrate(critical_z / sqrt(min_steps)) - integrate(critical_z / sqrt(max_steps))
    return critical_z * exp(-(critical_z**2) / 2) / sqrt(2 * pi) * area


@cache
def compute_critical_z(rate_per_step: float, min_steps: float, max_steps: float) -> float:
    """Invert `compute_crossing_rate`. The result is at least Z_CORROBORATION."""
    low, high = Z_CORROBORATION, 12.0
    for _ in range(40):
        middle = (low + high) / 2
        if compute_crossing_rate(middle, min_steps, max_steps) > rate_per_step:
            low = middle
        else:
            high = middle
    return high


@dataclass(frozen=True)
class Criteria:
    """What a change must reach to be reported."""

    alarms_per_year: float  # the false alarms allowed to one one-sided test
    isolation_z: float  # to reject one cause in favour of another, once a change is established
    min_effect: float  # `smallest_change`, as a log odds ratio
    min_volume_effect: float  # `smallest_volume_change`, as a log ratio

    @classmethod
    def from_model(cls, model: Model) -> "Criteria":
        settings = model.verdict
        pages_per_year = PAGE_SHARE * settings.false_alarms_per_year
        tail = min(pages_per_year / ISOLATION_TESTS_PER_YEAR, NormalDist().cdf(-Z_CORROBORATION))
        return cls(
            alarms_per_year=pages_per_year / len(model.classes),
            isolation_z=-NormalDist().inv_cdf(tail),
            min_effect=log1p(settings.smallest_change),
            min_volume_effect=log1p(settings.smallest_volume_change),
        )

    @property
    def critical_z(self) -> float:
        """For windows of a day or more that are tested every hour."""
        rate = (1 - SHORT_WINDOW_SHARE) * self.alarms_per_year / HOURS_PER_YEAR
        return compute_critical_z(rate, 24, MAX_WINDOW_HOURS)

    @property
    def short_window_z(self) -> float:
        """For windows shorter than a day."""
        return compute_critical_z(SHORT_WINDOW_SHARE * self.alarms_per_year / HOURS_PER_YEAR, 1, 24)

    @property
    def gross_effect(self) -> float:
        """A log ratio so large that neither the daily cycle nor a misfit can account for it."""
        return 4 * self.min_effect

    def get_critical_z(self, window_hours: Ints) -> Floats:
        return np.where(window_hours < 24, self.short_window_z, self.critical_z)

    def get_daily_critical_z(self, subject_count: int, min_days: int = 1) -> float:
        """For a test that is made once a day on each of `subject_count` segments or versions."""
        rate = SHORT_WINDOW_SHARE * self.alarms_per_year / 365 / subject_count
        return compute_critical_z(rate, min_days, MAX_WINDOW_HOURS / 24)


def is_material(excess: Floats, daily_count: Floats | float, window_hours: Ints) -> Flags:
    """Return whether a window spans a day, or its excess would show in a usual day's count.

    Rates follow the time of day, so a few unusual hours are significant and yet of no consequence.
    """
    return np.asarray((window_hours >= 24) | (np.abs(excess) > MIN_DAILY_SHARE * daily_count))
