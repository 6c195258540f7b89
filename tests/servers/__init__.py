"""Real servers on loopback, for tests and benchmarks. `python -m tests.servers` starts both."""

from tests.servers.kafka import Kafka
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import Postgres
from tests.servers.process import MissingProgramError, find_free_port, find_program, wait_until

__all__ = [
    "Kafka",
    "MissingProgramError",
    "PgBouncer",
    "Postgres",
    "find_free_port",
    "find_program",
    "wait_until",
]
