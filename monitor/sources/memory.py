"""The in-memory implementation of `Source`, which runs the worker loop without a broker."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from monitor.domain.records import MessageBatch, Partition
from monitor.sources.cursor import PartitionOffsets
from monitor.sources.seekable import SeekableSource
from monitor.util.errors import UnavailableError


@dataclass
class _PartitionData:
    topic_id: str
    start_offset: int = 0
    values: list[bytes | None] = field(default_factory=list)  # indexed by offset
    timestamps_ms: list[int] = field(default_factory=list)


class MemoryBroker:
    """Holds topics in lists. Messages have no key and no headers. Not thread-safe."""

    def __init__(self) -> None:
        self.partitions: dict[Partition, _PartitionData] = {}

    def create_topic(self, topic: str, partition_count: int) -> None:
        topic_id = secrets.token_hex(8)
        for number in range(partition_count):
            self.partitions[Partition(topic, number)] = _PartitionData(topic_id)

    def delete_topic(self, topic: str) -> None:
        self.partitions = {p: data for p, data in self.partitions.items() if p.topic != topic}

    def append_messages(self, partition: Partition, values: Iterable[bytes | None]) -> None:
        data = self.partitions[partition]
        for value in values:
            data.values.append(value)
            data.timestamps_ms.append(int(time.time() * 1000))

    def delete_messages(self, partition: Partition, before_offset: int) -> None:
        """Delete the messages below `before_offset`, as retention does."""
        self.partitions[partition].start_offset = before_offset

    def open_source(self, topics: Iterable[str], **_options: bool) -> "MemorySource":
        """Implements `SourceFactory`."""
        return MemorySource(self, topics)


class MemorySource(SeekableSource):
    """Reads a MemoryBroker."""

    def __init__(self, broker: MemoryBroker, topics: Iterable[str]) -> None:
        self._broker, self._topics = broker, set(topics)

    def fetch_offsets(self) -> dict[Partition, PartitionOffsets]:
        offsets = {
            partition: PartitionOffsets(data.topic_id, data.start_offset, len(data.values))
            for partition, data in self._broker.partitions.items()
            if partition.topic in self._topics
        }
        if missing := self._topics - {partition.topic for partition in offsets}:
            raise UnavailableError(f"there is no topic named {min(missing)!r}")
        return offsets

    def read_messages(
        self, partition: Partition, start: int, stop: int
    ) -> tuple[MessageBatch, int]:
        data = self._broker.partitions[partition]
        values, timestamps_ms = data.values[start:stop], data.timestamps_ms[start:stop]
        return MessageBatch(partition, range(start, stop), values, timestamps_ms), stop
