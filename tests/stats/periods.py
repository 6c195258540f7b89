"""Builds periods from count rows, with a given estimate in place of the estimator."""

from types import SimpleNamespace

import polars as pl

from monitor.config.load import parse_config
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.timeline import Timeline
from monitor.stats.period import summarize_period
from monitor.stats.rates import Cells
from monitor.util.times import DAY, WEEK


def parse_model(settings=""):
    return parse_config(f'[models.m]\nhorizon = "7d"\n{settings}').models["m"]


def build_rows(tp, fp, fn, tn, unlabelled=(0, 0), item_weight=1.0, item_amount=0.0, start=0):
    """Return count rows for these item counts. `unlabelled` is by predicted class."""
    counts = [(1, 1, tp), (1, 0, fp), (0, 1, fn), (0, 0, tn)]
    counts += [
        (0, ALL_PREDICTIONS, fn + tn + unlabelled[0]),
        (1, ALL_PREDICTIONS, tp + fp + unlabelled[1]),
    ]
    rows = pl.DataFrame(counts, schema=["predicted", "actual", "items"], orient="row")
    return rows.with_columns(
        start=pl.lit(start, pl.Int64),
        version=pl.lit(""),
        weight=pl.col("items") * item_weight,
        weight_sq=pl.col("items") * item_weight**2,
        amount=pl.col("items") * item_weight * item_amount,
        amount_sq=pl.col("items") * (item_weight * item_amount) ** 2,
    )


def build_estimate(tp, fp, fn, tn, interval=None, item_amount=0.0):
    """Return an estimate with these cells, whose every proportion has the given `interval`."""
    matrix = Cells(tp, fp, fn, tn).to_matrix()
    return SimpleNamespace(
        matrix=matrix, amounts=matrix * item_amount, get_interval=lambda _: interval
    )


def build_period(rows, settings="", estimate=None, now=4 * WEEK):
    """Return the first day of `rows`. At the default `now`, it is past the label horizon."""
    estimate = estimate or SimpleNamespace(matrix=None)
    estimator = SimpleNamespace(estimate_groups=lambda *_: [estimate])
    return summarize_period(parse_model(settings), rows, Timeline(now), estimator, 0, DAY)
