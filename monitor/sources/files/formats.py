"""Detects a file's format and reads it in blocks, in bounded memory."""

import io
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import IO

from monitor.config.inputs import InputSettings
from monitor.config.paths import FieldPath
from monitor.decode.formats.csv_records import MAX_RECORD_LINES, CsvReader, CsvRows, find_header
from monitor.decode.formats.json_lines import JsonLinesReader, split_nonblank_lines
from monitor.decode.formats.raw_table import concat_tables
from monitor.decode.limits import MAX_RECORD_BYTES
from monitor.decode.reject_context import RejectContext
from monitor.sources.files import block
from monitor.sources.files.block import FileBlock
from monitor.sources.files.compression import open_content
from monitor.sources.files.json_document import is_json_document, iter_document_chunks
from monitor.sources.files.listing import parse_partition_values
from monitor.sources.files.parquet import read_parquet_blocks
from monitor.sources.files.workbook import iter_workbook_lines
from monitor.util.errors import MonitorError

BLOCK_BYTES = 24 * 2**20
READ_CHARS = 2**18
SAMPLE_LINES = 100
SAMPLE_BYTES = 2**21

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an encrypted or Excel 97 workbook",
    b"Obj\1": "an Avro file",
    b"ARRO": "an Arrow file",
}


def read_blocks(
    path: Path, paths: Collection[FieldPath], settings: InputSettings
) -> Iterator[FileBlock]:
    """Yield `paths` from a CSV, JSON, Parquet or xlsx file, which may be compressed.

    Partition columns in `path` are included. An empty file yields nothing. Raises MonitorError
    for any other format.
    """
    partition_values = parse_partition_values(path)
    for file_block in _read_content_blocks(path, paths, settings):
        yield file_block.add_partition_columns(paths, partition_values)


def _read_content_blocks(
    path: Path, paths: Collection[FieldPath], settings: InputSettings
) -> Iterator[FileBlock]:
    """Yield the blocks of the format that the file's first bytes identify."""
    with ExitStack() as resources:
        file = resources.enter_context(path.open("rb"))
        content = resources.enter_context(open_content(file))
        magic, size_bytes = content.read(4), path.stat().st_size
        content.seek(0)
        if magic in _UNSUPPORTED_FORMATS:
            raise MonitorError(
                f"the file is {_UNSUPPORTED_FORMATS[magic]}; use CSV, JSON, Parquet or xlsx"
            )
        if content is not file and magic in (b"PAR1", b"PK\3\4"):  # these need random access
            temporary_file = resources.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(content, temporary_file)
            temporary_file.flush()
            content, path = temporary_file, Path(temporary_file.name)
        if magic == b"PAR1":
            yield from read_parquet_blocks(path, paths, size_bytes)
        elif magic == b"PK\3\4":
            line_blocks = _iter_line_blocks(iter_workbook_lines(content, paths))
            yield from _iter_csv_blocks(line_blocks, paths, ",", None, lambda: size_bytes)
        else:
            text = resources.enter_context(io.TextIOWrapper(content, settings.encoding, "replace"))
            has_json_suffix = bool(_JSON_SUFFIXES & {*map(str.lower, path.suffixes)})
            yield from _iter_text_blocks(text, paths, settings, has_json_suffix, file.tell)


def _iter_text_blocks(
    text: IO[str],
    paths: Collection[FieldPath],
    settings: InputSettings,
    has_json_suffix: bool,
    get_position: Callable[[], int],
) -> Iterator[FileBlock]:
    """Yield the blocks of JSON or CSV `text`. `get_position` returns the file's byte offset."""
    sample, chunks = _sample_lines(_iter_chunks(text))
    if not sample:
        if any(map(bytes.strip, chunks)):
            raise MonitorError(f"the file starts with over {SAMPLE_BYTES:,} bytes of blank lines")
        return
    if b"\0" in sample[0][:16]:
        raise MonitorError('the file is not UTF-8 text; for UTF-16, set `encoding = "utf-16"`')
    if is_document := is_json_document(sample):
        text.seek(0)
        sample, chunks = _sample_lines(iter_document_chunks(text))
    if is_document or has_json_suffix or sample[0].lstrip().startswith(b"{"):
        yield from _iter_json_blocks(chunks, JsonLinesReader(sample, paths), get_position)
    else:
        yield from _iter_csv_blocks(
            _iter_line_blocks(chunks), paths, settings.separator, settings.escape, get_position
        )


def _sample_lines(chunks: Iterator[bytes]) -> tuple[list[bytes], Iterator[bytes]]:
    """Return the first non-blank lines of `chunks`, and an iterator over all the chunks."""
    leading_chunks = _take_chunks(chunks, SAMPLE_BYTES)
    sample = split_nonblank_lines(b"".join(leading_chunks))[:SAMPLE_LINES]
    return sample, chain(leading_chunks, chunks)


