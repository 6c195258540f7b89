"""Many predictions held: memory, disk, restart, ingest and the sweep, and a table for sizing.

The engine is fed decoded batches, with the default memory budget, on SQLite. It needs about 45
bytes of disk for each prediction, under TMPDIR. The restart is a real `monitor run` on a broker.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import polars as pl
from sqlalchemy import func, select
from tqdm import trange

from benchmarks import events
from benchmarks.harness import (
    MB,
    describe_machine,
    format_significant,
    get_database_bytes,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
    read_resident_bytes,
)
from benchmarks.service import MonitorProcess
from monitor.app.loader import BatchLoader
from monitor.config.load import parse_config
from monitor.demo.sampling import generate_uuids
from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.domain.records import Batch
from monitor.store.chunks import LABELS
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.store.tables import chunks
from monitor.util.times import DAY, MICROS_PER_SECOND
from tests.servers import Kafka

HISTORY_DAYS = 120
BATCH_SIZE = 100_000  # predictions in a batch
BATCHES_PER_ROUND = 20  # batches that are timed together
LABELLED_SHARE = 0.05  # the share of the held predictions that have a label
LATE_LABEL_COUNT = 10_000  # for predictions from all over the history, joined by the measured sweep
CHUNK_ENTRY_BYTES = 240  # a tuple of five integers, which is kept in memory for each chunk
SIZING_RATES = (10, 100, 1_000, 10_000)


class BatchFeeder:
    """An engine and its input: one simulated day, repeated with new ids and times."""

    def __init__(self, directory, held_count, config_text):
        self.config = parse_config(config_text)
        self.model = self.config.select_model(None)
        self.database = Database(f"sqlite:///{directory}/monitor.db")
        self.loader = BatchLoader(
            self.database, self.model, self.config.memory_mb, int(time.time())
        )
        simulation = SimulationConfig(daily_volume=2 * BATCH_SIZE, segments=events.COUNTRIES)
        self._template = TrafficGenerator(simulation).generate_until(DAY).truth.head(BATCH_SIZE)
        self._rng = np.random.default_rng(0)
        self._next_ts = (int(time.time()) - 3 * HISTORY_DAYS * DAY) * MICROS_PER_SECOND
        self._ts_step = HISTORY_DAYS * DAY * MICROS_PER_SECOND // held_count
        self._late_labels = []
        self._late_labels_per_batch = -(-LATE_LABEL_COUNT * BATCH_SIZE // held_count)

    def ingest_batch(self, labelled_share):
        """Commit and evaluate one more batch, and return the CPU seconds that it took."""
        times = self._next_ts + self._ts_step * np.arange(BATCH_SIZE)
        self._next_ts += self._ts_step * BATCH_SIZE
        truth = self._template.with_columns(id=generate_uuids(self._rng, BATCH_SIZE), ts=times)
        labels = truth.select("id", "ts", feed=pl.lit(0, pl.Int8), actual="actual")
        if labelled_share < 1:
            # Copied as tuples: a slice would keep the whole batch in memory.
            self._late_labels += labels.tail(self._late_labels_per_batch).rows()
        return self._commit_batch(
            Batch(truth.drop("actual"), labels.head(round(labelled_share * BATCH_SIZE)))
        )

    def time_round(self):
        return sum(self.ingest_batch(labelled_share=1) for _ in range(BATCHES_PER_ROUND))

    def time_sweep(self):
        started = time.monotonic()
        list(self.loader.engine.sweep_shards())
        return time.monotonic() - started

    def time_sweeps(self):
        """Return the seconds of a sweep with no match, and of one that joins the late labels."""
        self.time_sweep()
        late_labels, self._late_labels = self._late_labels[-LATE_LABEL_COUNT:], []
        self.ingest_batch(LABELLED_SHARE)
        idle_seconds, labelled_before = self.time_sweep(), self._count_labelled()
        empty = Batch.empty(self.model)
        labels = pl.DataFrame(late_labels, empty.labels.schema, orient="row")
        self._commit_batch(
            replace(empty, labels=labels.with_columns(ts=pl.lit(self._next_ts - 1, pl.Int64)))
        )
        busy_seconds = self.time_sweep()
        if self._count_labelled() - labelled_before != len(late_labels):
            raise SystemExit("the sweep did not join every late label")
        return idle_seconds, busy_seconds

    def read_log_statistics(self):
        """Return the number of chunks, and the stored bytes per label."""
        size = func.sum(func.length(chunks.c["keys"]) + func.length(chunks.c.body))
        with self.database.read() as connection:
            bytes_per_label = select(size * 1.0 / func.sum(chunks.c.size)).where(
                chunks.c.kind == LABELS
            )
            chunk_count = connection.scalar(select(func.count(chunks.c.id)))
            return chunk_count, connection.scalar(bytes_per_label)

    def _count_labelled(self):
        with self.database.read() as connection:
            cells = ModelReader(connection, self.model).read_table("cells", by=("actual",))
        return cells.filter(pl.col("actual") >= 0)["items"].sum()

    def _commit_batch(self, batch):
        def ingest(connection):
            self.loader.engine.ingest_batch(connection, self.model.name, batch, int(time.time()))

        started = time.process_time()
        self.loader.commit_batch(ingest, None)
        return time.process_time() - started


def time_round_on_empty_database(held_count, config_text):
    with make_temporary_directory() as directory:
        feeder = BatchFeeder(directory, held_count, config_text)
        with feeder.database:
            return feeder.time_round()


def measure_ingest_rates(full_feeder, rounds, held_count, config_text):
    """Return the events per CPU-second into an empty database and into the full one.

    The rounds are interleaved, so that variation in the machine's speed affects both. The empty
    database is in another process, which keeps its memory out of the peak.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        seconds = [
            (
                executor.submit(time_round_on_empty_database, held_count, config_text).result(),
                full_feeder.time_round(),
            )
            for _ in range(rounds)
        ]
    return 2 * BATCH_SIZE * BATCHES_PER_ROUND * rounds / np.sum(seconds, axis=0)


