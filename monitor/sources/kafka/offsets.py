"""Fetches the current offset range of each partition from the brokers."""

import time

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError, RetriableError

from monitor.domain.records import Partition
from monitor.sources.cursor import PartitionOffsets
from monitor.sources.kafka.client import BatchConsumer
from monitor.util.errors import MonitorError

TIMEOUT_SECONDS = 20  # long enough for a leader election, or a throttled request to Event Hubs


class MissingTopicError(MonitorError):
    """A configured topic does not exist."""


def fetch_partition_offsets(
    client: BatchConsumer, topics: list[str]
) -> dict[Partition, PartitionOffsets]:
    """Return the offsets of every partition of `topics`, retrying for up to TIMEOUT_SECONDS.

    Raise MissingTopicError if a topic does not exist, and KafkaTimeoutError on timeout.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return _request_offsets(client, topics, max(deadline - time.monotonic(), 1))
        except RetriableError as error:
            if time.monotonic() > deadline:
                raise KafkaTimeoutError(
                    f"the leaders of {', '.join(topics)} gave no answer in {TIMEOUT_SECONDS} s; "
                    "a broker is down, or advertises an address that this host cannot reach"
                ) from error
            time.sleep(0.2)


def _request_offsets(
    client: BatchConsumer, topics: list[str], timeout_seconds: float
) -> dict[Partition, PartitionOffsets]:
    """Make one attempt at `fetch_partition_offsets`."""
    try:
        descriptions = client.describe_topics(topics, timeout_seconds)
    except ValueError as error:  # an invalid topic name
        raise MonitorError(str(error)) from None
    if missing := [topic for topic in topics if topic not in descriptions]:
        raise MissingTopicError(f"Kafka has no topic named {' or '.join(map(repr, missing))}")
    keys = [
        TopicPartition(topic, number)
        for topic in topics
        for number in sorted(descriptions[topic][1])
    ]
    # Use a short timeout, so that the next attempt detects a topic that was deleted meanwhile.
    starts = client.beginning_offsets(keys, min(timeout_seconds, TIMEOUT_SECONDS / 2) * 1000)
    ends = client.end_offsets(keys, min(timeout_seconds, TIMEOUT_SECONDS / 2) * 1000)
    return {
        Partition(*key): PartitionOffsets(descriptions[key.topic][0], starts[key], ends[key])
        for key in keys
    }
