"""The stratum of a count row, and the class of its unlabelled items once the horizon has passed."""

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.stats.arrays import Ints

UNKNOWN_CLASS = -1


def get_settled_classes(model: Model) -> Ints:
    """Return, for each of `model.strata`, the class index that its unlabelled items settle to.

    The value is UNKNOWN_CLASS under the policies "unknown" and "unobserved".
    """
    return np.array(
        [
            {"negative": model.negative_index, "correct": stratum.predicted}.get(
                stratum.policy, UNKNOWN_CLASS
            )
            for stratum in model.strata
        ]
    )


def get_stratum_indexes(model: Model, rows: pl.DataFrame, suffix: str = "") -> Ints:
    """Return each row's index in `model.strata`, from its columns `action` and `predicted`.

    `suffix` is "_a" or "_b" for the `pairs` table.
    """
    indexes = rows[f"predicted{suffix}"].to_numpy().astype(np.int64)
    for index, stratum in enumerate(model.strata):
        if stratum.action:
            indexes[(rows[f"action{suffix}"] == stratum.action).to_numpy()] = index
    return indexes
