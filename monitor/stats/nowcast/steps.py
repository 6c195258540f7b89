"""Sums the rows of a count table into the time steps of groups."""

import numpy as np
import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import Flags, Ints
from monitor.stats.nowcast.history import SUM_NAMES, CountHistory, DenseCounts
from monitor.stats.settling import get_stratum_indexes
from monitor.util.times import HOUR

_HOUR_BITS = 28  # epoch hours up to the year 9999, with room for negative ones


def sum_steps(
    history: CountHistory,
    timeline: Timeline,
    rows: pl.DataFrame,
    group_indexes: Ints,
    group_count: int,
    step_seconds: int,
) -> tuple[DenseCounts, Ints, Ints, Flags]:
    """Return the counts by step, and each step's group, first hour and whether it is settled.

    Steps are ordered by group and time. An hour that is partly settled makes two steps, and a group
    with no rows has one empty step.
    """
    starts, offset = rows["start"].to_numpy(), 1 << (_HOUR_BITS - 1)
    is_open = ~timeline.is_settled(history.model, starts, starts + step_seconds)
    keys = ((group_indexes << _HOUR_BITS) + starts // HOUR + offset) * 2 + is_open
    empty = np.flatnonzero(np.bincount(group_indexes, minlength=group_count) == 0)
    placeholders = ((empty << _HOUR_BITS) + timeline.now // HOUR + offset) * 2
    keys, step = np.unique(np.concatenate([keys, placeholders]), return_inverse=True)

    class_count, stratum_count = history.cell_shape
    cell = (rows["actual"].to_numpy() - ALL_PREDICTIONS) * stratum_count + get_stratum_indexes(
        history.model, rows
    )
    index, shape = (
        cell * len(keys) + step[: rows.height],
        (class_count + 1, stratum_count, len(keys)),
    )
    sums = np.zeros((len(SUM_NAMES), *shape))
    for target, name in zip(sums, SUM_NAMES, strict=True):
        target[:] = np.bincount(index, rows[name].to_numpy(), target.size).reshape(shape)
    group, hours = np.divmod(keys // 2, 1 << _HOUR_BITS)
    return DenseCounts(sums[:, 0], sums[:, 1:]), group, hours - offset, keys % 2 == 0
