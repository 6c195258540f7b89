"""Opens the config and the database that a command's arguments name."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.config.load import load_config
from monitor.store.database import Database
from monitor.store.reading import ModelReader, create_readers


@contextmanager
def open_readers(args: argparse.Namespace) -> Iterator[list[ModelReader]]:
    """Yield a reader for each model that `args.model` selects, all in one read transaction."""
    config = load_config(args.config, args.database)
    with Database(config.database, create=False) as database, database.read() as connection:
        yield create_readers(connection, config, args.model)
