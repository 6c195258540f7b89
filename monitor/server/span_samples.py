"""Collects the samples of a model's rolling spans."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.query.actions import partition_by_action
from monitor.server import catalogue, money_samples
from monitor.server.catalogue import Metric, MetricSample
from monitor.server.limit_samples import build_limit_samples
from monitor.stats.nowcast.estimator import Estimator
from monitor.stats.period import Period, summarize_period
from monitor.stats.period_intervals import compute_estimate_interval
from monitor.stats.period_money import compute_known_figure
from monitor.stats.rates import Matrix, compute_rate
from monitor.stats.shadows import apply_counted_shares

Labels = tuple[str, ...]


def build_count_samples(
    evaluator: ModelEvaluator, span_seconds: Mapping[str, int]
) -> Iterator[MetricSample]:
    """Yield the observed counts, rates and cost of the spans that end now. Needs no estimate."""
    estimator = Estimator(evaluator.counts.history, evaluator.timeline)
    for labels, period in _summarize_spans(evaluator, estimator, span_seconds, "now"):
        yield from _collect_counts(labels, period)
        yield from _collect_rates(catalogue.FIGURES_SO_FAR, labels, period, period.matrix)
        if period.model.cost:
            yield (
                catalogue.COST_SO_FAR,
                (*labels, period.model.cost.currency),
                compute_known_figure(period, "cost"),
            )
    for labels, period in _summarize_spans(
        evaluator, estimator, span_seconds, "now", by_action=True
    ):
        yield from money_samples.collect_action_counts(labels, period)
    yield catalogue.AS_REPORTED, (evaluator.model.name,), evaluator.model.is_as_reported


def build_estimate_samples(
    evaluator: ModelEvaluator, span_seconds: Mapping[str, int]
) -> Iterator[MetricSample]:
    """Yield the estimates of the spans that end now, and all samples of the settled spans."""
    estimator = Estimator(evaluator.counts.history, evaluator.timeline)
    for labels, period in _summarize_spans(evaluator, estimator, span_seconds, "now"):
        yield from _collect_estimates(labels, period)
    for labels, period in _summarize_spans(evaluator, estimator, span_seconds, "settled"):
        yield from _collect_counts(labels, period)
        yield from _collect_estimates(labels, period)
    for ending in ("now", "settled"):
        for labels, period in _summarize_spans(
            evaluator, estimator, span_seconds, ending, by_action=True
        ):
            if ending == "settled":
                yield from money_samples.collect_action_counts(labels, period)
            yield from money_samples.collect_action_estimates(labels, period)
    yield from build_limit_samples(evaluator, estimator)
    evaluator.counts.calibration = estimator.calibration
    record = estimator.calibration.record
    yield catalogue.INTERVALS_CHECKED, (evaluator.model.name,), record.interval_count
    yield catalogue.INTERVALS_HELD, (evaluator.model.name,), record.held_count


def _summarize_spans(
    evaluator: ModelEvaluator,
    estimator: Estimator,
    span_seconds: Mapping[str, int],
    ending: str,
    by_action: bool = False,
) -> Iterator[tuple[Labels, Period]]:
    """Yield the (model, version, span, ending) labels and the period of each version and span.

    `ending` is "now" for the end of the open window, or "settled" for the end of the newest settled
    window. With `by_action`, yield (model, span, ending, action) and each action's period instead.
    """
    model, timeline = evaluator.model, evaluator.timeline
    open_window_end = (timeline.now // model.window + 1) * model.window
    end = open_window_end if ending == "now" else timeline.get_settled_boundary(model)
    if by_action and not model.actions:
        return
    starts = evaluator.counts.cells["start"].to_numpy()
    cells_in_range = evaluator.counts.cells[
        np.flatnonzero((end - max(span_seconds.values()) <= starts) & (starts < end))
    ]
    total_cells = apply_counted_shares(cells_in_range, evaluator.counts.compute_counted_shares())
    groups = (
        (([action], rows) for action, rows in partition_by_action(model, total_cells).items())
        if by_action
        else _group_by_version(cells_in_range, total_cells)
    )
    for names, cells in groups:
        for span, seconds in span_seconds.items():
            period = summarize_period(model, cells, timeline, estimator, end - seconds, end)
            if ending == "settled" and timeline.find_losses(model, end - seconds, end):
                continue  # its counts are incomplete, so they are never final
            for name in names:
                labels = (span, ending, name) if by_action else (name, span, ending)
                yield (model.name, *labels), period


def _group_by_version(
    cells: pl.DataFrame, total_cells: pl.DataFrame
) -> Iterator[tuple[list[str], pl.DataFrame]]:
    """Yield version labels and their cells: the whole model, then the MAX_VERSIONS latest.

    `total_cells` has each item once. If there is only one version, it shares that group.
    """
    names = cells["version"].unique().to_list()
    if len(names) == 1:
        yield [catalogue.ALL_VERSIONS, *map(_format_version_label, filter(None, names))], cells
        return
    yield [catalogue.ALL_VERSIONS], total_cells
    cells_by_version = cells.partition_by("version", as_dict=True)
    versions_by_recency = sorted(
        (int(rows["start"].to_numpy().max()), rows["weight"].sum(), name)
        for (name,), rows in cells_by_version.items()
        if name
    )
    # Keyed by label, because two long names may truncate to the same label.
    latest_versions = {
        _format_version_label(name): cells_by_version[name,]
        for *_, name in versions_by_recency[-catalogue.MAX_VERSIONS :]
    }
    yield from (([label], rows) for label, rows in latest_versions.items())


def _format_version_label(name: str) -> str:
    """Return the label value of a version. It never equals ALL_VERSIONS."""
    return (
        f"{name} (version)"
        if name == catalogue.ALL_VERSIONS
        else catalogue.sanitize_label_value(name)
    )


def _collect_counts(labels: Labels, period: Period) -> Iterator[MetricSample]:
    """Yield the values that are exact whatever labels are missing."""
    yield catalogue.PREDICTIONS, labels, period.predictions
    yield catalogue.UNLABELLED, labels, period.unlabelled
    yield from _collect_cells(catalogue.CELL_SO_FAR, labels, period, period.matrix)
    decisions = np.diag(
        period.sums.prediction_weights
    )  # the flag rate needs only the column totals
    for class_index, class_name in _list_exported_classes(period):
        yield (
            catalogue.FLAG_RATE,
            (*labels, class_name),
            period.compute_proportion("flag_rate", decisions, class_index),
        )


def _collect_estimates(labels: Labels, period: Period) -> Iterator[MetricSample]:
    """Yield the period's label completeness and, if it has one, its estimate with intervals."""
    if not period.predictions:
        return
    yield catalogue.COMPLETENESS, labels, period.completeness
    if period.estimated is None:
        return
    yield from _collect_cells(catalogue.CELL, labels, period, period.best)
    yield from _collect_rates(catalogue.FIGURES, labels, period, period.best)
    yield from money_samples.collect_money_estimates(labels, period)
    for class_index, class_name in _list_exported_classes(period):
        for statistic in catalogue.INTERVAL_RATES:
            for bound, value in zip(
                catalogue.BOUNDS, _compute_interval(period, statistic, class_index), strict=False
            ):
                yield catalogue.INTERVAL, (*labels, class_name, statistic, bound), value


