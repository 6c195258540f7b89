"""The record batch parser, against kafka-python's parser and on corrupt input."""

import random
import struct
import tracemalloc

import pytest
import zstandard
from crc32c import crc32c
from kafka import codec
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from monitor.domain.records import Partition
from monitor.sources.kafka import compression
from monitor.sources.kafka.batches import RUN_BYTES, RecordBatchIterator, RequestedFields
from monitor.util.errors import UnavailableError
from tests.sources.kafka.helpers import flatten_messages


def generate_bytes(rng):
    size = rng.choice([None, 0, 1, 20, 50, 57, 64, 100] * 20 + [8_180, 8_200, 20_000])
    return None if size is None else rng.randbytes(size)


def build_batch(rng, offset, count, codec=0, magic=2):
    builder = MemoryRecordsBuilder(magic, codec, 1 << 30, offset=offset if magic < 2 else 0)
    for _ in range(count):
        headers = [
            ("é" * rng.randrange(3), generate_bytes(rng)) for _ in range(rng.choice([0, 0, 2]))
        ]
        time = 1_700_000_000_000 + rng.choice([0, 1, -70, 10**4, -(10**11)])
        builder.append(
            time, generate_bytes(rng), generate_bytes(rng), headers if magic == 2 else []
        )
    builder.close()
    data = bytes(builder.buffer())
    return data if magic < 2 else struct.pack(">q", offset) + data[8:]


def build_batches(rng, counts, codecs=(0,)):
    offsets = [sum(counts[:i]) + 3 * i for i in range(len(counts))]
    return [
        build_batch(rng, *offset_and_count, rng.choice(codecs))
        for offset_and_count in zip(offsets, counts, strict=True)
    ]


def fix_length_and_checksum(data):
    """Return the batch `data` with a length and a checksum that match its bytes."""
    length, crc = struct.pack(">i", len(data) - 12), struct.pack(">I", crc32c(data[21:]))
    return data[:8] + length + data[12:17] + crc + data[21:]


def read_runs(data, offset=0, max_records=10**6):
    batches = RecordBatchIterator(
        Partition("t", 0), data, offset, [], RequestedFields(keys=True, headers=True)
    )
    return list(iter(lambda: batches.read_run(max_records), None))


def parse_with_monitor(data, offset=0, max_records=10**6):
    return flatten_messages(run.messages for run in read_runs(data, offset, max_records))


def parse_with_library(data, offset=0):
    return [
        (record.offset, record.timestamp, record.key, record.value, list(record.headers))
        for batch in iter(MemoryRecords(data).next_batch, None)
        for record in batch
        if record.offset >= offset
    ]


@pytest.mark.parametrize("seed", range(30))
def test_any_fetch_reads_as_the_library_reads_it(seed):
    rng = random.Random(seed)
    counts = [rng.choice([1, 1, 2, 3, 5, 40]) for _ in range(rng.choice([1, 5, 300]))]
    data = b"".join(build_batches(rng, counts, rng.choice([(0,), (0, 1, 2, 3, 4)])))
    data = data[: len(data) - rng.choice([0, 0, 1, 55])]  # a fetch may end inside a batch
    offset = rng.randrange(counts[0])
    assert parse_with_monitor(data, offset, rng.choice([1, 50, 10**6])) == parse_with_library(
        data, offset
    )


def test_legacy_and_current_formats_are_read_from_one_fetch():
    rng = random.Random(0)
    data = build_batch(rng, 0, 5, magic=1) + build_batch(rng, 5, 5)
    assert [row[0] for row in parse_with_monitor(data, 2)] == list(range(2, 10))
    assert parse_with_monitor(data, 2) == parse_with_library(data, 2)


def test_the_position_passes_a_batch_that_compaction_emptied():
    emptied = fix_length_and_checksum(build_batch(random.Random(0), 10, 4)[:57] + bytes(4))
    [run] = read_runs(emptied, 10)
    assert (run.messages.values, run.next_offset) == ([], 14)


def test_any_flipped_bit_fails_the_checksum():
    rng = random.Random(3)
    parts = build_batches(rng, [1, 2, 1])
    for part_index, part in enumerate(parts):
        for position in range(17, min(len(part), 300)):
            damaged = (
                part[:position]
                + bytes([part[position] ^ 1 << rng.randrange(8)])
                + part[position + 1 :]
            )
            with pytest.raises(UnavailableError, match=r"damaged batch for t\[0\]"):
                read_runs(b"".join([*parts[:part_index], damaged, *parts[part_index + 1 :]]))


@pytest.mark.parametrize("seed", range(4))
def test_fuzzed_batches_with_good_checksums_are_read_or_refused_in_bounded_memory(seed):
    rng = random.Random(seed)
    others = b"".join(build_batches(rng, [2] * 130)) if seed % 2 else b""
    originals = build_batches(rng, [3] * 40, (0, 0, 0, 0, 1, 2, 3, 4))
    error_count = 0
    tracemalloc.start()
    for _ in range(250):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 3)):
            position = rng.randrange(21, min(len(data), 150))
            data[position : position + rng.randrange(3)] = rng.choice(
                [b"\xff" * 9, b"\0", rng.randbytes(1)]
            )
        try:
            read_runs(fix_length_and_checksum(bytes(data)) + others)
        except UnavailableError:
            error_count += 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0 < error_count < 250
    assert peak < 50 << 20


@pytest.mark.parametrize(("number", "compress"), [(1, codec.gzip_encode), (4, zstandard.compress)])
def test_oversized_batch_is_recorded_as_a_loss(monkeypatch, number, compress):
    monkeypatch.setattr(compression, "MAX_BATCH_BYTES", 1 << 20)
    before, middle, after = build_batches(random.Random(0), [2, 3, 2])
    oversized = fix_length_and_checksum(
        middle[:22] + bytes([number]) + middle[23:61] + compress(bytes(2 << 20))
    )
    runs = read_runs(before + oversized + after)
    assert [(len(run.messages.values), run.lost_count) for run in runs] == [(2, 0), (0, 3), (2, 0)]
    assert "expands past" in runs[1].loss_description


def test_highly_compressed_fetch_is_read_in_bounded_runs():
    builder = MemoryRecordsBuilder(2, 4, 1 << 30)
    builder.append(0, None, bytes(1 << 20))
    builder.close()
    data = b"".join(struct.pack(">q", n) + bytes(builder.buffer())[8:] for n in range(20))
    runs = read_runs(data)
    assert sum(len(run.messages.values) for run in runs) == 20
    assert max(run.size for run in runs) < RUN_BYTES + (2 << 20)


def test_offsets_and_timestamps_are_right_in_a_run_of_many_records():
    """numpy computes in place on temporaries of 256 KiB or more, which is 32,768 records."""
    builder = MemoryRecordsBuilder(2, 0, 1 << 30)
    for index in range(1_000):
        builder.append(1_700_000_000_000 + index, None, b"x")
    builder.close()
    body = bytes(builder.buffer())[8:]
    (run,) = read_runs(
        b"".join(struct.pack(">q", offset) + body for offset in range(0, 40_000, 1_000))
    )
    assert list(run.messages.offsets) == list(range(40_000))
    assert list(run.messages.timestamps) == [1_700_000_000_000 + n % 1_000 for n in range(40_000)]
