"""`monitor loads`: lists the files that were counted."""

import argparse

from monitor.cli.common import add_json_argument, add_model_argument, print_json, print_table
from monitor.config.load import load_config
from monitor.store.catalog import find_model
from monitor.store.database import Database
from monitor.store.loads import list_loads
from monitor.util.times import format_time

_COUNT_KEYS = ("predictions", "labels", "rejects")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the loads of the model `args.model`, or of every stored model."""
    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database, database.read() as connection:
        if args.model and args.model not in config.models:
            find_model(connection, args.model)
        loads = [load for load in list_loads(connection) if args.model in (None, load.model_name)]
    if args.json:
        print_json(
            {"id": load.id, "model": load.model_name, "name": load.name}
            | {"loaded_at": format_time(load.touched_at), "complete": load.done}
            | {key: getattr(load, key) for key in _COUNT_KEYS}
            for load in loads
        )
    elif loads:
        print_table(
            ("id", "model", "loaded", *_COUNT_KEYS, "file"),
            (
                (
                    load.id,
                    load.model_name,
                    format_time(load.touched_at) if load.done else "incomplete",
                    *(
                        "?" if n is None else f"{n:,}"
                        for n in (load.predictions, load.labels, load.rejects)
                    ),
                    load.name,
                )
                for load in loads
            ),
        )
    else:
        print("No files have been loaded.")
