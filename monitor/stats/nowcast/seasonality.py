"""How a cell's share of the traffic varies with the hour and weekday of the prediction."""

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints

_NOISE_MULTIPLE = 1.5  # effects are kept only as far as they exceed this multiple of their noise


def fit_seasonality(items: Floats, exposure: Floats, hours: Ints, dispersion: Floats) -> Floats:
    """Return [..., hour of the week]: an hour-of-day effect times a weekday effect.

    `items` and `exposure` are [..., hour], for consecutive `hours`. `dispersion` is [...].
    """
    padding = [(0, 0)] * (items.ndim - 1) + [(int(hours[0]) % 168, -int(hours[-1] + 1) % 168)]
    observed, expected = (
        np.pad(part / dispersion[..., None], padding).reshape(*items.shape[:-1], -1, 7, 24)
        for part in (items, exposure)
    )
    # Each week has its own level, so that a trend or a step is not taken for a weekday effect.
    week_totals = [part.sum((-2, -1), keepdims=True) for part in (observed, expected)]
    expected = expected * np.maximum(week_totals[0], 0) / np.maximum(week_totals[1], TINY)
    by_hour = _shrink_ratio(observed.sum(-2), expected.sum(-2))
    by_day = _shrink_ratio(observed.sum(-1), (expected * by_hour[..., None, None, :]).sum(-1))
    return (by_day[..., :, None] * by_hour[..., None, :]).reshape(*items.shape[:-1], 168)


def _shrink_ratio(observed: Floats, expected: Floats) -> Floats:
    """Return [..., level] from [..., week, level]: observed / expected, shrunk towards 1."""
    total = expected.sum(-2)
    ratio = (np.maximum(observed.sum(-2), 0) + 0.5) / (total + 0.5)
    residuals = ((observed - ratio[..., None, :] * expected) ** 2).sum((-2, -1))
    share_of_week = (expected**2).sum((-2, -1)) / np.maximum((total**2).sum(-1), TINY)
    freedom = np.maximum(total.sum(-1) * (1 - share_of_week), TINY)
    noise = np.maximum(residuals / freedom, 1) * np.maximum((total > 0).sum(-1) - 1, 1)
    chi_square = (total * (ratio - 1) ** 2).sum(-1)
    credibility = np.maximum(1 - _NOISE_MULTIPLE * noise / np.maximum(chi_square, TINY), 0)
    return np.asarray(1 + credibility[..., None] * (ratio - 1))