def measure_restart(directory, config_text):
    """Return the seconds until `monitor run` is ready, and its peak resident bytes."""
    with Kafka() as kafka:
        for name in ("predictions", "labels"):
            kafka.create_topic(name=name)
        with MonitorProcess(directory, kafka.brokers, config_text) as service:
            usage = service.wait_until(service.is_ready, poll_seconds=0.1)
            return usage.wall_seconds, service.peak_bytes


def print_sizing(held_count, peak_bytes, disk_bytes, chunk_count, label_bytes, sweep_seconds):
    """Print the measurements, extrapolated linearly to each of SIZING_RATES."""
    rows = []
    for per_second in sorted({*SIZING_RATES, held_count / HISTORY_DAYS / DAY}):
        scale = per_second * HISTORY_DAYS * DAY / held_count
        chunk_index_bytes = max(scale - 1, 0) * chunk_count * CHUNK_ENTRY_BYTES
        figures = [
            scale * held_count / 1e6,
            scale * disk_bytes / 1e9,
            scale * (disk_bytes + (1 - LABELLED_SHARE) * held_count * label_bytes) / 1e9,
            (peak_bytes + chunk_index_bytes) / 1e9,
            scale * sweep_seconds,
        ]
        basis = "measured" if abs(scale - 1) < 1e-9 else "extrapolated"
        rows.append([f"{per_second:,.0f}", *map(format_significant, figures), basis])
    headers = ["Predictions a second", "Millions held", f"Disk GB, {LABELLED_SHARE:.0%} labelled"]
    headers += ["All labelled", "Memory GB", "Sweep, seconds", "Basis"]
    print_table(f"One worker with a retention of {HISTORY_DAYS} days:", headers, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held", type=parse_count, default="300M")
    parser.add_argument("--rounds", type=int, default=8, help="of 2M labelled predictions to time")
    parser.add_argument("--memory-mb", type=int, help="default: the monitor's")
    args = parser.parse_args()
    budget = f"memory_mb = {args.memory_mb}\n" if args.memory_mb else ""
    config_text = f'{budget}{events.CONFIG}retention = "{3 * HISTORY_DAYS}d"\n'
    batch_count = max(args.held // BATCH_SIZE, 1)
    held_count = batch_count * BATCH_SIZE

    with make_temporary_directory() as directory:
        feeder = BatchFeeder(directory, held_count, config_text)
        for _ in trange(batch_count, desc="filling", leave=False, disable=None):
            feeder.ingest_batch(LABELLED_SHARE)
        feeder.database.close()  # folds the write-ahead log into the file
        disk_bytes = get_database_bytes(directory)
        chunk_count, label_bytes = feeder.read_log_statistics()
        log_progress("sweeping, ingesting and restarting")
        idle_sweep_seconds, sweep_seconds = feeder.time_sweeps()
        empty_rate, full_rate = measure_ingest_rates(feeder, args.rounds, held_count, config_text)
        peak_bytes = read_resident_bytes()
        feeder.database.close()
        del feeder
        restart_seconds, restart_peak = measure_restart(directory, config_text)

    print_table(
        f"{held_count:,} predictions held, {LABELLED_SHARE:.0%} of them labelled "
        f"({describe_machine()}):",
        ["", "Measured"],
        [
            [
                "Peak memory while filling, sweeping and ingesting",
                f"{format_significant(peak_bytes / MB)} MB",
            ],
            [
                "Disk for each prediction, counts and labels included",
                f"{disk_bytes / held_count:.1f} bytes",
            ],
            ["Disk for each label", f"{label_bytes:.1f} bytes"],
            [
                "Restart, until ready",
                f"{restart_seconds:.1f} s, in {format_significant(restart_peak / MB)} MB",
            ],
            ["Ingest when empty, events a CPU-second", format_significant(empty_rate)],
            ["Ingest when full", f"{format_significant(full_rate)} ({full_rate / empty_rate:.0%})"],
            ["A sweep that finds nothing", f"{idle_sweep_seconds:.1f} s"],
            [f"A sweep that joins {LATE_LABEL_COUNT:,} late labels", f"{sweep_seconds:.1f} s"],
        ],
    )
    print_sizing(held_count, peak_bytes, disk_bytes, chunk_count, label_bytes, sweep_seconds)


if __name__ == "__main__":
    main()
