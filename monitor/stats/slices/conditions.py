"""Slices as conjunctions of conditions, and the integer encoding of the fields that they test."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from monitor.stats.arrays import Flags, Floats, Ints

MISSING = ""  # the value of a field that was not logged

# Bin edges of a numeric field, as quantiles: even in the middle, and finer in both tails.
_TAIL_QUANTILES = np.array([0.001, 0.003, 0.01, 0.025])
_EDGE_QUANTILES = np.concatenate([_TAIL_QUANTILES, np.arange(1, 20) / 20, 1 - _TAIL_QUANTILES])


class Condition(NamedTuple):
    """`field` equals `value`; or, if `value` is None, lies in [`low`, `high`).

    A bound of None is open. Equal bounds select that one number.
    """

    field: str
    value: str | None = None
    low: float | None = None
    high: float | None = None

    def format_value(self) -> str:
        """Return the value or the range as text.

        >>> Condition("amount", low=100, high=250).format_value()
        '100 to 250'
        """
        if self.value is not None:
            return self.value or "(missing)"
        low, high = (f"{bound or 0:.12g}" for bound in (self.low, self.high))
        if self.low is None:
            return "(present)" if self.high is None else f"under {high}"
        if self.high is None:
            return f"{low} or more"
        return low if self.low == self.high else f"{low} to {high}"


Slice = tuple[Condition, ...]  # all must hold; in the order of the fields


def format_slice(conditions: Iterable[Condition]) -> str:
    """Return the conditions as `field=value`, joined by ", "."""
    return ", ".join(f"{condition.field}={condition.format_value()}" for condition in conditions)


@dataclass(frozen=True)
class FieldColumn:
    """One field's value in each row.

    For a categorical field, `values` indexes `categories`, which is sorted. For a numeric field,
    `categories` is None and `values` holds floats, with NaN for missing.
    """

    name: str
    values: np.ndarray
    categories: pl.Series | None = None

    @classmethod
    def from_series(cls, series: pl.Series) -> Self:
        """Encode `series`, as numeric if its dtype is a float. Null is missing."""
        if series.dtype.is_float():
            numbers = series.cast(pl.Float64).to_numpy()
            return cls(series.name, np.where(np.isfinite(numbers), numbers, np.nan))
        text = series.cast(pl.String).fill_null(MISSING)
        categories = text.unique().sort()
        codes = text.cast(pl.Enum(categories)).to_physical().to_numpy()
        return cls(series.name, codes.astype(np.int32), categories)

    def take_rows(self, rows: np.ndarray) -> "FieldColumn":
        """Return the column of `rows`, an index array or a mask."""
        return FieldColumn(self.name, self.values[rows], self.categories)

    def mask_rows(self, condition: Condition) -> Flags:
        """Return whether each row satisfies `condition`."""
        if self.categories is not None:
            code = None if condition.value is None else self.categories.index_of(condition.value)
            return np.asarray(self.values == (-1 if code is None else code))
        if condition.value is not None:
            return np.asarray(np.isnan(self.values) & (condition.value == MISSING))
        low = -math.inf if condition.low is None else condition.low
        high = math.inf if condition.high is None else condition.high
        return np.asarray((self.values == low) | ((self.values > low) & (self.values < high)))


def mask_slice(columns: Sequence[FieldColumn], conditions: Slice) -> Flags:
    """Return whether each row of `columns`, which include every tested field, is in the slice."""
    by_name = {column.name: column for column in columns}
    is_member = np.ones(len(columns[0].values), np.bool_)
    for condition in conditions:
        is_member &= by_name[condition.field].mask_rows(condition)
    return is_member


@dataclass(frozen=True)
class BinnedField:
    """A field as bin codes. Its condition `i` selects the codes from `first[i]` to `last[i]`.

    A categorical field has one bin and one condition for each value that occurs. A numeric field
    has ordered bins, a last bin for missing values, and a condition for every run of bins.
    """

    column: FieldColumn
    is_error: Flags  # [row of `column`]
    codes: Ints  # [row]
    first: Ints  # [condition]
    last: Ints  # [condition]
    bin_keys: np.ndarray  # [bin]: the index into `column.categories`, or the lower edge

    @property
    def is_numeric(self) -> bool:
        return self.column.categories is None

    @classmethod
    def from_column(cls, column: FieldColumn, is_error: Flags) -> Self:
        """Bin `column`. Numeric edges follow the quantiles of all rows and of the error rows."""
        if column.categories is not None:
            is_present = np.bincount(column.values, minlength=1) > 0
            bins = np.arange(is_present.sum())
            codes = (np.cumsum(is_present) - 1)[column.values]
            return cls(column, is_error, codes, bins, bins, np.flatnonzero(is_present))
        is_missing = np.isnan(column.values)
        edges = _choose_edges(column.values[~is_missing], column.values[~is_missing & is_error])
        codes = np.where(is_missing, len(edges), edges.searchsorted(column.values, "right") - 1)
        first, last = (np.append(bins, len(edges)) for bins in np.triu_indices(len(edges)))
        return cls(column, is_error, codes, first, last, np.append(edges, math.inf))

    def sum_by_condition(self, bin_sums: Floats, conditions: Ints, axis: int) -> Floats:
        """Replace the bin axis `axis` of `bin_sums` by one over the indexes `conditions`."""
        if not self.is_numeric:
            return bin_sums.take(conditions, axis)
        cumulative = bin_sums.cumsum(axis)
        preceding = (cumulative - bin_sums).take(self.first[conditions], axis)
        return np.asarray(cumulative.take(self.last[conditions], axis) - preceding)

    def mask_rows(self, condition_index: int) -> Flags:
        """Return whether each row satisfies the condition."""
        first, last = self.first[condition_index], self.last[condition_index]
        return np.asarray((self.codes >= first) & (self.codes <= last))

    def decode_condition(self, condition_index: int) -> Condition:
        """Return the condition with that index."""
        name, first, last = self.column.name, *(a[condition_index] for a in (self.first, self.last))
        if self.column.categories is not None:
            return Condition(name, self.column.categories[int(self.bin_keys[first])])
        if first == len(self.bin_keys) - 1:
            return Condition(name, MISSING)
        low, high = float(self.bin_keys[first]), float(self.bin_keys[last + 1])
        condition = Condition(name, None, *(x if math.isfinite(x) else None for x in (low, high)))
        members = self.column.values[self.column.mask_rows(condition) & self.is_error]
        if members.size and members.min() == members.max():  # the field is constant
            return Condition(name, None, float(members[0]), float(members[0]))
        return condition


def _choose_edges(values: Floats, error_values: Floats) -> Floats:
    """Return ascending lower bin edges from -inf: rounded quantiles, and bins for point masses.

    A value that two quantiles share is a point mass, such as the default of a broken feature.
    """
    edges = [np.array([-math.inf])]
    for sample, quantiles in ((values, _EDGE_QUANTILES), (error_values, np.arange(1, 10) / 10)):
        if sample.size:
            points, counts = np.unique(
                np.quantile(sample, quantiles, method="lower"), return_counts=True
            )
            # Round to a hundredth of the spread at least, so that offset values stay distinct.
            spread = max(np.ptp(points), np.finfo(float).tiny)
            scale = np.clip(np.abs(points), spread * 1e-9, spread)
            digits = (1 - np.floor(np.log10(scale))).astype(int).tolist()
            rounded = [round(x, n) for x, n in zip(points.tolist(), digits, strict=True)]
            masses = points[counts > 1]
            successors = [values[values > mass].min(initial=math.inf) for mass in masses]
            edges += [np.array(rounded), masses, np.array(successors)]
    unique_edges = np.unique(np.concatenate(edges))
    return np.asarray(unique_edges[unique_edges < math.inf])
