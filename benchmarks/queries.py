"""Every command, the scrape, the status page and the Python API, on a small and a large database.

Both hold the demo's traffic with a challenger in shadow and 20 countries; the horizons are 14 and
90 days. A command is a whole process, imports included, and the API is timed inside one process.
The fastest run is reported.
"""

import argparse
import time
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.events import COUNTRIES
from benchmarks.harness import (
    MB,
    MONITOR_COMMAND,
    describe_machine,
    get_database_bytes,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
    run_command,
)
from benchmarks.service import MonitorProcess
from monitor.api import Monitor
from monitor.app.replay import replay_inputs
from monitor.cli.compare import EXIT_CODES
from monitor.config.load import parse_config
from monitor.demo import scenario
from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.store.database import Database
from monitor.util.times import DAY
from tests.servers import Kafka

COMMANDS = [
    "--help",
    "check",
    "matrix",
    "matrix --by hour --json",
    "matrix --by week --split country",
    "alerts",
    "baseline",
    "rejects",
    "errors",
    "thresholds",
    "segments",
    "what-if --prevalence 20%",
    "compare",
    "report -o review.html",
]
API_CALLS = {
    "matrix()": Monitor.matrix,
    'matrix(by="day")': lambda monitor: monitor.matrix(by="day"),
    "thresholds()": Monitor.thresholds,
    "segments()": Monitor.segments,
    "compare()": Monitor.compare,
    "mistakes()": Monitor.mistakes,
}


@dataclass
class SimulatedInput:
    """An input for `replay`."""

    world: SimulationConfig
    days: int
    name: str = "simulated"
    fingerprint: str = "simulated"
    size: int = 0
    has_labels: bool = True

    def batches(self):
        return (
            (batch, 0)
            for batch, _ in TrafficGenerator(self.world).generate_batches(self.days * DAY)
        )


def fill_database(directory, config_text, days, predictions):
    """Replay about `predictions` simulated predictions over `days`; return their number."""
    simulation = replace(
        scenario.add_challenger(scenario.DEMO_SCENARIO),
        start=int(time.time()) - days * DAY,
        daily_volume=predictions
        / (2 * days - 14)
        / 0.94,  # two versions from day 14; quiet weekends
        segments=COUNTRIES,
    )
    with Database(f"sqlite:///{directory}/monitor.db") as database:
        model = parse_config(config_text).select_model(None)
        return replay_inputs(database, model, [SimulatedInput(simulation, days)]).prediction_count


def time_call(function):
    started = time.monotonic()
    function()
    return time.monotonic() - started


def time_queries(directory, config_text, brokers, runs):
    """Return the wall seconds of each endpoint, command and API call, by table row title."""
    timings = {}
    with MonitorProcess(directory, brokers, config_text) as service:
        timings["`run`, until ready"] = service.wait_until(service.is_ready).wall_seconds
        timings["Scrape of `/metrics`"] = time_call(lambda: service.fetch_text("/metrics"))
        timings["Status page, first view"] = time_call(lambda: service.fetch_text("/"))
    for arguments in COMMANDS:
        command, allowed_exit_codes = [*MONITOR_COMMAND, *arguments.split()], EXIT_CODES.values()
        timings[f"`{arguments}`"] = min(
            run_command(command, directory, allowed_exit_codes)[0].wall_seconds for _ in range(runs)
        )
    with Monitor(
        directory / "monitor.toml", database=f"sqlite:///{directory}/monitor.db"
    ) as monitor:
        for name, call in API_CALLS.items():
            timings[f"`Monitor.{name}`"] = min(
                time_call(partial(call, monitor)) for _ in range(runs)
            )
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--predictions", type=parse_count, default="10M", help="in the large database"
    )
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    columns = {}
    with Kafka() as kafka:
        for name in ("predictions", "labels"):
            kafka.create_topic(name=name)
        for days, horizon, predictions in ((28, 14, 100_000), (120, 90, args.predictions)):
            config_text = scenario.CONFIG.replace('"14d"', f'"{horizon}d"')
            with make_temporary_directory() as directory:
                log_progress(f"filling and timing {days} days")
                prediction_count = fill_database(directory, config_text, days, predictions)
                title = f"{days} days, {prediction_count / 1e6:.1f}M predictions"
                title += f", {get_database_bytes(directory) / MB:.0f} MB"
                columns[title] = time_queries(directory, config_text, kafka.brokers, args.runs)
    small, large = columns.values()
    rows = [[name, f"{small[name]:.3f}", f"{large[name]:.3f}"] for name in small]
    print_table(f"Seconds ({describe_machine()}):", ["", *columns], rows)


if __name__ == "__main__":
    main()
