"""How soon a label shows in /metrics under steady traffic, and what the monitor uses when idle.

A label's time runs from just before it is handed to the producer until the end of the first scrape
whose cells include it. The database starts with 20 days of history, so estimates and verdicts work.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np

from benchmarks.events import COUNTRIES
from benchmarks.harness import (
    MONITOR_COMMAND,
    describe_machine,
    log_progress,
    make_temporary_directory,
    print_table,
    run_command,
)
from benchmarks.service import MonitorProcess, get_sample_value
from monitor.demo.file_output import write_logs
from monitor.demo.kafka_output import TopicProducer
from monitor.demo.traffic import LabelProcess, LabelRoute, SimulationConfig, TrafficGenerator
from monitor.util.times import DAY
from tests.servers import Kafka

HISTORY_SECONDS = 20 * DAY
SEND_INTERVAL_SECONDS, SCRAPE_INTERVAL_SECONDS, IDLE_SCRAPE_INTERVAL_SECONDS = 0.02, 0.05, 15
WARM_UP_SECONDS = 5


def read_labelled_count(service):
    metrics = service.fetch_text("/metrics")
    span = {"version": "all", "span": "28d", "ending": "now"}
    prediction_count = get_sample_value(metrics, "confusion_predictions", **span)
    return round(
        prediction_count - get_sample_value(metrics, "confusion_unlabelled_predictions", **span)
    )


def produce_traffic(service, simulation, seconds):
    """Produce live traffic for `seconds`; return each label's monotonic send time."""
    traffic = TrafficGenerator(replace(simulation, start=int(time.time())))
    traffic.generate_until(0)
    send_times = []
    with closing(TopicProducer(service.config.kafka, service.config.select_model(None))) as topics:
        while (elapsed := time.time() - traffic.simulation.start) < seconds:
            batch = traffic.generate_until(elapsed).batch
            send_times += [time.monotonic()] * batch.labels.height
            topics.send_batch(traffic.simulation, batch)
            time.sleep(SEND_INTERVAL_SECONDS)
    return np.array(send_times)


def measure_label_latencies(service, simulation, seconds):
    """Return the seconds from send to export of each label produced after the warm-up."""
    initial_count, scrapes = read_labelled_count(service), []
    with ThreadPoolExecutor(1) as pool:
        producer_future = pool.submit(
            produce_traffic, service, simulation, WARM_UP_SECONDS + seconds
        )

        def are_all_labels_exported():
            scrapes.append((read_labelled_count(service) - initial_count, time.monotonic()))
            return producer_future.done() and scrapes[-1][0] == len(producer_future.result())

        service.wait_until(
            are_all_labels_exported, SCRAPE_INTERVAL_SECONDS, timeout_seconds=seconds + 60
        )
    send_times, (exported_counts, scrape_times) = producer_future.result(), np.array(scrapes).T
    # The labels are in one partition, so they are counted in the order in which they were sent.
    export_times = scrape_times[np.searchsorted(exported_counts, np.arange(1, len(send_times) + 1))]
    return (export_times - send_times)[send_times > send_times[-1] - seconds]


def measure_idle_cpu_share(service, seconds):
    """Return the share of a core that `service` uses with scrapes but no traffic."""
    time.sleep(WARM_UP_SECONDS)
    start = service.read_usage()
    for _ in range(max(seconds // IDLE_SCRAPE_INTERVAL_SECONDS, 1)):
        service.fetch_text("/metrics")
        time.sleep(IDLE_SCRAPE_INTERVAL_SECONDS)
    usage = service.read_usage() - start
    return usage.cpu_seconds / usage.wall_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rate", type=int, default=1_000, help="events a second, half of them labels"
    )
    parser.add_argument("--seconds", type=int, default=60, help="of traffic, and then of none")
    args = parser.parse_args()
    history = SimulationConfig(start=int(time.time()) - HISTORY_SECONDS, segments=COUNTRIES)
    live = replace(
        history,
        seed=1,
        daily_volume=args.rate / 2 * DAY,
        seasonality_scale=0,
        daily_noise_scale=0,
        labelling=LabelProcess((LabelRoute(1),)),
    )
    with Kafka(tuned=True) as kafka, make_temporary_directory() as directory:
        kafka.create_topic(name="predictions")
        kafka.create_topic(name="labels")
        write_logs(history, HISTORY_SECONDS, directory, "parquet")
        (directory / "monitor.toml").write_text(history.build_config_text())
        run_command(
            [*MONITOR_COMMAND, "replay", "predictions.parquet", "labels.parquet"], directory
        )
        with MonitorProcess(directory, kafka.brokers, history.build_config_text()) as service:
            service.wait_until(lambda: service.is_ready() and read_labelled_count(service))
            log_progress("sending")
            start = service.read_usage()
            latencies = measure_label_latencies(service, live, args.seconds)
            busy_usage = service.read_usage() - start
            log_progress("idling")
            idle_share = measure_idle_cpu_share(service, args.seconds)
    median, p99, maximum = np.percentile(latencies, [50, 99, 100])
    print_table(
        f"{args.rate:,} events a second for {args.seconds} s, {len(latencies):,} labels "
        f"({describe_machine()}):",
        ["", "Measured"],
        [
            ["Label to `/metrics`, median", f"{median:.2f} s"],
            ["99th percentile", f"{p99:.2f} s"],
            ["Slowest", f"{maximum:.2f} s"],
            [
                "Share of a core meanwhile, scrapes included",
                f"{busy_usage.cpu_seconds / busy_usage.wall_seconds:.1%}",
            ],
            [
                f"Share of a core when idle, scraped every {IDLE_SCRAPE_INTERVAL_SECONDS} s",
                f"{idle_share:.1%}",
            ],
        ],
    )


if __name__ == "__main__":
    main()
