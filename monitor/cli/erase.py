"""`monitor erase`: removes the records of given ids, for a deletion request."""

import argparse
from pathlib import Path

import polars as pl

from monitor.app.erasing import erase_ids
from monitor.cli.common import print_table
from monitor.cli.confirmation import add_yes_argument, run_confirmed
from monitor.config.load import load_config
from monitor.decode.values.scalars import describe_text_error, to_ids
from monitor.store.database import Database
from monitor.util.errors import MonitorError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="as `monitor errors` shows it")
    parser.add_argument("--file", type=Path, help="a UTF-8 text file with one id per line")
    parser.add_argument("--model", metavar="NAME", help="default: every model in the database")
    add_yes_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Erase the ids after confirmation, and print the numbers of records."""
    ids = _read_ids(args.ids, args.file)
    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database:

        def apply(is_dry_run: bool) -> None:
            summaries = erase_ids(
                database, config, ids, args.model, is_dry_run=is_dry_run, show_progress=True
            )
            verb = "Will erase" if is_dry_run else "Erased"
            print(f"{verb} these records. The counts stay. Ids given: {len(ids):,}.")
            print_table(
                ("model", "predictions", "labels", "queued", "rejects"),
                ((name, *(f"{count:,}" for count in counts)) for name, *counts in summaries),
            )

        run_confirmed(args, apply)


def _read_ids(arguments: list[str], path: Path | None) -> list[str]:
    """Return the distinct ids of `arguments` and of the file `path`, as a decoder reads them."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n") if path else []
    except (OSError, UnicodeDecodeError) as error:
        raise MonitorError(f"cannot read the ids in {path} as UTF-8 text: {error}") from None
    texts = [text.encode(errors="replace").decode() for text in arguments + lines if text.strip()]
    if not texts:
        raise MonitorError("give at least one ID, or --file with one id per line")
    ids = to_ids(pl.Series(texts))
    for index in ids.is_null().arg_true():
        raise MonitorError(f"{texts[index]!r} {describe_text_error(texts[index])}")
    return ids.unique().to_list()
