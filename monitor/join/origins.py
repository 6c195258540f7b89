"""Where a row of the join log came from, and in which order. Undoing a load needs both."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

NO_LOAD = 0  # as a load id: the record came from a source, or from a file that 0.1.0 loaded
LOAD_COLUMN = "load"  # optional in the frames of a `Batch`; null or absent means NO_LOAD

# `sequence` orders the rows of one shard and kind by arrival, dropped repeats included.
ORIGIN_DTYPE = np.dtype([("load", "<i8"), ("sequence", "<i8")])
Origins = NDArray[np.void]


def make_origins(load_ids: np.ndarray | int, chunk_number: int, indexes: np.ndarray) -> Origins:
    """Return the origins of the rows at `indexes` in the batch that was given `chunk_number`."""
    origins = np.empty(len(indexes), ORIGIN_DTYPE)
    origins["load"], origins["sequence"] = load_ids, indexes + (chunk_number << 32)
    return origins


def get_load_ids(frame: pl.DataFrame) -> np.ndarray:
    """Return the load id of each record of `frame`."""
    if LOAD_COLUMN not in frame:
        return np.full(frame.height, NO_LOAD, np.uint32)
    return frame[LOAD_COLUMN].fill_null(NO_LOAD).to_numpy()
