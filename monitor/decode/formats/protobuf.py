"""Decodes Protobuf records into a `RawTable`."""

import base64
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import polars as pl
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    json_format,
    message_factory,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from monitor.config.paths import FieldPath, Step, Wildcard
from monitor.decode.formats.documents import (
    build_column,
    build_item_column,
    build_null_column,
    extract_path_values,
    flatten_lists,
)
from monitor.decode.formats.raw_table import RawTable, interleave_tables
from monitor.decode.formats.registry import SchemaError
from monitor.decode.values.scalars import widen_floats

CHUNK_RECORD_COUNT = 4_096
MAX_TYPE_INDEXES = 16
_SCHEMA_MISMATCH = "the record does not match its Protobuf schema"


class ProtobufReader:
    """Reads `paths` from records of one schema, the last of `definitions`.

    Each definition is a base64 FileDescriptorProto. Raises SchemaError if one is invalid.
    """

    def __init__(self, definitions: Sequence[str], paths: Collection[FieldPath]) -> None:
        self._paths = paths
        self._pool = descriptor_pool.DescriptorPool()
        self._file_names: list[str] = []
        # Loaded first, so that a copy that a client registered as a reference is skipped.
        for module in any_pb2, duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2:
            self._pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
            self._file_names.append(module.DESCRIPTOR.name)
        try:
            for definition in definitions:
                serialized = base64.b64decode(definition, validate=True)
                self._root_file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
                self._add_file(self._root_file)
        except ValueError:
            raise SchemaError(
                "the registry does not support `format=serialized` for Protobuf schemas"
            ) from None
        except (DecodeError, TypeError) as error:
            raise SchemaError(f"the Protobuf schema is invalid: {str(error)[:200]!r}") from None

    def read(self, records: Sequence[bytes]) -> RawTable:
        """Return one row per record. Undecodable records are listed in `Table.broken`."""
        parts = []
        for start in range(0, len(records), CHUNK_RECORD_COUNT):
            rows_by_type: dict[bytes, list[int]] = defaultdict(list)
            for row, record in enumerate(records[start : start + CHUNK_RECORD_COUNT], start):
                rows_by_type[_get_message_indexes(record)].append(row)
            for indexes, rows in rows_by_type.items():
                parts.append(
                    (rows, self._read_message_type(indexes, [records[row] for row in rows]))
                )
        return interleave_tables(parts)

    def read_document(self, record: bytes) -> Any:
        """Return the whole record as Python values, or None if it cannot be decoded."""
        indexes = _get_message_indexes(record)
        with suppress(LookupError, DecodeError, ValueError, json_format.Error):
            return json_format.MessageToDict(
                self._get_message_class(indexes).FromString(record[len(indexes) :]),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
            )
        return None

    def _read_message_type(self, indexes: bytes, records: list[bytes]) -> RawTable:
        """Decode `records`, which all start with the message indexes `indexes`."""
        try:
            message_class = self._get_message_class(indexes)
        except LookupError:
            return RawTable(len(records), {}, dict.fromkeys(range(len(records)), _SCHEMA_MISMATCH))
        messages, errors, prefix_size = [], {}, len(indexes)
        for row, record in enumerate(records):
            try:
                messages.append(message_class.FromString(record[prefix_size:]))
            except DecodeError:
                messages.append(None)
                errors[row] = _SCHEMA_MISMATCH
        columns = {
            path: _extract_column(messages, message_class.DESCRIPTOR, path.steps)
            for path in self._paths
        }
        return RawTable(len(records), columns, errors)

    def _get_message_class(self, indexes: bytes) -> Any:
        """Return the class of the (nested) message type at `indexes`, or raise LookupError."""
        if not indexes or any(byte & 0x81 for byte in indexes) or len(indexes) <= indexes[0] // 2:
            raise LookupError
        names, message_types = [self._root_file.package], self._root_file.message_type
        for byte in indexes[1:] or b"\0":
            names.append(message_types[byte // 2].name)
            message_types = message_types[byte // 2].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor)

    def _add_file(self, source: descriptor_pb2.FileDescriptorProto) -> None:
        """Add the message and enum types of `source` that are not yet in the descriptor pool.

        Registries assign arbitrary file names, so each file is renamed and imports all the
        files that were added before it.
        """
        file = descriptor_pb2.FileDescriptorProto()
        file.CopyFrom(source)
        file.name = f"{len(self._file_names)}.proto"
        for field_name in (
            "dependency",
            "public_dependency",
            "weak_dependency",
            "service",
            "extension",
        ):
            file.ClearField(field_name)
        file.dependency.extend(self._file_names)
        for definitions in file.message_type, file.enum_type:
            for index in reversed(range(len(definitions))):
                if self._has_type(f"{file.package}.{definitions[index].name}"):
                    del definitions[index]
        self._replace_unresolved_types(file.message_type, file)
        self._pool.Add(file)
        self._file_names.append(file.name)

    def _has_type(self, full_name: str) -> bool:
        """Return whether the descriptor pool has a message or enum type named `full_name`."""
        for find_type in (self._pool.FindMessageTypeByName, self._pool.FindEnumTypeByName):
            with suppress(KeyError):
                return bool(find_type(full_name.lstrip(".")))
        return False

    def _replace_unresolved_types(self, message_types: Iterable[Any], file: Any) -> None:
        """Retype as bytes, in place, the fields of undefined `google.*` and `confluent.*` types.

        A registry does not serve its built-in types, such as google.type.Money.
        """
        local_names = {definition.name for definition in (*file.message_type, *file.enum_type)}
        for message_type in message_types:
            self._replace_unresolved_types(message_type.nested_type, file)
            for field in message_type.field:
                type_name = field.type_name.lstrip(".")
                is_unresolved = type_name.startswith(
                    ("google.", "confluent.")
                ) and not self._has_type(type_name)
                if (
                    is_unresolved
                    and type_name.removeprefix(f"{file.package}.").split(".")[0] not in local_names
                ):
                    field.ClearField("type_name")
                    field.type = field.TYPE_BYTES


def _get_message_indexes(record: bytes) -> bytes:
    """Return the record's message-index prefix: a count and the indexes, as zigzag varints.

    A single zero byte denotes the first message type of the file.
    """
    return record[: 1 + min(record[0] // 2, MAX_TYPE_INDEXES)] if record else b""


def _extract_column(messages: list[Any], descriptor: Any, steps: Sequence[Step]) -> pl.Series:
    """Return the value at path `steps` in each of `messages`, which may be None.

    A field without presence tracking yields its default when unset. Enums yield their names, and
    the well-known types Timestamp, Struct and the wrappers yield their values.
    """
    if descriptor.full_name == "google.protobuf.Timestamp" and not steps:
        timestamps_us = [message and _convert_timestamp_to_us(message) for message in messages]
        return pl.Series(timestamps_us, dtype=pl.Int64).cast(pl.Datetime("us", "UTC"))
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        steps = ["value", *steps]
    if descriptor.file.name == "google/protobuf/struct.proto":
        return build_column(
            extract_path_values([_convert_struct_message(message) for message in messages], steps)
        )
    if not steps:
        return build_column([message and [] for message in messages])
    field = descriptor.fields_by_name.get(steps[0]) if isinstance(steps[0], str) else None
    if field is None:
        return build_null_column(len(messages))

    name, get_field, steps = field.name, attrgetter(field.name), steps[1:]
    if field.has_presence:
        values = [
            get_field(message) if message is not None and message.HasField(name) else None
            for message in messages
        ]
    else:
        values = [None if message is None else get_field(message) for message in messages]
    if field.is_repeated:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        values = [
            value if value is None else dict(value) if is_map else list(value) for value in values
        ]
        if not steps:
            return build_column(values)
        if isinstance(steps[0], Wildcard):
            lengths, items = flatten_lists(values)
            return build_item_column(lengths, _convert_field_values(items, field, steps[1:]))
        values, steps = extract_path_values(values, steps[:1]), steps[1:]
        field = field.message_type.fields_by_name["value"] if is_map else field
    return _convert_field_values(values, field, steps)


def _convert_field_values(values: list[Any], field: Any, steps: Sequence[Step]) -> pl.Series:
    """Return the value at path `steps` in each of `values`, which have the type of `field`."""
    if field.message_type:
        return _extract_column(values, field.message_type, steps)
    if field.enum_type:
        enum_names = {value.number: value.name for value in field.enum_type.values}
        values = [enum_names.get(value, value) for value in values]
    result = build_column(extract_path_values(values, steps))
    return (
        widen_floats(result.cast(pl.Float32))
        if field.type == FieldDescriptor.TYPE_FLOAT
        else result
    )


def _convert_timestamp_to_us(timestamp: Any) -> int:
    """Return a Timestamp message as epoch microseconds, clamped to avoid Int64 overflow."""
    return int(max(-1, min(timestamp.seconds, 10**11)) * 1_000_000 + timestamp.nanos // 1_000)


def _convert_struct_message(message: Any) -> Any:
    """Return a Struct, Value or ListValue message as Python values, or None on failure."""
    with suppress(ValueError, json_format.Error):  # raised for a NaN
        return None if message is None else json_format.MessageToDict(message)
    return None
