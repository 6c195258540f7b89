"""Reads Kafka topics as batches of raw messages, with the offsets to store beside their counts."""

from monitor.sources.kafka.connection import create_producer
from monitor.sources.kafka.sampling import sample_topic
from monitor.sources.kafka.source import KafkaSource

__all__ = ["KafkaSource", "create_producer", "sample_topic"]
