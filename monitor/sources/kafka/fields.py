"""Parses the records inside Kafka's batches, one field at a time across all records.

A record is: length, attributes (one byte), timestamp delta, offset delta, key, value, headers.
Numbers are zigzag varints, and a key or value is its length (-1 for null) and then its bytes.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from kafka.record.util import decode_varint
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Headers = Sequence[tuple[str, bytes | None]]

MIN_RECORD_BYTES = 7
MIN_VECTORIZED_BATCHES = 128  # from this many batches on, numpy scans faster than Python


class ByteSpans(NamedTuple):
    """The byte offset and size of each record's key or value."""

    starts: Ints
    sizes: Ints  # -1 for null

    @property
    def ends(self) -> Ints:
        return self.starts + np.maximum(self.sizes, 0)

    def extract_bytes(self, data: bytes) -> list[bytes | None]:
        spans = zip(self.starts.data, self.ends.data, strict=True)
        values: list[bytes | None] = [data[start:end] for start, end in spans]
        for null_index in np.flatnonzero(self.sizes < 0).tolist():
            values[null_index] = None
        return values


class RecordFields(NamedTuple):
    """The parsed fields, with one element per record."""

    time_deltas: Ints
    offset_deltas: Ints
    keys: ByteSpans
    values: ByteSpans


def parse_records(data: bytes, starts: Ints, ends: Ints, counts: Ints) -> RecordFields:
    """Parse the batch bodies `data[starts:ends]`, which hold `counts` records, each above 0.

    Raise ValueError if the lengths are inconsistent.
    """
    if (counts * MIN_RECORD_BYTES > ends - starts).any():
        raise ValueError("it claims more records than it has room for")
    raw = np.frombuffer(data, np.uint8)
    lengths, positions = _decode_varints(raw, _find_record_starts(data, starts, counts))
    record_ends = positions + lengths
    time_deltas, positions = _decode_varints(raw, positions + 1)
    offset_deltas, positions = _decode_varints(raw, positions)
    sizes, positions = _decode_varints(raw, positions)
    keys = ByteSpans(positions, sizes)
    sizes, positions = _decode_varints(raw, keys.ends)
    values = ByteSpans(positions, sizes)
    is_valid = (
        (keys.ends >= keys.starts) & (values.starts <= values.ends) & (values.ends < record_ends)
    )
    if not is_valid.all() or (record_ends[counts.cumsum() - 1] != ends).any():
        raise ValueError("the lengths of its records do not add up")
    return RecordFields(time_deltas, offset_deltas, keys, values)


def parse_headers(data: bytes, starts: Ints) -> list[Headers]:
    """Return the (name, value) headers of each record, whose header counts are at `starts`."""
    headers: list[Headers] = [()] * len(starts)
    indexes_with_headers = np.flatnonzero(np.frombuffer(data, np.uint8)[starts])
    for record, position in zip(
        indexes_with_headers.tolist(), starts[indexes_with_headers].tolist(), strict=True
    ):
        count, position = decode_varint(data, position)
        headers[record] = pairs = []
        for _ in range(count):
            size, position = decode_varint(data, position)
            if size < 0:
                raise ValueError("a header has no name")
            name = data[position : position + size].decode(errors="replace")
            size, position = decode_varint(data, position + size)
            pairs.append((name, data[position : position + size] if size >= 0 else None))
            position += max(size, 0)
    return headers


def _decode_varints(raw: NDArray[np.uint8], positions: Ints) -> tuple[Ints, Ints]:
    """Return the zigzag varint at each of `positions`, and the position after each."""
    byte = raw[positions]
    bits = (byte & 0x7F).astype(np.uint64)
    positions = positions + 1
    shift = 7
    while (has_more := byte > 0x7F).any():
        if shift > 63:
            raise ValueError("a varint is not terminated")
        byte = raw.take(positions, mode="clip") * has_more
        bits |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
        positions += has_more
        shift += 7
    return (bits >> np.uint64(1)).view(np.int64) ^ -(bits.view(np.int64) & 1), positions


def _find_record_starts(data: bytes, starts: Ints, counts: Ints) -> Ints:
    """Return the byte offset of every record. Batches are scanned in parallel, if many."""
    raw = np.frombuffer(data, np.uint8)
    record_starts = np.empty(counts.sum(), np.int64)
    positions, slots, remaining_counts = starts, counts.cumsum() - counts, counts
    while len(positions) >= MIN_VECTORIZED_BATCHES:
        record_starts[slots] = positions
        active = np.flatnonzero(remaining_counts > 1)
        lengths, positions = _decode_varints(raw, positions[active])
        positions, slots, remaining_counts = (
            positions + lengths,
            slots[active] + 1,
            remaining_counts[active] - 1,
        )
    for start, slot, count in zip(
        positions.tolist(), slots.tolist(), remaining_counts.tolist(), strict=True
    ):
        record_starts[slot : slot + count] = _scan_record_starts(data, start, count)
    return record_starts


def _scan_record_starts(data: bytes, position: int, count: int) -> list[int]:
    """Return the byte offsets of `count` consecutive records, the first at `position`."""
    sizes = _build_size_table()
    return [position] + [
        position := position
        + (sizes[data[position + 1]][data[position]] or _read_record_size(data, position))
        for _ in range(count - 1)
    ]


def _read_record_size(data: bytes, position: int) -> int:
    """Return the size of the record at `position`, including its length prefix."""
    length, after = decode_varint(data, position)
    if not 0 < length < len(data):
        raise ValueError("a record's length is out of range")
    return int(after + length - position)


@cache
def _build_size_table() -> list[list[int]]:
    """Return a record's size by [second byte][first byte], or 0 if two bytes are too few."""
    second, first = np.ogrid[:256, :256]
    two_bytes = np.where(second < 0x80, ((first & 0x7F | second << 7) >> 1) + 2, 0)
    sizes: list[list[int]] = np.where(first < 0x80, (first >> 1) + 1, two_bytes).tolist()
    return sizes
