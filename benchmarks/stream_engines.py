"""Kafka to committed counts: `monitor run` against Kafka Streams and Flink SQL, on one broker.

Needs a JDK (17 or later) and Maven. The clock starts when a fifth of the backlog has been read,
which leaves out start-up and the JVM's warm-up, and stops when the last count is written.
"""

import argparse
import os
import shutil
import sqlite3
import subprocess
import uuid
from collections import Counter
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition

from benchmarks import events
from benchmarks.harness import (
    MB,
    MeasuredProcess,
    describe_machine,
    format_significant,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
    run_command,
)
from benchmarks.service import MonitorProcess
from tests.servers import Kafka, find_program
from tests.servers.kafka import fetch_jars

PEERS = Path(__file__).with_name("peers")
PARTITION_COUNT = 4
WARM_UP_SHARE = 0.2
OUTPUT_TIMEOUT_SECONDS = (
    60  # seconds after the last record was read; by then the counts must be right
)
PRODUCER_BATCHES = {  # the producer's `batch.size` and codec
    "large": (256 << 10, "lz4", "256 kB producer batches in lz4"),
    "tiny": (512, "none", "uncompressed producer batches of 2 to 3 records"),
}


class Backlog(NamedTuple):
    brokers: str
    topics: list[str]  # predictions, then labels
    counts: Counter

    @property
    def size(self):
        return self.counts.total()

    @property
    def config(self):
        return events.CONFIG + 'predictions.topic = "{}"\nlabels.topic = "{}"'.format(*self.topics)


class ThroughputResult(NamedTuple):
    per_second: float
    per_cpu_second: float
    peak_bytes: int


def measure_throughput(process, backlog, get_read_count, is_output_complete):
    """Measure `process` from the end of the warm-up until its output is complete."""
    process.wait_until(lambda: get_read_count() >= WARM_UP_SHARE * backlog.size)
    remaining_count, start = backlog.size - get_read_count(), process.read_usage()
    if not remaining_count:
        raise SystemExit("the backlog was read in one batch; raise --predictions")
    process.wait_until(lambda: get_read_count() >= backlog.size)
    usage = process.wait_until(is_output_complete, timeout_seconds=OUTPUT_TIMEOUT_SECONDS) - start
    return ThroughputResult(
        remaining_count / usage.wall_seconds,
        remaining_count / usage.cpu_seconds,
        process.peak_bytes,
    )


def run_monitor(kafka, backlog, directory):
    def get_committed_count():
        """Return the sum of the stored offsets, which commit together with the counts."""
        try:
            with closing(sqlite3.connect(f"file:{directory}/monitor.db?mode=ro", uri=True)) as db:
                return db.execute('SELECT total("offset") FROM positions').fetchone()[0]
        except sqlite3.OperationalError:  # not created yet
            return 0

    with MonitorProcess(directory, backlog.brokers, backlog.config) as process:
        result = measure_throughput(process, backlog, get_committed_count, lambda: True)
    events.assert_monitor_counts(directory, backlog.counts)
    return result


def run_peer(peer, job, heap, options, kafka, backlog, directory):
    output = kafka.create_topic(name=f"counts-{uuid.uuid4().hex[:8]}")
    arguments = [backlog.brokers, *backlog.topics, output, directory, os.cpu_count(), *options]
    command = [*compile_peer(peer, directory.parent), f"-Xmx{heap}", job, *arguments]
    with MeasuredProcess(command, directory) as process:

        def get_read_count():
            return int([0, *process.output.read_text().split("\n")[:-1]][-1])

        # The peer's clock stops before its last commit or checkpoint, which is only checked.
        with OutputTopicReader(backlog, output, "read_uncommitted") as uncommitted_reader:
            result = measure_throughput(
                process, backlog, get_read_count, uncommitted_reader.poll_matches_expected
            )
        with OutputTopicReader(backlog, output, "read_committed") as committed_reader:
            process.wait_until(
                committed_reader.poll_matches_expected, timeout_seconds=OUTPUT_TIMEOUT_SECONDS
            )
    return result


