"""`monitor limits`: each monthly limit, the month so far and its projection."""

import argparse

from monitor.cli.common import add_json_argument, add_model_argument, make_argument_type, print_json
from monitor.cli.querying import open_snapshot, print_paragraph
from monitor.query.arguments import parse_timestamp


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "--month",
        type=make_argument_type(parse_timestamp),
        metavar="DATE",
        help="any date in the month; default: the current month",
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from monitor.query.limits import build_limit_record, read_limits
    from monitor.report.limit_text import describe_limit

    with open_snapshot(args) as snapshot:
        statuses = read_limits(snapshot, args.month)
    if args.json:
        print_json(build_limit_record(snapshot.model.name, status) for status in statuses)
    else:
        for status in statuses:
            print_paragraph(f"{describe_limit(status)}.")
