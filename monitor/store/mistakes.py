"""Reads individual misclassified items from the join log, as far back as the retention."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl
from sqlalchemy import select

from monitor.join.count_delta import resolve_outcomes
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.index import KeySet
from monitor.join.rows import (
    LABEL_DTYPE,
    SHARD_COUNT,
    Records,
    Rows,
    build_prediction_dtype,
    concat_rows,
    get_event_times,
    pack_rows,
)
from monitor.stats.settling import get_settled_classes
from monitor.store import tables
from monitor.store.chunks import LABELS, PREDICTIONS, Chunk, ChunkLog, group_chunks, parse_ids
from monitor.store.reading import ModelReader
from monitor.store.writing import read_dictionary, read_segment_fields

MistakeKind = Literal["fp", "fn"]


def find_mistakes(
    reader: ModelReader,
    start: int | None = None,
    end: int | None = None,
    *,
    kind: MistakeKind | None = None,
    limit: int | None = None,
) -> pl.DataFrame:
    """Return up to `limit` misclassified items predicted in [start, end), in epoch seconds.

    Rows are sorted by descending amount, then by distance of the score from the threshold. `kind`
    "fp" selects items predicted as the positive class, and "fn" those actually of it. `labelled` is
    false for an item whose class was settled by the `unlabelled` policy.
    """
    model, fields = reader.model, read_segment_fields(reader.connection, reader.model_id)
    dictionary = read_dictionary(reader.connection, model, reader.model_id, fields)
    layout = build_prediction_dtype(len(fields))
    logs = [ChunkLog(reader.model_id, shard, PREDICTIONS, layout) for shard in range(SHARD_COUNT)]
    period = (-(2**62) if start is None else start, 2**62 if end is None else end)
    empty = np.zeros(0, np.int64)
    result = _build_frame(np.zeros(0, layout), empty, empty.astype(bool), empty, empty)
    chunks: dict[int, Chunk] = {}
    for shard, log in enumerate(logs):
        for group, chunk_mistakes in _scan_shard(reader, shard, log, dictionary, period):
            chunks |= {chunk.id: chunk for chunk in group}
            if kind:
                class_column = "predicted" if kind == "fp" else "actual"
                chunk_mistakes = chunk_mistakes.filter(pl.col(class_column) == model.positive_index)
            result = pl.concat([result, chunk_mistakes])
            if limit is not None:
                result = _sort_by_severity(result, model.threshold).head(limit)
    result = result.sort("chunk", "index_in_chunk")
    by_chunk = result.group_by("chunk", maintain_order=True).agg("index_in_chunk")
    selected_chunks = [chunks[chunk_id] for chunk_id in by_chunk["chunk"]]
    row_indexes = [indexes.to_numpy() for indexes in by_chunk["index_in_chunk"]]
    encoded_ids = logs[0].read_ids(reader.connection, selected_chunks)
    ids = map(pl.Series.gather, map(parse_ids, encoded_ids), row_indexes)
    segments = logs[0].read_segment_values(
        reader.connection, selected_chunks, row_indexes, pack_rows(result, layout, {}), dictionary
    )
    result = result.with_columns(
        *(column.alias(f"segment:{column.name}") for column in segments),
        id=pl.concat([pl.Series(dtype=pl.String), *ids]),
    )
    return _decode_columns(_sort_by_severity(result, model.threshold), dictionary)


def _scan_shard(
    reader: ModelReader,
    shard: int,
    log: ChunkLog,
    dictionary: DictionaryEncoder,
    period: tuple[int, int],
) -> Iterator[tuple[list[Chunk], pl.DataFrame]]:
    """Yield each group of prediction chunks in `period`, with its misclassified rows."""
    connection, model, (start, end) = reader.connection, reader.model, period
    label_log = ChunkLog(reader.model_id, shard, LABELS, LABEL_DTYPE)
    label_chunks = label_log.list_chunks(connection)
    max_label_lead = connection.scalar(
        select(tables.shards.c.lead).filter_by(model=reader.model_id, shard=shard)
    )
    settled_classes = get_settled_classes(model)
    all_chunks = log.list_chunks(connection)
    period_chunks = [chunk for chunk in all_chunks if chunk.newest >= start and chunk.oldest < end]
    for group in group_chunks(period_chunks):
        rows = concat_rows(list(log.read_rows(connection, group)))
        times = get_event_times(rows)
        candidate_label_chunks = [
            chunk for chunk in label_chunks if chunk.newest >= times.min() - max_label_lead
        ]
        label_rows = concat_rows(
            [
                np.zeros(0, LABEL_DTYPE),
                *label_log.find_rows(connection, candidate_label_chunks, KeySet(rows["key"])),
            ]
        )
        # Another item with the same id, in any chunk, may be the one that a label applies to.
        other_chunks = sorted(set(all_chunks) - set(group))
        others = log.find_rows(connection, other_chunks, KeySet(label_rows["key"]))
        counted, labelled = resolve_outcomes(
            Records(concat_rows([rows, *others]), label_rows), model.retention_seconds
        )
        counted, labelled = counted[: len(rows)], labelled[: len(rows)]
        windows = times // model.window * model.window
        settled = reader.timeline.is_settled(model, windows, windows + model.window)
        default_classes = settled_classes[dictionary.get_stratum_indexes(rows)]
        actual = np.where((labelled < 0) & settled, default_classes, labelled)
        is_misclassified = counted & (actual >= 0) & (actual != rows["predicted"])
        row_indexes = np.flatnonzero(is_misclassified & (times >= start) & (times < end))
        chunk_offsets = np.cumsum([0, *(chunk.size for chunk in group)])
        chunk_indexes = chunk_offsets.searchsorted(row_indexes, "right") - 1
        chunk_ids = np.array([chunk.id for chunk in group])[chunk_indexes]
        indexes_in_chunk = row_indexes - chunk_offsets[chunk_indexes]
        yield (
            group,
            _build_frame(
                rows[row_indexes],
                actual[row_indexes],
                labelled[row_indexes] >= 0,
                chunk_ids,
                indexes_in_chunk,
            ),
        )


def _build_frame(rows: Rows, *extra_columns: np.ndarray) -> pl.DataFrame:
    """Return `rows` as a frame, with columns actual, labelled, chunk and index_in_chunk added."""
    columns = {name: rows[name].copy() for name in rows.dtype.names or ()}
    columns["amount"] = abs(columns["amount"])
    return pl.DataFrame(
        columns
        | dict(zip(("actual", "labelled", "chunk", "index_in_chunk"), extra_columns, strict=True))
    )


def _sort_by_severity(rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
    score_margin = (pl.col("score").fill_nan(None) - threshold).abs()
    return rows.sort("amount", score_margin, "ts", descending=True, nulls_last=True)


def _decode_columns(rows: pl.DataFrame, dictionary: DictionaryEncoder) -> pl.DataFrame:
    """Return the public columns, with dictionary codes and class indexes decoded to names."""
    classes = pl.Series(dictionary.model.class_names)
    result = rows.select(
        "id",
        time=pl.col("ts").cast(pl.Datetime("us", "UTC")),
        version=dictionary.decode("version", rows["version"]),
        predicted=classes.gather(rows["predicted"]),
        actual=classes.gather(rows["actual"]),
        labelled="labelled",
        # Scores are stored as float32; the shortest decimal form restores the logged value.
        score=pl.col("score").fill_nan(None).cast(pl.String).cast(pl.Float64),
        amount="amount",
        weight="weight",
    )
    if dictionary.model.actions:
        result.insert_column(3, dictionary.decode("action", rows["action"]).alias("action"))
    return result.with_columns(
        rows[f"segment:{field}"].alias(f"segment_{field}" if field in result else field)
        for field in dictionary.model.segments
    )
