"""Extracts paths from the value, key and headers of Kafka messages into a `RawTable`."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from monitor.config.paths import FieldPath
from monitor.decode.formats.documents import build_column, coalesce_columns, extract_path_values
from monitor.decode.formats.framed import FramedReader, RecordReader
from monitor.decode.formats.json_records import JsonReader
from monitor.decode.formats.raw_table import RawTable
from monitor.decode.formats.registry import RegistryClient
from monitor.domain.records import MessageBatch


class MessageReader:
    """Reads `paths` from one topic's messages; without a `registry`, only JSON is decoded."""

    def __init__(self, paths: Collection[FieldPath], registry: RegistryClient | None) -> None:
        self._key_paths = [path for path in paths if path.root == "$key"]
        self._header_paths = [path for path in paths if path.root == "$header"]
        self._id_in_header = bool(registry and registry.settings.id_in_header)
        self.needs_keys = bool(self._key_paths)
        self.needs_headers = bool(self._header_paths) or self._id_in_header

        def create_reader(reader_paths: list[FieldPath]) -> RecordReader:
            return FramedReader(reader_paths, registry) if registry else JsonReader(reader_paths)

        self._value_reader = create_reader([path for path in paths if not path.root])
        self._key_reader = create_reader(self._key_paths)
        self._has_registry = registry is not None

    def read(self, message_batches: Sequence[MessageBatch]) -> RawTable:
        """Return one row per message, in order. Raises UnavailableError if the registry fails."""
        if not message_batches:
            return RawTable(0, {})
        headers = _collect_headers(message_batches) if self.needs_headers else []
        values = self._flatten_with_schema_ids(
            [message_batch.values for message_batch in message_batches], headers, "value"
        )
        table = self._value_reader.read(values)
        table.tombstone_rows = frozenset(row for row in table.decode_errors if values[row] is None)
        table.message_timestamps = cache(lambda: _collect_timestamps_us(message_batches))
        if self._key_paths:
            keys = [
                message_batch.keys or [None] * len(message_batch.values)
                for message_batch in message_batches
            ]
            table.columns |= self._read_key_columns(
                self._flatten_with_schema_ids(keys, headers, "key")
            )
        table.columns |= {
            path: build_column(extract_path_values(headers, path.steps))
            for path in self._header_paths
        }
        return table

    def read_documents(self, message_batches: Sequence[MessageBatch]) -> list[Any]:
        """Return each non-empty message value as Python values (None if it is undecodable)."""
        headers = _collect_headers(message_batches)
        values = self._flatten_with_schema_ids(
            [message_batch.values for message_batch in message_batches], headers, "value"
        )
        return [self._value_reader.read_document(value) for value in values if value]

    def _flatten_with_schema_ids(
        self, record_lists: list[Any], headers: list[dict[str, Any]], component: str
    ) -> list[Any]:
        """Concatenate `record_lists`, prefixing each record with its header's schema id.

        `component` is "key" or "value".
        """
        records = (
            record_lists[0] if len(record_lists) == 1 else list(chain.from_iterable(record_lists))
        )
        if not self._id_in_header:
            return records
        prefixes = extract_path_values(headers, [f"__{component}_schema_id"])
        return [
            prefix + record if prefix and record is not None else record
            for prefix, record in zip(prefixes, records, strict=True)
        ]

    def _read_key_columns(self, keys: list[bytes | None]) -> dict[FieldPath, pl.Series]:
        """Return a column for each `$key` path, decoding the keys only if necessary."""
        nested_paths = [
            path for path in self._key_paths if path.steps and isinstance(path.steps[0], str)
        ]
        has_schema_ids = self._has_registry and any(key and key[0] <= 1 for key in keys)
        parsed = self._key_reader.read(keys).columns if nested_paths or has_schema_ids else {}
        return {path: parsed[path] for path in nested_paths if path in parsed} | {
            path: self._read_whole_keys(keys, path, parsed.get(path) if has_schema_ids else None)
            for path in self._key_paths
            if path not in nested_paths
        }

    def _read_whole_keys(
        self, keys: list[bytes | None], path: FieldPath, parsed: pl.Series | None
    ) -> pl.Series:
        """Return each key's value from `parsed` if it has a schema id, else its text."""
        if parsed is None:
            return build_column(extract_path_values(keys, path.steps))
        raw_keys = build_column(
            extract_path_values([None if key and key[0] <= 1 else key for key in keys], path.steps)
        )
        return coalesce_columns([raw_keys, parsed])


def _collect_headers(message_batches: Sequence[MessageBatch]) -> list[dict[str, Any]]:
    """Return each message's headers as a dict; of repeated names, the last value is kept."""
    return [
        dict(headers)
        for message_batch in message_batches
        for headers in message_batch.headers or [()] * len(message_batch.values)
    ]


def _collect_timestamps_us(message_batches: Sequence[MessageBatch]) -> pl.Series:
    """Return each message's Kafka timestamp in epoch microseconds, or null if it has none."""
    timestamps_ms = np.concatenate(
        [np.asarray(message_batch.timestamps, np.int64) for message_batch in message_batches]
    )
    timestamps_us = pl.Series(np.minimum(timestamps_ms, 2**53) * 1_000)
    return timestamps_us.scatter(np.flatnonzero(timestamps_ms < 0), None)  # -1: no timestamp
