"""Parses one partition's fetched record batches, creating one object per record: its value.

Like kafka-python's `poll()`, it verifies the checksums, and omits control batches, aborted
transactions and the records before the requested offset.
"""

import struct
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from kafka.errors import KafkaError
from kafka.record import MemoryRecords
from numpy.lib.stride_tricks import sliding_window_view

from monitor.domain.records import MessageBatch, Partition
from monitor.sources.kafka import fields
from monitor.sources.kafka.compression import (
    MAX_BATCH_BYTES,
    OversizedBatchError,
    create_decompressors,
)
from monitor.sources.kafka.fields import Ints
from monitor.util.errors import UnavailableError

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("first_time", ">i8"),
        ("max_time", ">i8"),
        ("producer", ">i8"),
        ("producer_epoch_and_sequence", "V6"),
        ("count", ">i4"),
    ]
)
LENGTH_END, MAGIC_OFFSET, CRC_END = 12, 16, 21
CODEC, BROKER_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20

RUN_BYTES = 4 << 20  # a run ends with the batch that takes its uncompressed size past this


class RequestedFields(NamedTuple):
    """Whether to extract each message's key and headers."""

    keys: bool
    headers: bool


class MessageRun(NamedTuple):
    """The messages of consecutive record batches, and the position after them."""

    messages: MessageBatch
    size: int  # bytes, uncompressed
    next_offset: int
    leader_epoch: int
    lost_count: int = 0
    loss_description: str = ""


class RecordBatchIterator:
    """Reads one fetch response in runs. `aborted` holds (producer id, first offset) pairs."""

    def __init__(
        self,
        partition: Partition,
        data: bytes,
        offset: int,
        aborted: Iterable[tuple[int, int]],
        requested_fields: RequestedFields,
    ) -> None:
        self._partition, self._data, self._offset, self._requested_fields = (
            partition,
            data,
            offset,
            requested_fields,
        )
        self._aborted = sorted(aborted, key=lambda transaction: -transaction[1])
        self._aborted_producers: set[int] = set()
        self._bounds: Ints | None = None  # byte offsets of the unread batches

    @property
    def is_exhausted(self) -> bool:
        return self._bounds is not None and len(self._bounds) < 2

    def read_run(self, max_records: int) -> MessageRun | None:
        """Return the next whole batches, up to the one that reaches `max_records`, or None.

        Raise UnavailableError if a batch is corrupt.
        """
        try:
            if self._bounds is None:
                self._bounds = _find_batch_bounds(self._data)
            if self.is_exhausted:
                return None
            run, batch_count = self._parse_batches(self._bounds[: max_records + 1], max_records)
        except (ValueError, IndexError, KafkaError) as error:
            topic, number = self._partition
            raise UnavailableError(
                f"Kafka sent a damaged batch for {topic}[{number}], at or after offset "
                f"{self._offset}: {error}"
            ) from error
        self._bounds, self._offset = self._bounds[batch_count:], max(run.next_offset, self._offset)
        return run._replace(next_offset=self._offset)

    def _parse_batches(self, bounds: Ints, max_records: int) -> tuple[MessageRun, int]:
        """Return a run from the batches at the byte offsets `bounds`, and its batch count."""
        raw = np.frombuffer(self._data, np.uint8)
        is_legacy = raw[bounds[:-1] + MAGIC_OFFSET] < 2
        same_format_count = int(np.argmax(is_legacy != is_legacy[0])) or len(is_legacy)
        if is_legacy[0]:
            return self._parse_legacy_messages(
                self._data[bounds[0] : bounds[same_format_count]]
            ), same_format_count
        if (np.diff(bounds[: same_format_count + 1]) < HEADER.itemsize).any():
            raise ValueError("it is shorter than its header")
        headers = sliding_window_view(raw, HEADER.itemsize)[bounds[:same_format_count]].view(
            HEADER
        )[:, 0]
        batch_count = int(np.argmax(headers["count"].cumsum() >= max_records) + 1)
        batch_count = (
            batch_count
            if headers["count"][:batch_count].sum() >= max_records
            else same_format_count
        )
        data, starts, ends = (
            self._data,
            bounds[:batch_count] + HEADER.itemsize,
            bounds[1 : batch_count + 1],
        )
        codecs = headers["attributes"][:batch_count] & CODEC
        if codecs.any():
            data, starts, ends = _decompress_batches(data, starts, ends, codecs)
            batch_count = len(starts)
        headers = headers[: max(batch_count, 1)]
        _verify_checksums(raw, bounds[: len(headers) + 1], headers["crc"])
        last = headers[-1]
        next_offset = int(last["base_offset"]) + int(last["last_offset_delta"]) + 1
        visible_indexes = np.flatnonzero(self._find_visible_batches(headers)[:batch_count])
        messages = self._extract_messages(
            data, starts[visible_indexes], ends[visible_indexes], headers[visible_indexes]
        )
        run = MessageRun(
            messages, int((ends - starts).sum()), next_offset, int(last["leader_epoch"])
        )
        if not batch_count:
            loss_description = (
                f"a batch that expands past {MAX_BATCH_BYTES >> 20} MB was left unread"
            )
            run = run._replace(lost_count=int(last["count"]), loss_description=loss_description)
        return run, len(headers)

    def _find_visible_batches(self, headers: np.ndarray) -> np.ndarray:
        """Return a mask of the batches whose records a read-committed consumer receives."""
        attributes = headers["attributes"]
        visible: np.ndarray = (attributes & CONTROL == 0) & (headers["count"] > 0)
        if not self._aborted and not self._aborted_producers:
            return visible
        transactional_indexes = np.flatnonzero(attributes & TRANSACTIONAL)
        rows = headers[["base_offset", "last_offset_delta", "producer", "attributes"]][
            transactional_indexes
        ]
        for batch, (base, delta, producer, flags) in zip(
            transactional_indexes, rows.tolist(), strict=True
        ):
            while self._aborted and self._aborted[-1][1] <= base + delta:
                self._aborted_producers.add(self._aborted.pop()[0])
            if flags & CONTROL:  # the marker that ends this producer's transaction
                self._aborted_producers.discard(producer)
            elif producer in self._aborted_producers:
                visible[batch] = False
        return visible

    def _extract_messages(
        self, data: bytes, starts: Ints, ends: Ints, headers: np.ndarray
    ) -> MessageBatch:
        """Return the unread messages of the batches whose bodies are `data[starts:ends]`."""
        counts = headers["count"].astype(np.int64)
        record_fields = fields.parse_records(data, starts, ends, counts)
        # To native byte order first: numpy adds a large temporary in place, and keeps its dtype.
        offsets = (
            headers["base_offset"].astype(np.int64).repeat(counts) + record_fields.offset_deltas
        )
        times = headers["first_time"].astype(np.int64).repeat(counts) + record_fields.time_deltas
        if (has_broker_time := headers["attributes"] & BROKER_TIME != 0).any():
            broker_times = headers["max_time"].astype(np.int64).repeat(counts)
            times = np.where(has_broker_time.repeat(counts), broker_times, times)
        unread = slice(np.count_nonzero(offsets < self._offset), None)
        keys, values = (
            fields.ByteSpans(spans.starts[unread], spans.sizes[unread])
            for spans in record_fields[2:]
        )
        return MessageBatch(
            self._partition,
            array("q", offsets[unread].tobytes()),
            values.extract_bytes(data),
            array("q", times[unread].tobytes()),
            keys.extract_bytes(data) if self._requested_fields.keys else None,
            fields.parse_headers(data, values.ends) if self._requested_fields.headers else None,
        )

    def _parse_legacy_messages(self, data: bytes) -> MessageRun:
        """Parse messages in the formats before Kafka 0.11, which an old log may still hold."""
        records = []
        for batch in iter(MemoryRecords(data).next_batch, None):
            if not batch.validate_crc():
                raise ValueError("its checksum is wrong")
            records += [record for record in batch if record.offset >= self._offset]
        messages = MessageBatch(
            self._partition,
            array("q", [record.offset for record in records]),
            [record.value for record in records],
            array("q", [record.timestamp or -1 for record in records]),
            [record.key for record in records] if self._requested_fields.keys else None,
            [()] * len(records) if self._requested_fields.headers else None,
        )
        return MessageRun(messages, len(data), records[-1].offset + 1 if records else 0, -1)


