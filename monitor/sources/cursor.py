"""Tracks the read position of one partition, and the offsets that were lost."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance


class PartitionOffsets(NamedTuple):
    """The range of offsets [start, end) that one partition holds."""

    topic_id: str  # "" before Kafka 2.8
    start: int
    end: int  # the last stable offset


class PartitionCursor:
    """The read position of one partition, and the losses since its last stored position."""

    def __init__(
        self,
        partition: Partition,
        stored: Position | None,
        offsets: PartitionOffsets,
        is_bounded: bool = False,
    ) -> None:
        """Start at `stored`, or at the earliest offset if it is None or the topic was recreated.

        `is_bounded` means that `offsets` is from `limit_offsets`: a position past its end is
        invalid.
        """
        self._partition, self.stored = partition, stored
        self._lost_count, self._loss_descriptions = 0, list[str]()
        self.position = Position(stored.offset if stored else offsets.start, offsets.topic_id)
        self.leader_epoch = -1  # of the last batch read
        if stored and is_topic_recreated(stored.topic_id, offsets.topic_id):
            loss_description = (
                "the topic was deleted and recreated; unread records of the old topic are lost"
            )
            self.move_to(
                offsets.start, -1, lost_count=offsets.start, loss_description=loss_description
            )
        elif is_bounded and self.position.offset > offsets.end:
            self.recover_position(offsets, None)

    def move_to(
        self, offset: int, leader_epoch: int, lost_count: int = 0, loss_description: str = ""
    ) -> None:
        """Set the next offset to read, and record any loss on the way to it."""
        self.position, self.leader_epoch = self.position._replace(offset=offset), leader_epoch
        self._lost_count += lost_count
        if loss_description and loss_description not in self._loss_descriptions:
            self._loss_descriptions.append(loss_description)

    def recover_position(self, offsets: PartitionOffsets, diverged_at: int | None) -> None:
        """Move an out-of-range position to the first offset that may be unread.

        `diverged_at` is the offset from which the log was truncated, if the broker reported it.
        """
        offset = self.position.offset
        if offset < offsets.start:
            loss_description = (
                f"offsets {offset} to {offsets.start - 1} were deleted before they were read"
            )
            self.move_to(
                offsets.start,
                -1,
                lost_count=offsets.start - offset,
                loss_description=loss_description,
            )
        else:
            # Reading a record twice is safe, as the join counts an id once.
            resume_offset = max(diverged_at or 0, offsets.start)
            self.move_to(
                resume_offset,
                -1,
                loss_description=(
                    f"the log was truncated below {offset}; reading from {resume_offset}"
                ),
            )

    def pop_advance(self) -> PositionAdvance | None:
        """Return the change since the last call, which the caller must store, or None."""
        if self.position == self.stored and not self._loss_descriptions:
            return None
        loss_description = "; ".join(self._loss_descriptions)
        advance = PositionAdvance(
            self._partition, self.stored, self.position, self._lost_count, loss_description
        )
        self.stored, self._lost_count, self._loss_descriptions = self.position, 0, []
        return advance


def is_topic_recreated(old_id: str, new_id: str) -> bool:
    """Return whether both topic ids are known and differ."""
    return bool(old_id and new_id) and old_id != new_id


def limit_offsets(
    offsets_by_partition: Mapping[Partition, PartitionOffsets],
    stops: Mapping[Partition, Position] | None,
) -> Mapping[Partition, PartitionOffsets]:
    """Return the offsets capped at `stops`, omitting partitions whose topic id has changed."""
    if stops is None:
        return offsets_by_partition
    return {
        partition: PartitionOffsets(offsets.topic_id, min(offsets.start, stop.offset), stop.offset)
        for partition, stop in stops.items()
        if (offsets := offsets_by_partition.get(partition)) and offsets.topic_id == stop.topic_id
    }


def truncate_messages(messages: MessageBatch, stop_offset: int) -> MessageBatch:
    """Return the messages whose offset is below `stop_offset`."""
    count = bisect_left(messages.offsets, stop_offset)
    return MessageBatch(
        messages.partition,
        messages.offsets[:count],
        messages.values[:count],
        messages.timestamps[:count],
        messages.keys and messages.keys[:count],
        messages.headers and messages.headers[:count],
    )
