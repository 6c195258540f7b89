"""Champion against challenger, on the items that both scored.

Only discordant items, on which the versions disagree, distinguish them. The difference in each
metric is decomposed into the gain and the loss that those items contribute, and the two sums are
tested by `poisson_difference`. For recall, FPR and accuracy on unweighted, fully labelled items,
that is McNemar's exact test.

A "joint" array has the shape [challenger's class, actual class, champion's class].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from monitor.stats.amount_rates import (
    AMOUNT_RATES,
    AmountMoments,
    compute_amount_rate,
    fit_amount_moments,
)
from monitor.stats.cost import compute_total_cost
from monitor.stats.imputation import ImputedGroups, impute_by_weighting, impute_groups
from monitor.stats.intervals import Interval
from monitor.stats.period import Period
from monitor.stats.period_intervals import is_small_sample
from monitor.stats.period_money import list_money_figures
from monitor.stats.poisson_difference import (
    SIGNIFICANCE_LEVEL,
    WeightedCount,
    compute_interval,
    compute_p_value,
)
from monitor.stats.rates import Cells, Matrix, Values, compute_rate_arrays, compute_ratio
from monitor.stats.sums import CellSums
from monitor.util.errors import MonitorError

ComparisonOutcome = Literal["better", "worse", "no different", "undecided"]

_LOWER_IS_BETTER = ("fpr", "loss_bps", "cost")
# Both versions share the denominator of these metrics, so its error cannot change their order.
_SHARED_DENOMINATOR_METRICS = ("recall", "fpr", "accuracy")
_RELATIVE_STEP = 1e-6  # of the finite differences


class MetricDifference(NamedTuple):
    """One metric for both versions, with the 95% interval of challenger minus champion."""

    name: str
    champion: float
    challenger: float
    interval: Interval
    p_value: float

    @property
    def change(self) -> float:
        return self.challenger - self.champion

    @property
    def outcome(self) -> ComparisonOutcome:
        """The challenger's result on this metric, at the 5% significance level."""
        if self.p_value >= SIGNIFICANCE_LEVEL:
            return "no different"
        return "better" if (self.change < 0) == (self.name in _LOWER_IS_BETTER) else "worse"


