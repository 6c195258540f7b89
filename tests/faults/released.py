"""Saves a small database of each release, which every later release must open.

At a release, run `python -m tests.faults.released` and commit the two new files. Never change
`FIRST_DAY` or an older file.
"""

import gzip
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from monitor.cli import main
from tests.servers import Postgres
from tests.servers.postgres import find_postgres_program

DATABASES_DIRECTORY = Path(__file__).with_name("databases")
CONFIG = '[models.fraud]\nsegments = ["country"]\n'
FIRST_DAY = {
    "predictions": """id,ts,score,country
tp,2026-03-02T10:00:00Z,0.9,US
fp,2026-03-02T10:10:00Z,0.8,DE
late,2026-03-02T11:00:00Z,0.1,US
corrected,2026-03-02T11:30:00Z,0.2,DE
unreadable,2026-03-02T12:00:00Z,high,US
""",
    "labels": """id,ts,label
tp,2026-03-02T13:00:00Z,1
fp,2026-03-02T13:00:00Z,0
corrected,2026-03-02T14:00:00Z,0
early,2026-03-02T15:00:00Z,0
""",
}


def run_monitor(directory, url, *arguments):
    (directory / "monitor.toml").write_text(CONFIG)
    options = ["--config", directory / "monitor.toml", "--database", url]
    assert main([str(word) for word in (*arguments, *options)]) == 0


def replay_texts(directory, url, texts):
    for name, text in texts.items():
        (directory / f"{name}.csv").write_text(text)
    run_monitor(directory, url, "replay", *(directory / f"{name}.csv" for name in texts))


def save_databases():
    DATABASES_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, Postgres() as postgres:
        file, url = Path(temporary_directory) / "monitor.db", postgres.create_database()
        for database_url in (f"sqlite:///{file}", url):
            replay_texts(Path(temporary_directory), database_url, FIRST_DAY)
        options = ["--format=custom", "--compress=0", "--no-owner", "--no-privileges"]
        dump = subprocess.check_output([find_postgres_program("pg_dump"), *options, url])
        for kind, data in {"sqlite": file.read_bytes(), "postgres": dump}.items():
            name = f"{version('confusion-monitor')}.{kind}.gz"
            (DATABASES_DIRECTORY / name).write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    save_databases()
