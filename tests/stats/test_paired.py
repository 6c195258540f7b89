"""Paired tests and intervals against statsmodels, scipy and simulation."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest, chi2, norm
from statsmodels.stats.contingency_tables import mcnemar

from monitor.config.load import parse_config
from monitor.stats.paired import Comparison
from monitor.stats.poisson_difference import WeightedCount, compute_interval
from monitor.stats.rates import get_cells
from monitor.stats.sums import CellSums, Sums

MODEL = parse_config("[models.m]\ncost = { fn = 20, fp = 1 }").models["m"]


def build_joint(positives, negatives):
    """Each class lists the items flagged by both, the champion only, the challenger only, none."""
    joint = np.zeros((2, 2, 2))
    for actual, counts in ((1, positives), (0, negatives)):
        joint[[1, 0, 1, 0], actual, [1, 1, 0, 0]] = counts
    return joint


def compare_counts(counts, item_weights=1.0):
    """Return the differences for fully labelled joint `counts` with the given item weights."""
    weight = counts * item_weights
    known = Sums(weight, weight * item_weights, *np.zeros((2, *weight.shape)))
    groups = CellSums(known, Sums(*np.zeros((4, 2, 2))))
    period = SimpleNamespace(
        model=MODEL, sums=groups, best=weight.sum(0), get_cells=lambda matrix: get_cells(matrix, 1)
    )
    return Comparison("old", "new", period, groups).differences


@pytest.mark.parametrize("item_weight", [1.0, 0.001, 250.0])
@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (1, 0), (5, 0), (0, 6), (9, 2), (300, 240)])
def test_p_values_equal_exact_mcnemar(lost, gained, item_weight):
    differences = compare_counts(build_joint((3, lost, gained, 1), (2, 1, 7, 90)), item_weight)
    for name, losses, gains in (
        ("recall", lost, gained),
        ("fpr", 1, 7),
        ("accuracy", lost + 7, gained + 1),
    ):
        expected = mcnemar([[0, losses], [gains, 0]], exact=True).pvalue
        assert differences[name].p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("discordant_count", range(1, 6))
def test_no_metric_is_significant_on_five_discordant_items_or_fewer(discordant_count):
    differences = compare_counts(build_joint((2, discordant_count, 0, 0), (3, 0, 0, 40)))
    assert len(differences) == 6
    for difference in differences.values():
        assert difference.p_value >= 0.999 * 2 ** (1 - discordant_count)
        assert difference.interval.low <= 0 <= difference.interval.high


@pytest.mark.parametrize(("lost", "gained"), [(0, 40), (1, 150), (6, 20)])
def test_hold_out_p_value_equals_conditional_binomial_test(lost, gained):
    champion_flag_weights = np.array([1.0, 20.0])
    counts = build_joint((30, lost, gained, 100), (5, 0, 0, 900))
    tails = [binomtest(lost, lost + gained, 1 / 21, side).pvalue for side in ("less", "greater")]
    recall = compare_counts(counts, champion_flag_weights)["recall"]
    assert recall.p_value == pytest.approx(2 * min(tails), rel=1e-4)


def test_interval_without_events_has_the_exact_poisson_limit():
    limit = chi2.ppf(0.975, 2) / 2
    empty = WeightedCount(0, 0, 1)
    assert compute_interval(empty, empty) == pytest.approx((-limit, limit), rel=0.02)


def test_interval_converges_to_the_normal_interval():
    gain, loss = WeightedCount(40_000, 40_000, 1), WeightedCount(30_000, 90_000, 3)
    expected = norm.interval(0.95, scale=130_000**0.5)
    assert np.array(compute_interval(gain, loss)) - 10_000 == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("positives", "negatives", "item_weights"),
    [
        ((6, 3, 1, 2), (3, 1, 4, 80), 1.0),
        ((10, 0, 60, 30), (10, 0, 60, 500), 1.0),
        ((8, 1, 20, 30), (4, 1, 20, 500), np.array([1.0, 20.0])),
    ],
    ids=["small counts", "equal precision at different flag rates", "hold-out"],
)
def test_intervals_cover_the_population_difference(positives, negatives, item_weights):
    rng, mean_counts = np.random.default_rng(0), build_joint(positives, negatives)
    population = compare_counts(mean_counts, item_weights)
    samples = [compare_counts(rng.poisson(mean_counts) * 1.0, item_weights) for _ in range(40)]
    for name, expected in population.items():
        intervals = [sample[name].interval for sample in samples if name in sample]
        assert np.mean([low <= expected.change <= high for low, high in intervals]) >= 0.9, name
