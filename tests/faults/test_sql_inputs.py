"""Real workers that read tables: kills, an outage of the source, and rows that commit late."""

import random
import signal
from contextlib import closing, contextmanager
from itertools import count, cycle, islice
from pathlib import Path

import pytest
import sqlalchemy as sa

from monitor.store.database import parse_url
from monitor.util.times import format_time
from tests.faults.installation import SEED, Installation, select_by_form
from tests.faults.stream import MODEL, RecordGenerator

PASSWORD = "s3cret-of-the-source"
COLUMNS = {
    "predictions": {
        "version": sa.Text,
        "amount": sa.Integer,
        "score": sa.Double,
        "country": sa.Text,
    },
    "labels": {"label": sa.Integer},
}
SMALL_PAGES = {
    "sources.sql.table.PAGE_ROWS": 300,
    "sources.sql.scanner.OVERLAP_ROWS": 20,
    "sources.sql.scanner.RETRY_SECONDS": 0.1,
}
KILL_POINTS = [("advance_positions", 2), ("Consumer._write_batches", 40)]


class SqlInstallation(Installation):
    """Has tables in place of topics. A tenth of the labels commit with the next records."""

    def __init__(self, directory, source_url, database_url):
        self.directory, self.database_url, self.commands = directory, database_url, []
        self.generator = RecordGenerator(SEED, items_per_hour=select_by_form(30, 300))
        self._rng, self._sequence, self._late_rows = random.Random(SEED), count(), []
        self._engine = sa.create_engine(parse_url(source_url), poolclass=sa.NullPool)
        self._metadata, lines = sa.MetaData(), []
        for kind, columns in COLUMNS.items():
            columns = {"seq": sa.Integer, "id": sa.Text, "ts": sa.Text} | columns
            sa.Table(kind, self._metadata, *(sa.Column(*column) for column in columns.items()))
            lines += [f"[sql.{kind}]", f'url = "{source_url}"', f'table = "{kind}"']
            lines += ['cursor = "seq"', 'poll_interval = "1s"', 'rescan_interval = "1s"']
        self._metadata.create_all(self._engine)
        self.config = directory / "monitor.toml"
        self.config.write_text("\n".join([*lines, MODEL]))

    def send_records(self, records):
        rows, self._late_rows = {"predictions": [], "labels": self._late_rows}, []
        for record in records:
            row = dict.fromkeys(self._metadata.tables[record.kind].c.keys()) | record.fields
            row |= {"seq": next(self._sequence), "ts": row["ts"] and format_time(row["ts"])}
            is_late = record.kind == "labels" and self._rng.random() < 0.1
            (self._late_rows if is_late else rows[record.kind]).append(row)
        with self._engine.begin() as connection:
            for kind in filter(rows.get, rows):
                connection.execute(self._metadata.tables[kind].insert(), rows[kind])

    def close(self):
        self.kill_commands()


@contextmanager
def interrupt_source(source_url, request):
    if source_url.startswith("sqlite"):
        path = Path(source_url.removeprefix("sqlite:///"))
        moved_path = path.rename(path.with_suffix(".moved"))
        yield
        moved_path.rename(path)
    else:
        request.getfixturevalue("postgres").stop()
        yield
        request.getfixturevalue("postgres").start()


@pytest.mark.parametrize("source_kind", ["sqlite", "postgres"])
def test_counts_are_exact_after_kills_an_outage_and_late_commits(
    source_kind, tmp_path, request, rng
):
    source_url = f"sqlite:///{tmp_path / 'source.db'}"
    if source_kind == "postgres":
        source_url = request.getfixturevalue("postgres").create_database()
        source_url = source_url.replace("@", f":{PASSWORD}@")
    database_url = f"sqlite:///{tmp_path / 'monitor.db'}"
    with closing(SqlInstallation(tmp_path, source_url, database_url)) as installation:
        generate_hours = installation.generator.generate_hours
        kill_points = cycle(KILL_POINTS if source_kind == "sqlite" else KILL_POINTS[::-1])
        for function_name, max_count in islice(kill_points, select_by_form(1, 20)):
            installation.send_records(generate_hours(select_by_form(12, 3)))
            plan = {"inside": function_name, "after": rng.randint(1, max_count)}
            worker = installation.start_worker(SMALL_PAGES, signal=signal.SIGKILL, **plan)
            assert worker.wait() == -signal.SIGKILL, worker.log

        worker = installation.start_worker(SMALL_PAGES)
        worker.wait_until_ready()
        with interrupt_source(source_url, request):
            for kind in COLUMNS:
                worker.wait_for_problem(f"sql.{kind}: ")
            worker.wait_until(lambda: worker.read_metric("confusion_input_paused") == 2, "2 paused")
        installation.send_records(generate_hours(12))
        installation.send_records([])
        installation.assert_exact_counts(worker)
        worker.wait_until_ready().stop()
        assert not any(PASSWORD in command.log for command in installation.commands)
        assert not any(PASSWORD.encode() in f.read_bytes() for f in tmp_path.glob("monitor.db*"))
