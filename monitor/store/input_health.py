"""Reads how fresh, decodable and joinable a model's input is. Times are epoch seconds."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.store import tables
from monitor.store.evaluations import read_active_hours, read_evaluated_until
from monitor.store.lateness import read_usual_lateness
from monitor.store.reading import ModelReader
from monitor.store.rejects import MAX_STORED
from monitor.util.times import DAY, HOUR, WEEK

_LOOKBACK_SECONDS = 4 * WEEK


class MatchCounts(NamedTuple):
    label_count: int = 0
    matched_count: int = 0


class FeedMatches(NamedTuple):
    """The labels of one feed, and how many of them have a prediction."""

    feed: str
    last_day: MatchCounts  # of the day that ends at the newest prediction
    total: MatchCounts  # from four weeks before the newest prediction on


class InputHealth(NamedTuple):
    newest_time: int = 0  # of any record; 0 before the first
    newest_prediction_time: int = 0
    usual_pause_seconds: int = 0  # the longest recent time without predictions, lateness included
    unevaluated_seconds: int = 0  # of event time that is due for evaluation
    record_count: int = 0  # accepted predictions and labels
    daily_prediction_count: int = 0  # records of any version, in the newest prediction's last day
    reject_count: int = 0  # of those that have not been retried
    recent_reject_count: int = 0  # stored in the last hour of wall-clock time
    feeds: tuple[FeedMatches, ...] = ()


def read_input_health(reader: ModelReader, now: int, as_of: int | None = None) -> InputHealth:
    """Return the health at the wall-clock time `now`, or of the records before `as_of`.

    Rejects have no event time, so with `as_of` they are reported only if nothing was counted.
    """
    connection, model_id, models = reader.connection, reader.model_id, tables.models
    if not (row := connection.execute(select(models).filter_by(id=model_id)).one_or_none()):
        return InputHealth()
    newest_time, newest_prediction_time = row.newest, row.newest_prediction
    if as_of is not None:
        newest_time = min(newest_time, as_of)
        newest_prediction_time = min(newest_prediction_time, as_of - 1)
    start = newest_prediction_time - _LOOKBACK_SECONDS
    hours = read_active_hours(connection, model_id, start, newest_prediction_time + 1)
    if hours:
        step_seconds = max(HOUR, reader.model.window)
        newest_prediction_time = min(newest_prediction_time, hours[-1] + step_seconds)
    lateness = read_usual_lateness(connection, model_id, row.clock)
    due_until = row.newest - row.clock
    due_until += lateness.get_evaluation_limit(row.clock, row.prediction_watermark)
    last_day = reader.read_table(
        "cells", newest_prediction_time - DAY, as_of, by=("version",), actual=ALL_PREDICTIONS
    )
    health = InputHealth(
        newest_time,
        newest_prediction_time,
        _get_usual_pause(hours) + max(lateness),
        min(due_until, newest_time, now) - read_evaluated_until(connection, model_id),
        row.predictions + row.labels,
        int(last_day["items"].sum()),
        feeds=_read_feed_matches(reader, newest_prediction_time // HOUR * HOUR, as_of),
    )
    if not row.rejects or (as_of is not None and row.predictions):
        return health
    rejects = tables.rejects
    query = select(func.count(), func.count().filter(rejects.c.stored_at > now - HOUR))
    stored_count, recent_count = connection.execute(query.where(rejects.c.model == model_id)).one()
    return health._replace(
        reject_count=row.rejects if stored_count >= MAX_STORED else stored_count,
        recent_reject_count=recent_count,
    )


def _get_usual_pause(active_hours: list[int]) -> int:
    """Return the second longest gap in seconds, so that one outage does not count as usual."""
    gaps = np.sort(np.diff(active_hours))
    return int(gaps[-2:][0]) if gaps.size else 0


def _read_feed_matches(reader: ModelReader, hour: int, end: int | None) -> tuple[FeedMatches, ...]:
    """Return the matches of each feed around `hour`, which is that of the newest prediction."""

    def read_counts(start: int, end: int | None) -> dict[str, MatchCounts]:
        rows = reader.read_table("arrivals", start, end, by=("feed",))
        return {
            feed: MatchCounts(*counts)
            for feed, *counts in rows.select("feed", "labels", "matched").iter_rows()
        }

    last_day, total = read_counts(hour - DAY, hour), read_counts(hour - _LOOKBACK_SECONDS, end)
    return tuple(
        FeedMatches(feed.name, last_day.get(feed.name, MatchCounts()), total[feed.name])
        for feed in reader.model.feeds
        if feed.name in total
    )
