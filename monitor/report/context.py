"""Converts a `Review` to the plain dictionaries, lists and strings that the templates render."""

from collections.abc import Sequence

from monitor.domain.alerts import Alert
from monitor.query import thresholds
from monitor.query.limits import read_limits
from monitor.report import (
    action_text,
    money_text,
    period_text,
    score_charts,
    tables,
    threshold_advice,
    threshold_text,
    trend_charts,
)
from monitor.report.alert_context import (
    TemplateData,
    convert_alert,
    convert_annotations,
    convert_state_reasons,
)
from monitor.report.chart import Chart
from monitor.report.chart_svg import render_svg
from monitor.report.comparison_text import build_comparison_table, describe_comparison
from monitor.report.conclusion import build_conclusion
from monitor.report.limit_text import describe_limit
from monitor.report.matrix_context import build_matrix_section
from monitor.report.model_state import StateReason
from monitor.report.navigation import build_navigation
from monitor.report.period_text import AdverseText, FormattedRate, TextTable, describe_basis
from monitor.report.rate_text import is_miss_change_noise, is_precision_change_noise
from monitor.report.reference import describe_reference
from monitor.report.review import Review
from monitor.report.segment_text import build_segment_table, describe_breakdown
from monitor.report.what_if_text import build_scenario_table
from monitor.stats import calendar
from monitor.stats.attribution import MetricAttribution
from monitor.stats.boundaries import tune_boundaries
from monitor.stats.period import Period
from monitor.stats.period_money import has_amounts
from monitor.util import formatting
from monitor.util.errors import MonitorError


def build_summary_context(review: Review) -> TemplateData:
    """Return the variables of short.md, which page.html also uses."""
    snapshot, week, conclusion = review.snapshot, review.week, build_conclusion(review)
    model, has_rates = snapshot.model, bool(week.predictions) and not review.is_withheld
    money = [
        period_text.format_comparable_rate(week, name, with_interval=True)
        for name in ("amount_recall", "loss_bps")
    ]
    money += [period_text.format_total(week, "cost")] if model.cost else []
    return {
        "model_name": model.name,
        "is_live": review.live,
        "has_history": snapshot.extent is not None,
        "has_rates": has_rates,
        "limits": [describe_limit(status) for status in read_limits(snapshot, review.end - 1)]
        if model.limits and has_rates
        else [],
        "state_name": review.state.foremost.name,
        "conditions": convert_state_reasons(conclusion.other_conditions, review.is_served),
        "current_conditions": convert_state_reasons(
            _list_later_conditions(review), review.is_served
        ),
        "foremost": convert_state_reasons([review.state.foremost], review.is_served)[0],
        "week_name": calendar.format_week(review.start) if snapshot.extent else "",
        "date_range": formatting.format_span(review.start, review.end) if snapshot.extent else "",
        "decision": conclusion.decision,
        "severity": conclusion.tone,
        "sentences": conclusion.sentences,
        "basis": describe_basis(week) if has_rates else "",
        "has_baseline": has_rates and review.baseline is not None,
        "tiles": list(map(_convert_tile, tables.build_headlines(review))) if has_rates else [],
        "money_figures": [_convert_rate(figure) for figure in money if figure.is_defined],
        "unobserved": action_text.describe_unobserved(week) if has_rates else [],
        "accepted_alerts": [
            alert for alert in _convert_alerts(review, review.alerts) if alert["acceptance"]
        ],
    }


def _list_later_conditions(review: Review) -> list[StateReason]:
    """Return what holds now and is not part of the week's state, unless the model is healthy."""
    shown = {(one.name, one.alert and one.alert.id) for one in review.state.conditions}
    return [
        one
        for one in review.current_state.conditions
        if one.name != "healthy" and (one.name, one.alert and one.alert.id) not in shown
    ]


