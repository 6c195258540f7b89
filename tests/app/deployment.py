"""Runs the worker loop in the test's process, one iteration at a time, on any broker."""

import json
import shutil
import uuid
from contextlib import ExitStack, contextmanager

from monitor.app.worker import Worker
from monitor.config.load import parse_config
from monitor.domain.records import Partition
from monitor.ingest.consumer import Consumer
from monitor.ingest.engine import IngestEngine
from monitor.store import subscriptions
from monitor.store.database import Database
from monitor.store.membership import Membership
from monitor.store.reading import ModelReader
from monitor.util.times import format_time, parse_time
from tests.servers import wait_until
from tests.sources.kafka.helpers import produce_values

START = parse_time("2021-01-04")
PARTITION_COUNT = 2


class KafkaBroker:
    """Gives the test broker the interface of MemoryBroker."""

    open_source = None  # the consumer's default

    def __init__(self, kafka):
        self._kafka, self.address = kafka, kafka.brokers

    def create_topic(self, topic, partition_count):
        self._kafka.create_topic(partition_count, name=topic)

    def delete_topic(self, topic):
        self._kafka.delete_topic(topic)

    def append_messages(self, partition, values):
        produce_values(self._kafka, partition.topic, values, partition.number)

    def delete_messages(self, partition, before_offset):
        self._kafka.delete_records_before(partition.topic, before_offset, partition.number)


class DirectoryBroker:
    """Gives a directory of JSON Lines files the interface of MemoryBroker."""

    open_source = None  # chosen by `source_directory` in the config

    def __init__(self, directory):
        self.directory = directory

    def create_topic(self, topic, _partition_count):
        (self.directory / topic).mkdir(parents=True)

    def delete_topic(self, topic):
        shutil.rmtree(self.directory / topic)

    def append_messages(self, partition, values):
        with (self.directory / partition.topic / f"{partition.number}.jsonl").open("ab") as file:
            file.writelines(value + b"\n" for value in values)


class Deployment:
    """Two topics that all models share. Models are named by single letters."""

    def __init__(self, broker, database_url):
        self.broker, self.database_url = broker, database_url
        self.topics = {role: f"{role}-{uuid.uuid4().hex[:8]}" for role in ("predictions", "labels")}
        self.item_count = 0

    def create_topics(self):
        for topic in self.topics.values():
            self.broker.create_topic(topic, PARTITION_COUNT)

    def produce_items(self, count):
        """Append `count` predictions, a minute apart and spread evenly, each with one label."""
        indexes = range(self.item_count, self.item_count + count)
        self.item_count += count
        for role, fields in (("predictions", {"score": 0.9}), ("labels", {"label": 1})):
            values = [
                json.dumps({"id": f"i{i}", "ts": format_time(START + 60 * i), **fields}).encode()
                for i in indexes
            ]
            for number in range(PARTITION_COUNT):
                partition = Partition(self.topics[role], number)
                self.broker.append_messages(partition, values[number::PARTITION_COUNT])

    def build_config(self, model_names):
        lines = ["[kafka]", f'brokers = "{getattr(self.broker, "address", "127.0.0.1:1")}"']
        lines.append("client.fetch_max_wait_ms = 10")
        if isinstance(self.broker, DirectoryBroker):
            lines.insert(0, f'source_directory = "{self.broker.directory}"')
        for name in model_names:
            lines.append(f"[models.{name}]")
            lines += [f'{role}.topic = "{topic}"' for role, topic in self.topics.items()]
        return parse_config("\n".join(lines))

    @contextmanager
    def start_worker(self, model_names):
        """Yield a Worker with its `consumer`, `membership` and `database` as attributes."""
        config = self.build_config(model_names)
        with ExitStack() as resources:
            database = resources.enter_context(Database(self.database_url))
            database.enable_restart_detection()
            membership = Membership(database, config.models)
            resources.callback(membership.leave)
            engine = IngestEngine(database, config.models.values(), config.memory_mb)
            consumer = Consumer(config, database, engine, self.broker.open_source)
            resources.callback(consumer.close)
            worker = Worker(config, database, membership, engine, consumer)
            worker.consumer, worker.membership, worker.database = consumer, membership, database
            yield worker

    @contextmanager
    def open_reader(self, model_name):
        with Database(self.database_url) as database, database.read() as connection:
            yield ModelReader(connection, self.build_config([model_name]).select_model(None))

    def read_totals(self, model_name):
        """Return the predictions and labels read, repeats included, and the records lost."""
        with self.open_reader(model_name) as reader:
            totals = reader.read_totals()
        return totals["predictions"], totals["labels"], totals["lost"]

    def run_until_caught_up(self, *workers):
        """Iterate until every model has read every message."""

        def is_caught_up():
            for worker in workers:
                worker.run_iteration()
            with workers[0].database.read() as connection:
                shared, behind = subscriptions.read_stored_positions(connection)
            ends = workers[0].consumer._source.fetch_ends()
            return not behind and all(
                partition in shared and shared[partition].position == end
                for partition, end in ends.items()
            )

        wait_until(is_caught_up, "every model to catch up", timeout_seconds=60, interval_seconds=0)

    def run_to_end(self, model_names):
        """Start one worker, read everything and stop it. Return the number of messages read."""
        with self.start_worker(model_names) as worker:
            self.run_until_caught_up(worker)
        return worker.status.records_read
