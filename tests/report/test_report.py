"""The review's decision and sections, also with sparse data, and the Python API."""

import html
import re
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest

from monitor.api import MonitorError, what_if_counts
from monitor.demo.traffic import (
    LabelOutage,
    ScheduledChange,
    SimulatedVersion,
    SimulationConfig,
    TrafficGenerator,
)
from monitor.domain.records import Batch
from monitor.util.times import DAY, MICROS_PER_SECOND, WEEK
from monitor.verdict.score_table import EarlyWarning
from monitor.verdict.status import describe_status
from tests.query.projects import (
    COST,
    MONDAY,
    Project,
    build_batch,
    build_class_columns,
    generate_times,
)


def simulate_four_weeks(directory, settings="", **events):
    simulation = SimulationConfig(daily_volume=2_500, prevalence=0.08, horizon=2 * DAY, **events)
    return Project.from_simulation(directory, simulation, days=28, settings=settings)


def extract_text(page):
    return " ".join(
        html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]+>", " ", page, flags=re.S)).split()
    )


@pytest.mark.parametrize(
    ("events", "settings", "decision"),
    [
        ({}, "", "Leave it"),
        ({"changes": (ScheduledChange(22 * DAY, prevalence=3),)}, COST, "Move the threshold"),
        ({"outages": (LabelOutage(25 * DAY),)}, "", "Restore the labels"),
    ],
)
def test_decision_matches_scenario(tmp_path, events, settings, decision):
    project = simulate_four_weeks(tmp_path, settings, **events)
    markdown = project.run_text("report")
    title, _, conclusion, *_ = markdown.splitlines()
    assert title == f"**fraud, 2026-W13: {decision}**"
    for alert in project.run_json("alerts", "--open"):
        assert alert["summary"] in conclusion
    assert re.search(r"\d", conclusion)


def test_degradation_recommends_retraining_only_from_its_week(tmp_path):
    # Without daily noise, the true recall of the earlier week is that of the baseline.
    changes = (ScheduledChange(23 * DAY, recall=-0.3),)
    project = simulate_four_weeks(tmp_path, changes=changes, daily_noise_scale=0)
    assert "2026-W13: Retrain" in project.run_text("report")
    earlier = project.run_text("report", "--week", "2026-W12")
    assert "2026-W12: Leave it" in earlier and "- Now, model degraded: Recall fell" in earlier


@pytest.mark.parametrize("changes", [(), (ScheduledChange(23 * DAY, recall=-0.3),)])
def test_implied_prevalence_is_hidden_while_degraded(tmp_path, monkeypatch, changes):
    project = simulate_four_weeks(tmp_path, changes=changes)
    warning = EarlyWarning(prevalence=0.024, misfit=1, fits=True)
    monkeypatch.setattr(
        "monitor.query.status.describe_status",
        lambda *arguments: replace(describe_status(*arguments), early_warning=warning),
    )
    page = project.render_status_page()
    assert ("put prevalence at 2.4%" in page) == (not changes)


def test_positive_only_labels_recommend_unlabelled_policy(tmp_path):
    times = [MONDAY] * 4 + [MONDAY + 3 * WEEK]
    project = Project.from_columns(
        tmp_path, 'horizon = "7d"', at=times, predicted=[1, 1, 0, 0, 0], actual=[1, 0, 1, -1, -1]
    )
    page = extract_text(project.render_page("--week", "2026-W10"))
    assert "Say what silence means" in page
    assert 'unlabelled = "negative"' in page


def test_page_values_match_commands(degraded_project):
    page = degraded_project.render_page()
    (week,) = degraded_project.run_json("matrix", "--from", "2026-03-30", "--version", "v1")
    assert f"positives caught {week['estimate']['recall']:.1%}" in extract_text(page)
    assert "got worse" in page
    assert "The challenger, v2, is better than v1" in page
    assert len(page.encode()) < 1_000_000


def test_late_label_appears_as_revision(tmp_path):
    project = Project(tmp_path, '[models.m]\nhorizon = "30d"\n')
    batch = build_batch(project.model, at=MONDAY + 6 * DAY, **build_class_columns(6, 2, 4, 8))
    is_late = pl.col("id").is_in(["8", "9", "10"])  # three of the four misses
    labels = batch.labels.with_columns(
        pl.col("ts") + is_late.cast(pl.Int64) * 10 * DAY * MICROS_PER_SECOND
    )
    today = build_batch(project.model, [-1], MONDAY + 17 * DAY, id="today", predicted=0)
    page = extract_text(
        project.load(Batch.concat([Batch(batch.predictions, labels), today])).render_page(
            "--week", "2026-W10"
        )
    )
    assert "2 Mar 1 1 4 4 85.7% → 60.0%" in page


