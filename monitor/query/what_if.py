"""Prevalence scenarios, from live counts or user-supplied counts."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from monitor.config.cost import Cost
from monitor.stats.intervals import compute_wilson_interval
from monitor.stats.period import Period
from monitor.stats.rates import Cells, compute_rate, nan_to_none
from monitor.stats.what_if import Classifier, PrevalenceScenario
from monitor.util import formatting
from monitor.util.errors import MonitorError
from monitor.util.formatting import round_weight

if TYPE_CHECKING:  # user-supplied counts need no database, so its imports are avoided
    from monitor.query.snapshot import CountsSnapshot

NamedScenario = tuple[str, PrevalenceScenario]

PREVALENCE_FACTORS = (
    0.25,
    0.5,
    2,
    4,
)  # multipliers of the positive odds, for the default scenarios


def read_live_period(snapshot: "CountsSnapshot", start: int | None, end: int | None) -> Period:
    """Return the requested period. Raises `MonitorError` if it is empty or cannot be estimated."""
    period = snapshot.summarize_period(*snapshot.get_estimable_days(start, end))
    if not period.predictions:
        raise MonitorError(
            f"there are no predictions in {formatting.format_span(period.start, period.end)}"
        )
    snapshot.require_labels(period)
    return period


def build_classifier(counts: Sequence[float]) -> Classifier:
    """Return the classifier with `counts` (TP, FP, FN, TN). Raises `MonitorError` if invalid."""
    if len(counts) != 4 or not all(0 <= count < math.inf for count in counts):
        raise MonitorError("give four counts, none below zero: TP FP FN TN")
    tp, fp, fn, tn = cells = Cells(*map(float, counts))
    if not (tp + fn and fp + tn):
        raise MonitorError("recall and FPR are needed, so both classes must have a count")
    return Classifier(
        cells,
        compute_wilson_interval(tp / (tp + fn), tp + fn),
        compute_wilson_interval(fp / (fp + tn), fp + tn),
    )


def build_scenarios(
    classifier: Classifier, prevalences: Sequence[float], cost: Cost | None, name: str = "as given"
) -> list[NamedScenario]:
    """Return the scenario at the measured prevalence, called `name`, then one per prevalence."""
    measured = compute_rate("prevalence", classifier.cells)
    prevalences = prevalences or [
        measured * factor / (measured * factor + 1 - measured) for factor in PREVALENCE_FACTORS
    ]
    alternatives = [
        (
            "fewer positives" if prevalence < measured else "more positives",
            classifier.build_scenario(prevalence, cost),
        )
        for prevalence in prevalences
    ]
    return [(name, classifier.build_scenario(measured, cost)), *alternatives]


def build_live_scenarios(
    period: Period, reference: Classifier | None = None, prevalences: Sequence[float] = ()
) -> list[NamedScenario]:
    """Return the live classifier's scenarios, or those of `reference` on the live traffic."""
    cost, live = period.model.cost, Classifier.from_period(period)
    live_scenarios = build_scenarios(live, prevalences, cost, "live")
    if reference is None:
        return live_scenarios
    scale = live.cells.total / reference.cells.total
    scaled = reference._replace(cells=Cells(*(cell * scale for cell in reference.cells)))
    as_given = reference.build_scenario(compute_rate("prevalence", reference.cells), cost)
    on_live = scaled.build_scenario(compute_rate("prevalence", live.cells), cost)
    return [("as given", as_given), ("on live traffic", on_live), live_scenarios[0]]


def build_scenario_record(name: str, scenario: PrevalenceScenario) -> dict[str, Any]:
    """Return the `what-if --json` record of one scenario."""
    low, high = scenario.precision_interval or (None, None)
    return {
        "scenario": name,
        "prevalence": float(scenario.prevalence),
        **{cell: round_weight(value) for cell, value in scenario.cells._asdict().items()},
        "precision": scenario.precision,
        "precision_low": low,
        "precision_high": high,
        **{name: nan_to_none(compute_rate(name, scenario.cells)) for name in ("recall", "fpr")},
        "cost": scenario.cost,
    }