def _iter_chunks(text: IO[str]) -> Iterator[bytes]:
    """Yield UTF-8 chunks of whole lines. An oversize line is cut, but still exceeds the limit."""
    while chunk := text.read(READ_CHARS):
        chunk += (line_remainder := text.readline(MAX_RECORD_BYTES + 1))
        while line_remainder and not line_remainder.endswith("\n"):
            line_remainder = text.readline(READ_CHARS)
        yield (chunk if chunk.endswith("\n") else chunk + "\n").encode(errors="replace")


def _take_chunks(chunks: Iterator[bytes], size_bytes: int) -> list[bytes]:
    """Consume and return chunks until they total at least `size_bytes`, or none is left."""
    taken = []
    while size_bytes > 0 and (chunk := next(chunks, None)):
        taken.append(chunk)
        size_bytes -= len(chunk)
    return taken


def _is_block_full(row_count: int, size_bytes: int) -> bool:
    return row_count >= block.BLOCK_ROWS or size_bytes >= BLOCK_BYTES


def _iter_line_blocks(chunks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Group the lines of `chunks` into blocks. The last block is always yielded, even if empty."""
    lines: list[bytes] = []
    size_bytes = 0
    for chunk in chunks:
        lines += chunk.split(b"\n")[:-1]
        size_bytes += len(chunk)
        if _is_block_full(len(lines), size_bytes):
            yield lines
            lines, size_bytes = [], 0
    yield lines


def _iter_json_blocks(
    chunks: Iterator[bytes], reader: JsonLinesReader, get_position: Callable[[], int]
) -> Iterator[FileBlock]:
    """Yield the blocks of a JSON Lines file. `get_position` returns its current byte offset."""
    line_offset = 0
    while True:
        block_chunks, tables, row_count, size_bytes = [], [], 0, 0
        # Each chunk is parsed as soon as it is read, while it is still in the CPU cache.
        while not _is_block_full(row_count, size_bytes) and (chunk := next(chunks, None)):
            block_chunks.append(chunk)
            tables.append(reader.read_text(chunk))
            row_count, size_bytes = row_count + tables[-1].height, size_bytes + len(chunk)
        if not block_chunks:
            return
        yield FileBlock(
            concat_tables(tables),
            partial(_get_json_records, line_offset, block_chunks),
            get_position(),
            reader.field_names,
        )
        line_offset += sum(text.count(b"\n") for text in block_chunks)


def _get_json_records(
    line_offset: int, block_chunks: list[bytes], rows: Sequence[int]
) -> list[tuple[int, bytes]]:
    """Return (one-based line number, bytes) for `rows` of a block after `line_offset` lines."""
    lines = b"".join(block_chunks).split(b"\n")
    line_indexes = list(compress(range(len(lines)), map(bytes.strip, lines)))
    return [(line_offset + line_indexes[row] + 1, lines[line_indexes[row]]) for row in rows]


def _iter_csv_blocks(
    line_blocks: Iterator[list[bytes]],
    paths: Collection[FieldPath],
    separator: str | None,
    escape: str | None,
    get_position: Callable[[], int],
) -> Iterator[FileBlock]:
    """Find the header and yield the blocks of a CSV file, never splitting a multi-line record."""
    if not (lines := next(line_blocks)):
        return
    header = find_header(lines, paths, separator)
    reader = CsvReader(header, paths, escape)
    context = RejectContext(None, columns=header.columns, separator=header.separator)
    line_offset = header.line + 1
    lines = lines[line_offset:]
    while True:
        is_small = len(lines) < block.BLOCK_ROWS // 2 and sum(map(len, lines)) < BLOCK_BYTES // 2
        next_lines = next(line_blocks, None) if is_small or len(lines) <= MAX_RECORD_LINES else []
        if next_lines is None or not next_lines:
            rows = reader.read(lines, is_final=next_lines is None)
            records = partial(_get_csv_records, line_offset, lines, rows)
            rows.table.is_spreadsheet = True
            yield FileBlock(
                rows.table,
                records,
                get_position(),
                header.columns,
                reader.column_locations,
                context,
            )
            line_offset, lines = (
                line_offset + rows.consumed_line_count,
                lines[rows.consumed_line_count :],
            )
        if next_lines is None:
            return
        lines += next_lines


def _get_csv_records(
    line_offset: int, lines: list[bytes], parsed: CsvRows, rows: Sequence[int]
) -> list[tuple[int, bytes]]:
    """Return (one-based line number, bytes) for `rows` of a block after `line_offset` lines."""
    return [
        (line_offset + start + 1, b"\n".join(lines[start : start + parsed.spans.get(start, 1)]))
        for start in parsed.starts[list(rows)].tolist()
    ]
