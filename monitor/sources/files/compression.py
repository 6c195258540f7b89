"""Opens a compressed file as a seekable stream of its content."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BufferedReader
from typing import IO, Any

DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


@contextmanager
def _open_zstd(file: IO[bytes]) -> Iterator[Any]:
    """Open `file` with the standard module, since `zstandard` reads a truncated file silently."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.open(file) as content:
            yield content
    except zstd.ZstdError as error:
        raise OSError(str(error)) from None


_OPENERS_BY_MAGIC: dict[bytes, Callable[[IO[bytes]], AbstractContextManager[Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"(\xb5/\xfd": _open_zstd,
    b"P*M\x18": _open_zstd,  # a skippable frame, with which pzstd starts a file
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


def open_content(file: BufferedReader) -> AbstractContextManager[IO[bytes]]:
    """Open a stream that decompresses `file`, or `file` itself if it is not compressed."""
    start = file.peek(8)
    for magic, open_stream in _OPENERS_BY_MAGIC.items():
        if start.startswith(magic):
            return open_stream(file)
    return nullcontext(file)
