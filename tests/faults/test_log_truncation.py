"""A broker that restarts with a truncated log, as after a power loss."""

import os

import pytest

from monitor.sources.kafka import offsets
from monitor.util.errors import UnavailableError
from tests.sources.kafka.helpers import PositionStore, build_values, produce_values


def test_truncated_and_regrown_log_is_read_from_the_divergent_offset(kafka, monkeypatch):
    topic = kafka.create_topic()
    segment = kafka.directory / "data" / f"{topic}-0" / f"{0:020}.log"
    store = PositionStore(kafka, topic)
    produce_values(kafka, topic, build_values(0, 5))
    flushed_size = segment.stat().st_size
    produce_values(kafka, topic, build_values(5, 10))
    with store.open_source() as source:
        store.read_all(source)
        kafka.stop(crash=True)
        with monkeypatch.context() as patch:
            patch.setattr(offsets, "TIMEOUT_SECONDS", 0.5)
            with pytest.raises(UnavailableError, match="cannot reach Kafka"):
                store.read_until(lambda: False, source)
        os.truncate(segment, flushed_size)
        kafka.start()
        produce_values(kafka, topic, build_values(100, 120))
        store.read_all(source)
    assert store.values == build_values(0, 10) + build_values(100, 120)
    assert store.losses == [(0, "the log was truncated below 10; reading from 5")]