def _compute_interval(period: Period, statistic: str, class_index: int) -> tuple[float, ...]:
    """Return the 95% interval (low, high) of `statistic`, or () if it is undefined."""
    if statistic != "false_negatives":
        return compute_estimate_interval(period, statistic, class_index) or ()
    if period.basis == "counted":
        return (period.get_cells(period.matrix, class_index).fn,) * 2
    return (
        period.estimate.get_interval(lambda matrix, _: period.get_cells(matrix, class_index).fn)
        or ()
    )


def _collect_cells(
    metric: Metric, labels: Labels, period: Period, matrix: Matrix
) -> Iterator[MetricSample]:
    """Yield each cell of `matrix`, of shape (actual classes, predicted classes)."""
    names = period.model.class_names
    for actual, row in zip(names, matrix.tolist(), strict=True):
        for predicted, weight in zip(names, row, strict=True):
            yield metric, (*labels, actual, predicted), weight


def _collect_rates(
    metrics: Mapping[str, Metric], labels: Labels, period: Period, matrix: Matrix
) -> Iterator[MetricSample]:
    """Yield the accuracy of `matrix`, and the false negatives and rates of each exported class."""
    yield metrics["accuracy"], labels, period.compute_proportion("accuracy", matrix)
    for class_index, class_name in _list_exported_classes(period):
        cells = period.get_cells(matrix, class_index)
        yield metrics["false_negatives"], (*labels, class_name), cells.fn
        for statistic in catalogue.CLASS_RATES:
            yield metrics[statistic], (*labels, class_name), compute_rate(statistic, cells)


def _list_exported_classes(period: Period) -> list[tuple[int, str]]:
    """Return the (index, name) of the positive class of a binary model, or else of every class."""
    model = period.model
    classes = list(enumerate(model.class_names))
    return [classes[model.positive_index]] if model.is_binary else classes
