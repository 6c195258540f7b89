"""Estimates how late a model's predictions usually arrive, which limits evaluation.

A window's lateness is the event clock at its predictions' arrival, minus the window's end.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.util.times import DAY, MINUTE

LOOKBACK_SECONDS = 8 * DAY  # includes the same weekday of the week before
SINGLE_DAY_LOOKBACK_SECONDS = 2 * DAY  # how long lateness that was seen on one day is expected
MAX_LATENESS_SECONDS = 4 * DAY  # a long weekend; anything later is a backfill
RESOLUTION_SECONDS = 10 * MINUTE
MIN_LATE_SHARE = 0.02  # of a day's predictions; fewer cannot change a verdict
MIN_LATE_COUNT = 10
SAFETY_FACTOR = 1.5  # a batch may be this much later than usual before it is overdue

LATE_PREDICTIONS_SCHEMA = pl.Schema(
    {
        "arrival_day": pl.Int64,  # the start of the UTC day, by the event clock
        "is_out_of_order": pl.Int64,  # 1 if the window had ended before the prediction watermark
        "lateness_seconds": pl.Int64,  # rounded up to RESOLUTION_SECONDS
        "items": pl.Int64,
    }
)


class UsualLateness(NamedTuple):
    """Seconds after an hour's end at which its predictions are due, safety factor included."""

    in_order_seconds: int = 0  # of predictions that advance the prediction watermark
    out_of_order_seconds: int = 0  # of predictions that arrive behind it

    def get_evaluation_limit(self, clock: int, prediction_watermark: int) -> int:
        """Return the event time before which all predictions have arrived or are overdue."""
        in_order_limit = max(clock - self.in_order_seconds, prediction_watermark)
        return min(in_order_limit, clock - self.out_of_order_seconds)


def count_late_predictions(
    cells: pl.DataFrame, window_seconds: int, clock: int, prediction_watermark: int
) -> pl.DataFrame | None:
    """Return the late predictions in a change to `cells`, as LATE_PREDICTIONS_SCHEMA, if any."""
    window_ends = cells["start"].to_numpy() + window_seconds
    lateness = clock - window_ends
    is_late = (lateness > MINUTE) & (lateness <= MAX_LATENESS_SECONDS)
    is_late &= cells["actual"].to_numpy() == ALL_PREDICTIONS
    is_late &= cells["items"].to_numpy() > 0  # an unloaded prediction is no arrival
    if not is_late.any():
        return None
    columns = {
        "arrival_day": np.full(is_late.sum(), clock // DAY * DAY),
        "is_out_of_order": (window_ends[is_late] <= prediction_watermark).astype(np.int64),
        "lateness_seconds": -(-lateness[is_late] // RESOLUTION_SECONDS) * RESOLUTION_SECONDS,
        "items": cells["items"].to_numpy()[is_late],
    }
    return pl.DataFrame(columns, LATE_PREDICTIONS_SCHEMA).group_by(list(columns)[:-1]).sum()


def estimate_lateness(
    late_predictions: pl.DataFrame, daily_prediction_count: float, clock: int
) -> UsualLateness:
    """Return the usual lateness, from the LATE_PREDICTIONS_SCHEMA rows of the lookback.

    Lateness is usual once it was seen on two days. In-order lateness is also expected for a short
    time after one day: waiting for it costs nothing while predictions arrive. Out-of-order
    lateness always delays evaluation, so a single backfill does not count.
    """
    min_count = max(MIN_LATE_SHARE * daily_prediction_count, MIN_LATE_COUNT)
    keys = ("arrival_day", "is_out_of_order")
    by_day = (
        late_predictions.sort("lateness_seconds", descending=True)
        .filter(pl.col("items").cum_sum().over(keys) >= min_count)
        .unique(keys, keep="first", maintain_order=True)
    )
    in_order, out_of_order = (by_day.filter(is_out_of_order=flag) for flag in (0, 1))
    recent = in_order.filter(pl.col("arrival_day") + DAY > clock - SINGLE_DAY_LOOKBACK_SECONDS)

    def get_allowance(days: pl.DataFrame, rank: int) -> int:
        return int(SAFETY_FACTOR * days["lateness_seconds"][rank]) if days.height > rank else 0

    return UsualLateness(
        max(get_allowance(recent, 0), get_allowance(in_order, 1)), get_allowance(out_of_order, 1)
    )
