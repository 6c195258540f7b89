"""Counts an item once when several versions scored it.

The table `pairs` has the shared items by day, so the decision is made for each day and version.
"""

import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.util.times import DAY, HOUR

PAIR_KEYS = ("start", "version_a", "version_b")
SHARES_SCHEMA = pl.Schema({"day": pl.Int64, "version": pl.String, "share": pl.Float64})
# One version's items count as contained in another's above this overlap. It is below 1 because
# records get lost, and because the two predictions of an item may fall on either side of midnight.
_MIN_OVERLAP = 0.95


def list_versions(cells: pl.DataFrame) -> list[str]:
    """Return the version names by time of first prediction, then by descending weight."""
    rows = cells.group_by("version").agg(pl.min("start"), -pl.sum("weight"))
    return rows.sort("start", "weight", "version")["version"].to_list()


def compute_counted_shares(
    cells: pl.DataFrame, pairs: pl.DataFrame, versions: list[str]
) -> pl.DataFrame:
    """Return the share of a version's day that counts in totals (SHARES_SCHEMA), where below 1.

    `cells` has whole days, `pairs` the weight of the shared predictions by PAIR_KEYS, and
    `versions` is the result of `list_versions`. A version whose items older ones also scored is a
    shadow, with share 0. So is an older version whose items a newer one scored among others, as on
    the day of a promotion. With any other overlap, the newer version is scaled down by it.
    """
    if pairs.is_empty():
        return pl.DataFrame(schema=SHARES_SCHEMA)
    predictions = cells.filter(actual=ALL_PREDICTIONS)
    daily = predictions.group_by(pl.col("start") // DAY * DAY, "version").agg(pl.sum("weight"))
    weights = {(day, version): weight for day, version, weight in daily.iter_rows() if weight > 0}
    last_times = dict(predictions.group_by("version").agg(pl.max("start")).iter_rows())
    ranks = {version: rank for rank, version in enumerate(versions)}

    overlaps: dict[tuple[int, str], dict[str, float]] = {}  # by day and newer, then older version
    for day, *pair, weight in pairs.group_by(PAIR_KEYS).agg(pl.sum("weight")).iter_rows():
        if weight > 0 and all((day, version) in weights for version in pair):
            older, newer = sorted(pair, key=ranks.__getitem__)
            overlaps.setdefault((day, newer), {})[older] = weight

    shares: dict[tuple[int, str], float] = {}
    for day, newer in sorted(overlaps, key=lambda key: ranks[key[1]]):
        shared, own_weight = overlaps[day, newer], weights[day, newer]
        contained = [name for name in shared if shared[name] >= _MIN_OVERLAP * weights[day, name]]
        counted_weight = sum(shared[name] * shares.get((day, name), 1) for name in shared)
        is_promoted = counted_weight < own_weight and any(
            last_times[name] < min(day + DAY, last_times[newer] - HOUR) for name in contained
        )
        if counted_weight >= _MIN_OVERLAP * own_weight and not is_promoted:
            shares[day, newer] = 0
            continue
        shares |= {(day, name): 0 for name in contained}
        if counted_weight := sum(shared[name] * shares.get((day, name), 1) for name in shared):
            shares[day, newer] = max(1 - counted_weight / own_weight, 0)
    return pl.DataFrame(
        [(*key, share) for key, share in shares.items()], SHARES_SCHEMA, orient="row"
    )


def apply_counted_shares(rows: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    """Return the count `rows`, which have `start` and `version`, scaled by `shares`."""
    if shares.is_empty():
        return rows
    rows = rows.with_columns(day=pl.col("start") // DAY * DAY)
    rows = rows.join(shares, ["day", "version"], how="left", maintain_order="left")
    share = pl.col("share").fill_null(1)
    scaled_sums = pl.col("^(weight|amount)(_sq)?$") * share
    return rows.filter(share > 0).with_columns(scaled_sums).drop("day", "share")
