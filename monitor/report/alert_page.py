"""The page of one alert: the runbook's steps, charts around its onset, its evidence and slices."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.annotations import find_nearby_annotations
from monitor.query.snapshot import CountsSnapshot, round_up
from monitor.query.status import read_status
from monitor.report import links, trend_charts
from monitor.report.alert_context import convert_alert, convert_state_reasons
from monitor.report.chart import Chart
from monitor.report.context import convert_chart, convert_table
from monitor.report.model_state import ModelState
from monitor.report.period_text import TextTable
from monitor.report.reference import find_reference
from monitor.report.render import render_template
from monitor.report.trend import Trend, build_trend
from monitor.stats import calendar
from monitor.stats.slices.records import get_slice_rate_title
from monitor.util import formatting
from monitor.util.times import DAY, HOUR, WEEK

_MAX_SECONDS_AFTER_ONSET = 8 * WEEK
_CHART_RATES = {"label_gap": "labels", "label_delay_shift": "labels"}


def render_alert_page(snapshot: CountsSnapshot, alert: Alert, state: ModelState) -> str:
    """Return the HTML. `snapshot` has all versions, and `state` is the model's current one."""
    model, trend = snapshot.model, _build_alert_trend(snapshot, alert)
    data = convert_alert(alert, snapshot.reader.read_annotations())
    week_name = calendar.format_week(alert.started_at - 1)
    other_conditions = [
        one for one in state.conditions if not one.alert or one.alert.identity != alert.identity
    ]
    times = {"Onset": alert.onset, "Fired": alert.started_at, "Ended": alert.ended_at}
    facts = {name: formatting.format_datetime(at, year=True) for name, at in times.items() if at}
    reason = alert.figures.get("ended")
    return render_template(
        "alert.html",
        page_url=links.build_alert_url(model.name, alert.id),
        model_name=model.name,
        model_url=links.build_model_url(model.name),
        week_name=week_name,
        week_url=links.build_model_url(model.name, week_name),
        alert=data,
        scope=", ".join(filter(None, (alert.version, alert.subject))),
        facts=facts | ({"Reason": reason} if reason else {}) | {"Kind": alert.kind},
        other_conditions=convert_state_reasons(other_conditions, is_served=True),
        runbook=load_runbook()[alert.kind],
        legend=trend_charts.build_legend(trend, "since the onset"),
        charts=list(map(convert_chart, _build_charts(trend, alert))),
        chart_note=f"The chart is of all traffic, not only {alert.subject}." * bool(alert.subject),
        annotations=data["annotations"],
        figures=convert_table(_build_figure_table(alert)),
        slices=convert_table(_build_slice_table(alert)),
        has_segments=bool(model.segments),
    )


def build_alert_record(snapshot: CountsSnapshot, alert: Alert) -> dict[str, Any]:
    """Return the data of the page as JSON values."""
    annotations = find_nearby_annotations(snapshot.reader.read_annotations(), alert)
    return alert.to_json() | {
        "runbook": load_runbook()[alert.kind],
        "annotations": [annotation.to_json() for annotation in annotations],
        "trend": _build_alert_trend(snapshot, alert).to_json(),
    }


@cache
def load_runbook() -> dict[str, dict[str, list[str]]]:
    """Return the "steps" and "notes" of each alert kind, as generated from docs/runbook.md."""
    text = (files("monitor.report") / "templates/runbook.json").read_text("utf-8")
    return dict(json.loads(text))


def _build_alert_trend(snapshot: CountsSnapshot, alert: Alert) -> Trend:
    """Return the trend from before the onset to after the end; of a challenger, its own."""
    onset_day, now = calendar.floor_time(alert.onset, "day"), round_up(snapshot.timeline.now, HOUR)
    alert_end = max(min(alert.ended_at or now, alert.onset + _MAX_SECONDS_AFTER_ONSET), alert.onset)
    margin_seconds = round_up(max(alert_end - alert.onset, 3 * DAY), DAY)
    end = max(min(round_up(alert_end + margin_seconds // 2, DAY), now), onset_day + HOUR)
    reader = snapshot.reader
    alerts = reader.read_alerts()
    reference = find_reference(snapshot, read_status(reader), alerts, onset_day)
    is_challenger = alert.figures.get("tracking", {}).get("is_challenger")
    if is_challenger or alert.version in snapshot.list_shadows(alert.onset, alert.started_at + 1):
        snapshot = snapshot.select_version(alert.version)
    return build_trend(
        snapshot,
        (onset_day - 2 * margin_seconds, onset_day, end),
        (alert.onset, alert_end),
        alerts,
        reference and reference.shares,
    )


def _build_charts(trend: Trend, alert: Alert) -> list[Chart]:
    """Return the chart of the rate that the alert reports, followed by the other trends."""
    class_names, class_name = trend.periods[0].model.class_names, alert.figures.get("class")
    class_index = class_names.index(class_name) if class_name in class_names else None
    rate = _CHART_RATES.get(alert.kind) or alert.figures.get("rate", "")
    first = (
        trend_charts.build_volume_chart(trend)
        if alert.kind == AlertKind.VOLUME_SHIFT
        else trend_charts.build_alert_chart(trend, rate, class_index)
    )
    charts = filter(None, [first, *trend_charts.build_trend_charts(trend, class_index)])
    return list({chart.title: chart for chart in charts}.values())


def _build_figure_table(alert: Alert) -> TextTable:
    """Return each quoted rate: before the onset, when the alert fired, and as last measured."""
    current = alert.figures.get("current", {})

    def format_quote(quote: Mapping[str, Any] | None) -> str:
        if not quote or quote["after"] is None:
            return formatting.UNDEFINED
        value, low, high = (
            formatting.format_percent(quote[key]) for key in ("after", "low", "high")
        )
        return value if low == high else f"{value} ({low} to {high})"

    def format_title(key: str) -> str:
        name, _, class_name = key.partition(":")
        title = formatting.get_rate_title("flag_rate" if name == "decisions" else name)
        if name in ("decisions", "prevalence"):
            class_name = alert.figures.get("class", "")
        return formatting.capitalize_first(title) + f" of {class_name}" * bool(class_name)

    rows = [
        [format_title(key), formatting.format_percent(quote["before"]), format_quote(quote)]
        + [format_quote(current.get(key))] * bool(current)
        for key, quote in alert.figures.items()
        if isinstance(quote, dict) and {"before", "after", "low", "high"} <= quote.keys()
        if 0 <= (quote["before"] or 0) <= 1 and key != "volume"
    ]
    last_header = "now" if alert.ended_at is None else "at its end"
    return ["rate", "baseline", "when it fired"] + [last_header] * bool(current), rows


def _build_slice_table(alert: Alert) -> TextTable:
    """Return the slices that the evaluator stored with the alert, which it found fit to publish."""

    def format_row(record: Mapping[str, Any]) -> list[str]:
        rate = record["rate"]
        interval = [
            formatting.format_rate_value(rate, bound) for bound in record["after_interval"] or ()
        ]
        return [
            record["slice"],
            get_slice_rate_title(rate),
            formatting.format_rate_value(rate, record["before"]),
            formatting.format_rate_value(rate, record["after"])
            + f" ({' to '.join(interval)})" * bool(interval),
            formatting.UNDEFINED if record["share"] is None else f"{record['share']:.0%}",
            formatting.format_count(record["predictions"]),
        ]

    headers = ["slice", "rate", "before", "after", "share of change", "predictions"]
    return headers, list(map(format_row, alert.figures.get("slices", ())))
