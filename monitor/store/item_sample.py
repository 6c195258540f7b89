"""Reads the slice search's sample from the join log, or from the `segments` table."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from sqlalchemy import func, select

from monitor.domain.buckets import DAY_AGE_EDGES
from monitor.domain.counts import ALL_PREDICTIONS, OTHER
from monitor.join.count_delta import join_records
from monitor.join.index import HashIndex, KeySet
from monitor.join.label_resolution import CellDeltas, compute_cell_deltas
from monitor.join.rows import (
    LABEL_DTYPE,
    SHARD_COUNT,
    TOMBSTONE,
    Records,
    Rows,
    build_prediction_dtype,
    concat_rows,
    get_event_times,
    hash_ids,
)
from monitor.stats.arrays import Flags, Ints
from monitor.stats.settling import get_stratum_indexes
from monitor.stats.slices.conditions import Condition, FieldColumn
from monitor.stats.slices.sample import ItemSample, Span
from monitor.store import tables
from monitor.store.chunks import LABELS, PREDICTIONS, Chunk, ChunkLog, group_chunks, parse_ids
from monitor.store.item_sampling import (
    HourlyBudget,
    JoinedItems,
    SamplingDesign,
    draw_sample_rows,
    get_uniform_numbers,
)
from monitor.store.reading import ModelReader
from monitor.store.writing import read_dictionary, read_segment_fields
from monitor.util.times import DAY

MAX_REFERENCE_ROWS = 1_500_000  # to scan in an interactive search
_ROW_BITS = 32  # an `item` is its chunk's id, followed by its index in the chunk


class ItemReader:
    """Reads one model's items, of `version` or else of every version that is not a shadow.

    If `is_interactive`, it reads faster, but two databases with the same records give different
    samples: items are drawn by their keys, and a long reference from only some of the shards.
    """

    def __init__(
        self, reader: ModelReader, version: str | None = None, is_interactive: bool = False
    ) -> None:
        self._reader, self._version, self._is_interactive = reader, version, is_interactive
        connection, model_id = reader.connection, reader.model_id
        fields = read_segment_fields(connection, model_id)
        self._dictionary = read_dictionary(connection, reader.model, model_id, fields)
        layout = build_prediction_dtype(len(fields))
        self._logs = [
            ChunkLog(model_id, shard, PREDICTIONS, layout) for shard in range(SHARD_COUNT)
        ]
        self._chunks = [log.list_chunks(connection) for log in self._logs]
        self._chunks_by_id = {chunk.id: chunk for listing in self._chunks for chunk in listing}

    def read_sample(self, spans: Sequence[Span], budget: HourlyBudget) -> ItemSample:
        """Return a sample of the predictions in the ascending `spans`, with all their labels."""
        start, end = spans[0][0], spans[-1][1]
        design = SamplingDesign(self._reader, start, end, budget)
        excluded = [
            day // DAY << 32 | (self._dictionary.get_code("version", version) or 0)
            for day, version in _find_excluded_versions(self._reader, start, end, self._version)
        ]
        reference_shard_count = self._count_reference_shards(spans)
        parts, row_count = [], 0
        for shard in range(SHARD_COUNT):
            part = self._join_shard(
                shard, spans[shard >= reference_shard_count :], design, excluded
            )
            deltas = part.deltas._replace(prediction=part.deltas.prediction + row_count)
            parts.append(part._replace(deltas=deltas))
            row_count += len(part.rows)
        joined = JoinedItems(
            concat_rows([part.rows for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.uniform for part in parts]),
            np.concatenate([part.is_counted for part in parts]),
            CellDeltas.concat(*(part.deltas for part in parts)),
        )
        rows = draw_sample_rows(design, joined, self._dictionary.get_stratum_indexes(joined.rows))
        factor = np.where(rows["time"] < spans[0][1], SHARD_COUNT / reference_shard_count, 1)
        rows = rows.with_columns(
            pl.col("weight", "amount") * factor,
            pl.col("weight_sq", "amount_sq") * factor**2,
            pl.col("inclusion") / factor,
        )
        used, indexes = np.unique(rows["index"].to_numpy(), return_inverse=True)
        values = self._read_values(joined.rows.take(used), joined.items[used])
        columns = [FieldColumn.from_series(series) for series in values]
        return ItemSample.from_frame(rows, [column.take_rows(indexes) for column in columns])

    def read_ids(self, items: Sequence[int]) -> list[str]:
        """Return the id of each `item` of a sample that this reader returned."""
        locations = [divmod(item, 1 << _ROW_BITS) for item in items]
        blobs = self._logs[0].read_ids(
            self._reader.connection, [self._chunks_by_id[i] for i, _ in locations]
        )
        return [parse_ids(blob)[index] for blob, (_, index) in zip(blobs, locations, strict=True)]

    def has_items(self, condition: Condition, span: Span, min_count: int) -> bool:
        """Return whether at least `min_count` ids in `span` satisfy `condition`."""
        keys: set[int] = set()
        for shard, log in enumerate(self._logs):
            for chunk in reversed(self._list_chunks(shard, [span])):
                (rows,) = log.read_rows(self._reader.connection, [chunk])
                indexes = np.flatnonzero(_mask_spans(rows, [span]))
                values = self._read_values(rows[indexes], chunk.id << _ROW_BITS | indexes)
                is_member = FieldColumn.from_series(values[condition.field]).mask_rows(condition)
                keys.update(rows["key"][indexes[is_member]].tolist())
                if len(keys) >= min_count:
                    return True
        return False

    def _count_reference_shards(self, spans: Sequence[Span]) -> int:
        """Return from how many shards to read the first of several `spans`."""
        if not self._is_interactive or len(spans) == 1:
            return SHARD_COUNT
        shard_size = sum(chunk.size for chunk in self._list_chunks(0, spans[:1]))
        return min(max(MAX_REFERENCE_ROWS // max(shard_size, 1), 1), SHARD_COUNT)

    def _list_chunks(self, shard: int, spans: Sequence[Span]) -> list[Chunk]:
        return [
            chunk
            for chunk in self._chunks[shard]
            if any(chunk.newest >= start and chunk.oldest < end for start, end in spans)
        ]

    def _read_labels(self, shard: int, start: int) -> Rows:
        """Return the shard's labels that may belong to a prediction from `start` on."""
        connection, model_id = self._reader.connection, self._reader.model_id
        query = select(tables.shards.c.lead).filter_by(model=model_id, shard=shard)
        earliest = start - (connection.scalar(query) or 0)
        log = ChunkLog(model_id, shard, LABELS, LABEL_DTYPE)
        chunks = [chunk for chunk in log.list_chunks(connection) if chunk.newest >= earliest]
        return concat_rows([np.zeros(0, LABEL_DTYPE), *log.read_rows(connection, chunks)])

    def _join_shard(
        self, shard: int, spans: Sequence[Span], design: SamplingDesign, excluded: list[int]
    ) -> JoinedItems:
        """Return the shard's rows that are drawn or that a label contradicts, and their labels."""
        connection, log, start = self._reader.connection, self._logs[shard], spans[0][0]
        chunks, labels = self._list_chunks(shard, spans), self._read_labels(shard, start)
        label_index, label_classes = HashIndex(len(labels)), labels["actual"].copy()
        label_index.add(labels["key"].copy())
        parts, items, numbers = [np.zeros(0, log.layout)], [np.zeros(0, np.int64)], [np.zeros(0)]
        label_keys, id_blobs = KeySet(labels["key"]), log.read_ids(connection, chunks)
        for chunk, rows in zip(chunks, log.read_rows(connection, chunks), strict=True):
            keys = rows["key"].copy()
            uniform = get_uniform_numbers(
                keys if self._is_interactive else hash_ids(parse_ids(next(id_blobs)), 0).to_numpy()
            )
            is_selected = uniform < design.compute_probabilities(rows)
            labelled = label_keys.find_members(keys)
            matches, label_rows = label_index.find(keys[labelled])
            matches = labelled[matches]
            is_selected[matches[label_classes[label_rows] != rows["predicted"][matches]]] = True
            indexes = np.flatnonzero(is_selected)
            rows = rows.take(indexes)
            day_versions = get_event_times(rows) // DAY << 32 | rows["version"]
            is_kept = _mask_spans(rows, spans) & ~np.isin(day_versions, excluded)
            parts.append(rows.compress(is_kept))
            items.append(chunk.id << _ROW_BITS | indexes[is_kept])
            numbers.append(uniform[indexes[is_kept]])
        rows = concat_rows(parts)
        labels = labels.take(KeySet(rows["key"]).find_members(labels["key"].copy()))
        # A label may apply to an item with the same id from over one retention earlier.
        reuse_end = spans[-1][1] - self._reader.model.retention_seconds
        old_chunks = [c for c in self._chunks[shard] if c.newest < start and c.oldest < reuse_end]
        earlier = log.find_rows(connection, old_chunks, KeySet(labels["key"]))
        records = Records(concat_rows([rows, *earlier]), labels)
        result = join_records(records, self._reader.model.retention_seconds)
        deltas = compute_cell_deltas(result.matches, labels)
        own_deltas = CellDeltas._make(column[deltas.prediction < len(rows)] for column in deltas)
        is_counted = result.kept_predictions[: len(rows)]
        return JoinedItems(
            rows, np.concatenate(items), np.concatenate(numbers), is_counted, own_deltas
        )

    def _read_values(self, rows: Rows, items: Ints) -> pl.DataFrame:
        """Return the segment values of `rows`, whose `items` are in the order of the log."""
        chunk_ids, indexes = np.divmod(items, 1 << _ROW_BITS)
        starts = np.flatnonzero(np.diff(chunk_ids, prepend=-1))
        chunks = [self._chunks_by_id[chunk_id] for chunk_id in chunk_ids[starts].tolist()]
        row_indexes = np.split(indexes, starts)[1:]
        frames, first, offsets = [], 0, np.append(starts, len(rows))
        for group in list(group_chunks(chunks)) or [[]]:  # bounds the decompressed values in memory
            end = first + len(group)
            selection = group, row_indexes[first:end], rows[offsets[first] : offsets[end]]
            frames.append(
                self._logs[0].read_segment_values(
                    self._reader.connection, *selection, self._dictionary
                )
            )
            first = end
        return pl.concat(frames)