@dataclass(frozen=True)
class Comparison:
    """Paired tests of two versions on the items that both scored."""

    champion: str
    challenger: str
    period: Period  # the champion's counts on the shared items
    groups: CellSums  # those counts, grouped by the challenger's predicted class

    @cached_property
    def _joint_sums(self) -> ImputedGroups:
        """Joint weights and amounts, with unlabelled items imputed."""
        return (impute_groups if self.period.model.is_binary else impute_by_weighting)(
            self.period, self.groups
        )

    @property
    def disagreements(self) -> float:
        """The weight of the items on which the versions predict different classes."""
        prediction_weights = self.groups.prediction_weights
        return float(prediction_weights.sum() - np.trace(prediction_weights))

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that are compared for this model."""
        model = self.period.model
        names = ["recall", "fpr", "precision", "f1", "accuracy"]
        if not model.is_binary:
            names = ["accuracy", "balanced_accuracy", "macro_f1"]
        return names + list_money_figures(self.period)

    @cached_property
    def differences(self) -> dict[str, MetricDifference]:
        """The tests by metric name, for the metrics that are defined for both versions."""
        differences = [
            self._compare_cost() if name == "cost" else self._compare_rate(name)
            for name in self.metric_names
        ]
        return {
            difference.name: difference
            for difference in differences
            if not math.isnan(difference.change + difference.p_value)
        }

    @property
    def primary_metric(self) -> str:
        """The name of the primary metric, which decides a trade-off between error types."""
        model = self.period.model
        return "cost" if model.cost else "f1" if model.is_binary else "accuracy"

    def get_outcome(self, by: str | None = None) -> ComparisonOutcome:
        """Return the challenger's overall result, or its result on the metric `by`.

        If the primary metric shows no difference, the secondary metrics decide, unless they
        conflict. Raises `MonitorError` if `by` does not apply to the model.
        """
        if by and by not in self.metric_names:
            raise MonitorError(f"this model can be compared by {', '.join(self.metric_names)}")
        if self.period.basis == "incomplete" or (by and by not in self.differences):
            return "undecided"
        outcomes = {name: difference.outcome for name, difference in self.differences.items()}
        outcome = outcomes.get(by or self.primary_metric, "no different")
        if outcome == "no different" and not by:
            secondary_metrics = (
                ("recall", "fpr") if self.period.model.is_binary else ("balanced_accuracy",)
            )
            # A stricter level for secondary metrics keeps equal versions from failing by chance.
            secondary_outcomes = {
                difference.outcome
                for difference in self.differences.values()
                if difference.name in secondary_metrics and difference.p_value < 0.01
            }
            outcome = secondary_outcomes.pop() if len(secondary_outcomes) == 1 else outcome
        has_few_labels = is_small_sample(
            self.period, "recall" if self.period.model.is_binary else "accuracy"
        )
        awaits_labels = has_few_labels and self.period.basis != "counted"
        return "undecided" if outcome == "no different" and awaits_labels else outcome

    def _compare_rate(self, name: str) -> MetricDifference:
        """Test the difference in the rate `name`. Its fields are NaN if the rate is undefined."""

        is_by_amount, joint = name in AMOUNT_RATES, self._joint_sums

        def compute_rate(matrix: Matrix) -> Values:
            if is_by_amount:
                return compute_amount_rate(name, self.period.get_cells(matrix))
            return compute_rate_arrays(matrix, self.period.model.positive_index)[name]

        champion, challenger = _compute_marginals(joint.amount if is_by_amount else joint.weight)
        values = float(compute_rate(champion)), float(compute_rate(challenger))
        if math.isnan(sum(values)):
            return MetricDifference(name, *values, Interval(math.nan, math.nan), math.nan)
        # With the gradient averaged between the two matrices, the effects sum to the difference.
        nodes, node_weights = np.polynomial.legendre.leggauss(4)
        mean_gradient = np.average(
            [
                _compute_gradient(compute_rate, champion + (challenger - champion) * (node + 1) / 2)
                for node in nodes
            ],
            axis=0,
            weights=node_weights,
        )
        effects = _subtract_gradients(mean_gradient, mean_gradient)
        influence = _subtract_gradients(
            _compute_gradient(compute_rate, challenger), _compute_gradient(compute_rate, champion)
        )
        scale = 1.0
        if is_by_amount:
            (mean, moment_ratio), scale = self._amount_moments, AMOUNT_RATES[name].scale
            effects, influence = effects * mean, influence * mean * np.sqrt(moment_ratio)
        difference = self._test_difference(name, *values, effects, influence)
        low, high = difference.interval
        return difference._replace(interval=Interval(max(low, -scale), min(high, scale)))

    def _compare_cost(self) -> MetricDifference:
        """Test the difference in total cost. The model must have a `cost`."""
        cost, cells, filled = self.period.model.cost, self.period.get_cells, self._joint_sums
        assert cost is not None
        weights, amounts = _compute_marginals(filled.weight), _compute_marginals(filled.amount)
        champion_cost, challenger_cost = (
            float(compute_total_cost(cost, cells(weight), cells(amount)))
            for weight, amount in zip(weights, amounts, strict=True)
        )
        unit_cells, zero_cells = cells(_build_unit_matrices(len(weights[0]))), Cells(0, 0, 0, 0)
        fixed_prices = compute_total_cost(cost, unit_cells, zero_cells)
        amount_prices = compute_total_cost(cost, zero_cells, unit_cells)
        mean_amount, moment_ratio = self._amount_moments
        fixed_effects = _subtract_gradients(fixed_prices, fixed_prices)
        amount_effects = _subtract_gradients(amount_prices, amount_prices) * mean_amount
        effects = fixed_effects + amount_effects
        # The root mean square of one item's effect, which includes the variance of its amount.
        influence = np.copysign(
            np.hypot(effects, amount_effects * np.sqrt(moment_ratio - 1)), effects
        )
        return self._test_difference("cost", champion_cost, challenger_cost, effects, influence)

    @cached_property
    def _amount_moments(self) -> AmountMoments:
        """The moments of one item's amount in each joint cell, imputed items included."""
        moments, joint = fit_amount_moments(*self.groups.known), self._joint_sums
        mean = np.where(joint.weight > 0, compute_ratio(joint.amount, joint.weight), moments.mean)
        return moments._replace(mean=mean)

    def _test_difference(
        self,
        name: str,
        champion_value: float,
        challenger_value: float,
        effects: Matrix,
        influence: Matrix,
    ) -> MetricDifference:
        """Return the p-value and the 95% interval of `challenger_value - champion_value`.

        `effects` (joint) is the contribution of a unit weight to the difference, and is 0 where
        the versions agree. `influence` (joint) is the delta-method derivative, whose variance also
        covers the denominators. That variance and the imputation's reduce the effective counts.
        """
        weight, item_weights = self._joint_sums.weight, self._item_weights
        gain, loss = (self._sum_effects(np.maximum(sign * effects, 0)) for sign in (1, -1))
        discordant_variance = gain.variance + loss.variance
        delta_variance = max(
            float((influence**2 * weight * item_weights).sum()), discordant_variance
        )
        imputation_variance = self._compute_imputation_variance(influence)

        def inflate_counts(variance: float) -> tuple[WeightedCount, WeightedCount]:
            factor = (
                (variance + imputation_variance) / discordant_variance
                if discordant_variance
                else 1.0
            )
            return gain.inflate_variance(factor), loss.inflate_variance(factor)

        test_variance = (
            discordant_variance if name in _SHARED_DENOMINATOR_METRICS else delta_variance
        )
        p_value = compute_p_value(*inflate_counts(test_variance))
        low, high = compute_interval(*inflate_counts(delta_variance))
        change = challenger_value - champion_value
        if p_value < SIGNIFICANCE_LEVEL:  # the test has determined the sign
            low, high = (max(low, 0.0), high) if change > 0 else (low, min(high, 0.0))
        else:  # quadrature error must not exclude 0 where the test does not
            low, high = min(low, 0.0), max(high, 0.0)
        interval = Interval(min(low, change), max(high, change))
        return MetricDifference(name, champion_value, challenger_value, interval, p_value)

    def _sum_effects(self, effects: Matrix) -> WeightedCount:
        """Sum the non-negative `effects` (joint) over all items."""
        weight, event_weights = self._joint_sums.weight, effects * self._item_weights
        class_occurs = weight.sum((0, 2), keepdims=True) > 0
        return WeightedCount(
            float((effects * weight).sum()),
            float((effects * weight * event_weights).sum()),
            float((event_weights * class_occurs).max()),
        )

    @cached_property
    def _item_weights(self) -> Matrix:
        """The weight of one effective item in each joint cell.

        An empty cell takes the largest weight among the cells that share its actual class and one
        predicted class: under a hold-out, it may be empty only because its items are sampled.
        """
        known = self.groups.known
        observed = np.nan_to_num(compute_ratio(known.squares, known.weight))
        adjacent = np.maximum(observed.max(0, keepdims=True), observed.max(2, keepdims=True))
        fallback = np.where(adjacent > 0, adjacent, observed.max() or 1.0)
        return np.where(observed > 0, observed, fallback)

    def _compute_imputation_variance(self, influence: Matrix) -> float:
        """Return the variance that imputing unlabelled items adds, given `influence` (joint)."""
        known = self.groups.known.weight
        imputed = np.maximum(self._joint_sums.weight - known, 0)
        group_mean = 0.0
        if self.period.model.is_binary:  # an imputed item is taken from the group's other class
            group_mean = compute_ratio(
                (influence * imputed).sum(1, keepdims=True), imputed.sum(1, keepdims=True)
            )
        extrapolated = np.nan_to_num(compute_ratio(imputed**2, known))
        deviations = np.nan_to_num(influence - group_mean)
        return float((deviations**2 * (extrapolated + imputed) * self._item_weights).sum())


