"""Cost, rates by amount and misses as text, with their uncertainty."""

import math

from monitor.report.period_text import (
    CELL_TITLES,
    TextTable,
    format_comparable_rate,
    format_total,
)
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.cost import compute_cell_costs
from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.period_money import compute_final_figure, compute_prediction_interval
from monitor.util import formatting

_MIN_RELATIVE_CHANGE = 0.2  # in the number of misses, for it to be reported


def build_amount_table(week: Period, previous_week: Period) -> TextTable:
    """Return each rate by amount in both periods, with its 95% interval."""
    rows = [
        [
            formatting.get_rate_title(name),
            *(
                format_comparable_rate(period, name, with_interval=True).value_with_interval
                for period in (week, previous_week)
            ),
        ]
        for name in AMOUNT_RATES
    ]
    return ["", "this week", "week before"], rows


def build_cost_table(week: Period, previous_week: Period) -> TextTable:
    """Return each cell's cost in both periods, and the total. The model needs a `cost`."""
    cost = week.model.cost
    assert cost is not None

    def format_column(period: Period) -> list[str]:
        if period.basis == "incomplete" or not period.predictions:
            return [formatting.UNDEFINED] * 5 + [""]
        costs_by_cell = compute_cell_costs(
            cost, period.get_cells(period.best), period.get_cells(estimate_amounts(period))
        )
        totals = map(formatting.format_count, (*costs_by_cell, sum(costs_by_cell)))
        return [*totals, format_total(period, "cost").interval]

    titles = [*CELL_TITLES.values(), "total", "95% interval"]
    rows = zip(titles, format_column(week), format_column(previous_week), strict=True)
    return [f"cost {cost.currency}".strip(), "this week", "week before"], [
        list(row) for row in rows if any(row[1:])
    ]


def describe_estimated_change(before: Period, after: Period, name: str) -> str:
    """Return a sentence if the change in "cost" or "fn" is within the estimates' error."""
    change = _measure_change(before, after, name)
    if change is None or not 0 < abs(change[0]) < change[1]:
        return ""
    subject = "cost" if name == "cost" else "misses"
    return (
        f"The difference in {subject} from the week before is within the error of the estimates, "
        f"so it shows no {'rise' if change[0] > 0 else 'saving' if name == 'cost' else 'fall'}."
    )


def is_change_in_misses_significant(before: Period, after: Period) -> bool:
    """Return whether FN changed by a fifth, and beyond its Poisson and estimation errors."""
    if (change := _measure_change(before, after, "fn")) is None:
        return False
    old, new = (period.get_cells(period.best).fn for period in (before, after))
    margin = math.hypot(2 * math.sqrt(old + new), change[1])
    return bool(abs(change[0]) > max(_MIN_RELATIVE_CHANGE * old, margin))


def _measure_change(before: Period, after: Period, name: str) -> tuple[float, float] | None:
    """Return the change in a figure, and the 95% margin of the estimates in its direction."""
    if not (before.predictions and after.predictions):
        return None
    old, new = (compute_final_figure(period, name) for period in (before, after))
    old_range, new_range = (compute_prediction_interval(period, name) for period in (before, after))
    if old is None or new is None or old_range is None or new_range is None:
        return None
    if new > old:
        return new - old, math.hypot(old_range.high - old, new - new_range.low)
    return new - old, math.hypot(old - old_range.low, new_range.high - new)
