"""Kafka to committed counts on SQLite, and on PostgreSQL with one worker and with more."""

import argparse
from contextlib import ExitStack

import psycopg

from benchmarks import events
from benchmarks.harness import (
    MB,
    ResourceUsage,
    describe_machine,
    format_significant,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
)
from benchmarks.service import MonitorProcess
from benchmarks.stream_engines import PRODUCER_BATCHES, fill_topics, measure_throughput, run_monitor
from tests.servers import Kafka, Postgres


class WorkerGroup:
    """Several workers, with the measurement interface of one `MeasuredProcess`."""

    def __init__(self, workers):
        self._workers = workers

    def read_usage(self):
        usages = [worker.read_usage() for worker in self._workers]
        self.peak_bytes = sum(worker.peak_bytes for worker in self._workers)
        return ResourceUsage(usages[0].wall_seconds, sum(usage.cpu_seconds for usage in usages))

    def wait_until(self, condition, **wait_options):
        self._workers[0].wait_until(condition, **wait_options)
        return self.read_usage()


def run_workers(worker_count, url, backlog, directory):
    config_text = f'database = "{url}"\n{backlog.config}'
    with ExitStack() as exit_stack:
        database = exit_stack.enter_context(psycopg.connect(url, autocommit=True))

        def query_scalar(query):
            try:
                return int(database.execute(query).fetchone()[0] or 0)
            except psycopg.errors.UndefinedTable:  # not created yet
                return 0

        worker_directories = [directory / f"worker-{worker_count}-{i}" for i in range(worker_count)]
        for worker_directory in worker_directories:
            worker_directory.mkdir()
        group = WorkerGroup(
            [
                exit_stack.enter_context(MonitorProcess(path, backlog.brokers, config_text))
                for path in worker_directories
            ]
        )
        result = measure_throughput(
            group,
            backlog,
            get_read_count=lambda: query_scalar('SELECT sum("offset") FROM positions'),
            is_output_complete=lambda: not query_scalar("SELECT count(*) FROM inbox"),
        )
    events.assert_monitor_counts(worker_directories[0], backlog.counts)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=parse_count, default="2M", help="and as many labels")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    source = events.generate_event_files(args.predictions)
    with (
        Kafka(tuned=True) as kafka,
        Postgres() as postgres,
        make_temporary_directory() as directory,
    ):
        backlog = fill_topics(kafka, source, *PRODUCER_BATCHES["large"][:2], directory)
        results = {"SQLite": run_monitor(kafka, backlog, directory)}
        for worker_count in args.workers:
            name = f"PostgreSQL, {worker_count} worker{'s' * (worker_count > 1)}"
            log_progress(f"running {name}")
            results[name] = run_workers(
                worker_count, postgres.create_database(), backlog, directory
            )
    print_table(
        f"{backlog.size:,} events ({describe_machine()}):",
        ["", "Events a second", "A CPU-second", "Peak MB"],
        [
            [name, *map(format_significant, (per_second, per_cpu_second, peak_bytes / MB))]
            for name, (per_second, per_cpu_second, peak_bytes) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
