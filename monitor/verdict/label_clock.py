"""Changes of label speed, as an accelerated failure time model.

From a change's onset on, every pending label ages `speed` hours in each hour.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, Ints
from monitor.stats.nowcast.delays import DelayDistribution

_SATURATED_CDF = 0.999


class SpeedChange(NamedTuple):
    onset: int
    speeds: Floats  # [class, stratum], relative to the speed before the onset


def convert_to_age(cdf: Floats, curve: Floats, edges: Ints, max_age: Floats | Ints) -> Floats:
    """Return the age at which `curve` reaches `cdf`, or `max_age` where it has levelled off.

    For a `cdf` with a weekly reporting pattern, this is the equivalent age without that pattern.
    """
    rising = np.maximum.accumulate(curve) + 1e-12 * np.arange(len(curve))
    return np.where(cdf < _SATURATED_CDF, np.interp(cdf, rising, edges), max_age)


def accelerate(
    ages: Floats, hours: Ints, onsets: Sequence[int], speeds: Sequence[float] | Floats
) -> Floats:
    """Return the operational age of cohorts `hours` at calendar `ages`. `onsets` ascend."""
    result, speed = ages, 1.0
    for onset, factor in zip(onsets, speeds, strict=True):
        time_since = np.maximum(ages - np.maximum(onset - hours, 0), 0)
        result = result + time_since * speed * (factor - 1)
        speed *= float(factor)
    return result


def apply_speed_changes(
    cdf: Floats, delays: DelayDistribution, changes: Sequence[SpeedChange], hours: Ints, as_of: Ints
) -> Floats:
    """Update `cdf`, [class, stratum, *broadcast(hours, as_of)], in place and return it."""
    if not changes:
        return cdf
    onsets, speeds = [change.onset for change in changes], np.array([c.speeds for c in changes])
    curves, edges = delays.mean_cdf, delays.edges
    max_age = edges[np.maximum(edges.searchsorted(as_of - hours, "right") - 1, 0)]
    for cell in zip(*np.nonzero((speeds != 1).any(0)), strict=True):
        ages = convert_to_age(cdf[cell], curves[cell], edges, max_age)
        ages = accelerate(ages, hours, onsets, speeds[:, cell[0], cell[1]])
        cdf[cell] = np.interp(ages, edges, curves[cell])
    return cdf
