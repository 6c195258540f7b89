"""Prepares an Avro writer schema for fastavro, keeping only what decoding needs.

Registries hold schemas that fastavro refuses (a default of the wrong type, a decimal whose scale
exceeds its precision), and unmapped fields hold values that its conversions refuse. So defaults
are dropped, and every conversion goes through `_convert_value`, which never raises.
"""

import json
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import fastavro
import numpy as np
from fastavro.read import LOGICAL_READERS

from monitor.decode.values.scalars import OUT_OF_RANGE

ROOT_FIELD = "value"
MAX_DECIMAL_SCALE = 1_000
MAX_DECIMAL_BYTES = 512

_LOGICAL_TYPE = "confusion-monitor"


def parse_writer_schema(
    definitions: Sequence[str], mapped_names: Collection[object], named_types: dict[str, Any]
) -> Any:
    """Parse the last JSON definition, resolving its references against the earlier ones.

    The result is a record whose only field, `ROOT_FIELD`, has that type. The binary encoding is
    the same, and fastavro keeps resolved references only on a record, not on a top-level union.
    Primitives are converted only in fields in `mapped_names`. Fills `named_types` by full name.
    """
    *references, root = (
        _normalize_schema(json.loads(text), mapped_names, is_mapped=True) for text in definitions
    )
    for reference in references:
        fastavro.parse_schema(reference, named_types)
    fields = [{"name": ROOT_FIELD, "type": root}]
    wrapper = {"type": "record", "name": "ConfusionMonitorRoot", "fields": fields}
    return fastavro.parse_schema(wrapper, named_types)


def _normalize_schema(schema: Any, mapped_names: Collection[object], *, is_mapped: bool) -> Any:
    """Return a schema with the same binary encoding, without defaults or logical-type checks."""
    if isinstance(schema, list):
        return [_normalize_schema(branch, mapped_names, is_mapped=is_mapped) for branch in schema]
    if isinstance(schema, str):
        schema = {"type": schema}
    type_name = schema["type"]
    if not isinstance(type_name, str):
        return _normalize_schema(type_name, mapped_names, is_mapped=is_mapped)
    if type_name in ("array", "map"):
        key = "items" if type_name == "array" else "values"
        item_schema = _normalize_schema(schema[key], mapped_names, is_mapped=is_mapped)
        return {"type": type_name, key: item_schema}

    normalized = {key: schema[key] for key in ("type", "name", "namespace") if key in schema}
    conversion = {"logicalType": _LOGICAL_TYPE, "original": schema}
    if type_name in ("record", "error"):
        fields = [
            {
                "name": field["name"],
                "type": _normalize_schema(
                    field["type"], mapped_names, is_mapped=field["name"] in mapped_names
                ),
            }
            for field in schema["fields"]
        ]
        normalized |= {"type": "record", "fields": fields}
        return normalized | conversion if _is_variable_scale_decimal(schema) else normalized
    # A named type is converted wherever it is defined, since a mapped field may refer to it.
    if type_name == "enum":  # fastavro refuses symbols that are not identifiers
        symbols = [f"_{index}" for index in range(len(schema["symbols"]))]
        return normalized | conversion | {"symbols": symbols}
    if type_name == "fixed":
        return normalized | conversion | {"size": schema["size"]}
    # A `uuid` string stays as written, like an id in any other format.
    has_logical_type = type_name in ("int", "long", "bytes") and "logicalType" in schema
    if is_mapped and (has_logical_type or type_name == "float"):
        return {"type": type_name} | conversion
    return type_name


def _is_variable_scale_decimal(schema: dict[str, Any]) -> bool:
    """Return whether a record schema is Debezium's form of an unconstrained NUMERIC."""
    field_names = {field["name"] for field in schema["fields"]}
    short_name = schema["name"].rpartition(".")[2]
    return short_name == "VariableScaleDecimal" and field_names == {"scale", "value"}


def _convert_value(value: Any, normalized_schema: Any, _reader_schema: Any) -> Any:
    """Apply a value's original type, or return `OUT_OF_RANGE` if it cannot be represented."""
    schema = normalized_schema["original"]
    type_name, logical_type = schema["type"], schema.get("logicalType")
    if type_name == "float":  # through its shortest digits, so that a 32-bit 0.7 is 0.7
        return float(str(np.float32(value)))
    if type_name == "enum":
        return schema["symbols"][int(value[1:])]
    try:
        if type_name == "record":
            return _decode_decimal(value["value"], value["scale"])
        if logical_type == "decimal" and isinstance(value, bytes):
            return _decode_decimal(value, schema.get("scale", 0))
        if logical_type == "uuid" and schema.get("size") == 16:
            return str(UUID(bytes=value))
        convert = LOGICAL_READERS.get(f"{type_name}-{logical_type}")
        return convert(value, schema, None) if convert and isinstance(value, int) else value
    except (ArithmeticError, TypeError, ValueError):
        return OUT_OF_RANGE


def _decode_decimal(unscaled: bytes, scale: int) -> Decimal | str:
    """Return the big-endian two's-complement integer `unscaled` times 10**-scale, exactly."""
    if abs(scale) > MAX_DECIMAL_SCALE or len(unscaled) > MAX_DECIMAL_BYTES:
        return OUT_OF_RANGE
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


LOGICAL_READERS.update(
    (f"{type_name}-{_LOGICAL_TYPE}", _convert_value)
    for type_name in ("int", "long", "float", "bytes", "fixed", "enum", "record")
)
