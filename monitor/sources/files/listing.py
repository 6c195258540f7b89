"""Expands a path, directory or glob into data files, and reads partition columns from paths."""

import glob
from collections.abc import Callable
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from monitor.util.errors import MonitorError

_ATHENA_METADATA_SUFFIXES = (".metadata", "-manifest.csv")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# The directories of these tables also hold replaced rows. Each maps to a glob that identifies it.
_UNSUPPORTED_TABLES = {"Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


def list_data_files(pattern: str) -> list[str]:
    """Return the sorted data files of a path, directory or glob, or raise MonitorError."""
    path = Path(pattern)
    if path.is_file():
        matches = [pattern]
    elif path.is_dir():
        matches = [str(file) for file in path.rglob("*") if not _is_hidden(file.relative_to(path))]
    elif path.exists():
        raise MonitorError(f"{pattern}: a pipe cannot be read twice; save it as a file first")
    else:
        matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    files = sorted(
        name
        for name in matches
        if Path(name).is_file()
        and (name == pattern or not name.endswith(_ATHENA_METADATA_SUFFIXES))
    )
    if not files:
        raise MonitorError(f"{pattern}: no such file")
    list_table_files = cache(_list_table_files)
    current_files = [name for name in files if _is_current(Path(name), list_table_files)]
    if not current_files:
        raise MonitorError(f"{pattern}: no file of it is in the Delta table's current version")
    return current_files


def parse_partition_values(path: Path) -> dict[str, str | None]:
    """Return the Hive partition columns in the directories of `path`, such as `version=v2/`."""
    pairs = (directory.partition("=") for directory in path.parent.resolve().parts)
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value)
        for name, separator, value in pairs
        if name and separator
    }


def _is_hidden(relative_path: Path) -> bool:
    """Return whether a path is a marker or a temporary file, such as Spark's `_SUCCESS`."""
    return any(
        part.startswith(".") or (part.startswith("_") and "=" not in part)
        for part in relative_path.parts
    )


def _is_current(path: Path, list_table_files: Callable[[Path], set[Path] | None]) -> bool:
    """Return whether `path` is outside any table, or in the current version of its table."""
    path = path.parent.resolve() / path.name
    for directory in path.parents:
        if (table_files := list_table_files(directory)) is not None:
            return path in table_files
    return True


def _list_table_files(directory: Path) -> set[Path] | None:
    """Return the current files of the Delta table at `directory`, or None if it is no table.

    Raises MonitorError for a table whose rows cannot be read from its files alone.
    """
    for table_format, marker in _UNSUPPORTED_TABLES.items():
        if any(directory.glob(marker)):
            raise MonitorError(
                f"{directory}: the files of an {table_format} table include replaced rows; "
                "export the table as Parquet"
            )
    if not (directory / "_delta_log").is_dir():
        return None
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise MonitorError(
            f"{directory} is a Delta table; install 'confusion-monitor[delta]'"
        ) from None
    try:
        table = DeltaTable(directory)
        metadata, features = table.metadata(), table.protocol().reader_features or []
        relative_uris = table.get_add_actions().column("path").to_pylist()
        files = {directory / unquote(uri) for uri in relative_uris}
        has_deleted_rows = "deletionVectors" in features and any(
            batch.num_rows for batch in table.deletion_vectors()
        )
    except (DeltaError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise MonitorError(f"{directory}: the Delta table cannot be read: {cause}") from None
    partition_names = set(metadata.partition_columns)
    obstacles = {
        "deletion vectors": has_deleted_rows,
        "column mapping": metadata.configuration.get("delta.columnMapping.mode", "none") != "none",
        "missing or external files": not all(
            file.is_relative_to(directory) and file.is_file() for file in files
        ),
        "partition values that are not in its paths": any(
            partition_names - parse_partition_values(file).keys() for file in files
        ),
    }
    for obstacle, is_present in obstacles.items():
        if is_present:
            raise MonitorError(f"{directory}: the Delta table has {obstacle}; export it as Parquet")
    return files
