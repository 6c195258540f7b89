"""Collects a span's samples by amount and by action."""

from collections.abc import Iterator

from monitor.server import catalogue
from monitor.server.catalogue import MetricSample
from monitor.stats.period import Period
from monitor.stats.period_money import (
    compute_final_figure,
    compute_prediction_interval,
    has_amounts,
    list_money_figures,
)


def collect_money_estimates(labels: tuple[str, ...], period: Period) -> Iterator[MetricSample]:
    """Yield the rates by amount and the cost, with their intervals. `labels` name the span."""
    model = period.model
    for method in {outcomes.method for outcomes in period.unobserved}:
        items = sum(outcomes.items for outcomes in period.unobserved if outcomes.method is method)
        yield catalogue.UNOBSERVED, (*labels, method.value), items
    for name in list_money_figures(period):
        value = compute_final_figure(period, name)
        if model.cost and name == "cost":
            yield catalogue.COST, (*labels, model.cost.currency), value
            metric, figure_labels = catalogue.COST_INTERVAL, [model.cost.currency]
        else:
            yield catalogue.AMOUNT_FIGURES[name], labels, value
            metric, figure_labels = (
                catalogue.INTERVAL,
                [model.class_names[model.positive_index], name],
            )
        interval = compute_prediction_interval(period, name) or ()
        for bound, limit in zip(catalogue.BOUNDS, interval, strict=False):
            yield metric, (*labels, *figure_labels, bound), limit


def collect_action_counts(labels: tuple[str, ...], period: Period) -> Iterator[MetricSample]:
    """Yield the exact totals of one action's `period`. `labels` name the span and the action."""
    yield catalogue.ACTION_PREDICTIONS, labels, period.predictions
    if has_amounts(period):
        yield catalogue.ACTION_AMOUNT, labels, period.sums.total_amount


def collect_action_estimates(labels: tuple[str, ...], period: Period) -> Iterator[MetricSample]:
    """Yield the positives in one action's `period`, if they are known or can be estimated."""
    if period.predictions and period.basis != "incomplete":
        yield catalogue.ACTION_POSITIVES, labels, period.best[period.model.positive_index].sum()
