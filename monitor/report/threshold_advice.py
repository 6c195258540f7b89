"""Advice on thresholds and on the boundaries between actions, or the reason for giving none."""

import math
from typing import NamedTuple

from monitor.report.period_text import TextTable
from monitor.report.review import MIN_LABELLED_POSITIVES, Review, count_labelled_positives
from monitor.stats.boundaries import BoundaryPlan, tune_boundaries
from monitor.stats.savings import Saving
from monitor.stats.thresholds import ThresholdAnalysis
from monitor.util import formatting
from monitor.util.errors import MonitorError

MIN_SAVING_SHARE = 0.05  # of the live cost; about the bias of an in-sample optimum


class ThresholdAdvice(NamedTuple):
    """Two clauses, of which at most one is set."""

    proposal: str | None = None
    reason_to_stay: str | None = None


def advise_threshold(review: Review) -> ThresholdAdvice:
    """Propose a change only if it saves MIN_SAVING_SHARE, and saves across its whole interval."""
    analysis, cost = review.thresholds, review.snapshot.model.cost
    if cost is None or isinstance(analysis, MonitorError):
        return ThresholdAdvice()
    if analysis.advice_obstacle:
        return ThresholdAdvice(None, f"no threshold is advised, as {analysis.advice_obstacle}")
    if count_labelled_positives(analysis.period) < MIN_LABELLED_POSITIVES:
        return ThresholdAdvice(None, "labels are too few to choose a threshold on")

    saving, change, volumes = None, "", ""
    plan = tune_boundaries(analysis, cost.limits) if analysis.period.model.actions else None
    if isinstance(plan, BoundaryPlan):
        saving, change, volumes = plan.saving, _describe_moves(plan), _describe_volumes(plan)
    elif plan and cost.limits.max_per_day:
        return ThresholdAdvice(None, f"no threshold is advised, as {plan}")
    elif best := analysis.find_optimum(cost.limits):
        saving, change = analysis.bound_saving(best), f"a threshold of {best.threshold:.10g}"
        flags = [formatting.format_count(point.flags_per_day) for point in (best, analysis.live)]
        volumes = f"{flags[0]} flags a day instead of {flags[1]}"
    if saving is None or saving.value <= MIN_SAVING_SHARE * abs(analysis.live.cost or 0):
        reason = f"the cheapest threshold would not save {MIN_SAVING_SHARE:.0%} of the cost"
        return ThresholdAdvice(None, reason)
    if not saving.is_certain:
        return ThresholdAdvice(
            None, f"{change} {_describe_uncertain_saving(saving, cost.currency)}"
        )
    days = analysis.period.start, analysis.period.end
    when = "" if days == (review.start, review.end) else f" in {formatting.format_span(*days)}"
    return ThresholdAdvice(
        f"{change} would have saved about {_format_saving(saving, cost.currency)}{when}, "
        f"with {volumes}"
    )


def build_boundary_table(plan: BoundaryPlan | str) -> TextTable:
    """Return one row for each action that has a lower boundary; none if `plan` is a reason."""
    rows = [
        [
            f"{boundary.lower} to {boundary.upper}",
            _format_score(boundary.live),
            _format_score(boundary.best) if boundary.is_tunable else "same prices",
            *(
                f"{formatting.format_count(volumes[boundary.upper])} {boundary.upper}"
                for volumes in (plan.live_volumes, plan.best_volumes)
            ),
        ]
        for boundary in plan.boundaries
    ] if isinstance(plan, BoundaryPlan) else []  # fmt: skip
    return ["boundary", "live", "cheapest", "a day, live", "a day, cheapest"], rows


def describe_boundaries(analysis: ThresholdAnalysis, plan: BoundaryPlan | str) -> str:
    """Return sentences on what the cheapest boundaries would save, and whether that is advice."""
    if isinstance(plan, str):
        return f"The boundaries between actions cannot be tuned: {plan}."
    currency = analysis.period.model.cost.currency if analysis.period.model.cost else ""
    saving = _format_saving(plan.saving, currency)
    if not plan.moved:
        text = "The live boundaries are the cheapest within the limits."
    elif not plan.is_live_feasible:
        text = (
            f"The live boundaries break a limit. The cheapest within it would have saved {saving}."
        )
    elif plan.saving.is_certain:
        text = f"Together, the cheapest boundaries would have saved {saving}."
    else:
        text = f"No move is advised: it {_describe_uncertain_saving(plan.saving, currency)}."
    if not all(boundary.is_tunable for boundary in plan.boundaries):
        text += " A boundary between equal prices stays; set cost.boundary_prices to tune it."
    return text


def _describe_moves(plan: BoundaryPlan) -> str:
    return " and ".join(
        f"{boundary.upper} from a score of {boundary.best:.10g}"
        if math.isfinite(boundary.best)
        else f"no {boundary.upper}"
        for boundary in plan.moved
    )


def _describe_volumes(plan: BoundaryPlan) -> str:
    return " and ".join(
        f"{formatting.format_count(volume)} items a day in {name} instead of "
        f"{formatting.format_count(plan.live_volumes[name])}"
        for name, volume in list(plan.best_volumes.items())[1:]
        if volume != plan.live_volumes[name]
    )


def _describe_uncertain_saving(saving: Saving, currency: str) -> str:
    loss, gain = -saving.interval.low, saving.interval.high
    cause = (
        "only a hold-out can tell" if saving.depends_on_unobserved else "labels are too few to tell"
    )
    return (
        f"could have saved {formatting.format_money(gain, currency)} or cost "
        f"{formatting.format_money(loss, currency)} more, and {cause}"
    )


def _format_saving(saving: Saving, currency: str) -> str:
    low, high = map(formatting.format_count, saving.interval)
    return f"{formatting.format_money(saving.value, currency)} ({low} to {high})"


def _format_score(score: float) -> str:
    return f"{score:.10g}" if math.isfinite(score) else "never"
