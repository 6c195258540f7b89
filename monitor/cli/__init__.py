"""The `monitor` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from monitor.cli.tuning import tune_process
from monitor.util.errors import MonitorError

# Listed here so that help needs no heavy import.
COMMANDS = {
    "demo": "see the whole product on simulated traffic",
    "simulate": "write simulated traffic to files, or produce it to Kafka",
    "init": "write a commented config file",
    "check": "test the config, the database and the inputs; writes nothing",
    "run": "consume the inputs, serve /metrics and the console, raise alerts",
    "replay": "count files of predictions and labels",
    "matrix": "show the confusion matrix and its rates",
    "alerts": "list every alert so far",
    "baseline": "show what a model is compared with, or accept a change as normal",
    "annotate": "note a release or a planned period on the charts; list or delete notes",
    "report": "write the weekly drift review",
    "thresholds": "show the matrix at other thresholds, and find the best",
    "explain": "find the slices, such as one merchant, that explain a change",
    "limits": "show the month so far against each limit, and its projection",
    "segments": "rank segments by how much of a change they explain",
    "what-if": "show precision, misses and cost at another prevalence",
    "compare": "test a challenger against the champion",
    "errors": "list the false positives and false negatives",
    "rejects": "list the records that could not be read, or retry them",
    "loads": "list the files that were counted",
    "unload": "take a file out of the counts, as if it had never been loaded",
    "erase": "remove the stored records of some ids; the counts stay",
    "models": "list, rename or drop the models in the database",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit code."""
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # user-supplied text must not fail on any terminal encoding
    argv = sys.argv[1:] if argv is None else list(argv)
    args = build_parser(argv[0] if argv else "").parse_args(argv)
    try:
        return int(args.run(args) or 0)
    except MonitorError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def build_parser(selected_command: str) -> argparse.ArgumentParser:
    """Return the argument parser. Only the module of `selected_command` is imported."""
    parser = argparse.ArgumentParser(
        prog="monitor",
        description="Exact confusion matrices from late labels, and alerts that name the cause.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, description in COMMANDS.items():
        command = commands.add_parser(name, help=description, description=description)
        if name == selected_command:
            module = importlib.import_module(f"monitor.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.add_argument("--config", metavar="FILE", help="default: monitor.toml")
            command.add_argument("--database", metavar="URL", help="default: sqlite:///monitor.db")
            command.set_defaults(run=module.run)
    return parser
