"""`monitor thresholds`: the matrix at other thresholds, and the best of them."""

import argparse
from typing import TYPE_CHECKING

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
    print_note,
    print_paragraph,
    print_widening_note,
)
from monitor.query.arguments import (
    parse_action_limit,
    parse_number,
    parse_positive_number,
    parse_proportion,
)
from monitor.util.times import DAY

if TYPE_CHECKING:
    from monitor.config.cost import ThresholdLimits
    from monitor.stats.boundaries import BoundaryPlan
    from monitor.stats.thresholds import OperatingPoint, ThresholdAnalysis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_version_argument(parser)
    add_period_arguments(parser)
    parser.add_argument(
        "--at",
        type=make_argument_type(parse_number),
        nargs="+",
        action="extend",
        default=[],
        metavar="SCORE",
        help="also show these thresholds",
    )
    parser.add_argument("--all", action="store_true", help="show every threshold: the curves")
    parser.add_argument(
        "--boundaries", action="store_true", help="show only the boundaries between actions"
    )
    limits = parser.add_argument_group("limits for the best threshold")
    limits.add_argument("--max-fpr", type=make_argument_type(parse_proportion), metavar="SHARE")
    limits.add_argument(
        "--min-precision", type=make_argument_type(parse_proportion), metavar="SHARE"
    )
    limits.add_argument(
        "--max-flags-per-day", type=make_argument_type(parse_positive_number), metavar="N"
    )
    limits.add_argument(
        "--max-per-day",
        type=make_argument_type(parse_action_limit),
        action="append",
        default=[],
        metavar="ACTION=N",
        help="such as review=500; implies --boundaries",
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the operating points, with a note if no threshold satisfies the limits."""
    from monitor.query import thresholds as query

    print_widening_note(args, DAY)
    with open_live_snapshot(args) as snapshot:
        analysis = query.read_requested_thresholds(snapshot, args.start, args.end)
        limits = query.resolve_limits(
            snapshot.model,
            args.max_fpr,
            args.min_precision,
            args.max_flags_per_day,
            dict(args.max_per_day),
        )
        if args.boundaries or args.max_per_day:
            plan = query.require_boundaries(analysis, limits)
            if args.json:
                print_json(query.build_boundary_records(analysis, plan))
            else:
                print_basis(analysis.period)
                _print_boundaries(analysis, plan)
            return
        points = query.select_operating_points(analysis, limits, args.at)
        points += [("", point) for point in analysis.points] if args.all else []
        if analysis.advice_obstacle:
            print_note(f"note: no threshold is advised: {analysis.advice_obstacle}")
        elif analysis.find_optimum(limits) is None:
            print_note("note: no threshold keeps to the limits, or no positive is known")
        if args.json:
            print_json(query.build_threshold_records(analysis, points))
        else:
            _print_analysis(analysis, points, limits)


def _print_analysis(
    analysis: "ThresholdAnalysis",
    points: list[tuple[str, "OperatingPoint"]],
    limits: "ThresholdLimits",
) -> None:
    from monitor.report import action_text, threshold_text
    from monitor.stats.boundaries import tune_boundaries

    print_basis(analysis.period)
    print_figures(*threshold_text.build_threshold_table(analysis, points))
    print_paragraph()
    print_paragraph(threshold_text.describe_resolution(analysis))
    print_paragraph(threshold_text.describe_areas(analysis))
    for paragraph in action_text.describe_unobserved(analysis.period):
        print_paragraph(paragraph)
    if analysis.period.model.actions and not analysis.advice_obstacle:
        _print_boundaries(analysis, tune_boundaries(analysis, limits))
    print_figures(*threshold_text.build_calibration_table(analysis))


def _print_boundaries(analysis: "ThresholdAnalysis", plan: "BoundaryPlan | str") -> None:
    from monitor.report import threshold_advice

    print_figures(*threshold_advice.build_boundary_table(plan))
    print_paragraph()
    print_paragraph(threshold_advice.describe_boundaries(analysis, plan))
