"""Evaluates every model on the leader, and confines a failure to the model that raised it."""

import logging
import time

from monitor.config import Config
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.evaluation.slices.executor import BackgroundExecutor
from monitor.store import evaluations
from monitor.store.database import Database
from monitor.util.errors import UnavailableError
from monitor.util.times import HOUR

RETRY_SECONDS = 60.0  # a retry reloads the model's history, which would slow ingest if frequent

log = logging.getLogger(__name__)


class EvaluationRunner:
    """Owns the leader's `ModelEvaluator` of each model."""

    def __init__(self, config: Config, database: Database) -> None:
        self._config, self._database = config, database
        self._retry_at: dict[str, float] = {}  # monotonic seconds, by model name
        self._executor = BackgroundExecutor()
        self.evaluators: list[ModelEvaluator] = []
        self.failures: dict[str, str] = {}  # exception class name, by model name

    def reset(self) -> None:
        """Drop all in-memory state. The next evaluation reloads it from the database."""
        self.evaluators, self.failures, self._retry_at = [], {}, {}
        self._executor.close()

    def evaluate_models(
        self, model_progress: dict[str, evaluations.ModelProgress] | None = None
    ) -> None:
        """Refresh each model's counts, evaluate it up to its watermark and enqueue its alerts.

        `model_progress` is read from the database if it is None. UnavailableError is raised. Any
        other exception is logged and recorded in `failures` until an evaluation of that model
        succeeds; it is retried every RETRY_SECONDS.
        """
        if not self.evaluators:
            span_seconds = self._config.serve.longest_span_seconds
            self.evaluators = [
                ModelEvaluator(model, span_seconds, self._executor)
                for model in self._config.models.values()
            ]
        if model_progress is None:
            with self._database.read() as connection:
                model_progress = evaluations.read_model_progress(connection)
        self._executor.start_pass()
        for evaluator in self.evaluators:
            name = evaluator.model.name
            try:
                self._evaluate_model(evaluator, model_progress[name])
            except UnavailableError:
                raise
            except Exception as error:
                log.exception("evaluation of model %s failed; retry in %d s", name, RETRY_SECONDS)
                self.failures[name] = type(error).__name__
                self._retry_at[name] = time.monotonic() + RETRY_SECONDS

    def _evaluate_model(
        self, evaluator: ModelEvaluator, progress: evaluations.ModelProgress
    ) -> None:
        """Evaluate one model, unless it has failed and its retry is not due."""
        name = evaluator.model.name
        if time.monotonic() < self._retry_at.get(name, 0):
            return
        evaluator.refresh_state(self._database, progress)
        # A partial hour is evaluated only if its counts cannot include any later record.
        include_partial_hour = (
            progress.complete_until == progress.newest_time
            or time.time() - progress.complete_until < HOUR
        )
        evaluator.evaluate_due_hours(self._database, include_partial_hour, notify=True)
        if self.failures.pop(name, None):
            log.info("evaluation of model %s recovered", name)
