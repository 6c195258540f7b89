"""Charts of the scores: by threshold, ROC, precision-recall and calibration."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from monitor.query.thresholds import NamedOperatingPoint
from monitor.report.chart import SQUARE_SIZE, Axis, Chart, Point, build_axis
from monitor.report.threshold_text import build_calibration_table
from monitor.report.trend_charts import format_count_tick, format_share_tick
from monitor.stats.rates import Matrix, compute_rate
from monitor.stats.thresholds import OperatingPoint, ThresholdAnalysis
from monitor.util.formatting import format_count, format_percent, get_rate_title

_PROPORTION_AXIS = build_axis([0, 1], format_share_tick)


def build_score_charts(
    analysis: ThresholdAnalysis, named_points: list[NamedOperatingPoint]
) -> list[Chart]:
    """Return the rate, ROC, precision-recall and calibration charts; none if a class is missing."""
    if analysis.histogram.roc_area is None:
        return []
    charts = [
        _build_rate_chart(analysis),
        _build_roc_chart(analysis, named_points),
        _build_precision_recall_chart(analysis, named_points),
    ]
    return [
        replace(chart, size=SQUARE_SIZE) for chart in (*charts, _build_calibration_chart(analysis))
    ]


def build_cost_chart(
    analysis: ThresholdAnalysis, named_points: list[NamedOperatingPoint]
) -> Chart | None:
    """Return the cost curve with its operating points; None without costs or both classes."""
    if analysis.costs is None or analysis.live.cost is None or analysis.histogram.roc_area is None:
        return None
    if analysis.advice_obstacle:  # the curve's minimum would read as advice
        return None
    axis = _build_threshold_axis(analysis)
    # Cap the scale: the cost of flagging everything would flatten the rest of the curve.
    min_cost, reference_cost = analysis.costs.min(), max(analysis.live.cost, analysis.costs[-1])
    scale = build_axis(
        [min(min_cost, 0), max(reference_cost + 0.05 * abs(reference_cost), 0)], format_count_tick
    )
    chart = Chart("Cost by threshold", axis, scale, "Threshold")
    chart.add_line(
        "main",
        [
            (index, cost) if cost <= scale.high else None
            for index, cost in _select_visible_points(axis, analysis.costs)
        ],
    )
    chart.add_readings(
        [
            (point, f"{_format_threshold(analysis, int(point[0]))}: cost {format_count(point[1])}")
            for point in _select_visible_points(axis, analysis.costs)
        ]
    )

    def locate_point(point: OperatingPoint) -> Point | None:
        if point.threshold is None or point.cost is None:
            return None
        return analysis.histogram.find_nearest_edge(point.threshold)[0], point.cost

    _mark_operating_points(chart, named_points, locate_point)
    return chart


def _build_threshold_axis(analysis: ThresholdAnalysis) -> Axis:
    """Return an axis of indexes into `histogram.thresholds`, which spreads out dense scores."""
    scores, cells = analysis.histogram.thresholds, analysis.histogram.cells
    recall, flag_rate = compute_rate("recall", cells), compute_rate("flag_rate", cells)
    live_indexes = (
        []
        if analysis.live_threshold is None
        else [analysis.histogram.find_nearest_edge(analysis.live_threshold)[0]]
    )
    low = min([max(int(np.argmax((recall < 0.995) | (flag_rate < 0.5))) - 1, 0), *live_indexes])
    high = max([int(np.argmax(recall <= 0.005)), low + 1, *live_indexes])
    ticks = {}
    for tick_range in np.array_split(np.arange(low, high + 1), 5):
        candidates = tick_range[
            len(tick_range) // 4 : len(tick_range) - len(tick_range) // 4
        ].tolist()
        if candidates:
            tick_index = min(
                candidates,
                key=lambda index: (
                    len(f"{scores[index]:.10g}".rstrip("0")),
                    abs(index - tick_range.mean()),
                ),
            )
            ticks[float(tick_index)] = f"{scores[tick_index]:.10g}"
    return Axis(low, high, ticks)


def _select_visible_points(axis: Axis, values: Matrix) -> list[Point]:
    """Return (index, value) for the indexes on `axis` whose value is not NaN."""
    return [
        (index, values[index])
        for index in range(int(axis.low), int(axis.high) + 1)
        if not math.isnan(values[index])
    ]


def _format_threshold(analysis: ThresholdAnalysis, index: int) -> str:
    return f"\N{GREATER-THAN OR EQUAL TO} {analysis.histogram.thresholds[index]:.6g}"


def _add_rate_readings(
    chart: Chart, analysis: ThresholdAnalysis, points: dict[int, Point], *names: str
) -> None:
    """Add the threshold and the rates `names` for each point, which is keyed by threshold index."""
    rates = {get_rate_title(name): compute_rate(name, analysis.histogram.cells) for name in names}

    def format_reading(index: int) -> str:
        texts = (f"{title} {format_percent(values[index])}" for title, values in rates.items())
        return f"{_format_threshold(analysis, index)}: {', '.join(texts)}"

    chart.add_readings([(point, format_reading(index)) for index, point in points.items()])


def _build_rate_chart(analysis: ThresholdAnalysis) -> Chart:
    axis = _build_threshold_axis(analysis)
    chart = Chart("Rates by threshold", axis, _PROPORTION_AXIS, "Threshold")
    for css_class, name in (("c0", "precision"), ("c1", "recall")):
        chart.add_line(
            css_class, _select_visible_points(axis, compute_rate(name, analysis.histogram.cells))
        )
        chart.legend[css_class] = name
    if analysis.live_threshold is not None:
        live_index = analysis.histogram.find_nearest_edge(analysis.live_threshold)[0]
        chart.add_line("baseline", [(live_index, 0), (live_index, 1)])
        chart.legend["baseline"] = "live"
    recalls = _select_visible_points(axis, compute_rate("recall", analysis.histogram.cells))
    points = {int(point[0]): point for point in recalls}
    _add_rate_readings(chart, analysis, points, "precision", "recall")
    return chart


def _mark_operating_points(
    chart: Chart,
    named_points: list[NamedOperatingPoint],
    locate_point: Callable[[OperatingPoint], Point | None],
) -> None:
    """Add a marker and a legend entry for each of the first three operating points."""
    for css_class, (role, point) in zip(("ink", "c1", "c2"), named_points, strict=False):
        if (position := locate_point(point)) is not None:
            chart.add_dots(css_class, [position], radius=4)
            chart.legend[f"spot {css_class}"] = role


def _build_roc_chart(analysis: ThresholdAnalysis, named_points: list[NamedOperatingPoint]) -> Chart:
    """Return the ROC chart, with a logarithmic FPR axis to resolve small rates."""
    fpr, recall = (compute_rate(name, analysis.histogram.cells) for name in ("fpr", "recall"))
    min_exponent = math.floor(
        math.log10(max(analysis.live.compute_rate("fpr") or 0, fpr[fpr > 0].min()) / 10)
    )
    axis = Axis(
        min_exponent,
        0,
        {
            power: format_share_tick(10.0**power)
            for power in range(0, min_exponent - 1, -(1 + -min_exponent // 5))
        },
    )

    def locate_point(false_positive_rate: float | None, true_positive_rate: float | None) -> Point:
        return math.log10(
            max(false_positive_rate or 0, 10.0**min_exponent)
        ), true_positive_rate or 0

    chart = Chart(
        f"ROC, area {analysis.histogram.roc_area:.3f}",
        axis,
        _PROPORTION_AXIS,
        "Recall against FPR, on a log scale",
    )
    visible_indexes = np.flatnonzero(fpr >= 10.0**min_exponent).tolist()
    points = {index: locate_point(fpr[index], recall[index]) for index in visible_indexes}
    chart.add_line("main", list(points.values()))
    _add_rate_readings(chart, analysis, points, "recall", "fpr")
    _mark_operating_points(
        chart,
        named_points,
        lambda point: locate_point(point.compute_rate("fpr"), point.compute_rate("recall")),
    )
    return chart


def _build_precision_recall_chart(
    analysis: ThresholdAnalysis, named_points: list[NamedOperatingPoint]
) -> Chart:
    recall, precision = (
        compute_rate(name, analysis.histogram.cells) for name in ("recall", "precision")
    )
    title = f"Precision-recall, area {analysis.histogram.average_precision:.3f}"
    chart = Chart(title, _PROPORTION_AXIS, _PROPORTION_AXIS, "Precision against recall")
    chart.add_line("main", [*zip(recall[:-1], precision[:-1], strict=True), (0, precision[-2])])
    defined_indexes = np.flatnonzero(~np.isnan(precision)).tolist()
    points = {index: (recall[index], precision[index]) for index in defined_indexes}
    _add_rate_readings(chart, analysis, points, "precision", "recall")
    _mark_operating_points(
        chart,
        named_points,
        lambda point: (point.compute_rate("recall") or 0, point.compute_rate("precision") or 0),
    )
    return chart


def _build_calibration_chart(analysis: ThresholdAnalysis) -> Chart:
    """Return the reliability diagram, with the diagonal if the scores are probabilities."""
    groups, are_probabilities = (
        analysis.histogram.calibration,
        analysis.histogram.has_probability_scores,
    )
    axis = build_axis(
        [0, 1] if are_probabilities else [group.mean_score for group in groups], "{:.6g}".format
    )
    chart = Chart("Calibration", axis, _PROPORTION_AXIS, "Share of positives against score")
    if are_probabilities:
        chart.add_line("baseline", [(0, 0), (1, 1)])
        chart.legend["baseline"] = "perfect"
    points = [(group.mean_score, group.positive_share) for group in groups]
    texts = [
        f"{scores}: {positive_rate} of {item_count}"
        for scores, item_count, _, positive_rate in build_calibration_table(analysis)[1]
    ]
    chart.add_line("main", points)
    chart.add_dots("main", points, radius=2.6)
    chart.add_readings(list(zip(points, texts, strict=True)))
    return chart
