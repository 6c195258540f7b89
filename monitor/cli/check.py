"""`monitor check`: validates the config against the inputs and services."""

import argparse
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from monitor.cli.common import add_model_argument, escape_control_characters, make_argument_type
from monitor.util.errors import MonitorError

if TYPE_CHECKING:
    from monitor.check.finding import CheckFinding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", nargs="?", help="check these files in place of Kafka")
    parser.add_argument("labels", nargs="*")
    add_model_argument(parser)
    parser.add_argument("--feed", metavar="NAME", help="the feed that the label files belong to")
    parser.add_argument(
        "--sample",
        type=make_argument_type(_parse_sample_size),
        default=100_000,
        metavar="N",
        help="records to read of each input (default: 100,000)",
    )


def run(args: argparse.Namespace) -> None:
    """Print every finding. Raises MonitorError if any is a problem."""
    from tabulate import tabulate

    subject, problem_count = "", 0
    for finding in _iter_findings(args):
        if finding.subject != subject:
            print(escape_control_characters(subject := finding.subject))
        for line in finding.text.split(".\n"):
            print(f"  {finding.level:8} {escape_control_characters(line)}", flush=True)
        if rows := [list(map(escape_control_characters, row.values())) for row in finding.examples]:
            table = tabulate(
                rows,
                list(map(escape_control_characters, finding.examples[0])),
                disable_numparse=True,
            )
            print(*(f"{'':11}{line}" for line in table.splitlines()), sep="\n")
        problem_count += finding.level == "problem"
    if problem_count:
        raise MonitorError(f"{problem_count} problem{'s' * (problem_count > 1)} found")
    print("No problem found.")


def _iter_findings(args: argparse.Namespace) -> Iterator["CheckFinding"]:
    """Run the checks that `args` selects, and yield their findings."""
    from monitor.check.finding import CheckFinding
    from monitor.check.inputs import check_files, check_topics
    from monitor.check.services import check_database, check_webhooks
    from monitor.config.load import load_config
    from monitor.decode.messages import MessageDecoder
    from monitor.sources.sql.export import open_files_and_tables

    config, now = load_config(args.config, args.database), int(time.time())
    models = (
        [config.select_model(args.model)] if args.predictions else config.select_models(args.model)
    )
    decoder = MessageDecoder(config)
    yield CheckFinding("ok", "config", f"valid, for {', '.join(config.models)}")
    yield from check_webhooks(config)
    yield from check_database(config, models)
    if args.predictions:
        with open_files_and_tables(
            config, models[0], [args.predictions], args.labels, args.feed, now
        ) as inputs:
            yield from check_files(inputs, args.sample)
    else:
        yield from check_topics(config, decoder, models, args.sample, now)


def _parse_sample_size(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10_000_000:
        raise ValueError("must be an integer from 1 to 10000000")
    return int(text)
