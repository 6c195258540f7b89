"""Decodes JSON records into a `RawTable`. An invalid record does not affect the others."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from monitor.config.paths import FieldPath
from monitor.decode.formats.documents import build_column, extract_path_values
from monitor.decode.formats.raw_table import RawTable, concat_tables
from monitor.decode.limits import MAX_DEPTH, MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE

# Records decoded at once: few enough to stay in the CPU cache, which doubles the throughput.
CHUNK_RECORD_COUNT = 4_096

_STRING_LITERAL = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NEEDS_ESCAPE = re.compile(r'["\\\0-\x1f]')  # msgspec refuses such a field name
_MAX_INDEX = 64
_BOM = b"\xef\xbb\xbf"
_DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)


class _Projection:
    """A msgspec type that decodes only the fields on `paths`, from step number `depth` on."""

    def __init__(self, paths: Collection[FieldPath], depth: int = 0) -> None:
        self.paths, self.depth = paths, depth
        self.members: dict[int, _Projection] = {}  # by field index
        self.type: Any = Any
        steps: list[Any] = [
            *dict.fromkeys(path.steps[depth] if path.steps[depth:] else None for path in paths)
        ]
        is_object = all(isinstance(step, str) and not _NEEDS_ESCAPE.search(step) for step in steps)
        if not is_object:
            if not all(isinstance(step, int) and 0 <= step < _MAX_INDEX for step in steps):
                return
            steps = list(range(max(steps) + 1))
        steps_by_field = {f"f{index}": step for index, step in enumerate(steps)}
        for index, step in enumerate(steps):
            if child_paths := [path for path in paths if path.steps[depth] == step]:
                self.members[index] = _Projection(child_paths, depth + 1)
        field_types = dict.fromkeys(steps_by_field, Any) | {
            f"f{index}": projection.nullable_type for index, projection in self.members.items()
        }
        self.type = msgspec.defstruct(
            "Record",
            [(name, field_type, None) for name, field_type in field_types.items()],
            rename=steps_by_field if is_object else None,
            array_like=not is_object,
            gc=False,
        )

    @property
    def nullable_type(self) -> Any:
        return Any if self.type is Any else self.type | None

    def extract_values(self, values: list[Any]) -> Iterator[tuple[FieldPath, list[Any]]]:
        """Yield (path, one value per row) for each path, from `values` of this type or None."""
        if self.type is Any:
            yield from (
                (path, extract_path_values(values, path.steps[self.depth :])) for path in self.paths
            )
            return
        null_fields = astuple(self.type())
        fields: list[Any] = []  # row-major
        for struct in values:
            fields += null_fields if struct is None else astuple(struct)
        for index, projection in self.members.items():
            yield from projection.extract_values(fields[index :: len(null_fields)])


class JsonReader:
    """Extracts `paths` from JSON objects, skipping all other fields while parsing."""

    def __init__(self, paths: Collection[FieldPath]) -> None:
        self._projection = _Projection(paths)
        self._decoder = msgspec.json.Decoder(self._projection.type)

    def read(self, records: Sequence[bytes | None]) -> RawTable:
        """Return one row per record. Undecodable records are listed in `Table.broken`."""
        starts = range(0, len(records) or 1, CHUNK_RECORD_COUNT)
        return concat_tables(
            [self._read_chunk(records[start : start + CHUNK_RECORD_COUNT]) for start in starts]
        )

    def read_lines(self, text: bytes) -> RawTable | None:
        """Decode newline-terminated records in one call; return None unless all are valid.

        Also returns None if a line is blank, padded, or long enough to exceed MAX_DEPTH.
        """
        characters = np.frombuffer(text, np.uint8)
        line_ends = np.flatnonzero(characters == ord("\n"))
        # A newline between `}` and `{` can only separate two records. So if there are as many
        # records as lines, each line holds exactly one.
        if (
            (characters[line_ends - 1] != ord("}")).any()
            or (characters[line_ends[:-1] + 1] != ord("{")).any()
            or np.diff(line_ends, prepend=-1).max() > 2 * MAX_DEPTH
        ):
            return None
        try:
            parsed = self._decoder.decode_lines(text)
        except _DECODE_ERRORS:
            return None
        if len(parsed) != len(line_ends):
            return None
        return RawTable(
            len(line_ends),
            {
                path: build_column(values)
                for path, values in self._projection.extract_values(parsed)
            },
        )

    def read_document(self, record: bytes) -> Any:
        """Return the whole record as Python values, or None if it cannot be decoded."""
        try:
            return None if _find_limit_violations([record]) else parse_lenient_json(record)
        except ValueError:
            return None

    def _read_chunk(self, records: Sequence[Any]) -> RawTable:
        """Decode `records` with the projection; use `parse_lenient_json` where that fails."""
        errors = _find_limit_violations(records)
        if errors:
            records = [None if row in errors else record for row, record in enumerate(records)]
        parsed: list[Any] = []
        untyped_documents: dict[int, Any] = {}
        remaining = map(self._decoder.decode, records)
        while len(parsed) < len(records):
            try:
                parsed.extend(remaining)  # retains the items before an exception
            except _DECODE_ERRORS:
                row = len(parsed)
                parsed.append(None)
                try:
                    untyped_documents[row] = parse_lenient_json(records[row])
                except ValueError as error:
                    errors.setdefault(row, str(error))
        columns = {}
        for path, values in self._projection.extract_values(parsed):
            if untyped_documents:
                values = list(values)
                untyped_values = extract_path_values([*untyped_documents.values()], path.steps)
                for row, value in zip(untyped_documents, untyped_values, strict=True):
                    values[row] = value
            columns[path] = build_column(values)
        return RawTable(len(records), columns, errors)


def parse_lenient_json(record: bytes | None) -> dict[str, Any]:
    """Parse a JSON object of any structure, accepting a BOM, NaN and Infinity.

    Raises ValueError with the reject reason for anything else, including a tombstone (None).
    """
    if record is None:
        raise ValueError("the message is a tombstone: it has no value")
    if record[:1] in (b"\0", b"\1"):
        raise ValueError(
            "the record is in the schema registry wire format; set `url` under [registry]"
        )
    record = record.removeprefix(_BOM)
    try:
        if b"NaN" in record or b"Infinity" in record:
            document = json.loads(record.decode())
            msgspec.json.encode(document)  # raises on a lone surrogate, which json accepts
        else:
            document = msgspec.json.decode(record)
    except _DECODE_ERRORS as error:
        cause = str(error).removeprefix("JSON is malformed: ") if record.strip() else "it is empty"
        raise ValueError(f"the record is not valid JSON: {cause}") from None
    if not isinstance(document, dict):
        raise ValueError("the record is not a JSON object")
    return document


def _find_limit_violations(records: Sequence[Any]) -> dict[int, str]:
    """Return the reject reason, by row, of records over MAX_RECORD_BYTES or MAX_DEPTH."""
    # Valid JSON needs two bytes per level, so a short record cannot exceed MAX_DEPTH.
    if max(map(len, filter(None, records)), default=0) <= 2 * MAX_DEPTH:
        return {}
    return {
        row: TOO_LARGE if len(record) > MAX_RECORD_BYTES else TOO_DEEP
        for row, record in enumerate(records)
        if record
        and len(record) > 2 * MAX_DEPTH
        and (len(record) > MAX_RECORD_BYTES or _exceeds_max_depth(record))
    }


def _exceeds_max_depth(record: bytes) -> bool:
    """Return whether brackets outside string literals nest deeper than MAX_DEPTH."""
    if record.count(b"{") + record.count(b"[") <= MAX_DEPTH:
        return False
    without_strings = _STRING_LITERAL.sub(b"", record)
    characters = np.frombuffer(without_strings, np.uint8) | 0x20  # maps [ ] to { }
    depths = np.cumsum((characters == ord("{")).astype(np.int32) - (characters == ord("}")))
    return bool(depths.max(initial=0) > MAX_DEPTH)
