"""Decodes Avro records into a `RawTable`, one record at a time, with fastavro."""

import io
from collections.abc import Collection, Sequence
from typing import Any

import fastavro

from monitor.config.paths import FieldPath
from monitor.decode.formats.avro_schema import ROOT_FIELD, parse_writer_schema
from monitor.decode.formats.documents import build_column, extract_path_values
from monitor.decode.formats.raw_table import RawTable, concat_tables
from monitor.decode.formats.registry import SchemaError
from monitor.decode.limits import MAX_DEPTH

CHUNK_RECORD_COUNT = 4_096  # records that are held as Python objects at once
# fastavro recurses in C with no check, and a level of a recursive schema may take one byte.
MAX_RECURSIVE_BYTES = 8 * MAX_DEPTH


class AvroReader:
    """Reads `paths` from records of one writer schema, the last of `definitions`.

    Raises SchemaError if the schema is invalid.
    """

    def __init__(self, definitions: Sequence[str], paths: Collection[FieldPath]) -> None:
        self._paths = paths
        self._named_types: dict[str, Any] = {}
        mapped_names = {step for path in paths for step in path.steps}
        try:
            self._schema = parse_writer_schema(definitions, mapped_names, self._named_types)
            self._is_recursive = self._detect_recursion(self._schema, (), {})
        except Exception as error:  # fastavro raises many exception types on a malformed schema
            raise SchemaError(f"the Avro schema is invalid: {str(error)[:200]!r}") from None

    def read(self, records: Sequence[bytes]) -> RawTable:
        """Return one row per record. Undecodable records are listed in `Table.broken`."""
        starts = range(0, len(records) or 1, CHUNK_RECORD_COUNT)
        return concat_tables(
            [self._read_chunk(records[start : start + CHUNK_RECORD_COUNT]) for start in starts]
        )

    def read_document(self, record: bytes) -> Any:
        """Return the whole record as Python values, or None if it cannot be decoded."""
        try:
            return self._decode_record(record)
        except ValueError:
            return None

    def _read_chunk(self, records: Sequence[bytes]) -> RawTable:
        """Decode `records` and extract the mapped paths as columns."""
        documents, errors = [], {}
        for row, record in enumerate(records):
            try:
                documents.append(self._decode_record(record))
            except ValueError as error:
                documents.append(None)
                errors[row] = str(error)
        columns = {
            path: build_column(extract_path_values(documents, path.steps)) for path in self._paths
        }
        return RawTable(len(records), columns, errors)

    def _decode_record(self, record: bytes) -> Any:
        """Decode exactly one datum from `record`, or raise ValueError with the reject reason."""
        if self._is_recursive and len(record) > MAX_RECURSIVE_BYTES:
            raise ValueError(
                f"the record is larger than {MAX_RECURSIVE_BYTES:,} bytes, "
                "the limit for a recursive Avro schema"
            )
        stream = io.BytesIO(record)
        try:
            wrapper: Any = fastavro.schemaless_reader(
                stream, self._schema, handle_unicode_errors="replace"
            )
        except Exception:  # fastavro raises many exception types on malformed bytes
            raise ValueError("the record does not match its Avro schema") from None
        if stream.tell() != len(record):
            raise ValueError("the record has trailing bytes after its Avro datum")
        return wrapper[ROOT_FIELD]

    def _detect_recursion(
        self, schema: Any, ancestors: tuple[str, ...], results: dict[str, bool]
    ) -> bool:
        """Return whether `schema` reaches a record that contains itself; memoize in `results`.

        Raises ValueError for an array of zero-width items, where a few bytes encode billions.
        """
        if isinstance(schema, list):  # no short circuit: every branch must be validated
            return sum(self._detect_recursion(branch, ancestors, results) for branch in schema) > 0
        if isinstance(schema, str):
            return self._detect_recursion(self._named_types.get(schema, []), ancestors, results)
        if schema["type"] == "array" and self._is_zero_width(schema["items"]):
            raise ValueError("an array has zero-width items")
        if schema["type"] != "record":
            item_schema = schema.get("items") or schema.get("values") or []
            return self._detect_recursion(item_schema, ancestors, results)
        name = schema["name"]
        if name not in results and name not in ancestors:
            field_types = [field["type"] for field in schema["fields"]]
            results[name] = self._detect_recursion(field_types, (*ancestors, name), results)
        return results.get(name, True)

    def _is_zero_width(self, schema: Any) -> bool:
        """Return whether values of `schema` are encoded in zero bytes."""
        schema = self._named_types.get(schema, schema) if isinstance(schema, str) else schema
        if not isinstance(schema, dict):
            return bool(schema == "null")
        if schema["type"] == "record":
            return all(self._is_zero_width(field["type"]) for field in schema["fields"])
        return schema.get("size") == 0
