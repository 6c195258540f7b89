"""Bounded, decaying statistics of one segment field's values, for ranking them."""

import numpy as np
from numpy.typing import NDArray

from monitor.join.grouping import factorize_keys

Hashes = NDArray[np.int32]

MAX_ENTRIES = 20_000
NO_DAY = 2**40  # later than every day
# Volume and amount are known at once. Errors are rare and late, so they decay more slowly.
HALF_LIFE_DAYS = {"volume": 2, "amount": 2, "errors": 14}
CHANCE_ERROR_COUNT = 2  # among thousands of values, many have this number of errors by chance

ENTRY_DTYPE = np.dtype(
    [
        ("hash", "i4"),
        ("items", "f8"),  # unweighted, and without decay
        *((name, "f8") for name in HALF_LIFE_DAYS),
        ("first_day", "i8"),  # days since the epoch
        ("last_day", "i8"),
        ("first_other_day", "i8"),  # of the items that are counted as OTHER and await a recount
    ]
)


def create_entries(hashes: Hashes) -> NDArray[np.void]:
    """Return an entry with no items for each of `hashes`."""
    entries = np.zeros(len(hashes), ENTRY_DTYPE)
    entries["hash"], entries["last_day"] = hashes, -NO_DAY
    entries["first_day"] = entries["first_other_day"] = NO_DAY
    return entries


class ValueStatistics:
    """The `entries` of at most MAX_ENTRIES values, sorted by hash. The least important are dropped.

    A dropped value starts again from zero, so `items` is a lower bound.
    """

    def __init__(self) -> None:
        self.entries = np.zeros(0, ENTRY_DTYPE)
        self._newest_day = -NO_DAY

    def add_entries(self, new: NDArray[np.void]) -> None:
        """Merge `new`, in which a hash may repeat, after decaying the sums to its last day."""
        elapsed_days = int(new["last_day"].max(initial=self._newest_day)) - self._newest_day
        self._newest_day += elapsed_days
        for name, half_life_days in HALF_LIFE_DAYS.items() if elapsed_days else ():
            self.entries[name] *= 0.5 ** (elapsed_days / half_life_days)
        indexes, is_known = self.find_entries(new["hash"])
        if not is_known.all():
            hashes = np.concatenate([self.entries["hash"], new["hash"]])
            old_indexes, indexes = np.split(factorize_keys(hashes), [len(self.entries)])
            merged = create_entries(np.zeros(max([*old_indexes[-1:], indexes.max()]) + 1, np.int32))
            merged[old_indexes], merged["hash"][indexes] = self.entries, new["hash"]
            self.entries = merged
        for name in ("items", *HALF_LIFE_DAYS):
            self.entries[name] += np.bincount(indexes, new[name], len(self.entries))
        np.minimum.at(self.entries["first_day"], indexes, new["first_day"])
        np.maximum.at(self.entries["last_day"], indexes, new["last_day"])
        np.minimum.at(self.entries["first_other_day"], indexes, new["first_other_day"])
        if len(self.entries) > MAX_ENTRIES:
            kept = np.argpartition(-self.compute_importance(), MAX_ENTRIES)[:MAX_ENTRIES]
            self.entries = self.entries.take(np.sort(kept))

    def find_entries(self, hashes: Hashes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Return each hash's index in `entries`, and a mask of the hashes that have an entry."""
        if not len(self.entries):
            return np.zeros(len(hashes), np.intp), np.zeros(len(hashes), np.bool_)
        known_hashes = self.entries["hash"].copy()
        indexes = np.minimum(known_hashes.searchsorted(hashes), len(known_hashes) - 1)
        return indexes, known_hashes.take(indexes) == hashes

    def compute_importance(self) -> NDArray[np.float64]:
        """Return, per entry, the sum of its shares of the volume, the amount and the errors."""
        volume, amount, errors = (self.entries[name] for name in HALF_LIFE_DAYS)
        excess_errors = np.maximum(errors - CHANCE_ERROR_COUNT, 0)
        return np.asarray(
            volume / (volume.sum() or 1)
            + amount / (amount.sum() or 1)
            + excess_errors / (errors.sum() or 1)
        )
