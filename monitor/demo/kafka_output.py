"""Produces simulated traffic to Kafka topics that hold no other messages."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl
from kafka.errors import KafkaError

from monitor.config import Model
from monitor.config.kafka import KafkaSettings
from monitor.demo.logs import build_log_tables, encode_json_lines
from monitor.demo.simulation import SimulationConfig
from monitor.domain.records import Batch
from monitor.sources.kafka import create_producer, sample_topic
from monitor.sources.kafka.connection import translate_error
from monitor.util.errors import MonitorError

# Fields of every message: the simulation's start time and its name.
START_FIELD, NAME_FIELD = "simulated_from", "simulation"


class PreviousRun(NamedTuple):
    """A previous run's simulation start and newest message time, in epoch seconds, and its name."""

    start: int
    newest: int
    name: str


class TopicProducer:
    """A producer for a model's predictions topic and label topics.

    A simulation with one feed uses the model's first feed. One with several must give their
    `feed_names`; raises MonitorError unless the model has a feed of each name.
    """

    def __init__(
        self, settings: KafkaSettings, model: Model, feed_names: Sequence[str] = ()
    ) -> None:
        self._settings = settings
        topics = {feed.name: feed.topic for feed in model.feeds}
        feed_names = feed_names if len(feed_names) > 1 else [model.feeds[0].name]
        if missing_names := [name for name in feed_names if name not in topics]:
            raise MonitorError(
                f"`models.{model.name}.labels` needs feeds named {', '.join(missing_names)}; "
                "`monitor simulate --output DIR` with the same --scenario writes such a config"
            )
        self._topics = (model.predictions.topic, *(topics[name] for name in feed_names))
        self._producer = create_producer(settings, max_block_ms=15_000)

    def find_previous_run(self) -> PreviousRun | None:
        """Return the previous run found in the topics, or None if they are empty.

        Raises MonitorError for any other message, so that simulated and real records never mix.
        """
        previous_runs = []
        for topic in self._topics:
            try:
                self._producer.partitions_for(topic)  # creates it, if the broker allows that
            except KafkaError:
                raise MonitorError(f"cannot create the topic {topic!r}; create it first") from None
            for messages in sample_topic(self._settings, topic, 100):
                for value, timestamp_ms in zip(messages.values, messages.timestamps, strict=True):
                    try:
                        message = json.loads(value or b"")
                        start, name = int(message[START_FIELD]), message.get(NAME_FIELD, "fraud")
                        previous_runs.append(PreviousRun(start, timestamp_ms // 1000, str(name)))
                    except (ValueError, LookupError, TypeError):
                        raise MonitorError(
                            f"the topic {topic!r} holds messages that are not simulated; "
                            "give the config empty topics"
                        ) from None
        return max(previous_runs, default=None)

    def send_batch(self, simulation: SimulationConfig, batch: Batch) -> None:
        """Produce `batch` and block until it is acknowledged."""
        if not len(batch):
            return
        logs = build_log_tables(simulation, batch).values()
        feeds = [batch.labels.filter(feed=index) for index in range(len(simulation.feeds))]
        times = [frame["ts"] // 1000 for frame in (batch.predictions, *feeds)]
        marks = {START_FIELD: pl.lit(simulation.start), NAME_FIELD: pl.lit(simulation.name)}
        try:
            futures: list[Any] = []
            for topic, table, timestamps_ms in zip(self._topics, logs, times, strict=True):
                values = encode_json_lines(table.with_columns(**marks))
                futures += [
                    self._producer.send(topic, value, key.encode(), timestamp_ms=timestamp_ms)
                    for value, key, timestamp_ms in zip(
                        values, table["id"], timestamps_ms, strict=True
                    )
                ]
            self._producer.flush()
            for future in futures:
                if future.failed():
                    raise future.exception
        except KafkaError as error:
            raise translate_error(self._settings, error) from None

    def close(self) -> None:
        self._producer.close(timeout=5)
