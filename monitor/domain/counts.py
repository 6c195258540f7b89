"""The count tables, as frames. A table and a delta to it have the same schema, so they add.

Times are in epoch seconds. `predicted` and `actual` index the model's classes. Rows whose `actual`
is ALL_PREDICTIONS count every prediction, labelled or not; the other rows count the resolved
labels. A correction is a -1 and a +1 at its own age, so a single row may be negative.

`action` is "" for a prediction without one. `amount` sums weight * |amount|, and `amount_sq` the
squares of those terms; `amount_sq` leaves out what was counted before database format 0004.
"""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import NamedTuple, Self

import polars as pl

ALL_PREDICTIONS = -1
OTHER = "other"  # replaces the versions and segment values over their cardinality limit
# A segment value with fewer items may identify a person, so it is never published.
MIN_PUBLIC_ITEM_COUNT = 20

_TEXT_COLUMNS = {
    *("version", "version_a", "version_b"),
    *("action", "action_a", "action_b"),
    *("field", "value", "feed"),
}
_FLOAT_COLUMNS = {"weight", "weight_sq", "amount", "amount_sq", "delay"}


class TableShape(NamedTuple):
    """The key columns and the summed columns of one count table."""

    keys: tuple[str, ...]
    sums: tuple[str, ...]

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(
            (
                name,
                pl.String
                if name in _TEXT_COLUMNS
                else pl.Float64
                if name in _FLOAT_COLUMNS
                else pl.Int64,
            )
            for name in self.keys + self.sums
        )


_LEADING_KEYS = ("start", "version", "action")
_CELL_KEYS = ("predicted", "actual")
_WEIGHT_SUMS = ("weight", "weight_sq")
CELL_SUMS = (*_WEIGHT_SUMS, "amount", "amount_sq")

TABLE_SHAPES = {
    # By the model's window.
    "cells": TableShape((*_LEADING_KEYS, *_CELL_KEYS), ("items", *CELL_SUMS)),
    # By hour; `age` indexes AGE_EDGES, and is 0 for ALL_PREDICTIONS.
    "ages": TableShape((*_LEADING_KEYS, "age", *_CELL_KEYS), CELL_SUMS),
    # By hour, every prediction with a score.
    "bands": TableShape((*_LEADING_KEYS, "band", "predicted"), _WEIGHT_SUMS),
    # By day; `age` indexes DAY_AGE_EDGES, and `bin` indexes SCORE_EDGES.
    "scores": TableShape((*_LEADING_KEYS, "age", "bin", *_CELL_KEYS), CELL_SUMS),
    # By day, one field at a time; `age` indexes DAY_AGE_EDGES.
    "segments": TableShape((*_LEADING_KEYS, "field", "value", "age", *_CELL_KEYS), CELL_SUMS),
    # By hour, one field at a time, every prediction.
    "segment_hours": TableShape((*_LEADING_KEYS, "field", "value", "predicted"), _WEIGHT_SUMS),
    # By day, the items that two versions both scored; `version_a` sorts before `version_b`, and
    # `age` indexes DAY_AGE_EDGES.
    "pairs": TableShape(
        (
            *("start", "version_a", "version_b", "action_a", "action_b", "age"),
            *("predicted_a", "predicted_b", "actual"),
        ),
        CELL_SUMS,
    ),
    # By the hour in which labels became known, without repeats. `actual` is -1 for a withdrawal.
    # `matched` counts those with a prediction, and `delay` sums their delays in seconds.
    "arrivals": TableShape(("start", "feed", "actual"), ("labels", "matched", "delay")),
    # By the hour in which an item entered or left the positive class; no other `actual` occurs.
    "reports": TableShape((*_LEADING_KEYS, *_CELL_KEYS), CELL_SUMS),
}


@cache
def _make_empty_frame(name: str) -> pl.DataFrame:
    return pl.DataFrame(schema=TABLE_SHAPES[name].schema)


@dataclass(frozen=True)
class Counts:
    """One model's count tables. A key may occur in several rows, which are to be summed."""

    cells: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("cells"))
    ages: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("ages"))
    bands: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("bands"))
    scores: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("scores"))
    segments: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("segments"))
    segment_hours: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("segment_hours"))
    pairs: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("pairs"))
    arrivals: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("arrivals"))
    reports: pl.DataFrame = field(default_factory=lambda: _make_empty_frame("reports"))

    def get_frames(self) -> dict[str, pl.DataFrame]:
        """Return the frames by table name."""
        return {table.name: getattr(self, table.name) for table in fields(self)}

    def negate(self) -> Self:
        """Return the counts with every summed column negated."""
        frames = self.get_frames().items()
        return type(self)(
            **{name: frame.with_columns(-pl.col(TABLE_SHAPES[name].sums)) for name, frame in frames}
        )

    def aggregate(self) -> Self:
        """Return the counts aggregated to one row per key."""
        frames = self.get_frames().items()
        return type(self)(
            **{
                name: frame.group_by(TABLE_SHAPES[name].keys, maintain_order=True).sum()
                for name, frame in frames
            }
        )

    @classmethod
    def concat(cls, parts: list["Counts"]) -> Self:
        """Concatenate the rows of `parts`, without aggregating them."""
        parts = parts or [cls()]
        return cls(
            **{name: pl.concat([getattr(part, name) for part in parts]) for name in TABLE_SHAPES}
        )
