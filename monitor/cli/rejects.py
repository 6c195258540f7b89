"""`monitor rejects`: lists or reprocesses dead-letter records."""

import argparse
import sys
from typing import Any

from monitor.cli.common import add_json_argument, add_model_argument, print_json, print_table
from monitor.cli.opening import open_readers
from monitor.config.load import load_config
from monitor.store import rejects
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.times import format_time

MAX_SHOWN_REJECTS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--retry", action="store_true", help="read them again with the config as it is now"
    )
    add_model_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the stored rejects, after reprocessing them if --retry is given."""
    if args.retry:
        _reprocess_rejects(args)
    with open_readers(args) as model_readers:
        rows = [row for reader in model_readers for row in _read_reject_records(reader)]
        total = sum(reader.read_totals()["rejects"] for reader in model_readers)
    if args.json:
        print_json(rows)
    elif rows:
        lines = [
            (row["model"], _format_location(row), row["reason"], row["payload"][:60])
            for row in rows[-MAX_SHOWN_REJECTS:]
        ]
        print_table(("model", "place", "reason", "record"), lines)
        if total > len(lines):
            print(f"\nThe newest {len(lines)} of {total:,}. --json lists the {len(rows):,} kept.")
    else:
        print(f"No rejects are kept; there have been {total:,}." if total else "No rejects.")


def _reprocess_rejects(args: argparse.Namespace) -> None:
    """Decode the stored rejects again with the current config, and print the counts."""
    from monitor.app.reprocessing import retry_rejects

    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database:
        for model in config.select_models(args.model):
            recovered_count, remaining_count = retry_rejects(database, config, model)
            print(
                f"{model.name}: {recovered_count:,} now read, {remaining_count:,} still rejected",
                file=sys.stderr,
            )


def _read_reject_records(reader: ModelReader) -> list[dict[str, Any]]:
    """Return the model's stored rejects as JSON records."""
    return [
        {
            "model": reader.model.name,
            "input": reject.role,
            "source": reject.source,
            "partition": reject.partition,
            "offset": reject.offset,
            "reason": reject.reason,
            "payload": reject.payload.decode(errors="backslashreplace"),
            "stored_at": format_time(stored_at),
        }
        for _, stored_at, reject in rejects.read_rejects(reader.connection, reader.model_id)
    ]


def _format_location(row: dict[str, Any]) -> str:
    """Return `topic[partition]@offset` for Kafka, and `file` or `file:offset` otherwise."""
    if row["partition"] is not None:
        return f"{row['source']}[{row['partition']}]@{row['offset']}"
    return str(row["source"] if row["offset"] is None else f"{row['source']}:{row['offset']}")
