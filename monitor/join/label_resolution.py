"""Label resolution: which label is in effect for a prediction after each of its labels arrives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.domain.records import WITHDRAWN
from monitor.join.grouping import find_repeated_rows, find_run_starts
from monitor.join.rows import Indexes, Rows

_UNLABELLED = WITHDRAWN  # no label is in effect


class LabelMatches(NamedTuple):
    """Matched prediction and label rows, as parallel arrays, with undated labels dated."""

    prediction: Indexes
    label: Indexes
    ts: NDArray[np.int64]  # epoch microseconds
    known: NDArray[np.int64]  # epoch seconds


class CellDeltas(NamedTuple):
    """Cell deltas, as parallel arrays: a prediction enters (+1) or leaves (-1) an actual class."""

    prediction: Indexes
    actual: NDArray[np.int8]
    known: NDArray[np.int64]  # epoch seconds
    sign: NDArray[np.int8]

    def negate(self) -> "CellDeltas":
        """Return the same deltas with opposite signs."""
        return self._replace(sign=-self.sign)

    @classmethod
    def concat(cls, *parts: "CellDeltas") -> "CellDeltas":
        """Concatenate `parts` in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def compute_cell_deltas(matches: LabelMatches, labels: Rows) -> CellDeltas:
    """Return the cell deltas for every change of a prediction's resolved class.

    A prediction's labels are applied in order of `known`, then of arrival.
    """
    class_after = labels["actual"][matches.label]
    class_before = np.full_like(class_after, _UNLABELLED)
    multi_label = find_repeated_rows(matches.prediction)
    if multi_label.size:
        order = np.lexsort(
            [matches[i][multi_label] for i in (1, 3, 0)]
        )  # prediction, known, arrival
        multi_label = multi_label.take(order)
        history = LabelMatches(*(column.take(multi_label) for column in matches))
        starts = find_run_starts(history.prediction)
        class_after[multi_label] = resolved = _resolve_classes(
            history, labels.take(history.label), starts
        )
        class_before[multi_label] = np.where(
            starts == np.arange(len(starts)), _UNLABELLED, np.roll(resolved, 1)
        )

    def build_signed_deltas(classes: NDArray[np.int8], sign: int) -> CellDeltas:
        """Return a delta of `sign` in `classes` for each item whose class changed and is set."""
        rows = np.flatnonzero((class_before != class_after) & (classes != _UNLABELLED))
        signs = np.full(len(rows), sign, np.int8)
        return CellDeltas(matches.prediction[rows], classes[rows], matches.known[rows], signs)

    return CellDeltas.concat(
        build_signed_deltas(class_after, 1), build_signed_deltas(class_before, -1)
    )


def _resolve_classes(history: LabelMatches, labels: Rows, starts: Indexes) -> NDArray[np.int8]:
    """Return the resolved class after each label: the top-ranked of each feed's newest label.

    `history` is sorted by prediction, `labels` is parallel to it, and `starts` has its run starts.
    Every ordering here sorts by prediction first. A rank below the start of a prediction's run
    therefore belongs to an earlier prediction, so one running maximum serves all predictions.
    """
    by_time = np.lexsort([history.label, history.ts, history.prediction])
    by_rank = np.lexsort([history.label, history.ts, labels["precedence"], history.prediction])
    recency, rank = np.argsort(by_time), np.argsort(by_rank)
    best_rank = np.full(len(labels), -1)
    for feed in np.unique(labels["feed"]):
        newest_rank = np.maximum.accumulate(np.where(labels["feed"] == feed, recency, -1))
        newest_label = by_time[newest_rank]
        is_active = (newest_rank >= starts) & (labels["actual"][newest_label] != WITHDRAWN)
        best_rank = np.maximum(best_rank, np.where(is_active, rank[newest_label], -1))
    return np.where(best_rank >= 0, labels["actual"][by_rank[best_rank]], _UNLABELLED).astype(
        np.int8
    )
