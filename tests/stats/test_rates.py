"""Rates, areas and intervals against scikit-learn and scipy."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from monitor.domain.buckets import SCORE_EDGES, find_score_bins
from monitor.stats.curves import ScoreHistogram
from monitor.stats.intervals import compute_effective_size, compute_wilson_interval
from monitor.stats.rates import (
    Cells,
    compute_f_beta,
    compute_rate_arrays,
    compute_rates,
    get_cells,
    normalize_matrix,
)
from monitor.util import formatting


def generate_sample(seed, classes):
    """Return actual and predicted classes, scikit-learn's weight option, and their matrix."""
    rng = np.random.default_rng(seed)
    size = rng.integers(50, 400)
    actual = np.r_[np.arange(classes), rng.choice(classes, size, p=rng.dirichlet([2] * classes))]
    noise = rng.integers(0, classes, actual.size)
    predicted = np.where(rng.random(actual.size) < rng.random(), actual, noise)
    predicted[:classes] = actual[:classes]
    weights = rng.choice([1, 1, 2.5, 20], actual.size)
    matrix = metrics.confusion_matrix(actual, predicted, sample_weight=weights)
    return actual, predicted, {"sample_weight": weights}, matrix


@pytest.mark.parametrize("seed", range(12))
def test_binary_rates_match_scikit_learn(seed):
    actual, predicted, weight_options, matrix = generate_sample(seed, 2)
    positive = seed % 2

    def compute_expected(metric, **options):
        return metric(actual, predicted, **weight_options, **options)

    precision, npv = (
        compute_expected(metrics.precision_score, pos_label=label)
        for label in (positive, 1 - positive)
    )
    recall, specificity = (
        compute_expected(metrics.recall_score, pos_label=label)
        for label in (positive, 1 - positive)
    )
    prevalence = np.average(actual == positive, weights=weight_options["sample_weight"])
    assert compute_rates(matrix, positive) == pytest.approx(
        {
            "precision": precision,
            "recall": recall,
            "fpr": 1 - specificity,
            "specificity": specificity,
            "fnr": 1 - recall,
            "npv": npv,
            "accuracy": compute_expected(metrics.accuracy_score),
            "prevalence": prevalence,
            "flag_rate": np.average(predicted == positive, weights=weight_options["sample_weight"]),
            "f1": compute_expected(metrics.f1_score, pos_label=positive),
            "majority_accuracy": max(prevalence, 1 - prevalence),
            "balanced_accuracy": compute_expected(metrics.balanced_accuracy_score),
            "informedness": compute_expected(metrics.balanced_accuracy_score, adjusted=True),
            "markedness": precision + npv - 1,
            "mcc": compute_expected(metrics.matthews_corrcoef),
            "kappa": compute_expected(metrics.cohen_kappa_score),
            "lift": precision / prevalence,
        }
    )
    expected = compute_expected(metrics.fbeta_score, beta=2, pos_label=positive)
    assert compute_f_beta(get_cells(matrix, positive), 2) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_multiclass_rates_match_scikit_learn(seed):
    actual, predicted, weight_options, matrix = generate_sample(seed, 3 + seed % 4)
    expected = {
        "accuracy": metrics.accuracy_score(actual, predicted, **weight_options),
        "balanced_accuracy": metrics.balanced_accuracy_score(actual, predicted, **weight_options),
        "mcc": metrics.matthews_corrcoef(actual, predicted, **weight_options),
        "kappa": metrics.cohen_kappa_score(actual, predicted, **weight_options),
        "majority_accuracy": matrix.sum(1).max() / matrix.sum(),
    }
    for average in ("macro", "micro", "weighted"):
        result = metrics.precision_recall_fscore_support(
            actual, predicted, average=average, **weight_options
        )
        names = (f"{average}_precision", f"{average}_recall", f"{average}_f1")
        expected |= dict(zip(names, result[:3], strict=True))
    assert compute_rates(matrix, 0) == pytest.approx(expected)
    for axis, reference_axis in (("actual", "true"), ("predicted", "pred"), ("all", "all")):
        shares = metrics.confusion_matrix(
            actual, predicted, normalize=reference_axis, **weight_options
        )
        assert normalize_matrix(matrix, axis) == pytest.approx(shares)


