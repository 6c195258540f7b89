"""Finds the hours and sub-hour windows that await evaluation. Times are epoch seconds."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.store.database import Database
from monitor.store.evaluations import ModelProgress, read_active_hours
from monitor.store.reading import ModelReader
from monitor.util.times import HOUR, WEEK
from monitor.verdict.open_hour import OpenHour


def find_due_hours(
    database: Database, model: Model, progress: ModelProgress, until: int
) -> Iterator[int]:
    """Yield the hour boundaries in (`progress.evaluated_until`, `until`], in ascending order.

    Hours more than the retention plus two weeks after the preceding prediction are skipped.
    """
    hour = progress.evaluated_until // HOUR * HOUR + HOUR
    max_idle_seconds = model.retention_seconds + 2 * WEEK
    if hour > until:
        return
    with database.read() as connection:
        active_hours = read_active_hours(
            connection, progress.model_id, hour - max_idle_seconds, until
        )
    while hour <= until:
        next_index = bisect_right(active_hours, hour - HOUR)
        if next_index and active_hours[next_index - 1] >= hour - max_idle_seconds:
            yield hour
            hour += HOUR
        elif next_index < len(active_hours):
            hour = active_hours[next_index] + HOUR
        else:
            return


def read_due_windows(
    database: Database, model: Model, progress: ModelProgress, until: int
) -> dict[int, OpenHour]:
    """Return, by hour since the epoch, the unevaluated window ends inside it and their counts."""
    if model.window == HOUR:
        return {}
    with database.read() as connection:
        predictions = ModelReader(connection, model, progress.model_id).read_table(
            "cells",
            progress.evaluated_until // HOUR * HOUR,
            until,
            ("start", "predicted"),
            actual=ALL_PREDICTIONS,
        )
    windows_by_hour = {}
    for (hour,), rows in predictions.group_by(pl.col("start") // HOUR * HOUR):
        ends = [
            end
            for end in range(hour + model.window, hour + HOUR, model.window)
            if end > progress.evaluated_until
        ]
        end_indexes = np.searchsorted(ends, rows["start"].to_numpy(), "right")
        sums = np.zeros((len(model.classes), len(ends) + 1))
        np.add.at(sums, (rows["predicted"].to_numpy(), end_indexes), rows["weight"].to_numpy())
        if ends:
            windows_by_hour[hour // HOUR] = OpenHour(ends, sums[:, :-1])
    return windows_by_hour
