"""Collects the samples of a model's verdict and inputs, and of a worker's status."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from monitor.config import Model
from monitor.domain.alerts import SEVERITIES, Alert
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.report.model_state import PipelineHealth, derive_state
from monitor.server import catalogue
from monitor.server.catalogue import MetricSample, sanitize_label_value
from monitor.server.health_cache import ModelHealth
from monitor.server.worker_status import WorkerStatus
from monitor.util.times import DAY, HOUR
from monitor.verdict.status import Status


def build_verdict_samples(
    evaluator: ModelEvaluator, pipeline: PipelineHealth, health: ModelHealth, now: float
) -> Iterator[MetricSample]:
    """Yield the model's state, firing alerts, baseline and score statistics at wall-clock `now`.

    While the model is catching up, the alerts are omitted. After a failed evaluation, only the
    alerts known to be firing are added to the state.
    """
    model = evaluator.model
    firing_alerts = [alert for alert in evaluator.alerts if alert.ended_at is None]
    status = None if pipeline.evaluation_error else evaluator.alert_evaluator.get_status()
    state = derive_state(status, firing_alerts, *health, now, pipeline)
    yield from _collect_verdict(model, state.foremost.name, state.foremost.summary)
    if status is None:
        yield from (sample for sample in _collect_alerts(model, firing_alerts) if sample[2])
        return
    if not pipeline.is_catching_up:
        yield from _collect_alerts(model, firing_alerts)
    yield from _collect_baseline(model, status)
    if warning := status.early_warning:
        yield catalogue.SCORE_PREVALENCE, (model.name,), warning.prevalence
        yield catalogue.SCORE_MISFIT, (model.name,), warning.misfit
        yield catalogue.SCORES_FIT, (model.name,), warning.fits


def _collect_verdict(model: Model, verdict: str, summary: str) -> Iterator[MetricSample]:
    yield catalogue.VERDICT, (model.name,), catalogue.VERDICTS[verdict]
    yield catalogue.VERDICT_INFO, (model.name, sanitize_label_value(summary, catalogue.MAX_TEXT)), 1


def _collect_alerts(model: Model, firing_alerts: list[Alert]) -> Iterator[MetricSample]:
    """Yield whether each kind is firing, and the text of up to MAX_ALERTS alerts."""
    for kind in SEVERITIES:
        yield (
            catalogue.ALERT_FIRING,
            (model.name, kind),
            any(alert.kind == kind for alert in firing_alerts),
        )
    # Interleave the kinds, so that the cap leaves each kind at least one summary.
    ranked_alerts = sorted(
        (index, kind, _build_alert_labels(alert))
        for kind in SEVERITIES
        for index, alert in enumerate(alert for alert in firing_alerts if alert.kind == kind)
    )
    for labels in dict.fromkeys(labels for *_, labels in ranked_alerts[: catalogue.MAX_ALERTS]):
        yield catalogue.ALERT_INFO, labels, 1


def _build_alert_labels(alert: Alert) -> tuple[str, ...]:
    """Return the label values of ALERT_INFO, each truncated to one line."""
    names = (sanitize_label_value(name) for name in (alert.version, alert.subject))
    texts = (
        sanitize_label_value(text, catalogue.MAX_TEXT)
        for text in (alert.summary, alert.explanation)
    )
    return (alert.model, alert.kind, *names, *texts)


def _collect_baseline(model: Model, status: Status) -> Iterator[MetricSample]:
    """Yield each baseline rate and its band. A key of the baseline is `rate` or `rate:class`."""
    for key, band in status.baseline.items():
        rate, _, class_name = key.partition(":")
        labels = (model.name, class_name or model.class_names[model.positive_index], rate)
        yield catalogue.BASELINE, labels, band.value
        yield catalogue.BASELINE_BAND, (*labels, "low"), band.low
        yield catalogue.BASELINE_BAND, (*labels, "high"), band.high


def build_input_samples(evaluator: ModelEvaluator) -> Iterator[MetricSample]:
    """Yield the model's event times, record totals, and each feed's last 24 hours of labels."""
    model, timeline = evaluator.model, evaluator.timeline
    if timeline.now:
        yield catalogue.CLOCK, (model.name,), timeline.now
        yield catalogue.EVALUATION_DELAY, (model.name,), evaluator.evaluation_delay_seconds
        yield catalogue.SETTLED, (model.name,), timeline.get_settled_boundary(model)
    for name, metric in catalogue.TOTALS.items():
        yield metric, (model.name,), evaluator.counts.totals.get(name, 0)
    yield (
        catalogue.LAST_LOSS,
        (model.name,),
        max((loss.recorded_at for loss in timeline.losses), default=None),
    )
    recent_arrivals = evaluator.counts.arrivals.filter(
        pl.col("start") >= timeline.now // HOUR * HOUR - DAY
    )
    feed_sums = recent_arrivals.group_by("feed").agg(pl.sum("labels", "matched", "delay"))
    sums_by_feed = feed_sums.rows_by_key("feed", unique=True)
    for feed in model.feeds:
        label_count, matched_count, delay_sum = sums_by_feed.get(feed.name, (0, 0, 0))
        yield catalogue.FEED_LABELS, (model.name, feed.name), label_count
        yield (
            catalogue.LABEL_DELAY,
            (model.name, feed.name),
            delay_sum / matched_count if matched_count > 0 else None,
        )


def build_worker_samples(worker_status: WorkerStatus, now: float) -> Iterator[MetricSample]:
    """Yield the worker's status. `now` is the wall clock, in epoch seconds."""
    is_waiting = worker_status.problem or worker_status.paused_inputs
    yield catalogue.READY, (), worker_status.is_ready and not is_waiting
    for topic in sorted(worker_status.paused_inputs)[: catalogue.MAX_PARTITIONS]:
        yield catalogue.INPUT_PAUSED, (topic,), 1
    yield catalogue.LEADER, (), worker_status.is_leader
    yield catalogue.HEARTBEAT, (), now
    yield catalogue.LEASE_RENEWAL_FAILING, (), worker_status.heartbeat_failure is not None
    yield catalogue.LAST_COMMIT, (), worker_status.last_commit
    yield catalogue.RECORDS_READ, (), worker_status.records_read
    yield catalogue.SHARDS, (), worker_status.shard_count
    yield catalogue.HOT_BYTES, (), worker_status.hot_bytes
    yield catalogue.SWEEP, (), worker_status.sweep_seconds
    yield catalogue.LAG, (), sum(worker_status.lag.values())
    for model_name, lag in worker_status.catch_up_lag.items():
        yield catalogue.CATCH_UP_LAG, (model_name,), lag
    for partition, lag in Counter(worker_status.lag).most_common(catalogue.MAX_PARTITIONS):
        yield catalogue.PARTITION_LAG, (partition.topic, str(partition.number)), lag
