"""Parses the lines of a CSV file into a `RawTable`.

Polars parses the lines that are complete, well-formed rows. The csv module parses the others one
record at a time, so that an unbalanced quote rejects only its own line.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from monitor.config.paths import FieldPath
from monitor.decode.formats.columns import (
    extract_nested_values,
    locate_columns,
    normalize_column_name,
)
from monitor.decode.formats.documents import build_column
from monitor.decode.formats.raw_table import Mask, RawTable, interleave_tables
from monitor.decode.limits import MAX_RECORD_BYTES, TOO_LARGE

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_RECORD_LINES = 200

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class CsvHeader(NamedTuple):
    """A CSV file's column names and delimiter, and the line that holds them."""

    columns: tuple[str, ...]
    separator: str
    line: int = 0  # zero-based line index
    text: str = ""
    match_count: int = 0  # of its column names with the mapped ones


class CsvRows(NamedTuple):
    """Parsed CSV rows, with their locations in the input lines."""

    table: RawTable
    starts: np.ndarray  # the index of each row's first line
    spans: dict[int, int]  # first line index -> line count, for multi-line records
    consumed_line_count: int  # the number of lines consumed


def find_header(
    lines: Sequence[bytes], paths: Collection[FieldPath], separator: str | None
) -> CsvHeader:
    """Return the line and delimiter that yield most of the column names in `paths`.

    Searches the first MAX_TITLE_LINES lines, which skips a title. If no name matches, returns the
    candidate with most non-empty cells. A `separator` of None tries each of SEPARATORS.
    """
    expected_names = {
        normalize_column_name(str(name)) for path in paths for name in (path.text, *path.steps[:1])
    }
    leading_lines = [
        line[:MAX_RECORD_BYTES].decode(errors="replace") for line in lines[:MAX_TITLE_LINES]
    ]
    candidates = [
        CsvHeader(
            tuple(map(str.strip, next(_create_csv_reader([text], delimiter)))),
            delimiter,
            line_index,
            text,
        )
        for line_index, text in enumerate(leading_lines)
        for delimiter in separator or SEPARATORS
    ]
    match_counts = [
        len(expected_names.intersection(map(normalize_column_name, header.columns)))
        for header in candidates
    ]
    if any(match_counts):
        best_count = max(match_counts)
        return candidates[match_counts.index(best_count)]._replace(match_count=best_count)
    return max(candidates, key=lambda header: sum(map(bool, header.columns)))


