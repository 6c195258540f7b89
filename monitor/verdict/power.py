"""What a model's labels will be able to show, and when."""

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.verdict.cohorts import MIN_VISIBILITY_RATIO, CohortReader
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MAX_WINDOW_HOURS, Criteria
from monitor.verdict.error_model import ErrorBaseline
from monitor.verdict.error_signal import compute_delay_variance, integrate_cdf
from monitor.verdict.signals import Windows

Z_POWER = 0.84  # a change counts as detectable if it would be detected 4 times in 5
_SHIFTS = np.log1p(np.geomspace(0.02, 100, 60))
MAX_DETECTABLE_SHIFT = float(_SHIFTS[-1])


def project_contrast(
    reader: CohortReader, baseline: ErrorBaseline, window_hours: Ints, growth: Floats | float = 1.0
) -> Contrast:
    """Return [class, window]: the error test that windows of these lengths give at flat rates.

    `growth` is [class]: each class's size relative to the baseline.
    """
    label_model, model = reader.label_model, reader.history.model
    exposure = integrate_cdf(reader, window_hours)
    exposure *= (label_model.coverage * (label_model.label_counts > 0))[..., None]

    sizes = label_model.class_shares * (reader.stratum_totals + TINY)
    shares = sizes / (sizes @ (reader.predicted[:, None] == reader.predicted))
    rates = baseline.matrix[:, reader.predicted] * shares * baseline.hourly_total
    rates = (rates * np.reshape(growth, (-1, 1)))[..., None]
    now = reader.fitted_at
    delay_variance = compute_delay_variance(reader, Windows.between(now - window_hours, now))[
        :, :, 0
    ]
    dispersion = baseline.overdispersion.dispersion[:, None]
    inferred_variance = np.zeros((len(rates), len(window_hours)))
    if model.is_binary:
        negative, positive = model.negative_index, model.positive_index
        is_inferred = exposure[negative] < MIN_VISIBILITY_RATIO * exposure[positive]
        is_inferred &= reader.is_flagged[:, None]
        confirmed = rates[positive] * exposure[positive] * is_inferred
        variance = dispersion[negative] * confirmed * (1 - exposure[positive] / window_hours)
        inferred_variance[negative] = (variance + confirmed**2 * delay_variance[positive]).sum(0)
        exposure[negative] = np.where(is_inferred, exposure[positive], exposure[negative])
    by_stratum = rates * exposure * reader.is_error[..., None]
    expected = by_stratum.sum(1) + TINY
    variance = baseline.overdispersion.get_relative_variance(window_hours / 2)
    variance += baseline.variance[:, None] + (by_stratum * delay_variance).sum(1) / expected
    variance += dispersion / ((rates * ~reader.is_error[..., None]).sum(1) * window_hours + TINY)
    return Contrast(expected, expected, dispersion, variance, inferred_variance)


def compute_detectable_shifts(
    reader: CohortReader, baseline: ErrorBaseline, criteria: Criteria
) -> Floats:
    """Return [(a week, four weeks), class]: the least detectable rise in the log odds of an error.

    A result above MAX_DETECTABLE_SHIFT means that no rise would be detected.
    """
    flat = project_contrast(reader, baseline, np.array([7 * 24, MAX_WINDOW_HOURS]))
    observed = flat.expected * np.exp(_SHIFTS)[:, None, None]
    z = Contrast(
        observed, flat.expected, flat.dispersion, flat.relative_variance, flat.observed_variance
    ).z
    is_detected = z >= criteria.critical_z + Z_POWER
    shifts = np.where(is_detected.any(0), _SHIFTS[is_detected.argmax(0)], _SHIFTS[-1] + 1)
    return np.asarray(np.maximum(shifts, criteria.min_effect).T)
