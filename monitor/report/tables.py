"""The review's tiles, bars and tables as text."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from monitor.report.period_text import (
    CELL_TITLES,
    FormattedRate,
    TextTable,
    format_comparable_rate,
    format_name,
    format_total,
)
from monitor.report.rate_text import CAUSE_TITLES
from monitor.report.review import Review
from monitor.stats.attribution import MetricAttribution
from monitor.stats.period import Period
from monitor.stats.rates import Matrix, compute_rates
from monitor.stats.revisions import DelayCurve
from monitor.util import formatting

ARROW = "\N{RIGHTWARDS ARROW}"
_RATE_DESCRIPTIONS = {
    "precision": "flags that were right",
    "recall": "positives caught",
    "fpr": "negatives flagged",
    "prevalence": "share of positives",
    "accuracy": "right predictions",
    "balanced_accuracy": "mean recall of classes",
    "macro_f1": "mean F1 of classes",
    "mcc": "0 is chance, 1 is perfect",
}


class Headline(NamedTuple):
    """A summary tile: this week's value, its description, and the two reference values."""

    reading: FormattedRate
    meaning: str
    last: FormattedRate
    baseline: str


def get_arrival_title(review: Review, arrival: DelayCurve) -> str:
    """Return the title of a label delay curve: its cell for a binary model, otherwise its class."""
    title = CELL_TITLES[arrival.name] if review.snapshot.model.is_binary else arrival.name
    return f"{arrival.action}: {title}" if arrival.action else title


def build_headlines(review: Review) -> list[Headline]:
    """Return the tiles: four rates, the error count and the volume. Unknown values are dashes."""
    week, previous_week, baseline = review.week, review.previous_week, review.baseline
    model, blank = week.model, formatting.UNDEFINED
    is_known, is_previous_known = (
        period.predictions and period.basis != "incomplete" for period in (week, previous_week)
    )
    baseline_rates = {} if baseline is None else compute_rates(baseline, model.positive_index)
    tiles = [
        Headline(
            format_comparable_rate(week, name, with_interval=True),
            _RATE_DESCRIPTIONS[name],
            format_comparable_rate(previous_week, name),
            formatting.format_rate_value(name, baseline_rates.get(name)),
        )
        for name in (
            list(_RATE_DESCRIPTIONS)[:4] if model.is_binary else list(_RATE_DESCRIPTIONS)[4:]
        )
    ]

    if (index := review.focus_class) is not None:
        class_baseline = (
            None if baseline is None else week.compute_proportion("recall", baseline, index)
        )
        current, previous = (
            format_comparable_rate(period, "recall", index, with_interval=True)
            for period in (week, previous_week)
        )
        current = current._replace(title=f"recall of {model.class_names[index]}")
        class_tile = Headline(
            current, "its items caught", previous, formatting.format_percent(class_baseline)
        )
        tiles = [class_tile, *tiles[:-1]]

    def format_error_count(matrix: Matrix | None) -> str:
        if matrix is None:
            return blank
        return formatting.format_count(
            week.get_cells(matrix).fn if model.is_binary else matrix.sum() - np.trace(matrix)
        )

    title, description = (
        ("missed (FN)", "positives let through")
        if model.is_binary
        else ("mistakes", "in any class")
    )
    current_errors, previous_errors = (
        format_error_count(week.best if is_known else None),
        format_error_count(previous_week.best if is_previous_known else None),
    )
    error_interval = format_total(week, "fn").interval if model.is_binary else ""
    tiles.append(
        Headline(
            FormattedRate(title, current_errors, error_interval, is_defined=bool(is_known)),
            description,
            FormattedRate(title, previous_errors),
            format_error_count(baseline),
        )
    )
    volumes = [
        formatting.format_count(volume)
        for volume in (
            week.predictions,
            previous_week.predictions,
            None if baseline is None else baseline.sum(),
        )
    ]
    tiles.append(
        Headline(
            FormattedRate("predictions", volumes[0]),
            "items scored",
            FormattedRate("predictions", volumes[1]),
            volumes[2],
        )
    )
    return tiles


