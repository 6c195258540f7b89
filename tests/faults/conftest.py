"""Dedicated servers, which the fault tests may stop without affecting other tests."""

import random
from contextlib import ExitStack, closing

import pytest

from tests.faults.installation import SEED, Installation
from tests.servers import Kafka, Postgres


@pytest.fixture(scope="package")
def dedicated_kafka():
    with Kafka() as broker:
        yield broker


@pytest.fixture(scope="package")
def dedicated_postgres():
    with Postgres(durable=False) as server:
        yield server


def _ensure_running(server):
    if not server.process:  # an earlier test failed while it was down
        server.start()
    return server


@pytest.fixture
def kafka(dedicated_kafka):
    return _ensure_running(dedicated_kafka)


@pytest.fixture
def postgres(dedicated_postgres):
    return _ensure_running(dedicated_postgres)


@pytest.fixture
def create_installation(tmp_path, kafka):
    with ExitStack() as resources:
        yield lambda *arguments, **options: resources.enter_context(
            closing(Installation(tmp_path, kafka, *arguments, **options))
        )


@pytest.fixture
def rng():
    return random.Random(SEED)
