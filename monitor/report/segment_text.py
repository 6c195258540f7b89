"""The breakdown of a change by segment as text."""

from monitor.query.segments import SegmentBreakdown
from monitor.report.period_text import AdverseText, TextTable, format_comparable_rate, format_name
from monitor.stats.period import Period
from monitor.stats.segments import SegmentChange, SegmentFinding
from monitor.util import formatting


def build_segment_table(breakdown: SegmentBreakdown) -> TextTable:
    """Return one row for each segment value, with its traffic share and rates in both periods."""

    def format_traffic_share(segment: Period | None, total: Period) -> str:
        return formatting.format_percent(
            segment.predictions / total.predictions if segment else None
        )

    def format_transition(before: str, after: str) -> str:
        return f"{before} \N{RIGHTWARDS ARROW} {after}" if breakdown.before.predictions else after

    def format_row(change: SegmentChange) -> list[str]:
        periods = change.before, change.after
        is_adverse = change.finding is SegmentFinding.DEGRADED
        return [
            format_name(change.value),
            AdverseText(change.finding) if is_adverse else change.finding.value,
            format_transition(
                *map(format_traffic_share, periods, (breakdown.before, breakdown.after))
            ),
            *(
                format_transition(
                    *(format_comparable_rate(period, name).marked_value for period in periods)
                )
                for name in breakdown.shown_rates
            ),
            formatting.format_rate_change(breakdown.rate, change.rate_effect),
            formatting.format_rate_change(breakdown.rate, change.mix_effect),
        ]

    rate_titles = map(formatting.get_rate_title, breakdown.shown_rates)
    headers = [breakdown.field, "finding", "traffic", *rate_titles, "own change", "traffic move"]
    return headers, list(map(format_row, breakdown.changes))


def describe_breakdown(breakdown: SegmentBreakdown) -> str:
    """Return which segments degraded, and the within- and between-segment parts of the change."""
    if not breakdown.before.predictions:
        return "There are no earlier predictions to compare with."
    changes = breakdown.changes
    rate_effect = formatting.format_rate_change(
        breakdown.rate, sum(change.rate_effect for change in changes)
    )
    mix_effect = formatting.format_rate_change(
        breakdown.rate, sum(change.mix_effect for change in changes)
    )
    degraded = [
        format_name(change.value) for change in changes if change.finding is SegmentFinding.DEGRADED
    ]
    subject = ", ".join(degraded) if len(degraded) <= 3 else f"{len(degraded)} of {len(changes)}"
    subject = subject or f"No {breakdown.field} clearly"
    return (
        f"{subject} got worse. The change in {formatting.get_rate_title(breakdown.rate)} "
        f"is {rate_effect} "
        f"within segments, and {mix_effect} from traffic moving between them."
    )
