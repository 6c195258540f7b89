"""A threshold analysis as text."""

from monitor.query.thresholds import NamedOperatingPoint
from monitor.report.period_text import TextTable
from monitor.stats.thresholds import OperatingPoint, ThresholdAnalysis, get_bin_width
from monitor.util import formatting

_TABLE_RATES = ("precision", "recall", "fpr")


def build_threshold_table(
    analysis: ThresholdAnalysis, points: list[NamedOperatingPoint]
) -> TextTable:
    """Return one row per operating point, with its cost, rates and cells."""
    cost = analysis.period.model.cost

    def format_costs(role: str, point: OperatingPoint) -> list[str]:
        if analysis.advice_obstacle:
            return [formatting.format_count(point.cost)]
        saving = analysis.bound_saving(point) if role not in ("", "live") else None
        return [
            *map(formatting.format_count, (point.cost, analysis.compute_saving(point))),
            " to ".join(map(formatting.format_count, saving.interval)) if saving else "",
        ]

    rows = [
        [
            role,
            "as logged" if point.threshold is None else f"{point.threshold:.10g}",
            *(format_costs(role, point) if cost else ()),
            *(formatting.format_percent(point.compute_rate(name)) for name in _TABLE_RATES),
            *map(formatting.format_count, (*point.cells, point.flags_per_day)),
        ]
        for role, point in points
    ]
    cost_headers = (
        [f"cost {cost.currency}".strip(), "would have saved", "95% interval"] if cost else []
    )
    cost_headers = cost_headers[:1] if analysis.advice_obstacle else cost_headers
    rate_titles = map(formatting.get_rate_title, _TABLE_RATES)
    return [
        "",
        "threshold",
        *cost_headers,
        *rate_titles,
        "TP",
        "FP",
        "FN",
        "TN",
        "flags a day",
    ], rows


def build_calibration_table(analysis: ThresholdAnalysis) -> TextTable:
    """Return one row per score range, with its mean score and positive rate."""
    rows = [
        [
            f"{group.low:.10g} to {group.high:.10g}",
            formatting.format_count(group.items),
            f"{group.mean_score:.3g}",
            formatting.format_percent(group.positive_share),
        ]
        for group in analysis.histogram.calibration
    ]
    return ["scores", "items", "mean score", "positive"], rows


def describe_resolution(analysis: ThresholdAnalysis) -> str:
    """Return two sentences on the width of the score bins near the live threshold."""
    histogram = analysis.histogram
    bin_index = min(
        histogram.find_nearest_edge(analysis.live_threshold or 0.5)[0], len(histogram.low) - 1
    )
    width = get_bin_width(float(histogram.low[bin_index]))
    return (
        "The live row uses the decisions as they were made. Other thresholds are read at the edges "
        f"of fixed score bins, which are {width:.2g} wide around {histogram.low[bin_index]:.10g}."
    )


def describe_areas(analysis: ThresholdAnalysis) -> str:
    """Return a sentence with the ROC area, average precision and calibration error."""
    histogram = analysis.histogram
    if histogram.roc_area is None:
        return "Only one class is known, so there are no curves."
    sentence = (
        f"Area under the ROC curve {histogram.roc_area:.3f} (the bins blur it by at most "
        f"{histogram.roc_area_resolution:.2g}); average precision {histogram.average_precision:.3f}"
    )
    error = histogram.calibration_error
    return sentence + ("." if error is None else f"; calibration error {error:.3f}.")
