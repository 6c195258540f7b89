"""Kafka's four compression codecs, with a limit on the decompressed size."""

import zlib
from collections.abc import Callable

import zstandard
from kafka.codec import lz4_decode, snappy_decode

# Brokers take batches of 1 MB by default. Snappy and LZ4 cannot expand that past this limit.
MAX_BATCH_BYTES = 256 << 20


class OversizedBatchError(Exception):
    """A batch that expands past MAX_BATCH_BYTES."""


def create_decompressors() -> dict[int, Callable[[bytes], bytes]]:
    """Return a decompressor for each codec id of a batch's attributes. Not thread-safe."""
    context = zstandard.ZstdDecompressor()  # reused: creating one costs more than a small batch

    def decompress_zstd(data: bytes) -> bytes:
        reader = context.stream_reader(data, read_across_frames=True)
        output = bytearray()
        while chunk := reader.read(1 << 16):
            output += chunk
            if len(output) > MAX_BATCH_BYTES:
                raise OversizedBatchError
        return bytes(output)

    return {0: bytes, 1: _decompress_gzip, 2: snappy_decode, 3: lz4_decode, 4: decompress_zstd}


def _decompress_gzip(data: bytes) -> bytes:
    """Return all gzip members of `data`. Raise OversizedBatchError past MAX_BATCH_BYTES."""
    output = b""
    while data:
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        output += member.decompress(data, MAX_BATCH_BYTES + 1 - len(output))
        if len(output) > MAX_BATCH_BYTES:
            raise OversizedBatchError
        data = member.unused_data
    return output
