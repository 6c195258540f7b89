"""`monitor run` on a fast event clock, through many retentions: do memory and disk level off?

The budget is small, so that sweeps, compaction and expiry all keep running. The counts are history
and grow by design, so they are shown apart from the join log. It fails if the final counts are
wrong, or if memory or the join log grew by more than a tenth in the last quarter of the run.
"""

import argparse
import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

from benchmarks.harness import (
    MB,
    MONITOR_COMMAND,
    describe_machine,
    log_progress,
    make_temporary_directory,
    print_table,
    read_resident_bytes,
    run_command,
)
from benchmarks.service import MonitorProcess, get_sample_value
from monitor.demo.kafka_output import TopicProducer
from monitor.demo.scenario import DEMO_SCENARIO
from monitor.demo.traffic import ScheduledChange, TrafficGenerator
from monitor.util.times import DAY, HOUR
from tests.servers import Kafka

SAMPLE_COUNT = 12
MAX_GROWTH_FACTOR = 1.1
STEP_SECONDS = 2 * HOUR


def read_disk_usage(directory):
    """Return the bytes used by the join log, and by all other tables."""
    query = "SELECT total(pgsize) FILTER (WHERE name LIKE 'chunks%'), total(pgsize) FROM dbstat"
    with closing(sqlite3.connect(f"file:{directory}/monitor.db?mode=ro", uri=True)) as database:
        log_bytes, total_bytes = database.execute(query).fetchone()
    return log_bytes, total_bytes - log_bytes


def run_soak(service, simulation, days, seconds, directory):
    """Return rows of (minutes, event days, held, memory MB, log MB, other MB), and totals sent."""
    traffic, started, rows, sent = TrafficGenerator(simulation), time.monotonic(), [], Counter()
    with closing(TopicProducer(service.config.kafka, service.config.select_model(None))) as topics:
        for sample in range(1, SAMPLE_COUNT + 1):
            peaks = [0, 0, 0, 0]
            for batch, _ in traffic.generate_batches(
                days * DAY * sample // SAMPLE_COUNT, STEP_SECONDS
            ):
                topics.send_batch(simulation, batch)
                sent.update(predictions=batch.predictions.height, labels=batch.labels.height)
                due_time = started + seconds * traffic.elapsed / (days * DAY)
                time.sleep(max(due_time - time.monotonic(), 0))
                if traffic.elapsed % DAY < STEP_SECONDS:
                    service.read_usage()
                    held_count = get_sample_value(
                        service.fetch_text("/metrics"), "confusion_held_predictions"
                    )
                    sizes = (
                        read_resident_bytes(service.process.pid, "VmRSS"),
                        *read_disk_usage(directory),
                    )
                    peaks = list(map(max, peaks, (held_count, *(size / MB for size in sizes))))
            rows.append([(time.monotonic() - started) / 60, traffic.elapsed / DAY, *peaks])
            log_progress(" ".join(f"{figure:.1f}" for figure in rows[-1]))
    return rows, sent


def wait_until_counted(service, sent, directory):
    def get_read_count():
        return get_sample_value(
            service.fetch_text("/metrics"), "confusion_worker_records_read_total"
        )

    def is_everything_counted():
        (row,) = json.loads(run_command([*MONITOR_COMMAND, "matrix", "--json"], directory)[2])
        counted = Counter(predictions=row["predictions"], labels=sum(map(sum, row["matrix"])))
        log_progress(f"sent {dict(sent)}, counted {dict(counted)}")
        return counted == sent

    service.wait_until(lambda: get_read_count() >= sent.total(), poll_seconds=1)
    service.wait_until(
        is_everything_counted, poll_seconds=5, timeout_seconds=300
    )  # the last late labels wait for a sweep


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--days-a-minute", type=float, default=10)
    parser.add_argument("--per-day", type=int, default=3_000, help="predictions")
    args = parser.parse_args()
    days = round(args.minutes * args.days_a_minute)
    surges = (
        ScheduledChange(day * DAY, (day + 5) * DAY, prevalence=3) for day in range(40, days, 50)
    )
    simulation = replace(
        DEMO_SCENARIO,
        start=(int(time.time()) // DAY - days) * DAY,
        daily_volume=args.per_day,
        prevalence=0.05,
        changes=tuple(surges),
    )
    with Kafka() as kafka, make_temporary_directory() as directory:
        for name in ("predictions", "labels"):
            kafka.create_topic(partitions=2, name=name)
        with MonitorProcess(
            directory, kafka.brokers, f"memory_mb = 2\n{simulation.build_config_text()}"
        ) as service:
            service.wait_until(service.is_ready)
            rows, sent = run_soak(service, simulation, days, args.minutes * 60, directory)
            wait_until_counted(service, sent, directory)

    retentions = days * DAY / simulation.build_model().retention_seconds
    print_table(
        f"{sent.total():,} events through {retentions:.0f} retentions, all counted; "
        f"the peaks since the row before ({describe_machine()}):",
        ["Minutes", "Event days", "Held", "Memory MB", "Join log MB", "Counts and the rest, MB"],
        [[f"{n:,.0f}" for n in row[:4]] + [f"{n:.1f}" for n in row[4:]] for row in rows],
    )
    earlier, later = rows[: -SAMPLE_COUNT // 4], rows[-SAMPLE_COUNT // 4 :]
    for name, column in (("memory", 3), ("the join log", 4)):
        if max(row[column] for row in later) > MAX_GROWTH_FACTOR * max(
            row[column] for row in earlier
        ):
            raise SystemExit(f"{name} did not level off")


if __name__ == "__main__":
    main()
