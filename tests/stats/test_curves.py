"""Cells by threshold and calibration, against scikit-learn."""

import numpy as np
import pytest
from sklearn import calibration, metrics

from monitor.stats.curves import ScoreHistogram
from monitor.stats.rates import compute_rate

EDGES = np.linspace(0, 1, 6)


def generate_sample():
    """Return classes, scores at the midpoints of five bins, and their histogram."""
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 5, 2000)
    scores = EDGES[bins] + 0.1
    actual = rng.random(2000) < 0.3 + 0.3 * scores
    positives, negatives = (np.bincount(bins, mask) for mask in (actual, ~actual))
    return actual, scores, ScoreHistogram(EDGES[:-1], EDGES[1:], *(positives, negatives) * 2)


def test_cells_trace_the_roc_curve():
    actual, scores, histogram = generate_sample()
    fpr, recall, _ = metrics.roc_curve(actual, scores, drop_intermediate=False)
    assert compute_rate("fpr", histogram.cells)[::-1] == pytest.approx(fpr)
    assert compute_rate("recall", histogram.cells)[::-1] == pytest.approx(recall)


def test_calibration_matches_scikit_learn():
    actual, scores, histogram = generate_sample()
    positive_rates, mean_scores = calibration.calibration_curve(actual, scores, n_bins=5)
    groups = histogram.calibration
    assert [group.positive_share for group in groups] == pytest.approx(positive_rates)
    assert [group.mean_score for group in groups] == pytest.approx(mean_scores)
    item_counts = np.unique(scores, return_counts=True)[1]
    expected_error = np.average(abs(positive_rates - mean_scores), weights=item_counts)
    assert histogram.calibration_error == pytest.approx(expected_error)


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(-1, (0, True)), (0.4, (2, True)), (0.45, (2, False)), (0.55, (3, False)), (7, (5, True))],
)
def test_nearest_edge_is_exact_only_outside_bins(threshold, expected):
    assert generate_sample()[2].find_nearest_edge(threshold) == expected
