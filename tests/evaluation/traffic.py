"""Steady traffic, and a worker's ingest and evaluation on an in-memory broker."""

import numpy as np
import polars as pl

from monitor.config.load import parse_config
from monitor.domain.records import LABEL_SCHEMA, Batch, Partition, build_prediction_schema
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.ingest.consumer import Consumer
from monitor.ingest.engine import IngestEngine
from monitor.join.rows import SHARD_COUNT
from monitor.sources.memory import MemoryBroker
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, parse_time

START = parse_time("2021-01-04")
WALL_TIME = START + 1_000 * DAY
PREDICTIONS, LABELS = Partition("predictions", 0), Partition("labels", 0)


def generate_traffic(day_count, daily_count=960, mean_delay_seconds=3 * HOUR):
    """Return evenly spaced predictions and one label for each; `ts` is in epoch seconds."""
    rng, count = np.random.default_rng(7), day_count * daily_count
    ids, times = np.arange(count), START + np.arange(count) * DAY // daily_count
    is_positive = rng.random(count) < 0.2
    is_flagged = rng.random(count) < np.where(is_positive, 0.8, 0.02)
    label_times = times + rng.exponential(mean_delay_seconds, count).astype(int)
    predictions = pl.DataFrame({"id": ids, "ts": times, "prediction": is_flagged.astype(int)})
    labels = pl.DataFrame({"id": ids, "ts": label_times, "label": is_positive.astype(int)})
    return predictions, labels.sort("ts")


def select_days(records, start_day, end_day):
    start, end = START + start_day * DAY, START + end_day * DAY
    return records.filter(pl.col("ts").is_between(start, end, "left"))


def build_batch(model, predictions, labels):
    """Return the decoded form of frames from `generate_traffic`."""
    common = {"id": pl.col("id").cast(pl.String), "ts": pl.col("ts") * MICROS_PER_SECOND}
    predictions = predictions.select(
        **common, version=pl.lit(""), predicted="prediction", score=None, weight=1.0, amount=0.0
    )
    labels = labels.select(**common, feed=0, actual="label")
    return Batch(predictions.cast(build_prediction_schema(model)), labels.cast(LABEL_SCHEMA))


class StreamingMonitor:
    """One model on two topics of one partition each."""

    def __init__(self, database, settings=""):
        topics = 'predictions.topic = "predictions"\nlabels.topic = "labels"'
        config = parse_config(f"[models.m]\n{topics}\n{settings}")
        self.database, self.model, self.broker = database, config.select_model(None), MemoryBroker()
        for partition in PREDICTIONS, LABELS:
            self.broker.create_topic(partition.topic, 1)
        self.engine = IngestEngine(database, [self.model], config.memory_mb)
        self.engine.claim_shards(range(SHARD_COUNT))
        self.consumer = Consumer(config, database, self.engine, self.broker.open_source)
        self.consumer.assign_shards(range(SHARD_COUNT))
        self.evaluator = ModelEvaluator(self.model, 7 * DAY)

    def produce_records(self, partition, records):
        self.broker.append_messages(partition, records.write_ndjson().encode().splitlines())

    def delete_unread_records(self, partition):
        self.broker.delete_messages(partition, len(self.broker.partitions[partition].values))

    def consume_records(self, predictions=None, labels=None):
        """Produce the records, then read, evaluate and expire until nothing is unread."""
        for partition, records in (PREDICTIONS, predictions), (LABELS, labels):
            if records is not None:
                self.produce_records(partition, records)
        while self.consumer.consume_batch(0, (), WALL_TIME) is not None:
            self.evaluator.refresh_state(self.database)
            self.evaluator.evaluate_due_hours(self.database)
            self.engine.expire_join_state(WALL_TIME)

    def read_totals(self):
        with self.database.read() as connection:
            return ModelReader(connection, self.model).read_totals()

    def get_alert_days(self):
        """Return the kind of each alert, and the day after START on which it fired."""
        return [(alert.kind, (alert.started_at - START) // DAY) for alert in self.evaluator.alerts]
