"""The write path of all models: one transaction per batch, within one memory budget."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from monitor.config import Model
from monitor.domain.counts import Counts
from monitor.domain.ids import IdFolding
from monitor.domain.records import Batch, Reject
from monitor.domain.timeline import Timeline
from monitor.domain.watermark import advance_watermarks
from monitor.ingest.joiner import Joiner
from monitor.ingest.shard import Shard
from monitor.join.keyed_batch import KeyedBatch
from monitor.store import evaluations, loads, progress, rejects, shards, writing
from monitor.store.database import Database
from monitor.store.id_folding import read_id_folding
from monitor.store.reading import read_ingest_timeline, read_label_gaps
from monitor.store.registration import register_model
from monitor.util.times import HOUR

EXPIRY_STEPS_PER_RETENTION = 16

log = logging.getLogger(__name__)


class IngestEngine:
    """Owns a `Joiner` for each model. Times are epoch seconds.

    `now` is always the wall clock: it timestamps rejects, and event time cannot pass it.
    """

    def __init__(self, database: Database, models: Iterable[Model], memory_mb: float) -> None:
        self._database, self._memory_budget_bytes = database, memory_mb * 1e6
        self._owner = secrets.token_hex(8)
        with database.write() as connection:
            # All workers lock the models in name order, which prevents deadlock.
            self.joiners = {
                model.name: Joiner(model, register_model(connection, model), self._owner)
                for model in sorted(models, key=lambda model: model.name)
            }
            for joiner in self.joiners.values():
                # The horizon may have changed.
                writing.update_view_state(connection, joiner.model, joiner.model_id)
            self._id_foldings = {
                name: read_id_folding(connection, joiner.model_id)
                for name, joiner in self.joiners.items()
            }
        self._seed = database.installation[1]
        for name, folding in self._id_foldings.items():
            if folding is IdFolding.NONE:
                log.warning(
                    "%s: ids match only as written, because its stored ids may have several "
                    "spellings. To match UUIDs in any letter case, give the model a new name",
                    name,
                )

    @property
    def hot_bytes(self) -> int:
        """The size of the join state that is cached in memory."""
        return sum(
            shard.nbytes for joiner in self.joiners.values() for shard in joiner.shards.values()
        )

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Open a write transaction. If it fails, discard the cached join state."""
        try:
            with self._database.write() as connection:
                yield connection
        except BaseException:
            for joiner in self.joiners.values():
                joiner.discard_state()
            raise

    def claim_shards(self, shard_indexes: Collection[int]) -> None:
        """Claim and load `shard_indexes` of every model, and release all other shards."""
        for joiner in self.joiners.values():
            with self.transaction() as connection:
                shards.lock_all_shards(connection, joiner.model_id)
                # Drop lost shards first: the cache of one that is claimed again is stale.
                joiner.lock_owned_shards(connection)
                shards.claim_shards(connection, joiner.model_id, shard_indexes, self._owner)
            with self.transaction() as connection:
                joiner.lock_owned_shards(connection)
            self.enforce_memory_budget()

    def ingest_batch(
        self,
        connection: Connection,
        model_name: str,
        batch: Batch,
        now: int,
        backfill_end: int | None = None,
        complete_until: int | None = None,
    ) -> None:
        """Join and count the inbox's queued batches, then `batch`, and update the watermarks.

        With `backfill_end`, the batch is part of a backfill that ends at that time, and its labels
        are aged by their own times rather than by the event clock. With `complete_until`, more
        records from that time on will follow, so the watermarks do not pass it.
        """
        joiner = self.joiners[model_name]
        model, timeline = joiner.model, read_ingest_timeline(connection, joiner.model_id)
        newest_time = timeline.now
        if timeline.gaps:  # only then does `reach` depend on the time
            stored = writing.read_watermarks(connection, joiner.model_id)
            newest_time = advance_watermarks(stored, batch, now, now).records.time
        keyed_batch = KeyedBatch.from_batch(
            model,
            batch,
            self._seed,
            clock=timeline.now if backfill_end is None else None,
            reach=newest_time
            - Timeline(newest_time, timeline.gaps).subtract_duration(model.retention_seconds),
            undated=backfill_end or timeline.now or now,
            id_folding=self._id_foldings[model_name],
        )
        joiner.lock_owned_shards(connection)
        joiner.join_batch(connection, keyed_batch, timeline.now, now)
        if len(batch):
            record_counts = Counter(
                predictions=batch.predictions.height, labels=batch.new_labels.height
            )
            stored = writing.read_watermarks(connection, joiner.model_id, lock=True)
            watermarks = advance_watermarks(stored, batch, min(now, complete_until or now), now)
            writing.record_consumed(connection, joiner.model_id, record_counts, watermarks)
            loads.add_records(connection, batch)
        self.record_rejects(connection, model_name, batch.rejects, len(batch.rejects), now)

    def record_rejects(
        self,
        connection: Connection,
        model_name: str,
        newest_rejects: list[Reject],
        reject_count: int,
        now: int,
        lost_count: int = 0,
    ) -> None:
        """Store `newest_rejects`, and add `reject_count` and `lost_count` to the model's totals."""
        if newest_rejects:
            model_id = self.joiners[model_name].model_id
            writing.add_counts(
                connection, model_id, Counts(), Counter(rejects=reject_count, lost=lost_count)
            )
            rejects.insert_rejects(connection, model_id, newest_rejects, now)

    def advance_clock(
        self, connection: Connection, model_name: str, limit: int | None = None
    ) -> None:
        """Advance the model's event clock to its watermark, but not past `limit`."""
        joiner = self.joiners[model_name]
        writing.advance_clock(connection, joiner.model, joiner.model_id, limit)

    def enforce_memory_budget(self) -> None:
        """Sweep and evict the largest shard until the cached join state fits the budget."""
        while self.hot_bytes > self._memory_budget_bytes:
            joiner, shard_index = max(
                self._list_shards(), key=lambda pair: pair[0].shards[pair[1]].nbytes
            )
            self._run_on_shard(joiner, shard_index, partial(joiner.sweep_shard, evict=True))

    def sweep_shards(self) -> Iterator[None]:
        """Join each shard's unswept records with its evicted ones, yielding after each shard."""
        for joiner, shard_index in self._list_shards():
            if shard_index in joiner.shards and joiner.needs_sweep(joiner.shards[shard_index]):
                self._run_on_shard(joiner, shard_index, joiner.sweep_shard)
                yield

    def expire_join_state(
        self,
        now: int,
        force: bool = False,
        as_of: int | None = None,
        finishing_loads: Collection[str] = (),
    ) -> None:
        """Delete join state and rejects that are past their retention.

        Retention is measured from `as_of`, or else from the evaluated time, since label gaps are
        known only up to there. Unless `force` is set, a shard is expired only in steps of
        1/EXPIRY_STEPS_PER_RETENTION of the retention. A model with an unfinished load is skipped,
        unless the load's fingerprint is in `finishing_loads`.
        """
        with self._database.write() as connection:
            rejects.expire_rejects(connection, now)
        for joiner in self.joiners.values():
            with self._database.read() as connection:
                if not joiner.shards or progress.is_loading(
                    connection, joiner.model_id, now, excluded_fingerprints=finishing_loads
                ):
                    continue
                gaps = read_label_gaps(connection, joiner.model_id)
                evaluated_until = (
                    evaluations.read_evaluated_until(connection, joiner.model_id)
                    if as_of is None
                    else as_of
                )
            before = (
                Timeline(evaluated_until, gaps).subtract_duration(joiner.model.retention_seconds)
                // HOUR
                * HOUR
            )
            step_seconds = max(joiner.model.retention_seconds // EXPIRY_STEPS_PER_RETENTION, HOUR)
            for shard_index, shard in list(joiner.shards.items()):
                if force or before >= shard.checkpoint.expired_before + step_seconds:
                    self._run_on_shard(
                        joiner, shard_index, partial(joiner.expire_shard, before=before)
                    )

    def _run_on_shard(
        self, joiner: Joiner, shard_index: int, operation: Callable[[Connection, Shard], None]
    ) -> None:
        """Run `operation` on a shard that is still owned, in its own short transaction."""
        with self.transaction() as connection:
            joiner.lock_owned_shards(connection)
            if shard_index in joiner.shards:
                operation(connection, joiner.shards[shard_index])

    def _list_shards(self) -> list[tuple[Joiner, int]]:
        return [
            (joiner, shard_index)
            for joiner in self.joiners.values()
            for shard_index in joiner.shards
        ]
