"""The source against kafka-python's plain `poll()`, on the real broker."""

import random
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition

from monitor.domain.records import Partition, Position
from tests.servers import wait_until
from tests.sources.kafka.helpers import PositionStore, flatten_messages, open_producer


def read_with_library(kafka, topic, offset=0):
    options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 20}
    with closing(KafkaConsumer(bootstrap_servers=kafka.brokers, **options)) as consumer:
        key = TopicPartition(topic, 0)
        consumer.assign([key])
        consumer.seek(key, offset)
        end, records = consumer.end_offsets([key])[key], []
        while consumer.position(key) < end:
            records += consumer.poll(50).get(key, [])
    return [
        (record.offset, record.timestamp, record.key, record.value, list(record.headers))
        for record in records
    ]


def read_with_source(kafka, topic, offset=0, max_records=100_000):
    store = PositionStore(kafka, topic)
    with store.open_source() as source:
        partition = Partition(topic, 0)
        store.positions[partition] = Position(offset, source.fetch_ends()[partition].topic_id)
        store.read_all(source, max_records=max_records)
    assert not store.losses
    return flatten_messages(store.messages)


def send_batch(producer, topic, rng, count, prefix=b""):
    for _ in range(count):
        producer.send(
            topic,
            key=b"key-%d" % rng.randrange(40),
            value=None
            if rng.random() < 0.05 and not prefix
            else prefix + b"x" * rng.randrange(200),
            headers=[("trace", rng.randbytes(4))] * rng.randrange(3),
            timestamp_ms=1_700_000_000_000 + rng.randrange(10**6),
        )
    producer.flush()


@pytest.mark.parametrize(
    ("codec", "config"),
    [
        *[(codec, {}) for codec in (None, "gzip", "snappy", "lz4", "zstd")],
        *[(None, {"compression.type": codec}) for codec in ("gzip", "snappy", "lz4", "zstd")],
        ("lz4", {"message.timestamp.type": "LogAppendTime"}),
    ],
    ids=str,
)
def test_every_codec_is_read_from_an_offset_inside_a_batch(kafka, codec, config):
    topic, rng = kafka.create_topic(config=config), random.Random(0)
    with open_producer(
        kafka, compression_type=codec, linger_ms=5_000, batch_size=1 << 19
    ) as producer:
        for count in (600, 1, 1, 7):
            send_batch(producer, topic, rng, count)
    expected = read_with_library(kafka, topic, 123)
    assert len(expected) == 609 - 123
    assert read_with_source(kafka, topic, 123) == expected


def test_aborted_and_open_transactions_are_not_read(kafka):
    topic, rng = kafka.create_topic(), random.Random(0)
    with (
        open_producer(
            kafka, transactional_id=f"{topic}-a", linger_ms=5_000, retry_backoff_ms=10
        ) as a,
        open_producer(
            kafka, transactional_id=f"{topic}-b", linger_ms=5_000, retry_backoff_ms=10
        ) as b,
        open_producer(kafka) as plain_producer,
    ):
        for producer in (a, b):
            producer.init_transactions()
        for outcomes in ["+-", "-+", "--", "++", "-+", "+-"]:
            for producer in (a, b):
                producer.begin_transaction()
            for producer, outcome in [
                *zip((a, b), outcomes, strict=True),
                (plain_producer, "+"),
            ] * 2:
                send_batch(producer, topic, rng, 3, outcome.encode())
            for producer, outcome in zip((a, b), outcomes, strict=True):
                producer.commit_transaction() if outcome == "+" else producer.abort_transaction()
        wait_until(lambda: len(read_with_library(kafka, topic)) == 72, "the last markers")
        a.begin_transaction()
        send_batch(a, topic, rng, 3, b"open")
        assert {row[3][:1] for row in read_with_library(kafka, topic)} == {b"+"}
        for offset, max_records in [(0, 10**5), (0, 1), (4, 5), (19, 10**5), (45, 1)]:
            assert read_with_source(kafka, topic, offset, max_records) == read_with_library(
                kafka, topic, offset
            )
        a.abort_transaction()


def test_compacted_topic_matches_the_library(kafka):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
    topic, rng = kafka.create_topic(config=config), random.Random(0)
    with open_producer(kafka, compression_type="zstd", linger_ms=5_000) as producer:
        for count in (100, 50, 30):
            send_batch(producer, topic, rng, count)
        producer.send(topic, key=b"last", value=b"closes the segment before it")
    wait_until(
        lambda: len(read_with_library(kafka, topic)) <= 41, "compaction", interval_seconds=0.3
    )
    for offset in (0, 120):
        assert read_with_source(kafka, topic, offset) == read_with_library(kafka, topic, offset)
