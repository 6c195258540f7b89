"""Decides which items of the join log are in the slice search's sample, and at what weight.

An item is in the sample if a uniform number from its id is below its probability. That depends
only on what was known at the time, so a replay draws the same sample as a live run.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.domain.counts import ALL_PREDICTIONS, CELL_SUMS
from monitor.join.grouping import find_run_starts
from monitor.join.label_resolution import CellDeltas
from monitor.join.rows import Indexes, Keys, Rows, get_event_times
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR

# Maps each hour's number of items to the number to sample, of the flagged and of the others.
HourlyBudget = Callable[[Floats], Floats]

_NEVER = np.iinfo(np.int64).max


class JoinedItems(NamedTuple):
    """The predictions that may be in the sample, as parallel arrays, and their label changes."""

    rows: Rows
    items: Ints  # see `SampleRows.item`
    uniform: Floats
    is_counted: Flags  # false for a repeat
    deltas: CellDeltas  # `prediction` indexes `rows`


def get_uniform_numbers(hashes: Keys) -> Floats:
    """Return a number in [0, 1) for each hash of an id, from bits that do not select a shard."""
    return np.asarray(hashes.astype(np.uint32) / 2**32)


class SamplingDesign:
    """Poisson sampling by hour, with probability proportional to size above the mean size."""

    def __init__(self, reader: ModelReader, start: int, end: int, budget: HourlyBudget) -> None:
        self._first_hour, self._positive_index = start // HOUR, reader.model.positive_index
        cells = reader.read_table(
            "cells", start // HOUR * HOUR, end, ("start", "predicted"), actual=ALL_PREDICTIONS
        )
        self._hour_count = -(-end // HOUR) - self._first_hour
        groups = self._get_groups(cells["start"].to_numpy(), cells["predicted"].to_numpy())
        items, weight, amount = (
            np.bincount(groups, cells[name].cast(pl.Float64).abs(), 2 * self._hour_count)
            for name in ("items", "weight", "amount")
        )
        self._budgets = budget(items.reshape(-1, 2).sum(1)).repeat(2)
        self._probabilities = self._budgets / np.maximum(items, 1)
        self._per_weight = items / np.maximum(weight, TINY)
        self._per_amount = items / np.maximum(amount, TINY) * (amount > 0)

    def compute_probabilities(self, rows: Rows) -> Floats:
        """Return the inclusion probability of each prediction row, whatever its labels."""
        groups = self._get_groups(get_event_times(rows), rows["predicted"])
        return np.minimum(self._probabilities[groups] * self._compute_sizes(rows, groups), 1)

    def compute_error_probabilities(self, rows: Rows, known: Ints, uniform: Floats) -> Floats:
        """Return the probabilities of all the errors `rows`, first labelled at `known`.

        Each day's first errors are all included, up to the budget; then the k-th has a probability
        of budget / k. So the sample grows only with the logarithm of the number of errors.
        """
        times = get_event_times(rows)
        groups = self._get_groups(times, rows["predicted"])
        days = 2 * (times // DAY) + groups % 2
        order = np.lexsort([uniform, known, days])
        ranks = np.empty(len(rows))
        ranks[order] = np.arange(len(rows)) - find_run_starts(days[order]) + 1
        daily_budgets = self._budgets[groups] * (DAY / HOUR)
        probabilities = daily_budgets / ranks * self._compute_sizes(rows, groups)
        return np.clip(probabilities, self.compute_probabilities(rows), 1)

    def _get_groups(self, times: Ints, predicted: np.ndarray) -> Ints:
        hours = np.clip(times // HOUR - self._first_hour, 0, self._hour_count - 1)
        return np.asarray(2 * hours + (predicted == self._positive_index))

    def _compute_sizes(self, rows: Rows, groups: Ints) -> Floats:
        """Return each row's weight or amount over the mean of its hour, at least 1."""
        relative = np.maximum(
            self._per_weight[groups], np.abs(rows["amount"]) * self._per_amount[groups]
        )
        return np.asarray(np.maximum(rows["weight"] * relative, 1))


def draw_sample_rows(design: SamplingDesign, joined: JoinedItems, strata: Ints) -> pl.DataFrame:
    """Return the columns of SampleRows, and each row's `index` in `joined.rows` and `strata`."""
    rows, uniform, times = joined.rows, joined.uniform, get_event_times(joined.rows)
    labelled, actual, known, sign = (column.astype(np.int64) for column in joined.deltas)
    known, is_wrong = np.maximum(known, times[labelled]), actual != rows["predicted"][labelled]
    error_known = np.full(len(rows), _NEVER)
    np.minimum.at(error_known, labelled[is_wrong], known[is_wrong])
    errors = np.flatnonzero(error_known < _NEVER)
    base = design.compute_probabilities(rows)
    raised = base.copy()
    raised[errors] = design.compute_error_probabilities(
        rows.take(errors), error_known[errors], uniform[errors]
    )

    def build_frame(
        index: Indexes, known: Ints, actual: Ints | int, sign: Ints | int, inclusion: Floats
    ) -> pl.DataFrame:
        weight = rows["weight"][index] / inclusion
        amount = weight * np.abs(rows["amount"][index])
        sums = weight, weight**2, amount, amount**2
        columns = {
            "index": index,
            "time": times[index],
            "known": known,
            "stratum": strata[index],
            "actual": np.broadcast_to(actual, len(index)).astype(np.int64),
            **{name: sign * column for name, column in zip(CELL_SUMS, sums, strict=True)},
            "inclusion": inclusion,
            "item": joined.items[index],
        }
        return pl.DataFrame(columns).filter(uniform[index] < inclusion)

    counted, moved = np.flatnonzero(joined.is_counted), np.flatnonzero(raised > base)
    label_inclusion = np.where(is_wrong, raised[labelled], base[labelled])
    return pl.concat(
        [
            build_frame(counted, times[counted], ALL_PREDICTIONS, 1, base[counted]),
            build_frame(labelled, known, actual, sign, label_inclusion),
            # Once it is known as an error, a prediction counts at its raised probability.
            build_frame(moved, error_known[moved], ALL_PREDICTIONS, -1, base[moved]),
            build_frame(moved, error_known[moved], ALL_PREDICTIONS, 1, raised[moved]),
        ]
    )
