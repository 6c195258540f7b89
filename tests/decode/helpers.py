"""Helpers that decode messages and files under a config for the model "m"."""

import json

from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import (
    LABEL_SCHEMA,
    Batch,
    MessageBatch,
    Partition,
    build_prediction_schema,
)
from monitor.sources.files.inputs import open_inputs

NOW_SECONDS = 1_800_000_000
EVENT_TIME_ISO, EVENT_TIME_US = "2026-03-02T10:00:00Z", 1_772_445_600_000_000
KAFKA_TIMESTAMP_MS = 1_790_000_000_000  # the Kafka timestamp of every message


def make_prediction(record_id="a", **extra_fields):
    """Return a valid prediction record, with `extra_fields` added or overridden."""
    return {"id": record_id, "ts": EVENT_TIME_ISO, "score": 0.9} | extra_fields


def encode_record(record):
    """Encode `record` as JSON; bytes and None (a tombstone) are returned unchanged."""
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


def make_messages(topic, records, keys=None, headers=None, partition=0):
    """Return `records` as consecutive messages of one partition, from offset 100."""
    values = list(map(encode_record, records))
    offsets = range(100, 100 + len(values))
    return MessageBatch(
        Partition(topic, partition),
        offsets,
        values,
        [KAFKA_TIMESTAMP_MS] * len(values),
        keys,
        headers,
    )


def make_config(settings=""):
    """Parse `settings` as the body of the table [models.m]."""
    return parse_config(f"[models.m]\n{settings}")


def decode_topic(topic, records, settings="", **envelope):
    """Decode `records` as messages of `topic`; `envelope` gives their keys and headers."""
    config = make_config(settings)
    batch = MessageDecoder(config).decode([make_messages(topic, records, **envelope)], NOW_SECONDS)[
        "m"
    ]
    return assert_batch_schema(batch, config.select_model("m"))


def decode_predictions(records, settings="", **envelope):
    return decode_topic("predictions", records, settings, **envelope)


def decode_labels(records, settings="", **envelope):
    return decode_topic("labels", records, settings, **envelope)


def read_files(prediction_files=(), label_files=(), settings="", feed=None):
    """Decode the files as a replay does, and return all their records as one batch."""
    model = make_config(settings).select_model("m")
    inputs = open_inputs(
        model, [*map(str, prediction_files)], [*map(str, label_files)], feed, NOW_SECONDS
    )
    batches = [batch for source in inputs for batch, _ in source.read_batches()]
    return assert_batch_schema(Batch.concat([Batch.empty(model), *batches]), model)


def assert_batch_schema(batch, model):
    """Assert that the frames of `batch` have the expected dtypes, and return it."""
    assert batch.predictions.schema == build_prediction_schema(model)
    assert batch.labels.schema == LABEL_SCHEMA
    return batch


def get_reject_reasons(batch):
    return [reject.reason for reject in batch.rejects]


def write_file(path, content):
    """Write text or bytes to `path`, and return `path`."""
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
