"""A period's actions, and the outcomes that are never seen, as text."""

import math
from collections.abc import Mapping

from monitor.report.period_text import TextTable, format_basis, format_name
from monitor.stats.nowcast.estimate import UnobservedMethod, UnobservedOutcomes
from monitor.stats.nowcast.unobserved import HOLDOUT_HALF_WIDTH
from monitor.stats.period import Period
from monitor.stats.period_intervals import compute_estimate_interval
from monitor.stats.period_money import compute_final_figure, has_amounts
from monitor.util import formatting
from monitor.util.times import DAY


def build_action_table(total: Period, periods: Mapping[str, Period]) -> TextTable:
    """Return one row for each action in `periods`, which partition `total`."""
    model, shows_amounts = total.model, has_amounts(total)

    def format_positives(period: Period) -> list[str]:
        if period.basis == "incomplete":
            return [formatting.UNDEFINED, "", format_basis(period)]
        share = period.compute_proportion("prevalence", period.best, model.positive_index)
        interval = compute_estimate_interval(period, "prevalence", model.positive_index)
        return [
            formatting.format_percent(share),
            formatting.format_interval(interval) if period.basis == "estimated" else "",
            format_basis(period),
        ]

    rows = [
        [
            format_name(action),
            formatting.format_count(period.predictions),
            formatting.format_percent(period.predictions / total.predictions),
            *([formatting.format_count(period.sums.total_amount)] * shows_amounts),
            *([formatting.format_count(compute_final_figure(period, "cost"))] * bool(model.cost)),
            *format_positives(period),
        ]
        for action, period in periods.items()
    ]
    money_headers = ["amount"] * shows_amounts + ["cost"] * bool(model.cost)
    headers = ["action", "items", "share", *money_headers, "positive", "95% interval", "basis"]
    return headers, rows


def describe_unobserved(period: Period) -> list[str]:
    """Return a paragraph for each stratum with outcomes that are never seen, naming the method."""
    return [_describe_outcomes(period, outcomes) for outcomes in period.unobserved]


def _describe_outcomes(period: Period, outcomes: UnobservedOutcomes) -> str:
    items, action = formatting.format_count(outcomes.items), outcomes.stratum.action
    share = formatting.format_percent(outcomes.positive_share)
    subject = f"items in {action}" if action else "items"
    if outcomes.method is UnobservedMethod.HOLDOUT:
        return (
            f"A weighted hold-out stands for the {items} {subject}, and puts {share} as positive."
        )
    if outcomes.score_range and not (action and outcomes.stratum.policy == "unobserved"):
        subject += (
            f" with a score of {outcomes.score_range[0]:.10g} to {outcomes.score_range[1]:.10g}"
        )
    return (
        f"The {items} {subject} never get a label. If positives get no rarer as the score rises, "
        f"{formatting.format_interval(outcomes.bounds)} of them are positive. The estimates use "
        f"{share}, from a calibration curve, and their intervals span the bounds. "
        f"{_describe_holdout(period, outcomes)}"
    ).strip()


def _describe_holdout(period: Period, outcomes: UnobservedOutcomes) -> str:
    """Return a sentence on the hold-out that would replace the bounds, unless they are as tight."""
    size, bounds = outcomes.holdout_size, outcomes.bounds
    if not size or not bounds or bounds.high - bounds.low <= 2 * HOLDOUT_HALF_WIDTH:
        return ""
    daily_items = formatting.format_count(outcomes.items * DAY / (period.end - period.start))
    # The half-width of a hold-out's interval falls with the square root of its size.
    halving_size = math.ceil(size * (4 * HOLDOUT_HALF_WIDTH / (bounds.high - bounds.low)) ** 2)
    halving = f", and one of {halving_size:,} would halve that range" if halving_size < size else ""
    return (
        f"A random hold-out of {size:,} such items, which come at {daily_items} a day, would "
        f"settle it to within {HOLDOUT_HALF_WIDTH * 100:g} points{halving}."
    )
