"""A decoded batch prepared for the join, with hashed keys and arrival metadata."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.domain.ids import IdFolding, fold_ids
from monitor.domain.records import Batch
from monitor.join.dictionary import DictionaryEncoder, DictionaryEntry
from monitor.join.rows import (
    LABEL_DTYPE,
    SHARD_COUNT,
    UNDATED,
    Records,
    Rows,
    build_prediction_dtype,
    get_shard_indexes,
    hash_ids,
    pack_rows,
)
from monitor.util.times import MICROS_PER_SECOND


@dataclass(frozen=True)
class KeyedBatch:
    """A keyed batch. Feeds and segment fields are stored by name, so any worker can read it."""

    predictions: pl.DataFrame
    labels: pl.DataFrame

    @classmethod
    def from_batch(
        cls,
        model: Model,
        batch: Batch,
        seed: int,
        *,
        clock: int | None,
        reach: int,
        undated: int,
        id_folding: IdFolding = IdFolding.LOWER,
    ) -> Self:
        """Fold and hash the ids of `batch` with `seed`, and add each label's arrival metadata.

        `clock` is the event clock in epoch seconds, or None for a backfill, whose labels became
        known at their own `ts`. `reach` is the maximum distance in seconds between a label and its
        prediction. `undated` is the arrival time, in epoch seconds, given to labels without `ts`.
        """
        known_times = (pl.col("ts") // MICROS_PER_SECOND).fill_null(undated)
        feed_indexes = batch.labels["feed"]
        precedences = pl.Series([feed.precedence for feed in model.feeds]).clip(-(2**31), 2**31 - 1)
        labels = batch.labels.with_columns(
            key=hash_ids(fold_ids(batch.labels["id"], id_folding), seed),
            ts=pl.col("ts").fill_null(UNDATED),
            known=known_times if clock is None else known_times.clip(lower_bound=clock),
            reach=pl.lit(min(reach, 2**31 - 1), pl.Int32),
            reread=pl.col("reread").fill_null(False) if "reread" in batch.labels else False,
            precedence=precedences.gather(feed_indexes),
            feed=pl.Series([feed.name for feed in model.feeds]).gather(feed_indexes),
        )
        segment_columns = {
            f"segment_{i}": f"segment:{field}" for i, field in enumerate(model.segments)
        }
        predictions = batch.predictions.rename(segment_columns)
        keys = hash_ids(fold_ids(predictions["id"], id_folding), seed)
        return cls(predictions.with_columns(key=keys), labels)

    def __len__(self) -> int:
        return self.predictions.height + self.labels.height

    @property
    def newest_time(self) -> int:
        """The time of the latest prediction in epoch seconds, or 0 if there is none."""
        latest_ts = self.predictions["ts"].max()
        return latest_ts // MICROS_PER_SECOND if isinstance(latest_ts, int) else 0

    @classmethod
    def concat(cls, batches: Sequence["KeyedBatch"]) -> Self:
        """Concatenate `batches` in order. A column that one of them lacks is null."""
        return cls(
            pl.concat([batch.predictions for batch in batches], how="diagonal_relaxed"),
            pl.concat([batch.labels for batch in batches], how="diagonal_relaxed"),
        )

    def select_shards(self, shards: Collection[int]) -> Self:
        """Return the records whose keys belong to `shards`."""
        is_selected = np.isin(np.arange(SHARD_COUNT), list(shards))
        frames = (self.predictions, self.labels)
        return type(self)(
            *(
                frame.filter(is_selected.take(get_shard_indexes(frame["key"].to_numpy())))
                for frame in frames
            )
        )

    def find_missing_entries(
        self, dictionary: DictionaryEncoder, now: int
    ) -> list[DictionaryEntry]:
        """Return the dictionary entries that `records` needs; `now` is in epoch seconds."""
        return [
            name
            for kind, values in self._iter_text_columns()
            for name in dictionary.find_missing_entries(kind, values, now)
        ]

    def encode_records(
        self, dictionary: DictionaryEncoder, segment_codes: Mapping[str, np.ndarray]
    ) -> Records:
        """Encode the batch as join rows, with `segment_codes` by field.

        `dictionary` must already include `find_missing_entries`.
        """
        codes = {
            kind: dictionary.encode(kind, values) for kind, values in self._iter_text_columns()
        }
        for field, field_codes in segment_codes.items():
            codes[f"segment_{dictionary.segment_fields.index(field)}"] = field_codes
        layout = build_prediction_dtype(len(dictionary.segment_fields))
        return Records(
            pack_rows(self.predictions, layout, codes), pack_rows(self.labels, LABEL_DTYPE, codes)
        )

    def get_uncoded_values(self, rows: Rows, dictionary: DictionaryEncoder) -> dict[str, pl.Series]:
        """Return by field the segment values that the codes in `rows` do not give; others are null.

        `rows` are this batch's encoded predictions.
        """
        values = {}
        for index, field in enumerate(dictionary.segment_fields):
            if (kind := f"segment:{field}") not in self.predictions:
                continue
            column = self.predictions[kind]
            if (is_coded := rows[f"segment_{index}"] > 0).all():
                continue
            values[field] = column.clone().scatter(np.flatnonzero(is_coded), None)
        return values

    def _iter_text_columns(self) -> Iterator[tuple[str, pl.Series]]:
        """Yield (dictionary kind, values) for each text column but the ids and the segments."""
        yield "version", self.predictions["version"]
        if "action" in self.predictions:
            yield "action", self.predictions["action"]
        yield "feed", self.labels["feed"]
