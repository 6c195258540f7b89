"""`monitor unload`: takes one loaded file out of the counts."""

import argparse

from monitor.app.unloading import UnloadSummary, unload_file
from monitor.cli.common import escape_control_characters
from monitor.cli.confirmation import add_yes_argument, run_confirmed
from monitor.config.load import load_config
from monitor.domain.alerts import Alert
from monitor.store.database import Database
from monitor.util.times import format_time

_TOTAL_DESCRIPTIONS = {
    "predictions": "predictions read",
    "labels": "labels read",
    "rejects": "rejects",
    "duplicates": "repeats",
    "corrections": "corrections",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", type=int, metavar="ID", help="as `monitor loads` lists it")
    add_yes_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Unload the file `args.id` after confirmation, and print the effect."""
    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database:

        def apply(is_dry_run: bool) -> None:
            summary = unload_file(
                database, config, args.id, is_dry_run=is_dry_run, show_progress=True
            )
            _print_summary(summary, is_dry_run)

        run_confirmed(args, apply)


def _print_summary(summary: UnloadSummary, is_dry_run: bool) -> None:
    name, verb = (
        escape_control_characters(summary.load.name),
        "Will unload" if is_dry_run else "Unloaded",
    )
    print(f"{verb} {name} from the model {summary.load.model_name}.")
    for key, description in _TOTAL_DESCRIPTIONS.items():
        if change := summary.total_changes[key]:
            print(f"  {change:+,} {description}")
    if summary.restored_count:
        print(
            f"  {summary.restored_count:,} records of other inputs that repeated it count instead"
        )
    if summary.rewound_clock is not None:
        clock = format_time(summary.rewound_clock) if summary.rewound_clock else "its start"
        print(f"The event clock goes back to {clock}.")
    _print_alerts("These alerts fired after that, and are deleted:", summary.deleted_alerts)
    _print_alerts(
        "These alerts fired after the file was loaded, and are kept. An open one is tested against "
        "the corrected counts from the next evaluated hour on:",
        summary.later_alerts,
    )


def _print_alerts(heading: str, alerts: list[Alert]) -> None:
    if alerts:
        print(heading)
    for alert in alerts:
        state = "open" if alert.ended_at is None else "resolved"
        print(f"  {alert.id}  {format_time(alert.started_at)}  {alert.kind}  {state}")
