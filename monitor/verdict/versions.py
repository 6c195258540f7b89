"""Which version of a model is evaluated in each hour.

The model as a whole is evaluated on one version at a time, the incumbent. Adding up versions would
count a shadowed item twice, and a shadow's labels follow the incumbent's decisions, not its own.
"""

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.nowcast.history import WEIGHT, CountHistory
from monitor.stats.nowcast.series import VersionSchedule

MIN_INCUMBENT_SHARE = 0.3  # of the busiest version's predictions in an hour


def count_versions(
    history: CountHistory, start: int, end: int, schedule: VersionSchedule | None = None
) -> dict[str, float]:
    """Return the predictions of each version in [start, end), the largest first."""
    rows = history.predictions.get_rows(start, end)
    totals = np.bincount(
        rows.version, rows.sums[WEIGHT] * (schedule.match_rows(rows) if schedule else 1)
    )
    names = list(history.versions)
    counts = {names[code]: float(totals[code]) for code in np.flatnonzero(totals > 0)}
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def select_version(history: CountHistory, version: str) -> VersionSchedule:
    code = history.versions[version]
    return VersionSchedule(("only", version), np.zeros(1, np.int64), np.array([code]))


def record_first_hours(history: CountHistory, first_hours: dict[str, int], end: int) -> None:
    """Add to `first_hours` the versions whose first prediction is before `end`."""
    if history.versions.keys() <= first_hours.keys():
        return
    rows = history.predictions.get_rows(0, end)
    names = list(history.versions)
    for code, index in zip(*np.unique(rows.version, return_index=True), strict=True):
        first_hours.setdefault(names[code], int(rows.hour[index]))


def schedule_incumbents(
    history: CountHistory, first_hours: dict[str, int], end: int
) -> VersionSchedule | None:
    """Return, for each hour before `end`, the oldest version that had a fair share of it."""
    rows = history.predictions.get_rows(0, end)
    if len(first_hours) < 2 or not rows.hour.size:
        return None
    # The rows are sorted by hour, and then by version.
    is_new_hour = np.diff(rows.hour, prepend=-1) != 0
    starts = np.flatnonzero(is_new_hour | (np.diff(rows.version, prepend=-1) != 0))
    totals: Floats = np.add.reduceat(rows.sums[WEIGHT], starts)
    hour_starts = np.flatnonzero(is_new_hour[starts])
    busiest = np.maximum.reduceat(totals, hour_starts)[is_new_hour[starts].cumsum() - 1]
    by_age = sorted(history.versions, key=lambda name: (first_hours.get(name, end), name))
    codes = np.array([history.versions[name] for name in by_age])
    ranks = codes.argsort()[rows.version[starts]]
    ranks[totals < MIN_INCUMBENT_SHARE * busiest] = len(codes) - 1
    chosen = codes[np.minimum.reduceat(ranks, hour_starts)]
    is_change = np.diff(chosen, prepend=-1) != 0
    return VersionSchedule(
        "incumbents", rows.hour[starts[hour_starts]][is_change], chosen[is_change]
    )
