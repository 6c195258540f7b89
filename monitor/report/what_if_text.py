"""Prevalence scenarios as text."""

from monitor.config.cost import Cost
from monitor.query.what_if import NamedScenario
from monitor.report.period_text import TextTable
from monitor.stats.rates import compute_rate
from monitor.util import formatting


def build_scenario_table(scenarios: list[NamedScenario], cost: Cost | None) -> TextTable:
    """Return one row per scenario. Recall and FPR are shown only if they differ between rows."""
    rate_cells = [
        [
            formatting.format_percent(compute_rate(rate_name, scenario.cells))
            for rate_name in ("recall", "fpr")
        ]
        for _, scenario in scenarios
    ]
    rates_differ = any(row != rate_cells[0] for row in rate_cells)
    has_cost = any(scenario.cost is not None for _, scenario in scenarios)
    rows = [
        [
            name,
            *map(formatting.format_percent, (scenario.prevalence, scenario.precision)),
            formatting.format_interval(scenario.precision_interval),
            *rates * rates_differ,
            *map(
                formatting.format_count,
                (scenario.cells.fn, scenario.cells.fp, scenario.cells.tp + scenario.cells.fp),
            ),
            *([formatting.format_money(scenario.cost, cost.currency)] if cost and has_cost else []),
        ]
        for (name, scenario), rates in zip(scenarios, rate_cells, strict=True)
    ]
    headers = ["", "prevalence", "precision", "95% interval", *["recall", "FPR"] * rates_differ]
    return [*headers, "FN", "FP", "flags", *["cost"] * has_cost], rows
