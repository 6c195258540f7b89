"""`monitor matrix`: the counts and rates."""

import argparse
from typing import TYPE_CHECKING, Any

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    make_argument_type,
    print_json,
)
from monitor.cli.querying import (
    add_version_argument,
    print_contradiction_notes,
    print_note,
    print_shadow_note,
    print_widening_note,
)
from monitor.query.arguments import PERIOD_UNITS, parse_positive_number

if TYPE_CHECKING:
    from monitor.query.matrix import MatrixRow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_version_argument(parser)
    add_period_arguments(parser)
    parser.add_argument("--by", choices=PERIOD_UNITS, help="one row for each")
    parser.add_argument("--split", metavar="version|action|SEGMENT", help="one row for each value")
    parser.add_argument(
        "--normalise",
        "--normalize",
        choices=("actual", "predicted", "all"),
        help="show shares of each actual class, of each predicted class, or of all items",
    )
    parser.add_argument("--rows", choices=("actual", "predicted"), help="default: actual")
    parser.add_argument(
        "--beta", type=make_argument_type(parse_positive_number), help="also show this F-beta"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print each selected model's slices as JSON, as one table, or as full matrices."""
    from monitor.cli.matrix_text import print_matrix_details, print_matrix_rows
    from monitor.cli.opening import open_readers
    from monitor.query.matrix import get_step_seconds, read_matrix_rows
    from monitor.query.snapshot import CountsSnapshot

    records = []
    with open_readers(args) as model_readers:
        for reader in model_readers:
            snapshot = CountsSnapshot(reader, args.version)
            print_widening_note(args, get_step_seconds(snapshot, args.split))
            matrix_slices = read_matrix_rows(snapshot, args.start, args.end, args.by, args.split)
            print_contradiction_notes(snapshot)
            if matrix_slices and args.split != "version":
                start, end = matrix_slices[0].period.start, matrix_slices[-1].period.end
                print_shadow_note(snapshot, start, end)
            if args.json:
                records += [_build_record(matrix_slice, args) for matrix_slice in matrix_slices]
            elif not matrix_slices:
                print_note(f"{reader.model.name} has no predictions in that time")
            elif (args.by or args.split) and not (args.normalise or args.rows or args.beta):
                print_matrix_rows(matrix_slices, args.split)
            else:
                for matrix_slice in matrix_slices:
                    print_matrix_details(matrix_slice, args)
    if args.json:
        print_json(records)


def _build_record(matrix_slice: "MatrixRow", args: argparse.Namespace) -> dict[str, Any]:
    """Return the slice's JSON record, with a `view` if --normalise or --rows is given."""
    from monitor.query.matrix import build_matrix_record
    from monitor.stats.rates import nan_to_none, normalize_matrix

    result = build_matrix_record(matrix_slice, args.split, args.beta)
    if args.normalise or args.rows:  # the `matrix` key is unaffected by these options
        best = matrix_slice.period.best
        values = normalize_matrix(best, args.normalise) if args.normalise else best
        result["view"] = {
            "rows": args.rows or "actual",
            "normalised_by": args.normalise,
            "matrix": [
                list(map(nan_to_none, row))
                for row in (values.T if args.rows == "predicted" else values)
            ],
        }
    return result
