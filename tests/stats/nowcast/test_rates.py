"""The smoother and its inputs, against statsmodels and known parameters."""

import numpy as np
import pytest
from scipy.special import expit, logit
from statsmodels.tsa.statespace.structural import UnobservedComponents

from monitor.stats.nowcast import jumps
from monitor.stats.nowcast.seasonality import fit_seasonality
from monitor.stats.nowcast.smoother import BlockCounts, shift_cdf, smooth_rates
from monitor.stats.nowcast.volatility import Volatility, fit_volatility

EXPOSURE, WALK, NOISE = 4_000.0, 0.02**2, 0.01**2


def smooth_series(counts):
    """Return the smoothed log rates of a fully labelled cell, beside one that is constant."""
    cells = np.array([[np.full(len(counts), 1e9)], [counts]])
    exposure, ones = np.array([1e9, EXPOSURE])[:, None, None] + 0 * cells, np.ones_like(cells)
    blocks = BlockCounts(
        cells, 0 * cells[0], exposure, ones[..., :1], ones, ones[..., 0], ones[0, 0]
    )
    volatility = Volatility(*np.array([[0, WALK], [0, NOISE], [0, 0]])[..., None, None])
    log_rates = smooth_rates(blocks, 0 * ones, volatility, np.zeros((cells.size,) * 2)).log_rates
    return log_rates[1, 0] - log_rates[0, 0]


def test_smoother_without_jumps_matches_the_kalman_smoother(monkeypatch):
    monkeypatch.setattr(jumps, "INITIAL_VARIANCE", 0.0)
    rng = np.random.default_rng(0)
    counts = rng.poisson(EXPOSURE * np.exp(rng.normal(0, 0.02, 15).cumsum())).astype(float)
    observed, sampling = np.log(counts / EXPOSURE), 1 / counts.mean()
    level = UnobservedComponents(observed, "llevel").smooth([NOISE + sampling, WALK]).level.smoothed
    expected = level + (observed - level) * NOISE / (NOISE + sampling)
    assert smooth_series(counts) == pytest.approx(expected, abs=1e-3)


def test_heavy_tails_keep_a_step_sharp():
    factors = np.repeat([1, 2.5], [10, 3])
    assert np.exp(smooth_series(EXPOSURE * factors)) == pytest.approx(factors, rel=0.01)


def test_cdf_is_shifted_on_the_logit_scale():
    shifted = shift_cdf(np.array([0, 0.2, 1, 1.1]), np.full(4, 0.5))
    assert shifted == pytest.approx([0, expit(logit(0.2) + 0.5), 1, 1.1])


def test_volatility_recovers_common_and_own_variances():
    rng, shape = np.random.default_rng(0), (1, 2, 20_000)
    walk = (rng.normal(0, 0.1, shape[2]) + rng.normal(0, 0.06, shape)).cumsum(-1)
    series = (
        walk + rng.normal(0, 0.2, shape[2]) + rng.normal(0, 0.1, shape) + rng.normal(0, 0.15, shape)
    )
    fitted = fit_volatility(series, np.full(shape, 0.15**2), np.ones(shape, dtype=bool))
    assert fitted.walk[0] == pytest.approx(0.1**2 + 0.06**2 * np.eye(2), rel=0.15)
    assert fitted.noise[0] == pytest.approx(0.2**2 + 0.1**2 * np.eye(2), rel=0.15)


def test_volatility_recovers_a_smooth_trend():
    slopes = np.random.default_rng(0).normal(0, 0.04, 200).repeat(200)
    series = np.tile(slopes.cumsum(), (1, 2, 1))
    fitted = fit_volatility(series, 0 * series, np.ones(series.shape, dtype=bool))
    assert fitted.slope[0] == pytest.approx(np.full((2, 2), slopes.var()), rel=0.15)


@pytest.mark.parametrize("strength", [0, 1])
def test_seasonality_is_recovered_and_not_invented(strength):
    hours = np.arange(1_000, 1_000 + 8 * 168)
    effect = (1 + 0.5 * strength * np.sin(2 * np.pi * hours / 24)) * np.where(
        hours % 168 < 48, 1 + strength, 1
    )
    counts = np.random.default_rng(0).poisson(20 * effect).astype(float)
    fitted = fit_seasonality(counts[None], np.ones((1, len(hours))), hours, np.ones(1))[
        0, hours % 168
    ]
    assert fitted == pytest.approx(effect / effect.mean(), rel=0.15 if strength else 0.02)
