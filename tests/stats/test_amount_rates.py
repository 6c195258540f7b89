"""Rates by amount against scikit-learn, and the coverage of their intervals."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.stats.period_money import compute_known_interval
from tests.query.projects import Project, generate_times
from tests.stats.periods import build_period


@pytest.mark.parametrize("seed", range(6))
def test_rates_by_amount_match_scikit_learn(tmp_path, seed):
    rng = np.random.default_rng(seed)
    class_count, item_count = 2 + seed % 2, int(rng.integers(100, 500))
    actual, noise = rng.integers(0, class_count, (2, item_count))
    predicted = np.where(rng.random(item_count) < rng.random(), actual, noise)
    weight = rng.choice([1, 1, 2.5, 20], item_count)
    amount = rng.pareto(1.2, item_count) * rng.choice([-100, 0, 100], item_count)
    positive = int(rng.integers(class_count))
    project = Project.from_columns(
        tmp_path,
        f"classes = {list(range(class_count))}\npositive = {positive}",
        actual=actual,
        predicted=predicted,
        weight=weight,
        amount=amount,
        at=generate_times(item_count, 3),
    )
    (row,) = project.run_json("matrix")

    arguments = actual == positive, predicted == positive
    options = {"sample_weight": weight * abs(amount)}
    npv = metrics.precision_score(*arguments, pos_label=False, **options)
    expected = {
        "amount_recall": metrics.recall_score(*arguments, **options),
        "amount_precision": metrics.precision_score(*arguments, **options),
        "loss_bps": 10_000 * (1 - npv),
    }
    for name, value in expected.items():
        assert row[name] == row["estimate"][name] == pytest.approx(value, rel=1e-5)
        assert row["intervals"][name][0] < value < row["intervals"][name][1]


def build_amount_period(amounts_by_cell):
    """Return a counted period from the amounts of the items, by (actual, predicted)."""
    rows = [
        (predicted, row_actual, len(amounts), len(amounts), amounts.sum(), amounts @ amounts)
        for (actual, predicted), amounts in amounts_by_cell.items()
        for row_actual in (actual, ALL_PREDICTIONS)
    ]
    columns = ["predicted", "actual", "weight", "weight_sq", "amount", "amount_sq"]
    frame = pl.DataFrame(rows, schema=columns, orient="row")
    return build_period(frame.with_columns(start=0, version=pl.lit(""), action=pl.lit("")))


@pytest.mark.parametrize("miss_count", [8, 200])
@pytest.mark.parametrize("distribution", ["lognormal", "pareto"])
def test_intervals_cover_heavy_tailed_amounts(distribution, miss_count):
    rng = np.random.default_rng(0)

    def draw_amounts(mean_count):
        size = rng.poisson(mean_count)
        return rng.lognormal(0, 1.5, size) if distribution == "lognormal" else rng.pareto(2.2, size)

    mean_counts = {(1, 1): 3 * miss_count, (1, 0): miss_count, (0, 0): 19 * miss_count}
    expected = {"amount_recall": 0.75, "loss_bps": 500}
    periods = [
        build_amount_period({cell: draw_amounts(count) for cell, count in mean_counts.items()})
        for _ in range(200)
    ]
    for name, value in expected.items():
        low, high = np.array([compute_known_interval(period, name) for period in periods]).T
        assert np.mean((low <= value) & (value <= high)) >= 0.93
        assert miss_count < 100 or np.median(high / low) < 3
