"""Expands file patterns, and decodes each file into batches for a replay."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import msgspec
import polars as pl
import xxhash

from monitor.config import Model
from monitor.config.inputs import LabelFeed
from monitor.config.paths import Field
from monitor.decode.formats.columns import locate_columns
from monitor.decode.mapping import field_advice
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.mapping.converter import MappingResult
from monitor.decode.mapping.labels import LabelMapping, fill_inline_label_times
from monitor.decode.mapping.predictions import PredictionMapping
from monitor.decode.values.scalars import detect_decimal_separator
from monitor.domain.records import Batch, Reject
from monitor.sources.files.block import FileBlock
from monitor.sources.files.compression import DECOMPRESSION_ERRORS
from monitor.sources.files.formats import read_blocks
from monitor.sources.files.listing import list_data_files, parse_partition_values
from monitor.util.errors import MonitorError

MAX_LEADING_REJECTS = 100_000  # a file fails after this many rejects with no valid record

log = logging.getLogger(__name__)


def open_inputs(
    model: Model,
    prediction_patterns: list[str],
    label_patterns: list[str],
    feed_name: str | None,
    now_seconds: int,
    all_models: Iterable[Model] = (),
) -> list["FileInput"]:
    """Return a `FileInput` for each matching file, predictions first.

    A pattern is a file, a directory or a glob. A label pattern may start with `FEED=`, which
    overrides `feed_name`. Without label patterns, labels are read from the prediction files.
    `all_models` are the config's models, used to route records by their `model` field.
    """
    all_models = list(all_models)
    inline_labels = None
    if not label_patterns and (feed_name or len(model.feeds) == 1):
        selected_feed = _select_feed(model, feed_name)
        inline_labels = (
            LabelMapping(model, selected_feed, inline=True)
            if selected_feed.constant is None
            else None
        )
    prediction_files = [
        name for pattern in prediction_patterns for name in list_data_files(pattern)
    ]
    mapping: InputMapping = PredictionMapping(model, all_models)
    inputs = [
        FileInput(name, mapping, now_seconds, inline_labels, allow_empty=len(prediction_files) > 1)
        for name in prediction_files
    ]
    for pattern in label_patterns:
        prefix, _, unprefixed_pattern = pattern.partition("=")
        has_feed_prefix = unprefixed_pattern and prefix in [feed.name for feed in model.feeds]
        mapping = LabelMapping(
            model, _select_feed(model, prefix if has_feed_prefix else feed_name), all_models
        )
        label_files = list_data_files(unprefixed_pattern if has_feed_prefix else pattern)
        inputs += [
            FileInput(
                name, mapping, now_seconds, has_explicit_feed=bool(has_feed_prefix or feed_name)
            )
            for name in label_files
        ]
    return inputs


def _select_feed(model: Model, name: str | None) -> LabelFeed:
    """Return the feed `name`, or the only feed if it is None. Raises MonitorError otherwise."""
    matches = [feed for feed in model.feeds if name in (None, feed.name)]
    if len(matches) != 1:
        names = ", ".join(feed.name for feed in model.feeds)
        raise MonitorError(f"choose a label feed with --feed or as FEED=FILE: {names}")
    return matches[0]


class FileInput:
    """One file and the mapping that decodes it.

    `inline_labels` also reads labels from a prediction file. `has_explicit_feed` means that the
    user named the file's feed. Unless `allow_empty`, a file without records is an error.
    """

    def __init__(
        self,
        name: str,
        mapping: InputMapping,
        now_seconds: int,
        inline_labels: LabelMapping | None = None,
        *,
        allow_empty: bool = True,
        has_explicit_feed: bool = False,
    ) -> None:
        self.name, self.path, self.mapping = name, Path(name), mapping  # `name` is for messages
        self.size = self.path.stat().st_size
        self.warn: Callable[[str], None] = lambda text: log.warning("%s: %s", self.name, text)
        self.has_labels = isinstance(inline_labels or mapping, LabelMapping)
        self._now_seconds, self.inline_label_mapping, self._allow_empty = (
            now_seconds,
            inline_labels,
            allow_empty,
        )
        self._has_explicit_feed = has_explicit_feed

    @cached_property
    def _effective_mapping(self) -> InputMapping:
        """The mapping, without `where` if the feed is explicit and the file has no filter field.

        An export of one feed often omits the field that selects its records from a shared topic.
        """
        mapping, filter_fields = self.mapping, self.mapping.filter_fields.values()
        if not self._has_explicit_feed or not filter_fields:
            return mapping
        for block in read_blocks(self.path, collect_paths([mapping]), mapping.settings):
            if any(map(block.has_field, filter_fields)):
                return mapping
            if block.header is not None:
                break
        return mapping.copy_without_filter()

    @cached_property
    def fingerprint(self) -> str:
        """Hashes of the content and of the decoding settings, as "CONTENT-SETTINGS".

        If the file's path has mapped partition columns, "/" and the hash of their values follow.
        """
        with self._wrap_errors(), self.path.open("rb") as file:
            content_digest = hashlib.file_digest(file, xxhash.xxh3_128)
        mappings = [mapping for mapping in (self.mapping, self.inline_label_mapping) if mapping]
        settings = [mapping.fingerprint_settings for mapping in mappings]
        settings_digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(settings, order="sorted"))
        fingerprint = f"{content_digest.hexdigest()}-{settings_digest}"
        partitions = parse_partition_values(self.path)
        locations, items = (
            locate_columns(collect_paths(mappings), [*partitions]),
            [*partitions.items()],
        )
        if mapped_items := sorted({items[index] for index, _ in locations.values()}):
            fingerprint += f"/{xxhash.xxh3_64_hexdigest(msgspec.json.encode(mapped_items))}"
        return fingerprint

    def read_batches(self) -> Iterator[tuple[Batch, int]]:
        """Yield (batch, bytes of the file consumed for it) for each block.

        Raises MonitorError, naming the file, if it is unreadable or has rejects but no valid
        record.
        """
        position = row_count = valid_count = reject_count = 0
        first_error = ""
        with self._wrap_errors():
            for block in self._iter_blocks():
                batch = self._decode_block(block)
                row_count += block.table.height
                valid_count += len(batch)
                reject_count += len(batch.rejects)
                if batch.rejects and not first_error:
                    first_error = self._describe_first_error(block, batch.rejects[0])
                if not valid_count and reject_count >= MAX_LEADING_REJECTS:
                    break
                yield batch, block.position - position
                position = block.position
            if reject_count and not valid_count:
                raise MonitorError(first_error)
            if not row_count and not self._allow_empty:
                raise MonitorError("the file contains no records")
        if row_count and not valid_count:
            self.warn(
                f"none of its {row_count:,} records is selected by {self.mapping.config_location}"
            )

    def _iter_blocks(self) -> Iterator[FileBlock]:
        """Yield the file's blocks, checking the first one's fields and setting the CSV decimal."""
        mapping = self._effective_mapping
        paths = collect_paths(filter(None, [mapping, self.inline_label_mapping]))
        decimal_separator: str | None = mapping.settings.decimal
        for index, block in enumerate(read_blocks(self.path, paths, mapping.settings)):
            if index == 0:
                self._check_fields(block)
            if block.table.is_spreadsheet:
                block.table.decimal = decimal_separator = (
                    decimal_separator or _infer_decimal_separator(block, mapping.numeric_fields)
                )
            yield block

    def _check_fields(self, block: FileBlock) -> None:
        """Raise MonitorError if a header lacks a required field; warn of missing optional ones."""
        if field_advice.has_score_field(self.mapping, block.field_names):
            self.warn("this label file has a score field; quote a glob of prediction files")
        missing_field_errors = field_advice.describe_missing_required(
            self._effective_mapping, block.has_field, block.field_names
        )
        if missing_field_errors and block.header is not None:
            raise MonitorError(".\n".join(missing_field_errors))
        if not missing_field_errors:
            for message in field_advice.describe_missing_optional(
                self._effective_mapping, block.has_field, block.field_names
            ):
                self.warn(message)

    def _decode_block(self, block: FileBlock) -> Batch:
        """Apply the mapping to `block`, and the inline label mapping to its valid rows."""
        outcome = self._effective_mapping.map_table(block.table, self._now_seconds)
        batch = self.mapping.build_batch(
            outcome.frame, self._build_rejects(block, self.mapping, outcome)
        )
        if not self.inline_label_mapping or not block.table.has_field(
            self.inline_label_mapping.fields["label"]
        ):
            return batch
        labels = self.inline_label_mapping.map_table(
            block.table, self._now_seconds, row_mask=outcome.kept_mask
        )
        rejects = batch.rejects + self._build_rejects(block, self.inline_label_mapping, labels)
        return Batch(batch.predictions, fill_inline_label_times(labels, outcome), rejects)

    def _build_rejects(
        self, block: FileBlock, mapping: InputMapping, outcome: MappingResult
    ) -> list[Reject]:
        """Return a reject for each error in `outcome`, with the context that a retry needs."""
        if not outcome.row_errors:
            return []
        context = msgspec.structs.replace(
            block.context,
            decimal=block.table.decimal,
            beside=self.inline_label_mapping.role if self.inline_label_mapping else "",
            unfiltered=self._effective_mapping is not self.mapping,
        )
        records = block.records(list(outcome.row_errors))
        sizes = {len(payload) for _, payload in records}
        contexts = {size: msgspec.structs.replace(context, size=size).to_json() for size in sizes}
        return [
            Reject(mapping.role, self.name, None, line, reason, payload, contexts[len(payload)])
            for (line, payload), reason in zip(records, outcome.row_errors.values(), strict=True)
        ]

    def _describe_first_error(self, block: FileBlock, first_reject: Reject) -> str:
        """Explain why no record is valid: the missing fields, or the first reject."""
        if block.header is None and block.field_names:
            missing_field_errors = field_advice.describe_missing_required(
                self._effective_mapping, block.table.has_field, block.field_names
            )
            if missing_field_errors:
                return ".\n".join(missing_field_errors)
        unit = "row" if block.header is not None and not block.context.separator else "line"
        return f"no record can be read; at {unit} {first_reject.offset}, {first_reject.reason}"

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        """Re-raise I/O and decoding errors as MonitorError, prefixed with the file name."""
        try:
            yield
        except MonitorError as error:
            raise MonitorError(f"{self.name}: {error}") from None
        except pl.exceptions.PanicException:
            raise MonitorError(f"{self.name}: the file cannot be read: it is corrupt") from None
        except (UnicodeError, pl.exceptions.PolarsError, *DECOMPRESSION_ERRORS) as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise MonitorError(f"{self.name}: the file cannot be read: {cause}") from None


def _infer_decimal_separator(block: FileBlock, numeric_fields: Sequence[Field]) -> str | None:
    """Infer the decimal separator from the first 5,000 values of each numeric field."""
    cells = [block.table.get_raw_column(field).drop_nulls()[:5_000] for field in numeric_fields]
    cells = [part for part in cells if part.dtype == pl.String]
    return detect_decimal_separator(pl.concat(cells)) if cells else None
