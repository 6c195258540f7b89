"""Positions, groups and gaps, on the real broker."""

import threading

import pytest
from kafka import TopicPartition

from monitor.config.kafka import KafkaSettings
from monitor.domain.records import Partition
from monitor.sources.kafka import sample_topic
from monitor.sources.kafka.connection import create_consumer
from monitor.util.errors import MonitorError, UnavailableError
from tests.servers import find_free_port, wait_until
from tests.sources.kafka.helpers import PositionStore, build_values, open_producer, produce_values


def test_reading_starts_at_the_stored_position(kafka):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    produce_values(kafka, topic, build_values(0, 10))
    with store.open_source() as source:
        wait_until(
            lambda: store.poll(source, 100, 0.05)[0], interval_seconds=0
        )  # read, but never stored
        store.read_all(source)
    assert store.values == build_values(0, 10)
    with kafka.open_admin_client() as admin:
        group_offsets = admin.list_group_offsets(store.group)[store.group]
    assert group_offsets[TopicPartition(topic, 0)].offset == 10

    partition = Partition(topic, 0)
    store.positions[partition] = store.positions[partition]._replace(offset=7)  # a restore
    with store.open_source() as source:
        store.read_all(source)
    assert store.values == build_values(0, 10) + build_values(7, 10)


def test_an_empty_partition_gets_a_position_and_has_no_end(kafka):
    topic = kafka.create_topic(partitions=2)
    produce_values(kafka, topic, build_values(0, 5))
    kafka.delete_records_before(topic, 2)
    store = PositionStore(kafka, topic)
    with store.open_source() as source:
        assert {p.number: end.offset for p, end in source.fetch_ends().items()} == {0: 5}
        store.read_all(source)
    assert {p.number: position.offset for p, position in store.positions.items()} == {0: 5, 1: 0}
    assert (store.values, store.losses) == (build_values(2, 5), [])


def test_a_poll_stops_at_its_record_limit_and_at_its_byte_limit(kafka):
    topic = kafka.create_topic()
    with open_producer(kafka, compression_type="zstd") as producer:
        for _ in range(70):
            producer.send(topic, bytes(900_000)).get(30)
    store = PositionStore(kafka, topic)
    with store.open_source() as source:
        polls = [store.poll(source, max_records, 30)[0] for max_records in (3, 1_000)]
    counts = [sum(len(message_batch.values) for message_batch in messages) for messages in polls]
    assert counts[0] == 3
    assert 30 < counts[1] < 45


def test_added_partitions_are_read_from_their_start(kafka):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    with store.open_source() as source:
        store.read_until(lambda: store.positions, source)
        kafka.add_partitions(topic, 3)
        produce_values(kafka, topic, build_values(0, 4), partition=2)
        store.read_until(lambda: store.values == build_values(0, 4), source)


def test_records_deleted_before_they_were_read_are_a_recorded_loss(kafka):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    produce_values(kafka, topic, build_values(0, 3))
    with store.open_source() as source:
        store.read_all(source)
    produce_values(kafka, topic, build_values(3, 10))
    kafka.delete_records_before(topic, 8)
    with store.open_source() as source:
        store.read_all(source)
    assert store.values == build_values(0, 3) + build_values(8, 10)
    assert store.losses == [(5, "offsets 3 to 7 were deleted before they were read")]


def test_position_past_the_end_is_reported_and_skips_nothing(kafka):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    produce_values(kafka, topic, build_values(0, 3))
    with store.open_source() as source:
        store.positions = {p: end._replace(offset=9) for p, end in source.fetch_ends().items()}
        store.read_until(lambda: store.values, source)
    assert store.values == build_values(0, 3)
    assert store.losses == [(0, "the log was truncated below 9; reading from 0")]


@pytest.mark.parametrize(("is_absence_seen", "size"), [(False, 2), (True, 20)])
def test_recreated_topic_is_reported_and_read_from_its_start(kafka, is_absence_seen, size):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    produce_values(kafka, topic, build_values(0, 5))
    with store.open_source() as source:
        store.read_all(source)
        kafka.delete_topic(topic)
        if is_absence_seen:
            with pytest.raises(UnavailableError, match="no topic named"):
                store.read_until(lambda: False, source)
        kafka.create_topic(name=topic)  # fails if the source has had the topic created
        produce_values(kafka, topic, build_values(100, 100 + size))
        store.read_until(lambda: len(store.values) >= 5 + size, source)
    assert store.values == build_values(0, 5) + build_values(100, 100 + size)
    assert ["recreated" in loss for _, loss in store.losses] == [True]


