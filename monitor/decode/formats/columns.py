"""Resolves field paths against a file's column names, ignoring case and separators."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from monitor.config.paths import FieldPath, Step, Wildcard
from monitor.decode.formats.documents import (
    build_column,
    build_item_column,
    build_null_column,
    coalesce_columns,
    extract_path_values,
)
from monitor.decode.formats.raw_table import RawTable
from monitor.util.errors import MonitorError


def normalize_column_name(name: str) -> str:
    """Normalize a column name for comparison: " Txn ID" and "txn-id" both become "txn_id"."""
    name = unicodedata.normalize("NFC", name)
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\ufeff\u00a0").casefold())


def locate_columns(
    paths: Collection[FieldPath], column_names: Sequence[str]
) -> dict[FieldPath, tuple[int, tuple[Step, ...]]]:
    """Map each path that has a column to (column index, remaining steps inside that column).

    An exact name outranks a normalized one. Raises MonitorError if several columns match.
    """
    indexes_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(column_names):
        indexes_by_name.setdefault(normalize_column_name(name), []).append(index)
    locations = {}
    for path in paths:
        candidates: list[tuple[Step, tuple[Step, ...]]] = [(path.text, ())]
        if not path.root:
            candidates.append((path.steps[0], path.steps[1:]))
        for column_name, remaining_steps in candidates:
            if isinstance(column_name, str) and (
                matches := indexes_by_name.get(normalize_column_name(column_name))
            ):
                matches = [
                    index for index in matches if column_names[index] == column_name
                ] or matches
                if len(matches) > 1:
                    raise MonitorError(f"{len(matches)} columns are named `{column_name}`")
                locations[path] = matches[0], remaining_steps
                break
    return locations


def extract_nested_values(values: pl.Series, steps: Sequence[Step]) -> pl.Series:
    """Apply path `steps` to each value of a Series; the result is null where a step is missing."""
    for index, step in enumerate(steps):
        if isinstance(step, str) and values.dtype == pl.Struct:
            if step not in values.struct.fields:
                return build_null_column(len(values))
            values = values.struct[values.struct.fields.index(step)]
        elif isinstance(step, int) and values.dtype == pl.List:
            values = values.list.get(step, null_on_oob=True)
        elif isinstance(step, int) and values.dtype == pl.Array:
            values = values.arr.get(step, null_on_oob=True)
        elif isinstance(step, Wildcard) and isinstance(values.dtype, pl.List | pl.Array):
            lists = values.cast(pl.List(values.dtype.inner))
            lengths = lists.list.len()
            items = extract_nested_values(lists.filter(lengths > 0).explode(), steps[index + 1 :])
            return build_item_column(lengths.to_list(), items)
        else:
            return build_column(extract_path_values(values.to_list(), steps[index:]))
    return values


def add_constant_columns(
    table: RawTable, paths: Collection[FieldPath], values: Mapping[str, str | None]
) -> list[FieldPath]:
    """Fill the nulls of each of `paths` that names one of `values`, and return those paths."""
    locations, constants = locate_columns(paths, list(values)), list(values.values())
    for path, (index, steps) in locations.items():
        constant = extract_nested_values(pl.Series([constants[index]], dtype=pl.String), steps)
        own_column = table.columns.get(path, build_null_column(table.height))
        table.columns[path] = coalesce_columns(
            [own_column, constant.new_from_index(0, table.height)]
        )
    return list(locations)
