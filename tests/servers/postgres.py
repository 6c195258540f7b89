"""A PostgreSQL server of the system's own build."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import psycopg

from tests.servers.process import Server, find_free_port, find_program


def find_postgres_program(name):
    """Return the executable `name`, also from Debian's versioned directories."""
    directories = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name)
    )
    return find_program(name, "postgresql", os.pathsep.join(map(str, directories)))


class Postgres(Server):
    """One server. `durable=False` disables fsync, which matters only on power loss.

    With `copy_of`, it starts from a physical copy of that running server.
    """

    stop_signal = signal.SIGINT  # does not wait for clients
    crash_signal = signal.SIGQUIT  # no checkpoint: the next start recovers from the log

    def __init__(self, durable=True, copy_of=None):
        self._initdb, self._postgres = (
            find_postgres_program("initdb"),
            find_postgres_program("postgres"),
        )
        super().__init__()
        self.port = find_free_port()
        self._durable, self._copy_of = durable, copy_of
        self._numbers = itertools.count(1)

    def prepare_directory(self):
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.directory, "nobody")
            self.user_options = {"user": "nobody"}
        if self._copy_of:
            backup = find_postgres_program("pg_basebackup")
            self.run_command(
                backup, "-D", "data", "-d", self._copy_of.get_url(), "-c", "fast", "--no-sync"
            )
            return
        self.run_command(
            self._initdb, "-D", "data", "-U", "monitor", "-A", "trust", "-E", "UTF8",
            "--no-locale", "--no-sync",
        )  # fmt: skip

    def build_command(self):
        return [
            self._postgres, "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "",
            "-c", f"fsync={self._durable}",
        ]  # fmt: skip

    def is_responding(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def get_url(self, name="postgres"):
        return f"postgresql://monitor@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)
