"""The drills' grading, and the counts that they evaluate."""

import pytest
from polars.testing import assert_frame_equal

from benchmarks import drills
from benchmarks.drill_scenarios import BASELINES, DEGRADED, MIX, SCENARIOS, THRESHOLD
from monitor.demo.traffic import TrafficGenerator
from monitor.domain.alerts import Alert
from monitor.join import count_history
from monitor.util.times import HOUR


@pytest.mark.parametrize(
    ("scenario", "hours_by_kind", "expected"),
    [
        ("steady", {}, "quiet"),
        ("steady", {DEGRADED: 5}, "PAGED"),
        ("mix x3", {"shift_unconfirmed": 2, MIX: 30}, "30"),
        ("mix x3", {"shift_unconfirmed": 2}, "MISSED"),
        ("mix x3", {MIX: -1}, "MISSED"),
        ("mix x3", {MIX: 30, THRESHOLD: 40}, "WRONG"),
        ("mix x3", {MIX: 30, DEGRADED: 40}, "PAGED"),
        ("mix x1.5", {}, "silent"),
        ("recall -20", {DEGRADED: -1}, "PAGED"),
        ("threshold lowered + recall -20", {THRESHOLD: 3}, "MISSED"),
        ("threshold lowered + recall -20", {THRESHOLD: 3, DEGRADED: 90}, "90"),
    ],
)
def test_alerts_are_graded_against_the_known_cause(scenario, hours_by_kind, expected):
    drill = drills.build_drill(scenario, "queue", 1, seed=0)
    onset = drill.simulation.start + drill.onset
    alerts = [
        Alert("fraud", kind, onset + hours * HOUR, onset, "")
        for kind, hours in hours_by_kind.items()
    ]
    grade = drills.grade_alerts(drill, alerts)
    assert drills.format_grade(grade, drill.scenario) == expected
    assert grade.is_correct != expected.isupper()


def test_every_scenario_changes_some_regime():
    for name, scenario in SCENARIOS.items():
        changed = (
            scenario.build_simulation(one, HOUR) not in (None, one) for one in BASELINES.values()
        )
        assert any(changed) == (name != "steady"), name


def test_partial_and_cached_counts_equal_those_of_the_whole_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(drills, "MAX_JOINED_ITEMS", 3_000)
    drill = drills.build_drill("mix x3", "reports", 0.01, seed=0)
    batch = TrafficGenerator(drill.simulation).generate_until(drill.end).batch
    expected = count_history(drill.simulation.build_model(), batch).aggregate()
    for _ in range(2):
        counts = drills.count_drill(drill, tmp_path)
        assert_frame_equal(counts.ages, expected.ages, check_row_order=False)
    assert len(list(tmp_path.iterdir())) == 1
