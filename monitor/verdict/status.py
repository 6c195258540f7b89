"""Where a model stands, for /metrics, the status page and `monitor baseline`."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import SEVERITIES, Alert
from monitor.stats.arrays import Floats
from monitor.stats.rates import Cells, compute_rate, get_cells
from monitor.util.times import HOUR
from monitor.verdict.findings import get_rate_key
from monitor.verdict.power import MAX_DETECTABLE_SHIFT
from monitor.verdict.score_table import EarlyWarning
from monitor.verdict.state import Baseline, EvaluatorState
from monitor.verdict.text import status as text

STATES = (*SEVERITIES, "learning", "too_little_data", "healthy")
_LARGE_SHIFT = np.log(5)  # in the odds of an error; if four weeks cannot show it, data is lacking


class Band(NamedTuple):
    """A baseline rate, and the range in which a change in it does not matter."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Status:
    state: str  # one of STATES: the foremost open alert's kind, if there is one
    words: str
    # recall, fpr, precision, prevalence, flag_rate and misses (per prediction); with more
    # classes, "recall:CLASS" and "prevalence:CLASS". Empty while learning.
    baseline: dict[str, Band] = field(default_factory=dict)
    baseline_source: str = ""  # "learned", "pinned" or "test set"
    baseline_period: tuple[int, int] | None = None
    baseline_matrix: list[list[float]] | None = None  # shares of all predictions, rows actual
    early_warning: EarlyWarning | None = None
    # By error rate: the nearest value that would page within a week, or None if none would.
    detectable_in_week: dict[str, float | None] = field(default_factory=dict)


def describe_status(model: Model, state: EvaluatorState, alerts: list[Alert]) -> Status:
    """Return the status from the stored state and the open ones among `alerts`."""
    baseline = state.baseline
    if baseline is None:
        return Status("learning", text.describe_learning(model, state))
    if open_alerts := [alert for alert in alerts if alert.ended_at is None]:
        foremost = min(open_alerts, key=lambda alert: STATES.index(alert.kind))
        name, words = foremost.kind, foremost.summary
    elif state.fitted_at is None:
        name, words = "learning", text.REFITTING
    elif rate_keys := _list_undetectable_rates(model, baseline):
        name, words = "too_little_data", text.describe_too_little_data(rate_keys)
    else:
        name, words = "healthy", text.HEALTHY
    is_dated = baseline.source != "test set"
    return Status(
        name,
        words,
        _compute_bands(model, baseline.errors.matrix),
        baseline.source,
        (baseline.start * HOUR, baseline.end * HOUR) if is_dated else None,
        baseline.errors.matrix.tolist(),
        state.early_warning,
        _compute_detectable_rates(model, baseline),
    )


def _list_undetectable_rates(model: Model, baseline: Baseline) -> list[str]:
    """Errors so rare that five times as many would be under 3% of the smallest class are exempt."""
    if baseline.detectable_shifts is None:
        return []
    errors = baseline.errors
    wrong = errors.class_shares - errors.matrix.diagonal()
    limits = np.maximum(_LARGE_SHIFT, np.log1p(0.15 * errors.class_shares.min() / wrong))
    rows = np.flatnonzero(baseline.detectable_shifts[1] > np.minimum(limits, MAX_DETECTABLE_SHIFT))
    return [get_rate_key(model, row) for row in rows[::-1].tolist()]


def _compute_detectable_rates(model: Model, baseline: Baseline) -> dict[str, float | None]:
    rates: dict[str, float | None] = {}
    for row, shift in enumerate(
        () if baseline.detectable_shifts is None else baseline.detectable_shifts[0]
    ):
        key, odds = get_rate_key(model, row), float(baseline.errors.error_odds[row] * np.exp(shift))
        rate = (odds if key == "fpr" else 1) / (1 + odds)
        rates[key] = rate if shift <= MAX_DETECTABLE_SHIFT else None
    return rates


def _compute_bands(model: Model, matrix: Floats) -> dict[str, Band]:
    """Return each rate's range as the mix, or one class's errors, move by the smallest change."""
    factor = 1 + model.verdict.smallest_change
    bands: dict[str, Band] = {}
    for index in [model.positive_index] if model.is_binary else range(len(matrix)):
        tp, fp, fn, tn = get_cells(matrix, index)
        moved = [Cells(tp, fp, fn, tn)]
        for scale in (factor, 1 / factor):
            positives, negatives = (tp + fn) / (tp + fn * scale), (fp + tn) / (fp * scale + tn)
            moved += [
                Cells(tp * scale, fp, fn * scale, tn),
                Cells(tp * positives, fp, fn * scale * positives, tn),
                Cells(tp, fp * scale * negatives, fn, tn * negatives),
            ]
        names = ("recall", "fpr", "precision", "prevalence", "flag_rate")
        values = {name: [compute_rate(name, cells) for cells in moved] for name in names}
        values["misses"] = [cells.fn / cells.total for cells in moved]
        if not model.is_binary:
            suffix = model.class_names[index]
            values = {f"{name}:{suffix}": values[name] for name in ("recall", "prevalence")}
        bands |= {
            name: Band(float(rates[0]), float(min(rates)), float(max(rates)))
            for name, rates in values.items()
        }
    return bands
