"""Aggregates per-prediction cell deltas into the tables of `monitor.domain.counts`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from monitor.domain.buckets import (
    AGE_EDGES,
    BINS_PER_BAND,
    DAY_AGE_EDGES,
    NO_SCORE,
    find_age_buckets,
)
from monitor.domain.counts import ALL_PREDICTIONS, OTHER, TABLE_SHAPES
from monitor.join.dictionary import NOT_RECORDED, DictionaryEncoder
from monitor.join.grouping import factorize_keys, find_equal_pairs
from monitor.join.label_resolution import CellDeltas, LabelMatches
from monitor.join.rows import UNDATED, Indexes, Mask, Records, Rows
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND

Columns = Mapping[str, np.ndarray]


def aggregate_counts(
    predictions: Rows, deltas: CellDeltas, dictionary: DictionaryEncoder
) -> dict[str, pl.DataFrame]:
    """Aggregate `deltas` into every table but `pairs` and `arrivals`, by table name."""
    rows = predictions.take(deltas.prediction)
    times = rows["ts"] // MICROS_PER_SECOND
    hour, day, window = times // HOUR, times // DAY, dictionary.model.window
    bins = rows["bin"].copy()
    common = _compute_summands(rows, deltas.sign) | {
        "version": rows["version"].copy(),
        "action": rows["action"].copy(),
        "predicted": rows["predicted"].copy(),
        "actual": deltas.actual,
    }
    hourly = common | {
        "start": hour,
        "age": find_age_buckets(AGE_EDGES, deltas.known - hour * HOUR),
    }
    daily = common | {
        "start": day,
        "age": find_age_buckets(DAY_AGE_EDGES, deltas.known - day * DAY),
    }

    def aggregate_table(
        table_name: str, unit_seconds: int, columns: Columns, row_mask: Mask | None = None
    ) -> pl.DataFrame:
        sums = _aggregate(table_name, unit_seconds, columns, row_mask)
        sums["version"] = dictionary.decode("version", sums["version"])
        sums["action"] = dictionary.decode("action", sums["action"])
        if "field" in columns:
            field = dictionary.segment_fields[int(columns["field"])]
            sums["field"] = pl.Series([field]).new_from_index(0, len(sums["start"]))
            sums["value"] = dictionary.decode(f"segment:{field}", sums["value"])
        return _make_frame(table_name, sums)

    has_score, is_prediction = bins != NO_SCORE, deltas.actual == ALL_PREDICTIONS
    frames = {
        "cells": aggregate_table("cells", window, common | {"start": times // window}),
        "ages": aggregate_table("ages", HOUR, hourly),
        "bands": aggregate_table(
            "bands", HOUR, hourly | {"band": bins // BINS_PER_BAND}, has_score & is_prediction
        ),
        "scores": aggregate_table("scores", DAY, daily | {"bin": bins}, has_score),
    }
    if (positives := np.flatnonzero(deltas.actual == dictionary.model.positive_index)).size:
        reported = {name: column.take(positives) for name, column in common.items()}
        reported["start"] = deltas.known.take(positives) // HOUR
        frames["reports"] = aggregate_table("reports", HOUR, reported)
    daily_frames, hourly_frames = [], []
    for index, field in enumerate(dictionary.segment_fields):
        codes = rows[f"segment_{index}"]
        if not codes.any():
            continue
        codes = np.where(codes < 0, dictionary.get_code(f"segment:{field}", OTHER) or -1, codes)
        segment, is_recorded = {"field": np.array(index), "value": codes}, codes != NOT_RECORDED
        daily_frames.append(aggregate_table("segments", DAY, daily | segment, is_recorded))
        hourly_frames.append(
            aggregate_table("segment_hours", HOUR, hourly | segment, is_recorded & is_prediction)
        )
    if daily_frames:
        frames |= {"segments": pl.concat(daily_frames), "segment_hours": pl.concat(hourly_frames)}
    return frames


def aggregate_pairs(
    predictions: Rows,
    parts: Sequence[tuple[Indexes, Indexes, CellDeltas]],
    dictionary: DictionaryEncoder,
) -> pl.DataFrame:
    """Aggregate the `pairs` delta from parts of (left rows, right rows, deltas).

    Each pair of predictions takes the deltas of its left prediction.
    """
    frames = []
    for left, right, deltas in parts:
        pair, delta_index = find_equal_pairs(left, deltas.prediction)
        left_rows, right_rows = predictions.take(left[pair]), predictions.take(right[pair])
        day = left_rows["ts"] // MICROS_PER_SECOND // DAY
        columns = _compute_summands(left_rows, deltas.sign[delta_index]) | {
            "start": day,
            "age": find_age_buckets(DAY_AGE_EDGES, deltas.known[delta_index] - day * DAY),
            "action_a": left_rows["action"],
            "action_b": right_rows["action"],
            "version_a": left_rows["version"],
            "version_b": right_rows["version"],
            "predicted_a": left_rows["predicted"],
            "predicted_b": right_rows["predicted"],
            "actual": deltas.actual[delta_index],
        }
        sums = _aggregate("pairs", DAY, columns)
        decoded = {
            f"{kind}_{side}": dictionary.decode(kind, sums[f"{kind}_{side}"])
            for kind in ("version", "action")
            for side in "ab"
        }
        frames.append(_make_frame("pairs", sums | decoded))
    shape = TABLE_SHAPES["pairs"]
    return pl.concat(frames).group_by(shape.keys).sum()


def aggregate_arrivals(
    records: Records,
    kept: Mask,
    matches: LabelMatches,
    kept_before: Mask,
    matches_before: LabelMatches,
    dictionary: DictionaryEncoder,
) -> pl.DataFrame:
    """Return the `arrivals` delta: the labels after the batch, minus the labels before it.

    `kept` masks all of `records.labels`, and `kept_before` the prefix that was already held.
    """
    predictions, labels = records

    def compute_columns(kept: Mask, matches: LabelMatches, sign: int) -> dict[str, np.ndarray]:
        label_count = len(kept)
        unmatched_time = np.iinfo(np.int64).max
        prediction_times = np.full(label_count, unmatched_time)
        np.minimum.at(
            prediction_times,
            matches.label,
            predictions["ts"][matches.prediction] // MICROS_PER_SECOND,
        )
        rows, is_matched, signs = (
            labels[:label_count],
            prediction_times != unmatched_time,
            sign * kept,
        )
        known = np.where(is_matched & (rows["ts"] == UNDATED), prediction_times, rows["known"])
        return {
            "start": known // HOUR,
            "feed": rows["feed"],
            "actual": rows["actual"],
            "labels": signs * ~rows["reread"],
            "matched": signs * is_matched,
            "delay": signs * np.where(is_matched, np.maximum(known - prediction_times, 0), 0),
        }

    after, before = (
        compute_columns(kept, matches, 1),
        compute_columns(kept_before, matches_before, -1),
    )
    sums = _aggregate(
        "arrivals",
        HOUR,
        {column: np.concatenate([after[column], before[column]]) for column in after},
    )
    return _make_frame("arrivals", sums | {"feed": dictionary.decode("feed", sums["feed"])})


def _compute_summands(rows: Rows, signs: np.ndarray) -> dict[str, np.ndarray]:
    """Return the signed summands of `rows`, by column name.

    Equal columns share one array and an all-zero `amount` is omitted, which saves aggregation work.
    """
    items = signs.astype(np.float64)
    weights, amounts = rows["weight"].copy(), abs(rows["amount"])
    weighted = items if (weights == 1).all() else items * weights
    squared = items if weighted is items else weighted * weights
    sums = {"items": items, "weight": weighted, "weight_sq": squared}
    if amounts.any():
        sums["amount"] = weighted * amounts
        sums["amount_sq"] = squared * amounts**2
    return sums


def _aggregate(
    table_name: str, unit_seconds: int, columns: Columns, row_mask: Mask | None = None
) -> dict[str, Any]:
    """Group `columns` by the keys of `table_name`, sum them, and drop the all-zero groups.

    `columns["start"]` is in units of `unit_seconds`; the result's is in seconds. A 0-dimensional
    key is skipped. `row_mask` selects the rows to include.
    """
    shape = TABLE_SHAPES[table_name]
    keys = [key for key in shape.keys if columns[key].ndim]
    groups, group_count = _compute_group_indexes([columns[key] for key in keys])
    if row_mask is not None:
        groups = np.where(row_mask, groups, group_count)
    summands = {id(columns[column]): columns[column] for column in shape.sums if column in columns}
    totals = {
        i: np.bincount(groups, values, group_count + 1)[:group_count]
        for i, values in summands.items()
    }
    changed = np.flatnonzero(np.logical_or.reduce([total != 0 for total in totals.values()]))
    representatives = np.empty(group_count + 1, np.intp)
    representatives[groups] = np.arange(len(groups))
    representatives = representatives.take(changed)
    key_columns: dict[str, Any] = {
        key: columns[key][representatives].astype(np.int64) for key in keys
    }
    key_columns["start"] *= unit_seconds
    zeros = np.zeros(len(changed))
    return key_columns | {
        column: totals[id(columns[column])][changed] if column in columns else zeros
        for column in shape.sums
    }


def _compute_group_indexes(keys: Sequence[np.ndarray]) -> tuple[Indexes, int]:
    """Return a group index per row, in lexicographic order of `keys`, and an exclusive bound."""
    row_count = len(keys[0])
    groups, group_count = np.zeros(row_count, np.intp), 1
    for key in keys if row_count else ():
        low, high = int(key.min()), int(key.max())
        if high > low:
            if math.log2(group_count * (high - low + 1)) > 60:
                groups, group_count = factorize_keys(groups.view(np.uint64)), row_count
            groups *= high - low + 1
            groups += key
            groups -= low
            group_count *= high - low + 1
    return (
        (groups, group_count)
        if group_count <= 4 * row_count
        else (factorize_keys(groups.view(np.uint64)), row_count)
    )


def _make_frame(table_name: str, columns: Mapping[str, Any]) -> pl.DataFrame:
    """Build a frame with the schema of `table_name` from `columns`."""
    schema = TABLE_SHAPES[table_name].schema
    return pl.DataFrame([pl.Series(key, columns[key], dtype) for key, dtype in schema.items()])
