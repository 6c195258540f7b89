"""Compares a page of rows with the row log. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.domain.row_log import RowChunk
from monitor.sources.sql.pages import DIGEST_DTYPE, Digests, Page


class PageChanges(NamedTuple):
    """The row versions of a page that have not been read. Entries are those of `RowChunk`."""

    indexes: list[int]  # ascending
    added: bytes
    replaced: bytes


def find_changes(page: Page, digest_columns: list[str], chunks: list[RowChunk]) -> PageChanges:
    """Return the rows that are not current in `chunks`, which must cover the page's key range.

    Of identical rows, the first is returned. A version that an update in place has replaced is no
    longer current, so it is read again if a later update restores it. A deleted row stays current.
    """
    replaced = _parse_entries(chunk.replaced for chunk in chunks)
    is_new = np.ones(len(page.rows), bool)
    absent_entries = [replaced[:0]]
    for column_names, added in _group_entries(chunks).items():
        current = _subtract_entries(added, replaced)
        stored_digests, page_digests = _get_comparable_digests(page, column_names, current)
        is_new &= ~_mask_members(page_digests, stored_digests)
        absent_entries.append(current[~_mask_members(stored_digests, page_digests)])
    if not is_new.any():
        return PageChanges([], b"", b"")
    digests = page.compute_digests(digest_columns)
    indexes = np.flatnonzero(is_new & pl.Series(digests).is_first_distinct().to_numpy())
    cursor_hashes = page.compute_digests([page.cursor_name])[indexes]
    absent = np.concatenate(absent_entries if page.has_whole_ties else absent_entries[:1])
    return PageChanges(
        indexes.tolist(),
        np.column_stack([cursor_hashes, digests[indexes]]).tobytes(),
        absent[_mask_members(absent[:, 0], cursor_hashes)].tobytes(),
    )


def find_logged_rows(page: Page, chunks: list[RowChunk]) -> list[int]:
    """Return the indexes of the page's rows that `chunks` added; of identical rows, the first."""
    is_logged = np.zeros(len(page.rows), bool)
    for column_names, added in _group_entries(chunks).items():
        stored_digests, page_digests = _get_comparable_digests(page, column_names, added)
        matches = _mask_members(page_digests, stored_digests)
        if set(column_names) <= set(page.column_names):
            matches = matches & pl.Series(page_digests).is_first_distinct().to_numpy()
        is_logged |= matches
    return np.flatnonzero(is_logged).tolist()


def _get_comparable_digests(
    page: Page, column_names: tuple[str, ...], entries: Digests
) -> tuple[Digests, Digests]:
    """Return the digests of `entries` and of `page`; only of cursors, if a column was dropped."""
    if set(column_names) <= set(page.column_names):
        return entries[:, 1], page.compute_digests(column_names)
    return entries[:, 0], page.compute_digests([page.cursor_name])


def _group_entries(chunks: list[RowChunk]) -> dict[tuple[str, ...], Digests]:
    """Return the added entries by digest columns, which change with the mapping or the table."""
    groups = defaultdict(list)
    for chunk in chunks:
        groups[tuple(chunk.digest_columns)].append(chunk.added)
    return {column_names: _parse_entries(parts) for column_names, parts in groups.items()}


def _parse_entries(parts: Iterable[bytes]) -> Digests:
    """Return an array of shape (entry count, 2): the cursor hash and the row digest."""
    return np.frombuffer(b"".join(parts), DIGEST_DTYPE).reshape(-1, 2)


def _subtract_entries(added: Digests, replaced: Digests) -> Digests:
    """Return the entries that were added more often than they were replaced."""
    if not len(replaced):
        return added
    was_replaced = _mask_members(added[:, 1], replaced[:, 1])
    entries, added_counts = np.unique(added[was_replaced], axis=0, return_counts=True)
    digests, replaced_counts = np.unique(replaced[:, 1], return_counts=True)
    is_restored = added_counts > replaced_counts[digests.searchsorted(entries[:, 1])]
    return np.concatenate([added[~was_replaced], entries[is_restored]])


def _mask_members(values: Digests, members: Digests) -> NDArray[np.bool_]:
    return pl.Series(values).is_in(pl.Series(members).implode()).to_numpy()