def build_page_context(review: Review) -> TemplateData:
    """Return the variables that page.html needs in addition to `build_summary_context`."""
    snapshot, model = review.snapshot, review.snapshot.model
    context: TemplateData = {
        **build_navigation(review),
        "is_served": review.is_served,
        "open_alerts": _convert_alerts(review, review.open_alerts),
        "version": snapshot.version,
        "positive_class": model.class_names[model.positive_index],
        "attributed_class": model.class_names[review.attributed_class],
        "is_binary": model.is_binary,
        "as_of": formatting.format_datetime(snapshot.timeline.now),
        "small_sample_mark": period_text.SMALL_SAMPLE_MARK,
        "small_sample_note": period_text.SMALL_SAMPLE_NOTE,
    }
    if not review.week.predictions or review.is_withheld:
        return context
    return context | {
        "shadow_versions": snapshot.list_shadows(review.start, review.end),
        "status": _build_status_section(review),
        "attributions": _build_attribution_section(review),
        "trends": _build_trend_section(review),
        "labels": _build_label_section(review),
        "matrices": build_matrix_section(review.week),
        "rates": _build_rate_section(review.week),
        "thresholds": _build_threshold_section(review),
        "actions": convert_table(action_text.build_action_table(review.week, review.actions)),
        "amounts": _build_amount_section(review) if has_amounts(review.week) else None,
        "costs": _build_cost_section(review) if model.cost else None,
        "misses_note": money_text.describe_estimated_change(review.previous_week, review.week, "fn")
        if review.attributed_class == model.positive_index
        else "",
        "what_if": _build_what_if_section(review),
        "segments": _build_segment_section(review),
        "versions": _build_version_section(review) if len(review.versions) > 1 else None,
        "mistakes": None if review.is_served else convert_table(tables.build_mistake_table(review)),
    }


def _build_status_section(review: Review) -> TemplateData:
    status = review.status
    warning = status.early_warning if review.live else None
    is_degraded = any(alert.kind == "model_degraded" for alert in review.open_alerts)
    return {
        "baseline": describe_reference(review.reference),
        "scores_contradict_mix": warning is not None and not warning.fits,
        "implied_prevalence": formatting.format_percent(warning.prevalence)
        if warning and not is_degraded
        else "",
    }


def _build_attribution_section(review: Review) -> list[TemplateData]:
    """Return the attributions against the previous week and the baseline, where defined."""
    attributions = {
        "Against the week before": review.attribute_change(review.previous_week),
        "Against the baseline": review.baseline_attribution,
    }
    return [
        {
            "title": title,
            "precision": _convert_contributions(attribution.precision, is_rate=True)
            | {"is_noise": is_precision_change_noise(review, attribution.precision)},
            "misses": _convert_contributions(attribution.misses, is_rate=False)
            | {"is_noise": is_miss_change_noise(review, attribution.misses)},
            "precision_at_old_mix": formatting.format_percent(attribution.precision_at_old_mix),
        }
        for title, attribution in attributions.items()
        if attribution
    ]


def _build_trend_section(review: Review) -> TemplateData:
    trend, open_ids = review.trend, {alert.id for alert in review.open_alerts}
    alerts = [alert for alert in trend.alerts if alert.id not in open_ids]
    alerts.sort(key=lambda alert: alert.started_at, reverse=True)
    return {
        "charts": list(
            map(convert_chart, trend_charts.build_trend_charts(trend, review.focus_class))
        ),
        "legend": trend_charts.build_legend(
            trend, "these seven days" if review.live else "this week"
        ),
        "has_alerts": bool(trend.alerts),
        "other_alerts": _convert_alerts(review, alerts),
        "annotations": convert_annotations(trend.annotations),
    }


def _build_label_section(review: Review) -> TemplateData:
    has_delays = not all(arrival.is_immediate for arrival in review.arrivals)
    return {
        "revision_table": convert_table(tables.build_revision_table(review)),
        "interval_record": review.interval_record if has_delays else None,
        "has_recent_labels": bool(review.arrivals),
        "delay_chart": convert_chart(trend_charts.build_arrival_chart(review))
        if has_delays
        else None,
        "delay_table": convert_table(tables.build_arrival_table(review)),
    }


def _build_rate_section(week: Period) -> TemplateData | None:
    if week.basis == "incomplete":
        return None
    is_binary = week.model.is_binary
    class_tables = (
        []
        if is_binary
        else [period_text.build_class_table(week), period_text.build_confusion_table(week)]
    )
    return {
        "entries": list(
            map(_convert_rate, period_text.format_all_rates(week, 2 if is_binary else None))
        ),
        "class_tables": list(map(convert_table, class_tables)),
    }


