"""`monitor replay`: counts files, and prints a summary."""

import argparse
import sys
import time

from monitor.app.replay import RECOUNT_ADVICE, ReplaySummary, replay_inputs
from monitor.cli.common import add_model_argument, escape_control_characters
from monitor.config.load import load_config
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.join.items import REUSED_IDS_ADVICE
from monitor.sources.sql.export import open_files_and_tables
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError
from monitor.util.times import format_time

SHOWN_ALERTS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions",
        nargs="?",
        metavar="PREDICTIONS",
        help="a CSV, JSON, Parquet or xlsx file, a directory or a quoted glob; it may hold labels",
    )
    parser.add_argument(
        "files",
        nargs="*",
        metavar="LABELS",
        help="the same, or FEED=FILE; any input may be sql:TOPIC",
    )
    parser.add_argument(
        "--labels",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="labels for predictions that are counted already, also while `run` is live",
    )
    parser.add_argument("--feed", metavar="NAME", help="the feed that the label files belong to")
    add_model_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Replay the files named in `args`, and print the summary."""
    config = load_config(args.config, args.database)
    model = config.select_model(args.model)
    predictions, labels = [args.predictions] * bool(args.predictions), args.files + args.labels
    if not predictions and not labels:
        raise MonitorError("give PREDICTIONS and LABELS files, or --labels FILE")
    now = int(time.time())
    with (
        open_files_and_tables(config, model, predictions, labels, args.feed, now) as inputs,
        Database(config.database) as database,
    ):
        with database.read() as connection:
            reader = ModelReader(connection, model)
            totals, alert_count = reader.read_totals(), len(reader.read_alerts())
        outcome = replay_inputs(
            database,
            model,
            inputs,
            is_backfill=bool(predictions),
            memory_mb=config.memory_mb,
            show_progress=True,
        )
        with database.read() as connection:
            _print_summary(outcome, ModelReader(connection, model), totals, alert_count)


def _print_summary(
    outcome: ReplaySummary,
    reader: ModelReader,
    totals_before: dict[str, int],
    alert_count_before: int,
) -> None:
    """Print what the replay added, given the totals and the alert count from before it."""
    for name in outcome.skipped_inputs:
        print(f"{escape_control_characters(name)} has been counted before", file=sys.stderr)
    print(f"Read {outcome.prediction_count:,} predictions and {outcome.label_count:,} labels.")
    increments = {name: total - totals_before[name] for name, total in reader.read_totals().items()}
    counts_by_description = {
        "redeliveries, counted once": increments["duplicates"] - increments["conflicts"],
        "predictions not counted, because they reuse an id within the retention": increments[
            "conflicts"
        ],
        "corrections": increments["corrections"],
        "labels with no prediction": increments["waiting"] + increments["unmatched"],
        "rejects, which `monitor rejects` lists": increments["rejects"],
    }
    for description, count in counts_by_description.items():
        if count > 0:
            print(f"  {count:,} {description}")
    if increments["conflicts"] > 0:
        print(f"warning: ids are reused. {REUSED_IDS_ADVICE}.", file=sys.stderr)
    if increments["conflicts"] > outcome.prediction_count / 2:
        print(f"warning: {RECOUNT_ADVICE}.", file=sys.stderr)
    if outcome.prediction_count and (flagged_share := _compute_flagged_share(reader)) > 0.9:
        print(
            f"warning: {flagged_share:.1%} of the predictions are flags. Is `threshold`, which is "
            f"{reader.model.threshold:g}, on the scale of the scores? `monitor check` shows them.",
            file=sys.stderr,
        )
    if alerts := reader.read_alerts()[alert_count_before:]:
        print(f"Alerts: {len(alerts)}, which `monitor alerts` explains.")
        for alert in alerts[-SHOWN_ALERTS:]:
            print(f"  {format_time(alert.started_at)}  {alert.kind}")


def _compute_flagged_share(reader: ModelReader) -> float:
    """Return the share of predictions that are flags, or 0 below 100 predictions."""
    counts_by_class = dict(
        reader.read_table("cells", by=["predicted"], actual=ALL_PREDICTIONS)[
            "predicted", "items"
        ].rows()
    )
    total = sum(counts_by_class.values())
    return (
        float(counts_by_class.get(reader.model.positive_index, 0) / total) if total >= 100 else 0.0
    )
