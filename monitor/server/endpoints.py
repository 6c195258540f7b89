"""The external interface of a running monitor: metrics, probes, the console and webhooks."""

import re
import time
from collections.abc import Container, Mapping
from http import HTTPStatus
from itertools import chain

from monitor.config import Config, Model
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.report.model_state import MAX_EVALUATION_LAG_SECONDS, PipelineHealth
from monitor.server import exposition
from monitor.server.console import Console
from monitor.server.exporter import Exporter
from monitor.server.health_cache import HealthCache
from monitor.server.state_samples import build_worker_samples
from monitor.server.web import Response, Route, WebServer, build_text_response
from monitor.server.webhook_sender import WebhookSender
from monitor.server.worker_status import WorkerStatus
from monitor.store.database import Database
from monitor.util.times import HOUR, MINUTE

LIVENESS_TIMEOUT_SECONDS = 10 * MINUTE  # far longer than a sweep or a reload of the join state
BACKLOG_RECORD_COUNT = 1_000  # unread records; a single poll consumes fewer than this


class Endpoints:
    """`publish` computes the metrics and probes on the caller's thread; HTTP threads read them."""

    def __init__(self, config: Config, database: Database) -> None:
        self._settings, self._models = config.serve, config.models
        self._exporter = Exporter(config)
        self._health_cache = HealthCache(database, len(config.models))
        self._console = Console(config, database, self._health_cache, self._get_pipeline_health)
        self._senders = [
            WebhookSender(webhook, database, lambda: self._ready_models, self._get_public_url)
            for webhook in config.serve.webhooks
        ]
        self._server: WebServer | None = None
        self.publish([], WorkerStatus(is_leader=False))

    def start(self) -> None:
        """Start the HTTP server and the webhook threads. Raises MonitorError if it cannot bind."""
        routes: dict[str, Route] = {
            **self._console.routes,
            "/metrics": self._serve_metrics,
            "/healthz": self._serve_liveness,
            "/readyz": self._serve_readiness,
        }
        self._server = WebServer(
            self._settings.listen,
            routes,
            self._settings.allowed_hosts,
            self._console.serve_unknown_path,
        )
        for sender in self._senders:
            sender.start()

    @property
    def url(self) -> str:
        assert self._server, "not started"
        return self._server.url

    def publish(self, evaluators: list[ModelEvaluator], worker_status: WorkerStatus) -> None:
        """Update every response. Call on each loop iteration; a follower passes no `evaluators`."""
        now, failed_evaluations = time.time(), worker_status.failed_evaluations
        catching_up = {
            evaluator.model.name
            for evaluator in evaluators
            if _is_catching_up(evaluator, worker_status, now)
        }
        catching_up -= failed_evaluations.keys()
        self._ready_models = {evaluator.model.name for evaluator in evaluators} - catching_up
        samples = chain(
            build_worker_samples(worker_status, now),
            *(sender.build_samples() for sender in self._senders),
        )
        self._heartbeat_failure = worker_status.heartbeat_failure
        self._paused_inputs = worker_status.paused_inputs
        self._not_ready_reason = worker_status.problem or (
            None if worker_status.is_ready else "starting"
        )
        self._published_at = time.monotonic()
        self._pipeline_health = {
            name: PipelineHealth(None, name in catching_up, failed_evaluations.get(name))
            for name in (evaluator.model.name for evaluator in evaluators)
        }
        health = {}
        for model in (evaluator.model for evaluator in evaluators):
            pipeline = self._get_pipeline_health(model.name)
            may_read = not any(pipeline)  # otherwise the state does not depend on it
            health[model.name] = pipeline, self._health_cache.get_last_health(model, may_read)
        self._metrics_text = self._exporter.render_metrics(evaluators, health, samples)
        self._console.calibrations = {
            evaluator.model.name: evaluator.counts.calibration
            for evaluator in evaluators
            if evaluator.model.name not in catching_up
        }
        self._model_failures = [
            f"degraded: {step} of model {model_name} raised {error_name}"
            for step, failures in (
                ("evaluation", failed_evaluations),
                ("metric rendering", self._exporter.failures),
            )
            for model_name, error_name in sorted(failures.items())
        ]

    def close(self) -> None:
        for sender in self._senders:
            sender.close()
        if self._server:
            self._server.close()

    def _get_public_url(self) -> str:
        """Return the console's address for links in notifications, without a trailing slash."""
        local_url = re.sub(r"//(0\.0\.0\.0|\[::\]):", "//localhost:", self.url)
        return (self._settings.public_url or local_url).rstrip("/")

    def _get_pipeline_health(self, model_name: str) -> PipelineHealth:
        """Return the model's health. Of the paused inputs, only its own make it not ready."""
        health = self._pipeline_health.get(model_name, PipelineHealth())
        reason = self._describe_waiting(_get_topics(self._models[model_name]))
        return health._replace(not_ready_reason=reason or self._get_liveness_failure())

    def _describe_waiting(self, topics: Container[str]) -> str:
        """Return the worker's problem and those of the paused `topics`, one on each line."""
        causes = [cause for topic, cause in self._paused_inputs.items() if topic in topics]
        return "\n".join(filter(None, [self._not_ready_reason, *causes]))

    def _get_liveness_failure(self) -> str | None:
        if (stalled_seconds := time.monotonic() - self._published_at) > LIVENESS_TIMEOUT_SECONDS:
            return f"no progress for {stalled_seconds:.0f} s"
        return self._heartbeat_failure

    def _serve_metrics(self, _: Mapping[str, str]) -> Response:
        return Response(self._metrics_text, exposition.CONTENT_TYPE)

    def _serve_liveness(self, _: Mapping[str, str]) -> Response:
        """Return 503 only if a restart may help, so not during a Kafka or database outage.

        A failure of one model is named in the body of a 200 response: a restart would repeat it,
        and would interrupt the other models.
        """
        if failure := self._get_liveness_failure():
            return build_text_response(failure, HTTPStatus.SERVICE_UNAVAILABLE)
        return build_text_response("\n".join(self._model_failures) or "ok")

    def _serve_readiness(self, query: Mapping[str, str]) -> Response:
        """Return 503 with the reason unless the worker is consuming and live."""
        if reason := self._describe_waiting(self._paused_inputs):
            return build_text_response(reason, HTTPStatus.SERVICE_UNAVAILABLE)
        return self._serve_liveness(query)


def _get_topics(model: Model) -> set[str]:
    return {model.predictions.topic, *(feed.topic for feed in model.feeds)}


def _is_catching_up(evaluator: ModelEvaluator, worker_status: WorkerStatus, now: float) -> bool:
    """Return whether the model's verdict is outdated by records yet to be read or evaluated.

    A deliberate delay, for predictions that are shipped late, does not count.
    """
    if progress := evaluator.progress:
        due_until = min(progress.newest_time, now) - evaluator.evaluation_delay_seconds
        if due_until - progress.evaluated_until > MAX_EVALUATION_LAG_SECONDS:
            return True
    topics = _get_topics(evaluator.model)
    unread_count = sum(
        lag for partition, lag in worker_status.lag.items() if partition.topic in topics
    )
    unread_count += worker_status.catch_up_lag.get(evaluator.model.name, 0)
    return now - evaluator.timeline.now > HOUR and (
        unread_count > BACKLOG_RECORD_COUNT or not worker_status.is_ready
    )
