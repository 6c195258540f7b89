"""The in-memory rows of one log, with a vectorised hash index."""

from itertools import combinations

import numpy as np

from monitor.join.rows import Indexes, Keys, Rows

_END_OF_CHAIN = 0  # row numbers in the chains start at 1
_LOW_32_BITS = 0xFFFF_FFFF


def sort_unique(values: np.ndarray) -> np.ndarray:
    """Return the sorted unique `values`. Several times faster than `np.unique`, which hashes."""
    values = np.sort(values)
    is_first = np.ones(len(values), np.bool_)
    is_first[1:] = values[1:] != values[:-1]
    return values.compress(is_first)


class HashIndex:
    """A chained hash table from keys to row indexes, with a fixed capacity.

    It compares the upper 32 bits of each key, so a lookup can, rarely, return a row of another key.
    """

    def __init__(self, capacity: int) -> None:
        self._heads = np.zeros(1 << (capacity * 2 // 3).bit_length(), np.uint32)
        # Each link packs the key's upper 32 bits with the next row: one cache miss per step.
        self._links = np.empty(capacity + 1, np.uint64)
        self._size = 0

    def add(self, keys: Keys) -> None:
        """Index `keys` as the next rows. The total must not exceed the capacity."""
        rows = np.arange(self._size + 1, self._size + 1 + len(keys))
        slots, tags = self._compute_slots(keys), keys & ~np.uint64(_LOW_32_BITS)
        self._size += len(keys)
        while rows.size:  # each pass inserts one of the rows that collide on a slot
            self._links[rows] = tags | self._heads.take(slots)
            self._heads[slots] = rows
            collided = np.flatnonzero(self._heads.take(slots) != rows)
            rows, slots, tags = rows.take(collided), slots.take(collided), tags.take(collided)

    def find(self, keys: Keys) -> tuple[Indexes, Indexes]:
        """Return every match as (index into `keys`, row index), in two parallel arrays."""
        key_indexes = np.arange(len(keys))
        rows = self._heads.take(self._compute_slots(keys)).astype(np.intp)
        matched_keys, matched_rows = [key_indexes[:0]], [rows[:0]]
        while (active := np.flatnonzero(rows != _END_OF_CHAIN)).size:
            key_indexes, rows, keys = key_indexes.take(active), rows.take(active), keys.take(active)
            links = self._links.take(rows)
            hits = np.flatnonzero((links ^ keys) <= _LOW_32_BITS)
            matched_keys.append(key_indexes.take(hits))
            matched_rows.append(rows.take(hits))
            rows = (links & _LOW_32_BITS).view(np.intp)
        return np.concatenate(matched_keys), np.concatenate(matched_rows) - 1

    def _compute_slots(self, keys: Keys) -> Indexes:
        return (keys & (len(self._heads) - 1)).view(np.intp)


class KeySet:
    """A set of keys, optimised for membership tests that mostly fail.

    A blocked Bloom filter, with all of a key's bits in one word, rejects most keys. The filter and
    each block of tested keys fit in the CPU cache.
    """

    _BLOCK_SIZE = 32_768
    _BIT_PATTERNS = (1 << np.array([*combinations(range(32), 3)])).sum(1).astype(np.uint32)

    def __init__(self, keys: Keys) -> None:
        keys = sort_unique(keys)
        self._words = np.zeros(1 << max(len(keys) // 3, 1 << 14).bit_length(), np.uint32)
        np.bitwise_or.at(self._words, *self._compute_bloom_bits(keys))
        self._index = HashIndex(len(keys))
        self._index.add(keys)

    def find_members(self, keys: Keys) -> Indexes:
        """Return the ascending indexes of the `keys` that are in the set."""
        passes_filter = np.empty(len(keys), np.bool_)
        for start in range(0, len(keys), self._BLOCK_SIZE):
            slots, bits = self._compute_bloom_bits(keys[start : start + self._BLOCK_SIZE])
            passes_filter[start : start + self._BLOCK_SIZE] = (
                self._words.take(slots) & bits
            ) == bits
        candidates = np.flatnonzero(passes_filter)
        return candidates.take(sort_unique(self._index.find(keys.take(candidates))[0]))

    def _compute_bloom_bits(self, keys: Keys) -> tuple[Indexes, np.ndarray]:
        """Return each key's word index in the Bloom filter, and its bit mask in that word."""
        slots = ((keys >> 24) & (len(self._words) - 1)).view(np.intp)
        return slots, self._BIT_PATTERNS.take((keys & 0xFFF).view(np.intp))


class HotRows:
    """An append-only array of rows in arrival order, with lookup by key."""

    _INDEX_BYTES = 16  # a link and, on average, two heads

    def __init__(self, layout: np.dtype[np.void], capacity: int = 0) -> None:
        self._layout = layout
        self._allocate(capacity)

    def __len__(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        """The approximate memory used by the rows and their index, in bytes."""
        return self._size * (self._layout.itemsize + self._INDEX_BYTES)

    def append(self, rows: Rows) -> None:
        """Append and index `rows`, growing the storage if needed."""
        if self._size + len(rows) > len(self._rows):
            existing_rows = self.get_last_rows(self._size)
            self._allocate(3 * (len(existing_rows) + len(rows)))  # untouched pages are not resident
            self.append(existing_rows)
        self._rows[self._size : self._size + len(rows)] = rows.view(self._rows.dtype)
        self._index.add(rows["key"])
        self._size += len(rows)

    def get_last_rows(self, count: int) -> Rows:
        """Return a view of the newest `count` rows."""
        return self._rows[self._size - count : self._size].view(self._layout)

    def find_rows(self, keys: Keys) -> Rows:
        """Return the rows with any of `keys`, in arrival order."""
        return self.find_rows_split(keys, 0)[0]

    def find_rows_split(self, keys: Keys, tail_count: int) -> tuple[Rows, Rows]:
        """Return `matching(keys)`, split before the newest `tail_count` rows of the array."""
        row_indexes = sort_unique(self._index.find(keys)[1])
        rows, split_index = (
            self._rows.take(row_indexes).view(self._layout),
            row_indexes.searchsorted(self._size - tail_count),
        )
        return rows[:split_index], rows[split_index:]

    def keep_last_rows(self, count: int) -> None:
        """Discard all but the newest `count` rows, and rebuild the index."""
        kept = self.get_last_rows(count)
        self._allocate(self._size * 3 // 2)  # it grows back to its previous size
        self.append(kept)

    def _allocate(self, capacity: int) -> None:
        self._rows = np.empty(capacity, f"V{self._layout.itemsize}")
        self._index = HashIndex(capacity)
        self._size = 0
