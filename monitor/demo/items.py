"""The sampled items of one time range, and the rates that apply to each of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from monitor.demo.simulation import ScheduledChange, SimulationConfig
from monitor.util.times import DAY

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Standard deviations on the log or logit scale.
DAILY_NOISE_SD = {"volume": 0.02, "prevalence": 0.07, "recall": 0.06, "fpr": 0.04}
_AUTOREGRESSION_LAG_COUNT = 40  # the AR(1) noise is a moving average over this many days


@dataclass(frozen=True)
class SampledItems:
    """The items of one time range. Every array has one element per item."""

    simulation: SimulationConfig
    rng: np.random.Generator
    elapsed_seconds: Floats  # seconds after the simulation's start
    segments: dict[str, Ints]  # indexes into each field's values

    def __len__(self) -> int:
        return self.elapsed_seconds.size

    def select_rows(self, rows: Ints | Mask) -> "SampledItems":
        """Return a copy of the items at `rows`, which shares this random generator."""
        segments = {field: codes[rows] for field, codes in self.segments.items()}
        return SampledItems(self.simulation, self.rng, self.elapsed_seconds[rows], segments)

    def append_items(self, other: "SampledItems") -> "SampledItems":
        """Return these items followed by `other`."""
        segments = {
            field: np.append(codes, other.segments[field]) for field, codes in self.segments.items()
        }
        elapsed_seconds = np.append(self.elapsed_seconds, other.elapsed_seconds)
        return SampledItems(self.simulation, self.rng, elapsed_seconds, segments)

    def assign_segments(self, values: dict[str, str], rows: Mask | slice = slice(None)) -> None:
        """Set the segment `values`, by field, of the items at `rows`."""
        for field, value in values.items():
            self.segments[field][rows] = self.simulation.segments[field].index(value)

    def draw_bernoulli(self, probability: float | Floats) -> Mask:
        """Return a Bernoulli draw per item."""
        return self.rng.random(len(self)) < probability

    def draw_categorical(self, weights: Floats) -> Ints:
        """Return a categorical draw per item, with probabilities proportional to `weights`."""
        return self.rng.choice(weights.size, len(self), p=weights / weights.sum())

    def compute_strength(self, change: ScheduledChange) -> Floats:
        """Return the strength of `change`, from 0 to 1, at each item's time."""
        is_active = (change.start <= self.elapsed_seconds) & (self.elapsed_seconds < change.end)
        strength = np.minimum((self.elapsed_seconds - change.start + 1) / (change.ramp + 1), 1)
        return np.where(is_active, strength, 0.0)

    def iter_changes(self, version: str | None = None) -> Iterator[tuple[ScheduledChange, Floats]]:
        """Yield each active change, with its strength from 0 to 1 for each item."""
        for change in (*self.simulation.segment_effects, *self.simulation.changes):
            if version is not None and change.version not in (None, version):
                continue
            strength = self.compute_strength(change)
            for field, value in change.segment_values.items():
                strength *= self.segments[field] == self.simulation.segments[field].index(value)
            if strength.any():
                yield change, strength

    def compute_change_factor(self, name: str, version: str | None = None) -> Floats:
        """Return the per-item product of the factor `name` over the active changes."""
        factors = (
            1 + (getattr(change, name) - 1) * strength
            for change, strength in self.iter_changes(version)
        )
        return prod(factors, start=np.ones(len(self)))

    def compute_multiplier(self, rate: str, version: str | None = None) -> Floats:
        """Return the per-item multiplier of `rate`: changes, daily noise and random effects."""
        log_multiplier = self.compute_daily_noise(rate)
        for field, sd in self.simulation.segment_effect_sd.items():
            if rate != "volume":
                rng = np.random.default_rng([self.simulation.seed, *f"{field}/{rate}".encode()])
                effects = rng.normal(-(sd**2) / 2, sd, len(self.simulation.segments[field]))
                log_multiplier += effects[self.segments[field]]
        return np.exp(log_multiplier) * self.compute_change_factor(rate, version)

    def compute_daily_noise(self, rate: str) -> Floats:
        """Return the per-item daily noise of `rate`, on the log or logit scale."""
        simulation, correlation = self.simulation, self.simulation.daily_autocorrelation
        days = ((simulation.start + self.elapsed_seconds) / DAY).astype(np.int64)
        weights = correlation ** np.arange(
            _AUTOREGRESSION_LAG_COUNT if correlation else 1, dtype=float
        )
        noise = compute_period_noise(simulation.seed, rate, days, weights)
        return simulation.daily_noise_scale * DAILY_NOISE_SD[rate] * noise


def compute_period_noise(seed: int, name: str, periods: Ints, lag_weights: Floats) -> Floats:
    """Return standard normal noise that is constant within each of the integer `periods`.

    It is the moving average, with `lag_weights`, of innovations that depend only on `seed`, `name`
    and the period, so it is the same in every time range that is sampled.
    """
    if not periods.size:
        return np.zeros(0)
    first, last = int(periods.min()), int(periods.max())
    innovations = [
        _draw_innovation(seed, name, period)
        for period in range(first - lag_weights.size + 1, last + 1)
    ]
    by_period = np.convolve(innovations, lag_weights / np.linalg.norm(lag_weights), "valid")
    return by_period[periods - first]


@lru_cache(maxsize=1024)
def _draw_innovation(seed: int, name: str, period: int) -> float:
    return np.random.default_rng([seed, period, *name.encode()]).normal()


def compute_weekdays(epoch_seconds: Floats) -> Floats:
    """Return the UTC day of the week, with Monday as 0."""
    return (epoch_seconds // DAY + 3) % 7  # the epoch was a Thursday
