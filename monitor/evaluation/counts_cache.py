"""An in-memory copy of one model's recent counts, kept current from the journal."""

import polars as pl

from monitor.config import Model
from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES, Counts
from monitor.stats.limits import LOOKBACK_SECONDS
from monitor.stats.nowcast.calibration import Calibration
from monitor.stats.nowcast.history import CountHistory, get_lookback_seconds
from monitor.stats.shadows import PAIR_KEYS, compute_counted_shares, list_versions
from monitor.store import writing
from monitor.store.evaluations import ModelProgress
from monitor.store.reading import ModelReader
from monitor.util.times import DAY

_MAX_CELL_CHUNKS = 32  # appended deltas after which `cells` is aggregated again


class CountsCache:
    """Holds the `history` that evaluation reads and, optionally, the counts that are exported.

    If `span_seconds` is given, `cells` covers that duration before the settled boundary and
    everything after it, `arrivals` covers the last two days, and `totals` is filled. `cells` may
    have several rows for one key, which a reader must sum.
    """

    def __init__(self, model: Model, span_seconds: int | None = None) -> None:
        self._model, self._span_seconds = model, span_seconds
        self.history = CountHistory(model)
        self.cells, self.arrivals = Counts().cells, Counts().arrivals
        self.reports = Counts().reports  # only for a model with `limits`
        self._pairs = Counts().pairs  # of all predictions, by PAIR_KEYS
        self._versions: list[str] = []  # oldest first; has every version in `_pairs`
        self.calibration: Calibration | None = None  # of the last exported estimates
        self.totals: dict[str, int] = {}
        self._cells_start = 0  # epoch seconds from which `cells` is complete

    def update_counts(
        self, reader: ModelReader, previous: ModelProgress | None, current: ModelProgress
    ) -> bool:
        """Advance the cache from `previous` to `current`, and return whether that was incremental.

        If `previous` is None or the journal lacks a revision since then, the counts are reloaded
        and `history` is replaced by a new object.
        """
        deltas = (
            writing.read_journal(reader.connection, current.model_id, previous.revision)
            if previous
            else []
        )
        is_incremental = (
            previous is not None and len(deltas) == current.revision - previous.revision
        )
        delta = Counts.concat(deltas)
        if is_incremental:
            self.history.add(delta)
        else:
            self.history = CountHistory(self._model)
            start = current.evaluated_until - get_lookback_seconds(self._model)
            self.history.add(reader.read_counts(*CountHistory.TABLES, "pairs", start=start))
        if self._span_seconds is not None:
            start = reader.timeline.get_settled_boundary(self._model) - self._span_seconds
            if self._model.limits:  # the horizon tells whether a month's reports can be complete
                start -= LOOKBACK_SECONDS
            start = start // DAY * DAY
            if is_incremental and start >= self._cells_start:
                self.cells = _append_cells(self.cells, delta.cells, start)
                if not delta.pairs.is_empty():
                    new_pairs = delta.pairs.filter(actual=ALL_PREDICTIONS)
                    self._set_pairs(
                        reader, pl.concat([self._pairs, new_pairs[self._pairs.columns]])
                    )
            else:
                self.cells = reader.read_table("cells", start)
                pairs = reader.read_table("pairs", start, by=PAIR_KEYS, actual=ALL_PREDICTIONS)
                self._set_pairs(reader, pairs)
            self._cells_start = start
            self.arrivals = reader.read_table("arrivals", reader.timeline.now - 2 * DAY)
            self.totals = reader.read_totals()
            if self._model.limits:
                self.reports = reader.read_table("reports", reader.timeline.now - LOOKBACK_SECONDS)
        return is_incremental

    def compute_counted_shares(self) -> pl.DataFrame:
        """Return the argument of `apply_counted_shares` with which no item counts twice."""
        return compute_counted_shares(self.cells, self._pairs, self._versions)

    def _set_pairs(self, reader: ModelReader, pairs: pl.DataFrame) -> None:
        self._pairs = pairs.group_by(PAIR_KEYS).agg(pl.sum("weight"))
        if not {*self._pairs["version_a"], *self._pairs["version_b"]} <= set(self._versions):
            self._versions = list_versions(reader.read_table("cells", by=("start", "version")))


def _append_cells(cells: pl.DataFrame, delta: pl.DataFrame, start: int) -> pl.DataFrame:
    """Append `delta`. At _MAX_CELL_CHUNKS chunks, sum by key and drop the rows before `start`."""
    cells = pl.concat([cells, delta], rechunk=False)
    if cells.n_chunks() < _MAX_CELL_CHUNKS:
        return cells
    return (
        cells.filter(pl.col("start") >= start).group_by(TABLE_SHAPES["cells"].keys).sum().rechunk()
    )
