"""The record types that pass from the sources, through decoding, to the join."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import polars as pl

from monitor.config import Model
from monitor.domain.row_log import RowChunk
from monitor.util.times import DAY, MICROS_PER_SECOND

WITHDRAWN = -1  # as a label's class: its feed withdraws its earlier label
MAX_AHEAD_SECONDS = DAY  # a time further ahead of the wall clock is a reject

LABEL_SCHEMA = pl.Schema(
    {
        "id": pl.String,
        "ts": pl.Int64,  # microseconds; null if the label is undated
        "feed": pl.Int8,  # index into the model's feeds
        "actual": pl.Int8,  # index into the model's classes, or WITHDRAWN
    }
)


def build_prediction_schema(model: Model) -> pl.Schema:
    """Return the schema of `Batch.predictions` for `model`."""
    return pl.Schema(
        {
            "id": pl.String,
            "ts": pl.Int64,  # microseconds
            "version": pl.String,  # "" if none was logged
            "predicted": pl.Int8,  # index into the model's classes
            "score": pl.Float64,  # of the positive class; null if none was logged
            "weight": pl.Float64,
            "amount": pl.Float64,  # as logged, with its sign; 0 if none was logged
        }
        | ({"action": pl.String} if model.actions else {})  # a key of `model.actions`
        | {
            # A missing number is null, and missing text is "".
            f"segment_{index}": pl.Float64 if name in model.numeric_segments else pl.String
            for index, name in enumerate(model.segments)
        }
    )


class Reject(NamedTuple):
    """A record that could not be read, with what is needed to try it again."""

    role: str  # "predictions", or the name of a label feed
    source: str  # topic or file
    partition: int | None  # None for a file
    offset: int | None  # in a file, the line or row
    reason: str
    payload: bytes
    context: str = ""  # the decoder's own JSON: key, headers, timestamp, header row
    load: int = 0  # the id of its file's load, or 0


class Partition(NamedTuple):
    topic: str
    number: int


@dataclass(frozen=True)
class Batch:
    """One model's records, each frame in order of arrival."""

    predictions: pl.DataFrame
    labels: pl.DataFrame
    rejects: list[Reject] = field(default_factory=list)
    # The event time, in seconds, that each partition was read up to: the median of its last few
    # records, so that one wrong clock does not move it.
    partition_watermarks: dict[Partition, int] = field(default_factory=dict)

    @classmethod
    def empty(cls, model: Model) -> Self:
        return cls(
            pl.DataFrame(schema=build_prediction_schema(model)), pl.DataFrame(schema=LABEL_SCHEMA)
        )

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> Self:
        return cls(
            pl.concat([batch.predictions for batch in batches]),
            pl.concat([batch.labels for batch in batches]),
            [reject for batch in batches for reject in batch.rejects],
            {
                partition: time
                for batch in batches
                for partition, time in batch.partition_watermarks.items()
            },
        )

    def __len__(self) -> int:
        return self.predictions.height + self.labels.height

    @property
    def new_labels(self) -> pl.DataFrame:
        """The labels without those that are `reread` from a file that was counted before."""
        if "reread" not in self.labels:
            return self.labels
        return self.labels.filter(~self.labels["reread"].fill_null(False))

    @property
    def newest_time(self) -> int | None:
        """The latest record time in epoch seconds, or None if no record has one."""
        times = [frame["ts"].max() for frame in (self.predictions, self.labels)]
        return max(
            (time // MICROS_PER_SECOND for time in times if isinstance(time, int)), default=None
        )


@dataclass(frozen=True)
class MessageBatch:
    """Consecutive raw messages of one partition, as parallel lists."""

    partition: Partition
    offsets: Sequence[int]
    values: list[bytes | None]  # None is a tombstone
    timestamps: Sequence[int]  # milliseconds
    keys: list[bytes | None] | None = None  # only when a mapping asks for them
    headers: list[Sequence[tuple[str, bytes | None]]] | None = None  # likewise


class Position(NamedTuple):
    """The next offset to read in a partition."""

    offset: int
    topic_id: str  # distinguishes a recreated topic from the old one


class PositionAdvance(NamedTuple):
    """A move of one partition's position. It is stored only if the database still has `old`."""

    partition: Partition
    old: Position | None  # None on the first read
    new: Position
    lost_count: int = 0  # offsets that were deleted before they were read
    loss_description: str = ""  # the cause of the loss; also set when `lost_count` is unknown
    row_chunk: RowChunk | None = None  # of a SQL input; stored with the position
