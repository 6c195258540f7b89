"""Samples a topic without joining a consumer group or committing offsets."""

import time

from kafka import TopicPartition
from kafka.errors import KafkaError

from monitor.config.kafka import KafkaSettings
from monitor.domain.records import MessageBatch
from monitor.sources.kafka.batches import RequestedFields
from monitor.sources.kafka.client import BatchConsumer
from monitor.sources.kafka.connection import create_consumer, translate_error
from monitor.sources.kafka.offsets import TIMEOUT_SECONDS, fetch_partition_offsets

MAX_BYTES = 128 << 20


def sample_topic(settings: KafkaSettings, topic: str, message_count: int) -> list[MessageBatch]:
    """Return about the newest `message_count` messages, evenly from all partitions.

    They include keys and headers. Reading stops after MAX_BYTES or TIMEOUT_SECONDS.
    """
    with create_consumer(settings) as client:
        try:
            return _read_newest_messages(client, topic, message_count)
        except KafkaError as error:
            raise translate_error(settings, error) from error


def _read_newest_messages(
    client: BatchConsumer, topic: str, message_count: int
) -> list[MessageBatch]:
    """Read each non-empty partition's share of `message_count`, up to its current end."""
    unread = {
        p: offsets
        for p, offsets in fetch_partition_offsets(client, [topic]).items()
        if offsets.end > offsets.start
    }
    if not unread:
        return []
    client.assign([TopicPartition(*partition) for partition in unread])
    # The last offset may be a transaction marker.
    count_per_partition = max(message_count // len(unread), 2)
    for partition, offsets in unread.items():
        client.seek_after(partition, max(offsets.end - count_per_partition, offsets.start), -1)
    message_batches, remaining_bytes, deadline = [], MAX_BYTES, time.monotonic() + TIMEOUT_SECONDS
    while unread and remaining_bytes > 0 and (remaining_seconds := deadline - time.monotonic()) > 0:
        if run := client.fetch_run(
            count_per_partition, RequestedFields(keys=True, headers=True), remaining_seconds
        ):
            partition, remaining_bytes = run.messages.partition, remaining_bytes - run.size
            if run.messages.values:
                message_batches.append(run.messages)
            if run.next_offset >= unread[partition].end:
                client.pause(TopicPartition(*partition))
                del unread[partition]
    return message_batches
