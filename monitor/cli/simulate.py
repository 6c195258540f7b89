"""`monitor simulate`: the demo's traffic, written to files or produced to Kafka."""

import argparse
import shlex
import signal
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from monitor.cli.common import add_model_argument, make_argument_type
from monitor.cli.querying import print_note
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR

if TYPE_CHECKING:
    from monitor.demo.scenario import DemoScenario
    from monitor.demo.simulation import SimulationConfig

MAX_DAILY_VOLUME = 200_000
LIVE_INTERVAL_SECONDS = 0.5


def add_scenario_argument(parser: argparse.ArgumentParser) -> None:
    """Add --scenario. The names are repeated here so that --help does not import the simulator."""
    parser.add_argument(
        "--scenario",
        choices=("fraud", "card", "spam", "mail"),
        default="fraud",
        help="card: actions, disputes and money; spam: users' reports; mail: three classes; "
        "default: fraud",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario_argument(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="DIR",
        help="write the logs and a config to a new directory",
    )
    target.add_argument(
        "--kafka", action="store_true", help="produce to the config's topics, which must be unused"
    )
    parser.add_argument(
        "--format", choices=("jsonl", "csv", "parquet"), default="jsonl", help="default: jsonl"
    )
    parser.add_argument("--live", action="store_true", help="with --kafka: continue until stopped")
    parser.add_argument("--challenger", action="store_true", help="add a version in shadow")
    parser.add_argument(
        "--per-day",
        type=make_argument_type(_parse_per_day),
        default=10_000,
        metavar="N",
        help="default: 10000",
    )
    add_model_argument(parser)


def _parse_per_day(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_DAILY_VOLUME:
        raise ValueError(f"must be an integer from 1 to {MAX_DAILY_VOLUME}")
    return int(text)


def run(args: argparse.Namespace) -> None:
    """Write the demo scenario to files, or produce it to Kafka."""
    from monitor.demo.scenario import SCENARIOS, add_challenger

    if args.live and not args.kafka:
        raise MonitorError("--live needs --kafka")
    scenario = SCENARIOS[args.scenario]
    simulation = replace(scenario.simulation, daily_volume=args.per_day)
    if args.challenger:
        simulation = add_challenger(simulation)
    if args.kafka:
        _produce_to_kafka(simulation, args)
    else:
        _write_files(scenario._replace(simulation=simulation), args.output, args.format)


def _write_files(scenario: "DemoScenario", output_directory: Path, file_format: str) -> None:
    """Write the records and a matching config to the new or empty `output_directory`."""
    from monitor.demo.file_output import prepare_output_directory, write_logs
    from monitor.demo.scenario import REPLAY_SECONDS

    prepare_output_directory(output_directory)
    write_logs(scenario.simulation, REPLAY_SECONDS, output_directory, file_format)
    (output_directory / "monitor.toml").write_text(scenario.build_config_text())
    feeds = scenario.simulation.feeds
    label_files = [f"{feed}=" * (len(feeds) > 1) + f"{feed}.{file_format}" for feed in feeds]
    print_note(
        f"wrote eight weeks of predictions and labels, and a config, to {output_directory}. Next:"
    )
    print_note(
        f"  cd {shlex.quote(str(output_directory))} && "
        f"monitor replay predictions.{file_format} {' '.join(label_files)}"
    )


def _produce_to_kafka(simulation: "SimulationConfig", args: argparse.Namespace) -> None:
    """Produce the scenario up to the present, resuming a previous run; with --live, continue."""
    from monitor.config.load import load_config
    from monitor.demo.kafka_output import TopicProducer
    from monitor.demo.scenario import DURATION_SECONDS
    from monitor.demo.traffic import TrafficGenerator
    from monitor.util.progress import ProgressReporter

    config = load_config(args.config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    model = config.select_model(args.model)
    with closing(TopicProducer(config.kafka, model, simulation.feeds)) as topics:
        previous_run = topics.find_previous_run()
        if previous_run and previous_run.name != simulation.name:
            raise MonitorError(
                f"the topics hold the scenario {previous_run.name!r}; resume it with --scenario, "
                "or give the config empty topics"
            )
        start_time = (
            previous_run.start if previous_run else int(time.time()) // DAY * DAY - DURATION_SECONDS
        )
        traffic = TrafficGenerator(replace(simulation, start=start_time))
        if previous_run:
            print_note("resuming a previous run")
            # Its last batch may be incomplete, so resend it. The monitor drops duplicates.
            for _ in traffic.generate_batches(previous_run.newest - start_time - HOUR):
                pass
        history_seconds = time.time() - start_time
        hour_count = -int((traffic.elapsed - history_seconds) // HOUR)
        # Hourly batches, so that a concurrent monitor never sees one topic far ahead.
        batches = traffic.generate_batches(history_seconds, HOUR)
        with ProgressReporter("history", hour_count, "hours") as reporter:
            for batch, _ in batches:
                topics.send_batch(traffic.simulation, batch)
                reporter.add_completed(1)
        print_note("produced the history up to now" + "; continuing live" * args.live)
        while args.live:
            time.sleep(LIVE_INTERVAL_SECONDS)
            topics.send_batch(
                traffic.simulation, traffic.generate_until(time.time() - start_time).batch
            )
