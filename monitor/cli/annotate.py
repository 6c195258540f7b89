"""`monitor annotate`: adds, lists or deletes annotations."""

import argparse

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    make_argument_type,
    print_json,
    print_table,
)
from monitor.cli.querying import print_paragraph
from monitor.query.arguments import parse_timestamp, validate_time_order
from monitor.util.errors import MonitorError
from monitor.util.formatting import format_datetime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("text", nargs="?", metavar="TEXT", help="what happened, or will happen")
    action.add_argument("--list", action="store_true", help="list the annotations, with their ids")
    action.add_argument("--delete", type=int, metavar="ID", help="delete one annotation")
    time_type = make_argument_type(parse_timestamp)
    parser.add_argument("--at", type=time_type, metavar="T", help="its start; default: now")
    parser.add_argument("--until", type=time_type, metavar="T", help="its end, not included")
    parser.add_argument(
        "--planned",
        action="store_true",
        help="leave the period out of baselines, and raise no volume or mix alert in it",
    )
    add_model_argument(parser)
    add_period_arguments(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.text is None and (args.planned or args.at is not None or args.until is not None):
        raise MonitorError("--at, --until and --planned go with TEXT")
    if not args.list and (args.start is not None or args.end is not None):
        raise MonitorError("--from and --to go with --list; an annotation takes --at and --until")
    if args.list:
        _print_annotations(args)
    else:
        _change_annotations(args)


def _change_annotations(args: argparse.Namespace) -> None:
    """Add or delete one annotation, and print it."""
    from monitor.app.annotating import add_annotation, delete_annotation
    from monitor.config.load import load_config
    from monitor.store.database import Database

    config = load_config(args.config, args.database)
    models = config.select_models(args.model)
    with Database(config.database, create=False) as database:
        if args.text is None:
            annotation = delete_annotation(database, models, args.delete)
            message = f"Deleted annotation {annotation.id}"
        else:
            model = models[0] if args.model else None
            annotation = add_annotation(
                database, model, args.text, args.at, args.until, args.planned
            )
            message = f"Added annotation {annotation.id} to {annotation.model or 'all models'}"
    if args.json:
        print_json([annotation.to_json()])
    else:
        print_paragraph(f"{message}. {annotation.format_line()}")


def _print_annotations(args: argparse.Namespace) -> None:
    """Print the annotations of the selected models and period, oldest first."""
    from monitor.cli.opening import open_readers

    validate_time_order(args.start, args.end)
    with open_readers(args) as model_readers:
        annotations = [
            annotation
            for reader in model_readers
            for annotation in reader.read_annotations(args.start, args.end)
        ]
    annotations.sort(key=lambda annotation: annotation.start)
    if args.json:
        print_json(annotation.to_json() for annotation in annotations)
    elif annotations:
        rows = [
            (
                annotation.id or "",
                annotation.model,
                annotation.kind,
                format_datetime(annotation.start, year=True),
                "" if annotation.end is None else format_datetime(annotation.end, year=True),
                annotation.text,
            )
            for annotation in annotations
        ]
        headers = ["id", "model", "kind", "at (UTC)", "until", "text"]
        print_table(headers, rows, maxcolwidths=[None] * 5 + [60])
    else:
        print("No annotations.")