def _find_batch_bounds(data: bytes) -> Ints:
    """Return the byte offset of each complete batch, and of the last one's end.

    A fetch response may end inside a batch.
    """
    unpack_length = struct.Struct(">8xI").unpack_from
    bounds, position, last = [], 0, len(data) - LENGTH_END
    while position <= last:
        bounds.append(position)
        position += unpack_length(data, position)[0] + LENGTH_END
    if position <= len(data):
        bounds.append(position)
    return np.array(bounds, np.int64)


def _decompress_batches(
    data: bytes, starts: Ints, ends: Ints, codecs: Ints
) -> tuple[bytes, Ints, Ints]:
    """Return the first bodies, decompressed and concatenated, with their starts and ends.

    It stops at RUN_BYTES, and before an oversized batch, so the result may be empty.
    """
    decompressors = create_decompressors()
    bodies, bounds, size = [], [0], 0
    for start, end, codec in zip(starts.data, ends.data, codecs.tolist(), strict=True):
        try:
            body = decompressors[codec](data[start:end])
        except OversizedBatchError:
            break
        except Exception as error:  # each codec has errors of its own
            raise ValueError(f"it cannot be decompressed: {error}") from error
        bodies.append(body)
        bounds.append(size := size + len(body))
        if size >= RUN_BYTES:
            break
    body_bounds = np.array(bounds, np.int64)
    return b"".join(bodies), body_bounds[:-1], body_bounds[1:]


def _verify_checksums(raw: np.ndarray, bounds: Ints, crcs: np.ndarray) -> None:
    """Verify all CRCs in one pass, as a call per batch would cost more than parsing it.

    Bytes followed by their own inverted CRC bring the CRC's register to zero, and zeros keep it
    there. So each header is replaced by the previous batch's CRC and zeros, and inverting the
    first four bytes that a CRC covers stands for the register's usual start at all ones.
    """
    chain = np.concatenate([raw[bounds[0] : bounds[-1]], np.zeros(CRC_END, np.uint8)])
    starts = bounds - bounds[0]
    sliding_window_view(chain, CRC_END, writeable=True)[starts] = 0
    words = np.ndarray(len(chain) - 3, "<u4", chain, strides=1)  # one at every byte
    words[starts[1:]] = ~crcs
    words[starts[:-1] + CRC_END] ^= 0xFFFFFFFF
    if crc32c(chain.data, 0xFFFFFFFF) != 0xFFFFFFFF:
        raise ValueError("its checksum is wrong")