def test_poll_with_stops_ends_inside_a_batch_and_resumes_there(kafka):
    topic = kafka.create_topic()
    with open_producer(kafka, linger_ms=10_000) as producer:
        for value in build_values(0, 10):
            producer.send(topic, value)
        producer.flush()
    with PositionStore(kafka, topic).open_source() as source:
        ((partition, end),) = source.fetch_ends().items()
        start = None
        for stop in (end._replace(offset=4), end._replace(offset=9), end):
            messages, (advance,) = source.poll({partition: start}, 100, 30, {partition: stop})
            values = [value for message_batch in messages for value in message_batch.values]
            assert values == build_values(start.offset if start else 0, stop.offset)
            assert (advance.old, advance.new, advance.loss_description) == (start, stop, "")
            start = stop


def test_sources_with_the_same_group_each_read_every_partition(kafka):
    topic = kafka.create_topic(partitions=4)
    original, clone = PositionStore(kafka, topic), PositionStore(kafka, topic)
    clone.group = original.group
    with original.open_source() as original_source, clone.open_source() as clone_source:
        for number in range(4):
            produce_values(kafka, topic, [b"%d" % number], partition=number)
        original.read_until(lambda: len(original.values) == 4, original_source)
        clone.read_until(lambda: len(clone.values) == 4, clone_source)
    assert sorted(original.values) == sorted(clone.values) == build_values(0, 4)


def test_missing_topic_is_unavailable_until_it_is_created(kafka):
    store = PositionStore(kafka, "created-later")
    with store.open_source() as source:
        with pytest.raises(UnavailableError, match="no topic named 'created-later'"):
            source.fetch_partitions()
        kafka.create_topic(name="created-later")  # fails if the source has had the topic created
        produce_values(kafka, "created-later", build_values(0, 3))
        store.read_until(lambda: store.values == build_values(0, 3), source)


def test_invalid_topic_name_is_a_permanent_error(kafka):
    with (
        pytest.raises(MonitorError, match="a b") as caught,
        PositionStore(kafka, "a b").open_source(),
    ):
        pass
    assert not isinstance(caught.value, UnavailableError)


@pytest.mark.parametrize(
    ("client", "expected_ms"),
    [
        ({}, (60_000, 180_000)),
        ({"connections_max_idle_ms": 30_000}, (15_000, 30_000)),
        ({"request_timeout_ms": 200_000}, (200_000, 400_000)),
    ],
    ids=str,
)
def test_request_timeout_suits_event_hubs_and_is_below_the_idle_limit(kafka, client, expected_ms):
    with create_consumer(KafkaSettings(brokers=kafka.brokers, client=client)) as consumer:
        options = consumer.config
    assert (options["request_timeout_ms"], options["connections_max_idle_ms"]) == expected_ms


def test_unreachable_broker_is_named_and_leaks_no_thread():
    address = f"127.0.0.1:{find_free_port()}"
    threads = set(threading.enumerate())
    with pytest.raises(UnavailableError, match=f"cannot reach Kafka at {address}"):
        sample_topic(KafkaSettings(brokers=address, client={"bootstrap_timeout_ms": 300}), "any", 1)
    assert set(threading.enumerate()) <= threads


def test_a_sample_is_the_newest_of_each_partition_and_joins_no_group(kafka):
    topic = kafka.create_topic(partitions=3)
    settings = KafkaSettings(brokers=kafka.brokers)
    assert sample_topic(settings, topic, 10) == []
    produce_values(kafka, topic, build_values(0, 100))
    produce_values(kafka, topic, build_values(100, 102), partition=2)
    with kafka.open_admin_client() as admin:
        groups = {group["group_id"] for group in admin.list_groups()}
        sample = sample_topic(settings, topic, 10)
        assert {group["group_id"] for group in admin.list_groups()} <= groups
    assert sorted(int(value) for message_batch in sample for value in message_batch.values) == list(
        range(95, 102)
    )