class Bar(NamedTuple):
    title: str
    text: str
    length: float  # from -1 to 1


def build_cause_bars(change: MetricAttribution, is_rate: bool) -> list[Bar]:
    """Return one bar per factor. The scale is at least a fifth of the earlier value."""
    scale = max(*map(abs, change.parts.values()), 0.2 * change.before, 0.01 if is_rate else 5)
    format_change = formatting.format_points if is_rate else formatting.format_count_change
    return [
        Bar(CAUSE_TITLES[cause], format_change(contribution), contribution / scale)
        for cause, contribution in change.parts.items()
    ]


def build_revision_table(review: Review) -> TextTable:
    """Return one row per week, with its FN count and rates as labels arrived."""
    positive = review.snapshot.model.positive_index

    # Where only errors are reported, the labels at a week's end give no rate.
    has_initial_rates = all(one.policy != "correct" for one in review.snapshot.model.strata)

    def format_row(period: Period, at_end: Matrix, week_ago: Matrix | None) -> list[str]:
        best = None if period.basis == "incomplete" else period.best

        def format_misses(matrix: Matrix | None) -> str:
            return formatting.format_count(None if matrix is None else period.get_cells(matrix).fn)

        def format_revision(name: str) -> str:
            initial, expected = (
                None if matrix is None else period.compute_proportion(name, matrix, positive)
                for matrix in (at_end if has_initial_rates else None, best)
            )
            return (
                f"{formatting.format_percent(initial)} {ARROW} "
                f"{formatting.format_percent(expected)}"
            )

        state = "settled" if period.settled and period.basis != "incomplete" else period.basis
        return [
            formatting.format_day(period.start),
            *map(format_misses, (at_end, week_ago, period.matrix, best)),
            format_revision("recall"),
            format_revision("precision"),
            state,
        ]

    headers = [
        "week from",
        "FN at its end",
        "a week ago",
        "now",
        "expected",
        f"recall, first {ARROW} expected",
        f"precision, first {ARROW} expected",
        "basis",
    ]
    return headers, [format_row(*revision) for revision in review.revisions]


def build_arrival_table(review: Review) -> TextTable:
    """Return the median and 90th percentile of the label delay, by cell or class."""

    def format_age(hours: int) -> str:
        return f"{hours} h" if hours < 48 else f"{hours / 24:.3g} days"

    rows = [
        [
            get_arrival_title(review, arrival),
            formatting.format_count(arrival.labels),
            *(format_age(arrival.get_quantile_hours(quantile)) for quantile in (0.5, 0.9)),
        ]
        for arrival in review.arrivals
    ]
    return ["", "labels", "half are in within", "nine in ten within"], rows


def build_version_table(review: Review) -> TextTable:
    """Return one row per version, with its volume and main rates."""
    names = (
        list(_RATE_DESCRIPTIONS)[:3]
        if review.snapshot.model.is_binary
        else list(_RATE_DESCRIPTIONS)[4:7]
    )

    rows = [
        [
            format_name(version),
            formatting.format_count(period.predictions),
            *(format_comparable_rate(period, name).marked_value for name in names),
            period.basis,
        ]
        for version, period in review.versions.items()
    ]
    return ["version", "predictions", *map(formatting.get_rate_title, names), "basis"], rows


def build_mistake_table(review: Review) -> TextTable:
    """Return the largest misclassified items, without the columns that were not logged."""
    items = review.mistakes.drop("version", "labelled", "weight")
    default_values = {"score": None, "amount": 0}
    items = items.drop(
        name for name, default in default_values.items() if items[name].eq_missing(default).all()
    )
    formatters: dict[str, Callable[[Any], str]] = {
        "time": lambda time: formatting.format_datetime(int(time.timestamp())),
        "score": lambda score: formatting.UNDEFINED if score is None else f"{score:.4g}",
        "amount": "{:,.2f}".format,
    }
    rows = items.iter_rows(named=True)
    return items.columns, [
        [formatters.get(column, str)(value) for column, value in row.items()] for row in rows
    ]
