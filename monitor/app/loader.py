"""Loads records that do not come from a source: directly, or through a live worker."""

import time
from collections.abc import Callable, Collection

from sqlalchemy import Connection

from monitor.config import Model
from monitor.domain.records import Batch
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.ingest.engine import IngestEngine
from monitor.join.rows import SHARD_COUNT
from monitor.store import inbox, progress
from monitor.store.database import Database
from monitor.store.membership import is_model_running

POLL_INTERVAL_SECONDS = 0.1


class BatchLoader:
    """Commits one model's batches. `now` is the wall clock, in epoch seconds.

    If a worker is live, it owns the shards and receives the batches through the inbox. Otherwise
    the loader claims the shards, and also evaluates.
    """

    def __init__(self, database: Database, model: Model, memory_mb: float, now: int) -> None:
        self._database, self._model, self._now = database, model, now
        self.engine = IngestEngine(database, [model], memory_mb)
        self._joiner = self.engine.joiners[model.name]
        self.model_id = self._joiner.model_id
        self._topics = [model.predictions.topic, *(feed.topic for feed in model.feeds)]
        self._evaluator = ModelEvaluator(model)

    def set_predictions_end(self, end: int) -> None:
        """Tell evaluation that the load has no predictions after `end`, in epoch seconds."""
        self._evaluator.predictions_end = end

    def commit_batch(self, write: Callable[[Connection], None], complete_until: int | None) -> None:
        """Run `write` in a transaction, and block until its records are counted.

        After it, the load has no more records before the event time `complete_until`.
        """
        owns_shards = self._claim_if_no_worker()
        with self.engine.transaction() as connection:
            write(connection)
            queued_id = inbox.read_last_id(connection, self.model_id)
            # Only a worker knows a topic's lag, so only a worker advances a streamed model's clock.
            if (
                owns_shards
                and queued_id is None
                and not progress.has_streamed(connection, self._topics)
            ):
                self.engine.advance_clock(connection, self._model.name, complete_until)
        while queued_id is not None:
            if owns_shards := self._claim_if_no_worker():
                with self.engine.transaction() as connection:
                    self.engine.ingest_batch(
                        connection, self._model.name, Batch.empty(self._model), self._now
                    )
            else:
                time.sleep(POLL_INTERVAL_SECONDS)
            with self._database.read() as connection:
                queued_id = inbox.read_last_id(connection, self.model_id, up_to=queued_id)
        if owns_shards:
            self.engine.enforce_memory_budget()
            self._evaluate_model(complete_until)

    def finish_load(self) -> None:
        """Sweep the shards and evaluate up to the newest record, unless a worker is live."""
        if self._claim_if_no_worker():
            list(self.engine.sweep_shards())
            self.commit_batch(lambda _: None, None)

    def expire_join_state(self, as_of: int | None, finishing_loads: Collection[str]) -> None:
        """Run `IngestEngine.expire_join_state` on every shard, unless a worker is live."""
        if self._claim_if_no_worker():
            self.engine.expire_join_state(
                self._now, force=True, as_of=as_of, finishing_loads=finishing_loads
            )

    def _claim_if_no_worker(self) -> bool:
        """Claim every shard and return True, unless a live worker has the model."""
        if is_model_running(self._database, self._model.name):
            return False
        if len(self._joiner.shards) < SHARD_COUNT:
            self.engine.claim_shards(range(SHARD_COUNT))
        return True

    def _evaluate_model(self, complete_until: int | None) -> None:
        """Evaluate, unless the load goes on and the slice search can still cover more days at once.

        That search reads weeks of the join log, which would be slow after every small batch.
        """
        self._evaluator.refresh_state(self._database)
        model, progress = self._model, self._evaluator.progress
        if model.segments and progress and complete_until is not None:
            max_lag_seconds = (model.retention_seconds - model.horizon) // 2
            if 0 <= complete_until - progress.evaluated_until < max_lag_seconds:
                return
        self._evaluator.evaluate_due_hours(self._database)
