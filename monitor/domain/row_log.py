"""The row log: an append-only record of the row versions that were read from each SQL input."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class RowChunk(NamedTuple):
    """The row versions of one poll. The field names are SQL column names."""

    topic: str
    end_offset: int  # the number of row versions read, including this chunk's
    row_count: int
    min_key: int  # bounds of the rows' cursor values, as integers
    max_key: int
    cursors: str  # JSON: the rows' first and last cursor value, and the next poll's first
    digest_columns: list[str]  # the columns that the digests cover; the cursor is the first
    added: bytes  # (cursor hash, row digest) of each row, as little-endian uint64
    replaced: bytes  # the same, of the earlier versions that these rows replaced in place


class RowLog(Protocol):
    """Access to the stored row log. Thread-safe; every method may raise UnavailableError."""

    def read_last_chunk(self, topic: str) -> RowChunk | None:
        """Return the chunk with the highest offsets, without its digests."""

    def read_overlapping_chunks(self, topic: str, min_key: int, max_key: int) -> list[RowChunk]:
        """Return the chunks whose key range overlaps [min_key, max_key]."""

    def read_next_chunks(self, topic: str, start: int, stop: int, max_rows: int) -> list[RowChunk]:
        """Return the first chunks of offsets [start, stop): one, or up to `max_rows` rows."""

    def read_newest_times(self) -> dict[int, int]:
        """Return the newest event time (epoch seconds) that each model has read, by model id."""

    def save_complete_times(self, topic: str, event_times: Mapping[int, int]) -> None:
        """Record that `topic` was read to its end after the models had reached `event_times`."""
