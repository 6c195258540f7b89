"""Reads and decodes a sample of each input, from Kafka or from files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from monitor.config.paths import FieldPath, parse_field
from monitor.decode.formats.documents import list_leaf_paths
from monitor.decode.formats.envelopes import MessageReader
from monitor.decode.formats.raw_table import RawTable
from monitor.decode.mapping import field_advice
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import Batch, MessageBatch
from monitor.sources.files.formats import read_blocks
from monitor.sources.files.inputs import FileInput

NAMED_RECORDS = 50  # the number of records whose field names are collected
MAX_NAMES = 200

Fields = Callable[[], dict[str, pl.Series]]


@dataclass
class InputSample:
    """The decoded records of one input, with what was rejected, skipped or missing."""

    mapping: InputMapping
    source: str
    frame: pl.DataFrame
    row_errors: list[tuple[str, str]]  # location and reason
    skipped_count: int
    is_complete: bool  # the sample is the entire input
    missing_required: list[str] = field(default_factory=list)
    missing_optional: list[str] = field(default_factory=list)
    fields: Fields = dict  # every field, mapped or not
    # Reads any paths from the sampled messages, or from the file's first block.
    read_table: Callable[[Sequence[FieldPath]], RawTable] = lambda _: RawTable(0, {})


def build_topic_sample(
    mapping: InputMapping,
    decoder: MessageDecoder,
    runs: list[MessageBatch],
    table: RawTable,
    now: int,
    is_complete: bool,
) -> InputSample:
    """Map `table`, parsed from `runs`, to a sample. `now` is the wall clock in epoch seconds."""
    outcome = mapping.map_table(table, now)
    locations = [(run.partition.number, offset) for run in runs for offset in run.offsets]
    faults = [
        (f"partition {locations[row][0]}, offset {locations[row][1]}", reason)
        for row, reason in outcome.row_errors.items()
    ]
    names = _list_field_names(decoder.readers[mapping.settings.topic], runs)
    has_parsed_rows = len(table.decode_errors) < table.height

    def read_table(paths: Sequence[FieldPath]) -> RawTable:
        return MessageReader(paths, decoder.registry).read(runs)

    return InputSample(
        mapping,
        f"topic {mapping.settings.topic}",
        outcome.frame,
        faults,
        skipped_count=len(outcome.kept_mask) - outcome.frame.height - len(faults),
        is_complete=is_complete,
        missing_required=field_advice.describe_missing_required(
            mapping, table.has_field, names, has_timestamps=True
        )
        if has_parsed_rows
        else [],
        missing_optional=field_advice.describe_missing_optional(mapping, table.has_field, names)
        if has_parsed_rows
        else [],
        fields=lambda: _get_raw_columns(read_table(_parse_paths(names))),
        read_table=read_table,
    )


def read_file_samples(source: FileInput, sample_size: int) -> Iterator[InputSample]:
    """Yield a sample of about `sample_size` records, and a second for labels in the same rows."""
    warnings: list[str] = []
    source.warn = warnings.append
    batches, is_complete = [Batch.empty(source.mapping.model)], True
    for batch, _ in source.read_batches():
        if sum(map(len, batches)) >= sample_size:
            is_complete = False
            break
        batches.append(batch)
    batch = Batch.concat(batches)
    for mapping in filter(None, [source.mapping, source.inline_label_mapping]):
        own_rejects = [reject for reject in batch.rejects if reject.role == mapping.role]
        faults = [(f"line {reject.offset}", reject.reason) for reject in own_rejects]
        sample = InputSample(mapping, source.name, mapping.get_frame(batch), faults, 0, is_complete)
        if mapping is source.mapping:
            yield replace(
                sample,
                missing_optional=warnings,
                fields=partial(_read_file_fields, source),
                read_table=partial(_read_file_table, source),
            )
        elif faults or sample.frame.height:
            yield sample


def _list_field_names(reader: MessageReader, runs: Sequence[MessageBatch]) -> list[str]:
    """Return the field names of the newest messages, most frequent first."""
    newest = [
        MessageBatch(
            run.partition,
            run.offsets[-NAMED_RECORDS:],
            run.values[-NAMED_RECORDS:],
            run.timestamps[-NAMED_RECORDS:],
            headers=run.headers and run.headers[-NAMED_RECORDS:],
        )
        for run in runs[-NAMED_RECORDS:]
    ]
    counts = Counter(
        name for entry in reader.read_documents(newest) for name in list_leaf_paths(entry)
    )
    names = [name for name, _ in counts.most_common(MAX_NAMES)]
    headers = {name for run in newest for entry in run.headers or () for name, _ in entry}
    names += [f"$header.{name}" for name in sorted(headers)[:MAX_NAMES]]
    return names + ["$key"] * any(any(run.keys or ()) for run in runs)


def _read_file_table(source: FileInput, paths: Sequence[FieldPath]) -> RawTable:
    """Return `paths` from the file's first block."""
    return next(read_blocks(source.path, paths, source.mapping.settings)).table


def _read_file_fields(source: FileInput) -> dict[str, pl.Series]:
    """Return the raw values of every uniquely named field in the file's first block."""
    blocks = read_blocks(source.path, collect_paths([source.mapping]), source.mapping.settings)
    names = next(blocks).field_names[:MAX_NAMES]
    return _get_raw_columns(
        _read_file_table(source, _parse_paths([name for name in names if names.count(name) == 1]))
    )


def _parse_paths(names: Sequence[str]) -> list[FieldPath]:
    """Parse `names` as field paths, skipping the invalid ones."""
    paths: list[FieldPath] = []
    for name in names:
        with suppress(ValueError):
            paths += parse_field(name)
    return paths


def _get_raw_columns(table: RawTable) -> dict[str, pl.Series]:
    return {path.text: table.get_raw_column(path.text) for path in table.columns}
