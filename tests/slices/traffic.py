"""Card traffic by merchant, in which a test changes the probabilities of chosen rows."""

import numpy as np
import polars as pl

from monitor.config.load import parse_config
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.records import LABEL_SCHEMA, Batch, build_prediction_schema
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.conditions import FieldColumn
from monitor.stats.slices.sample import ItemSample
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, format_time
from tests.query.projects import MONDAY, Project

SEGMENTS = 'segments = ["channel", "country", "merchant", "age"]\nnumeric_segments = ["age"]'
CARD_SETTINGS = f'horizon = "30d"\nunlabelled = "negative"\n{SEGMENTS}'
DAY_INDEX = (pl.col("time") - MONDAY) / DAY


def format_day(day):
    return format_time(MONDAY + int(day * DAY))


def generate_items(day_count=40, daily_count=1_000, seed=0):
    """Return one row for each item, with its segment values and its probabilities."""
    rng, count = np.random.default_rng(seed), day_count * daily_count
    return pl.DataFrame(
        {
            "time": MONDAY + np.sort(rng.integers(0, day_count * DAY, count)),
            "channel": rng.choice(["web", "app", "partner"], count, p=[0.6, 0.3, 0.1]),
            "country": rng.choice(["US", "DE", "FR", "BR"], count, p=[0.4, 0.3, 0.2, 0.1]),
            "merchant": [f"m{index}" for index in (500 ** rng.random(count)).astype(int)],
            "age": rng.uniform(1, 1_000, count).round(),
            "amount": rng.lognormal(3, 1, count).round(2),
        }
    ).with_columns(prevalence=0.08, recall=0.8, fpr=0.02, delay_days=4.0, review_hours=2.0)


def change_items(items, condition, **values):
    """Set the columns `values` in the rows that satisfy `condition`."""
    return items.with_columns(
        pl.when(condition).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


def draw_outcomes(items, seed=0):
    """Add `actual`, `predicted` and `label_time`: flags are reviewed, and misses are reported."""
    rng, count = np.random.default_rng([seed, 1]), items.height
    actual = rng.random(count) < items["prevalence"].to_numpy()
    predicted = rng.random(count) < np.where(actual, items["recall"], items["fpr"])
    mean_delays = np.where(predicted, items["review_hours"] * HOUR, items["delay_days"] * DAY)
    label_times = items["time"].to_numpy() + rng.gamma(3, mean_delays / 3).astype(int)
    return items.with_columns(
        id=pl.format("t{}", pl.int_range(count)),
        actual=actual.astype(int),
        predicted=predicted.astype(int),
        label_time=pl.when(pl.Series(actual | predicted)).then(pl.Series(label_times)),
        version=pl.lit(""),
        weight=1.0,
    )


def build_batch(model, outcomes):
    """Return the predictions of `outcomes`, and the labels that arrive by the last of them."""
    segments = {f"segment_{index}": field for index, field in enumerate(model.segments)}
    predictions = outcomes.with_columns(
        ts=pl.col("time") * MICROS_PER_SECOND, score=None, **segments
    )
    labels = outcomes.filter(pl.col("label_time") <= pl.max("time")).select(
        "id", ts=pl.col("label_time") * MICROS_PER_SECOND, feed=0, actual="actual"
    )
    schema = build_prediction_schema(model)
    return Batch(predictions.select(schema.names()).cast(schema), labels.cast(LABEL_SCHEMA))


def parse_model(settings=CARD_SETTINGS):
    return parse_config(f"[models.m]\n{settings}").select_model(None)


def build_sample(model, outcomes):
    """Return every prediction and label of `outcomes` as a sample, without a database."""
    outcomes = outcomes.with_columns(
        stratum="predicted",
        weight_sq=pl.col("weight") ** 2,
        amount=pl.col("weight") * pl.col("amount"),
        amount_sq=(pl.col("weight") * pl.col("amount")) ** 2,
        inclusion=1.0,
        item=pl.int_range(pl.len()),
    )
    predictions = outcomes.with_columns(known="time", actual=pl.lit(ALL_PREDICTIONS, pl.Int64))
    rows = pl.concat(
        [predictions, outcomes.drop_nulls("label_time").with_columns(known="label_time")]
    )
    return ItemSample.from_frame(rows, [FieldColumn.from_series(rows[x]) for x in model.segments])


def compare_days(outcomes, first_day=30, end_day=40, settings=CARD_SETTINGS):
    """Return those days against all earlier ones, as known at their end."""
    model, start, end = parse_model(settings), MONDAY + first_day * DAY, MONDAY + end_day * DAY
    return PeriodComparison(
        model, build_sample(model, outcomes), (MONDAY, start), (start, end), end
    )


def load_outcomes(directory, outcomes, settings=CARD_SETTINGS, url=None):
    """Return a project of the model "m" that has replayed `outcomes`."""
    project = Project(directory, f"[models.m]\n{settings}\n", url)
    return project.load(build_batch(project.model, outcomes))
