"""The money figures of a `Period`, which are the rates by amount and the cost, with 95% intervals.

A figure's `name` is a key of AMOUNT_RATES, "cost", or a field of `Cells` for the count that is
priced. With more than two classes, they are those of the positive class against the rest.
"""

import math

import numpy as np

from monitor.stats.amount_rates import (
    AMOUNT_RATES,
    compute_amount_rate,
    compute_share_interval,
    fit_amount_moments,
)
from monitor.stats.cost import compute_total_cost
from monitor.stats.intervals import Interval, combine_intervals
from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.poisson_difference import WeightedCount
from monitor.stats.rates import Cells, Matrix, Values, compute_ratio, nan_to_none


def has_amounts(period: Period) -> bool:
    """Return whether any prediction of the period has an amount other than 0."""
    return period.sums.total_amount > 0


def list_money_figures(period: Period) -> list[str]:
    """Return the names that apply: AMOUNT_RATES if amounts are logged, and "cost" if configured."""
    return [*(AMOUNT_RATES if has_amounts(period) else ()), *(["cost"] * bool(period.model.cost))]


def compute_known_figure(period: Period, name: str) -> float | None:
    """Return the figure `name` of the items whose class is known so far; None if undefined."""
    return nan_to_none(_compute_figure(period, name, *_get_known_sums(period, name)))


def compute_final_figure(period: Period, name: str) -> float | None:
    """Return the figure once every label has arrived; None if undefined or not estimable."""
    if period.basis == "incomplete":
        return None
    return nan_to_none(_compute_figure(period, name, period.best, estimate_amounts(period)))


def compute_prediction_interval(period: Period, name: str) -> Interval | None:
    """Return the prediction interval of `compute_final_figure`. It has no width if counted."""
    if (value := compute_final_figure(period, name)) is None:
        return None
    if period.basis == "counted":
        return Interval(value, value)
    # The estimate clips a figure that stays within [0, 1] to that range, so it gets no scale.
    scale = AMOUNT_RATES[name].scale if name in AMOUNT_RATES else 1.0
    bounds = period.estimate.get_interval(
        lambda counts, amounts: _compute_figure(period, name, counts, amounts) / scale
    )
    return None if bounds is None else Interval(scale * bounds[0], scale * bounds[1])


def compute_known_interval(period: Period, name: str) -> Interval | None:
    """Return the sampling interval of the rate `name` by amount, among the labels so far."""
    if compute_known_figure(period, name) is None:
        return None
    return _compute_sampling_interval(period, name, *_get_known_sums(period, name))


def compute_comparison_interval(period: Period, name: str) -> Interval | None:
    """Return the interval for comparing a rate by amount: sampling and estimation errors."""
    value = compute_final_figure(period, name)
    if value is None or (predicted := compute_prediction_interval(period, name)) is None:
        return None
    sampled = _compute_sampling_interval(period, name, period.best, estimate_amounts(period))
    return combine_intervals(value, predicted, sampled, AMOUNT_RATES[name].scale)


def _get_known_sums(period: Period, name: str) -> tuple[Matrix, Matrix]:
    """Return the counts and amounts of the labels so far, for the figure `name`.

    If unflagged negatives never get a label, the denominator of `loss_bps` includes the unflagged
    items that have not settled. Otherwise it would hold only the losses.
    """
    model, unlabelled = period.model, period.sums.unlabelled
    counts, amounts = period.matrix.copy(), period.sums.known.amount.copy()
    if name == "loss_bps":
        for index, policy in enumerate(model.policies):
            if index != model.positive_index and policy in ("negative", "correct"):
                counts[index, index] += unlabelled.weight[index]
                amounts[index, index] += unlabelled.amount[index]
    return counts, amounts


def _compute_figure(period: Period, name: str, counts: Matrix, amounts: Matrix) -> Values:
    """Return the figure of `counts` and `amounts`, each [..., actual, predicted]."""
    if name in AMOUNT_RATES:
        return compute_amount_rate(name, period.get_cells(amounts))
    if name in Cells._fields:
        return getattr(period.get_cells(counts), name)
    if (cost := period.model.cost) is None:
        return math.nan
    return compute_total_cost(cost, period.get_cells(counts), period.get_cells(amounts))


def _compute_sampling_interval(
    period: Period, name: str, counts: Matrix, amounts: Matrix
) -> Interval:
    """Return the sampling interval of a rate by amount. `counts` may include imputed items."""
    known = period.sums.known
    weight, weight_sq, amount, amount_sq, counts, amounts = (
        period.get_cells(matrix).to_matrix() for matrix in (*known, counts, amounts)
    )
    mean, moment_ratio = fit_amount_moments(weight, weight_sq, amount, amount_sq)
    item_weight = compute_ratio(weight_sq + np.maximum(counts - weight, 0), counts)
    column_weight = np.nan_to_num(compute_ratio(weight_sq.sum(0), weight.sum(0)), nan=1.0)
    item_weight = np.where(counts > 0, item_weight, column_weight)
    # The size-biased mean: the amount of the item that a unit of the cell's total belongs to.
    event = item_weight * mean * moment_ratio
    largest_event = item_weight * (mean * moment_ratio).max(1, keepdims=True)
    sums = np.stack([amounts, amounts * event, largest_event], axis=-1)
    cells = Cells(tp=sums[1, 1], fp=sums[0, 1], fn=sums[1, 0], tn=sums[0, 0])
    numerator, remainder, scale = AMOUNT_RATES[name]
    low, high = compute_share_interval(
        *(WeightedCount(*getattr(cells, cell).tolist()) for cell in (numerator, remainder))
    )
    return Interval(scale * low, scale * high)
