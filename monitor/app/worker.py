"""The loop of `monitor run`: assign shards, consume, sweep, evaluate and publish."""

import logging
import threading
import time
from contextlib import ExitStack

from monitor.config import Config
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.evaluation.runner import EvaluationRunner
from monitor.ingest.consumer import Consumer
from monitor.ingest.engine import IngestEngine
from monitor.ingest.sweep_scheduler import SweepScheduler
from monitor.join.rows import SHARD_COUNT
from monitor.server.endpoints import Endpoints
from monitor.server.worker_status import WorkerStatus
from monitor.store import evaluations, inbox
from monitor.store.catalog import describe_unconfigured_models
from monitor.store.database import Database, ServerRestartedError
from monitor.store.membership import Membership
from monitor.store.progress import OffsetConflictError
from monitor.util.errors import UnavailableError

COMMIT_SECONDS = 0.5  # poll timeout, and so the commit interval when there is no backlog
RETRY_SECONDS = 2.0  # delay before the next iteration while a dependency is unavailable
SWEEP_SECONDS = 10.0  # minimum interval between sweeps
SWEEP_SHARE = 0.05  # maximum fraction of a worker's time spent on scheduled sweeps
MAX_INBOX_BYTES = 64_000_000  # backpressure: no worker polls while the inbox is larger than this

log = logging.getLogger(__name__)


def run_worker(config: Config, stop: threading.Event) -> None:
    """Run a worker and its HTTP endpoints until `stop` is set.

    A failure during startup is raised. After that, an unavailable dependency is retried.
    """
    with ExitStack() as resources:
        database = resources.enter_context(Database(config.database))
        database.enable_restart_detection()
        membership = Membership(database, config.models)
        resources.callback(membership.leave)
        engine = IngestEngine(database, config.models.values(), config.memory_mb)
        with database.read() as connection:
            if warning := describe_unconfigured_models(connection, config.models):
                log.warning("%s", warning)
        consumer = Consumer(config, database, engine)
        resources.callback(consumer.close)
        endpoints = Endpoints(config, database)
        resources.callback(endpoints.close)
        endpoints.start()
        log.info("counting into %s; status and /metrics at %s", database, endpoints.url)
        worker = Worker(config, database, membership, engine, consumer)
        resources.callback(worker.close)
        while not stop.is_set():
            worker.run_iteration()
            endpoints.publish(worker.evaluators, worker.status)
            if worker.status.problem:
                stop.wait(RETRY_SECONDS)
    log.info("stopped")


