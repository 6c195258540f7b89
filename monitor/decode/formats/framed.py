"""Decodes the Confluent wire format: a magic byte and a schema id before each payload.

One topic may mix schemas, formats and plain JSON.
"""

from collections.abc import Collection, Sequence
from typing import Any, Protocol
from uuid import UUID

import polars as pl

from monitor.config.paths import FieldPath
from monitor.decode.formats.json_records import JsonReader
from monitor.decode.formats.raw_table import RawTable, interleave_tables
from monitor.decode.formats.registry import RegistryClient, SchemaError, SchemaId
from monitor.decode.limits import MAX_RECORD_BYTES, TOO_LARGE
from monitor.util.errors import MonitorError

_PREFIX_BYTES = {b"\0": 5, b"\1": 17}  # by magic byte: a 4-byte id or a 16-byte GUID follows
_OVERSIZE_PREFIX = b"oversize"  # a sentinel for records over MAX_RECORD_BYTES


class RecordReader(Protocol):
    """Extracts a fixed set of paths from the records of one format."""

    def read(self, records: Sequence[Any]) -> RawTable:
        """Return one row per record. Undecodable records are listed in `Table.broken`."""

    def read_document(self, record: bytes) -> Any:
        """Return the whole record as Python values, or None if it cannot be decoded."""


class FramedReader:
    """A `RecordReader` that dispatches each record to the reader of its schema."""

    def __init__(self, paths: Collection[FieldPath], registry: RegistryClient) -> None:
        self._paths, self._registry = paths, registry
        self._json_reader = JsonReader(paths)
        self._readers: dict[bytes, RecordReader] = {b"": self._json_reader}

    def read(self, records: Sequence[Any]) -> RawTable:
        """Return one row per record. Raises UnavailableError if the registry fails."""
        parts = []
        # Largest group first, so that invalid ids cannot exhaust the registry's lookup limit.
        for prefix, rows in sorted(
            _group_rows_by_prefix(records).items(), key=lambda group: -len(group[1])
        ):
            prefix_size = len(prefix)
            selected = records if len(rows) == len(records) else [records[row] for row in rows]
            try:
                table = self._get_reader(prefix).read(
                    [record[prefix_size:] for record in selected] if prefix_size else selected
                )
            except SchemaError as error:
                table = RawTable(len(rows), {}, dict.fromkeys(range(len(rows)), str(error)))
            parts.append((rows, table))
        return interleave_tables(parts)

    def read_document(self, record: bytes) -> Any:
        """Return the whole record as Python values, or None if it cannot be decoded."""
        prefix = _get_prefix(record)
        try:
            return self._get_reader(prefix).read_document(record[len(prefix) :])
        except SchemaError:
            return None

    def _get_reader(self, prefix: bytes) -> RecordReader:
        """Return the cached reader for a wire-format prefix, creating it on first use."""
        if prefix not in self._readers:
            self._readers[prefix] = self._create_reader(_parse_schema_id(prefix))
        return self._readers[prefix]

    def _create_reader(self, schema_id: SchemaId) -> RecordReader:
        """Fetch a schema and build its reader.

        Raises SchemaError if the schema is unusable, and MonitorError if its extra is not
        installed.
        """
        schema_type, definitions = self._registry.fetch_schema(schema_id)
        try:
            if schema_type == "AVRO":
                from monitor.decode.formats.avro import AvroReader

                return AvroReader(definitions, self._paths)
            if schema_type == "PROTOBUF":
                from monitor.decode.formats.protobuf import ProtobufReader

                return ProtobufReader(definitions, self._paths)
        except ImportError:
            extra = f"confusion-monitor[{schema_type.lower()}]"
            raise MonitorError(
                f"the messages are {schema_type.title()}; install '{extra}'"
            ) from None
        if schema_type != "JSON":
            raise SchemaError(f"schema {schema_id} has the unknown type {schema_type[:20]!r}")
        return self._json_reader


def _get_prefix(record: bytes | None) -> bytes:
    """Return a record's magic byte and schema id, or b"" if it has no wire-format prefix."""
    return record[: _PREFIX_BYTES.get(record[:1], 0)] if record else b""


def _parse_schema_id(prefix: bytes) -> SchemaId:
    """Return the id or GUID in `prefix`. Raises SchemaError for a truncated or oversize record."""
    if prefix == _OVERSIZE_PREFIX:
        raise SchemaError(TOO_LARGE)
    if len(prefix) < _PREFIX_BYTES[prefix[:1]]:
        raise SchemaError("the message is truncated inside its schema id")
    return UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:], signed=True)


def _group_rows_by_prefix(records: Sequence[bytes | None]) -> dict[bytes, Sequence[int]]:
    """Return the row indexes for each wire-format prefix; b"" is plain JSON or a tombstone."""
    record = pl.first()
    prefix = pl.coalesce(
        pl.when(record.bin.size() > MAX_RECORD_BYTES).then(pl.lit(_OVERSIZE_PREFIX)),
        *(
            pl.when(record.bin.starts_with(magic_byte)).then(record.bin.head(size))
            for magic_byte, size in _PREFIX_BYTES.items()
        ),
        pl.lit(b""),
    )
    prefixes = pl.Series(records, dtype=pl.Binary).to_frame().select(prefix=prefix)
    return dict(prefixes.with_row_index().group_by("prefix", maintain_order=True).all().iter_rows())
