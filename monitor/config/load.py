"""Loads the config file, and reports validation errors with the key that caused them."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from monitor.config import Config, Model
from monitor.config.base import Duration, Section
from monitor.config.sql import SqlInputSettings
from monitor.util.errors import MonitorError
from monitor.util.times import parse_duration

DEFAULT_PATH = Path("monitor.toml")

SectionT = TypeVar("SectionT", bound=Section)


def load_config(path: Path | str | None = None, database: str | None = None) -> Config:
    """Load `path`, else $MONITOR_CONFIG, else `monitor.toml` if it exists, else the defaults.

    `database` overrides $MONITOR_DATABASE, which overrides the file. Raises MonitorError if the
    file is unreadable or invalid.
    """
    path = path or os.environ.get("MONITOR_CONFIG")
    if not path and DEFAULT_PATH.exists():
        path = DEFAULT_PATH
    try:
        config = parse_config(Path(path).read_text(encoding="utf-8-sig") if path else "")
    except (OSError, ValueError, MonitorError) as error:
        raise MonitorError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    database = database or os.environ.get("MONITOR_DATABASE") or config.database
    return msgspec.structs.replace(config, database=database)


def parse_config(text: str) -> Config:
    """Parse and validate TOML text. A config without models gets one named "default"."""
    document = tomllib.loads(text)
    tables = document.pop("models", {}) or {"default": {}}
    if not isinstance(tables, dict) or not all(
        isinstance(table, dict) for table in tables.values()
    ):
        raise MonitorError("each model needs a separate table, such as [models.fraud]")
    models = {
        name: _convert_table(table | {"name": name}, Model, f"models.{name}")
        for name, table in tables.items()
    }
    sql_tables = document.get("sql")
    for topic, table in sql_tables.items() if isinstance(sql_tables, dict) else ():
        if not isinstance(table, dict):
            raise MonitorError("each SQL input needs a separate table, such as [sql.labels]")
        _convert_table(table, SqlInputSettings, f"sql.{topic}")  # an error then names the topic
    return msgspec.structs.replace(_convert_table(document, Config, ""), models=models)


def _convert_table(
    table: dict[str, Any], section_type: type[SectionT], table_path: str
) -> SectionT:
    """Convert a TOML table to `section_type`, or raise MonitorError naming the invalid key."""
    try:
        return msgspec.convert(table, section_type, dec_hook=_decode_custom_type)
    except msgspec.ValidationError as error:
        message, _, relative_path = str(error).partition(" - at `$")
        relative_path = relative_path.rstrip("`")
        if unknown_key := re.match(r"Object contains unknown field `(.*)`", message):
            hint = _suggest_key(unknown_key[1], section_type, relative_path)
            message = f"unknown key `{unknown_key[1]}`{hint}"
        elif message.startswith("Invalid enum value"):
            choices = [
                repr(value)
                for type_info in _get_types_at_path(section_type, relative_path)
                if isinstance(type_info, inspect.LiteralType)
                for value in type_info.values
            ]
            message = f"must be one of {', '.join(choices)}" if choices else message
        key_path = (table_path + relative_path).lstrip(".")
        raise MonitorError(f"`{key_path}`: {message}" if key_path else message) from None


def _decode_custom_type(target_type: type, value: Any) -> Any:
    """Convert `value` to a type that msgspec does not support natively (its `dec_hook`)."""
    if target_type is Duration:
        return Duration(parse_duration(str(value)))
    return target_type(value)


def _suggest_key(key: str, section_type: type, path: str) -> str:
    """Return a message suffix for the unknown `key`: its table, a close match or the valid keys."""
    valid_keys = [
        field.encode_name
        for type_info in _get_types_at_path(section_type, path)
        if isinstance(type_info, inspect.StructType)
        for field in type_info.fields
    ]
    if section_type is Config and not path and key in Model.__struct_fields__:
        return "; it belongs in a model's table, below [models.NAME]"
    if close_matches := difflib.get_close_matches(key.lower(), valid_keys, n=1):
        return f"; did you mean `{close_matches[0]}`?"
    return f"; valid keys: {', '.join(valid_keys)}"


def _get_types_at_path(section_type: type, path: str) -> list[inspect.Type]:
    """Return the possible types of the value at a msgspec error path such as `.labels[0].name`."""
    types = list(_iter_leaf_types(inspect.type_info(section_type)))
    for name in re.findall(r"\.(\w+)", path):
        types = [
            alternative
            for type_info in types
            if isinstance(type_info, inspect.StructType)
            for field in type_info.fields
            if field.encode_name == name
            for alternative in _iter_leaf_types(field.type)
        ]
    return list({id(type_info): type_info for type_info in types}.values())


def _iter_leaf_types(type_info: inspect.Type) -> Iterator[inspect.Type]:
    """Yield the types in `type_info`, flattening unions and unwrapping collections."""
    match type_info:
        case inspect.UnionType(types=inner):
            for member in inner:
                yield from _iter_leaf_types(member)
        case inspect.CollectionType(item_type=item) | inspect.DictType(value_type=item):
            yield from _iter_leaf_types(item)
        case _:
            yield type_info