def read_segment_samples(
    reader: ModelReader, span: Span, version: str | None = None
) -> Iterator[ItemSample]:
    """Yield one sample for each text field from the daily `segments` table, which never expires.

    A label is known at the end of its age bucket. Values without rows of their own are left out.
    """
    model = reader.model
    excluded = pl.DataFrame(
        _find_excluded_versions(reader, *span, version),
        {"start": pl.Int64, "version": pl.String},
        orient="row",
    )
    rows = reader.read_table("segments", *span).join(excluded, excluded.columns, "anti")
    bucket_ends = np.append(
        DAY_AGE_EDGES[1:], max(model.retention_seconds, DAY_AGE_EDGES[-1]) + DAY
    )
    delays = np.where(rows["actual"] == ALL_PREDICTIONS, 0, bucket_ends[rows["age"].to_numpy()] - 1)
    rows = rows.with_columns(
        time="start",
        known=pl.col("start") + delays,
        stratum=get_stratum_indexes(model, rows),
        inclusion=1.0,
        item=-1,
    )
    for field in model.text_segments:
        field_rows = rows.filter(pl.col("value") != OTHER, field=field)
        yield ItemSample.from_frame(
            field_rows, [FieldColumn.from_series(field_rows["value"].alias(field))]
        )


def _find_excluded_versions(
    reader: ModelReader, start: int, end: int, version: str | None
) -> list[tuple[int, str]]:
    """Return the (day, version) pairs to leave out: all but `version`, or else the shadows.

    A version is a shadow on a day when an older version also scored most of its items.
    """
    cells, period = tables.counts["cells"], (start // DAY * DAY, end)
    weights = reader.read_table("cells", *period, ("start", "version"), actual=ALL_PREDICTIONS)
    daily = weights.group_by(pl.col("start") // DAY * DAY, "version").agg(pl.sum("weight"))
    weight_by_key = {(day, name): weight for day, name, weight in daily.iter_rows()}
    if version is not None:
        return [key for key in weight_by_key if key[1] != version]
    keys = ("start", "version_a", "version_b")
    pairs = reader.read_table("pairs", *period, keys, actual=ALL_PREDICTIONS)
    if pairs.is_empty():
        return []
    query = select(cells.c.version, func.min(cells.c.start)).filter_by(model=reader.model_id)
    first_times = {
        row[0]: row[1] for row in reader.connection.execute(query.group_by(cells.c.version))
    }
    return [
        key
        for day, *pair, shared_weight in pairs.select(*keys, "weight").iter_rows()
        for key in [(day, max(pair, key=lambda name: (first_times[name], name)))]
        if shared_weight > weight_by_key.get(key, 0) / 2
    ]


def _mask_spans(rows: Rows, spans: Sequence[Span]) -> Flags:
    """Return whether each row is an unexpired prediction in one of `spans`."""
    times = get_event_times(rows)
    is_inside = np.logical_or.reduce([(times >= start) & (times < end) for start, end in spans])
    return np.asarray(is_inside & (rows["predicted"] != TOMBSTONE))
