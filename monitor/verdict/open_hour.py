"""Evaluates an hour that has not ended, on its decisions: nothing else is known so soon."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.stats.arrays import Floats
from monitor.util.times import HOUR
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import Criteria, is_material
from monitor.verdict.detectors.base import describe_test
from monitor.verdict.detectors.gross_fault import (
    GrossFaultDetector,
    build_gross_finding,
    compute_gross_z,
    get_usual_totals,
    has_gross_alert,
)
from monitor.verdict.detectors.unconfirmed import UnconfirmedShiftDetector
from monitor.verdict.findings import Finding, Tracking
from monitor.verdict.quotes import describe_decisions
from monitor.verdict.signals import Onset, Windows
from monitor.verdict.state import Baseline

_MINUTE_Z_MARGIN = 0.5  # on the critical z, for up to 60 looks at one hour


class OpenHour(NamedTuple):
    """The predictions of part of an hour, by the times at which it is evaluated."""

    times: list[int]  # epoch seconds, ascending, inside one hour
    decisions: Floats  # [predicted, time]: the predictions since the time before


def evaluate_open_hour(
    model: Model, baseline: Baseline, open_alerts: list[Alert], part: OpenHour, is_planned: bool
) -> tuple[str, Finding] | None:
    """Return the earliest finding, with the name of the detector that follows it from then on."""
    criteria, hour = Criteria.from_model(model), part.times[0] // HOUR
    counts, hours = part.decisions.cumsum(1), np.array([hour])
    usual = baseline.decisions.predict(hours, baseline.errors.matrix.sum(0)[:, None])
    expected = usual / usual.sum() * counts.sum(0)
    decisions = baseline.decisions.compare(
        counts[:, None], expected[:, None], Windows.between(hour, hour + 1)
    )
    critical_z = criteria.short_window_z + _MINUTE_Z_MARGIN
    if np.abs(decisions.shift).max() < criteria.gross_effect or has_gross_alert(open_alerts):
        return None

    totals = get_usual_totals(baseline, hours)
    elapsed = np.array(part.times) % HOUR / HOUR
    gross_z = compute_gross_z(baseline, decisions, None if totals is None else totals * elapsed)[
        :, 0
    ]
    daily_count = 24 * baseline.errors.hourly_total * np.minimum(usual, 1 - usual)[..., None]
    is_moved = (np.abs(decisions.z) > critical_z) & (
        np.abs(decisions.shift) > criteria.gross_effect
    )
    is_large = is_material(decisions.observed - decisions.expected, daily_count, np.array(1))
    is_moved &= is_large | (gross_z.max(0) > criteria.isolation_z)
    covering = (
        AlertKind.MODEL_DEGRADED,
        AlertKind.CLASS_MIX_SHIFT,
        AlertKind.SHIFT_UNCONFIRMED,
        AlertKind.THRESHOLD_CHANGE,
        AlertKind.SEGMENT_MIX_SHIFT,
    )
    is_moved &= not (is_planned or any(alert.kind in covering for alert in open_alerts))
    for index in np.flatnonzero((gross_z > critical_z).any(0) | is_moved.any((0, 1))).tolist():
        found: Contrast = decisions.select((slice(None), 0, index))
        time_seconds, onset = part.times[index], Onset(hour, hour - 1, hour)
        if gross_z[:, index].max() > critical_z:
            row, name = int(gross_z[:, index].argmax()), GrossFaultDetector.name
            finding = build_gross_finding(
                found, row, float(gross_z[row, index]), time_seconds, onset, criteria
            )
        else:
            row, name = int(is_moved[:, 0, index].argmax()), UnconfirmedShiftDetector.name
            evidence = describe_test(found.select(row), 1, critical_z) | {"signal": "decisions"}
            tracking = Tracking("decisions", row, float(found.shift[row]))
            finding = Finding(AlertKind.SHIFT_UNCONFIRMED, time_seconds, onset, tracking, evidence)
        row = model.positive_index if model.is_binary else row
        figures = {
            "decisions": describe_decisions(found, row),
            "rate": "flag_rate",
            "direction": int(np.sign(found.shift[row])),
        }
        figures |= {} if model.is_binary else {"class": model.class_names[row]}
        return name, replace(finding, figures=figures)
    return None
