"""For migration 0004: recounts by magnitude the held predictions that were summed with a sign."""

from collections.abc import Iterator

import numpy as np
from sqlalchemy import Connection, select

from monitor.config import Model
from monitor.config.base import Duration
from monitor.config.model import MAX_RETENTION
from monitor.domain.counts import Counts
from monitor.join.count_delta import compute_count_delta
from monitor.join.index import KeySet
from monitor.join.rows import (
    LABEL_DTYPE,
    Records,
    build_prediction_dtype,
    concat_records,
    concat_rows,
)
from monitor.store import tables, writing
from monitor.store.chunks import LABELS, PREDICTIONS, ChunkLog


def iter_amount_corrections(connection: Connection, model_id: int, sign: int) -> Iterator[Counts]:
    """Yield counts whose `amount` turns sums of `sign * amount` into sums of magnitudes."""
    fields = writing.read_segment_fields(connection, model_id)
    window = connection.scalar(select(tables.models.c.window_seconds).filter_by(id=model_id))
    columns = tables.shards.c["shard", "hot_predictions", "hot_labels", "swept"]
    checkpoints = connection.execute(select(*columns).filter_by(model=model_id)).all()
    for shard_index, *first_hot_numbers, swept in checkpoints:
        logs = (
            ChunkLog(model_id, shard_index, PREDICTIONS, build_prediction_dtype(len(fields))),
            ChunkLog(model_id, shard_index, LABELS, LABEL_DTYPE),
        )
        stored_rows = logs[PREDICTIONS].read_rows(
            connection, logs[PREDICTIONS].list_chunks(connection)
        )
        keys = [rows["key"][sign * rows["amount"] < 0] for rows in stored_rows]
        if not any(map(len, keys)):
            continue
        key_set, tiers = KeySet(np.concatenate(keys)), []
        for log, first_hot in zip(logs, first_hot_numbers, strict=True):
            chunks = log.list_chunks(connection)
            for start, end in ((0, first_hot), (first_hot, swept), (swept, np.inf)):
                selected = [chunk for chunk in chunks if start <= chunk.number < end]
                parts = log.find_rows(connection, selected, key_set)
                tiers.append(concat_rows([np.zeros(0, log.layout), *parts]))
        cold, warm, fresh = map(Records, tiers[:3], tiers[3:])
        for rows in tiers[:3]:
            rows["amount"] = abs(rows["amount"]) - sign * rows["amount"]
        # The retention is not stored, but it is each label's reach unless labels had a gap.
        reaches = np.concatenate([rows["reach"] for rows in tiers[3:]])
        retention = Duration(reaches.min(initial=MAX_RETENTION))
        model = Model(window=Duration(window or 0), horizon=retention, retention=retention)
        dictionary = writing.read_dictionary(connection, model, model_id, fields)
        empty = Records(cold.predictions[:0], cold.labels[:0])
        # As in `Shard`: the fresh records have been joined with the warm ones only.
        yield compute_count_delta(empty, concat_records([cold, warm]), dictionary).counts
        yield compute_count_delta(warm, fresh, dictionary).counts
