"""One installation under test: its topics, its database, and real `monitor` processes."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import pytest
from kafka import KafkaProducer

from monitor.config.load import load_config
from monitor.store import evaluations
from monitor.store.database import Database
from monitor.store.lateness import read_usual_lateness
from monitor.store.reading import ModelReader
from monitor.util.times import HOUR
from tests.faults.stream import MODEL, RecordGenerator, read_stored_counts
from tests.servers import find_free_port, wait_until

ROOT = Path(__file__).parents[2]
IS_LONG_FORM = os.environ.get("FAULTS") == "long"
SEED = int(os.environ.get("FAULTS_SEED", "0"))

SHORT_TIMERS = {
    "app.worker.COMMIT_SECONDS": 0.05,
    "app.worker.RETRY_SECONDS": 0.1,
    "app.worker.SWEEP_SECONDS": 0.2,
    "ingest.backfill_guard.GRACE_SECONDS": 0.2,
    "app.worker.SWEEP_SHARE": 0.3,
    "store.membership.LEASE_SECONDS": 1.5,
    "store.database.IDLE_TRANSACTION_SECONDS": 3,
    "sources.kafka.offsets.TIMEOUT_SECONDS": 2,
    "sources.kafka.source.METADATA_INTERVAL_SECONDS": 0.2,
}
CLIENT_OPTIONS = {
    "fetch_max_wait_ms": 30,
    "metadata_max_age_ms": 500,
}


def select_by_form(short, long):
    """Return `long` in the long form of the suite, and `short` otherwise."""
    return long if IS_LONG_FORM else short


def parametrize_databases(short):
    """Run a test on both databases in the long form, and only on `short` otherwise."""
    kinds = select_by_form([short], ["sqlite", "postgres"])
    return pytest.mark.parametrize("database_url", kinds, indirect=True)


class Command:
    """A `monitor` process. Its output is read from a pipe, which a full disk does not block."""

    def __init__(self, arguments, constants=None, **plan):
        plan = json.dumps(plan | {"constants": constants or {}})
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.faults.child", plan, *map(str, arguments)],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = ""
        self._log_thread = threading.Thread(target=self._collect_log, daemon=True)
        self._log_thread.start()

    def _collect_log(self):
        with self.process.stdout as lines:
            for line in lines:
                self.log += line

    @property
    def is_alive(self):
        return self.process.poll() is None

    def wait(self):
        self.process.wait(300)
        self._log_thread.join()
        assert "Traceback" not in self.log, self.log
        return self.process.returncode

    def assert_success(self):
        assert self.wait() == 0, self.log
        return self.log

    def kill(self):
        self.process.kill()
        assert self.wait() == -signal.SIGKILL, self.log

    def stop(self):
        self.process.terminate()
        self.assert_success()

    def wait_until(self, condition, description):
        """Return the first true value of `condition()`. Fail at once if the process exits."""

        def check_condition():
            is_alive, result = self.is_alive, condition()
            assert result or is_alive, self.log
            return result

        return wait_until(check_condition, description, timeout_seconds=300, interval_seconds=0.1)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log, f"{text!r} in the log")


class Worker(Command):
    def __init__(self, arguments, constants=None, **plan):
        self.address = f"127.0.0.1:{find_free_port()}"
        super().__init__([*arguments, "--listen", self.address], constants, **plan)

    def fetch_path(self, path):
        """Return the HTTP status and body, or (0, "") if the worker is not listening."""
        try:
            with build_opener(ProxyHandler({})).open(f"http://{self.address}{path}") as response:
                return response.status, response.read().decode()
        except HTTPError as response:
            with response:
                return response.code, response.read().decode()
        except (URLError, ConnectionError):
            return 0, ""

    def read_metric(self, name):
        """Return the sum of all samples of the metric `name`."""
        samples = (line.rpartition(" ") for line in self.fetch_path("/metrics")[1].splitlines())
        return sum(float(value) for key, _, value in samples if key.partition("{")[0] == name)

    def wait_until_ready(self):
        self.wait_until(lambda: self.fetch_path("/readyz")[0] == 200, "readiness")
        return self

    def wait_for_progress(self):
        before = self.read_metric("confusion_worker_records_read_total")
        self.wait_until(
            lambda: self.read_metric("confusion_worker_records_read_total") > before, "more records"
        )

    def wait_for_problem(self, cause):
        """Wait until /readyz and the log name `cause`, and assert that /healthz is still 200."""
        self.wait_until(lambda: cause in self.fetch_path("/readyz")[1], f"{cause!r} in /readyz")
        assert self.fetch_path("/healthz")[0] == 200
        assert any("waiting" in line and cause in line for line in self.log.splitlines())


class Installation:
    def __init__(self, directory, kafka, database_url, partitions=(3, 5)):
        self.directory, self.kafka, self.database_url = directory, kafka, database_url
        self.partitions = dict(zip(("predictions", "labels"), partitions, strict=True))
        self.topics = {kind: kafka.create_topic(count) for kind, count in self.partitions.items()}
        self.generator = RecordGenerator(SEED)
        self.commands = []
        self.write_config()
        self._producer = self._create_producer()

    def _create_producer(self):
        return KafkaProducer(
            bootstrap_servers=self.kafka.brokers, enable_idempotence=True, compression_type="lz4",
            linger_ms=50, reconnect_backoff_max_ms=200,
        )  # fmt: skip

    def repartition(self, **counts):
        self.partitions |= counts
        self._producer.close()
        self._producer = self._create_producer()

    def write_config(self, memory_mb=0.1, **client):
        """Write the config. At the default `memory_mb`, most labels are matched by a sweep."""
        lines = [f"memory_mb = {memory_mb}", "[kafka]", f'brokers = "{self.kafka.brokers}"']
        lines += [f"client.{key} = {value}" for key, value in (CLIENT_OPTIONS | client).items()]
        lines += [MODEL, *(f'{kind}.topic = "{topic}"' for kind, topic in self.topics.items())]
        self.config = self.directory / f"{self.topics['labels']}.toml"
        self.config.write_text("\n".join(lines))

    def start_command(
        self, *arguments, command_class=Command, database=None, constants=None, **plan
    ):
        options = ["--config", self.config, "--database", database or self.database_url]
        self.commands.append(command_class([*arguments, *options], constants, **plan))
        return self.commands[-1]

    def start_worker(self, constants=None, **options):
        return self.start_command(
            "run", command_class=Worker, constants=SHORT_TIMERS | (constants or {}), **options
        )

    def send_records(self, records):
        sent = [
            self._producer.send(
                self.topics[record.kind],
                record.payload,
                partition=record.get_partition(self.partitions[record.kind]),
            )
            for record in records
        ]
        self._producer.flush()
        assert all(future.succeeded() for future in sent)

    def write_files(self, records):
        """Write `records` as JSON Lines, and return the prediction and label paths."""
        paths = [self.directory / f"{kind}-{len(self.commands)}.jsonl" for kind in self.topics]
        for kind, path in zip(self.topics, paths, strict=True):
            path.write_bytes(
                b"".join(record.payload + b"\n" for record in records if record.kind == kind)
            )
        return paths

    @contextmanager
    def produce_traffic(self):
        """Produce up to ten hours of event time per second, on another thread."""
        done = threading.Event()

        def produce_until_done():
            while not done.wait(0.1):
                self.send_records(self.generator.generate_hours())

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(produce_until_done)
            try:
                yield
            finally:
                done.set()
            future.result()

    @contextmanager
    def open_reader(self, database_url=None):
        with Database(database_url or self.database_url) as database, database.read() as connection:
            yield ModelReader(connection, load_config(self.config).select_model(None))

    def read_record_count(self):
        with self.open_reader() as reader:
            return _sum_read_totals(reader.read_totals())

    def wait_until_evaluated(self, worker, record_count):
        """Wait until `record_count` records are read, joined, swept and evaluated."""

        def is_evaluated():
            with self.open_reader() as reader:
                progress = evaluations.read_model_progress(reader.connection).get("fraud")
                if not progress:
                    return False
                # Evaluation waits for predictions that are usually late, in whole hours.
                lateness = read_usual_lateness(reader.connection, progress.model_id, progress.clock)
                due_time = progress.newest_time
                if lateness.out_of_order_seconds:
                    due_time = (due_time - lateness.out_of_order_seconds) // HOUR * HOUR
                return (
                    _sum_read_totals(reader.read_totals()) >= record_count
                    and (progress.unswept_since, progress.queued_since) == (None, None)
                    and progress.evaluated_until > due_time - 60
                )

        worker.wait_until(is_evaluated, "every record to be counted")

    def assert_exact_counts(self, worker, **totals):
        """Compare with the reference. The totals detect a reread that the join deduplicates."""
        expected = self.generator.compute_expected_counts()
        expected.totals.update(totals)
        self.wait_until_evaluated(worker, _sum_read_totals(expected.totals))
        with self.open_reader() as reader:
            actual = read_stored_counts(reader)
        assert actual.totals == expected.totals
        assert not actual.cells.items() ^ expected.cells.items()
        assert not actual.segments.items() ^ expected.segments.items()

    def kill_commands(self):
        for command in self.commands:
            command.process.kill()
            command.process.wait()
            print(f"--- {command.process.args[3:]}\n{command.log[-3_000:]}")  # shown on failure

    def close(self):
        self.kill_commands()
        self._producer.close(timeout=1)


def _sum_read_totals(totals):
    return totals["predictions"] + totals["labels"] + totals["rejects"]
