"""A classifier's precision and cost at another prevalence, with recall and FPR held constant."""

import math
from typing import NamedTuple

from monitor.config.cost import Cost
from monitor.stats.cost import compute_total_cost
from monitor.stats.intervals import Interval
from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.period_intervals import compute_total_interval
from monitor.stats.rates import (
    Cells,
    compute_rate,
    compute_ratio,
    nan_to_none,
    rescale_to_prevalence,
)
from monitor.util.errors import MonitorError


class PrevalenceScenario(NamedTuple):
    prevalence: float
    cells: Cells
    precision: float | None
    precision_interval: Interval | None  # propagated from the intervals of recall and FPR
    cost: float | None


class Classifier(NamedTuple):
    """A classifier's measured cells, with the intervals of its prevalence-independent rates."""

    cells: Cells
    recall_interval: Interval | None
    fpr_interval: Interval | None
    amounts: Cells | None = None  # None for user-supplied counts

    @classmethod
    def from_period(cls, period: Period) -> "Classifier":
        """Return the classifier measured by `period.best`."""
        positive = period.model.positive_index
        return cls(
            period.get_cells(period.best),
            compute_total_interval(period, "recall", positive),
            compute_total_interval(period, "fpr", positive),
            period.get_cells(estimate_amounts(period)),
        )

    def build_scenario(self, prevalence: float, cost: Cost | None = None) -> PrevalenceScenario:
        """Return the scenario at `prevalence`. Raises `MonitorError` unless both classes occur."""
        if not (self.cells.tp + self.cells.fn > 0 and self.cells.fp + self.cells.tn > 0):
            raise MonitorError("recall and FPR are needed, so both classes must have a count")
        cells = rescale_to_prevalence(self.cells, prevalence)
        return PrevalenceScenario(
            prevalence,
            cells,
            nan_to_none(compute_rate("precision", cells)),
            self._compute_precision_interval(prevalence),
            None if cost is None else self._compute_cost(cost, cells),
        )

    def _compute_cost(self, cost: Cost, cells: Cells) -> float | None:
        """Return the cost of `cells` at the measured mean amounts; None if those are needed but
        unknown.
        """
        if self.amounts is None and any(price.share for price in cost.prices):
            return None
        amounts = (
            amount * new_weight / old_weight if old_weight else 0.0
            for amount, old_weight, new_weight in zip(
                self.amounts or [0] * 4, self.cells, cells, strict=True
            )
        )
        return float(compute_total_cost(cost, cells, Cells(*amounts)))

    def _compute_precision_interval(self, prevalence: float) -> Interval | None:
        """Return the 95% interval of precision at `prevalence`, or None if it is undefined.

        The odds of precision are the prior odds times recall / FPR, whose log errors add in
        quadrature.
        """
        if self.recall_interval is None or self.fpr_interval is None:
            return None
        recall, fpr = compute_rate("recall", self.cells), compute_rate("fpr", self.cells)

        def compute_precision(tpr: float, false_positive_rate: float) -> float:
            true_positives = prevalence * tpr
            return float(
                compute_ratio(
                    true_positives, true_positives + (1 - prevalence) * false_positive_rate
                )
            )

        (recall_low, recall_high), (fpr_low, fpr_high) = self.recall_interval, self.fpr_interval
        if min(recall, fpr, recall_low, fpr_low) <= 0:
            low, high = (
                compute_precision(recall_low, fpr_high),
                compute_precision(recall_high, fpr_low),
            )
        else:
            lower_margin = math.hypot(math.log(recall / recall_low), math.log(fpr_high / fpr))
            upper_margin = math.hypot(math.log(recall_high / recall), math.log(fpr / fpr_low))
            low, high = (
                compute_precision(recall * math.exp(log_factor), fpr)
                for log_factor in (-lower_margin, upper_margin)
            )
        return None if math.isnan(low + high) else Interval(low, high)
