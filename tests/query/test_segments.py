"""`monitor segments`: rate effects and mix effects."""

import numpy as np
import pytest

from monitor.util.times import WEEK
from tests.query.projects import MONDAY, Project, build_class_columns, generate_times


def create_two_week_project(directory, before, after):
    """`before` and `after` map each segment value to its (TP, FP, FN, TN) in that week."""
    parts = [
        build_class_columns(*cells)
        | {"segment_0": [value] * sum(cells), "at": generate_times(sum(cells), 7, start)}
        for start, week in ((MONDAY, before), (MONDAY + WEEK, after))
        for value, cells in week.items()
    ]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Project.from_columns(directory, 'segments = ["shop"]', **columns)


BEFORE = {"easy": (450, 20, 50, 2000), "hard": (50, 4, 50, 400), "plain": (160, 8, 40, 800)}


def test_traffic_shift_to_low_recall_segment_has_no_rate_effect(tmp_path):
    rows = create_two_week_project(
        tmp_path, BEFORE, BEFORE | {"hard": (400, 32, 400, 3200)}
    ).run_json("segments")
    assert (rows[0]["value"], rows[0]["rate"], rows[0]["finding"]) == (
        "hard",
        "recall",
        "traffic moved",
    )
    assert [row["own_change"] for row in rows] == [0, 0, 0]
    assert sum(row["traffic_change"] for row in rows) == pytest.approx(1010 / 1500 - 660 / 800)


def test_degraded_segment_ranks_first_and_effects_sum_to_change(tmp_path):
    after = {"easy": BEFORE["easy"], "plain": (60, 8, 140, 800), "new": (8, 0, 2, 40)}
    rows = create_two_week_project(tmp_path, BEFORE, after).run_json("segments")
    findings = {row["value"]: row["finding"] for row in rows}
    assert rows[0]["value"] == "plain"
    assert findings == {"plain": "got worse", "easy": "", "hard": "gone", "new": "new"}
    total = sum(row["own_change"] + row["traffic_change"] for row in rows)
    assert total == pytest.approx(518 / 710 - 660 / 800)


def test_degraded_segment_is_detected_with_delayed_labels(degraded_project):
    worst, *others = degraded_project.run_json("segments")
    assert (worst["value"], worst["finding"], worst["basis"]) == ("DE", "got worse", "estimated")
    assert "got worse" not in [row["finding"] for row in others]
    assert "v2 ran in shadow" in degraded_project.run("segments").stderr
