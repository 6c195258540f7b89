"""The canonical spelling of ids, under which two systems' spellings of one id are equal."""

from enum import StrEnum

import polars as pl

UUID_PATTERN = r"^\{?[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}\}?$"
ID_PART_SEPARATOR = "|"


class IdFolding(StrEnum):
    """How a model's ids are spelled before they are hashed. Stored, and fixed for each model.

    A stored label has only the hash of its id, so stored records cannot be given new keys. A model
    that held records before ids were folded has the folding that leaves their ids unchanged.
    """

    LOWER = "lower"  # Unicode NFC, and UUIDs in lower case
    UPPER = "upper"  # Unicode NFC, and UUIDs in upper case
    NONE = "none"


def fold_ids(ids: pl.Series, folding: IdFolding = IdFolding.LOWER) -> pl.Series:
    """Return `ids` in the canonical spelling of `folding`. Only a UUID's letter case changes."""
    if folding is IdFolding.NONE or ids.is_empty():
        return ids
    is_lower = folding is IdFolding.LOWER
    # Searching the concatenated ids is five times as fast as one regular expression match per id.
    text = ids.str.join("").item()
    if not text.isascii():
        ids = ids.str.normalize("NFC")
    if not any(digit in text for digit in ("ABCDEF" if is_lower else "abcdef")):
        return ids
    is_uuid = ids.str.contains(UUID_PATTERN)
    if not is_uuid.any():
        return ids
    folded = ids.str.to_lowercase() if is_lower else ids.str.to_uppercase()
    return folded.zip_with(is_uuid.fill_null(False), ids)


def join_id_parts(parts: list[pl.Series]) -> pl.Series:
    """Return each row's composite id, such as "7|11"; null if any part is null.

    A backslash escapes a separator or a backslash in a part, so different parts give different ids.
    """
    escaped = (fold_ids(part).str.replace_all(r"[|\\]", r"\$0") for part in parts)
    return pl.select(pl.concat_str(escaped, separator=ID_PART_SEPARATOR)).to_series()
