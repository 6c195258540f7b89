"""Converts a JSON array, or indented JSON objects, to JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec

from monitor.util.errors import MonitorError

MAX_DOCUMENT_CHARS = 2**29  # unlike JSON Lines, a document is parsed in memory
_CHUNK_RECORD_COUNT = 2_048


def is_json_document(sample_lines: Sequence[bytes]) -> bool:
    """Return whether a file that starts with `sample_lines` is JSON, but not JSON Lines."""
    start = b"".join(b"".join(line[:100].split()) for line in sample_lines[:2])
    return start.startswith(b"[{") or start == b"[]" or sample_lines[0].strip() == b"{"


def iter_document_chunks(text: IO[str]) -> Iterator[bytes]:
    """Yield chunks with one line for each array item or top-level object of `text`.

    Raises MonitorError if `text` is malformed or longer than MAX_DOCUMENT_CHARS.
    """
    document = text.read(MAX_DOCUMENT_CHARS + 1).lstrip()
    if text.read(1):
        raise MonitorError(
            f"the file is a JSON document of over {MAX_DOCUMENT_CHARS:,} characters; "
            "export it as JSON Lines, which has no limit"
        )
    try:
        records: Sequence[bytes | msgspec.Raw]
        if document.startswith("[") and ("NaN" in document or "Infinity" in document):
            # Python's `json` writes these for missing numbers, and msgspec refuses them.
            records = [json.dumps(item).encode() for item in json.loads(document)]
        elif document.startswith("["):
            arrays = msgspec.json.Decoder(list[msgspec.Raw]).decode_lines(document)
            records = [record for array in arrays for record in array]
        else:
            records = msgspec.json.Decoder(msgspec.Raw).decode_lines(document)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise MonitorError(f"the file is not valid JSON: {error}") from None
    for start in range(0, len(records), _CHUNK_RECORD_COUNT):
        # Valid JSON has no NUL, and no newline inside a string.
        chunk = b"\0".join(records[start : start + _CHUNK_RECORD_COUNT])
        yield chunk.replace(b"\n", b" ").replace(b"\0", b"\n") + b"\n"