def test_default_week_is_last_full_week(tmp_path):
    project = Project.from_columns(
        tmp_path, at=generate_times(400, 9), **build_class_columns(100, 100, 100, 100)
    )
    assert "2026-W10" in project.run_text("report")
    in_progress = project.run_text("report", "--week", "2026-W11")
    assert "9 Mar 00:00 to 10 Mar 2026" in in_progress
    current_count, previous_count = re.search(
        r"Predictions: \*\*(\d+)\*\*, week before (\d+)", in_progress
    ).groups()
    assert abs(int(current_count) - int(previous_count)) <= 2


@pytest.mark.parametrize(
    ("columns", "week", "expected_text"),
    [
        (
            build_class_columns(5, 5, 5, 5),
            "2026-W20",
            "There are no predictions in 11 May to 17 May 2026",
        ),
        (build_class_columns(5, 5, 5, 5), "2026-W10", "No prediction has a score"),
        ({"score": [0.1, 0.9], "actual": [0, 0]}, "2026-W10", "only one class occurred"),
        ({"score": [0.9], "actual": [1]}, "2026-W10", "Only one class is known"),
        ({"score": [0.1, 0.9], "actual": [-1, -1]}, "2026-W10", "Wait for labels"),
        ({"score": [0.5, 0.5], "actual": [0, 1]}, "2026-W10", "Too little to tell"),
        ({"score": [-1e9, 1e9], "actual": [0, 1]}, "2026-W10", "Too little to tell"),
    ],
)
def test_page_explains_missing_data(tmp_path, columns, week, expected_text):
    page = extract_text(Project.from_columns(tmp_path, COST, **columns).render_page("--week", week))
    assert expected_text in page
    assert not re.search(r"\b(nan|None)\b", page)


@pytest.mark.parametrize("name", ["review.pdf", "review.DOCX", "review.json"])
def test_other_formats_are_refused(degraded_project, name):
    result = degraded_project.run("report", "--output", degraded_project.directory / name)
    assert result.exit_code == 1 and "a review is .html or .md" in result.stderr
    assert not (degraded_project.directory / name).exists()


def test_unwritable_output_path_is_an_error(degraded_project):
    result = degraded_project.run(
        "report", "--output", degraded_project.directory / "missing" / "review.html"
    )
    assert (result.exit_code, "cannot write" in result.stderr) == (1, True)


def test_api_frames_match_command_json(degraded_project):
    with degraded_project.open_api() as monitor:
        weeks = monitor.matrix(date(2026, 3, 9), by="week", split="version")
        records = degraded_project.run_json(
            "matrix", "--from", "2026-03-09", "--by", "week", "--split", "version"
        )
        assert weeks["start"][0] == datetime.fromtimestamp(MONDAY + WEEK, UTC)
        assert weeks["estimate_recall"].to_list() == [row["estimate"]["recall"] for row in records]
        for frame, command, column in (
            (monitor.thresholds(), "thresholds", "cost"),
            (monitor.segments(), "segments", "own_change"),
            (monitor.what_if(), "what-if", "precision"),
            (monitor.compare(), "compare", "p_value"),
        ):
            assert frame[column].to_list() == pytest.approx(
                [row[column] for row in degraded_project.run_json(command)]
            )
        assert monitor.alerts().height == len(degraded_project.run_json("alerts"))
        amounts = monitor.mistakes(limit=5)["amount"].to_list()
        assert (len(amounts), amounts) == (5, sorted(amounts, reverse=True))
        with pytest.raises(MonitorError, match="not a time"):
            monitor.matrix("yesterday")
    assert what_if_counts(70, 90, 30, 9810, 0.1)["precision"].round(2).to_list() == [0.44, 0.9]


def test_documented_api_example_runs(degraded_project, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(degraded_project.directory)
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], {})
    assert "estimate_recall" in capsys.readouterr().out


def test_api_reads_counts_added_between_calls(tmp_path):
    project = Project.from_columns(tmp_path, **build_class_columns(1, 1, 1, 1))
    with project.open_api() as monitor:
        assert monitor.what_if()["tp"][0] == 1
        project.load(build_batch(project.model, [1], id="later", predicted=1))
        assert monitor.what_if()["tp"][0] == 2


def test_every_section_is_available_on_both_databases(tmp_path, database_url):
    versions = SimulatedVersion("v1"), SimulatedVersion("v2", start=2 * DAY, shadow=True)
    simulation = SimulationConfig(
        daily_volume=500, horizon=DAY, versions=versions, segments={"shop": ("a", "b")}
    )
    project = Project(tmp_path, simulation.build_config_text(COST), database_url)
    page = project.load(TrafficGenerator(simulation).generate_until(9 * DAY).batch).render_page(
        "--week", "2026-W11"
    )
    assert re.findall(r'class="absent">(.*)', page) == []
