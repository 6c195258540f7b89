"""The SQL views give the cells of `monitor matrix`, on both databases."""

import json
from dataclasses import replace

import polars as pl
import pytest
from sqlalchemy import text

from grafana.drift_review import SHADOW_FILTER
from monitor.app.replay import replay_batch
from monitor.cli import main
from monitor.demo.traffic import REGIMES, SimulatedVersion, SimulationConfig, TrafficGenerator
from monitor.store.database import Database
from monitor.util.times import DAY, MICROS_PER_SECOND, parse_time

BASE_SIMULATION = SimulationConfig(
    daily_volume=400,
    prevalence=0.2,
    horizon=3 * DAY,
    delay_factor=0.2,
    versions=(SimulatedVersion("a"), SimulatedVersion("b", start=2 * DAY)),
    segments={"country": ("US", "DE")},
)
SIMULATIONS = {
    "unlabelled is negative": replace(BASE_SIMULATION, labelling=REGIMES["daily_file"]),
    "blocked flags, weighted": replace(BASE_SIMULATION, labelling=REGIMES["blocked"]),
    "three classes": replace(BASE_SIMULATION, labelling=REGIMES["audit"], other_classes=(3, 1)),
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_the_views_agree_with_matrix(name, database_url, tmp_path, capsys):
    simulation, config = SIMULATIONS[name], tmp_path / "monitor.toml"
    config.write_text(simulation.build_config_text())

    def run_matrix_command(*arguments):
        capsys.readouterr()
        main(["matrix", "--json", "--config", str(config), "--database", database_url, *arguments])
        return json.loads(capsys.readouterr().out)

    with Database(database_url) as database:
        replay_batch(
            database,
            simulation.build_model(),
            TrafficGenerator(simulation).generate_until(5.5 * DAY).batch,
        )
        with database.read() as connection:
            segments_over_versions = f"segments WHERE {build_shadow_filter(simulation)}"
            cells, windows, segments = (
                connection.execute(text(f"SELECT * FROM review_{view}")).all()
                for view in ("cells", "windows", segments_over_versions)
            )

    for split, view, key in (("version", windows, "version"), ("country", segments, "value")):
        days = run_matrix_command("--by", "day", "--split", split)
        assert {day["settled"] for day in days} == {True, False}
        for day in days:
            rows = select_rows(view, day, key, day[split])
            *negatives, positives = day["matrix"]
            expected = {
                "predictions": day["predictions"],
                "unlabelled": day["unlabelled"],
                "tp": positives[-1],
                "fn": sum(positives[:-1]),
                "fp": sum(row[-1] for row in negatives),
                "tn": sum(sum(row[:-1]) for row in negatives),
            }
            actual_counts = {
                column: sum(getattr(row, column) for row in rows) for column in expected
            }
            assert actual_counts == pytest.approx(expected, abs=1e-4)
            assert all(row.settled for row in rows) == day["settled"]

    for day in run_matrix_command("--by", "day", "--split", "version"):
        rows = select_rows(cells, day, "version", day["version"])
        for actual, expected in zip(day["classes"], day["matrix"], strict=True):
            actual_counts = [
                sum(
                    row.weight for row in rows if (row.actual, row.predicted) == (actual, predicted)
                )
                for predicted in day["classes"]
            ]
            assert actual_counts == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("promotion_day", [None, 2.5])
def test_a_sum_without_the_shadow_days_counts_each_item_once(promotion_day, database_url):
    versions = [SimulatedVersion("old"), SimulatedVersion("new", start=DAY, shadow=True)]
    simulation = replace(BASE_SIMULATION, versions=tuple(versions))
    batch = TrafficGenerator(simulation).generate_until(4 * DAY).batch
    if promotion_day:
        stop_time = (simulation.start + promotion_day * DAY) * MICROS_PER_SECOND
        is_retired = (pl.col("version") == "old") & (pl.col("ts") >= stop_time)
        batch = replace(batch, predictions=batch.predictions.filter(~is_retired))
    query = f"SELECT sum(predictions) FROM review_windows WHERE {build_shadow_filter(simulation)}"
    with Database(database_url) as database:
        replay_batch(database, simulation.build_model(), batch)
        with database.read() as connection:
            total = connection.scalar(text(query))
    assert total == batch.predictions["id"].n_unique() < batch.predictions.height


def build_shadow_filter(simulation):
    """Return the dashboard's condition that leaves out shadows, with its variable expanded."""
    return SHADOW_FILTER.replace("${model:sqlstring}", f"'{simulation.name}'")


def select_rows(rows, day, key, value):
    """Return the `rows` that start within `day` and whose column `key` equals `value`."""
    start, end = parse_time(day["start"]), parse_time(day["end"])
    return [row for row in rows if start <= row.start < end and getattr(row, key) == value]
