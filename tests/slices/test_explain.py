"""`monitor explain` and `Monitor.explain` on replayed traffic."""

import numpy as np
import polars as pl
import pytest

from monitor.api import Monitor
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.query.arguments import SLICE_RATES
from monitor.stats.slices.rates import RATES
from monitor.store import item_sample
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.times import DAY
from tests.query.projects import MONDAY
from tests.slices.traffic import (
    CARD_SETTINGS,
    DAY_INDEX,
    change_items,
    draw_outcomes,
    format_day,
    generate_items,
    load_outcomes,
)

IS_AFTER = DAY_INDEX >= 30
IS_APP_IN_DE = (pl.col("channel") == "app") & (pl.col("country") == "DE")


def explain(project, *options):
    return project.run_json("explain", "--from", format_day(30), *options)


def list_findings(project, *options):
    return [(row["rate"], row["slice"] or row["scope"]) for row in explain(project, *options)]


@pytest.fixture(scope="module")
def outcomes():
    items = change_items(generate_items(daily_count=2_000), IS_AFTER & IS_APP_IN_DE, recall=0.2)
    items = change_items(items, IS_AFTER & (pl.col("merchant") == "m7"), fpr=0.3)
    return draw_outcomes(change_items(items, pl.col("country") == "BR", fpr=0.08))


@pytest.fixture(scope="module")
def project(outcomes, tmp_path_factory):
    return load_outcomes(tmp_path_factory.mktemp("explain"), outcomes)


def test_names_the_slice_of_each_rate(project):
    recall, fpr, (money_rate, _) = list_findings(project)
    assert (recall, fpr) == (("recall", "channel=app, country=DE"), ("fpr", "merchant=m7"))
    assert money_rate == "loss_bps"


def test_figures_are_the_final_ones_while_labels_are_incomplete(project, outcomes):
    (row,) = explain(project, "--rate", "recall")
    positives = outcomes.filter(IS_AFTER, actual=1)
    misses = positives.filter(IS_APP_IN_DE, predicted=0)
    assert row["label_completeness"] == pytest.approx(0.6, abs=0.05)
    assert row["overall_after"] == pytest.approx(positives["predicted"].mean(), abs=0.02)
    assert row["before_interval"][0] < 0.8 < row["before_interval"][1]
    assert row["after_interval"][0] < 0.2 < row["after_interval"][1] < 0.35
    assert row["share"] == pytest.approx(1, abs=0.3)
    assert row["amount"] == pytest.approx(misses["amount"].sum() * 0.75, rel=0.3)
    labelled = misses.filter(pl.col("label_time") <= outcomes["time"].max())
    assert row["example_ids"] == labelled.sort("amount", descending=True)["id"].head(3).to_list()


def test_text_and_frame_show_the_same_slice(project):
    text = project.run_text("explain", "--from", format_day(30), "--rate", "fpr")
    with Monitor(project.config_path, database=project.url) as monitor:
        (row,) = monitor.explain(format_day(30), rate="fpr").to_dicts()
    assert row["conditions_merchant"] == "m7"
    assert all(
        part in text for part in ("merchant=m7", f"{row['after']:.1%}", row["example_ids"][0])
    )


def test_weakest_lists_a_slice_that_was_always_bad(project):
    options = "--to", format_day(30), "--from", format_day(10), "--rate", "fpr", "--weakest"
    assert list_findings(project, *options) == [("fpr", "country=BR")]


def test_every_rate_choice_is_defined():
    assert set(SLICE_RATES) <= set(RATES)


def test_shadow_version_is_left_out_unless_selected(database_url, tmp_path):
    champion = draw_outcomes(generate_items(daily_count=400)).with_columns(version=pl.lit("v1"))
    shadow = champion.filter(DAY_INDEX > 5).with_columns(version=pl.lit("v0"), label_time=None)
    shadow = change_items(shadow, IS_AFTER & (pl.col("country") == "FR"), predicted=1)
    project = load_outcomes(tmp_path, pl.concat([champion, shadow]), url=database_url)
    assert list_findings(project, "--rate", "flag_rate") == [("flag_rate", "nowhere")]
    options = "--rate", "flag_rate", "--version", "v0"
    assert list_findings(project, *options) == [("flag_rate", "country=FR")]


def test_period_past_the_retention_is_searched_in_the_daily_counts(tmp_path):
    items = change_items(generate_items(), IS_AFTER & (pl.col("country") == "FR"), fpr=0.1)
    project = load_outcomes(tmp_path, draw_outcomes(items), CARD_SETTINGS.replace("30d", "2d"))
    assert list_findings(project, "--rate", "fpr") == [("fpr", "country=FR")]
    assert "past the retention" in project.run_text("explain", "--from", format_day(30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--alert", "0"], "has no alert '0'"),
        (["--from", format_day(20), "--against", format_day(25)], "the earlier one"),
        (["--from", format_day(90)], "no predictions in that time"),
        (["--weakest", "--against", format_day(5)], "the weakest slices take no"),
    ],
)
def test_invalid_arguments_are_refused(project, options, message):
    result = project.run("explain", *options)
    assert result.exit_code == 1
    assert message in result.stderr


def test_reference_from_one_shard_is_scaled_to_all_items(project, outcomes, monkeypatch):
    monkeypatch.setattr(item_sample, "MAX_REFERENCE_ROWS", 1)
    with Database(project.url) as database, database.read() as connection:
        items = item_sample.ItemReader(ModelReader(connection, project.model), is_interactive=True)
        spans = [(MONDAY, MONDAY + 30 * DAY), (MONDAY + 30 * DAY, MONDAY + 40 * DAY)]
        rows = items.read_sample(spans, lambda counts: np.full(len(counts), 40.0)).rows
    for start, end in spans:
        is_counted = (rows.time >= start) & (rows.time < end) & (rows.actual == ALL_PREDICTIONS)
        item_count = outcomes["time"].is_between(start, end, "left").sum()
        assert rows.weight @ is_counted == pytest.approx(item_count, rel=0.08)
        assert len(set(rows.item[is_counted])) < item_count * (0.15 if start == MONDAY else 0.8)
