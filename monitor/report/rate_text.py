"""The sentence of a conclusion that quotes the week's rates, and the test for a worse week."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from monitor.report.money_text import is_change_in_misses_significant
from monitor.report.period_text import format_rate, format_total, is_materially_estimated
from monitor.report.review import MIN_LABELLED_POSITIVES, Review
from monitor.stats.attribution import Attribution, MetricAttribution
from monitor.stats.intervals import Z_95
from monitor.stats.period import Period
from monitor.stats.period_intervals import (
    compute_sample_size,
    compute_total_interval,
    is_small_sample,
)
from monitor.stats.rates import rank_confusions
from monitor.util import formatting

CAUSE_TITLES = {"traffic": "traffic", "mix": "class mix", "recall": "recall", "fpr": "FPR"}

_MIN_RECALL_DROP = 0.05
_MIN_FPR_RATIO = 1.5


class DegradedRate(NamedTuple):
    title: str
    reference_name: str
    sentence: str  # quotes both periods with their intervals; without a full stop


def find_degraded_rate(review: Review) -> DegradedRate | None:
    """Return a rate that is materially worse than the week before or the baseline.

    The 95% intervals must be disjoint. This covers the weeks that the alert evaluator cannot.
    """
    week, model = review.week, review.week.model
    references = {
        "the week before": review.previous_week,
        "the baseline": review.reference and review.reference.period,
    }
    candidates: list[tuple[str, int | None]] = [("recall", None), ("fpr", None)]
    if not model.is_binary:
        candidates = [("recall", index) for index in range(len(model.classes))]
    for (reference_name, reference), (name, index) in product(references.items(), candidates):
        if reference is None or "incomplete" in (week.basis, reference.basis):
            continue
        periods = week, reference
        new_rate, old_rate = (one.compute_proportion(name, one.best, index) for one in periods)
        new, old = (compute_total_interval(one, name, index) for one in periods)
        if new_rate is None or old_rate is None or new is None or old is None:
            continue
        if (
            new.low > old.high and new_rate > _MIN_FPR_RATIO * old_rate
            if name == "fpr"
            else new.high < old.low and new_rate < old_rate - _MIN_RECALL_DROP
        ):
            title = formatting.get_rate_title(name)
            title += "" if index is None else f" of {model.class_names[index]}"
            after, before = (format_rate(one, name, index).value_with_interval for one in periods)
            return DegradedRate(title, reference_name, f"It was {after}, against {before}")
    return None


def is_precision_change_noise(review: Review, change: MetricAttribution) -> bool:
    """Return whether the earlier precision lies in the week's 95% interval."""
    interval = compute_total_interval(review.week, "precision", review.attributed_class)
    return interval is not None and interval.low <= change.before <= interval.high


def is_miss_change_noise(review: Review, change: MetricAttribution) -> bool:
    """Return whether the change in FN is within its Poisson error and the week's estimate's."""
    week, index = review.week, review.attributed_class
    interval = week.basis == "estimated" and week.estimate.get_interval(
        lambda counts, _: np.asarray(week.get_cells(counts, index).fn)
    )
    low, high = interval or (change.after, change.after)
    estimate_margin = change.after - low if change.after > change.before else high - change.after
    margin = math.hypot(Z_95 * math.sqrt(change.before + change.after), estimate_margin)
    return abs(change.after - change.before) <= margin


def describe_rates(review: Review) -> str:
    """Return the week's rates against those of the reference period, without a full stop."""
    week, reference = review.week, review.before_change
    if week.basis == "incomplete":
        prediction_count = formatting.format_count(week.predictions)
        return f"The rates of these {prediction_count} predictions cannot be known: {week.note}"
    names = ["accuracy", "balanced_accuracy"]
    if week.model.is_binary:
        names = ["precision", "recall", "fpr"]
    current_rates = {name: value for name in names if (value := week.best_rates[name]) is not None}
    is_comparable = reference.basis != "incomplete" and not is_small_sample(reference, "accuracy")
    reference_rates = reference.best_rates if is_comparable else {}
    reference_phrase = (
        " the week before"
        if reference.start == review.previous_week.start
        else " before the change"
    )
    verb = " was about" if is_materially_estimated(week) else " was"
    clauses = []
    for name, value in current_rates.items():
        comparison = (
            f" ({formatting.format_percent(reference_rates[name])}{reference_phrase})"
            if reference_rates.get(name) is not None
            else ""
        )
        clauses.append(
            f"{formatting.get_rate_title(name)}{verb} "
            f"{formatting.format_percent(value)}{comparison}"
        )
        verb, reference_phrase = "", "" if comparison else reference_phrase
    joined_clauses = " and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
    small_sample_prefix = f"on only {formatting.format_count(week.matrix.sum())} labelled items, "
    prefix = (
        small_sample_prefix
        if compute_sample_size(week, "accuracy") < MIN_LABELLED_POSITIVES
        else ""
    )
    return formatting.capitalize_first(
        ("as reported, " if week.model.is_as_reported else "")
        + prefix
        + joined_clauses
        + _describe_misses(
            week, reference, review.attribute_change(reference) if is_comparable else None
        )
    )


def _describe_misses(week: Period, reference: Period, change: Attribution | None) -> str:
    """Return the clause on false negatives, or on the most confused pair of classes."""
    if not week.model.is_binary:
        pairs = [
            [week.model.class_names[index] for index in pair] for pair in rank_confusions(week.best)
        ]
        return "; the commonest mistake was {} taken for {}".format(*pairs[0]) if pairs else ""
    cells = week.get_cells(week.best)
    if not (cells.tp + cells.fn and cells.fp + cells.tn):
        return "; only one class occurred, so the other rates are undefined"
    if change:
        before, after, contributions = change.misses
        if is_change_in_misses_significant(reference, week):
            cause = CAUSE_TITLES[
                max(contributions, key=lambda factor: contributions[factor] * (after - before))
            ]
            change_phrase = (
                f"{'rose' if after > before else 'fell'} from {before:,.0f} to {after:,.0f}"
            )
            return f"; missed positives {change_phrase}, mostly due to {cause}"
    misses = format_total(week, "fn")
    if is_materially_estimated(week) and misses.interval:
        return f"; an estimated {misses.interval} positives got through"
    return f"; {cells.fn:,.0f} of {cells.tp + cells.fn:,.0f} positives got through"
