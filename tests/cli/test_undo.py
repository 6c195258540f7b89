"""`loads`, `unload`, `erase` and `models`, through the command line."""

import gzip
import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import func, select

from monitor.cli import main
from monitor.store import catalog, tables
from monitor.store.database import Database
from tests.faults.released import DATABASES_DIRECTORY

CONFIG = '[models.fraud]\nhorizon = "2d"\n'
FILES = {
    "p.csv": "id,ts,score\n"
    + "".join(f"i{i},2026-03-02T{i:02}:00:00Z,{0.9 if i % 3 else 0.1}\n" for i in range(12)),
    "good.csv": "id,label\n" + "".join(f"i{i},{int(i % 3 > 0)}\n" for i in range(6)),
    "wrong.csv": "id,label\n" + "".join(f"i{i},{i % 2}\n" for i in range(9)) + "i9,maybe\n",
    "april.csv": "id,ts,score,label\n"
    + "".join(f"a{i},2026-04-02T{i:02}:00:00Z,0.9,1\n" for i in range(12)),
}


class Installation:
    def __init__(self, directory, url, capsys):
        self.directory, self.url, self._capsys = directory, url, capsys
        for name, text in (FILES | {"monitor.toml": CONFIG}).items():
            (directory / name).write_text(text)

    def run_command(self, *arguments, exit_code=0):
        self._capsys.readouterr()
        actual_code = main([*map(str, arguments), "--database", self.url])
        output = self._capsys.readouterr()
        assert actual_code == exit_code, output.err
        return output

    def query_json(self, command):
        return json.loads(self.run_command(command, "--json").out)

    def find_load_id(self, name):
        return next(load["id"] for load in self.query_json("loads") if load["name"].endswith(name))

    def read_state(self):
        """Return the rows of every count table, the totals, the clocks and the rejects."""
        model_columns = (*tables.TOTALS, "clock", "newest", "newest_prediction", "settled_before")
        queries = {name: select(table) for name, table in tables.counts.items()} | {
            "models": select(*tables.models.c[model_columns]),
            "rejects": select(tables.rejects.c.payload),
        }
        arrivals = tables.counts["arrivals"].c  # ingest itself leaves rows of zeros here
        queries["arrivals"] = queries["arrivals"].where(
            (arrivals.labels != 0) | (arrivals.matched != 0)
        )
        with Database(self.url) as database, database.read() as connection:
            return {name: sorted(connection.execute(query)) for name, query in queries.items()}


