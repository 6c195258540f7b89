"""`monitor segments`: decomposes a change in a rate by segment."""

import argparse

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    make_argument_type,
    print_json,
)
from monitor.cli.querying import (
    add_version_argument,
    open_live_snapshot,
    print_basis,
    print_figures,
    print_paragraph,
    print_widening_note,
)
from monitor.query.arguments import SEGMENT_RATES, parse_timestamp
from monitor.util.times import DAY


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("field", nargs="?", help="default: every segment field")
    add_model_argument(parser)
    add_version_argument(parser)
    add_period_arguments(parser)
    parser.add_argument(
        "--against", type=make_argument_type(parse_timestamp), metavar="T",
        help="compare with as many days from this time; default: the days just before",
    )  # fmt: skip
    parser.add_argument(
        "--rate", choices=SEGMENT_RATES,
        help="whose change to explain; default: the one that moved",
    )  # fmt: skip
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the breakdown of each requested segment field, as text or JSON."""
    from monitor.query import segments as query
    from monitor.report.period_text import SMALL_SAMPLE_MARK, SMALL_SAMPLE_NOTE
    from monitor.report.segment_text import build_segment_table, describe_breakdown
    from monitor.util import formatting

    print_widening_note(args, DAY)
    with open_live_snapshot(args) as snapshot:
        before, after = query.resolve_periods(snapshot, args.start, args.end, args.against)
        breakdowns = query.read_segments(snapshot, before, after, args.field, args.rate)
        if args.json:
            print_json(
                record
                for breakdown in breakdowns
                for record in query.build_segment_records(breakdown)
            )
            return
        print_basis(breakdowns[0].after)
        print_paragraph(
            f"Compared with {formatting.format_span(*before)}; "
            f"{SMALL_SAMPLE_MARK} {SMALL_SAMPLE_NOTE}"
        )
        for breakdown in breakdowns:
            print_paragraph()
            print_paragraph(describe_breakdown(breakdown))
            print_figures(*build_segment_table(breakdown))
