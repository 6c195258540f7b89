"""`monitor errors`: lists misclassified items."""

import argparse
import sys

import polars as pl

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    print_json,
    print_table,
)
from monitor.cli.querying import open_snapshot
from monitor.query.arguments import MISTAKE_KINDS, parse_argument, parse_row_limit
from monitor.query.mistakes import read_mistakes
from monitor.util.errors import MonitorError
from monitor.util.times import format_time

_FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --from, it covers the seven days up to --to or to the newest record."
    add_period_arguments(parser)
    parser.add_argument(
        "--kind", choices=MISTAKE_KINDS, help="only false positives, or only misses"
    )
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="default: 50; 0 for all")
    add_model_argument(parser)
    add_json_argument(parser)
    parser.add_argument(
        "--csv", action="store_true", help="print CSV that is safe in a spreadsheet"
    )


def run(args: argparse.Namespace) -> None:
    """Print the items as JSON, CSV, or a table without the columns that hold only defaults."""
    row_limit = parse_argument("--limit", args.limit, parse_row_limit)
    if args.json and args.csv:
        raise MonitorError("--json and --csv are mutually exclusive")
    with open_snapshot(args) as snapshot:
        rows, start, end, retention_start = read_mistakes(
            snapshot.reader, args.start, args.end, args.kind, row_limit
        )
    period = f"from {format_time(start)} to {format_time(end)}"
    if start < retention_start:
        print(
            f"Items from before {format_time(retention_start)} are past the retention.",
            file=sys.stderr,
        )
    rows = rows.with_columns(pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ"))
    if args.json:
        print_json(rows.iter_rows(named=True))
    elif args.csv:
        sys.stdout.write(escape_formulas(rows).write_csv())
    elif rows.is_empty():
        print(f"No wrong predictions are known {period}.")
    else:
        print(f"The {rows.height:,} largest wrong predictions known {period}:\n")
        default_values = {"version": "", "labelled": True, "amount": 0, "weight": 1, "score": None}
        rows = rows.drop(
            name for name, default in default_values.items() if rows[name].eq_missing(default).all()
        )
        print_table(rows.columns, rows.iter_rows())


def escape_formulas(rows: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    string_columns = pl.col(pl.String)
    escaped = (
        pl.when(string_columns.str.contains(_FORMULA_PATTERN))
        .then(string_columns.str.replace("^", "'"))
        .otherwise(string_columns)
    )
    return rows.with_columns(escaped.name.keep())
