"""The verdict's statistical functions, each against an oracle or a simulation of its null."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from statsmodels.genmod.families import NegativeBinomial

from monitor.config import Model
from monitor.config.verdict import VerdictSettings
from monitor.verdict.arrivals import STRETCH_HOURS, compute_minimums
from monitor.verdict.contrast import Contrast, compute_signed_root
from monitor.verdict.criteria import (
    HOURS_PER_YEAR,
    PAGE_SHARE,
    WINDOW_HOURS,
    Criteria,
    compute_critical_z,
    compute_crossing_rate,
)
from monitor.verdict.detectors.shadow import estimate_paired_errors
from monitor.verdict.error_fit import convert_test_set
from monitor.verdict.error_model import solve_correct_counts
from monitor.verdict.error_signal import shrink_ratio
from monitor.verdict.label_clock import accelerate
from monitor.verdict.label_model import hold_for_batches
from monitor.verdict.overdispersion import (
    DAILY_AUTOCORRELATION,
    compute_mean_variance,
    fit_overdispersion,
)
from monitor.verdict.score_evidence import fit_score_weights
from monitor.verdict.score_table import ScoreTable
from monitor.verdict.segment_table import shrink_cells
from monitor.verdict.signals import (
    CountBaseline,
    CountSignal,
    Windows,
    estimate_onset,
    fit_count_baseline,
)

MATRIX = np.array([[96_000.0, 1_000], [900, 2_100]])
BAND_EDGES = np.linspace(-6, 6, 25)


def build_count_signal(counts, mean):
    baseline = CountBaseline.assume(np.zeros(1))
    overdispersion = baseline.overdispersion._replace(daily_variance=np.zeros(1))
    baseline = baseline._replace(overdispersion=overdispersion)
    exposure = np.full((1, len(counts)), float(mean))
    return CountSignal.from_series(np.arange(len(counts)), counts[None], exposure, baseline)


def build_score_table(negative_count=97_000, positive_count=3_000):
    """Return the table and the [truth, side] matrix of normal margins, flagged from 0 on."""
    cells = np.array(
        [
            count * np.diff(stats.norm.cdf(BAND_EDGES, mean))
            for count, mean in ((negative_count, -2.3), (positive_count, 0.5))
        ]
    )
    is_flagged = BAND_EDGES[:-1] >= 0
    labels = cells[:, None] * np.array([~is_flagged, is_flagged])
    table = ScoreTable(np.arange(24.0), labels.sum(0), labels * np.array([0, 1])[:, None, None])
    return table, labels.sum(-1) / labels.sum(), cells


@pytest.mark.parametrize("observed", [0, 3, 20, 500])
def test_signed_root_equals_negative_binomial_deviance_residual(observed):
    expected = NegativeBinomial(alpha=0.05).resid_dev(np.array([observed]), np.array([12.0]))
    assert compute_signed_root(observed, 12, 0.05) == pytest.approx(expected[0], abs=1e-4)


def test_contrast_z_is_standard_normal_under_the_null():
    rng, size = np.random.default_rng(0), 40_000
    means = 30 * rng.gamma(1 / 0.02, 0.02, size)
    observed = 2 * rng.poisson(means / 2) + rng.normal(0, 4, size)
    z = Contrast(observed, np.full(size, 30.0), 2.0, 0.02, observed_variance=16.0).z
    assert (z.mean(), z.std()) == (pytest.approx(0, abs=0.08), pytest.approx(1, abs=0.03))
    assert (z > 2.5).mean() == pytest.approx(stats.norm.sf(2.5), rel=0.35)


def test_contrast_z_is_zero_at_the_observed_shift():
    contrast = Contrast(np.array([60.0]), np.array([20.0]), 1.0, 0.01)
    assert contrast.compute_z(np.log(3))[0] == pytest.approx(0, abs=1e-3)
    assert contrast.rescale(3).z[0] == pytest.approx(0, abs=1e-3)


def test_critical_z_inverts_the_crossing_rate():
    assert compute_crossing_rate(compute_critical_z(1e-5, 24, 672), 24, 672) == pytest.approx(1e-5)


@pytest.mark.parametrize("false_alarms_per_year", [20, 60])
def test_false_alarms_under_the_null_come_at_the_configured_rate(false_alarms_per_year):
    """One class's test, restarted after each alarm, on 12 years of Poisson counts.

    The bound is for every window length, and the scan has 33 of them, so it is not reached.
    """
    settings = VerdictSettings(false_alarms_per_year=false_alarms_per_year)
    criteria, year_count = Criteria.from_model(Model(verdict=settings)), 12
    counts = np.random.default_rng(1).poisson(40, year_count * HOURS_PER_YEAR).astype(float)
    signal, alarm_count, last_alarm = build_count_signal(counts, 40), 0, 0
    for hours in np.array_split(np.arange(WINDOW_HOURS[-1], len(counts)), 12 * year_count):
        windows = Windows.scan(hours)
        is_crossing = signal.compare(windows).z[0] > criteria.get_critical_z(windows.hour_count)
        for index in np.flatnonzero(is_crossing.any(1)):
            if windows.start[index, is_crossing[index]].max() >= last_alarm:
                alarm_count, last_alarm = alarm_count + 1, hours[index]
    allowed_count = year_count * false_alarms_per_year * PAGE_SHARE / 2
    assert allowed_count / 4 < alarm_count <= allowed_count


def test_mean_variance_equals_that_of_the_autocorrelation_matrix():
    lags = np.abs(np.subtract.outer(np.arange(9), np.arange(9)))
    assert compute_mean_variance(9) == pytest.approx((DAILY_AUTOCORRELATION**lags).mean())
    assert compute_mean_variance(0.25) == pytest.approx(1)


def test_overdispersion_separates_clusters_from_daily_variation():
    rng, hours, rho = np.random.default_rng(2), np.arange(400 * 24), DAILY_AUTOCORRELATION
    daily = 0.2 * lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=400))
    observed = 3.0 * rng.poisson(10 * np.exp(daily)[hours // 24])
    fit = fit_overdispersion(hours, observed[None], np.full((1, len(hours)), 30.0), np.ones(1))
    assert fit.dispersion[0] == pytest.approx(3, rel=0.1)
    assert fit.daily_variance[0] == pytest.approx(0.04, rel=0.3)


def test_count_baseline_recovers_the_weekly_profile():
    hours = np.arange(56 * 24)
    rates = 50 * (1 + 0.5 * np.sin(hours * np.pi / 12)) * np.where(hours // 24 % 7 < 5, 1, 0.6)
    baseline = fit_count_baseline(
        hours,
        np.random.default_rng(3).poisson(rates)[None].astype(float),
        np.ones((1, len(hours))),
        level_hours=hours >= 28 * 24,
        shape_hours=hours >= 0,
        min_dispersion=np.ones(1),
        previous=None,
    )
    assert baseline.predict(hours, 1.0)[0] == pytest.approx(rates, rel=0.1)


def test_onset_interval_covers_the_change_point():
    rng, hit_count = np.random.default_rng(4), 0
    for _ in range(200):
        counts = rng.poisson(np.where(np.arange(200) >= 150, 7, 4)).astype(float)
        onset = estimate_onset(build_count_signal(counts, 4), 0, 1, 0, 200, 60)
        hit_count += onset.earliest <= 150 <= onset.latest
        assert onset.latest - onset.earliest < 60
    assert hit_count >= 185


@pytest.mark.parametrize("factors", [(1, 1), (2.5, 0.6)])
def test_correct_counts_are_recovered_from_decisions_at_any_mix(factors):
    baseline, correct = convert_test_set(MATRIX, 0), np.array([5_000.0, 400])
    errors = (baseline.odds - np.eye(2)) * (np.array(factors) * correct)[:, None]
    decisions = correct + errors.sum(0)
    solved = solve_correct_counts(decisions[:, None], baseline, np.array(factors)[:, None])
    assert solved[:, 0] == pytest.approx(correct, rel=2e-3)


def test_shrunk_ratio_is_the_conjugate_normal_posterior():
    mean, variance = shrink_ratio(np.array(30.0), np.array(10.0), np.array(10.0), 1.0, 0.25)
    precision = 1 / 0.25 + 10**2 / 10
    assert (mean, variance) == pytest.approx(((4 + 3 * 10) / precision, 1 / precision))


def test_acceleration_applies_from_each_onset_on():
    ages = accelerate(np.array([30.0, 30, 4]), np.array([0, 15, 22]), [10, 20], [2.0, 0.25])
    assert ages == pytest.approx([10 + 20 + 5, 10 + 12.5, 2])


def test_held_cdf_matches_reports_that_wait_for_weekday_files():
    edges, phases = np.arange(0, 1_500, 12), np.arange(168)
    file_hours = np.array([hour for hour in range(6, 2_000, 24) if hour // 24 % 7 < 5])
    latest = file_hours[np.maximum(file_hours.searchsorted(phases[:, None] + edges) - 1, 0)]
    expected = stats.lognorm.cdf(latest - phases[:, None], 0.9, scale=240)
    intensity = np.zeros(168)
    intensity[file_hours[:5]] = [72, 24, 24, 24, 24]
    held = hold_for_batches(np.tile(expected.mean(0), (168, 1)), intensity, edges)
    assert held[:, 6:20] == pytest.approx(expected[:, 6:20], abs=0.01)


def test_minimums_skip_stretches_with_an_excluded_hour():
    series, selected = np.full((1, 400), 5.0), np.arange(400) != 100
    series[0, [100, 200]] = 0, 1
    expected = np.where(STRETCH_HOURS < 300, 5 * STRETCH_HOURS - 4, 0)
    assert compute_minimums(series, selected)[0] == pytest.approx(expected)


def test_error_rates_are_reread_at_a_lower_threshold():
    table, matrix, _ = build_score_table()
    offsets = table.compute_error_offsets(matrix, (BAND_EDGES[:-1, None] >= -0.5) * 1.0)[:, 0]
    before, after = (
        np.array([stats.norm.sf(threshold, -2.3), stats.norm.cdf(threshold, 0.5)])
        for threshold in (0, -0.5)
    )
    expected = np.log(after / (1 - after)) - np.log(before / (1 - before))
    assert offsets == pytest.approx(expected, abs=0.01)


def test_mixture_gives_the_prevalence_and_rejects_shifted_negatives():
    table, matrix, cells = build_score_table()
    shifted = np.roll(cells[0], 1) + cells[1]
    histograms = np.column_stack([cells[0] + 4 * cells[1], shifted]) / 10
    prevalence, misfit = table.fit_mixture(matrix, histograms)
    assert prevalence[0] == pytest.approx(12 / 109, rel=0.02)
    assert misfit[0] < 0.1 < 10 < misfit[1]


def test_score_weights_count_false_positives_and_no_true_ones():
    table, matrix, cells = build_score_table()
    weights = fit_score_weights(table, matrix, cells.sum(0)[:, None]).weights
    assert weights @ cells[0] == pytest.approx(cells[0, 12:].sum(), rel=0.01)
    assert weights @ cells[1] == pytest.approx(0, abs=5)


def test_small_segments_are_shrunk_and_a_large_different_one_is_not():
    rng = np.random.default_rng(5)
    small = rng.poisson(MATRIX / 1_000, (100, 2, 2)).astype(float)
    different = MATRIX / 10 * np.array([[1, 5], [1, 1]])
    shrunk = shrink_cells(np.concatenate([small, [MATRIX, different]]), np.ones((2, 2)))
    assert shrunk[:100, 1, 0].std() < small[:, 1, 0].std() / 4
    assert shrunk[-1, 0, 1] == pytest.approx(different[0, 1], rel=0.1)


def test_paired_errors_are_unbiased_when_labels_follow_the_incumbent():
    """Flags are all labelled, misses by a third, and true negatives never."""
    splits = np.array([[[0.98, 0.02], [0.3, 0.7]], [[0.9, 0.1], [0.25, 0.75]]])
    joint = MATRIX[..., None] * splits  # [class, incumbent, shadow]
    coverage = np.array([[0, 1], [1 / 3, 1]])[..., None]
    pairs = np.concatenate([joint.sum(0, keepdims=True), joint * coverage])[..., None]
    paired = estimate_paired_errors(pairs, convert_test_set(MATRIX, 0), 1.0)
    assert paired.incumbent[:, 0] == pytest.approx([1_000, 900], rel=0.01)
    assert paired.shadow[:, 0] == pytest.approx(
        [joint[0, :, 1].sum(), joint[1, :, 0].sum()], rel=0.01
    )
