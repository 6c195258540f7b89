"""Shapley attribution of a change in precision and in the FN count to four factors."""

from collections.abc import Callable
from itertools import product
from math import comb
from typing import NamedTuple

from monitor.stats.arrays import Floats

CAUSES = ("traffic", "mix", "recall", "fpr")


class Factors(NamedTuple):
    """A one-against-the-rest matrix as four independent factors; `traffic` is its total weight."""

    traffic: float
    mix: float  # prevalence
    recall: float
    fpr: float

    @classmethod
    def from_matrix(cls, matrix: Floats, positive: int) -> "Factors | None":
        """Return the factors of `matrix` [actual, predicted], or None unless both classes occur."""
        total, positives = float(matrix.sum()), float(matrix[positive].sum())
        if not 0 < positives < total:
            return None
        true_positives, flagged = (
            float(matrix[positive, positive]),
            float(matrix[:, positive].sum()),
        )
        fpr = (flagged - true_positives) / (total - positives)
        return cls(total, positives / total, true_positives / positives, fpr)

    @property
    def precision(self) -> float:
        """The precision, or 0 if nothing is flagged, so that every Shapley term is defined."""
        true_positive_share = self.mix * self.recall
        return (
            true_positive_share / (true_positive_share + (1 - self.mix) * self.fpr)
            if true_positive_share
            else 0.0
        )

    @property
    def misses(self) -> float:
        return self.traffic * self.mix * (1 - self.recall)


class MetricAttribution(NamedTuple):
    """A metric's value in two periods, and each factor's contribution to the change."""

    before: float
    after: float
    # By factor in CAUSES; they sum to `after - before`. The name is a key of `alerts --json`.
    parts: dict[str, float]


class Attribution(NamedTuple):
    precision: MetricAttribution
    misses: MetricAttribution
    precision_at_old_mix: float


def attribute_change(before: Floats, after: Floats, positive: int) -> Attribution | None:
    """Attribute the change between matrices [actual, predicted] of equally long periods.

    Returns None if either matrix lacks positives or negatives.
    """
    old, new = Factors.from_matrix(before, positive), Factors.from_matrix(after, positive)
    return None if old is None or new is None else attribute_factors(old, new)


def attribute_factors(old: Factors, new: Factors) -> Attribution:
    """Attribute the changes in precision and FN count from `old` to `new`."""
    return Attribution(
        _compute_shapley_values(lambda factors: factors.precision, old, new),
        _compute_shapley_values(lambda factors: factors.misses, old, new),
        new._replace(mix=old.mix).precision,
    )


def _compute_shapley_values(
    metric: Callable[[Factors], float], old: Factors, new: Factors
) -> MetricAttribution:
    """Return each factor's effect on `metric`, averaged over all orders of changing the factors."""
    values = {
        coalition: metric(
            Factors(*(pair[is_new] for is_new, *pair in zip(coalition, old, new, strict=True)))
        )
        for coalition in product((0, 1), repeat=len(CAUSES))
    }
    contributions = {
        cause: sum(
            (values[(*coalition[:index], 1, *coalition[index + 1 :])] - base_value)
            / (4 * comb(3, sum(coalition)))
            for coalition, base_value in values.items()
            if not coalition[index]
        )
        for index, cause in enumerate(CAUSES)
    }
    return MetricAttribution(metric(old), metric(new), contributions)
