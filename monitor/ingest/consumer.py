"""Polls a source, and commits each batch's counts and offsets in one transaction."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from monitor.config import Config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import Batch, MessageBatch, Partition, Position, PositionAdvance
from monitor.ingest.backfill_guard import BackfillGuard
from monitor.ingest.engine import IngestEngine
from monitor.ingest.loss_recorder import LossRecorder, PollLosses
from monitor.join.rows import SHARD_COUNT
from monitor.sources.factory import add_sql_inputs, create_source_factory
from monitor.sources.protocol import Source, SourceFactory
from monitor.sources.sql.source import SqlSource
from monitor.store import progress, row_log, subscriptions
from monitor.store.database import Database
from monitor.store.progress import OffsetConflictError, PartitionProgress
from monitor.store.subscriptions import StoredPositions

MAX_BATCH_RECORDS = 100_000
CATCH_UP_TIMEOUT_SECONDS = 0.5
SHARED_TIMEOUT_SECONDS = 0.05  # poll timeout while a catch-up has records to read

# The names of the models that receive each partition's messages.
Recipients = Mapping[Partition, frozenset[str]]

log = logging.getLogger(__name__)


class Consumer:
    """Reads each partition once for the caught-up models, and again for those that are behind.

    A second source reads for the models that are behind, up to the shared position, where they are
    caught up. One worker alternates between both sources of a partition. `now` is always the wall
    clock, in epoch seconds.
    """

    def __init__(
        self,
        config: Config,
        database: Database,
        engine: IngestEngine,
        open_source: SourceFactory | None = None,
    ) -> None:
        """`open_source` defaults to the source that `config` names."""
        self._database, self._engine, self._decoder = database, engine, MessageDecoder(config)
        self._loss_recorder = LossRecorder(engine, self._decoder)
        self._topics = {
            model_name: self._decoder.get_topics(model)
            for model_name, model in config.models.items()
        }
        self._backfill_guards = {  # a topic with both inputs is already in order
            model_name: BackfillGuard(model.predictions.topic)
            for model_name, model in config.models.items()
            if all(feed.topic != model.predictions.topic for feed in model.feeds)
        }
        self._subscribers = {
            topic: frozenset(
                model_name for model_name, topics in self._topics.items() if topic in topics
            )
            for topic in set().union(*self._topics.values())
        }
        self._stored_positions, self._is_stale = StoredPositions({}, {}), True
        self._subscriptions_digest: str | None = None  # None until the subscriptions are stored
        self._end_positions: dict[Partition, Position] = {}
        self._shards: Collection[int] = ()
        self._assigned_partitions: list[Partition] = []
        self._sql_topics = config.sql.keys() & self._subscribers.keys()
        open_source = open_source or create_source_factory(config, database.installation[0])
        self._open_source = partial(
            add_sql_inputs(open_source, config, self._decoder, row_log.StoredRowLog(database)),
            self._subscribers,
            with_keys=self._decoder.needs_keys,
            with_headers=self._decoder.needs_headers,
        )
        self._source = self._open_source(is_catch_up=False)
        self._catch_up_source: Source | None = None

    @property
    def lag(self) -> dict[Partition, int]:
        """Offsets after the shared position, of the partitions that this worker reads."""
        return {
            p: self._count_unread(p, self._stored_positions.shared.get(p))
            for p in self._assigned_partitions
        }

    @property
    def catch_up_lag(self) -> dict[str, int]:
        """Unread offsets by model name, over all partitions on which the model is behind."""
        lag: dict[str, int] = defaultdict(int)
        for partition, by_model in self._stored_positions.behind.items():
            for model_name, model_progress in by_model.items():
                lag[model_name] += self._count_unread(partition, model_progress)
        return dict(lag)

    @property
    def paused_inputs(self) -> dict[str, str]:
        """The cause, by topic, for each of this worker's SQL inputs that is failing or slow."""
        return {
            topic: cause
            for source in (self._catch_up_source, self._source)
            if isinstance(source, SqlSource)
            for topic, cause in source.get_paused_topics().items()
        }

    def assign_shards(self, shards: Collection[int]) -> None:
        """Read the partitions whose index in sorted order, modulo SHARD_COUNT, is in `shards`."""
        self._shards, self._is_stale = shards, True

    def reset(self) -> None:
        """Discard the cached database state, which a failover may have rolled back."""
        self._subscriptions_digest, self._is_stale = None, True

    def close(self) -> None:
        self._close_catch_up_source()
        self._source.close()

    def consume_batch(
        self, timeout_seconds: float | None, due_models: Collection[str], now: int
    ) -> int | None:
        """Poll for up to `timeout_seconds`, commit the result, and return its message count.

        If `timeout_seconds` is None, the source is not polled. `due_models` are processed even
        without messages, to drain their inbox or advance their clock. Return None if nothing was
        committed.
        """
        if self._is_stale or self._stored_positions.behind:
            self._load_positions()
        partitions = self._source.fetch_partitions()
        self._assigned_partitions = [
            p for i, p in enumerate(partitions) if i % SHARD_COUNT in self._shards
        ]
        is_behind = not self._stored_positions.behind.keys().isdisjoint(self._assigned_partitions)
        if timeout_seconds is not None and is_behind and sum(self.lag.values()) < MAX_BATCH_RECORDS:
            timeout_seconds = min(timeout_seconds, SHARED_TIMEOUT_SECONDS)
        message_counts = [self._read_shared(timeout_seconds, due_models, now)]
        if not is_behind:
            self._close_catch_up_source()
        elif timeout_seconds is not None:
            message_counts.append(self._read_catch_up(now))
        committed = [message_count for message_count in message_counts if message_count is not None]
        return sum(committed) if committed else None

    def drain_inbox(self, model_names: Collection[str], now: int) -> None:
        """Join the queued batches without advancing the clock, as the source's lag is unknown."""
        for model_name in model_names:
            empty = Batch.empty(self._engine.joiners[model_name].model)
            with self._engine.transaction() as connection:
                self._engine.ingest_batch(connection, model_name, empty, now)

    def _read_shared(
        self, timeout_seconds: float | None, due_models: Collection[str], now: int
    ) -> int | None:
        """Commit one poll from the shared positions, for the caught-up models."""
        shared, behind = self._stored_positions
        starts = {p: _get_position(shared.get(p)) for p in self._assigned_partitions}
        messages, advances = (
            ([], [])
            if timeout_seconds is None
            else self._source.poll(starts, MAX_BATCH_RECORDS, timeout_seconds)
        )
        self._end_positions = self._source.fetch_ends()
        if not advances and not due_models:
            return None
        recipients = {
            advance.partition: self._subscribers[advance.partition.topic] for advance in advances
        }
        for partition in recipients.keys() & behind.keys():
            recipients[partition] = recipients[partition].difference(behind[partition])
        message_count = sum(len(message_batch.values) for message_batch in messages)
        batches = self._decode_messages(messages, recipients, now)
        losses = self._loss_recorder.find_losses(messages, advances, self._stored_positions, now)
        del messages
        with self._open_transaction(advances) as connection:
            progress.advance_positions(connection, advances, _get_event_times(batches))
            self._stored_positions = subscriptions.read_stored_positions(connection)
            for partition in recipients:
                excluded = behind.get(partition, {}).keys()
                if excluded != self._stored_positions.behind.get(partition, {}).keys():
                    raise OffsetConflictError(
                        f"offset conflict on {partition.topic}[{partition.number}]: "
                        "another worker has completed a catch-up"
                    )
            self._write_batches(connection, batches, losses, recipients, due_models, now)
        self._source.acknowledge(advances)
        return message_count

    def _read_catch_up(self, now: int) -> int | None:
        """Commit one poll for the models that are least behind on each partition."""
        shared, behind = self._stored_positions
        starts, stops, recipients = {}, {}, {}
        for partition in behind.keys() & self._assigned_partitions:
            positions = {
                model_name: _get_position(stored)
                for model_name, stored in behind[partition].items()
            }
            start = max(
                positions.values(),
                key=lambda position: position.offset if position else -1,
            )
            starts[partition], stops[partition] = start, shared[partition].position
            recipients[partition] = frozenset(
                model_name for model_name, position in positions.items() if position == start
            )
        source = self._catch_up_source or self._open_source(is_catch_up=True)
        self._catch_up_source = source
        messages, advances = source.poll(starts, MAX_BATCH_RECORDS, CATCH_UP_TIMEOUT_SECONDS, stops)
        if not advances:
            return None
        message_count = sum(len(message_batch.values) for message_batch in messages)
        batches = self._decode_messages(messages, recipients, now)
        losses = self._loss_recorder.find_losses(messages, advances, self._stored_positions, now)
        del messages
        event_times = _get_event_times(batches)
        with self._open_transaction(advances) as connection:
            for advance in sorted(advances, key=lambda advance: advance.partition):
                model_ids = [
                    self._engine.joiners[model_name].model_id
                    for model_name in recipients[advance.partition]
                ]
                stop, event_time = stops[advance.partition], event_times.get(advance.partition)
                subscriptions.advance_catch_up(connection, advance, model_ids, stop, event_time)
            self._stored_positions = subscriptions.read_stored_positions(connection)
            self._write_batches(connection, batches, losses, recipients, (), now)
        return message_count

    @contextmanager
    def _open_transaction(self, advances: list[PositionAdvance]) -> Iterator[Connection]:
        """Open the transaction that stores `advances`, and log their losses once it commits."""
        assert self._subscriptions_digest
        self._is_stale = True  # stays set if the transaction fails
        with self._engine.transaction() as connection:
            subscriptions.lock_subscriptions(connection, self._subscriptions_digest)
            yield connection
        self._is_stale = False
        for advance in advances:
            if advance.loss_description:
                log.error("%s[%d]: %s", *advance.partition, advance.loss_description)

    def _decode_messages(
        self, messages: list[MessageBatch], recipients: Recipients, now: int
    ) -> dict[str, Batch]:
        """Decode each message once, and return a batch for each model that receives any."""
        groups: dict[frozenset[str] | None, list[MessageBatch]] = defaultdict(list)
        for message_batch in messages:
            model_names = recipients[message_batch.partition]
            is_for_all = len(model_names) == len(self._subscribers[message_batch.partition.topic])
            if model_names:
                groups[None if is_for_all else model_names].append(message_batch)
        decoded = [
            self._decoder.decode(message_batches, now, model_names)
            for model_names, message_batches in groups.items()
        ]
        if len(decoded) < 2:
            return decoded[0] if decoded else {}
        return {
            model_name: Batch.concat([batches[model_name] for batches in decoded])
            for model_name in self._topics
        }

    def _write_batches(
        self,
        connection: Connection,
        batches: Mapping[str, Batch],
        losses: PollLosses,
        recipients: Recipients,
        due_models: Collection[str],
        now: int,
    ) -> None:
        """Record each model's losses, ingest its batch and advance its clock."""
        complete_times = row_log.read_complete_times(connection) if self._sql_topics else {}
        for model_name, joiner in self._engine.joiners.items():
            self._loss_recorder.record_losses(connection, model_name, losses, recipients, now)
            batch = batches[model_name] if model_name in batches else Batch.empty(joiner.model)
            if len(batch) or batch.rejects or model_name in due_models:
                self._engine.ingest_batch(connection, model_name, batch, now)
                self._engine.advance_clock(
                    connection, model_name, self._compute_clock_limit(model_name, complete_times)
                )

    def _compute_clock_limit(
        self, model_name: str, complete_times: Mapping[tuple[int, str], int]
    ) -> int | None:
        """Return the event time that the model's clock must not pass, or None.

        That is the lowest watermark of any partition with unread records, or of a label topic that
        is being backfilled. A table may always have unread rows, so beyond its watermark the clock
        advances only to its entry in `complete_times`.
        """
        limits: list[int] = []
        topic_times: dict[str, int] = {}
        for partition in self._end_positions:
            if partition.topic in self._topics[model_name]:
                model_progress = self._stored_positions.get_progress(model_name, partition)
                watermark = (model_progress and model_progress.watermark) or 0
                topic_times[partition.topic] = max(watermark, topic_times.get(partition.topic, 0))
                if self._count_unread(partition, model_progress):
                    limits.append(watermark)
        for topic in self._sql_topics & self._topics[model_name]:
            model_id = self._engine.joiners[model_name].model_id
            limits.append(max(topic_times.get(topic, 0), complete_times.get((model_id, topic), 0)))
        if guard := self._backfill_guards.get(model_name):
            limit = guard.update_clock_limit(topic_times, time.monotonic())
            limits += [] if limit is None else [limit]
        return min(limits, default=None)

    def _count_unread(self, partition: Partition, stored: PartitionProgress | None) -> int:
        """Return the number of offsets between `stored` and the end of `partition`."""
        end = self._end_positions.get(partition)
        if end is None:
            return 0
        if stored is None or stored.position.topic_id != end.topic_id:
            return end.offset
        return max(end.offset - stored.position.offset, 0)

    def _load_positions(self) -> None:
        """Store the subscriptions if that is still to do, and read the stored positions."""
        if self._subscriptions_digest is None:
            joiners = self._engine.joiners
            topics_by_model = {
                joiners[model_name].model_id: topics for model_name, topics in self._topics.items()
            }
            with self._database.write() as connection:
                digest = subscriptions.subscribe_models(connection, topics_by_model)
            self._subscriptions_digest = digest
        with self._database.read() as connection:
            self._stored_positions = subscriptions.read_stored_positions(connection)
            self._loss_recorder.load_open_partitions(connection)
        self._is_stale = False

    def _close_catch_up_source(self) -> None:
        if self._catch_up_source:
            self._catch_up_source.close()
        self._catch_up_source = None


def _get_position(stored: PartitionProgress | None) -> Position | None:
    return stored.position if stored else None


def _get_event_times(batches: Mapping[str, Batch]) -> dict[Partition, int]:
    """Return the latest event time, in epoch seconds, that any model reached in each partition."""
    watermarks = sorted(
        (event_time, p)
        for batch in batches.values()
        for p, event_time in batch.partition_watermarks.items()
    )
    return {partition: event_time for event_time, partition in watermarks}
