"""`monitor what-if`: precision, misses and cost at another prevalence."""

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
    print_widening_note,
)
from monitor.query.arguments import parse_number, parse_proportion
from monitor.util.errors import MonitorError
from monitor.util.times import DAY

if TYPE_CHECKING:
    from monitor.config.cost import Cost
    from monitor.stats.what_if import PrevalenceScenario


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Counts with no --prevalence are held against the live traffic."
    parser.add_argument(
        "counts",
        nargs="*",
        type=make_argument_type(parse_number),
        metavar="TP FP FN TN",
        help="a test set's or a vendor's counts; default: the live ones",
    )
    parser.add_argument(
        "--prevalence",
        type=make_argument_type(parse_proportion),
        action="append",
        default=[],
        metavar="SHARE",
        help="the share of positives, such as 10%% or 0.1; may be repeated",
    )
    add_model_argument(parser)
    add_version_argument(parser)
    add_period_arguments(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the scenarios. Counts together with --prevalence need no database."""
    from monitor.config.load import load_config
    from monitor.query import what_if as query

    supplied = query.build_classifier(args.counts) if args.counts else None
    if supplied and args.prevalence:
        first_model, *other_models = load_config(args.config).select_models(args.model)
        cost = None if other_models else first_model.cost
        _print_scenarios(query.build_scenarios(supplied, args.prevalence, cost), cost, args)
        return

    print_widening_note(args, DAY)
    try:
        with open_live_snapshot(args) as snapshot:
            period = query.read_live_period(snapshot, args.start, args.end)
            if not args.json:
                print_basis(period)
            scenarios = query.build_live_scenarios(period, supplied, args.prevalence)
    except MonitorError as error:
        hint = "; with --prevalence, typed-in counts need no live traffic" if supplied else ""
        raise MonitorError(f"{error}{hint}") from None
    _print_scenarios(scenarios, period.model.cost, args)


def _print_scenarios(
    scenarios: list[tuple[str, "PrevalenceScenario"]], cost: "Cost | None", args: argparse.Namespace
) -> None:
    from monitor.query import what_if as query
    from monitor.report.what_if_text import build_scenario_table

    if args.json:
        print_json(query.build_scenario_record(*scenario) for scenario in scenarios)
    else:
        print_figures(*build_scenario_table(scenarios, cost))
