"""The join's record format: fixed-width rows, with text replaced by hashes and codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars_hash
from numpy.typing import NDArray

from monitor.domain.buckets import find_score_bins
from monitor.util.times import MICROS_PER_SECOND

Rows = NDArray[np.void]
Keys = NDArray[np.uint64]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]

SHARD_COUNT = 8
UNDATED = np.iinfo(np.int64).min  # as a label's `ts`: it takes its prediction's time
# As a prediction's `predicted`: it has expired, and remains only so that its labels, which expire
# later, are not matched to the next item with its id.
TOMBSTONE = -1

# Both layouts are part of the database format, and both begin with the key.
LABEL_DTYPE = np.dtype(
    [
        ("key", "<u8"),
        ("ts", "<i8"),  # microseconds
        ("known", "<i8"),  # seconds: its `ts`, or the clock on arrival if that was later
        ("reach", "<i4"),  # seconds from `ts` within which it matches a prediction
        ("precedence", "<i4"),
        ("feed", "<i2"),
        ("actual", "i1"),
        ("reread", "?"),  # from a file that was counted before, so it is not a new arrival
    ]
)


def build_prediction_dtype(segment_field_count: int) -> np.dtype[np.void]:
    """Return the dtype of a prediction row with `segment_field_count` segment codes.

    Segments come last, so a row written before a field was added is a prefix of the new layout.
    """
    return np.dtype(
        [
            ("key", "<u8"),
            ("ts", "<i8"),
            ("weight", "<f8"),
            ("amount", "<f8"),
            ("score", "<f4"),
            ("version", "<i4"),
            ("bin", "<i2"),
            ("predicted", "i1"),
            ("action", "<i2"),  # a dictionary code; 0 for NO_ACTION
            # A dictionary code, 0 if not recorded, or the negative hash of an untracked value.
            *((f"segment_{i}", "<i4") for i in range(segment_field_count)),
        ]
    )


class Records(NamedTuple):
    """Prediction rows and label rows. Rows with the same key are in arrival order."""

    predictions: Rows
    labels: Rows

    def concat_keys(self) -> Keys:
        """Return the keys of the predictions, followed by those of the labels."""
        return np.concatenate([self.predictions["key"], self.labels["key"]])


def concat_rows(parts: Sequence[Rows]) -> Rows:
    """Concatenate row arrays of one dtype into a new array."""
    # As raw bytes: numpy would otherwise copy field by field.
    layout = parts[0].dtype
    return np.concatenate([part.view(f"V{layout.itemsize}") for part in parts]).view(layout)


def concat_records(parts: Sequence[Records]) -> Records:
    """Concatenate the predictions, and the labels, of `parts` in order."""
    return Records(*(concat_rows(kind) for kind in zip(*parts, strict=True)))


def hash_ids(ids: pl.Series, seed: int) -> pl.Series:
    """Hash each id to a 64-bit key with XXH3 and `seed`."""
    return ids.to_frame("id").select(key=polars_hash.col("id").nchash.xxh3_64(seed=seed))["key"]


def get_shard_indexes(keys: Keys) -> NDArray[np.uint8]:
    """Return each key's shard index, from its top bits; the hash index uses the low bits."""
    return (keys // (2**64 // SHARD_COUNT)).astype(np.uint8)


def get_event_times(rows: Rows) -> NDArray[np.int64]:
    """Return the time that each row's expiry is based on, in epoch seconds."""
    return rows["known"] if rows.dtype == LABEL_DTYPE else rows["ts"] // MICROS_PER_SECOND


def make_tombstones(predictions: Rows) -> Rows:
    """Return copies of `predictions` that keep only the key, time and version."""
    tombstones = np.zeros_like(predictions)
    for field in ("key", "ts", "version"):
        tombstones[field] = predictions[field]
    tombstones["predicted"] = TOMBSTONE
    return tombstones


def pack_rows(
    frame: pl.DataFrame, layout: np.dtype[np.void], encoded_columns: Mapping[str, Any]
) -> Rows:
    """Build rows of dtype `layout` from `frame`; `encoded_columns` overrides its columns.

    A field that is in neither is zero.
    """
    rows = np.zeros(frame.height, layout)
    for name in layout.names or ():
        if name in encoded_columns:
            rows[name] = encoded_columns[name]
        elif name == "bin":
            rows[name] = find_score_bins(frame["score"].to_numpy())
        elif name in frame and frame[name].dtype != pl.String:
            with np.errstate(over="ignore"):  # a score that overflows float32 keeps its bin
                rows[name] = frame[name].to_numpy()
    return rows
