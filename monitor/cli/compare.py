"""`monitor compare`: a challenger against the champion, as a release gate."""

import argparse

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    print_json,
)
from monitor.cli.querying import (
    open_snapshot,
    print_basis,
    print_contradiction_notes,
    print_figures,
    print_paragraph,
    print_widening_note,
)
from monitor.query.arguments import COMPARISON_METRICS
from monitor.util.times import DAY

EXIT_CODES = {"worse": 3, "undecided": 4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 3 if the challenger is worse, and 4 if too few labels are in to tell."
    )
    parser.add_argument("champion", nargs="?", help="default: the older version")
    parser.add_argument("challenger", nargs="?", help="default: the newest version")
    add_model_argument(parser)
    add_period_arguments(parser)
    parser.add_argument("--by", choices=COMPARISON_METRICS, help="let this metric alone decide")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    """Print the comparison, and return the exit code for its outcome."""
    from monitor.query import compare as query
    from monitor.report.comparison_text import build_comparison_table, describe_comparison

    print_widening_note(args, DAY)
    with open_snapshot(args) as snapshot:
        comparison = query.read_comparison(
            snapshot, args.champion, args.challenger, args.start, args.end
        )
        print_contradiction_notes(snapshot)
        outcome = comparison.get_outcome(args.by)
        if args.json:
            print_json(query.build_comparison_records(comparison, args.by))
        else:
            print_basis(comparison.period)
            print_paragraph()
            print_paragraph(describe_comparison(comparison, args.by))
            print_figures(*build_comparison_table(comparison))
    return EXIT_CODES.get(outcome, 0)
