"""Keeps the body of /metrics current, at a bounded cost to the ingest thread."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain

from monitor.config import Config
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.report.model_state import PipelineHealth
from monitor.server import catalogue, exposition, span_samples, state_samples
from monitor.server.alert_context_samples import build_alert_rate_samples, build_annotation_samples
from monitor.server.catalogue import MetricSample
from monitor.server.exposition import Fragment
from monitor.server.health_cache import ModelHealth
from monitor.util.errors import MonitorError
from monitor.util.times import MINUTE, format_duration

log = logging.getLogger(__name__)

# The maximum fraction of the thread's time that each cache may spend on rendering. The models that
# one refresh does not reach are the first of the next.
COUNTS_SHARE = 0.15
ESTIMATES_SHARE = 0.1
BACKLOG_SHARE = 0.1  # scales both fractions while every model is catching up
UNLIMITED = 1e9  # for the verdicts, which are cheap and must not be delayed
MAX_CREDIT_SECONDS = 1.0  # seconds for which unused budget accumulates


class Exporter:
    """Caches each model's verdict, counts and estimates as rendered text."""

    def __init__(self, config: Config) -> None:
        """Raises MonitorError if a span is not a multiple of some model's window."""
        self._span_seconds = config.serve.span_seconds
        for model in config.models.values():
            for span, seconds in self._span_seconds.items():
                if seconds % model.window:
                    raise MonitorError(
                        f"`serve.spans`: {span} is not a whole number of the "
                        f"{format_duration(model.window)} windows of {model.name}"
                    )
        self._health: Mapping[str, tuple[PipelineHealth, ModelHealth]] = {}
        self._verdicts = _RenderCache(
            lambda evaluator: state_samples.build_verdict_samples(
                evaluator, *self._health[evaluator.model.name], time.time()
            )
        )
        self._counts = _RenderCache(
            lambda evaluator: chain(
                state_samples.build_input_samples(evaluator),
                build_alert_rate_samples(evaluator),
                build_annotation_samples(evaluator),
                span_samples.build_count_samples(evaluator, self._span_seconds),
            )
        )
        self._estimates = _RenderCache(
            lambda evaluator: span_samples.build_estimate_samples(evaluator, self._span_seconds)
        )
        self._models_text = b""
        self.failures: dict[str, str] = {}  # by model: the exception class of its last rendering

    def render_metrics(
        self,
        evaluators: list[ModelEvaluator],
        health: Mapping[str, tuple[PipelineHealth, ModelHealth]],
        worker_samples: Iterable[MetricSample],
    ) -> bytes:
        """Return the body of /metrics, and update `failures`.

        `health` is by model name. A failed model's in-memory counts may be incomplete, so they are
        omitted. `worker_samples` shares no metric with the models.
        """
        self._health = health
        by_name = {evaluator.model.name: evaluator for evaluator in evaluators}
        evaluated = {
            name: by_name[name] for name in by_name if not health[name][0].evaluation_error
        }
        catching_up = [name for name in evaluated if health[name][0].is_catching_up]
        cache_keys = {
            name: (evaluator, evaluator.progress, evaluator.timeline, health[name][0])
            for name, evaluator in by_name.items()
        }
        minute = time.time() // MINUTE  # data goes stale with no change to any other part of a key
        state_keys = {name: (key, health[name], minute) for name, key in cache_keys.items()}
        budget_scale = BACKLOG_SHARE if len(catching_up) == len(evaluated) else 1
        changed = [
            self._verdicts.refresh(by_name, state_keys, UNLIMITED),
            self._counts.refresh(evaluated, cache_keys, budget_scale * COUNTS_SHARE),
            self._estimates.refresh(evaluated, cache_keys, budget_scale * ESTIMATES_SHARE),
        ]
        if any(changed):
            self.failures = self._verdicts.failures | self._counts.failures
            self.failures |= self._estimates.failures
            render_status = exposition.render_samples(
                (catalogue.RENDERING_FAILING, (name,), name in self.failures) for name in by_name
            )
            evaluation_status = exposition.render_samples(
                (catalogue.EVALUATION_FAILING, (name,), name not in evaluated) for name in by_name
            )
            self._models_text = exposition.join_fragments(
                [evaluation_status, render_status, *self._verdicts, *self._estimates, *self._counts]
            )
        return (
            exposition.join_fragments([exposition.render_samples(worker_samples)])
            + self._models_text
        )


class _RenderCache:
    """One rendered fragment for each model, refreshed least recently rendered first."""

    def __init__(self, collect_samples: Callable[[ModelEvaluator], Iterable[MetricSample]]) -> None:
        self._collect_samples = collect_samples
        self._entries: dict[str, tuple[Hashable, Fragment]] = {}  # (cache key, fragment) by model
        self._budget_seconds, self._budget_updated_at = 0.0, time.monotonic()
        self.failures: dict[str, str] = {}  # by model: the exception class of its last rendering

    def __iter__(self) -> Iterator[Fragment]:
        return (self._entries[name][1] for name in sorted(self._entries))

    def refresh(
        self,
        evaluators: Mapping[str, ModelEvaluator],
        cache_keys: Mapping[str, Hashable],
        time_fraction: float,
    ) -> bool:
        """Render the models whose cache key changed, within `time_fraction` of the elapsed time.

        A model that is new in `evaluators` is rendered regardless of the budget, and one that is no
        longer there is dropped. Return whether any fragment changed.
        """
        now = time.monotonic()
        accrued_seconds = time_fraction * (now - self._budget_updated_at)
        self._budget_seconds = min(
            self._budget_seconds + accrued_seconds, time_fraction * MAX_CREDIT_SECONDS
        )
        self._budget_updated_at = now
        changed = self._entries.keys() != evaluators.keys()
        if changed:
            self.failures = {
                name: error_name for name, error_name in self.failures.items() if name in evaluators
            }
            self._entries = {
                name: self._entries.get(name) or (cache_keys[name], self._render_model(evaluator))
                for name, evaluator in evaluators.items()
            }
        for name in [name for name, (key, _) in self._entries.items() if key != cache_keys[name]]:
            if self._budget_seconds <= 0:
                break
            started_at, changed = time.monotonic(), True
            del self._entries[name]  # reinserted last, so that it is refreshed last
            self._entries[name] = (cache_keys[name], self._render_model(evaluators[name]))
            self._budget_seconds -= time.monotonic() - started_at
        return changed

    def _render_model(self, evaluator: ModelEvaluator) -> Fragment:
        """Return the model's fragment. On an exception, record it and return an empty one."""
        name = evaluator.model.name
        try:
            fragment = exposition.render_samples(self._collect_samples(evaluator))
        except Exception as error:  # a bug in one model's statistics must not stop ingest
            if name not in self.failures:
                log.exception("rendering failed, so some metrics of model %s are omitted", name)
            self.failures[name] = type(error).__name__
            return {}
        self.failures.pop(name, None)
        return fragment
