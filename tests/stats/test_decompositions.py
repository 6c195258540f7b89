"""Attribution, segment effects and prevalence scenarios, against closed forms and statsmodels."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import expit, logit
from statsmodels.stats.proportion import confint_proportions_2indep

from monitor.stats.attribution import CAUSES, Factors, attribute_change, attribute_factors
from monitor.stats.intervals import Z_95
from monitor.stats.segments import SegmentFinding, compute_z_score, decompose_change
from monitor.stats.what_if import Classifier
from tests.stats.periods import build_period, build_rows


def build_segments(**cells_by_value):
    return {value: build_period(build_rows(*cells)) for value, cells in cells_by_value.items()}


def test_single_factor_change_is_attributed_to_that_factor():
    before, after = np.array([[9810, 90], [30, 70]]), np.array([[8918.18182, 81.81818], [300, 700]])
    attribution = attribute_change(before, after, positive=1)
    expected = {"traffic": 0, "mix": 270, "recall": 0, "fpr": 0}
    assert attribution.misses.parts == pytest.approx(expected, abs=1e-3)
    assert attribution.precision_at_old_mix == pytest.approx(70 / 160)
    assert attribute_change(before, np.array([[5, 0], [0, 0]]), positive=1) is None


def test_attribution_equals_mean_marginal_effect_over_all_orders():
    old, new = (1000, 0.02, 0.8, 0.01), (1700, 0.05, 0.6, 0.03)

    def compute_metrics(traffic, prevalence, recall, fpr):
        precision = expit(logit(prevalence) + np.log(recall / fpr))
        return np.array([precision, traffic * prevalence * (1 - recall)])

    expected = np.zeros((4, 2))
    for order in permutations(range(4)):
        factors = list(old)
        for index in order:
            previous = compute_metrics(*factors)
            factors[index] = new[index]
            expected[index] += (compute_metrics(*factors) - previous) / 24
    attribution = attribute_factors(Factors(*old), Factors(*new))
    for change, column in zip((attribution.precision, attribution.misses), expected.T, strict=True):
        assert [change.parts[cause] for cause in CAUSES] == pytest.approx(column)


@pytest.mark.parametrize(("old_tp", "new_tp"), [(40, 25), (2, 9), (50, 47)])
def test_z_score_matches_newcombe_interval(old_tp, new_tp):
    before, after = (build_period(build_rows(tp, 1, 50 - tp, 99)) for tp in (old_tp, new_tp))
    low, high = confint_proportions_2indep(new_tp, 50, old_tp, 50, method="newcomb")
    change = (new_tp - old_tp) / 50
    margin = change - low if change > 0 else high - change
    assert compute_z_score(before, after, "recall") == pytest.approx(
        Z_95 * change / margin, rel=1e-5
    )


def test_segment_effects_equal_kitagawa_decomposition():
    before = build_segments(a=(720, 9, 80, 900), b=(100, 9, 100, 900))
    after = build_segments(a=(350, 9, 150, 900), b=(250, 9, 250, 900))
    changes = {change.value: change for change in decompose_change(before, after, "recall")}
    assert (changes["a"].rate_effect, changes["b"].rate_effect) == pytest.approx(
        (0.65 * (0.7 - 0.9), 0)
    )
    assert changes["a"].mix_effect + changes["b"].mix_effect == pytest.approx(
        -0.3 * 0.8 + 0.3 * 0.5
    )
    assert changes["a"].finding is SegmentFinding.DEGRADED


@pytest.mark.parametrize("prevalence", [0.001, 0.1, 0.9])
def test_scenario_follows_bayes_rule_with_log_ratio_interval(prevalence):
    scenario = Classifier.from_period(
        build_period(build_rows(700, 900, 300, 98_100))
    ).build_scenario(prevalence)
    bounds = confint_proportions_2indep(700, 1000, 900, 99_000, compare="ratio", method="log")
    assert scenario.precision == pytest.approx(expit(logit(prevalence) + np.log(0.7 * 110)))
    assert scenario.cells.fn == pytest.approx(100_000 * prevalence * 0.3)
    log_ratios = logit(scenario.precision_interval) - logit(prevalence)
    assert log_ratios == pytest.approx(np.log(bounds), abs=0.003)
