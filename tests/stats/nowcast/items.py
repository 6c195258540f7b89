"""Draws items whose classes and label times are known, and sums them into count tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit

from monitor.config.load import parse_config
from monitor.domain.buckets import AGE_EDGES, DAY_AGE_EDGES, find_age_buckets, find_score_bins
from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES, Counts
from monitor.domain.timeline import Timeline
from monitor.stats.nowcast.estimator import Estimator
from monitor.stats.nowcast.history import CountHistory
from monitor.stats.rates import compute_rate, get_cells
from monitor.util.times import DAY, HOUR, parse_time

START = parse_time("2026-03-02")  # a Monday
START_HOUR = START // HOUR
NEGATIVE = 'horizon = "14d"\nunlabelled = "negative"\n'


def draw_items(seed, days, daily_count=1_500, prevalence=0.06, factor=1.0, onset_day=0):
    """Return items with recall near 70% and FPR near 2%. Times are days since START.

    From `onset_day` on, the prevalence is multiplied by `factor`.
    """
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, days, int(days * daily_count)))
    daily_noise = rng.lognormal(0, 0.05, int(days) + 1)[time.astype(int)]
    share = prevalence * daily_noise * np.where(time >= onset_day, factor, 1)
    actual = (rng.random(len(time)) < share).astype(int)
    score = expit(rng.normal(np.where(actual, 0.8, -3.1), 1.5))
    return pl.DataFrame(
        {
            "time": time,
            "actual": actual,
            "score": score,
            "predicted": (score >= 0.5).astype(int),
            "amount": rng.lognormal(3 + actual, 1),
            "uniform": rng.random(len(time)),
            "delay": np.minimum(rng.lognormal(0, 0.7, len(time)), 4),  # with a median of 1
        }
    ).with_columns(weight=1.0, action=pl.lit(""), version=pl.lit(""))


def label_positives(items, median_days=3):
    """Only positives get a label."""
    time = pl.col("time") + median_days * pl.col("delay")
    return items.with_columns(label_time=pl.when(actual=1).then(time))


def review_flags(items, median_days=3):
    """Flags are reviewed in hours, and of the other items only the positives get a label."""
    review_time = pl.when(predicted=1).then(pl.col("time") + 0.1 * pl.col("delay"))
    return label_positives(items, median_days).with_columns(
        label_time=review_time.otherwise("label_time")
    )


def count_items(items, end_day=np.inf, corrections=None):
    """Return the count tables at `end_day`. `corrections` has further labels, and a `sign`."""
    items = items.with_columns(sign=1)
    labels = items if corrections is None else pl.concat([items, corrections], how="diagonal")
    rows = pl.concat(
        [
            items.filter(pl.col("time") < end_day).with_columns(
                actual=pl.lit(ALL_PREDICTIONS, pl.Int64), label_time=pl.col("time").floor()
            ),
            labels.filter(pl.col("label_time") < end_day),
        ],
        how="diagonal",
    )
    time, known = (
        START + (rows[name].to_numpy() * DAY).astype(int) for name in ("time", "label_time")
    )
    weight, sign = pl.col("weight"), pl.col("sign")
    rows = rows.with_columns(
        items=sign,
        weight=sign * weight,
        weight_sq=sign * weight**2,
        amount=sign * weight * pl.col("amount"),
        amount_sq=sign * (weight * pl.col("amount")) ** 2,
        bin=find_score_bins(rows["score"].to_numpy()),
    )

    def sum_table(name, rows):
        shape = TABLE_SHAPES[name]
        return rows.group_by(shape.keys).agg(pl.col(shape.sums).sum()).cast(dict(shape.schema))

    hour, day = time // HOUR * HOUR, time // DAY * DAY
    hourly = rows.with_columns(start=hour, age=find_age_buckets(AGE_EDGES, known - hour))
    daily = rows.with_columns(start=day, age=find_age_buckets(DAY_AGE_EDGES, known - day))
    arrivals = rows.with_columns(
        start=known // HOUR * HOUR, feed=pl.lit("labels"), labels=1, matched=1, delay=0.0
    )
    return Counts(
        cells=sum_table("cells", hourly),
        ages=sum_table("ages", hourly),
        scores=sum_table("scores", daily),
        arrivals=sum_table("arrivals", arrivals.filter(pl.col("actual") >= 0, sign=1)),
    )


def build_history(counts, settings=NEGATIVE):
    history = CountHistory(parse_config(f"[models.m]\n{settings}").models["m"])
    history.add(counts)
    return history


def to_seconds(day):
    return START + round(day * DAY)


@dataclass
class Case:
    """Items, and the estimator at `day`."""

    items: pl.DataFrame
    day: float
    settings: str = NEGATIVE
    gaps: tuple = ()
    losses: tuple = ()
    corrections: pl.DataFrame | None = None

    @cached_property
    def counts(self):
        return count_items(self.items, self.day, self.corrections)

    @cached_property
    def estimator(self):
        timeline = Timeline(to_seconds(self.day) - 1, self.gaps, self.losses)
        return Estimator(build_history(self.counts, self.settings), timeline)

    def estimate(self, start_day, end_day=None, **equal):
        start, end = to_seconds(start_day), to_seconds(end_day or self.day)
        rows = self.counts.cells.filter(pl.col("start").is_between(start, end, "left"), **equal)
        return self.estimator.estimate(rows)

    def sum_truth(self, start_day, end_day=None, column=None, **equal):
        """Return [actual, predicted]: the true number of items, or the sum of `column`."""
        is_inside = pl.col("time").is_between(start_day, end_day or self.day, "left")
        items = self.items.filter(is_inside, **equal)
        matrix = np.zeros((self.estimator.history.cell_shape[0],) * 2)
        values = items[column].to_numpy() if column else 1
        np.add.at(matrix, (items["actual"].to_numpy(), items["predicted"].to_numpy()), values)
        return matrix


def get_rate(name, matrix):
    return compute_rate(name, get_cells(matrix, 1))


def get_rate_interval(estimate, name):
    return estimate.get_interval(lambda counts, _: get_rate(name, counts))


def get_miss_interval(estimate):
    return estimate.get_interval(lambda counts, _: counts[:, 1, 0])
