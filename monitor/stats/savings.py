"""What other decisions would have saved, with a 95% interval.

Prices are arrays [class, 2, ...]: for negatives and positives, the fixed price and the share of the
amount.
"""

import math
from typing import NamedTuple

import numpy as np

from monitor.config.cost import Cost
from monitor.stats.arrays import Floats
from monitor.stats.intervals import Interval
from monitor.stats.period import Period
from monitor.stats.period_money import compute_final_figure, compute_prediction_interval
from monitor.stats.poisson_difference import WeightedCount, compute_interval
from monitor.stats.score_groups import ScoreGroups


class Saving(NamedTuple):
    """The live cost minus the cost of other decisions."""

    value: float
    interval: Interval
    depends_on_unobserved: bool  # the sign would be certain but for outcomes that are never seen

    @property
    def is_certain(self) -> bool:
        """Whether it is a saving across the whole interval."""
        return self.interval.low > 0


def get_prices(cost: Cost, is_flagged: bool, action: str = "") -> Floats:
    """Return the prices [class, 2] of a decision. `action` selects its `boundary_prices`."""
    tp, fp, fn, tn = cost.get_boundary_prices(action)
    return np.array(
        [(price.fixed, price.share) for price in ((fp, tp) if is_flagged else (tn, fn))]
    )


def compute_group_costs(groups: ScoreGroups, prices: Floats) -> Floats:
    """Return each group's cost at `prices` [class, 2, group or 1]."""
    return np.asarray((prices[:, 0] * groups.weight + prices[:, 1] * groups.amount).sum(0))


def compute_saving(period: Period, groups: ScoreGroups, price_cuts: Floats) -> Saving:
    """Return the saving of `price_cuts` [class, 2, group]: the live prices minus the new ones.

    Each group's total is known, so only its split between the classes is uncertain. The interval
    adds the sampling error of the rarer class and the error of the estimated misses in quadrature,
    and then the bounds of unobserved outcomes linearly.
    """
    value = float(compute_group_costs(groups, price_cuts).sum())
    is_moved = price_cuts.any((0, 1))
    if not is_moved.any():
        return Saving(0.0, Interval(0.0, 0.0), False)
    # The effect of one more positive, and one fewer negative, in each group.
    fixed_effect, amount_effect = price_cuts[1] - price_cuts[0]
    effect = fixed_effect + amount_effect * groups.mean_amount[1]

    low, point, high = groups.unobserved_positives
    observable = np.maximum(groups.weight - [groups.unobserved - point, point], 0)
    rarer = int(observable[:, is_moved].sum(1).argmin())
    amount_part = amount_effect * groups.mean_amount[rarer]
    event = (fixed_effect + amount_part) * (1 if rarer else -1)
    second_moment = event**2 + amount_part**2 * (groups.moment_ratio[rarer] - 1)
    event_weight = groups.label_weight[rarer] * np.nan_to_num(
        second_moment / np.where(event == 0, np.nan, abs(event))
    )
    is_sampled = observable.sum(0) > 1e-6

    def sum_events(sign: int) -> WeightedCount:
        is_counted = is_sampled & (sign * event > 0)
        totals, weights = (abs(event) * observable[rarer])[is_counted], event_weight[is_counted]
        total, variance = float(totals.sum()), float(totals @ weights)
        typical_weight = variance / total if total > 0 else float(weights.max(initial=0))
        return WeightedCount(total, variance, typical_weight)

    gain, loss = sum_events(1), sum_events(-1)
    sampling = np.array(compute_interval(gain, loss)) - (gain.total - loss.total)
    misses_effect = float((effect * observable[1])[~groups.is_flagged].sum())
    estimation = np.sort(misses_effect * _get_relative_error_of_misses(period))
    down, up = (math.hypot(*errors) for errors in zip(sampling, estimation, strict=True))
    bounds = np.sort(effect * np.array([low - point, high - point]), axis=0).sum(1)
    interval = Interval(float(value - down + bounds[0]), float(value + up + bounds[1]))
    return Saving(value, interval, value - down > 0 >= interval.low)


def _get_relative_error_of_misses(period: Period) -> Floats:
    """Return the ends of the prediction interval of FN, as relative changes."""
    misses, interval = compute_final_figure(period, "fn"), compute_prediction_interval(period, "fn")
    return np.array(interval) / misses - 1 if misses and interval else np.zeros(2)
