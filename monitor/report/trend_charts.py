"""Time-series charts: trends, and the distribution of label delays."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from monitor.report.chart import Axis, Chart, build_axis
from monitor.report.period_text import is_materially_estimated
from monitor.report.review import Review
from monitor.report.tables import get_arrival_title
from monitor.report.trend import Trend
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.intervals import Interval
from monitor.stats.period import Period
from monitor.stats.period_intervals import compute_total_interval
from monitor.stats.period_money import (
    compute_comparison_interval,
    compute_final_figure,
    compute_prediction_interval,
)
from monitor.stats.rates import PROPORTIONS
from monitor.util import formatting
from monitor.util.times import DAY, HOUR, WEEK

_MAX_CLASSES_DRAWN = 6
_AGE_TICKS = {1: "1 h", 6: "6 h", 24: "1 d", 72: "3 d", 168: "1 w", 672: "4 w", 2184: "13 w"}


class _TrendPoint(NamedTuple):
    """One point of a trend, plotted at the midpoint of its period."""

    period: Period
    value: float
    interval: Interval | None = None
    estimated: bool = False

    @property
    def time(self) -> float:
        return (self.period.start + self.period.end) / 2


def format_share_tick(proportion: float) -> str:
    return f"{proportion * 100:.6g}%"


def format_count_tick(value: float) -> str:
    """Format an axis value with the suffix k, M or B."""
    divisor, suffix = next(
        (scale, unit)
        for scale, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (0, ""))
        if abs(value) >= scale
    )
    return f"{value / (divisor or 1):.6g}{suffix}"


def build_trend_charts(trend: Trend, class_index: int | None = None) -> list[Chart]:
    """Return the trend charts that have data: rates, the error count and the volume.

    With more than two classes, `class_index` is drawn whatever its size, and comes first.
    """
    model = trend.periods[0].model
    if model.is_binary:
        names = ("precision", "recall", "fpr", "prevalence")
        charts = [
            _build_rate_chart(trend, name, None, formatting.get_rate_title(name)) for name in names
        ]
        charts.append(_build_total_chart(trend, "missed positives (FN)", "fn"))
    else:
        sizes = np.sum([period.matrix.sum(1) for period in trend.periods], axis=0)
        largest_classes = sorted(np.argsort(-sizes)[:_MAX_CLASSES_DRAWN].tolist())
        indexes = dict.fromkeys(
            largest_classes if class_index is None else [class_index, *largest_classes]
        )
        charts = [
            _build_rate_chart(trend, name, index, f"{title} {model.class_names[index]}")
            for name, title in (("recall", "recall of"), ("prevalence", "share of"))
            for index in indexes
        ]
        charts.append(_build_rate_chart(trend, "accuracy", None, "accuracy"))
        charts.append(
            _build_count_chart(
                trend, "mistakes", lambda period: period.best.sum() - np.trace(period.best)
            )
        )
    charts.append(build_volume_chart(trend))
    return [chart for chart in charts if chart]


def build_legend(trend: Trend, highlight_name: str) -> dict[str, str]:
    """Return the legend that the charts of `trend` share, by CSS class."""
    legend = {"spot main": "counted", "spot hollow": "estimated", "patch band": "95% interval"}
    legend |= {"baseline": "baseline"} if trend.baseline is not None else {}
    legend["patch week"] = highlight_name
    legend |= {f"stripe {alert.severity}": f"{alert.severity} alert" for alert in trend.alerts}
    return legend | ({"annotation": "annotation"} if trend.annotations else {})


def build_volume_chart(trend: Trend) -> Chart | None:
    return _build_count_chart(
        trend, "predictions", lambda period: period.predictions, needs_labels=False
    )


def build_alert_chart(trend: Trend, name: str, class_index: int | None) -> Chart | None:
    """Return the trend of the rate `name` that an alert reports, or None if it has no chart."""
    model, title = trend.periods[0].model, formatting.get_rate_title(name)
    if name == "flag_rate":
        index = model.positive_index if class_index is None else class_index
        samples = [
            _TrendPoint(period, period.sums.prediction_weights[index] / period.predictions)
            if period.predictions
            else None
            for period in trend.periods
        ]
        scale = build_axis([0, *_list_scale_values(samples)], format_share_tick, 1)
        title = title if model.is_binary else f"share predicted {model.class_names[index]}"
        return _build_time_chart(trend, title, samples, scale, formatting.format_percent)
    if name == "labels":
        return _build_count_chart(
            trend, "predictions with a label,", lambda period: period.matrix.sum(), False
        )
    if name in AMOUNT_RATES:
        return _build_amount_chart(trend, name)
    if name not in PROPORTIONS:
        return None
    suffix = "" if class_index is None else f" of {model.class_names[class_index]}"
    return _build_rate_chart(trend, name, class_index, title + suffix)


def build_cost_trend_chart(trend: Trend) -> Chart | None:
    return _build_total_chart(trend, "cost", "cost")


def build_amount_trend_charts(trend: Trend) -> list[Chart]:
    """Return the trends of recall by amount and of the loss rate, where they are defined."""
    charts = (_build_amount_chart(trend, name) for name in ("amount_recall", "loss_bps"))
    return [chart for chart in charts if chart]


def _build_amount_chart(trend: Trend, name: str) -> Chart | None:
    def build_sample(period: Period) -> _TrendPoint | None:
        value = compute_final_figure(period, name) if period.predictions else None
        if value is None:
            return None
        interval = compute_comparison_interval(period, name)
        return _TrendPoint(period, value, interval, is_materially_estimated(period))

    samples = list(map(build_sample, trend.periods))
    if not any(samples):
        return None
    format_tick = format_count_tick if name == "loss_bps" else format_share_tick
    scale = build_axis([0, 1, *_list_scale_values(samples)], format_tick)
    title = formatting.get_rate_title(name) + ", bps" * (name == "loss_bps")
    return _build_time_chart(
        trend, title, samples, scale, partial(formatting.format_rate_value, name)
    )


def _list_scale_values(samples: list[_TrendPoint | None]) -> list[float]:
    """Return the values, and the median upper bound; the highest would flatten the curve."""
    highs = [sample.interval.high for sample in samples if sample and sample.interval]
    return [*(sample.value for sample in samples if sample), float(np.median(highs or [0]))]


def _build_total_chart(trend: Trend, title: str, name: str) -> Chart | None:
    """Return the trend of "cost" or a cell count, with the prediction intervals of estimates."""
    return _build_count_chart(
        trend,
        title,
        lambda period: compute_final_figure(period, name) or 0.0,
        get_interval=lambda period: compute_prediction_interval(period, name),
    )


def _build_rate_chart(trend: Trend, name: str, positive: int | None, title: str) -> Chart | None:
    """Return the trend of the proportion `name` for class `positive`; None if always undefined."""

    def build_sample(period: Period) -> _TrendPoint | None:
        is_known = period.predictions and period.basis != "incomplete"
        value = period.compute_proportion(name, period.best, positive) if is_known else None
        if value is None:
            return None
        return _TrendPoint(
            period,
            value,
            compute_total_interval(period, name, positive),
            is_materially_estimated(period),
        )

    samples = list(map(build_sample, trend.periods))
    defined_samples = [sample for sample in samples if sample]
    if not defined_samples:
        return None
    baseline = (
        None
        if trend.baseline is None
        else trend.periods[0].compute_proportion(name, trend.baseline, positive)
    )
    # Pad the scale by the median interval width; the widest would flatten the curve.
    padding = float(
        np.median(
            [
                sample.interval.high - sample.interval.low
                for sample in defined_samples
                if sample.interval
            ]
            or [0]
        )
    )
    values = [sample.value for sample in defined_samples] + ([] if baseline is None else [baseline])
    scale = build_axis(
        [max(min(values) - padding, 0), min(max(values) + padding, 1)], format_share_tick, 1
    )
    return _build_time_chart(trend, title, samples, scale, formatting.format_percent, baseline)


def _build_count_chart(
    trend: Trend,
    title: str,
    get_value: Callable[[Period], float],
    needs_labels: bool = True,
    get_interval: Callable[[Period], Interval | None] | None = None,
) -> Chart | None:
    """Return the trend of a count per day or week; None if no step has a value."""
    step_seconds, (first_time, last_time) = trend.step_seconds, trend.extent

    def build_sample(period: Period) -> _TrendPoint | None:
        # Omit a partly covered step, whose count would appear as a drop.
        covered_end = period.end if period.start >= last_time else min(period.end, last_time)
        covered_seconds = covered_end - max(period.start, first_time)
        if covered_seconds < 0.9 * step_seconds or (
            needs_labels and period.predictions and period.basis == "incomplete"
        ):
            return None
        interval = get_interval(period) if get_interval and period.basis == "estimated" else None
        return _TrendPoint(
            period, get_value(period), interval, needs_labels and is_materially_estimated(period)
        )

    samples = list(map(build_sample, trend.periods))
    if not any(samples):
        return None
    scale = build_axis([0, 4, *_list_scale_values(samples)], format_count_tick)
    step_names = {HOUR: "an hour", DAY: "a day", WEEK: "a week"}
    title += " " + step_names.get(step_seconds, f"in {formatting.format_age(step_seconds)}")
    return _build_time_chart(trend, title, samples, scale, formatting.format_count)


def _build_time_chart(
    trend: Trend,
    title: str,
    samples: list[_TrendPoint | None],
    scale: Axis,
    format_value: Callable[[float], str],
    baseline: float | None = None,
) -> Chart:
    """Draw `samples` with their intervals, the baseline, alert ribbons and the highlight."""
    start, end, alerts = trend.start, trend.end, trend.alerts
    chart = Chart(formatting.capitalize_first(title), _build_time_axis(trend), scale)
    low, high = ([(time, y) for time in trend.highlight] for y in (scale.low, scale.high))
    chart.add_area("week", low, high)
    for note in trend.annotations:
        if note.end:
            chart.add_area(
                "annotation", *([(note.start, y), (note.end, y)] for y in (scale.low, scale.high))
            )
        else:
            chart.add_line("annotation", [(note.start, scale.low), (note.start, scale.high)])
    lanes = [
        entry
        for entry in ("info", "warning", "critical")
        if any(alert.severity == entry for alert in alerts)
    ]
    for alert in alerts:
        chart.add_ribbon(
            alert.severity, alert.onset, alert.ended_at or end, lanes.index(alert.severity)
        )
    for _, group in groupby(samples, key=lambda entry: bool(entry and entry.interval)):
        intervals = [(entry.time, entry.interval) for entry in group if entry and entry.interval]
        if len(intervals) == 1:
            chart.add_line("whisker", [(intervals[0][0], bound) for bound in intervals[0][1]])
        elif intervals:
            chart.add_area(
                "band",
                [(time, interval.low) for time, interval in intervals],
                [(time, interval.high) for time, interval in intervals],
            )
    if baseline is not None:
        chart.add_line("baseline", [(start, baseline), (end, baseline)])
    chart.add_line("main", [entry and (entry.time, entry.value) for entry in samples])
    defined_samples = [sample for sample in samples if sample]
    for css_class, estimated in (("main", False), ("hollow", True)):
        chart.add_dots(
            css_class,
            [(one.time, one.value) for one in defined_samples if one.estimated == estimated],
            radius=1.7 if len(samples) > 30 else 2.6,
        )
    chart.add_readings(
        [((one.time, one.value), _format_reading(one, format_value)) for one in defined_samples]
    )
    return chart


def _build_time_axis(trend: Trend) -> Axis:
    """Return an axis with at most six dates, among them the first day of the highlight."""
    days = math.ceil((trend.end - trend.start) / DAY / 5)
    tick_seconds = days * DAY if days <= 3 else WEEK * math.ceil(days / 7)
    anchor = trend.highlight[0] // DAY * DAY
    first_tick = anchor - (anchor - trend.start) // tick_seconds * tick_seconds
    ticks = range(first_tick, trend.end, tick_seconds)
    return Axis(trend.start, trend.end, {time: formatting.format_day(time) for time in ticks})


def _format_reading(sample: _TrendPoint, format_value: Callable[[float], str]) -> str:
    interval = f" ({' to '.join(map(format_value, sample.interval))})" if sample.interval else ""
    start, length_seconds = sample.period.start, sample.period.end - sample.period.start
    is_daily = start % DAY == 0 and length_seconds >= DAY
    when = formatting.format_day(start) if is_daily else formatting.format_datetime(start)
    prefix = "Week of " * (length_seconds > DAY)
    suffix = ", estimated" * sample.estimated
    return f"{prefix}{when}: {format_value(sample.value)}{interval}{suffix}"


def build_arrival_chart(review: Review) -> Chart:
    """Return the cumulative label delay curves. `review.arrivals` must not be empty."""
    arrivals = review.arrivals[:_MAX_CLASSES_DRAWN]
    ages = arrivals[0].ages
    max_age_hours = min(
        max(2 * max(arrival.get_quantile_hours(0.999) for arrival in arrivals), 24),
        max(int(ages[-1]), 6),
    )
    ticks = {math.log(age): label for age, label in _AGE_TICKS.items() if age <= max_age_hours}
    axes = Axis(0, math.log(max_age_hours), ticks), build_axis([0, 1], format_share_tick)
    chart = Chart("Labels in, by age", *axes, "Time since the prediction, on a log scale")
    for index, arrival in enumerate(arrivals):
        points = zip(ages, arrival.curve, strict=True)
        chart.add_line(
            f"c{index}",
            [(math.log(age), fraction) for age, fraction in points if 0 < age <= max_age_hours],
        )
        chart.legend[f"c{index}"] = get_arrival_title(review, arrival)

    def format_reading(index: int, age_hours: int) -> str:
        shares = ", ".join(formatting.format_percent(one.curve[index]) for one in arrivals)
        return f"{formatting.format_age(age_hours * HOUR)}: {shares}"

    chart.add_readings(
        [
            ((math.log(age), arrivals[0].curve[index]), format_reading(index, age))
            for index, age in enumerate(ages)
            if 0 < age <= max_age_hours
        ]
    )
    return chart
