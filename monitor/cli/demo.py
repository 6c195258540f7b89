"""`monitor demo`: replays eight simulated weeks through the engine, and prints the results."""

import argparse
import json
import shlex
import shutil
import signal
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from monitor.cli.querying import print_note, print_paragraph
from monitor.cli.simulate import add_scenario_argument
from monitor.util.errors import MonitorError

if TYPE_CHECKING:
    from monitor.config import Config
    from monitor.demo.scenario import DemoScenario
    from monitor.store.database import Database


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Of a --config, only `serve.listen` is used. A --database must be unused."
    add_scenario_argument(parser)
    parser.add_argument(
        "--serve", action="store_true", help="then keep the console and /metrics up"
    )
    parser.add_argument(
        "--output", "-o", type=Path, metavar="DIR",
        help="a new directory for the config, database and review; default: a temporary one",
    )  # fmt: skip


def run(args: argparse.Namespace) -> None:
    """Write a config, a database and a review to the output directory; optionally serve them."""
    from monitor.config.load import load_config, parse_config
    from monitor.demo.file_output import prepare_output_directory
    from monitor.demo.scenario import SCENARIOS
    from monitor.report import write_report
    from monitor.store.database import Database

    # Neither monitor.toml nor the environment is read: they may name a real database.
    serve = (load_config(args.config) if args.config else parse_config("")).serve
    output_directory = (args.output or Path(tempfile.mkdtemp(prefix="monitor-demo-"))).absolute()
    prepare_output_directory(output_directory)
    default_url = f"sqlite:///{output_directory / 'monitor.db'}"
    scenario = SCENARIOS[args.scenario]
    config_text = f"database = {json.dumps(default_url, ensure_ascii=False)}\n\n"
    config_text += scenario.build_config_text()
    (output_directory / "monitor.toml").write_text(config_text, encoding="utf-8")
    config = parse_config(f"serve.listen = {json.dumps(serve.listen)}\n{config_text}")

    with Database(args.database or default_url) as database:
        _replay_scenario(scenario, database, config)
        write_report(database, config.select_model(None), output_directory / "review.html")
        options = f"--config {shlex.quote(str(output_directory / 'monitor.toml'))}"
        options += " --database URL" * bool(args.database)
        print_paragraph()
        print_paragraph(f"The weekly review:   {(output_directory / 'review.html').as_uri()}")
        print_paragraph(f"The alerts in full:  {_get_program_command()} alerts {options}")
        if args.serve:
            _serve_until_interrupted(database, config)
        else:
            option = f" --scenario {args.scenario}" * (args.scenario != "fraud")
            print_paragraph(f"The console:         {_get_program_command()} demo{option} --serve")


def _get_program_command() -> str:
    """Return the shell command that starts this installation, which may not be on PATH."""
    script = Path(sys.executable).with_name("monitor")
    if not script.exists():
        return shlex.join([sys.executable, "-m", "monitor"])
    return "monitor" if shutil.which("monitor") == str(script) else shlex.quote(str(script))


def _replay_scenario(scenario: "DemoScenario", database: "Database", config: "Config") -> None:
    """Replay `scenario` into the empty `database`, and print its summary."""
    from monitor.app.replay import replay_batch
    from monitor.demo.scenario import REPLAY_SECONDS
    from monitor.demo.summary import summarize_demo
    from monitor.demo.traffic import TrafficGenerator
    from monitor.query.snapshot import CountsSnapshot
    from monitor.store.evaluations import read_model_progress
    from monitor.store.reading import ModelReader

    with database.read() as connection:
        if read_model_progress(connection):
            raise MonitorError(f"{database} is in use; the demo needs an empty database")
    print_note("Simulating, counting and evaluating. This takes a few seconds.")
    model = config.select_model(None)
    batch = TrafficGenerator(scenario.simulation).generate_until(REPLAY_SECONDS).batch
    replay_batch(database, model, batch)
    with database.read() as connection:
        reader = ModelReader(connection, model)
        for line in ("", *summarize_demo(scenario, CountsSnapshot(reader), reader.read_alerts())):
            print_paragraph(line)


def _serve_until_interrupted(database: "Database", config: "Config") -> None:
    """Serve the console and the metrics until SIGINT or SIGTERM."""
    from monitor.evaluation.model_evaluator import ModelEvaluator
    from monitor.server.endpoints import Endpoints
    from monitor.server.worker_status import WorkerStatus

    evaluator = ModelEvaluator.load(
        database, config.select_model(None), config.serve.longest_span_seconds
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(Endpoints(config, database)) as endpoints:
        endpoints.publish([evaluator], WorkerStatus(is_ready=True))
        endpoints.start()
        print_paragraph(f"The console:         {endpoints.url}")
        print(f"The metrics:         {endpoints.url.rstrip('/')}/metrics", flush=True)
        print_note("Press Ctrl-C to stop.")
        while True:
            time.sleep(1)
            endpoints.publish([evaluator], WorkerStatus(is_ready=True))
