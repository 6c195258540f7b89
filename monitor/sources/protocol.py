"""The interface between the worker loop and a stream of partitioned, offset-addressed messages."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance


class Source(Protocol):
    """A reader of a fixed set of topics, for use by one thread.

    The caller owns the positions: it stores each poll's advances with the counts, and passes the
    stored positions to the next poll. A poll that was not stored is therefore read again.

    Every method raises UnavailableError while the source or one of its topics is unavailable, and
    may be called again afterwards.
    """

    def fetch_partitions(self) -> list[Partition]:
        """Return every partition of the topics, sorted."""

    def fetch_ends(self) -> dict[Partition, Position]:
        """Return the position after the last message of each partition that holds messages."""

    def poll(
        self,
        starts: Mapping[Partition, Position | None],
        max_records: int,
        timeout_seconds: float,
        stops: Mapping[Partition, Position] | None = None,
    ) -> tuple[list[MessageBatch], list[PositionAdvance]]:
        """Read the partitions in `starts`, each from its position; None means the earliest.

        Returns after `timeout_seconds` or about `max_records` messages. There is one advance for
        each partition that moved, and its `old` is the value in `starts`. Messages that no longer
        exist are reported in the advance's `lost_count` and `loss_description`.

        `stops` has an exclusive upper bound for every partition in `starts`. A partition that
        reaches it advances to exactly that position, and the poll returns once all have.
        """

    def acknowledge(self, advances: Iterable[PositionAdvance]) -> None:
        """Report stored advances to external lag tools. This never affects what is read."""

    def close(self) -> None:
        """Release connections and threads."""


class SourceFactory(Protocol):
    def __call__(
        self, topics: Iterable[str], *, with_keys: bool, with_headers: bool, is_catch_up: bool
    ) -> Source:
        """Open a source. With `is_catch_up`, every poll has `stops` and none is acknowledged."""
