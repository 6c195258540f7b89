"""The daily scan for a change of label speed, which two detectors share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Ints
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.verdict.context import EvaluationContext
from monitor.verdict.findings import Figures
from monitor.verdict.label_speed import (
    SPEEDS,
    USUAL_SPEED_INDEX,
    CellGroup,
    SpeedTest,
    find_cell_groups,
)
from monitor.verdict.signals import ONSET_DEVIANCE, Onset

GAP_SHARE = 1 / 3  # labels that thin below this are a gap, not a delay
_ONSET_AGES = 24 * np.array([1, 2, 3, 4, 6, 9, 14])
_MIN_GAP_HOURS = 72  # in a shorter window, a batch that is a day late looks the same
_MIN_HISTORY_HOURS = 28 * 24  # for the delay model to know the weekly pattern
_SCREEN_Z = 2.5
_PLACEBO_COUNT = 4
_USUAL_MISFIT = 1.5  # that chance gives the mean of so few
_COARSE_SPEEDS = np.array([0, 0.2, 0.45, 0.7, 1.4, 2, 3])
_ONSET_CANDIDATES = 13  # between the neighbours of the best of _ONSET_AGES


class SpeedFinding(NamedTuple):
    group: CellGroup
    onset: Onset
    speed: float
    is_gap: bool  # half of the usual speed is ruled out as too fast
    excludes_gap: bool  # a gap fits clearly worse, whatever its onset
    evidence: Figures


def scan_speeds(context: EvaluationContext) -> list[SpeedFinding]:
    """Return the groups of cells whose speed has changed, the most significant first."""
    history_hours = context.hours[0] - (context.state.first_hour or 0)
    if not context.starts_at_midnight or history_hours < _MIN_HISTORY_HOURS:
        return []
    return context.get_cached("speeds", lambda: _scan_speeds(context))


def _scan_speeds(context: EvaluationContext) -> list[SpeedFinding]:
    hour, state = int(context.hours[0]), context.state
    first = max(
        [state.get_evidence_start("arrivals"), *(onset + 24 for onset in state.delay_onsets)]
    )
    onsets = hour - _ONSET_AGES[hour - first >= _ONSET_AGES]
    groups = find_cell_groups(context.reader) if onsets.size else []
    # While a shift awaits its diagnosis, the speed of its labels matters, and is fitted daily.
    findings, screen_z = [], 0 if context.find_open_alerts("unconfirmed") else _SCREEN_Z
    for group in groups:
        test = SpeedTest(context.reader, group, int(onsets[-1]), hour)
        if np.abs(test.compare_arrivals(onsets).z).max() > screen_z:
            critical_z = context.criteria.get_daily_critical_z(len(groups))
            findings.append(_fit_change(test, onsets, critical_z, context.criteria.isolation_z))
    return sorted(filter(None, findings), key=lambda finding: -abs(finding.evidence["z"]))


def _fit_change(
    test: SpeedTest, onsets: Ints, critical_z: float, isolation_z: float
) -> SpeedFinding | None:
    coarse = np.array([test.compute_deviance(int(onset), _COARSE_SPEEDS) for onset in onsets])
    if coarse.min() > -(critical_z**2) / 2:
        return None
    nearest, speed_index = divmod(int(coarse.argmin()), len(_COARSE_SPEEDS))
    latest = onsets[nearest - 1] if nearest else test.hour - 6
    earliest = onsets[min(nearest + 1, len(onsets) - 1)]
    candidates = np.linspace(earliest, latest, _ONSET_CANDIDATES).round().astype(np.int64)
    speeds = _COARSE_SPEEDS[speed_index] * np.array([0.85, 1, 1.18])
    fine = np.array([test.compute_deviance(int(onset), speeds).min() for onset in candidates])
    onset = int(candidates[fine.argmin()])
    squared_z = test.compute_squared_z(onset)
    if squared_z[USUAL_SPEED_INDEX] < critical_z**2:
        return None
    squared_z = squared_z / _measure_misfit(test, onset)
    if squared_z[USUAL_SPEED_INDEX] < critical_z**2:
        return None

    speed, step = float(SPEEDS[squared_z.argmin()]), int(candidates[1] - candidates[0])
    tempering = min(squared_z[USUAL_SPEED_INDEX] / -fine.min(), 1)
    inside = candidates[(fine - fine.min()) * tempering <= ONSET_DEVIANCE]
    arrivals = test.compare_arrivals(np.array([onset]))
    is_thin = (
        test.hour - onset >= _MIN_GAP_HOURS and arrivals.observed[0] < arrivals.expected[0] / 2
    )
    evidence = {
        "observed": float(arrivals.observed[0]),
        "expected": float(arrivals.expected[0]),
        "z": float(np.copysign(np.sqrt(squared_z[USUAL_SPEED_INDEX]), speed - 1)),
        "critical_z": critical_z,
        "hours": test.hour - onset,
    }
    return SpeedFinding(
        test.group,
        Onset(onset, int(inside[0]) - step, min(int(inside[-1]) + step, test.hour - 1)),
        speed,
        is_gap=bool(
            is_thin and speed < GAP_SHARE and squared_z[SPEEDS.searchsorted(0.5)] > isolation_z**2
        ),
        excludes_gap=bool(
            coarse[:, _COARSE_SPEEDS < GAP_SHARE].min() - fine.min() > isolation_z**2
        ),
        evidence=evidence,
    )


def _measure_misfit(test: SpeedTest, onset: int) -> float:
    """Return the mean squared z-score of the same test in earlier weeks, which should be 1 or less.

    It is larger where the delay model misfits, as when delays follow the season.
    """
    first_lag = -(-(test.hour - onset) // WEEK_HOURS)
    squares = []
    for lag in WEEK_HOURS * np.arange(first_lag, first_lag + _PLACEBO_COUNT):
        placebo = replace(test, first_onset=int(onset - lag), hour=int(test.hour - lag))
        squares.append(placebo.compute_squared_z(placebo.first_onset)[USUAL_SPEED_INDEX])
    return max(float(np.mean(squares)) / _USUAL_MISFIT, 1.0)