class OutputTopicReader(closing):
    """The latest count of each cell in a peer's output topic."""

    def __init__(self, backlog, topic, isolation):
        self.thing = KafkaConsumer(bootstrap_servers=backlog.brokers, isolation_level=isolation)
        self.thing.assign([TopicPartition(topic, 0)])
        self.thing.seek_to_beginning()
        self._expected, self._counts = backlog.counts, Counter()

    def __enter__(self):
        return self

    def poll_matches_expected(self):
        for records in self.thing.poll(timeout_ms=20, max_records=100_000).values():
            for record in records:
                self._counts[tuple(map(int, record.key.split(b",")))] = int(record.value or 0)
        return self._counts == self._expected


SYSTEMS = {
    "monitor": ("`monitor run`, SQLite", run_monitor),
    "streams": ("Kafka Streams 4.3, RocksDB", partial(run_peer, "streams", "StreamsJob", "1g", [])),
    "flink-heap": (
        "Flink SQL 2.2, heap",
        partial(run_peer, "flink", "FlinkJob", "6g", ["hashmap"]),
    ),
    "flink-rocksdb": (
        "Flink SQL 2.2, RocksDB",
        partial(run_peer, "flink", "FlinkJob", "1g", ["rocksdb"]),
    ),
}


@cache
def compile_peer(peer, directory):
    """Compile a peer engine's job, and return the prefix of the command that runs it."""
    package = "default-jdk-headless (Java 17 or later)"
    classes, libraries = directory / f"{peer}-classes", fetch_jars(PEERS / peer / "pom.xml") / "*"
    sources = [PEERS / "Progress.java", *(PEERS / peer).glob("*.java")]
    compiler = [find_program("javac", package), "-proc:none", "-cp", libraries, "-d", classes]
    subprocess.run([*compiler, *sources], check=True)
    return [
        find_program("java", package),
        "-XX:+UseParallelGC",  # the collector with the best throughput
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        f"-Djava.io.tmpdir={directory}",
        *["-cp", f"{classes}{os.pathsep}{libraries}"],
    ]


def fill_topics(kafka, source, batch_bytes, codec, directory):
    topics = [kafka.create_topic(PARTITION_COUNT) for _ in range(2)]
    for topic, name in zip(topics, ("predictions.jsonl", "labels.jsonl"), strict=True):
        load = ["Load", kafka.brokers, topic, source / name, batch_bytes, codec]
        run_command([*compile_peer("streams", directory), *load], directory)
    return Backlog(kafka.brokers, topics, events.read_expected_counts(source))


def print_results(caption, results):
    monitor_result = results.get("monitor")
    rows = []
    for name, (per_second, per_cpu_second, peak_bytes) in results.items():
        rows.append(
            [
                SYSTEMS[name][0],
                *map(format_significant, (per_second, per_cpu_second, peak_bytes / MB)),
                "",
            ]
        )
        if monitor_result and name != "monitor":
            ratios = (
                monitor_result.per_second / per_second,
                monitor_result.per_cpu_second / per_cpu_second,
                peak_bytes / monitor_result.peak_bytes,
            )
            rows[-1][-1] = ", ".join(f"{ratio:.1f}x" for ratio in ratios)
    headers = ["", "Events a second", "A CPU-second", "Peak MB", "The monitor's lead in each"]
    print_table(caption, headers, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=parse_count, default="2M", help="and as many labels")
    parser.add_argument(
        "--batches", nargs="+", choices=PRODUCER_BATCHES, default=list(PRODUCER_BATCHES)
    )
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    args = parser.parse_args()
    source = events.generate_event_files(args.predictions)
    with Kafka(tuned=True) as kafka, make_temporary_directory() as directory:
        for kind in args.batches:
            batch_bytes, codec, description = PRODUCER_BATCHES[kind]
            log_progress(f"filling the topics with {description}")
            backlog = fill_topics(kafka, source, batch_bytes, codec, directory)
            results = {}
            for name in args.systems:
                log_progress(f"running {name}")
                (directory / name).mkdir()
                results[name] = SYSTEMS[name][1](kafka, backlog, directory / name)
                shutil.rmtree(directory / name)
            print_results(
                f"{backlog.size:,} events, {description} ({describe_machine()}):", results
            )


if __name__ == "__main__":
    main()
