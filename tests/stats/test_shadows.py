import polars as pl
import pytest

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.stats.shadows import PAIR_KEYS, apply_counted_shares, compute_counted_shares


@pytest.mark.parametrize(
    ("id_ranges", "expected_weights"),
    [
        ([(0, 100), (0, 100)], [100, 0]),  # a shadow
        ([(0, 100), (20, 50)], [100, 0]),  # a shadow on a sample
        ([(0, 10), (0, 100)], [0, 100]),  # a promotion
        ([(0, 90), (90, 100)], [90, 10]),  # a canary
        ([(0, 60), (40, 100)], [60, 40]),  # a partial overlap
        ([(0, 100), (0, 100), (0, 100)], [100, 0, 0]),  # two shadows
        ([(0, 90), (90, 100), (0, 100)], [90, 10, 0]),  # a shadow of a champion and its canary
    ],
)
def test_each_item_counts_once(id_ranges, expected_weights):
    ids = {f"v{index}": set(range(*id_range)) for index, id_range in enumerate(id_ranges)}
    cells = pl.DataFrame(
        {"start": 0, "version": name, "actual": ALL_PREDICTIONS, "weight": float(len(own_ids))}
        for name, own_ids in ids.items()
    )
    pairs = pl.DataFrame(
        [(0, a, b, float(len(ids[a] & ids[b]))) for a in ids for b in ids if a < b],
        [*PAIR_KEYS, "weight"],
        orient="row",
    )
    counted = apply_counted_shares(cells, compute_counted_shares(cells, pairs, list(ids)))
    weights = dict(counted.select("version", "weight").iter_rows())
    assert [weights.get(name, 0) for name in ids] == pytest.approx(expected_weights)
    assert sum(expected_weights) == len(set().union(*ids.values()))
