"""Writes simulated traffic to files in a new or empty directory."""

import os
from collections.abc import Callable
from pathlib import Path

import polars as pl

from monitor.demo.logs import build_log_tables
from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.util.errors import MonitorError

_WRITERS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    "jsonl": pl.DataFrame.write_ndjson,
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
}


def prepare_output_directory(directory: Path) -> None:
    """Create `directory` if needed. Raises MonitorError unless it is empty and writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise MonitorError(f"{directory} is not empty; name a new directory")
    except OSError as error:
        raise MonitorError(f"cannot use {directory} as a directory: {error.strerror}") from None
    if not os.access(directory, os.W_OK):
        raise MonitorError(f"cannot write to {directory}")


def write_logs(
    simulation: SimulationConfig, duration_seconds: int, directory: Path, file_format: str
) -> None:
    """Write a predictions file and one file per feed, as `jsonl`, `csv` or `parquet`."""
    batches = [
        build_log_tables(simulation, batch)
        for batch, _ in TrafficGenerator(simulation).generate_batches(duration_seconds)
    ]
    for name in batches[0]:
        table, path = (
            pl.concat(batch_tables[name] for batch_tables in batches),
            directory / f"{name}.{file_format}",
        )
        try:
            _WRITERS[file_format](table, path)
        except OSError as error:
            raise MonitorError(f"cannot write {path}: {error}") from None
