"""Finds ids in rejects, which cannot be decoded and so are searched as text."""

import json
import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from monitor.decode.reject_context import RejectContext
from monitor.domain.records import Reject

_BINARY_CHARACTERS = re.compile("[\0-\x08\ufffd]")


def mask_rejects_with_ids(rejects: Sequence[Reject], ids: Sequence[str]) -> list[bool]:
    """Mask the rejects whose payload, key, headers or reason contain one of `ids`, in any case.

    In text, a match must not be part of a longer word: "17" is not found in "170". In a binary
    payload any match counts. A composite id such as "7|11" matches if all its parts do.
    """
    texts = [_join_text(reject) for reject in rejects]
    parts_by_id = [_split_id(_normalize_text(item_id)) for item_id in ids]
    parts_by_spelling = {
        spelling: part
        for parts in parts_by_id
        for part in parts
        for spelling in (part, json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1])
    }
    ids_by_first_part: dict[str, list[list[str]]] = {}
    for parts in filter(None, parts_by_id):
        ids_by_first_part.setdefault(parts[0], []).append(parts)
    candidates = pl.Series(texts, dtype=pl.String).str.extract_many(
        list(parts_by_spelling), overlapping=True
    )
    is_match = []
    for text, spellings in zip(texts, candidates.list.unique().to_list(), strict=True):
        is_binary = bool(_BINARY_CHARACTERS.search(text))
        found = {
            parts_by_spelling[spelling]
            for spelling in spellings
            if is_binary or re.search(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", text)
        }
        is_match.append(
            any(found.issuperset(p) for part in found for p in ids_by_first_part.get(part, ()))
        )
    return is_match


def _split_id(item_id: str) -> list[str]:
    """Return the non-empty parts of a composite id, unescaped; any other id is its only part."""
    if "|" not in item_id:
        return [item_id]
    return [re.sub(r"\\([|\\])", r"\1", part) for part in re.findall(r"(?:\\.|[^|])+", item_id)]


def _join_text(reject: Reject) -> str:
    fields: list[bytes | None] = [reject.payload, reject.reason.encode()]
    if context := RejectContext.from_json(reject.context):
        fields += [context.key, *(value for _, value in context.headers)]
    return _normalize_text(b"\n".join(filter(None, fields)).decode(errors="replace"))


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()
