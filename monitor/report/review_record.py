"""A review as JSON values. Each period is a record of `matrix --json`."""

from typing import Any

from monitor.query.matrix import MatrixRow, build_matrix_record
from monitor.report.conclusion import build_conclusion
from monitor.report.review import Review
from monitor.stats import calendar
from monitor.stats.period import Period
from monitor.util.times import format_time


def build_review_record(review: Review) -> dict[str, Any]:
    """Return the current state, the conclusion, and the periods, alerts and trend behind it."""

    def build_period_record(period: Period | None) -> dict[str, Any] | None:
        if period is None or not period.predictions or review.is_withheld:
            return None
        return build_matrix_record(MatrixRow(period, None))

    snapshot, conclusion = review.snapshot, build_conclusion(review)
    has_rates = review.week.predictions and not review.is_withheld
    reference = review.reference if has_rates else None
    return {
        "model": snapshot.model.name,
        "version": snapshot.version,
        "week": None if review.live else calendar.format_week(review.start),
        "start": format_time(review.start) if snapshot.extent else None,
        "end": format_time(review.end) if snapshot.extent else None,
        **review.current_state.to_json(),
        "conclusion": {
            "decision": conclusion.decision,
            "severity": conclusion.tone,
            "text": " ".join(conclusion.sentences),
        },
        "period": build_period_record(review.week),
        "week_before": build_period_record(review.previous_week),
        "baseline": reference
        and {
            "source": reference.source,
            "shares": reference.shares.tolist(),
            "period": build_period_record(reference.period),
        },
        "versions": {name: build_period_record(one) for name, one in review.versions.items()},
        "alerts": [alert.to_json() for alert in (*review.alerts, *review.later_alerts)],
        "annotations": [one.to_json() for one in review.trend.annotations] if has_rates else [],
        "trend": review.trend.to_json() if has_rates else [],
        "weeks": list(map(calendar.format_week, review.stored_weeks)),
    }
