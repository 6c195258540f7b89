"""Decodes a source's messages into one `Batch` per model."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate

import numpy as np

from monitor.config import Config, Model
from monitor.decode.formats.envelopes import MessageReader
from monitor.decode.formats.registry import RegistryClient
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.mapping.converter import MappingResult
from monitor.decode.mapping.labels import LabelMapping
from monitor.decode.mapping.predictions import PredictionMapping
from monitor.decode.reject_context import MAX_ENVELOPE_BYTES, RejectContext
from monitor.decode.rejects import decode_rejects
from monitor.domain.records import Batch, MessageBatch, Partition, Reject
from monitor.util.times import MICROS_PER_SECOND

WATERMARK_RECORD_COUNT = 9  # a partition's event time is the median of this many last records


class MessageDecoder:
    """Decodes the topics of all models. Raises MonitorError for invalid settings."""

    def __init__(self, config: Config) -> None:
        models = list(config.models.values())
        self.mappings: dict[str, list[InputMapping]] = {
            model.name: [
                PredictionMapping(model, models),
                *(LabelMapping(model, feed, models) for feed in model.feeds),
            ]
            for model in models
        }
        self._empty_batches = {model.name: Batch.empty(model) for model in models}
        self._mappings_by_topic: dict[str, list[InputMapping]] = defaultdict(list)
        for mappings in self.mappings.values():
            for mapping in mappings:
                self._mappings_by_topic[mapping.settings.topic].append(mapping)
        self.registry = RegistryClient(config.registry) if config.registry else None
        # One reader per topic, so that a message is parsed once for all the models that read it.
        self.readers = {
            topic: MessageReader(collect_paths(mappings), self.registry)
            for topic, mappings in self._mappings_by_topic.items()
        }
        self.needs_keys = any(reader.needs_keys for reader in self.readers.values())
        self.needs_headers = any(reader.needs_headers for reader in self.readers.values())

    def get_topics(self, model: Model) -> set[str]:
        """Return the topics of the model's predictions and label feeds."""
        return {mapping.settings.topic for mapping in self.mappings[model.name]}

    def decode(
        self,
        messages: Sequence[MessageBatch],
        now_seconds: int,
        model_names: Container[str] | None = None,
    ) -> dict[str, Batch]:
        """Return a batch for every model; with `model_names`, the other models' are empty.

        Raises UnavailableError while a needed registry is down.
        """
        batches_by_model: dict[str, list[Batch]] = defaultdict(list)
        for topic, mappings in self._mappings_by_topic.items():
            message_batches = [
                message_batch
                for message_batch in messages
                if message_batch.partition.topic == topic and message_batch.values
            ]
            if not message_batches:
                continue
            table = self.readers[topic].read(message_batches)
            end_rows = list(
                accumulate(len(message_batch.values) for message_batch in message_batches)
            )
            reject = cache(
                partial(_build_reject, message_batches, end_rows)
            )  # shared by all models
            for mapping in mappings:
                if model_names is not None and mapping.model.name not in model_names:
                    continue
                outcome = mapping.map_table(table, now_seconds)
                if outcome.frame.height or outcome.row_errors:
                    rejects = [reject(mapping.role, *fault) for fault in outcome.row_errors.items()]
                    batch = mapping.build_batch(outcome.frame, rejects)
                    batch.partition_watermarks.update(
                        _iter_partition_event_times(message_batches, end_rows, outcome)
                    )
                    batches_by_model[mapping.model.name].append(batch)
        return {
            name: _concat_batches(batches_by_model[name] or [empty])
            for name, empty in self._empty_batches.items()
        }

    def decode_rejects(self, model: Model, rejects: Sequence[Reject], now_seconds: int) -> Batch:
        """Decode `rejects` under the current config; those that still fail stay rejects."""
        return decode_rejects(model, self.mappings[model.name], rejects, self.registry, now_seconds)


def _concat_batches(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else Batch.concat(batches)


def _iter_partition_event_times(
    message_batches: Sequence[MessageBatch], end_rows: list[int], outcome: MappingResult
) -> Iterator[tuple[Partition, int]]:
    """Yield (partition, median epoch seconds of its last WATERMARK_RECORD_COUNT valid records).

    `end_rows` are the cumulative message counts of `message_batches`.
    """
    times = outcome.frame["ts"]
    times_us = (times.fill_null(-1) if times.null_count() else times).to_numpy()
    if outcome.record_rows is not None:
        end_rows = outcome.record_rows.searchsorted(end_rows).tolist()
    kept_end_rows = list(
        accumulate(
            int(np.count_nonzero(kept)) for kept in np.split(outcome.kept_mask, end_rows[:-1])
        )
    )
    for message_batch, start, end in zip(
        message_batches, [0, *kept_end_rows], kept_end_rows, strict=False
    ):
        recent_times_us = sorted(
            time_us
            for time_us in times_us[max(start, end - WATERMARK_RECORD_COUNT) : end].tolist()
            if time_us >= 0
        )
        if recent_times_us:
            yield (
                message_batch.partition,
                recent_times_us[(len(recent_times_us) - 1) // 2] // MICROS_PER_SECOND,
            )


def _build_reject(
    message_batches: Sequence[MessageBatch], end_rows: list[int], role: str, row: int, reason: str
) -> Reject:
    """Return the reject for table `row`; `end_rows` are cumulative message counts."""
    batch_index = bisect_right(end_rows, row)
    message_batch = message_batches[batch_index]
    index = row - end_rows[batch_index] + len(message_batch.values)
    payload = message_batch.values[index] or b""
    context = _build_context(message_batch, index).to_json()
    return Reject(
        role, *message_batch.partition, int(message_batch.offsets[index]), reason, payload, context
    )


def _build_context(message_batch: MessageBatch, index: int) -> RejectContext:
    """Return the retry context of one message; it is unretryable over MAX_ENVELOPE_BYTES."""
    value = message_batch.values[index]
    key = message_batch.keys[index] if message_batch.keys else None
    headers = tuple(message_batch.headers[index]) if message_batch.headers else ()
    header_bytes = sum(len(name) + len(header_value or b"") for name, header_value in headers)
    if len(key or b"") + header_bytes > MAX_ENVELOPE_BYTES:
        return RejectContext(-1)  # no payload has this size, so it is never retried
    return RejectContext(
        None if value is None else len(value), int(message_batch.timestamps[index]), key, headers
    )