@pytest.mark.parametrize("classes", [2, 4])
def test_stacked_rates_match_individual_rates(classes):
    stack = np.array([generate_sample(seed, classes)[3] for seed in range(3)])
    for index, matrix in enumerate(stack):
        stacked = {name: values[index] for name, values in compute_rate_arrays(stack, 1).items()}
        assert stacked == pytest.approx(compute_rates(matrix, 1))


def test_undefined_rate_is_none():
    rates_without_flags = compute_rates(Cells(tp=0, fp=0, fn=100, tn=9900).to_matrix(), 1)
    undefined = {name for name, value in rates_without_flags.items() if value is None}
    assert undefined == {"precision", "markedness", "mcc", "lift"}
    for classes in (2, 3):
        assert set(compute_rates(np.zeros((classes, classes)), 1).values()) == {None}


@pytest.mark.parametrize(
    "scale",
    [
        lambda p: p,
        lambda p: p**8,
        lambda p: 1 - (1 - p) ** 6,
        lambda p: np.round(1000 * p),
        lambda p: 20 * p - 10,
    ],
    ids=["spread", "near 0", "near 1", "0 to 1000", "margins"],
)
@pytest.mark.parametrize("seed", range(3))
def test_curve_areas_match_scikit_learn(scale, seed):
    rng = np.random.default_rng(seed)
    actual, weights = rng.random(3000) < 0.2, rng.choice([1.0, 5.0], 3000)
    scores = scale(1 / (1 + np.exp(-rng.normal(1.5 * actual - 1))))
    bins, index = np.unique(find_score_bins(scores), return_inverse=True)
    positives, negatives = (
        np.bincount(index, weights * class_mask) for class_mask in (actual, ~actual)
    )
    histogram = ScoreHistogram(
        SCORE_EDGES[bins], SCORE_EDGES[bins + 1], positives, negatives, positives, negatives
    )

    def compute_expected(metric, values):
        return metric(actual, values, sample_weight=weights)

    assert histogram.roc_area == pytest.approx(compute_expected(metrics.roc_auc_score, index))
    assert histogram.average_precision == pytest.approx(
        compute_expected(metrics.average_precision_score, index)
    )
    assert (
        abs(histogram.roc_area - compute_expected(metrics.roc_auc_score, scores))
        <= histogram.roc_area_resolution
        < 0.03
    )
    assert len(histogram.calibration) >= 6


@pytest.mark.parametrize(("successes", "size"), [(0, 5), (3, 10), (70, 100), (90, 9900), (8, 8)])
def test_wilson_interval_matches_scipy(successes, size):
    expected = binomtest(successes, size).proportion_ci(method="wilson")
    failures = size - successes
    interval = compute_wilson_interval(
        successes / size, compute_effective_size(successes, failures, successes, failures)
    )
    assert interval == pytest.approx(tuple(expected), abs=1e-6)


def test_hold_out_recall_interval_has_nominal_coverage():
    rng, weight, covered = np.random.default_rng(0), 10, []
    for tp, fn in zip(rng.poisson(70, 2000), rng.poisson(300, 2000), strict=True):
        sample_size = compute_effective_size(tp * weight, fn, tp * weight**2, fn)
        low, high = compute_wilson_interval(tp * weight / (tp * weight + fn), sample_size)
        covered.append(low <= 0.7 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("share", "text"),
    [(0.4375, "43.8%"), (0.0091, "0.91%"), (0.99996, "99.9960%"), (1, "100%"), (0, "0%")],
)
def test_percent_never_rounds_to_0_or_100(share, text):
    assert formatting.format_percent(share) == text
