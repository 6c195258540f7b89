"""Collects what a dashboard draws around a verdict: the rates that it quotes, and annotations."""

from collections.abc import Iterator, Mapping
from typing import Any

from monitor.domain.alerts import SEVERITIES, Alert
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.server import catalogue
from monitor.server.catalogue import MetricSample, sanitize_label_value
from monitor.verdict.state_machine import SLICE_DETECTOR


def build_alert_rate_samples(evaluator: ModelEvaluator) -> Iterator[MetricSample]:
    """Yield each rate as the most urgent firing alert about it quotes it.

    If no alert is about a rate, it comes from the most urgent one that has measured it.
    """
    model, precedence = evaluator.model, list(SEVERITIES)
    firing_alerts = [alert for alert in evaluator.alerts if alert.ended_at is None]
    firing_alerts.sort(key=lambda alert: (precedence.index(alert.kind), bool(alert.subject)))
    main_quotes: dict[tuple[str, ...], Mapping[str, float | None]] = {}
    other_quotes: dict[tuple[str, ...], Mapping[str, float | None]] = {}
    for alert in firing_alerts:
        main_class = alert.figures.get("class", model.class_names[model.positive_index])
        main_labels = model.name, main_class, alert.figures.get("rate")
        for key, quote in _get_quotes(alert).items():
            rate, _, class_name = key.partition(":")
            if rate in catalogue.ALERT_RATES and quote.get("after") is not None:
                labels = model.name, class_name or main_class, rate
                (main_quotes if labels == main_labels else other_quotes).setdefault(labels, quote)
    for label_values, quote in (other_quotes | main_quotes).items():
        yield catalogue.ALERT_RATE, label_values, quote["after"]
        for bound in catalogue.BOUNDS:
            yield catalogue.ALERT_RATE_INTERVAL, (*label_values, bound), quote.get(bound)


def _get_quotes(alert: Alert) -> Mapping[str, Any]:
    """Return the latest `after`, `low` and `high` by `rate` or `rate:class`, among other keys."""
    if alert.figures.get("detector") != SLICE_DETECTOR:
        quotes: Mapping[str, Any] = alert.figures.get("current", alert.figures)
        return quotes
    record = alert.figures.get("current") or (alert.figures.get("slices") or [{}])[0]
    bounds = dict(zip(catalogue.BOUNDS, record.get("after_interval") or (), strict=False))
    return {alert.figures.get("rate", ""): {"after": record.get("after"), **bounds}}


def build_annotation_samples(evaluator: ModelEvaluator) -> Iterator[MetricSample]:
    """Yield the start and the end of the latest MAX_ANNOTATIONS annotations that have begun."""
    begun = [one for one in evaluator.annotations if one.start <= evaluator.timeline.now]
    times: dict[tuple[str, ...], int | None] = {}
    for annotation in begun[-catalogue.MAX_ANNOTATIONS :]:
        labels = (
            evaluator.model.name,
            sanitize_label_value(annotation.format_line(), catalogue.MAX_TEXT),
        )
        times |= {(*labels, "start"): annotation.start, (*labels, "end"): annotation.end}
    yield from ((catalogue.ANNOTATION, labels, time) for labels, time in times.items())
