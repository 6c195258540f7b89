"""Samples the items of a time range: their arrival times, segments and actual classes."""

from math import prod
from typing import NamedTuple

import numpy as np

from monitor.demo.items import DAILY_NOISE_SD, Floats, Ints, SampledItems, compute_weekdays
from monitor.demo.simulation import PositiveClusters, SimulationConfig
from monitor.util.times import DAY, HOUR, WEEK

NO_BURST = -1

_DAILY_AMPLITUDE, _PEAK_HOUR, _WEEKEND_REDUCTION = 0.45, 16, 0.2
_CLUSTER_NOISE_SD = 0.2  # within a cluster, on the logit scale of the scores


class Population(NamedTuple):
    """Items with their latent attributes. Every array has one element per item."""

    items: SampledItems
    actual: Ints  # the class index
    score_noise: Floats  # standard logistic; the versions' scores share it
    burst_indexes: Ints  # into the simulation's `bursts`, or NO_BURST

    def append_population(self, other: "Population") -> "Population":
        """Return these items followed by those of `other`."""
        return Population(
            self.items.append_items(other.items),
            np.append(self.actual, other.actual),
            np.append(self.score_noise, other.score_noise),
            np.append(self.burst_indexes, other.burst_indexes),
        )


def draw_population(simulation: SimulationConfig, start: int, end: int) -> Population:
    """Sample the items in [start, end), in seconds after the simulation's start.

    They are not sorted by time, and a cluster that begins in the range may extend past `end`.
    """
    items = _draw_arrivals(simulation, start, end)
    prevalence = simulation.prevalence * items.compute_multiplier("prevalence")
    prevalence *= simulation.night_prevalence_ratio ** (-_compute_daily_cycle(items) / 2)
    if simulation.clusters:
        prevalence *= 1 - simulation.clusters.share
    actual = np.where(
        items.draw_bernoulli(prevalence),
        simulation.class_count - 1,
        items.draw_categorical(np.array(simulation.other_classes)),
    )
    population = Population(
        items, actual, items.rng.logistic(size=len(items)), np.full(len(items), NO_BURST)
    )
    if simulation.clusters:
        population = population.append_population(_draw_clusters(population, simulation.clusters))
    for index, burst in enumerate(simulation.bursts):
        if burst.start < end and start < burst.end:
            population = population.append_population(_draw_burst(items, index, start, end))
    return population


def _draw_arrivals(simulation: SimulationConfig, start: int, end: int) -> SampledItems:
    """Sample arrivals in [start, end) from a non-homogeneous Poisson process, by thinning."""
    rng = np.random.default_rng([simulation.seed, simulation.start + start])
    volume_factors = (
        max(change.volume, 1)
        for change in (*simulation.segment_effects, *simulation.changes)
        if change.start < end and start < change.end
    )
    peak = prod(volume_factors) * (1 + simulation.seasonality_scale * _DAILY_AMPLITUDE)
    peak *= np.exp(4 * simulation.daily_noise_scale * DAILY_NOISE_SD["volume"])
    daily_volume = simulation.daily_volume * (1 + simulation.weekly_growth) ** (start / WEEK)
    count = rng.poisson(peak * daily_volume * (end - start) / DAY)
    candidates = _draw_uniform_items(simulation, rng, start, end, count)

    is_weekend = compute_weekdays(simulation.start + candidates.elapsed_seconds) >= 5
    load = 1 + simulation.seasonality_scale * _DAILY_AMPLITUDE * _compute_daily_cycle(candidates)
    load *= 1 - simulation.seasonality_scale * _WEEKEND_REDUCTION * is_weekend
    items = candidates.select_rows(
        candidates.draw_bernoulli(load * candidates.compute_multiplier("volume") / peak)
    )
    for change in simulation.changes:
        if change.moved_share:
            is_moved = items.draw_bernoulli(change.moved_share * items.compute_strength(change))
            items.assign_segments(change.segment_values, is_moved)
    return items


def _draw_uniform_items(
    simulation: SimulationConfig, rng: np.random.Generator, start: float, end: float, count: int
) -> SampledItems:
    """Sample `count` items uniformly in [start, end), with Zipf-distributed segment values."""
    items = SampledItems(simulation, rng, np.sort(rng.uniform(start, end, count)), {})
    for field, values in simulation.segments.items():
        items.segments[field] = items.draw_categorical(1 / np.arange(1.0, len(values) + 1))
    return items


def _compute_daily_cycle(items: SampledItems) -> Floats:
    """Return a cosine of each item's time of day: 1 at the peak of the traffic, -1 at night."""
    epoch_seconds = items.simulation.start + items.elapsed_seconds
    return np.cos((epoch_seconds - _PEAK_HOUR * HOUR) * 2 * np.pi / DAY)


def _draw_clusters(population: Population, clusters: PositiveClusters) -> Population:
    """Sample the followers of the positives in `population` that begin a cluster."""
    items, rng = population.items, population.items.rng
    probability = clusters.share / (1 - clusters.share) / clusters.mean_size
    is_positive = population.actual == items.simulation.class_count - 1
    first_rows = np.flatnonzero(is_positive & items.draw_bernoulli(probability))
    rows = first_rows.repeat(rng.geometric(1 / clusters.mean_size, first_rows.size))
    followers = items.select_rows(rows)
    followers.elapsed_seconds[:] += rng.exponential(clusters.mean_offset_seconds, rows.size)
    score_noise = rng.normal(population.score_noise[rows], _CLUSTER_NOISE_SD)
    return Population(followers, population.actual[rows], score_noise, np.full(rows.size, NO_BURST))


def _draw_burst(items: SampledItems, index: int, start: float, end: float) -> Population:
    """Sample the items of the burst at `index` that fall in [start, end)."""
    simulation, rng = items.simulation, items.rng
    burst = simulation.bursts[index]
    start, end = max(start, burst.start), min(end, burst.end)
    expected_count = burst.size * simulation.daily_volume
    count = rng.poisson(expected_count * (end - start) / (burst.end - burst.start))
    burst_items = _draw_uniform_items(simulation, rng, start, end, count)
    burst_items.assign_segments(burst.segment)
    actual = np.full(count, simulation.class_count - 1 if burst.positive else 0)
    return Population(burst_items, actual, rng.logistic(size=count), np.full(count, index))
