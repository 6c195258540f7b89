"""The Kafka implementation of `Source`."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, LogTruncationError, OffsetOutOfRangeError

from monitor.config.kafka import KafkaSettings
from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance
from monitor.sources.cursor import (
    PartitionCursor,
    PartitionOffsets,
    is_topic_recreated,
    limit_offsets,
    truncate_messages,
)
from monitor.sources.kafka.batches import MessageRun, RequestedFields
from monitor.sources.kafka.client import BatchConsumer
from monitor.sources.kafka.connection import create_consumer, translate_error
from monitor.sources.kafka.offsets import MissingTopicError, fetch_partition_offsets
from monitor.util.errors import MonitorError, UnavailableError

POLL_BYTES = 32 << 20
METADATA_INTERVAL_SECONDS = 1
GROUP_COMMIT_INTERVAL_SECONDS = 2
STALL_TIMEOUT_SECONDS = 70  # longer than the default `request_timeout_ms`

logger = logging.getLogger(__name__)


class KafkaSource:
    """Reads the partitions that the caller names, without joining a consumer group.

    `group` only receives a copy of the offsets for lag tools. Two databases that use the same
    group therefore cannot take records from each other.

    The constructor raises MonitorError for what the user must fix, but accepts a missing topic.
    After that, every failure is an UnavailableError, and the next call connects again.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topics: Iterable[str],
        *,
        group: str,
        with_keys: bool = False,
        with_headers: bool = False,
        is_catch_up: bool = False,
    ) -> None:
        self._settings, self._topics = settings, sorted(set(topics))
        self._group = None if is_catch_up else group
        # A catch-up reads only records that exist, so the broker must not wait for more.
        self._reader_options = {"fetch_min_bytes": 1} if is_catch_up else {}
        self._requested_fields = RequestedFields(with_keys, with_headers)
        self._reader: BatchConsumer | None = None
        # A separate client, so that its requests never queue behind a fetch.
        self._metadata_client: BatchConsumer | None = None
        self._partition_offsets: dict[Partition, PartitionOffsets] = {}
        self._cursors: dict[Partition, PartitionCursor] = {}
        self._must_seek = True
        self._group_offsets: dict[Partition, Position] = {}
        self._has_group_commit_failed = False
        self._metadata_due_at = self._group_commit_due_at = 0.0
        self._stalled_seconds = 0.0
        if not is_catch_up:
            with self._translate_errors(MonitorError), suppress(MissingTopicError):
                self._refresh_metadata()

    def fetch_partitions(self) -> list[Partition]:
        with self._translate_errors(UnavailableError):
            self._refresh_metadata()
        return sorted(self._partition_offsets)

    def fetch_ends(self) -> dict[Partition, Position]:
        """See `Source`. The result is at most METADATA_INTERVAL_SECONDS old."""
        with self._translate_errors(UnavailableError):
            self._refresh_metadata()
        ends = {}
        for partition, offsets in self._partition_offsets.items():
            read_offset = (
                self._cursors[partition].position.offset if partition in self._cursors else 0
            )
            if (end := max(offsets.end, read_offset)) > offsets.start:
                ends[partition] = Position(end, offsets.topic_id)
        return ends

    def poll(
        self,
        starts: Mapping[Partition, Position | None],
        max_records: int,
        timeout_seconds: float,
        stops: Mapping[Partition, Position] | None = None,
    ) -> tuple[list[MessageBatch], list[PositionAdvance]]:
        """See `Source`. A poll also returns once its messages amount to POLL_BYTES."""
        deadline = time.monotonic() + timeout_seconds
        with self._translate_errors(UnavailableError):
            self._refresh_metadata()
            offsets_by_partition = limit_offsets(self._partition_offsets, stops)
            starts = {p: start for p, start in starts.items() if p in offsets_by_partition}
            if not starts:
                self._close_reader()
                self._cursors, self._group_offsets = {}, {}
                time.sleep(timeout_seconds if stops is None else 0)
                return [], []
            reader = self._reader = self._reader or create_consumer(
                self._settings, self._group, **self._reader_options
            )
            if (
                stops
                or self._must_seek
                or starts != {p: cursor.stored for p, cursor in self._cursors.items()}
            ):
                self._seek_partitions(
                    reader, starts, offsets_by_partition, is_bounded=stops is not None
                )
            self._commit_group_offsets(reader)
            messages = self._read_messages(reader, max_records, deadline, stops)
            if self._must_seek:
                return [], []
            advances = [
                advance for cursor in self._cursors.values() if (advance := cursor.pop_advance())
            ]
            has_unread = any(
                cursor.position.offset < offsets_by_partition[p].end
                for p, cursor in self._cursors.items()
            )
            if self._track_stall(has_unread and not advances, timeout_seconds):
                raise KafkaTimeoutError(
                    f"it has unread records, but sent none in {STALL_TIMEOUT_SECONDS} s"
                )
        return messages, advances

    def acknowledge(self, advances: Iterable[PositionAdvance]) -> None:
        self._group_offsets |= {advance.partition: advance.new for advance in advances}

    def close(self) -> None:
        if self._reader and self._group:
            with suppress(KafkaError):
                self._reader.commit(self._build_group_offsets(), timeout_ms=1_000)
        self._disconnect()

    @contextmanager
    def _translate_errors(self, error_class: type[MonitorError]) -> Iterator[None]:
        """Raise any Kafka or monitor error as `error_class`, and reset the affected clients."""
        try:
            yield
        except KafkaError as error:
            self._disconnect()  # new clients rediscover the brokers, and have no stale state
            raise _convert_error(error_class, translate_error(self._settings, error)) from error
        except MonitorError as error:
            self._must_seek = True
            if not self._reader:
                self._disconnect()
            raise _convert_error(error_class, error) from None

    def _refresh_metadata(self) -> None:
        """Fetch each partition's offsets if due, and drop the reader if a topic was recreated."""
        if time.monotonic() < self._metadata_due_at:
            return
        self._metadata_client = self._metadata_client or create_consumer(self._settings)
        requested_at = time.monotonic()
        previous, self._partition_offsets = (
            self._partition_offsets,
            fetch_partition_offsets(self._metadata_client, self._topics),
        )
        self._metadata_due_at = requested_at + METADATA_INTERVAL_SECONDS
        current = self._partition_offsets
        if any(
            p not in current or is_topic_recreated(offsets.topic_id, current[p].topic_id)
            for p, offsets in previous.items()
        ):
            self._close_reader()  # it may hold records of the old topic
            self._cursors = {}

    def _seek_partitions(
        self,
        reader: BatchConsumer,
        starts: Mapping[Partition, Position | None],
        offsets_by_partition: Mapping[Partition, PartitionOffsets],
        is_bounded: bool,
    ) -> None:
        """Assign the partitions in `starts`, and seek those whose position differs."""
        previous = self._cursors
        reader.assign([TopicPartition(*partition) for partition in starts])
        self._cursors = {
            p: PartitionCursor(p, starts[p], offsets_by_partition[p], is_bounded)
            for p in sorted(starts)
        }
        for partition, cursor in self._cursors.items():
            key = TopicPartition(*partition)
            is_unmoved = partition in previous and previous[partition].position == cursor.position
            if is_unmoved:
                cursor.leader_epoch = previous[partition].leader_epoch
            if not is_unmoved or self._must_seek or key in reader.paused():
                reader.seek_after(partition, cursor.position.offset, cursor.leader_epoch)
                reader.resume(key)
        self._group_offsets = {partition: start for partition, start in starts.items() if start}
        self._must_seek = False

    def _read_messages(
        self,
        reader: BatchConsumer,
        max_records: int,
        deadline: float,
        stops: Mapping[Partition, Position] | None,
    ) -> list[MessageBatch]:
        """Fetch until `max_records`, POLL_BYTES, `stops` or the monotonic `deadline`."""
        message_batches, remaining_bytes = [], POLL_BYTES
        while max_records > 0 and remaining_bytes > 0:
            if stops and not self._pause_finished(reader, stops):
                break
            remaining_seconds = max(deadline - time.monotonic(), 0)
            try:
                run = reader.fetch_run(max_records, self._requested_fields, remaining_seconds)
            except OffsetOutOfRangeError as error:
                self._recover_positions(reader, dict.fromkeys(error.args[0]), stops)
                break
            except LogTruncationError as error:
                self._recover_positions(reader, error.divergent_offsets, stops)
                break
            if run:
                partition = run.messages.partition
                if stops and run.next_offset > stops[partition].offset:
                    run = _truncate_run(run, stops[partition].offset)
                    reader.pause(TopicPartition(*partition))  # it has passed the cursor
                self._cursors[partition].move_to(
                    run.next_offset, run.leader_epoch, run.lost_count, run.loss_description
                )
                if run.messages.values:
                    message_batches.append(run.messages)
                max_records, remaining_bytes = (
                    max_records - len(run.messages.values),
                    remaining_bytes - run.size,
                )
            elif not remaining_seconds:
                break
        return message_batches

    def _pause_finished(self, reader: BatchConsumer, stops: Mapping[Partition, Position]) -> int:
        """Pause the partitions that have reached `stops`, and return how many have not."""
        finished = [p for p, cursor in self._cursors.items() if cursor.position == stops[p]]
        reader.pause(*(TopicPartition(*partition) for partition in finished))
        return len(self._cursors) - len(finished)

    def _recover_positions(
        self,
        reader: BatchConsumer,
        divergent_offsets: dict[TopicPartition, OffsetAndMetadata | None],
        stops: Mapping[Partition, Position] | None,
    ) -> None:
        """Seek each out-of-range or truncated partition to its first possibly unread offset."""
        self._metadata_due_at = 0
        self._refresh_metadata()
        offsets_by_partition = limit_offsets(self._partition_offsets, stops)
        for key, diverged in divergent_offsets.items():
            partition = Partition(*key)
            if cursor := self._cursors.get(partition):  # None if the topic was recreated
                cursor.recover_position(
                    offsets_by_partition[partition], diverged and diverged.offset
                )
                reader.seek_after(partition, cursor.position.offset, cursor.leader_epoch)

    def _track_stall(self, is_stalled: bool, seconds: float) -> bool:
        """Return whether polls have been stalled for longer than STALL_TIMEOUT_SECONDS.

        Only the `seconds` spent in polls count, since the caller may pause between them.
        """
        self._stalled_seconds = self._stalled_seconds + seconds if is_stalled else 0
        return self._stalled_seconds > STALL_TIMEOUT_SECONDS

    def _commit_group_offsets(self, reader: BatchConsumer) -> None:
        """Commit the stored offsets to the consumer group asynchronously, if that is due."""
        if self._group and self._group_offsets and time.monotonic() >= self._group_commit_due_at:
            self._group_commit_due_at = time.monotonic() + GROUP_COMMIT_INTERVAL_SECONDS
            reader.commit_async(self._build_group_offsets(), self._log_group_commit_failure)

    def _log_group_commit_failure(self, _offsets: object, result: object) -> None:
        """Log the first of consecutive failed offset commits."""
        has_failed = isinstance(result, Exception)
        if has_failed and not self._has_group_commit_failed:
            logger.warning(
                "cannot commit offsets to group %r; only lag tools are affected: %s",
                self._group,
                result,
            )
        self._has_group_commit_failed = has_failed

    def _build_group_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            TopicPartition(*partition): OffsetAndMetadata(position.offset, "", -1)
            for partition, position in self._group_offsets.items()
        }

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close(autocommit=False, timeout_ms=1_000)
        self._reader, self._must_seek, self._stalled_seconds = None, True, 0

    def _disconnect(self) -> None:
        self._close_reader()
        if self._metadata_client:
            self._metadata_client.close()
        self._metadata_client, self._metadata_due_at = None, 0


def _truncate_run(run: MessageRun, stop_offset: int) -> MessageRun:
    """Return the part of `run` before `stop_offset`, with an unknown leader epoch."""
    return MessageRun(truncate_messages(run.messages, stop_offset), run.size, stop_offset, -1)


def _convert_error(error_class: type[MonitorError], error: MonitorError) -> MonitorError:
    return error if isinstance(error, error_class) else error_class(str(error))