@pytest.fixture
def create_installation(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda url=f"sqlite:///{tmp_path}/monitor.db": Installation(tmp_path, url, capsys)


@pytest.fixture
def installation(create_installation):
    installation = create_installation()
    installation.run_command("replay", "p.csv")
    installation.run_command("replay", "--labels", "good.csv")
    return installation


def test_unloaded_label_file_leaves_no_trace_and_loads_again(installation):
    before = installation.read_state()
    installation.run_command("replay", "--labels", "wrong.csv")
    loaded, load = installation.read_state(), installation.query_json("loads")[-1]
    assert (load["labels"], load["rejects"], load["complete"]) == (9, 1, True)
    assert loaded["cells"] != before["cells"]
    assert "-9 labels read" in installation.run_command("unload", load["id"], "--yes").out
    assert installation.read_state() == before
    installation.run_command("replay", "--labels", "wrong.csv")
    assert installation.read_state() == loaded
    assert "no load" in installation.run_command("unload", load["id"], "--yes", exit_code=1).err


def test_repeats_of_an_unloaded_file_count_in_its_place(create_installation, tmp_path):
    actual, expected = (create_installation(f"sqlite:///{tmp_path}/{name}.db") for name in "ab")
    Path("q.csv").write_text(FILES["p.csv"].replace("0.1", "0.7"))
    actual.run_command("replay", "q.csv")
    for installation in (actual, expected):
        installation.run_command("replay", "p.csv", "good.csv")
    assert "12 records of other inputs" in actual.run_command("unload", 1, "--yes").out
    assert actual.read_state() == expected.read_state()


def test_unloading_the_newest_file_rewinds_the_clock_and_its_alerts(installation):
    before = installation.read_state()
    Path("monitor.toml").write_text(CONFIG + 'retention = "60d"\n')
    installation.run_command("replay", "april.csv")
    with Database(installation.url) as database, database.write() as connection:
        alert = {"model": 1, "kind": "volume_shift", "version": "", "subject": "", "figures": {}}
        alert |= {"onset": 0, "summary": "", "explanation": ""}
        clock = before["models"][0].clock
        periods = [(clock, clock), (clock + 86_400, None)]
        rows = [alert | {"started_at": start, "ended_at": end} for start, end in periods]
        connection.execute(tables.alerts.insert(), rows)
    output = installation.run_command("unload", installation.find_load_id("april.csv"), "--yes").out
    assert "goes back to 2026-03-02T11:00:00Z" in output
    assert installation.read_state() == before
    assert [a["started_at"] for a in installation.query_json("alerts")] == ["2026-03-02T11:00:00Z"]


@pytest.mark.parametrize("name", ["p.csv", "good.csv"])
def test_unload_is_refused_once_state_has_expired(installation, name):
    installation.run_command("replay", "april.csv")
    before, load_id = installation.read_state(), installation.find_load_id(name)
    error = installation.run_command("unload", load_id, "--yes", exit_code=1).err
    assert "past the retention" in error
    assert (installation.read_state(), installation.find_load_id(name)) == (before, load_id)


def test_unload_is_refused_for_held_labels_of_expired_predictions(installation):
    Path("late.csv").write_text("id,ts,label\ni7,2026-03-04T00:00:00Z,1\n")
    Path("next.csv").write_text("id,ts,score,label\nn,2026-03-05T20:00:00Z,0.9,1\n")
    Path("monitor.toml").write_text(CONFIG + 'retention = "3d"\n')
    installation.run_command("replay", "--labels", "late.csv")
    installation.run_command("replay", "next.csv")
    load_id = installation.find_load_id("late.csv")
    assert "labelled" in installation.run_command("unload", load_id, "--yes", exit_code=1).err


def test_load_by_the_first_release_is_listed_but_not_unloaded(create_installation):
    data = gzip.decompress((DATABASES_DIRECTORY / "0.1.0.sqlite.gz").read_bytes())
    Path("monitor.db").write_bytes(data)
    installation = create_installation()
    Path("monitor.toml").write_text("[models.fraud]\n")
    load_id, before = installation.find_load_id("labels.csv"), installation.read_state()
    assert (
        "0.1.0 loaded it" in installation.run_command("unload", load_id, "--yes", exit_code=1).err
    )
    Path("new.csv").write_text("id,label\nlate,1\ntp,0\n")
    installation.run_command("replay", "--labels", "new.csv")
    assert installation.read_state()["cells"] != before["cells"]
    installation.run_command("unload", installation.find_load_id("new.csv"), "--yes")
    assert installation.read_state() == before


def test_retried_rejects_are_unloaded_with_their_file(installation):
    before = installation.read_state()
    installation.run_command("replay", "--labels", "wrong.csv")
    Path("monitor.toml").write_text(CONFIG + "labels.values = { maybe = 1, 1 = 1, 0 = 0 }\n")
    assert "1 now read" in installation.run_command("rejects", "--retry").err
    installation.run_command("unload", installation.find_load_id("wrong.csv"), "--yes")
    assert installation.read_state() == before


@pytest.mark.parametrize("command", [("unload", 2), ("erase", "i1"), ("models", "drop", "fraud")])
def test_nothing_changes_without_confirmation(installation, monkeypatch, command):
    before = installation.read_state()
    for answer, is_terminal, exit_code in [("y\n", False, 1), ("\n", True, 1), ("y\n", True, 0)]:
        assert installation.read_state() == before
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        sys.stdin.isatty = is_terminal.__bool__
        assert installation.run_command(*command, exit_code=exit_code).out.startswith("Will ")
    assert installation.read_state() != before


def test_killed_command_changes_nothing(create_installation, database_url):
    installation = create_installation(database_url)
    installation.run_command("replay", "p.csv", "good.csv")
    before = installation.read_state()
    plan = {"constants": {}, "signal": signal.SIGKILL, "inside": "delete_load", "after": 2}
    child = [sys.executable, str(Path(__file__).parents[1] / "faults" / "child.py")]
    arguments = [json.dumps(plan), "unload", "2", "--yes", "--database", database_url]
    assert subprocess.run([*child, *arguments], check=False).returncode == -signal.SIGKILL
    assert installation.read_state() == before
    installation.run_command("unload", 2, "--yes")
    assert installation.read_state()["arrivals"] == []


def test_erase_removes_ids_and_rejects_but_no_counts(installation):
    installation.run_command("replay", "--labels", "wrong.csv")
    before = installation.read_state()
    assert {"i2", "i3"} <= {row["id"] for row in installation.query_json("errors")}
    Path("ids.txt").write_bytes(b"\xef\xbb\xbfi9\r\n\r\n")
    output = installation.run_command("erase", "i2", "--file", "ids.txt", "--yes").out
    assert output.split()[-5:] == ["fraud", "2", "2", "0", "1"]
    assert {"i2", "i3"} & {row["id"] for row in installation.query_json("errors")} == {"i3"}
    after = installation.read_state()
    assert (after.pop("rejects"), after.pop("models")[0].held) == ([], 10)
    assert after.items() <= before.items()


def test_erase_finds_a_uuid_in_either_case(create_installation):
    installation, item_id = create_installation(), "0f8fad5b-d9cb-469f-a165-70867728950e"
    Path("uuid.csv").write_text(f"id,ts,score,label\n{item_id},2026-03-02T10:00:00Z,0.9,0\n")
    installation.run_command("replay", "uuid.csv")
    output = installation.run_command("erase", item_id.upper(), "--yes").out
    assert output.split()[-5:] == ["fraud", "1", "1", "0", "0"]


def test_model_is_renamed_and_dropped(create_installation, database_url):
    installation = create_installation(database_url)
    Path("monitor.toml").write_text(CONFIG + "[models.spam]\n")
    for name in ("spam", "fraud"):
        installation.run_command("replay", "p.csv", "wrong.csv", "--model", name)
    before = installation.read_state()
    Path("monitor.toml").write_text('[models.cards]\nwindow = "5m"\n')
    assert "also holds fraud, spam" in installation.run_command("models").err
    assert "also holds fraud, spam" in installation.run_command("check", "p.csv").out
    rename = ("models", "rename", "fraud", "cards", "--yes")
    assert "window" in installation.run_command(*rename, exit_code=1).err
    Path("monitor.toml").write_text(CONFIG.replace("fraud", "cards"))
    installation.run_command(*rename)
    assert installation.read_state() == before
    taken = installation.run_command("models", "rename", "spam", "cards", "--yes", exit_code=1)
    assert "already has" in taken.err

    installation.run_command("models", "drop", "spam", "--yes")
    assert [(m["name"], m["configured"]) for m in installation.query_json("models")] == [
        ("cards", True)
    ]
    assert installation.read_state()["cells"] == [row for row in before["cells"] if row.model == 2]
    with Database(database_url) as database, database.read() as connection:
        for table in catalog.list_model_tables():
            assert not connection.scalar(select(func.count()).where(table.c.model == 1)), table.name
