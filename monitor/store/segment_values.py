"""The encoding of a chunk's segment values: a dictionary and codes for each text field.

Only the values that a row's segment code does not give are stored: those of numeric fields, and
those counted as OTHER. The rest are null, and a field that is null throughout takes no space.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
import zstandard

from monitor.join.rows import Indexes

SegmentValues = Mapping[str, pl.Series]  # by field: String or Float64, one element per row


class _EncodedColumn(NamedTuple):
    dtype: str  # of `data`
    data: bytes  # numbers (NaN for null), or 1-based indexes into `dictionary` (0 for null)
    dictionary: str | None  # NUL-terminated values; None for a numeric field


_DECODER = msgspec.msgpack.Decoder(dict[str, _EncodedColumn])


def serialize_values(values: SegmentValues) -> bytes | None:
    """Encode and compress `values`; return None if all are null."""
    columns = {
        field: _encode_column(column)
        for field, column in values.items()
        if column.null_count() < len(column)
    }
    return zstandard.compress(msgspec.msgpack.encode(columns), 1) if columns else None


def parse_values(blobs: Sequence[bytes | None], row_indexes: Sequence[Indexes]) -> SegmentValues:
    """Return the rows `row_indexes[i]` of each of `blobs`, concatenated.

    A field that is text in some blobs and numeric in others is returned as text.
    """
    chunks = [_DECODER.decode(zstandard.decompress(blob)) if blob else {} for blob in blobs]
    return {
        field: _decode_columns([chunk.get(field) for chunk in chunks], row_indexes)
        for field in dict.fromkeys(field for chunk in chunks for field in chunk)
    }


def _encode_column(column: pl.Series) -> _EncodedColumn:
    if column.dtype != pl.String:
        return _EncodedColumn("<f8", column.to_numpy().astype("<f8").tobytes(), None)
    distinct = column.drop_nulls().unique(maintain_order=True)
    indexes = column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    codes = (indexes + 1).astype(np.min_scalar_type(len(distinct)).newbyteorder("<"))
    return _EncodedColumn(codes.dtype.str, codes.tobytes(), distinct.str.join("\0").item() + "\0")


def _decode_columns(
    columns: Sequence[_EncodedColumn | None], row_indexes: Sequence[Indexes]
) -> pl.Series:
    """Return one field's selected values in all chunks, which are converted in one step."""
    numbers, has_text, texts = [], [], []
    for column, indexes in zip(columns, row_indexes, strict=True):
        chunk_numbers, is_text = np.full(len(indexes), np.nan), np.zeros(len(indexes), np.bool_)
        if column is not None:
            data = np.frombuffer(column.data, column.dtype).take(indexes)
            if column.dictionary is None:
                chunk_numbers = data
            else:
                is_text = data > 0
                texts.append(_select_entries(column.dictionary, data[is_text].astype(np.intp) - 1))
        numbers.append(chunk_numbers)
        has_text.append(is_text)
    result = pl.Series("value", np.concatenate(numbers), nan_to_null=True)
    if not texts:
        return result
    is_text = np.concatenate(has_text)
    values = pl.Series("value", [None, *b"".join(texts).decode().split("\0")], dtype=pl.String)
    return values.gather(np.cumsum(is_text) * is_text).fill_null(result.cast(pl.String))


def _select_entries(dictionary: str, selected: Indexes) -> bytes:
    """Return the NUL-terminated entries `selected`. A dictionary may be too long to split whole."""
    text = np.frombuffer(dictionary.encode(), np.uint8)
    ends = np.flatnonzero(text == 0) + 1
    starts = np.where(selected > 0, ends[selected - 1], 0)
    lengths = ends[selected] - starts
    byte_indexes = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    return bytes(text.take(byte_indexes + np.arange(len(byte_indexes))))
