"""The part of `Source` that is common to all inputs that can be read at any offset."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance
from monitor.sources.cursor import PartitionCursor, PartitionOffsets, limit_offsets


class SeekableSource(ABC):
    """Implements `Source`, including loss detection, on two methods. A poll never waits."""

    @abstractmethod
    def fetch_offsets(self) -> dict[Partition, PartitionOffsets]:
        """Return the current offset range of each partition, or raise UnavailableError."""

    @abstractmethod
    def read_messages(
        self, partition: Partition, start: int, stop: int
    ) -> tuple[MessageBatch, int]:
        """Return messages from offset `start`, and the next offset, which is in (start, stop]."""

    def fetch_partitions(self) -> list[Partition]:
        return sorted(self.fetch_offsets())

    def fetch_ends(self) -> dict[Partition, Position]:
        return {
            partition: Position(offsets.end, offsets.topic_id)
            for partition, offsets in self.fetch_offsets().items()
            if offsets.end > offsets.start
        }

    def poll(
        self,
        starts: Mapping[Partition, Position | None],
        max_records: int,
        timeout_seconds: float,
        stops: Mapping[Partition, Position] | None = None,
    ) -> tuple[list[MessageBatch], list[PositionAdvance]]:
        """See `Source`. `max_records` is divided evenly among the partitions with unread data."""
        offsets_by_partition = limit_offsets(self.fetch_offsets(), stops)
        cursors, unread_ends = {}, {}
        for partition in sorted(starts.keys() & offsets_by_partition.keys()):
            offsets = offsets_by_partition[partition]
            cursor = cursors[partition] = PartitionCursor(partition, starts[partition], offsets)
            if not offsets.start <= cursor.position.offset <= offsets.end:
                cursor.recover_position(offsets, None)
            if cursor.position.offset < offsets.end:
                unread_ends[partition] = offsets.end
        messages = []
        for partition, end in unread_ends.items():
            start = cursors[partition].position.offset
            stop = min(start + max(max_records // len(unread_ends), 1), end)
            message_batch, next_offset = self.read_messages(partition, start, stop)
            cursors[partition].move_to(next_offset, -1)
            if message_batch.values:
                messages.append(message_batch)
        advances = [advance for cursor in cursors.values() if (advance := cursor.pop_advance())]
        return messages, advances

    def acknowledge(self, advances: Iterable[PositionAdvance]) -> None:  # noqa: B027
        """Do nothing: there is no external lag tool."""

    def close(self) -> None:  # noqa: B027
        """Do nothing: no resource is held between calls."""
