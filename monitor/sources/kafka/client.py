"""The only module that uses kafka-python's private API, which is why its version is pinned."""

import socket
import ssl
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaConnectionError
from kafka.net.compat import KafkaNetClient

from monitor.domain.records import Partition
from monitor.sources.kafka.batches import MessageRun, RecordBatchIterator, RequestedFields


class TokenUnavailableError(KafkaConnectionError):  # type: ignore[misc]
    """A login found no unexpired access token, and the request for one failed."""


class BatchConsumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer that returns runs of messages instead of single records.

    `on_failure` is called with each connection error, which kafka-python only logs. Once it returns
    True, no further connection is attempted.
    """

    def __init__(self, on_failure: Callable[[Exception], bool], **options: Any) -> None:
        self._on_failure = on_failure
        self._fatal_error: Exception | None = None
        self.max_records = 1
        try:
            super().__init__(kafka_client=self._create_network_client, **options)
        except BaseException:
            if hasattr(self, "_client"):  # its thread and sockets would leak
                self._client.close()
            raise

    def _create_network_client(self, **options: Any) -> Any:
        """Return a network client that reports connection errors and uses `_receive_bytes`."""
        network = KafkaNetClient(**options)
        # Kafka-python does not pass it on.
        network.cluster.config["allow_auto_create_topics"] = False
        manager = network._manager
        connect, build = manager.get_connection, manager._build_transport

        def get_connection(*node: Any, **keywords: Any) -> Any:
            if self._fatal_error:
                raise self._fatal_error
            connection = connect(*node, **keywords)
            if connection.initializing:
                connection.close_future.add_errback(self._handle_connection_error)
            return connection

        async def build_transport(*node: Any, **keywords: Any) -> Any:
            new_transport = await build(*node, **keywords)
            new_transport._sock_recv = partial(_receive_bytes, new_transport._sock)
            return new_transport

        manager.get_connection, manager._build_transport = get_connection, build_transport
        return network

    def _handle_connection_error(self, error: Exception) -> None:
        if self._on_failure(error):
            self._fatal_error = error

    def describe_topics(
        self, topics: list[str], timeout_seconds: float
    ) -> dict[str, tuple[str, set[int]]]:
        """Request the (topic id, partition numbers) of each of `topics` that exists."""
        cluster, manager = self._cluster, self._manager
        cluster.set_topics(topics)
        response_future = manager.call_soon(manager.send, cluster.metadata_request())
        response = manager.run(manager.wait_for, response_future, timeout_seconds * 1000)
        manager.run(cluster.update_metadata, response)
        return {
            topic: (str(cluster.topic_id(topic) or ""), numbers)
            for topic in topics
            if (numbers := cluster.partitions_for_topic(topic))
        }

    def seek_after(self, partition: Partition, offset: int, leader_epoch: int) -> None:
        """Seek to `offset`. The last record's `leader_epoch` lets the broker detect truncation."""
        position = OffsetAndMetadata(offset, "", leader_epoch)
        self._subscription.seek(TopicPartition(*partition), position)

    def fetch_run(
        self, max_records: int, requested_fields: RequestedFields, timeout_seconds: float
    ) -> MessageRun | None:
        """Fetch the next run of one partition. It may return None before `timeout_seconds`."""
        fetcher = self._fetcher

        def create_partition_records(
            offset: int, key: TopicPartition, records: Any, **fetch: Any
        ) -> _FetchedPartition:
            aborted = [(t.producer_id, t.first_offset) for t in fetch["aborted_transactions"] or ()]
            batches = RecordBatchIterator(
                Partition(*key), records._buffer, offset, aborted, requested_fields
            )
            self._subscription.move_partition_to_end(key)  # round-robin among the partitions
            return _FetchedPartition(self, key, self._subscription.position(key), batches)

        self.max_records = max_records
        fetcher.PartitionRecords = create_partition_records
        fetcher.maybe_validate_positions()
        fetcher.validate_offsets_if_needed()
        runs_by_partition, is_idle = fetcher.fetch_records(
            max_records=1, timeout_ms=timeout_seconds * 1000
        )
        if is_idle:  # nothing is assigned, or no leader can be asked yet
            time.sleep(min(timeout_seconds, 0.1))
        return next((runs[0] for runs in runs_by_partition.values()), None)


def _receive_bytes(connection: socket.socket) -> tuple[bytes, Exception | None]:
    """Return all available bytes, and the socket error if there were none.

    kafka-python's version reads 4 kB at a time, and drops the response that a broker sends just
    before it disconnects, such as an authentication failure.
    """
    parts, failure = [], None
    try:
        while part := connection.recv(1 << 20):
            parts.append(part)
        failure = KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        pass
    except OSError as error:
        failure = KafkaConnectionError(error)
    return b"".join(parts), None if parts else failure


class _FetchedPartition:
    """Replaces `Fetcher.PartitionRecords`. To the fetcher, a whole run is one record."""

    def __init__(
        self,
        client: BatchConsumer,
        key: TopicPartition,
        position: OffsetAndMetadata,
        batches: RecordBatchIterator,
    ) -> None:
        self.topic_partition = key
        self.next_fetch_offset, self.leader_epoch = position.offset, position.leader_epoch
        self._client = client
        self._batches: RecordBatchIterator | None = batches

    def __bool__(self) -> bool:
        return self._batches is not None

    def drain(self) -> None:
        self._batches = None

    def take(self, _count: int) -> list[MessageRun]:
        batches, self._batches = self._batches, None  # after an error, it is fetched again
        if batches is None or (run := batches.read_run(self._client.max_records)) is None:
            return []
        self._batches = None if batches.is_exhausted else batches
        self.next_fetch_offset, self.leader_epoch = run.next_offset, run.leader_epoch
        return [run]
