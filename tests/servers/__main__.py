"""Starts the test servers, prints their addresses, and removes them at Ctrl-C."""

import argparse
import signal
from contextlib import ExitStack, suppress

from tests.servers import Kafka, Postgres

parser = argparse.ArgumentParser(prog="python -m tests.servers", description=__doc__)
parser.add_argument("only", nargs="?", choices=["kafka", "postgres"], help="default: both")
only = parser.parse_args().only

signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), ExitStack() as servers:
    if only != "kafka":
        print(f'database = "{servers.enter_context(Postgres()).create_database()}"', flush=True)
    if only != "postgres":
        kafka = servers.enter_context(Kafka(tuned=True))
        for topic in ("predictions", "labels"):
            kafka.create_topic(partitions=3, name=topic)
        print(f'[kafka]\nbrokers = "{kafka.brokers}"', flush=True)
    signal.pause()
