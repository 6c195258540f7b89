"""Runs the worker loop on SQL inputs, whose tables the test writes."""

import time

import sqlalchemy as sa
from msgspec.structs import replace

from monitor.config.load import parse_config
from monitor.store.database import parse_url
from tests.app.deployment import START, Deployment
from tests.servers import wait_until


class SqlDeployment(Deployment):
    """`sql_roles` are read from tables of those names, and the other role from the broker."""

    def __init__(self, broker, database_url, source_url, sql_roles=("predictions", "labels")):
        super().__init__(broker, database_url)
        self.source_url, self.sql_roles = source_url, sql_roles
        self.engine = sa.create_engine(parse_url(source_url), poolclass=sa.NullPool)
        self.create_topics()
        self.topics |= {role: role for role in sql_roles}
        self.sql_settings = {role: f'table = "{role}"\ncursor = "seq"' for role in sql_roles}
        columns = "seq BIGINT, id TEXT, ts BIGINT, note TEXT"
        self.execute(f"CREATE TABLE predictions ({columns}, score FLOAT)")
        self.execute(f"CREATE TABLE labels ({columns}, label INTEGER)")

    def execute(self, statement, rows=None):
        with self.engine.begin() as connection:
            connection.execute(sa.text(statement), rows)

    def insert_rows(self, role, indexes, get_cursor=lambda index: index):
        """Insert a flagged prediction or a positive label for each item, a minute apart."""
        rows = [{"seq": get_cursor(i), "id": f"i{i}", "ts": START + 60 * i} for i in indexes]
        column = "score" if role == "predictions" else "label"
        self.execute(f"INSERT INTO {role} (seq, id, ts, {column}) VALUES (:seq, :id, :ts, 1)", rows)

    def insert_items(self, indexes, get_cursor=lambda index: index):
        for role in self.sql_roles:
            self.insert_rows(role, indexes, get_cursor)

    def build_config_text(self, model_names):
        lines = [f'database = "{self.database_url}"']
        lines += ["[kafka]", f'brokers = "{getattr(self.broker, "address", "127.0.0.1:1")}"']
        for role, settings in self.sql_settings.items():
            lines += [f"[sql.{role}]", f'url = "{self.source_url}"', settings]
        for name in model_names:
            lines += [f"[models.{name}]"]
            lines += [f'{role}.topic = "{topic}"' for role, topic in self.topics.items()]
        return "\n".join(lines)

    def build_config(self, model_names):
        config = parse_config(self.build_config_text(model_names))
        intervals = {"poll_interval": 0.02, "rescan_interval": 0.1}
        sql = {topic: replace(settings, **intervals) for topic, settings in config.sql.items()}
        return replace(config, sql=sql)

    def run_until(self, condition, *workers):
        def iterate_and_test():
            for worker in workers:
                worker.run_iteration()
            return condition()

        wait_until(iterate_and_test, "the condition", timeout_seconds=60, interval_seconds=0)

    def run_until_totals(self, expected_totals, *workers, model_names="a"):
        """Iterate until the models have read `expected_totals`, and then through more rescans."""

        def read_all_totals():
            return [self.read_totals(name) for name in model_names]

        def has_read_enough():
            return all(sum(totals) >= sum(expected_totals) for totals in read_all_totals())

        self.run_until(has_read_enough, *workers)
        end_time = time.monotonic() + 0.3
        self.run_until(lambda: time.monotonic() > end_time, *workers)
        assert read_all_totals() == [expected_totals] * len(model_names)

    def read_clock(self, model_name="a"):
        with self.open_reader(model_name) as reader:
            return reader.timeline.now
