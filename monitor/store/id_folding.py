"""Each model's `IdFolding`, and its choice for a model whose ids were hashed as written."""

from collections.abc import Iterator

import polars as pl
import zstandard
from sqlalchemy import Connection, select

from monitor.domain.ids import IdFolding, fold_ids
from monitor.store.chunks import LABELS, PREDICTIONS, parse_ids
from monitor.store.sql import deserialize_frames
from monitor.store.tables import chunks, inbox, models


def read_id_folding(connection: Connection, model_id: int) -> IdFolding:
    query = select(models.c.id_folding).filter_by(id=model_id)
    return IdFolding(connection.execute(query).scalar_one())


def select_compatible_folding(connection: Connection, model_id: int) -> IdFolding:
    """For migration 0005: return the first folding that changes no id that the model holds.

    A label's id is not stored, but it was spelled like its prediction's if the two were to match.
    So a model that holds labels only gives no evidence, and its ids stay as written.
    """
    candidates, has_ids = [IdFolding.LOWER, IdFolding.UPPER], False
    for ids in _iter_held_ids(connection, model_id):
        has_ids |= not ids.is_empty()
        candidates = [folding for folding in candidates if fold_ids(ids, folding).equals(ids)]
        if not candidates:
            return IdFolding.NONE
    label_chunk = select(chunks.c.id).filter_by(model=model_id, kind=LABELS).limit(1)
    if not has_ids and connection.scalar(label_chunk) is not None:
        return IdFolding.NONE
    return candidates[0]


def _iter_held_ids(connection: Connection, model_id: int) -> Iterator[pl.Series]:
    """Yield the ids of the logged predictions and the queued records, one stored row at a time."""
    query = select(chunks.c.id).filter_by(model=model_id, kind=PREDICTIONS)
    for chunk_id in connection.scalars(query).all():
        compressed = connection.execute(select(chunks.c.ids).filter_by(id=chunk_id)).scalar_one()
        yield parse_ids(zstandard.decompress(compressed))
    for entry_id in connection.scalars(select(inbox.c.id).filter_by(model=model_id)).all():
        body = connection.execute(select(inbox.c.body).filter_by(id=entry_id)).scalar_one()
        yield from (frame["id"] for frame in deserialize_frames(body) if frame is not None)
