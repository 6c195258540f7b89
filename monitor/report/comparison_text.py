"""The result of a champion-challenger comparison as text."""

from collections.abc import Callable
from functools import partial

from monitor.query.compare import get_reportable_differences
from monitor.report.period_text import AdverseText, TextTable, format_name
from monitor.stats.paired import Comparison, MetricDifference
from monitor.util import formatting


def build_comparison_table(comparison: Comparison) -> TextTable:
    """Return one row for each tested metric, with its difference, interval and p-value."""
    versions = map(format_name, (comparison.champion, comparison.challenger))
    headers = ["", *versions, "difference", "95% interval", "p", "challenger is"]
    return headers, list(map(_format_difference, get_reportable_differences(comparison)))


def describe_comparison(comparison: Comparison, by: str | None = None) -> str:
    """Return one sentence with the outcome. `by` names the only metric that decides it."""
    outcome = comparison.get_outcome(by)
    champion, challenger = map(format_name, (comparison.champion, comparison.challenger))
    if outcome == "undecided":
        return f"Too few labels are in to tell the challenger, {challenger}, from {champion}."
    verb = f"is {outcome} than" if outcome in ("better", "worse") else "cannot be told from"
    return (
        f"The challenger, {challenger}, {verb} {champion} on the "
        f"{formatting.format_count(comparison.period.predictions)} items that both scored; "
        f"they disagree on {formatting.format_count(comparison.disagreements)}."
    )


def _format_difference(difference: MetricDifference) -> list[str]:
    name = difference.name
    format_value: Callable[[float], str] = partial(formatting.format_rate_value, name)
    format_change: Callable[[float], str] = partial(formatting.format_rate_change, name)
    if name == "cost":
        format_value, format_change = formatting.format_count, formatting.format_count_change
    low, high = map(format_change, difference.interval)
    return [
        formatting.get_rate_title(difference.name),
        format_value(difference.champion),
        format_value(difference.challenger),
        format_change(difference.change),
        f"{low.partition(' ')[0]} to {high}",
        "<0.001" if difference.p_value < 0.001 else f"{difference.p_value:.3f}",
        AdverseText(difference.outcome) if difference.outcome == "worse" else difference.outcome,
    ]
