"""Reading a table of predictions from PostgreSQL on loopback, with a timestamp cursor.

The counts are in SQLite. The source alone includes storing the row log and the position.
"""

import argparse
import os
import time
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks.harness import (
    describe_machine,
    format_significant,
    make_temporary_directory,
    parse_count,
    print_table,
)
from monitor.cli.tuning import tune_garbage_collector
from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import Partition
from monitor.ingest.consumer import Consumer
from monitor.ingest.engine import IngestEngine
from monitor.join.rows import SHARD_COUNT
from monitor.sources.factory import add_sql_inputs
from monitor.store import progress
from monitor.store.database import Database
from monitor.store.row_log import StoredRowLog
from tests.servers import Postgres

SCHEMA = """
CREATE TABLE predictions AS
SELECT md5(i::text) AS id, timestamptz '2021-01-04' + i / 3 * interval '100 ms' AS ts,
    random() AS score, (random() * 500)::numeric(10, 2) AS amount, 'c' || i % 20 AS country
FROM generate_series(1, {row_count}) i;
CREATE INDEX ON predictions (ts);
CREATE TABLE labels (id text, ts timestamptz, label integer);
ANALYZE
"""


def read_rows(config, database):
    """Yield the row count of each poll, without decoding."""
    open_source = add_sql_inputs(None, config, MessageDecoder(config), StoredRowLog(database))
    starts = {Partition("predictions", 0): None}
    with closing(open_source(["predictions"])) as source:
        while True:
            messages, advances = source.poll(starts, 100_000, 0.5)
            with database.write() as connection:
                progress.advance_positions(connection, advances, {})
            source.acknowledge(advances)
            starts |= {advance.partition: advance.new for advance in advances}
            yield sum(len(message_batch.values) for message_batch in messages)


def count_rows(config, database):
    """Yield the row count of each poll, after its counts are committed."""
    engine = IngestEngine(database, config.models.values(), config.memory_mb)
    engine.claim_shards(range(SHARD_COUNT))
    with closing(Consumer(config, database, engine)) as consumer:
        consumer.assign_shards(range(SHARD_COUNT))
        while True:
            yield consumer.consume_batch(0.5, (), int(time.time())) or 0


def read_server_cpu_seconds(url):
    """Return the CPU time of the server processes of the other connections to `url`."""
    query = """SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    with psycopg.connect(url) as connection:
        pids = [pid for (pid,) in connection.execute(query)]
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


def measure_step(iter_row_counts, url, row_count):
    """Return the wall seconds, and the CPU seconds of this process and of the server."""
    tables = (
        f'[sql.{name}]\nurl = "{url}"\ntable = "{name}"\ncursor = "ts"\n'
        for name in ("predictions", "labels")
    )
    config = parse_config("".join(tables) + '[models.fraud]\nsegments = ["country"]')
    with (
        make_temporary_directory() as directory,
        Database(f"sqlite:///{directory}/monitor.db") as database,
        closing(iter_row_counts(config, database)) as row_counts,
    ):
        wall_start, cpu_start, read_count = time.perf_counter(), time.process_time(), 0
        while read_count < row_count:
            read_count += next(row_counts)
        if read_count != row_count:
            raise SystemExit(f"read {read_count:,} rows of {row_count:,}")
        wall_seconds = time.perf_counter() - wall_start
        return wall_seconds, time.process_time() - cpu_start, read_server_cpu_seconds(url)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=parse_count, default="1M")
    row_count, results = parser.parse_args().rows, []
    tune_garbage_collector()
    with Postgres(durable=False) as server:
        url = server.create_database()
        with psycopg.connect(url) as connection:
            connection.execute(SCHEMA.format(row_count=row_count))
        for name, step in (("the source alone", read_rows), ("decoded and counted", count_rows)):
            wall_seconds, cpu_seconds, server_seconds = measure_step(step, url, row_count)
            rates = row_count / wall_seconds, row_count / (cpu_seconds + server_seconds)
            results.append([name, *map(format_significant, (*rates, cpu_seconds, server_seconds))])
    print_table(
        f"{row_count:,} rows ({describe_machine()}):",
        ["", "Rows a second", "Rows a CPU-second", "Monitor CPU seconds", "Server CPU seconds"],
        results,
    )


if __name__ == "__main__":
    main()
