"""`monitor matrix`, on small inputs with known results and on delayed labels."""

import numpy as np
import polars as pl
import pytest

from monitor.util.formatting import UNDEFINED
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND
from tests.query.projects import COST, MONDAY, Project, build_class_columns


def get_cells(row):
    return [row[name] for name in ("tp", "fp", "fn", "tn")]


def test_json_record_has_counts_rates_and_cost(tmp_path, database_url):
    project = Project.from_columns(
        tmp_path, COST, database_url, amount=10.0, **build_class_columns(70, 90, 30, 9810)
    )
    (row,) = project.run_json("matrix")
    assert (row["start"], row["end"]) == ("2026-03-02T00:00:00Z", "2026-03-02T01:00:00Z")
    assert (row["classes"], row["matrix"]) == (["0", "1"], [[9810, 90], [30, 70]])
    assert all(type(cell) is int for cell in [*get_cells(row), row["predictions"]])
    assert (row["precision"], row["recall"], row["settled"]) == (0.4375, 0.7, False)
    assert row["estimate"]["matrix"] == row["matrix"]
    assert row["cost"] == 70 * 2 + 90 * 8 + 30 * (15 + 10)


def test_printed_matrix_labels_axes_in_both_orientations(tmp_path):
    project = Project.from_columns(
        tmp_path, 'classes = ["ham", "spam"]', **build_class_columns(7, 9, 3, 81)
    )

    def get_lines(*options):
        return [
            " ".join(line.split()) for line in project.run_text("matrix", *options).splitlines()
        ]

    default_lines = set(get_lines())
    assert {
        "Positive class: spam",
        "predicted ham predicted spam",
        "actual spam 3 7",
    } <= default_lines
    assert "recall 70.0%* 39.7% to 89.2%" in default_lines
    assert {"actual ham actual spam", "predicted spam 9 7"} <= set(get_lines("--rows", "predicted"))
    assert "actual spam 30.0% 70.0%" in get_lines("--normalise", "actual")
    assert "F2 62.5%" in get_lines("--beta", "2")


def test_periods_align_to_calendar_and_omit_empty_ones(tmp_path):
    days = np.array([-2, -1, 0, 70])
    project = Project.from_columns(
        tmp_path, at=MONDAY + days * DAY, **build_class_columns(4, 0, 0, 0)
    )

    def get_periods(*options):
        return [
            (row["start"][5:10], row["end"][5:10], row["tp"])
            for row in project.run_json("matrix", *options)
        ]

    assert get_periods("--by", "week") == [
        ("02-23", "03-02", 2),
        ("03-02", "03-09", 1),
        ("05-11", "05-18", 1),
    ]
    assert get_periods("--by", "month", "--from", "2026-03-02") == [
        ("03-02", "04-01", 1),
        ("05-01", "06-01", 1),
    ]
    assert get_periods("--from", "2030-01-01") == []


def test_unaligned_period_is_widened_with_a_note(tmp_path):
    times = MONDAY + HOUR * np.repeat([9, 10, 11], 7)
    project = Project.from_columns(
        tmp_path,
        'segments = ["model"]',
        at=times,
        segment_0="a",
        **build_class_columns(21, 0, 0, 0),
    )
    options = "matrix", "--from", "2026-03-02T10:30", "--to", "2026-03-02T10:45"
    assert "widened" in project.run(*options).stderr
    (row,) = project.run_json(*options)
    assert (row["start"][11:16], row["end"][11:16], row["tp"]) == ("10:00", "11:00", 7)
    (row,) = project.run_json(*options, "--split", "model")
    assert (row["model"], row["segment_model"], row["end"], row["tp"]) == (
        "m",
        "a",
        "2026-03-03T00:00:00Z",
        21,
    )
    assert "kept by day" in project.run("matrix", "--split", "model", "--by", "hour").stderr
    assert "only by version, model" in project.run("matrix", "--split", "city").stderr
    assert (
        "before its end"
        in project.run("matrix", "--from", "2026-03-03", "--to", "2026-03-02").stderr
    )


@pytest.mark.parametrize(
    ("policies", "expected", "unlabelled"),
    [
        ("", [1, 0, 0, 0], 3.3),
        ('unlabelled = "negative"', [1, 0.1, 0, 2.2], 1),
        ('unlabelled = "negative"\nunlabelled_flagged = "unknown"', [1, 0, 0, 2.2], 1.1),
    ],
)
def test_unlabelled_items_settle_by_policy_of_predicted_class(
    tmp_path, policies, expected, unlabelled
):
    project = Project.from_columns(
        tmp_path,
        f'horizon = "7d"\n{policies}',
        at=MONDAY + np.array([0, 0, 0, 0, 10]) * DAY,
        predicted=[1, 1, 0, 0, 0],
        actual=[1, -1, -1, -1, -1],
        weight=[1, 0.1, 0.1, 2.1, 1],
    )
    (row,) = project.run_json("matrix")
    assert (get_cells(row), row["unlabelled"]) == (expected, unlabelled)


def test_rates_from_one_sided_labels_are_not_final(tmp_path):
    project = Project.from_columns(tmp_path, predicted=[1, 1, 0], actual=[1, -1, -1])
    (row,) = project.run_json("matrix")
    assert (row["precision"], row["estimate"], row["basis"]) == (1, None, "incomplete")
    assert row["estimate_note"]
    assert "not final" in project.run_text("matrix").lower()
    assert "not final" in project.run_text("matrix", "--by", "day")


@pytest.mark.parametrize("settings", ["", 'unlabelled = "negative"'])
def test_rate_that_depends_on_unsettled_items_is_undefined(tmp_path, settings):
    project = Project.from_columns(
        tmp_path, settings, predicted=[1, 1, 1, 1, 0, 0, 0], actual=[1, 1, 1, 0, 1, -1, -1]
    )
    assert project.run_json("matrix")[0]["fpr"] == 1
    row = " ".join(project.run_text("matrix", "--by", "week").split())
    assert f"*75.0% *75.0% {UNDEFINED} {UNDEFINED} not final" in row
    assert "100.0%" not in project.run_text("matrix", "--normalise", "actual")


def test_estimate_is_printed_first_and_matches_truth(degraded_project):
    options = "matrix", "--from", "2026-04-03", "--version", "v1"
    (row,) = degraded_project.run_json(*options)
    truth = degraded_project.truth.filter(
        pl.col("ts") >= (MONDAY + 32 * DAY) * MICROS_PER_SECOND, version="v1"
    )
    assert row["fpr"] > 0.9  # no unflagged item has been cleared yet
    assert row["estimate"]["fpr"] == pytest.approx(
        truth.filter(actual=0)["predicted"].mean(), abs=0.001
    )
    assert row["estimate"]["recall"] == pytest.approx(
        truth.filter(actual=1)["predicted"].mean(), abs=0.04
    )
    text = degraded_project.run_text(*options)
    assert text.index("Estimated") < text.index("known so far")


def test_multiclass_output_has_per_class_rates(tmp_path):
    settings = 'classes = ["a", "b", "c"]'
    project = Project.from_columns(
        tmp_path, settings, predicted=[0, 0, 2, 2, 0, 0], actual=[2, 0, 2, 1, 0, 2]
    )
    (row,) = project.run_json("matrix")
    assert row["matrix"] == [[2, 0, 0], [0, 0, 1], [2, 0, 1]]
    assert (row["accuracy"], row["per_class"]["b"]["precision"]) == (0.5, None)
    text = project.run_text("matrix")
    assert text.index("c taken for a") < text.index("b taken for c")
