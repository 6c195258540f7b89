"""Produces to the test broker, and consumes from it as a worker does."""

import uuid
from contextlib import closing, contextmanager

from kafka import KafkaProducer

from monitor.config.kafka import KafkaSettings
from monitor.sources.kafka import KafkaSource
from tests.servers import wait_until

SHORT_INTERVALS = {"fetch_max_wait_ms": 20, "metadata_max_age_ms": 300}


def open_producer(kafka, **options):
    return closing(KafkaProducer(bootstrap_servers=kafka.brokers, **options))


def produce_values(kafka, topic, values, partition=0):
    with open_producer(kafka) as producer:
        for future in [producer.send(topic, value, partition=partition) for value in values]:
            future.get(30)


def build_values(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def flatten_messages(messages):
    return [
        row
        for message_batch in messages
        for row in zip(
            message_batch.offsets,
            message_batch.timestamps,
            message_batch.keys,
            message_batch.values,
            map(list, message_batch.headers),
            strict=True,
        )
    ]


class PositionStore:
    """Stores positions in a dictionary, and asserts that each advance starts at the stored one."""

    def __init__(self, kafka, *topics):
        self.settings = KafkaSettings(brokers=kafka.brokers, client=SHORT_INTERVALS)
        self.topics, self.group = topics, uuid.uuid4().hex
        self.positions, self.messages, self.losses = {}, [], []

    @property
    def values(self):
        return [value for messages in self.messages for value in messages.values]

    @contextmanager
    def open_source(self):
        source = KafkaSource(
            self.settings, self.topics, group=self.group, with_keys=True, with_headers=True
        )
        with closing(source):
            yield source

    def poll(self, source, max_records, timeout_seconds):
        starts = {p: self.positions.get(p) for p in source.fetch_partitions()}
        return source.poll(starts, max_records, timeout_seconds)

    def poll_and_store(self, source, max_records=100_000):
        messages, advances = self.poll(source, max_records, 0.03)
        assert all(self.positions.get(advance.partition) == advance.old for advance in advances)
        self.positions |= {advance.partition: advance.new for advance in advances}
        self.messages += messages
        self.losses += [
            (advance.lost_count, advance.loss_description)
            for advance in advances
            if advance.loss_description
        ]
        source.acknowledge(advances)

    def read_until(self, condition, *sources, max_records=100_000):
        def poll_and_check():
            for source in sources:
                self.poll_and_store(source, max_records)
            return condition()

        wait_until(poll_and_check, "the source to read", timeout_seconds=60, interval_seconds=0)

    def read_all(self, source, **options):
        self.read_until(
            lambda: source.fetch_ends().items() <= self.positions.items(), source, **options
        )
