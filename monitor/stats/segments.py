"""Decomposes the change in a rate into each segment's rate effect and mix effect.

The overall rate is the sum over segments of share times rate, so the two effects sum exactly to its
change (Kitagawa's decomposition).
"""

import math
from collections.abc import Mapping
from enum import StrEnum
from statistics import NormalDist
from typing import NamedTuple

from monitor.stats import period_money
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.intervals import Z_95
from monitor.stats.period import Period
from monitor.stats.period_cost import estimate_amounts
from monitor.stats.period_intervals import compute_total_interval

MIN_MIX_EFFECT_SHARE = (
    0.25  # the fraction of the overall change above which a mix effect is reported
)


class SegmentFinding(StrEnum):
    """The classification of a segment's change. The values are public: `segments --json`."""

    NONE = ""
    NEW = "new"
    GONE = "gone"
    DEGRADED = "got worse"
    IMPROVED = "got better"
    CLASS_MIX_SHIFT = "class mix moved"
    TRAFFIC_SHIFT = "traffic moved"


class SegmentChange(NamedTuple):
    value: str
    before: Period | None  # None if the segment had no predictions in that period
    after: Period | None
    rate_effect: float  # rate effect: the contribution of the change in the segment's rate
    mix_effect: float  # mix effect: the contribution of the change in its traffic share
    finding: SegmentFinding


def get_final_rate(period: Period, name: str) -> float | None:
    """Return the rate `name`, by count or by amount, of the period's best matrix."""
    if name in AMOUNT_RATES:
        return period_money.compute_final_figure(period, name)
    return period.best_rates[name]


def compute_z_score(before: Period | None, after: Period | None, name: str) -> float:
    """Return the z-score of the change in the proportion `name`; 0 if either side is unknown."""
    if before is None or after is None or "incomplete" in (before.basis, after.basis):
        return 0.0
    old_rate, new_rate = get_final_rate(before, name), get_final_rate(after, name)
    compute_interval = (
        period_money.compute_comparison_interval if name in AMOUNT_RATES else compute_total_interval
    )
    old_interval, new_interval = compute_interval(before, name), compute_interval(after, name)
    if old_rate is None or new_rate is None or old_interval is None or new_interval is None:
        return 0.0
    # Newcombe's method: use the half of each interval that faces the other rate.
    margins = (
        (old_interval.high - old_rate, new_rate - new_interval.low)
        if new_rate > old_rate
        else (old_rate - old_interval.low, new_interval.high - new_rate)
    )
    return Z_95 * (new_rate - old_rate) / max(math.hypot(*margins), 1e-12)


def decompose_change(
    before: Mapping[str, Period], after: Mapping[str, Period], name: str
) -> list[SegmentChange]:
    """Return each segment's contribution to the change in the proportion `name`, largest first.

    `before` and `after` map segment values to their periods.
    """
    old, new = _compute_shares_and_rates(before, name), _compute_shares_and_rates(after, name)
    overall_rates = [
        sum(share * rate for share, rate in components.values()) for components in (old, new)
    ]
    values = sorted({*before, *after})
    # Bonferroni correction for the number of segment values.
    critical_z = NormalDist().inv_cdf(1 - 0.005 / max(len(values), 1))

    def decompose_change(value: str) -> SegmentChange:
        old_period, new_period = before.get(value), after.get(value)
        fallback = old.get(value) or new.get(value)
        if fallback is None or not old or not new:
            return SegmentChange(value, old_period, new_period, 0.0, 0.0, SegmentFinding.NONE)
        old_share, old_rate = old.get(value, (0.0, fallback[1]))
        new_share, new_rate = new.get(value, (0.0, fallback[1]))
        rate_effect = (old_share + new_share) / 2 * (new_rate - old_rate)
        mix_effect = (new_share - old_share) * (old_rate + new_rate - sum(overall_rates)) / 2
        finding = _classify_rate_change(old_period, new_period, critical_z)
        if not finding and abs(mix_effect) > max(
            abs(rate_effect), MIN_MIX_EFFECT_SHARE * abs(overall_rates[1] - overall_rates[0])
        ):
            has_shifted = _has_traffic_shifted(value, before, after, critical_z)
            finding = SegmentFinding.TRAFFIC_SHIFT if has_shifted else finding
        return SegmentChange(value, old_period, new_period, rate_effect, mix_effect, finding)

    def get_sort_key(change: SegmentChange) -> tuple[float, float]:
        return -abs(change.rate_effect + change.mix_effect), -(
            change.after.predictions if change.after else 0
        )

    return sorted(map(decompose_change, values), key=get_sort_key)


def _compute_shares_and_rates(
    periods: Mapping[str, Period], name: str
) -> dict[str, tuple[float, float]]:
    """Return, by segment value, its share of the proportion's denominator and its proportion."""
    scale = AMOUNT_RATES[name].scale if name in AMOUNT_RATES else 1.0

    def get_terms(period: Period) -> tuple[float, float]:
        if name not in AMOUNT_RATES:
            return period.get_proportion_terms(name, period.best)
        amounts, rate = period.get_cells(estimate_amounts(period)), AMOUNT_RATES[name]
        return getattr(amounts, rate.numerator), getattr(amounts, rate.remainder)

    counts = {value: get_terms(period) for value, period in periods.items()}
    total = sum(successes + failures for successes, failures in counts.values())
    return {
        value: (
            float((successes + failures) / total),
            float(scale * successes / (successes + failures)),
        )
        for value, (successes, failures) in counts.items()
        if successes + failures > 0
    }


def _classify_rate_change(
    before: Period | None, after: Period | None, critical_z: float
) -> SegmentFinding:
    """Classify a segment by recall and FPR, or by accuracy for more than two classes.

    Recall by amount counts too, if amounts are logged. Precision is not used, because it changes
    with the class mix.
    """
    if before is None or after is None:
        return SegmentFinding.NEW if after else SegmentFinding.GONE
    if not after.model.is_binary:
        improvement_z = [compute_z_score(before, after, "accuracy")]
    else:
        improvement_z = [
            compute_z_score(before, after, "recall"),
            -compute_z_score(before, after, "fpr"),
        ]
    if period_money.has_amounts(after):
        improvement_z.append(compute_z_score(before, after, "amount_recall"))
    if min(improvement_z) < -critical_z:
        return SegmentFinding.DEGRADED
    if max(improvement_z) > critical_z:
        return SegmentFinding.IMPROVED
    has_mix_shift = (
        after.model.is_binary and abs(compute_z_score(before, after, "prevalence")) > critical_z
    )
    return SegmentFinding.CLASS_MIX_SHIFT if has_mix_shift else SegmentFinding.NONE


def _has_traffic_shifted(
    value: str, before: Mapping[str, Period], after: Mapping[str, Period], critical_z: float
) -> bool:
    """Return whether the z-score of the change in the segment's share exceeds `critical_z`."""
    old_total, new_total = (
        sum(period.predictions for period in periods.values()) for periods in (before, after)
    )
    old_weight, new_weight = before[value].predictions, after[value].predictions
    pooled_share = (old_weight + new_weight) / (old_total + new_total)
    return abs(new_weight / new_total - old_weight / old_total) > critical_z * math.sqrt(
        pooled_share * (1 - pooled_share) * (1 / old_total + 1 / new_total)
    )
