"""Thresholds, cost and what-if, checked against item-level calculations."""

import json

import numpy as np
import polars as pl
import pytest

from monitor.cli import main
from monitor.demo.traffic import REGIMES, SimulationConfig
from monitor.util.times import DAY, MICROS_PER_SECOND
from tests.query.projects import COST, MONDAY, Project, build_class_columns, generate_times

RNG = np.random.default_rng(1)
SCORES = RNG.beta(0.5, 3, 5000)
ACTUAL = RNG.random(5000) < SCORES
AMOUNTS = RNG.integers(1, 80, 5000)


def get_cells(row):
    return [row[name] for name in ("tp", "fp", "fn", "tn")]


def count_expected_cells(flagged, actual=ACTUAL):
    return [
        int((flag_mask & class_mask).sum())
        for flag_mask in (flagged, ~flagged)
        for class_mask in (actual, ~actual)
    ]


def compute_expected_cost(threshold):
    flagged = threshold <= SCORES
    tp, fp, fn, _ = count_expected_cells(flagged)
    return 2 * tp + 8 * fp + 15 * fn + AMOUNTS[ACTUAL & ~flagged].sum()


def index_by_role(rows):
    return {row["role"]: row for row in rows}


@pytest.fixture(scope="module")
def scored_project(tmp_path_factory):
    columns = {
        "score": SCORES,
        "actual": ACTUAL * 1,
        "amount": AMOUNTS,
        "at": generate_times(5000, 2),
    }
    return Project.from_columns(
        tmp_path_factory.mktemp("scored_project"), f"threshold = 0.537\n{COST}", **columns
    )


def test_cells_are_exact_at_live_threshold_and_bin_edges(scored_project):
    rows = index_by_role(scored_project.run_json("thresholds", "--at", 0.537, 0.3, 0.3071))
    assert (
        get_cells(rows["live"])
        == get_cells(rows["at 0.537"])
        == count_expected_cells(SCORES >= 0.537)
    )
    assert get_cells(rows["at 0.3"]) == count_expected_cells(SCORES >= 0.3)
    assert rows["nearest to 0.3071"]["threshold"] == 0.31
    assert "0.01 wide" in scored_project.run_text("thresholds")


def test_cheapest_threshold_minimises_cost(scored_project):
    cheapest = index_by_role(scored_project.run_json("thresholds"))["cheapest"]
    min_cost = min(compute_expected_cost(percent / 100) for percent in range(101))
    assert cheapest["cost"] == compute_expected_cost(cheapest["threshold"]) == min_cost
    assert cheapest["saving"] == compute_expected_cost(0.537) - min_cost


@pytest.mark.parametrize(
    ("option", "value", "is_feasible"),
    [
        ("--max-fpr", "5%", lambda tp, fp, fn, tn: fp <= 0.05 * (fp + tn)),
        ("--min-precision", "0.5", lambda tp, fp, fn, tn: tp >= 0.5 * (tp + fp) > 0),
        ("--max-flags-per-day", "200", lambda tp, fp, fn, tn: tp + fp <= 400),
    ],
)
def test_best_threshold_respects_limit(scored_project, option, value, is_feasible):
    best = index_by_role(scored_project.run_json("thresholds", option, value))["best within limits"]
    allowed = [
        percent / 100
        for percent in range(101)
        if is_feasible(*count_expected_cells(percent / 100 <= SCORES))
    ]
    assert best["threshold"] == min(allowed, key=compute_expected_cost)


def test_calibrated_scores_match_positive_rates(scored_project):
    with scored_project.open_api() as monitor:
        groups, curve = monitor.calibration(), monitor.curve()
    assert groups["items"].sum() == 5000
    assert groups["positive_share"].to_list() == pytest.approx(
        groups["mean_score"].to_list(), abs=0.08
    )
    assert curve["recall"].gather([0, -1]).to_list() == [1, 0]


def test_threshold_is_inferred_from_decisions_on_0_to_1000_scale(tmp_path):
    scores = np.round(SCORES * 1000)
    project = Project.from_columns(
        tmp_path, score=scores, predicted=scores >= 400, actual=ACTUAL * 1
    )
    rows = index_by_role(project.run_json("thresholds", "--at", 650))
    assert (rows["live"]["threshold"], rows["live"]["calibration_error"]) == (400, None)
    assert get_cells(rows["at 650"]) == count_expected_cells(scores >= 650)
    assert "Calibration" in project.render_page()


@pytest.mark.parametrize("regime", ["audit", "daily_file"])
def test_cells_are_estimated_when_labels_are_missing(tmp_path, regime):
    simulation = SimulationConfig(
        daily_volume=8_000,
        prevalence=0.08,
        labelling=REGIMES[regime],
        horizon=6 * DAY,
        delay_factor=0.4,
    )
    project = Project.from_simulation(tmp_path, simulation, days=17, settings=COST)
    rows = index_by_role(project.run_json("thresholds", "--from", "2026-03-15", "--at", 0.2, 0.8))
    truth = project.truth.filter(pl.col("ts") >= (MONDAY + 13 * DAY) * MICROS_PER_SECOND)
    for threshold in (0.2, 0.8):
        row = rows[f"at {threshold}"]
        expected = count_expected_cells(
            truth["score"].to_numpy() >= threshold, truth["actual"].to_numpy() == 1
        )
        assert row["basis"] == "estimated"
        assert get_cells(row) == pytest.approx(expected, rel=0.2, abs=15)
    missed = truth.filter(actual=1, predicted=0)
    tp, fp, fn, _ = count_expected_cells(
        truth["predicted"].to_numpy() == 1, truth["actual"].to_numpy() == 1
    )
    assert rows["live"]["cost"] == pytest.approx(
        2 * tp + 8 * fp + 15 * fn + missed["amount"].sum(), rel=0.2
    )


def test_missing_scores_or_negative_labels_are_errors(tmp_path_factory):
    unscored = Project.from_columns(tmp_path_factory.mktemp("a"), **build_class_columns(1, 1, 1, 1))
    assert "no prediction has a score" in unscored.run("thresholds").stderr
    positive_only = Project.from_columns(
        tmp_path_factory.mktemp("b"), score=SCORES, actual=np.where(ACTUAL, 1, -1)
    )
    for command in ("thresholds", "what-if"):
        result = positive_only.run(command)
        assert (result.exit_code, "cannot be estimated" in result.stderr) == (1, True)


def test_what_if_with_supplied_counts_needs_no_database(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["what-if", "70", "90", "30", "9810", "--prevalence", "10%", "--json"]) == 0
    given, changed = json.loads(capsys.readouterr().out)
    assert (given["precision"], changed["fn"]) == (pytest.approx(0.4375), 300)
    assert changed["precision_low"] < changed["precision"] == pytest.approx(0.895, abs=0.001)
    assert main(["what-if", "70", "90", "30", "--prevalence", "10%"]) == 1
    assert main(["what-if", "0", "90", "0", "9810", "--prevalence", "10%"]) == 1
    assert not list(tmp_path.iterdir())


def test_what_if_applies_supplied_counts_to_live_traffic(tmp_path):
    project = Project.from_columns(
        tmp_path, COST, amount=10.0, **build_class_columns(60, 18, 40, 882)
    )
    _, supplied, live = project.run_json("what-if", 70, 90, 30, 9810)
    assert (supplied["prevalence"], supplied["fn"], live["fn"]) == (0.1, 30, 40)
    _, doubled = project.run_json("what-if", "--prevalence", "0.2")
    assert doubled["cost"] == pytest.approx(120 * 2 + 16 * 8 + 80 * 25)
