"""Samples the outputs of the simulated classifier: scores, predicted classes and actions."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit

from monitor.demo.items import Floats, Ints, Mask, SampledItems, compute_period_noise
from monitor.demo.labelling import SimulatedAction
from monitor.demo.population import Population
from monitor.demo.simulation import SimulatedVersion

_DEFAULT_THRESHOLD = 0.5
_SHARED_NOISE_PROBABILITY = 0.9  # the share of items with the same noise in every version
_RETRAINING_NOISE_SD = 0.03  # of the logits of recall and FPR, from one retraining to the next
_BURST_NOISE_SCALE = 0.15  # within a burst, on the logit scale of the scores
_MIN_RATE = 1e-9


class VersionOutput(NamedTuple):
    """The outputs of one version. Every array has one element per item."""

    names: pl.Series  # the logged version
    is_scored: Mask  # the items for which it logs a prediction
    predicted: Ints
    score: Floats
    action_indexes: Ints  # into the label process's `actions`; 0 if there are none


def draw_outputs(population: Population) -> tuple[list[VersionOutput], Ints, Ints]:
    """Return each version's outputs, then the predicted class and action of each decision."""
    items = population.items
    outputs, live_outputs = [], list[VersionOutput]()
    predicted = action_indexes = np.zeros(len(items), np.int64)
    for version in items.simulation.versions:
        output = _draw_version_output(population, version)
        outputs.append(output)
        if version.shadow:
            continue
        if version.traffic_share < 1:
            output.is_scored[:] &= items.draw_bernoulli(version.traffic_share)
            for earlier in live_outputs:
                earlier.is_scored[:] &= ~output.is_scored
        live_outputs.append(output)
        predicted = np.where(output.is_scored, output.predicted, predicted)
        action_indexes = np.where(output.is_scored, output.action_indexes, action_indexes)
    return outputs, predicted, action_indexes


def _draw_version_output(population: Population, version: SimulatedVersion) -> VersionOutput:
    items, actual = population.items, population.actual
    simulation = items.simulation
    positive_class = simulation.class_count - 1
    score = _draw_scores(population, version)
    threshold = np.full(len(items), _DEFAULT_THRESHOLD)
    is_random = (actual == positive_class) | items.draw_bernoulli(simulation.base_confusion_rate)
    unflagged_class = np.where(is_random, items.draw_categorical(np.ones(positive_class)), actual)
    changes = list(items.iter_changes(version.name))
    for change, strength in changes:
        if change.threshold is not None:
            threshold += (change.threshold - threshold) * strength
    predicted = np.where(score >= threshold, positive_class, unflagged_class)
    for change, strength in changes:
        if change.confusion:
            actual_class, predicted_class, share = change.confusion
            is_confused = (actual == actual_class) & items.draw_bernoulli(share * strength)
            predicted[is_confused] = predicted_class
    return VersionOutput(
        _build_version_names(items, version),
        (version.start <= items.elapsed_seconds) & (items.elapsed_seconds < version.end),
        predicted,
        score,
        _select_actions(simulation.labelling.actions, score, predicted == positive_class),
    )


def _draw_scores(population: Population, version: SimulatedVersion) -> Floats:
    """Return scores that reach 0.5 at exactly the version's current recall and FPR."""
    items, simulation = population.items, population.items.simulation
    recall = np.full(len(items), version.recall)
    is_detectable = population.actual == simulation.class_count - 1
    for change, strength in items.iter_changes(version.name):
        recall += change.recall * strength
        is_detectable &= ~items.draw_bernoulli(change.evasion_share * strength)
    fpr = version.fpr * items.compute_multiplier("fpr", version.name)
    flag_logit = logit(np.where(is_detectable, recall, fpr).clip(_MIN_RATE, 1 - _MIN_RATE))
    flag_logit += is_detectable * items.compute_daily_noise("recall")
    if simulation.retraining_interval:
        periods = _compute_retraining_periods(items)
        recall_noise, fpr_noise = (
            compute_period_noise(simulation.seed, f"{version.name}/{rate}", periods, np.ones(1))
            for rate in ("recall", "fpr")
        )
        flag_logit += _RETRAINING_NOISE_SD * np.where(is_detectable, recall_noise, fpr_noise)
    noise = np.where(
        items.draw_bernoulli(_SHARED_NOISE_PROBABILITY),
        population.score_noise,
        items.rng.logistic(size=len(items)),
    )
    if simulation.score_distribution == "skewed":
        margin = _skew_noise(noise, is_detectable) - _skew_noise(-flag_logit, is_detectable)
    else:
        margin = noise + flag_logit
    for index, burst in enumerate(simulation.bursts):
        in_burst = population.burst_indexes == index
        margin[in_burst] = logit(burst.score) + _BURST_NOISE_SCALE * noise[in_burst]
    score: Floats = expit(margin).round(6)
    if simulation.score_level_count:  # rounded down, so that no score crosses the threshold
        return np.floor(score * simulation.score_level_count) / simulation.score_level_count
    return score


def _skew_noise(noise: Floats, is_positive: Mask) -> Floats:
    """Stretch the upper tail of the positives' noise, and the lower tail of the negatives'."""
    return np.where(
        is_positive, noise + 1.5 * np.logaddexp(0, noise), noise - np.logaddexp(0, -noise)
    )


def _compute_retraining_periods(items: SampledItems) -> Ints:
    """Return the number of retrainings before each item."""
    return (items.elapsed_seconds / (items.simulation.retraining_interval or np.inf)).astype(int)


def _build_version_names(items: SampledItems, version: SimulatedVersion) -> pl.Series:
    """Return the version that each item logs: its name, then the retraining number if any."""
    if not items.simulation.retraining_interval:
        return pl.repeat(version.name, len(items), dtype=pl.String, eager=True)
    periods = _compute_retraining_periods(items)
    names = [f"{version.name}.{period:03}" for period in range(periods.max(initial=0) + 1)]
    return pl.Series(names).gather(periods)


def _select_actions(actions: tuple[SimulatedAction, ...], score: Floats, flagged: Mask) -> Ints:
    """Return each score's action index. `flagged` overrides the boundary between the classes."""
    if not actions:
        return np.zeros(score.size, np.int64)
    indexes = np.searchsorted([action.min_score for action in actions], score, "right") - 1
    first_flagged = sum(not action.flagged for action in actions)
    return np.where(flagged, indexes.clip(min=first_flagged), indexes.clip(max=first_flagged - 1))
