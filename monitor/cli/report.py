"""`monitor report`: the weekly drift review."""

import argparse
from pathlib import Path

from monitor.cli.common import add_model_argument, make_argument_type
from monitor.cli.querying import add_version_argument, open_snapshot, print_note
from monitor.stats.calendar import parse_week


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_version_argument(parser)
    parser.add_argument(
        "--week",
        type=make_argument_type(parse_week),
        metavar="2026-W10",
        help="default: the last full week",
    )
    parser.add_argument(
        "--output", "-o", type=Path, metavar="FILE",
        help="the HTML page, or the short form if it ends in .md; default: print the short form",
    )  # fmt: skip


def run(args: argparse.Namespace) -> None:
    from monitor.report import render
    from monitor.report.review import build_weekly_review

    with open_snapshot(args) as snapshot:
        review = build_weekly_review(snapshot, args.week)
        if args.output is None:
            print(render.render_markdown(review), end="")
        else:
            render.write_review(review, args.output)
            print_note(f"wrote {args.output}")