class Worker:
    """Runs the steps of one loop iteration in order, and records their outcome in `status`."""

    def __init__(
        self,
        config: Config,
        database: Database,
        membership: Membership,
        engine: IngestEngine,
        consumer: Consumer,
    ) -> None:
        self._database, self._membership = database, membership
        self._engine, self._consumer = engine, consumer
        self._shards: set[int] = set()
        self._sweeps = SweepScheduler(engine, SWEEP_SECONDS, SWEEP_SHARE, COMMIT_SECONDS / 2)
        self._evaluation = EvaluationRunner(config, database)
        self.status = WorkerStatus(is_leader=False)

    @property
    def evaluators(self) -> list[ModelEvaluator]:
        """The in-memory state of each model on the leader; empty on other workers."""
        return self._evaluation.evaluators

    def run_iteration(self) -> None:
        """Run one iteration. An unavailable dependency only sets `status.problem`."""
        problem, previous_commit = None, self.status.last_commit
        try:
            self._run_iteration()
            if previous_commit == self.status.last_commit and any(self.status.lag.values()):
                problem = self.status.problem  # only a successful write proves recovery
        except OffsetConflictError as error:
            log.info("%s; resuming from the stored offsets", error)
        except ServerRestartedError as error:
            problem = str(error)
            self._discard_cached_state()
        except UnavailableError as error:
            problem = str(error)
        if problem != self.status.problem:
            log.warning("waiting: %s", problem) if problem else log.info("resumed")
        self.status.problem = problem
        self._update_paused_inputs()
        self.status.failed_evaluations = self._evaluation.failures
        self.status.heartbeat_failure = self._membership.get_heartbeat_failure()

    def close(self) -> None:
        """Cancel the queued slice searches, which would otherwise delay the exit."""
        self._evaluation.reset()

    def _update_paused_inputs(self) -> None:
        """Update `status.paused_inputs`, and log each change."""
        previous, current = self.status.paused_inputs, self._consumer.paused_inputs
        for _, cause in sorted(current.items() - previous.items()):
            log.warning("waiting: %s", cause)
        for topic in sorted(previous.keys() - current.keys()):
            log.info("resumed sql.%s", topic)
        self.status.paused_inputs = current

    def _discard_cached_state(self) -> None:
        """Drop all in-memory state, which may be ahead of the database after a failover."""
        for joiner in self._engine.joiners.values():
            joiner.discard_state()
        self._consumer.reset()
        self._evaluation.reset()
        self._sweeps.cancel()

    def _run_iteration(self) -> None:
        """Commit at most one batch, then sweep and evaluate."""
        with self._database.read() as connection:
            shards = self._membership.get_assigned_shards(connection, SHARD_COUNT)
            inbox_sizes = inbox.read_queued_bytes(connection)
            model_progress = evaluations.read_model_progress(connection)
        self._assign_shards(shards)

        joiners = self._engine.joiners.items()
        pending_models = {
            name
            for name, joiner in joiners
            if any((joiner.model_id, shard) in inbox_sizes for shard in shards)
        }
        # Two workers that finish a backlog together each see the other as lagging, so neither
        # advances the watermark. The leader retries it.
        lagging_models = {
            name
            for name, _ in joiners
            if model_progress[name].clock < model_progress[name].newest_time
        }
        due_models = pending_models | lagging_models if self.status.is_leader else pending_models
        # A model that was removed from the config may still have inbox rows.
        model_ids = {joiner.model_id for _, joiner in joiners}
        inbox_bytes = sum(
            size for (model_id, _), size in inbox_sizes.items() if model_id in model_ids
        )
        poll_timeout_seconds = _apply_backpressure(inbox_bytes, bool(pending_models))
        try:
            record_count = self._consumer.consume_batch(
                poll_timeout_seconds, due_models, int(time.time())
            )
        except ServerRestartedError:
            raise
        except UnavailableError:  # file loads continue while Kafka or the registry is unavailable
            self._consumer.drain_inbox(pending_models, int(time.time()))
            self._sweep_and_evaluate(None)
            raise
        if record_count is not None:
            self.status.records_read += record_count
            self.status.last_commit = time.time()
        self._sweep_and_evaluate(model_progress if record_count is None else None)
        self.status.is_ready = True

    def _sweep_and_evaluate(
        self, model_progress: dict[str, evaluations.ModelProgress] | None
    ) -> None:
        """Run the steps after a poll. Pass `model_progress` only if no commit has outdated it."""
        self._engine.enforce_memory_budget()
        self._sweeps.run_time_slice()
        self.status.sweep_seconds = self._sweeps.last_duration_seconds
        self.status.lag, self.status.hot_bytes = self._consumer.lag, self._engine.hot_bytes
        self.status.catch_up_lag = self._consumer.catch_up_lag
        if self.status.is_leader:
            self._evaluation.evaluate_models(model_progress)

    def _assign_shards(self, shards: set[int]) -> None:
        """Claim exactly `shards` for every model. The owner of shard 0 is the leader."""
        if any(joiner.shards.keys() != shards for joiner in self._engine.joiners.values()):
            self._engine.claim_shards(shards)
        if shards != self._shards:
            if self._database.is_shared:
                log.info("this worker now owns %d of the %d shards", len(shards), SHARD_COUNT)
            self._shards = shards
            self._consumer.assign_shards(shards)
            self.status.shard_count, self.status.is_leader = len(shards), 0 in shards
        if not self.status.is_leader:
            self._evaluation.reset()


def _apply_backpressure(inbox_bytes: int, has_pending_rows: bool) -> float | None:
    """Return the poll timeout in seconds, or None to skip the poll because the inbox is full.

    `has_pending_rows` is whether the inbox has rows for this worker. If the inbox is full and has
    none, this sleeps briefly, so that the loop does not spin while other workers drain it.
    """
    if inbox_bytes > MAX_INBOX_BYTES:
        time.sleep(0 if has_pending_rows else 0.05)
        return None
    return 0.02 if has_pending_rows and inbox_bytes > MAX_INBOX_BYTES / 64 else COMMIT_SECONDS
