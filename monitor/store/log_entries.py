"""Rows of the join log together with all that is stored beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from monitor.join.origins import Origins
from monitor.join.rows import TOMBSTONE, Indexes, Rows, concat_rows
from monitor.store.segment_values import SegmentValues


@dataclass(frozen=True)
class LogEntries:
    """Parallel columns. `ids` is None and `values` is empty for labels."""

    rows: Rows
    origins: Origins
    ids: pl.Series | None
    values: SegmentValues  # the segment values that the codes in `rows` do not give

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indexes: Indexes) -> Self:
        """Return the entries at `indexes`. A tombstone loses its id and its values."""
        rows, origins = self.rows.take(indexes), self.origins.take(indexes)
        if self.ids is None:
            return type(self)(rows, origins, None, {})
        tombstones = np.flatnonzero(rows["predicted"] == TOMBSTONE)
        values = {
            field: column.gather(indexes).scatter(tombstones, None)
            for field, column in self.values.items()
        }
        return type(self)(rows, origins, self.ids.gather(indexes).scatter(tombstones, ""), values)

    @classmethod
    def concat(cls, parts: Sequence["LogEntries"]) -> Self:
        """Concatenate `parts`, which are of one kind. There must be at least one."""
        rows = concat_rows([part.rows for part in parts])
        origins = concat_rows([part.origins for part in parts])
        frames = [
            pl.DataFrame({"": part.ids, **part.values}) for part in parts if part.ids is not None
        ]
        if not frames:
            return cls(rows, origins, None, {})
        columns = pl.concat(frames, how="diagonal_relaxed", rechunk=True).to_dict()
        return cls(rows, origins, columns.pop(""), columns)
