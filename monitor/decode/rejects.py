"""Decodes stored rejects again under the current config."""

from collections.abc import Sequence
from itertools import groupby

from monitor.config import Model
from monitor.decode.formats.columns import add_constant_columns
from monitor.decode.formats.csv_records import CsvHeader, CsvReader
from monitor.decode.formats.envelopes import MessageReader
from monitor.decode.formats.json_lines import JsonLinesReader
from monitor.decode.formats.raw_table import RawTable
from monitor.decode.formats.registry import RegistryClient
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.mapping.converter import MappingResult
from monitor.decode.mapping.labels import LabelMapping, fill_inline_label_times
from monitor.decode.reject_context import RejectContext
from monitor.domain.records import Batch, MessageBatch, Partition, Reject

RejectWithContext = tuple[Reject, RejectContext]


def decode_rejects(
    model: Model,
    mappings: Sequence[InputMapping],
    rejects: Sequence[Reject],
    registry: RegistryClient | None,
    now_seconds: int,
) -> Batch:
    """Decode `rejects` with `mappings` and return the records that are now valid.

    The batch's rejects are those that still fail, with updated reasons, and those that were not
    stored completely, unchanged.
    """
    mappings_by_role = {mapping.role: mapping for mapping in mappings}
    retryable: list[RejectWithContext] = []
    unretryable = Batch.empty(model)
    for reject in rejects:
        context = RejectContext.from_json(reject.context)
        if (
            context
            and (context.size or 0) == len(reject.payload)
            and reject.role in mappings_by_role
        ):
            retryable.append((reject, context))
        else:  # truncated, not rejected by the decoder, or of a removed feed
            unretryable.rejects.append(reject)

    batches = []
    for _, consecutive in groupby(retryable, _get_decoding_key):
        group = list(consecutive)
        reject, context = group[0]
        mapping = mappings_by_role[reject.role]
        if isinstance(feed_mapping := mappings_by_role.get(context.beside), LabelMapping):
            label_mapping = LabelMapping(model, feed_mapping.feed, inline=True)
            prediction_mapping = mappings_by_role["predictions"]
            table = _decode_payloads(group, [prediction_mapping, label_mapping], registry)
            predictions, row_mask = prediction_mapping.map_table(table, now_seconds), None
            if mapping is prediction_mapping:  # otherwise the predictions are already counted
                batches.append(_build_batch(group, prediction_mapping, predictions))
                row_mask = predictions.kept_mask
            labels = label_mapping.map_table(table, now_seconds, row_mask)
            labels = labels._replace(frame=fill_inline_label_times(labels, predictions))
            batches.append(_build_batch(group, label_mapping, labels))
        else:
            mapping = mapping.copy_without_filter() if context.unfiltered else mapping
            outcome = mapping.map_table(_decode_payloads(group, [mapping], registry), now_seconds)
            batches.append(_build_batch(group, mapping, outcome))
    return Batch.concat([*batches, unretryable])


def _build_batch(
    group: list[RejectWithContext], mapping: InputMapping, outcome: MappingResult
) -> Batch:
    """Return the valid rows of `outcome`, and the rejects of `group` that failed again."""
    rejects = [
        group[row][0]._replace(role=mapping.role, reason=reason)
        for row, reason in outcome.row_errors.items()
    ]
    return mapping.build_batch(outcome.frame, rejects)


def _get_decoding_key(stored_reject: RejectWithContext) -> tuple[object, ...]:
    """Return a key that is equal for rejects that can be decoded by the same reader."""
    reject, context = stored_reject
    layout = (
        context.columns,
        context.separator,
        context.decimal,
        context.beside,
        context.partition_values,
    )
    return reject.role, reject.source, reject.partition is None, context.unfiltered, layout


def _decode_payloads(
    group: list[RejectWithContext],
    mappings: Sequence[InputMapping],
    registry: RegistryClient | None,
) -> RawTable:
    """Decode rejects with one decoding key as their source's format: Kafka, JSON Lines or CSV."""
    paths = collect_paths(mappings)
    first_reject, layout = group[0]
    payloads = [reject.payload for reject, _ in group]
    if first_reject.partition is not None:
        contexts = [context for _, context in group]
        messages = MessageBatch(
            Partition(first_reject.source, first_reject.partition),
            offsets=range(len(group)),
            values=[
                None if context.size is None else payload
                for payload, context in zip(payloads, contexts, strict=True)
            ],
            timestamps=[context.timestamp for context in contexts],
            keys=[context.key for context in contexts],
            headers=[context.headers for context in contexts],
        )
        return MessageReader(paths, registry).read([messages])
    if layout.separator:
        settings, header = mappings[0].settings, CsvHeader(layout.columns, layout.separator)
        table = CsvReader(header, paths, settings.escape).read_records(payloads)
        table.decimal, table.is_spreadsheet = settings.decimal or layout.decimal, True
    else:
        table = JsonLinesReader(payloads[:100], paths).read(payloads)
    add_constant_columns(table, paths, layout.partition_values)
    return table
