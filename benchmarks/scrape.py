"""How long a scrape of many models takes, when idle and at maximum ingest rate.

One model's history is replayed and then copied under the other names. All the models read the same
two topics, so every one of them changes with every batch, which is the exporter's worst case.
"""

import argparse
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
from msgspec import structs
from sqlalchemy import literal, select

from benchmarks.harness import (
    MB,
    describe_machine,
    log_progress,
    make_temporary_directory,
    print_table,
)
from benchmarks.latency import measure_idle_cpu_share, measure_label_latencies
from benchmarks.service import MonitorProcess, get_sample_value
from monitor.app.replay import replay_batch
from monitor.config.kafka import KafkaSettings
from monitor.demo.kafka_output import TopicProducer
from monitor.demo.traffic import (
    REGIMES,
    LabelProcess,
    LabelRoute,
    SimulatedVersion,
    SimulationConfig,
    TrafficGenerator,
)
from monitor.store import tables
from monitor.store.database import Database
from monitor.util.times import DAY, MINUTE
from tests.servers import Kafka

HISTORY_SECONDS = 120 * DAY
BACKLOG_SECONDS = 20 * MINUTE  # recent enough for the exporter not to slow down as in a catch-up


def store_history(directory, simulation, names):
    """Replay the history for the first of `names`, and copy its rows for the others."""
    with Database(f"sqlite:///{directory}/monitor.db") as database:
        replay_batch(
            database,
            simulation.build_model(),
            TrafficGenerator(simulation).generate_until(HISTORY_SECONDS).batch,
        )
        with database.write() as connection:
            for model_id, name in enumerate(names[1:], start=2):
                _copy_model_rows(connection, tables.models, "id", id=model_id, name=name)
                for table in tables.metadata.tables.values():
                    if "model" in table.c:
                        _copy_model_rows(connection, table, "model", model=model_id)


def _copy_model_rows(connection, table, key, **overrides):
    kept = [column for column in table.c if column.name not in ("id", *overrides)]
    rows = select(*kept, *map(literal, overrides.values())).where(table.c[key] == 1)
    connection.execute(table.insert().from_select([*kept, *overrides], rows))


def measure_scrapes(service, is_done):
    """Scrape until `is_done(count)`; return the count and the median, p99 and maximum times."""
    durations_ms = []
    while not durations_ms or not is_done(len(durations_ms)):
        started = time.monotonic()
        service.fetch_text("/metrics")
        durations_ms.append(1_000 * (time.monotonic() - started))
        time.sleep(0.1)
    return [
        len(durations_ms),
        *(f"{ms:.0f} ms" for ms in np.percentile(durations_ms, [50, 99, 100])),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--backlog", type=int, default=200_000, help="predictions for each model")
    parser.add_argument("--seconds", type=int, default=30, help="of steady traffic, then of none")
    args = parser.parse_args()
    names = [f"model{index}" for index in range(args.models)]
    history = SimulationConfig(
        name=names[0],
        start=int(time.time()) - BACKLOG_SECONDS - HISTORY_SECONDS,
        daily_volume=1_000,
        horizon=90 * DAY,
        labelling=REGIMES["review"],
        versions=(SimulatedVersion("v1"),),
    )
    prompt_labels = replace(
        history, seasonality_scale=0, daily_noise_scale=0, labelling=LabelProcess((LabelRoute(1),))
    )
    backlog_traffic = replace(
        prompt_labels,
        seed=1,
        start=history.start + HISTORY_SECONDS,
        daily_volume=args.backlog / BACKLOG_SECONDS * DAY,
    )
    steady_traffic = replace(prompt_labels, seed=2, daily_volume=500 / args.models * DAY)
    config_text = "\n".join(replace(history, name=name).build_config_text() for name in names)

    with Kafka(tuned=True) as kafka, make_temporary_directory() as directory:
        log_progress("storing the history")
        store_history(directory, history, names)
        kafka.create_topic(name="predictions")
        kafka.create_topic(name="labels")
        backlog = TrafficGenerator(backlog_traffic).generate_until(BACKLOG_SECONDS).batch
        with closing(
            TopicProducer(KafkaSettings(brokers=kafka.brokers), history.build_model())
        ) as topics:
            topics.send_batch(backlog_traffic, backlog)

        with MonitorProcess(directory, kafka.brokers, config_text) as service:

            def is_backlog_read(_):
                read_count = get_sample_value(
                    service.fetch_text("/metrics"), "confusion_worker_records_read_total"
                )
                return read_count >= len(backlog)

            def is_backlog_joined():
                """The backlog outgrows the memory budget, so some labels wait for a sweep."""
                metrics = service.fetch_text("/metrics")
                return not any(
                    get_sample_value(metrics, "confusion_waiting_labels", model=name)
                    for name in names
                )

            log_progress("reading the backlog")
            service.wait_until(service.is_ready)
            rows = [["Under full ingest", *measure_scrapes(service, is_backlog_read)]]
            service.wait_until(is_backlog_joined, poll_seconds=5)
            idle_share = measure_idle_cpu_share(service, args.seconds)
            rows.append(
                ["Idle", *measure_scrapes(service, lambda scrape_count: scrape_count >= 100)]
            )
            log_progress("sending")
            service.config = structs.replace(
                service.config, models={history.name: history.build_model()}
            )
            latencies = measure_label_latencies(service, steady_traffic, args.seconds)
            text = service.fetch_text("/metrics")

    series_count = sum(not line.startswith("#") for line in text.splitlines())
    print_table(
        f"{args.models} models, {series_count:,} series in {len(text) / MB:.1f} MB "
        f"({describe_machine()}):",
        ["", "Scrapes", "Median", "99th percentile", "Slowest"],
        rows,
    )
    print(
        f"\nAt 1,000 events a second in all, a label showed after {np.median(latencies):.1f} s "
        f"at the median and {latencies.max():.1f} s at worst. "
        f"Idle, it used {idle_share:.1%} of a core."
    )


if __name__ == "__main__":
    main()
