"""Converts raw columns into one feed's labels."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import Model
from monitor.config.inputs import LabelFeed
from monitor.decode.formats.raw_table import Mask
from monitor.decode.mapping.base import InputMapping
from monitor.decode.mapping.converter import ColumnConverter, MappingResult, is_null
from monitor.decode.mapping.predictions import PredictionMapping
from monitor.decode.values.scalars import normalize_value
from monitor.domain.records import WITHDRAWN, Batch, Reject
from monitor.util.errors import MonitorError

_NAN_SPELLINGS = frozenset(["nan"])


class LabelMapping(InputMapping):
    """The mapping of one label feed. With `inline`, labels are read from prediction records."""

    def __init__(
        self,
        model: Model,
        feed: LabelFeed,
        all_models: Iterable[Model] = (),
        *,
        inline: bool = False,
    ) -> None:
        if sum(other.name == feed.name for other in model.feeds) > 1:
            raise MonitorError(f"`models.{model.name}.labels`: each feed needs a unique `name`")
        self._feed_index = model.feeds.index(feed)
        if inline:
            feed = replace(
                feed,
                id=model.predictions.id,
                id_parts=model.predictions.id_parts,
                model=None,
                where=(),
                tombstones="skip",
            )
        super().__init__(model, feed, all_models)
        if inline and self.fields["ts"] in ("ts", model.predictions.ts):
            del self.fields["ts"]  # that field is the prediction's time
        self.role, self.section = feed.name, f"models.{model.name}.labels"
        self.feed, self.is_inline = feed, inline
        self._class_codes = self._build_class_codes()
        self._class_codes |= {normalize_value(value): WITHDRAWN for value in feed.withdraw}
        if feed.constant is None:
            self.fields.setdefault("label", "label")
            self.required.append(("label",))
        else:
            self._constant_class = self._get_class_index(feed.constant, "constant")
        if inline:  # its rows must be the predictions' rows, item for item
            self.item_count_paths = PredictionMapping(model).item_count_paths

    def build_batch(self, frame: pl.DataFrame, rejects: list[Reject]) -> Batch:
        return Batch(self._empty_batch.predictions, frame, rejects)

    def get_frame(self, batch: Batch) -> pl.DataFrame:
        return batch.labels

    def _convert_columns(self, reading: ColumnConverter, now_seconds: int) -> dict[str, pl.Series]:
        """Return the label columns, applying the feed's withdrawal and skip settings."""
        feed, label_field = self.feed, self.fields.get("label", "label")
        if feed.constant is None:
            actual = reading.read_class_codes(label_field, self._class_codes)
        else:
            actual = reading.build_constant_column(self._constant_class, pl.Int8)
        if feed.withdraw_where:
            actual = _mark_withdrawn(actual, reading.evaluate_condition(feed.withdraw_where))
        if feed.tombstones == "withdraw":
            actual = _mark_withdrawn(actual, reading.table.get_tombstone_mask())
        self._skip_configured_values(reading, label_field, actual)
        if self.is_inline and actual.null_count():
            reading.skip_rows(
                is_null(actual)
                & (
                    reading.mask_blank(label_field)
                    | reading.mask_members(label_field, _NAN_SPELLINGS)
                )
            )
        return {
            "id": reading.read_ids(self._id_fields),
            "ts": reading.read_times(self.fields.get("ts"), now_seconds, required=False),
            "feed": reading.build_constant_column(self._feed_index, pl.Int8),
            "actual": reading.require_values(actual, label_field, self._describe_invalid_class),
        }


def fill_inline_label_times(labels: MappingResult, predictions: MappingResult) -> pl.DataFrame:
    """Return `labels.frame`, with each missing time set to that of the same row's prediction.

    Both outcomes come from one table. The time distinguishes the items that reuse an id.
    """
    row_times = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(predictions.kept_mask))
    row_times = row_times.scatter(np.flatnonzero(predictions.kept_mask), predictions.frame["ts"])
    return labels.frame.with_columns(
        labels.frame["ts"].fill_null(row_times.filter(labels.kept_mask))
    )


def _mark_withdrawn(actual: pl.Series, mask: Mask) -> pl.Series:
    """Return `actual` with WITHDRAWN where `mask` is true, without modifying it."""
    return actual.clone().scatter(np.flatnonzero(mask), WITHDRAWN) if mask.any() else actual
