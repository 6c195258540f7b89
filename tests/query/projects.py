"""Test projects: a config and a database that the real engine fills, with command runners."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.api import Monitor
from monitor.app.replay import replay_batch
from monitor.cli import main
from monitor.config.load import parse_config
from monitor.demo.traffic import TrafficGenerator
from monitor.domain.records import LABEL_SCHEMA, Batch, build_prediction_schema
from monitor.report.model_state import PipelineHealth
from monitor.server.console import Console
from monitor.server.health_cache import HealthCache
from monitor.store.database import Database
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, parse_time

MONDAY = parse_time("2026-03-02")
COST = 'cost = { currency = "EUR", tp = 2, fp = 8, fn = { fixed = 15, share = 1 } }'


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class Project:
    truth: pl.DataFrame

    def __init__(self, directory, config_text, url=None):
        self.directory = directory
        self.url = url or f"sqlite:///{directory / 'monitor.db'}"
        self.config_path = directory / "monitor.toml"
        self.config_path.write_text(config_text, encoding="utf-8")
        self.config = parse_config(config_text)
        self.model = self.config.select_models(None)[0]

    @classmethod
    def from_simulation(cls, directory, simulation, days, settings=""):
        """Return a project with `days` of simulated traffic; `truth` holds every item's class."""
        project = cls(directory, simulation.build_config_text(settings))
        batch, project.truth = TrafficGenerator(simulation).generate_until(days * DAY)
        return project.load(batch)

    @classmethod
    def from_columns(cls, directory, settings="", url=None, **columns):
        """Return a project of the model "m", with the items of `build_batch(**columns)`."""
        project = cls(directory, f"[models.m]\n{settings}\n", url)
        return project.load(build_batch(project.model, **columns))

    def load(self, batch):
        database = Database(self.url)
        replay_batch(database, self.model, batch)
        database.close()
        return self

    def run(self, *argv):
        """Run a command in-process, and return its exit code and output."""
        stdout, stderr = io.StringIO(), io.StringIO()
        location_options = ["--config", str(self.config_path), "--database", self.url]
        with redirect_stdout(stdout), redirect_stderr(stderr):
            code = main([*map(str, argv), *location_options])
        return CommandResult(code, stdout.getvalue(), stderr.getvalue())

    def run_text(self, *argv):
        result = self.run(*argv)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def run_json(self, *argv):
        return json.loads(self.run_text(*argv, "--json"))

    def render_page(self, *argv):
        path = self.directory / "review.html"
        self.run_text("report", "--output", path, *argv)
        return path.read_text(encoding="utf-8")

    def render_status_page(self):
        """Return the HTML that a ready worker's console serves at `/`."""
        with Database(self.url) as database:
            console = Console(
                self.config, database, HealthCache(database, 1), lambda _: PipelineHealth()
            )
            response = console.routes["/"]({})
        assert response.status == 200
        return response.body.decode()

    def open_api(self, **options):
        return Monitor(self.config_path, database=self.url, **options)


def build_batch(model, actual, at=MONDAY, **columns):
    """Return a batch from columns. Labels arrive after one minute; an `actual` of -1 has none."""
    item_count = len(actual)
    if "predicted" not in columns:
        columns["predicted"] = np.asarray(columns["score"]) >= model.threshold
    values = {
        "id": np.arange(item_count),
        "ts": np.asarray(at) * MICROS_PER_SECOND,
        "version": "",
        "score": None,
    }
    values |= {"weight": 1.0, "amount": 0.0} | columns
    predictions = pl.DataFrame(
        pl.Series(name, np.broadcast_to(values[name], item_count).tolist()).cast(dtype)
        for name, dtype in build_prediction_schema(model).items()
    )
    labels = predictions.select(
        "id", pl.col("ts") + 60 * MICROS_PER_SECOND, feed=0, actual=pl.Series(actual)
    )
    return Batch(predictions, labels.filter(pl.col("actual") >= 0).cast(LABEL_SCHEMA))


def build_class_columns(tp, fp, fn, tn):
    """Return the `predicted` and `actual` columns that produce these cell counts."""
    sizes = [tp, fp, fn, tn]
    return {"predicted": np.repeat([1, 1, 0, 0], sizes), "actual": np.repeat([1, 0, 1, 0], sizes)}


def generate_times(item_count, days, start=MONDAY):
    """Return epoch seconds that cover `days` uniformly, in a seeded random order."""
    return (
        start
        + np.random.default_rng(0).permutation(item_count) * (days * DAY - HOUR // 2) // item_count
    )