def _compute_marginals(joint: Matrix) -> tuple[Matrix, Matrix]:
    """Return the champion's and the challenger's confusion matrices, each [actual, predicted]."""
    return joint.sum(0), joint.sum(2).T


def _subtract_gradients(challenger: Matrix, champion: Matrix) -> Matrix:
    """Return the joint array of differences between two gradients, each [actual, predicted]."""
    return challenger.T[:, :, None] - champion


def _build_unit_matrices(class_count: int) -> Matrix:
    """Return an array whose element [i, j] is the matrix with a single 1 at [i, j]."""
    return np.eye(class_count**2).reshape((class_count,) * 4)


def _compute_gradient(metric: Callable[[Matrix], Values], matrix: Matrix) -> Matrix:
    """Return the derivative of `metric` by each cell of `matrix`, by forward differences.

    It is 0 in the row of a class that does not occur.
    """
    predicted_totals = np.where(matrix.sum(0) > 0, matrix.sum(0), np.inf)
    steps = _RELATIVE_STEP * np.minimum.outer(matrix.sum(1), predicted_totals)
    perturbed = metric(matrix + steps[:, :, None, None] * _build_unit_matrices(len(matrix)))
    return np.asarray(np.nan_to_num(compute_ratio(perturbed - metric(matrix), steps)))
