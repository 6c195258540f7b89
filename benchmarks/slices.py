"""`monitor explain` on a large join log with eight segment fields, one of 100,000 values.

Flags are reviewed and misses are reported over weeks. In the last third of the time, recall falls
in one conjunction of two fields, which `explain` must name. The fastest run is reported.
"""

import argparse
import json
from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.harness import (
    MB,
    MONITOR_COMMAND,
    describe_machine,
    get_own_usage,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
    run_command,
)
from monitor.app.replay import replay_inputs
from monitor.config import Model
from monitor.config.load import parse_config
from monitor.domain.records import LABEL_SCHEMA, Batch, build_prediction_schema
from monitor.store.database import Database
from monitor.util.times import DAY, MICROS_PER_SECOND, parse_time

START, DAY_COUNT, ONSET_DAY = parse_time("2025-01-06"), 90, 60
VALUE_COUNTS = {
    "merchant": 100_000, "issuer": 1_000, "category": 200, "country": 50, "app": 20, "device": 5,
    "channel": 3,
}  # fmt: skip
CAUSE = "country=2, device=1"
CONFIG = f"""
[models.fraud]
unlabelled = "negative"
segments = {json.dumps([*VALUE_COUNTS, "account_age"])}
numeric_segments = ["account_age"]
"""
COMMANDS = ["explain", "explain --rate recall", "explain --rate recall --weakest"]


@dataclass
class GeneratedInput:
    """An input for `replay`, with one batch for each day."""

    model: Model
    daily_count: int
    name: str = "generated"
    fingerprint: str = "generated"
    size: int = 0
    has_labels: bool = True

    def read_batches(self):
        return ((self.generate_day(day), 0) for day in range(DAY_COUNT))

    def generate_day(self, day):
        rng, count = np.random.default_rng(day), self.daily_count
        values = {  # Zipf's law, from 1 to the number of values
            field: ((size + 1) ** rng.random(count)).astype(int)
            for field, size in VALUE_COUNTS.items()
        }
        is_degraded = (day >= ONSET_DAY) & (values["country"] == 2) & (values["device"] == 1)
        actual = rng.random(count) < 0.02
        predicted = rng.random(count) < np.where(actual, np.where(is_degraded, 0.2, 0.75), 0.01)
        times = START + DAY * (day + np.sort(rng.random(count)))
        delays = rng.gamma(2, np.where(predicted, 0.1, 8) * DAY)
        segments = [*values.values(), rng.exponential(400, count).round()]
        items = pl.DataFrame(
            {
                "id": np.arange(count) + day * count,
                "ts": times * MICROS_PER_SECOND,
                "predicted": predicted,
                "amount": rng.lognormal(3.5, 1, count).round(2),
                **{f"segment_{index}": column for index, column in enumerate(segments)},
            }
        ).with_columns(version=pl.lit(""), score=None, weight=1.0)
        is_labelled = (actual | predicted) & (times + delays < START + DAY_COUNT * DAY)
        labels = items.select(
            "id", ts=pl.Series(times + delays) * MICROS_PER_SECOND, feed=0, actual=pl.Series(actual)
        )
        schema = build_prediction_schema(self.model)
        predictions = items.select(schema.names()).cast(schema)
        return Batch(predictions, labels.filter(is_labelled).cast(LABEL_SCHEMA))


def fill_database(directory, prediction_count):
    """Replay the traffic into a new database in `directory`, and return the CPU seconds."""
    (directory / "monitor.toml").write_text(CONFIG)
    model, started = parse_config(CONFIG).select_model(None), get_own_usage()
    with Database(f"sqlite:///{directory}/monitor.db") as database:
        replay_inputs(database, model, [GeneratedInput(model, prediction_count // DAY_COUNT)])
    return (get_own_usage() - started).cpu_seconds


def measure_command(directory, arguments, run_count):
    """Return a table row with the fastest run's time and memory. Exits unless it names CAUSE."""
    runs = [
        run_command([*MONITOR_COMMAND, *arguments.split()], directory) for _ in range(run_count)
    ]
    usage, peak_bytes, output = min(runs, key=lambda run: run[0].cpu_seconds)
    if f"{CAUSE} " not in output:
        raise SystemExit(f"`{arguments}` did not name {CAUSE}:\n{output}")
    figures = f"{usage.wall_seconds:.2f}", f"{usage.cpu_seconds:.2f}", f"{peak_bytes / MB:.0f}"
    return [f"`{arguments}`", *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=parse_count, default="10M")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with make_temporary_directory() as directory:
        log_progress("replaying")
        replay_seconds = fill_database(directory, args.predictions)
        rows = [measure_command(directory, arguments, args.runs) for arguments in COMMANDS]
    caption = f"{args.predictions:,} predictions, replayed in {replay_seconds:.0f} CPU-seconds"
    print_table(
        f"{caption} ({describe_machine()}):", ["", "Seconds", "CPU-seconds", "Peak MB"], rows
    )


if __name__ == "__main__":
    main()