def _build_threshold_section(review: Review) -> TemplateData:
    """Return the threshold table and charts, or the `error` that prevents them."""
    analysis = review.thresholds
    if isinstance(analysis, MonitorError):
        return {"error": str(analysis), "cost_chart": None}
    limits = thresholds.resolve_limits(review.snapshot.model)
    points = thresholds.select_operating_points(analysis, limits)
    boundaries = None
    if review.snapshot.model.actions and not analysis.advice_obstacle:
        plan = tune_boundaries(analysis, limits)
        boundaries = {
            "table": convert_table(threshold_advice.build_boundary_table(plan)),
            "summary": threshold_advice.describe_boundaries(analysis, plan),
        }
    return {
        "error": None,
        "advice_obstacle": analysis.advice_obstacle,
        "boundaries": boundaries,
        "period": _describe_period(analysis.period),
        "table": convert_table(threshold_text.build_threshold_table(analysis, points)),
        "charts": list(map(convert_chart, score_charts.build_score_charts(analysis, points))),
        "cost_chart": convert_chart(score_charts.build_cost_chart(analysis, points)),
        "resolution": threshold_text.describe_resolution(analysis),
        "areas": threshold_text.describe_areas(analysis),
    }


def _build_amount_section(review: Review) -> TemplateData:
    return {
        "table": convert_table(money_text.build_amount_table(review.week, review.previous_week)),
        "charts": list(map(convert_chart, trend_charts.build_amount_trend_charts(review.trend))),
    }


def _build_cost_section(review: Review) -> TemplateData:
    return {
        "table": convert_table(money_text.build_cost_table(review.week, review.previous_week)),
        "note": money_text.describe_estimated_change(review.previous_week, review.week, "cost"),
        "chart": convert_chart(trend_charts.build_cost_trend_chart(review.trend)),
    }


def _build_what_if_section(review: Review) -> TemplateData:
    if isinstance(review.what_if, MonitorError):
        return {"error": str(review.what_if)}
    return {
        "error": None,
        "period": _describe_period(review.estimable_period),
        "table": convert_table(build_scenario_table(review.what_if, review.snapshot.model.cost)),
    }


def _build_segment_section(review: Review) -> TemplateData:
    """Return one table per segment field, or the `error` that prevents them."""
    breakdowns = review.segments
    if isinstance(breakdowns, MonitorError):
        return {"error": str(breakdowns)}
    return {
        "error": None,
        "period": _describe_period(breakdowns[0].after),
        "reference_date_range": formatting.format_span(
            breakdowns[0].before.start, breakdowns[0].before.end
        ),
        "breakdowns": [
            {
                "field": breakdown.field,
                "summary": describe_breakdown(breakdown),
                "table": convert_table(build_segment_table(breakdown)),
            }
            for breakdown in breakdowns
        ],
    }


def _build_version_section(review: Review) -> TemplateData:
    section: TemplateData = {
        "table": convert_table(tables.build_version_table(review)),
        "error": None,
    }
    comparison = review.comparison
    if isinstance(comparison, MonitorError):
        return section | {"error": str(comparison)}
    return section | {
        "summary": describe_comparison(comparison),
        "period": _describe_period(comparison.period),
        "comparison_table": convert_table(build_comparison_table(comparison)),
    }


def _describe_period(period: Period) -> str:
    return f"{formatting.format_span(period.start, period.end)}; {describe_basis(period)}."


def _convert_rate(rate: FormattedRate) -> TemplateData:
    return {
        "title": rate.title,
        "value": rate.value,
        "marked_value": rate.marked_value,
        "interval": rate.interval,
        "is_small_sample": rate.is_small_sample,
        "is_defined": rate.is_defined,
    }


def _convert_tile(tile: tables.Headline) -> TemplateData:
    return {
        "current": _convert_rate(tile.reading),
        "previous": _convert_rate(tile.last),
        "description": tile.meaning,
        "baseline": tile.baseline,
    }


def _convert_contributions(change: MetricAttribution, is_rate: bool) -> TemplateData:
    """Return the bars of one attribution. `is_rate` means precision, where higher is better."""
    format_value = formatting.format_percent if is_rate else formatting.format_count
    return {
        "before": format_value(change.before),
        "after": format_value(change.after),
        "higher_is_better": is_rate,
        "bars": [
            {"title": bar.title, "text": bar.text, "length": bar.length}
            for bar in tables.build_cause_bars(change, is_rate)
        ],
    }


def convert_table(table: TextTable) -> TemplateData:
    headers, rows = table
    cells = [
        [{"text": cell, "is_adverse": isinstance(cell, AdverseText)} for cell in row]
        for row in rows
    ]
    return {"headers": headers, "rows": cells}


def convert_chart(chart: Chart | None) -> TemplateData | None:
    if chart is None:
        return None
    return {
        "title": chart.title,
        "svg": render_svg(chart),
        "caption": chart.note,
        "legend": chart.legend,
    }


def _convert_alerts(review: Review, alerts: Sequence[Alert]) -> list[TemplateData]:
    return [convert_alert(alert, review.annotations, review.is_served) for alert in alerts]
