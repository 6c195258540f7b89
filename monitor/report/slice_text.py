"""The result of the slice search as text."""

from monitor.query.explain import SliceReport
from monitor.report.period_text import TextTable
from monitor.stats.slices.conditions import format_slice
from monitor.stats.slices.explanation import Explanation, RateEstimate, SliceFigures
from monitor.stats.slices.records import get_slice_rate_title
from monitor.util import formatting

_SCOPE_SENTENCES = {
    "everywhere": "The change is everywhere: no slice stands out.",
    "nowhere": "There is no clear change, overall or in any slice.",
    "unknown": "It is not known yet: a period has too few predictions or labels.",
}
_CAUSES = {"rate": "own rate", "mix": "traffic"}
_NEARLY_COMPLETE = 0.95  # of the labels; above it, the output does not mention the rest


def describe_periods(report: SliceReport) -> list[str]:
    """Return the lines that name the periods, and what limits the search in them."""
    title = f"{report.model.name}, {formatting.format_span(*report.after)}"
    if not report.is_weakest and report.before[0] < report.before[1]:
        title += f", against {formatting.format_span(*report.before)}"
    lines = [title]
    if not report.is_from_join_log:
        lines.append(
            "The periods reach past the retention, so this is from daily counts: one field at a "
            "time, and only the values that have counts of their own."
        )
    if report.gap_onset is not None:
        onset = formatting.format_datetime(report.gap_onset)
        lines.append(f"Labels stopped at {onset}, so this uses only what was known then.")
    if report.has_missing_input:
        lines.append("A label gap or lost input affects these periods; missing labels hide errors.")
    return lines


def describe_explanation(report: SliceReport, explanation: Explanation) -> str:
    """Return the overall rate in both periods, and where it changed."""
    name, slice_count = explanation.rate.name, len(explanation.slices)
    estimates = [explanation.before] * (not report.is_weakest) + [explanation.after]
    values = " \N{RIGHTWARDS ARROW} ".join(_format_estimate(name, one) for one in estimates)
    title = formatting.capitalize_first(get_slice_rate_title(name))
    text = "Volume." if name == "volume" else f"{title}: {values}."
    if explanation.scope != "unknown" and explanation.completeness < _NEARLY_COMPLETE:
        share = formatting.format_percent(explanation.completeness)
        text += f" Estimated at equal label age, with {share} of the labels in."
    if slice_count:
        subject = "1 slice stands" if slice_count == 1 else f"{slice_count} slices stand"
        return f"{text} {subject} out."
    if report.is_weakest and explanation.scope != "unknown":
        return f"{text} No slice is clearly weaker than the rest."
    return f"{text} {_SCOPE_SENTENCES[explanation.scope]}"


def build_slice_table(report: SliceReport, explanation: Explanation) -> TextTable:
    """Return one row for each slice, without the columns that are empty throughout."""
    name, currency = explanation.rate.name, report.model.cost.currency if report.model.cost else ""

    def build_cells(found: SliceFigures) -> dict[str, str]:
        return {
            "slice": format_slice(found.conditions),
            "change in": _CAUSES.get(found.cause, ""),
            "predictions": formatting.format_count(found.prediction_weight),
            "before": _format_estimate(name, found.before),
            "after": _format_estimate(name, found.after),
            "share of change": "" if found.share is None else f"{found.share:.0%}",
            "at stake": formatting.format_money(found.amount, currency) if found.amount else "",
            "examples": ", ".join(report.example_ids[item] for item in found.example_items),
        }

    rows = list(map(build_cells, explanation.slices))
    headers = [header for header in (rows[0] if rows else ()) if any(row[header] for row in rows)]
    return headers, [[row[header] for header in headers] for row in rows]


def _format_estimate(name: str, estimate: RateEstimate | None) -> str:
    if estimate is None:
        return formatting.UNDEFINED
    value, low, high = (
        formatting.format_rate_value(name, x) for x in (estimate.value, *estimate.interval)
    )
    return f"{value} ({low} to {high})"
