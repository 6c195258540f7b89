"""`monitor models`: lists, renames and drops the models in the database."""

import argparse
import sys
from functools import partial

from monitor.app.maintenance import open_edit, revoke_shards
from monitor.app.rewinding import lock_evaluation
from monitor.cli.common import add_json_argument, print_json, print_table
from monitor.cli.confirmation import add_yes_argument, run_confirmed
from monitor.config import Config
from monitor.config.load import load_config
from monitor.store import catalog
from monitor.store.database import Database
from monitor.store.membership import is_model_running
from monitor.store.registration import find_model_id
from monitor.util.errors import MonitorError
from monitor.util.times import format_time

_ARGUMENTS = {"list": (), "rename": ("OLD", "NEW"), "drop": ("NAME",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=_ARGUMENTS, default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="rename OLD NEW, or drop NAME")
    add_json_argument(parser)
    add_yes_argument(parser)


def run(args: argparse.Namespace) -> None:
    """List the stored models, or rename or drop one after confirmation."""
    if len(args.names) != len(_ARGUMENTS[args.action]):
        usage = " ".join(["monitor models", args.action, *_ARGUMENTS[args.action]])
        raise MonitorError(f"write it as `{usage}`")
    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database:
        if args.action == "list":
            _print_models(database, config, args.json)
        else:
            run_confirmed(args, partial(_edit_model, database, config, args.names))


def _print_models(database: Database, config: Config, is_json: bool) -> None:
    with database.read() as connection:
        models = catalog.list_models(connection)
        warning = catalog.describe_unconfigured_models(connection, config.models)
    rows = [
        {"name": model.name, "configured": model.name in config.models}
        | {"predictions": model.predictions, "labels": model.labels, "held": model.held}
        | {"clock": format_time(model.clock) if model.clock else None}
        for model in models
    ]
    if is_json:
        print_json(rows)
    else:
        print_table(
            ("model", "in the config", "predictions", "labels", "held", "event clock"),
            (
                (
                    row["name"],
                    "yes" if row["configured"] else "no",
                    *(f"{row[key]:,}" for key in ("predictions", "labels", "held")),
                    row["clock"] or "",
                )
                for row in rows
            ),
        )
    if warning:
        print(f"warning: {warning}.", file=sys.stderr)


def _edit_model(database: Database, config: Config, names: list[str], is_dry_run: bool) -> None:
    """Rename the model `names[0]` to `names[1]`, or drop it if there is no second name."""
    name, *new_names = names
    if is_model_running(database, name):
        raise MonitorError(
            f"a live `monitor run` counts the model {name!r}. Stop it, or restart it with a config "
            "that does not name the model"
        )
    if new_names and new_names[0] not in config.models:
        raise MonitorError(
            f"the config has no model {new_names[0]!r}. Rename the model in the config first, and "
            "then in the database, before the next `run` or `replay`"
        )
    with open_edit(database, is_dry_run) as connection:
        model = catalog.find_model(connection, name)
        lock_evaluation(connection, model.id)
        revoke_shards(connection, model.id)
        description = f"{name}, with {model.predictions:,} predictions and {model.labels:,} labels"
        if new_names:
            catalog.rename_model(connection, model, new_names[0])
            find_model_id(connection, config.models[new_names[0]])  # the settings must fit
            lines = [
                f"{'Will rename' if is_dry_run else 'Renamed'} {description}, to {new_names[0]}."
            ]
        else:
            row_counts = catalog.drop_model(connection, model)
            lines = [
                f"{'Will drop' if is_dry_run else 'Dropped'} {description}. Its rows by table:"
            ]
            lines += [f"  {count:,} {table_name}" for table_name, count in row_counts.items()]
    print("\n".join(lines))
