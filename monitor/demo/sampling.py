"""Samples a time range of simulated items, with their predictions and future labels."""

import numpy as np
import polars as pl

from monitor.demo.classifier import draw_outputs
from monitor.demo.items import Floats, Ints, Mask
from monitor.demo.label_times import Decisions, LabelTimeSampler
from monitor.demo.population import Population, draw_population
from monitor.demo.simulation import SimulationConfig
from monitor.domain.records import LABEL_SCHEMA, build_prediction_schema
from monitor.util.times import MICROS_PER_SECOND

_LOG_AMOUNT_MEAN, _POSITIVE_LOG_AMOUNT_OFFSET = 3.6, 0.8


class RecordSampler:
    """Samples the records of one simulation, in consecutive time ranges."""

    def __init__(self, simulation: SimulationConfig) -> None:
        self._simulation = simulation
        self._action_names = pl.Series([one.name for one in simulation.labelling.actions] or [""])
        self._columns = [*build_prediction_schema(simulation.build_model()), "actual"]
        self._label_samplers = [LabelTimeSampler(route) for route in simulation.labelling.routes]

    def sample_records(self, start: int, end: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Sample the predictions in [start, end), with their `actual` class, and all their labels.

        `start` and `end` are seconds after the simulation's start.
        """
        simulation = self._simulation
        population = draw_population(simulation, start, end)
        items, actual = population.items, population.actual
        outputs, predicted, action_indexes = draw_outputs(population)
        flagged, positive = (
            classes == simulation.class_count - 1 for classes in (predicted, actual)
        )
        weight, is_observable = _draw_hold_out(population, flagged, action_indexes)
        if simulation.labelling.errors_only:
            is_observable &= predicted != actual
        decisions = Decisions(flagged, positive, action_indexes, is_observable)

        ids = generate_uuids(items.rng, len(items))
        timestamps = _convert_to_timestamps(simulation, items.elapsed_seconds)
        attributes = {"weight": weight, "amount": _draw_amounts(population, decisions)} | {
            f"segment_{i}": pl.Series(values).gather(items.segments[field])
            for i, (field, values) in enumerate(simulation.segments.items())
        }
        predictions = pl.concat(
            pl.DataFrame(
                {
                    "id": ids,
                    "ts": timestamps,
                    "version": output.names,
                    "predicted": output.predicted.astype(np.int8),
                    "score": output.score,
                    "action": self._action_names.gather(output.action_indexes),
                    **attributes,
                    "actual": actual.astype(np.int8),
                }
            ).filter(output.is_scored)
            for output in outputs
        )
        if simulation.class_count > 2:
            predictions = predictions.with_columns(score=pl.lit(None, pl.Float64))

        labels = []
        for sampler in self._label_samplers:
            label_times = sampler.draw_times(items, decisions)
            has_label = np.isfinite(label_times)
            columns = [
                ids.filter(has_label),
                _convert_to_timestamps(simulation, label_times[has_label]),
                np.full(has_label.sum(), simulation.feeds.index(sampler.route.feed), np.int8),
                actual[has_label],
            ]
            labels.append(pl.DataFrame(dict(zip(LABEL_SCHEMA, columns, strict=True)), LABEL_SCHEMA))
        return predictions.select(self._columns), pl.concat(labels)


def _draw_hold_out(
    population: Population, flagged: Mask, action_indexes: Ints
) -> tuple[Floats, Mask]:
    """Return each item's logged weight, and whether its outcome can be observed."""
    items, labelling = population.items, population.items.simulation.labelling
    if labelling.actions:
        is_unobserved = np.array(
            [action.unlabelled == "unobserved" for action in labelling.actions]
        )
        is_blocked = is_unobserved[action_indexes]
    else:
        is_blocked = flagged & bool(labelling.hold_out)
    for index, burst in enumerate(items.simulation.bursts):
        is_blocked |= burst.is_blocked & flagged & (population.burst_indexes == index)
    weight = np.ones(len(items))
    if share := labelling.hold_out:
        is_held_out = is_blocked & items.draw_bernoulli(share)
        is_blocked &= ~is_held_out
        weight[is_held_out], weight[is_blocked] = 1 / share, labelling.blocked_weight
    return weight, ~is_blocked


def _draw_amounts(population: Population, decisions: Decisions) -> Floats:
    """Return each item's amount, in whole cents. Positives are larger on average."""
    items, simulation = population.items, population.items.simulation
    if not simulation.has_amounts:
        return np.zeros(len(items))
    amounts = items.rng.lognormal(
        _LOG_AMOUNT_MEAN + _POSITIVE_LOG_AMOUNT_OFFSET * decisions.positive
    )
    if simulation.amount_tail_index:
        amounts *= 1 + items.rng.pareto(simulation.amount_tail_index, len(items))
    is_missed = decisions.positive & ~decisions.flagged
    amounts[is_missed] *= items.select_rows(is_missed).compute_change_factor("missed_amount")
    for index, burst in enumerate(simulation.bursts):
        amounts[population.burst_indexes == index] = burst.amount
    return amounts.round(2)


def _convert_to_timestamps(simulation: SimulationConfig, elapsed: Floats) -> Ints:
    """Convert elapsed seconds to epoch microseconds, truncated to Kafka's milliseconds."""
    return simulation.start * MICROS_PER_SECOND + (elapsed * 1000).astype(np.int64) * 1000


def generate_uuids(rng: np.random.Generator, count: int) -> pl.Series:
    """Return `count` random ids in UUID format."""
    digits = np.frombuffer(rng.bytes(18 * count).hex().encode(), np.uint8).reshape(count, 36).copy()
    digits[:, [8, 13, 18, 23]] = ord("-")
    return pl.Series(digits.view("S36").ravel(), dtype=pl.Binary).cast(pl.String)
