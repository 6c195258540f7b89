"""`monitor explain`: finds the slices that explain a change."""

import argparse

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    make_argument_type,
    print_json,
)
from monitor.cli.querying import add_version_argument, open_snapshot, print_figures, print_paragraph
from monitor.query.arguments import SLICE_RATES, parse_timestamp


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --from, it covers the last week, or a third of the horizon if longer."
    add_model_argument(parser)
    add_version_argument(parser)
    parser.add_argument("--alert", metavar="ID", help="this alert's change; see `monitor alerts`")
    add_period_arguments(parser)
    parser.add_argument(
        "--against", type=make_argument_type(parse_timestamp), metavar="T",
        help="compare with as long a period from this time; default: the weeks just before",
    )  # fmt: skip
    parser.add_argument(
        "--rate", choices=SLICE_RATES, metavar="RATE",
        help=f"one of {', '.join(SLICE_RATES)}; default: the alert's, or the error rates",
    )  # fmt: skip
    parser.add_argument(
        "--weakest", action="store_true", help="list the slices that are worst, changed or not"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print each rate's change and its slices, as text or JSON."""
    from monitor.query.explain import build_explanation_records, read_slice_report

    with open_snapshot(args) as snapshot:
        report = read_slice_report(
            snapshot, args.start, args.end, args.against,
            alert_id=args.alert, rate=args.rate, is_weakest=args.weakest,
        )  # fmt: skip
    if args.json:
        print_json(build_explanation_records(report))
        return
    from monitor.report import slice_text

    for line in slice_text.describe_periods(report):
        print_paragraph(line)
    for explanation in report.explanations:
        print_paragraph()
        print_paragraph(slice_text.describe_explanation(report, explanation))
        print_figures(*slice_text.build_slice_table(report, explanation))
