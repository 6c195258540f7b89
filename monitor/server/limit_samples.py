"""Collects the samples of a model's monthly limits."""

from collections.abc import Iterator

from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.server import catalogue
from monitor.server.catalogue import MetricSample
from monitor.stats.limits import LimitCalculator
from monitor.stats.period import Estimates
from monitor.stats.shadows import apply_counted_shares


def build_limit_samples(evaluator: ModelEvaluator, estimator: Estimates) -> Iterator[MetricSample]:
    """Yield each limit's ceiling, and its rates in the month of the model's clock."""
    model, timeline, counts = evaluator.model, evaluator.timeline, evaluator.counts
    if not model.limits:
        return
    shares = counts.compute_counted_shares()
    cells, reports = (apply_counted_shares(rows, shares) for rows in (counts.cells, counts.reports))
    calculator = LimitCalculator(model, timeline, cells, reports, estimator)
    for status in calculator.compute_statuses(timeline.now):
        labels = model.name, status.name
        yield catalogue.LIMIT_MAX, labels, status.limit.max
        yield catalogue.LIMIT_SO_FAR, labels, status.so_far
        yield catalogue.LIMIT_PROJECTED, labels, status.projected
        for bound, value in zip(catalogue.BOUNDS, status.interval or (), strict=False):
            yield catalogue.LIMIT_INTERVAL, (*labels, bound), value
