"""The input of the throughput benchmarks: JSON predictions over 30 days, each with one label."""

import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path

import polars as pl

from benchmarks.harness import MONITOR_COMMAND, log_progress, run_command
from monitor.demo import sampling
from monitor.demo.logs import build_log_tables
from monitor.demo.traffic import LabelProcess, LabelRoute, SimulationConfig, TrafficGenerator
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.records import Batch
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, parse_time
from tests.servers.kafka import CACHE

COUNTRIES = {"country": tuple(f"C{number:02}" for number in range(20))}
CONFIG = '[models.fraud]\nsegments = ["country"]\n'


def generate_event_files(prediction_count):
    """Return a cached directory with predictions.jsonl, labels.jsonl and the expected counts."""
    simulation = SimulationConfig(
        daily_volume=prediction_count / 28,
        segments=COUNTRIES,
        labelling=LabelProcess((LabelRoute(2 * HOUR),)),
    )
    cache_key_parts = [
        str(simulation),
        *(Path(file).read_text() for file in (__file__, sampling.__file__)),
    ]
    directory = (
        CACHE / f"events-{hashlib.sha256(''.join(cache_key_parts).encode()).hexdigest()[:12]}"
    )
    if directory.exists():
        return directory

    log_progress(f"writing {prediction_count:,} predictions and their labels to {directory}")
    batch, truth = TrafficGenerator(simulation).generate_until(35 * DAY)
    truth = truth.head(prediction_count)
    labels = batch.labels.filter(pl.col("id").is_in(truth["id"].implode()))
    partial_directory = directory.with_suffix(".partial")
    shutil.rmtree(partial_directory, ignore_errors=True)
    partial_directory.mkdir(parents=True)
    for name, table in build_log_tables(simulation, Batch(truth.drop("actual"), labels)).items():
        table.write_ndjson(partial_directory / f"{name}.jsonl")
    labelled = truth.filter(pl.col("id").is_in(labels["id"].implode()))
    cell_rows = pl.concat([truth.with_columns(actual=pl.lit(ALL_PREDICTIONS, pl.Int8)), labelled])
    hour = pl.col("ts") // (HOUR * MICROS_PER_SECOND) * HOUR
    cell_rows.group_by(hour, "predicted", "actual").len().write_parquet(
        partial_directory / "expected.parquet"
    )
    return partial_directory.rename(directory)


def read_expected_counts(directory):
    """Return item counts by (hour, predicted, actual), with ALL_PREDICTIONS: one per event."""
    rows = pl.read_parquet(directory / "expected.parquet").rows()
    return Counter({row[:3]: row[3] for row in rows})


def select_labelled(counts):
    return Counter({cell: items for cell, items in counts.items() if cell[2] != ALL_PREDICTIONS})


def assert_monitor_counts(directory, counts):
    """Abort the benchmark unless the database in `directory` holds exactly `counts`."""
    *_, output = run_command([*MONITOR_COMMAND, "matrix", "--by", "hour", "--json"], directory)
    hours = {parse_time(row["start"]): row for row in json.loads(output)}
    actual_counts, prediction_counts = Counter(), Counter()
    for hour, row in hours.items():
        for predicted, actual in ((0, 0), (0, 1), (1, 0), (1, 1)):
            actual_counts[hour, predicted, actual] = row["matrix"][actual][predicted]
            prediction_counts[hour] += counts[hour, predicted, ALL_PREDICTIONS] * (actual == 0)
    if actual_counts != select_labelled(counts) or any(
        prediction_counts[start] != row["predictions"] for start, row in hours.items()
    ):
        raise SystemExit("the monitor's counts are wrong")
