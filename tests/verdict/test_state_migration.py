"""The evaluator state and the open alerts of database format 0002 stay in force."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from monitor.demo.traffic import ScheduledChange
from monitor.domain.alerts import Alert
from monitor.util.times import DAY, HOUR
from tests.verdict.simulation import SimulationRun, build_simulation

MIGRATION = runpy.run_path(
    str(Path(__file__).parents[2] / "migrations/versions/0006_verdict_state.py")
)
MATRIX = [[0.9117, 0.0083], [0.024, 0.056]]


def build_old_state(run, **fields):
    """Return the stored form of a baseline whose hours have all left the history."""
    first, noise = run.simulation.start // HOUR - 200 * 24, [[0.0] * 2, [0.003] * 2, [0.0] * 2]
    normal = [np.log([0.0083 / 0.9117, 0.024 / 0.056]).tolist(), [0.002] * 2, noise]
    baseline = {"source": "learned", "start": first, "end": first + 672, "days": 28}
    baseline |= {"mix_from": first, "matrix": MATRIX, "traffic": None}
    baseline |= dict.fromkeys(("errors", "anchor", "classes", "decisions"), normal)
    state = {"first": first, "learned_at": run.now // HOUR, "baseline": baseline}
    return state | {"settings": run.evaluator.state.settings} | fields


@pytest.mark.parametrize(("end", "is_open"), [(float("inf"), True), (7 * DAY, False)])
def test_open_degradation_neither_fires_again_nor_loses_its_baseline(end, is_open):
    run = SimulationRun(build_simulation(changes=(ScheduledChange(0, end, fpr=4),)), 12)
    onset = run.simulation.start - 150 * DAY
    watch = {"measure": "errors", "rate": 0, "level": 1.2, "ceilings": [1.6, 0.0], "rival": False}
    figures = MIGRATION["convert_figures"]("model_degraded", "", {"watch": watch}, MATRIX)
    alert = Alert("fraud", "model_degraded", onset + DAY, onset, "FPR rose.", figures=figures)
    run.now, run.stored = run.now + 5 * DAY, {alert.identity: alert}
    run.restart(run.counts, json.dumps(MIGRATION["convert_state"](build_old_state(run))))

    (alert,) = run.evaluate_until().alerts
    assert (alert.ended_at is None) == is_open
    assert alert.summary.startswith("FPR rose. ")
    assert run.evaluator.get_status().baseline["fpr"].value == pytest.approx(0.009, rel=0.2)


def test_accepted_baseline_keeps_its_start():
    run = SimulationRun(build_simulation(changes=(ScheduledChange(10 * DAY, fpr=4),)), 20)
    accepted_hour = (run.simulation.start + 10 * DAY) // HOUR
    run.now += 18 * DAY
    old = build_old_state(run, since={"rates": accepted_hour, "mix": accepted_hour})
    old["baseline"]["anchor"] = None
    run.restart(run.counts, json.dumps(MIGRATION["convert_state"](old)))
    status = run.evaluate_until().evaluator.get_status()
    assert (run.alerts, status.baseline_period[0]) == ([], accepted_hour * HOUR)
    assert status.baseline["fpr"].value == pytest.approx(0.036, rel=0.15)
