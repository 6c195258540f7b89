"""End-to-end tests of the `replay`, `rejects` and `errors` commands."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

from monitor.app.loader import BatchLoader
from monitor.cli import main
from monitor.config.load import load_config
from monitor.ingest import spool
from monitor.ingest.engine import IngestEngine
from monitor.store.database import Database
from monitor.store.reading import ModelReader


@pytest.fixture
def run_monitor(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("monitor.toml").write_text('[models.m]\nhorizon = "7d"\nsegments = ["shop"]\n')

    def run_command(*arguments):
        exit_code = main(arguments)
        stdout, stderr = capsys.readouterr()
        assert exit_code == 0, stderr
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_command


def write_csv(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_month(shuffled=False):
    rows = [(n, f"2026-03-{n // 10 + 1:02}T{n % 10:02}:00:00Z") for n in range(280)]
    if shuffled:
        random.Random(0).shuffle(rows)
    write_csv("p.csv", "id ts score shop", [(n, ts, 0.9 if n % 4 else 0.1, "a") for n, ts in rows])
    write_csv("l.csv", "id ts label", [(n, ts.replace("T0", "T1"), n % 2) for n, ts in rows])


def read_cells(run_monitor):
    (row,) = run_monitor("matrix", "--json")
    return [row[key] for key in ("predictions", "tp", "fp", "fn", "tn")]


EXPECTED_MONTH_CELLS = [280, 140, 70, 0, 70]


def test_replay_is_order_independent_and_idempotent(run_monitor):
    write_month(shuffled=True)
    assert "280 predictions and 280 labels" in run_monitor("replay", "p.csv", "l.csv")
    assert "0 predictions and 0 labels" in run_monitor("replay", "p.csv", "l.csv")
    assert read_cells(run_monitor) == EXPECTED_MONTH_CELLS


def test_interrupted_replay_resumes(run_monitor, monkeypatch):
    write_month()
    monkeypatch.setattr(spool, "MAX_BATCH_ROWS", 200)
    calls, ingest = iter(range(2)), IngestEngine.ingest_batch

    def raise_interrupt(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        ingest(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(IngestEngine, "ingest_batch", raise_interrupt)
        assert main(["replay", "p.csv", "l.csv"]) == 130
    assert 0 < read_cells(run_monitor)[0] < 280
    assert "redeliveries" not in run_monitor("replay", "p.csv", "l.csv")
    assert read_cells(run_monitor) == EXPECTED_MONTH_CELLS


def test_label_after_retention_is_unmatched(run_monitor):
    write_csv("p.csv", "id ts score shop", [("a", "2026-03-01", 0.9, "x")])
    write_csv("l.csv", "id ts label", [("a", "2026-03-20", 1)])
    assert "1 labels with no prediction" in run_monitor("replay", "p.csv", "l.csv")
    assert read_cells(run_monitor) == [1, 0, 0, 0, 0]


def test_later_undated_label_file_applies_corrections(run_monitor):
    write_month()
    run_monitor("replay", "p.csv", "l.csv")
    write_csv("today.csv", "id label", [(276, 1)])
    assert "1 corrections" in run_monitor("replay", "--labels", "today.csv")
    assert read_cells(run_monitor) == [280, 140, 70, 1, 69]


def test_unreadable_input_leaves_counts_unchanged(run_monitor, capsys):
    write_month()
    write_csv("bad.csv", "ref label", [(1, 1)])
    assert main(["replay", "p.csv", "bad.csv"]) == 1
    assert "bad.csv" in capsys.readouterr().err
    run_monitor("replay", "p.csv", "l.csv")
    assert read_cells(run_monitor) == EXPECTED_MONTH_CELLS


def test_rejects_are_listed_and_counted_on_retry(run_monitor):
    write_csv("p.csv", "id ts score shop", [(key, "2026-03-01", 0.9, "x") for key in "abc"])
    write_csv("l.csv", "id label", [("a", 1), ("b", "lost"), ("c", "\x1b[2J")])
    run_monitor("replay", "p.csv", "l.csv")
    assert [
        (record["source"], record["offset"]) for record in run_monitor("rejects", "--json")
    ] == [
        ("l.csv", 3),
        ("l.csv", 4),
    ]
    assert "\x1b" not in run_monitor("rejects")
    with Path("monitor.toml").open("a") as config:
        config.write("labels.values = { lost = 1, 1 = 1 }\n")
    assert len(run_monitor("rejects", "--retry", "--json")) == 1
    assert read_cells(run_monitor) == [3, 2, 0, 0, 0]


def test_errors_are_sorted_by_amount_and_csv_escapes_formulas(run_monitor):
    rows = [("=cmd()", 0.9, 5, "+x"), ("big", 0.1, 70, "y"), ("right", 0.9, 99, "y")]
    write_csv("p.csv", "ts id score amount shop", [("2026-03-01", *row) for row in rows])
    write_csv("l.csv", "id label", [("=cmd()", 0), ("big", 1), ("right", 1)])
    run_monitor("replay", "p.csv", "l.csv")
    errors = run_monitor("errors", "--json")
    assert [
        (record["id"], record["score"], record["amount"], record["shop"]) for record in errors
    ] == [rows[1], rows[0]]
    assert errors[0]["time"] == "2026-03-01T00:00:00Z"
    (row,) = csv.DictReader(io.StringIO(run_monitor("errors", "--csv", "--kind", "fp")))
    assert (row["id"], row["shop"]) == ("'=cmd()", "'+x")
    assert "big" in run_monitor("errors", "--limit", "1")


def test_one_label_file_matches_separately_replayed_predictions(run_monitor):
    days = {f"{month}-{day}": f"2026-{month:02}-{day:02}" for month in (1, 2, 3) for day in (1, 28)}
    write_csv("l.csv", "id ts label", [(key, day, 1) for key, day in days.items()])
    for month in "123":
        rows = [(key, day, 0.9, "x") for key, day in days.items() if key.startswith(month)]
        write_csv("p.csv", "id ts score shop", rows)
        assert "redeliveries" not in run_monitor("replay", "p.csv", "l.csv")
    assert read_cells(run_monitor) == [6, 6, 0, 0, 0]
    with Database("sqlite:///monitor.db") as database, database.read() as connection:
        totals = ModelReader(connection, load_config().select_model(None)).read_totals()
    assert (totals["waiting"], totals["unmatched"]) == (0, 0)


def test_predictions_without_labels_are_retained_for_later_labels(run_monitor):
    write_month()
    run_monitor("replay", "p.csv")
    run_monitor("replay", "--labels", "l.csv")
    assert read_cells(run_monitor) == EXPECTED_MONTH_CELLS


def test_replay_of_counted_file_with_changed_settings_is_refused(run_monitor, capsys):
    write_month()
    run_monitor("replay", "p.csv", "l.csv")
    with Path("monitor.toml").open("a") as config:
        config.write("threshold = 0.05\n")
    assert main(["replay", "p.csv", "l.csv"]) == 1
    assert "new model name" in capsys.readouterr().err
    assert main(["replay", "p.csv", "l.csv", "--database", "sqlite:///new.db"]) == 0
    assert "100.0% of the predictions are flags" in capsys.readouterr().err


@pytest.mark.parametrize("files", [["p.csv", "l.csv"], ["p.csv"]])
@pytest.mark.parametrize("step", ["finish_load", "expire_join_state"])
def test_resumed_replay_expires_same_state_as_uninterrupted_replay(
    run_monitor, monkeypatch, files, step
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def read_held_count(url):
        with Database(url) as database, database.read() as connection:
            return ModelReader(connection, load_config().select_model(None)).read_totals()["held"]

    write_month()
    run_monitor("replay", *files, "--database", "sqlite:///uninterrupted.db")
    with monkeypatch.context() as patch:
        patch.setattr(BatchLoader, step, raise_interrupt)
        assert main(["replay", *files]) == 130
    run_monitor("replay", *files)
    assert read_held_count("sqlite:///monitor.db") == read_held_count("sqlite:///uninterrupted.db")


def test_labels_in_prediction_rows_apply_to_their_own_item(run_monitor):
    rows = [("a", "2026-01-01", 0.9, 1, "x"), ("b", "2026-01-02", 0.9, "", "x")]
    write_csv("p.csv", "id ts score label shop", [*rows, ("a", "2026-03-01", 0.1, 0, "x")])
    run_monitor("replay", "p.csv")
    assert read_cells(run_monitor) == [3, 1, 0, 0, 1]


def test_check_and_replay_tell_reused_ids_from_redeliveries(run_monitor, capsys):
    days = ["2026-01-01", "2026-01-01", "2026-01-01", "2026-01-03", "2026-03-01"]
    write_csv("p.csv", "id ts score shop", [("a", day, 0.9, "x") for day in days])
    assert main(["check", "p.csv"]) == 1
    output = capsys.readouterr().out
    assert "2 of 5 sampled predictions are redeliveries" in output
    assert "1 of 5 sampled predictions reuse an id within the retention, such as 'a'" in output
    output = run_monitor("replay", "p.csv")
    assert "2 redeliveries" in output
    assert "1 predictions not counted, because they reuse an id" in output
    assert read_cells(run_monitor)[0] == 2