class CsvReader:
    """Extracts `paths` from CSV rows. In a quoted cell, `escape` may precede a quote or itself."""

    def __init__(
        self, header: CsvHeader, paths: Collection[FieldPath], escape: str | None = None
    ) -> None:
        self.header, self._escape = header, None if escape == '"' else escape
        self.column_locations = locate_columns(paths, header.columns)
        self._named_column_count = max(
            (index + 1 for index, name in enumerate(header.columns) if name), default=0
        )
        delimiter = rf"\x{ord(header.separator):02x}"
        cell_pattern = rf'(?:"(?:[^"]|"")*"|[^"{delimiter}]*)'
        self._valid_quoting_pattern = rf"^{cell_pattern}(?:{delimiter}{cell_pattern})*$"
        self._quoted_delimiter_pattern = rf'^[^"]*(?:"[^"]*"[^"]*)*"[^"]*{delimiter}'
        self._blank_row_pattern = rf'^(?:[\s{delimiter}]|"")*$'

    def read(self, lines: Sequence[bytes], *, is_final: bool = True) -> CsvRows:
        """Parse `lines`, skipping blank rows and repeated headers.

        Unless `is_final`, no record starts in the last MAX_RECORD_LINES lines, since it might
        continue in the next block. The caller passes `lines[result.used:]` again.
        """
        consumed_count = len(lines) if is_final else max(len(lines) - MAX_RECORD_LINES, 0)
        text = pl.Series(lines, dtype=pl.Binary).cast(pl.String)[:consumed_count]
        # Concatenated files repeat the header.
        is_repeated_header = text.str.strip_prefix("\ufeff") == self.header.text
        is_blank = text.str.contains(self._blank_row_pattern)
        starts_record = ~(is_blank | is_repeated_header).to_numpy()
        is_single_line = self._find_single_line_rows(text) & starts_record

        irregular_rows: dict[int, list[str] | str] = {}
        spans: dict[int, int] = {}
        for start in np.flatnonzero(starts_record & ~is_single_line).tolist():
            if starts_record[start]:
                irregular_rows[start], line_count = self._parse_record(lines, start)
                if line_count > 1:
                    spans[start] = line_count
                    consumed_count = max(consumed_count, start + line_count)
                    starts_record[start + 1 : start + line_count] = False

        is_single_line &= starts_record
        starts = np.flatnonzero(starts_record)
        bulk_lines = (
            lines[: len(text)]
            if is_single_line.all()
            else list(compress(lines, is_single_line.tolist()))
        )
        parts = [(np.flatnonzero(is_single_line[starts]), self._parse_single_line_rows(bulk_lines))]
        if irregular_rows:
            irregular_table = self._build_table([*irregular_rows.values()])
            parts.append((np.flatnonzero(~is_single_line[starts]), irregular_table))
        return CsvRows(interleave_tables(parts), starts, spans, consumed_count)

    def read_records(self, records: Sequence[bytes]) -> RawTable:
        """Parse each of `records` independently into exactly one row."""
        return self._build_table(
            [self._parse_record(record.split(b"\n"), 0)[0] for record in records]
        )

    def _find_single_line_rows(self, text: pl.Series) -> Mask:
        """Return a mask of the lines that are complete rows, with valid size, quoting and width."""
        is_valid = text.str.len_bytes() <= MAX_RECORD_BYTES
        delimiter, column_count = self.header.separator, len(self.header.columns)
        cell_counts = text.str.count_matches(delimiter, literal=True) + 1
        if text.str.contains('"', literal=True).any():
            is_valid &= text.str.contains(self._valid_quoting_pattern)
            if self._escape:
                is_valid &= ~text.str.contains_any([self._escape + '"', self._escape * 2])
            if (
                not (cell_counts == column_count).all()
                or text.str.contains(self._quoted_delimiter_pattern).any()
            ):
                unquoted = text.str.replace_all('"[^"]*"', "")
                cell_counts = unquoted.str.count_matches(delimiter, literal=True) + 1
        has_trailing_delimiter = (cell_counts == column_count + 1) & text.str.ends_with(delimiter)
        has_valid_width = cell_counts.is_between(self._named_column_count, column_count)
        return (is_valid & (has_valid_width | has_trailing_delimiter)).to_numpy()

    def _parse_single_line_rows(self, lines: Sequence[bytes]) -> RawTable:
        """Parse lines that `_find_single_line_rows` accepted, in one polars call."""
        delimiter = self.header.separator
        column_names = [str(index) for index in range(len(self.header.columns) + 1)]
        mapped_indexes = sorted({index for index, _ in self.column_locations.values()})
        frame = pl.read_csv(
            b"\n".join([delimiter.join(column_names).encode(), *lines]),
            separator=delimiter,
            infer_schema=False,
            columns=[str(index) for index in mapped_indexes or [0]],
        ).rechunk()
        columns = {
            path: extract_nested_values(frame[str(index)], steps)
            for path, (index, steps) in self.column_locations.items()
        }
        return RawTable(len(lines), columns)

    def _build_table(self, rows: Sequence[list[str] | str]) -> RawTable:
        """Build a table from `rows`, each of which is a list of cells or an error message."""
        errors = {row: error for row, error in enumerate(rows) if isinstance(error, str)}
        columns = {
            path: extract_nested_values(
                build_column([None if isinstance(cells, str) else cells[index] for cells in rows]),
                steps,
            )
            for path, (index, steps) in self.column_locations.items()
        }
        return RawTable(len(rows), columns, errors)

    def _parse_record(self, lines: Sequence[bytes], start: int) -> tuple[list[str] | str, int]:
        """Parse the record at `lines[start]`; return (cells or error message, line count)."""
        if len(lines[start]) > MAX_RECORD_BYTES:
            return TOO_LARGE, 1
        record_lines = _iter_record_lines(lines, start)
        if self._escape:
            record_lines = _replace_escapes(record_lines, self.header.separator, self._escape)
        reader = _create_csv_reader(record_lines, self.header.separator, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            reason = "the row has a quoted cell with a missing or misplaced closing quote"
            if not self._escape and b'\\"' in lines[start]:
                reason += "; if a backslash escapes quotes, set `escape = '\\'`"
            return reason, 1
        # Empty cells at the end of a row, or in unnamed columns, are ignored.
        expected_count = self._named_column_count
        if len(cells) < expected_count or "".join(cells[len(self.header.columns) :]).strip():
            return f"the row has {len(cells)} cells, but the header has {expected_count}", 1
        return cells, reader.line_num


def _create_csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _replace_escapes(record_lines: Iterator[str], separator: str, escape: str) -> Iterator[str]:
    """Rewrite the quoted cells of one record with doubled quotes in place of `escape`.

    The csv module's `escapechar` would also delete it from other text, where Spark leaves it as is.
    """
    escape_pattern, separator_pattern = re.escape(escape), re.escape(separator)
    quoted_cell = rf'(?:^|{separator_pattern}) *+"(?:{escape_pattern}.|""|[^"])*+'

    def rewrite_cell(cell: re.Match[str]) -> str:
        escaped = rf'{escape_pattern}(["{escape_pattern}])'
        return re.sub(escaped, lambda match: '""' if match[1] == '"' else escape, cell[0])

    for index, line in enumerate(record_lines):
        opening_quote = '"' if index else ""  # a record continues only inside a quoted cell
        yield re.sub(quoted_cell, rewrite_cell, opening_quote + line).removeprefix(opening_quote)


def _iter_record_lines(lines: Sequence[bytes], start: int) -> Iterator[str]:
    """Yield decoded lines from `start`, up to MAX_RECORD_LINES lines and MAX_RECORD_BYTES bytes."""
    byte_count = 0
    for line_index in range(start, min(start + MAX_RECORD_LINES, len(lines))):
        byte_count += len(lines[line_index])
        if byte_count > MAX_RECORD_BYTES:
            return
        yield lines[line_index].decode() + "\n"
