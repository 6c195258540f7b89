"""A period's rates and matrix as text, for the terminal and the pages."""

from typing import NamedTuple

from monitor.config import Model
from monitor.stats import period_money
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.intervals import SMALL_SAMPLE_SIZE
from monitor.stats.period import Period
from monitor.stats.period_intervals import compute_total_interval, is_small_sample
from monitor.stats.rates import (
    CLASS_RATES,
    PROPORTIONS,
    Matrix,
    compute_f_beta,
    compute_rate,
    nan_to_none,
    normalize_matrix,
    rank_confusions,
)
from monitor.util import formatting

TextTable = tuple[list[str], list[list[str]]]  # headers and rows

CELL_TITLES = {
    "tp": "caught (TP)",
    "fp": "false alarms (FP)",
    "fn": "missed (FN)",
    "tn": "passed (TN)",
}
SMALL_SAMPLE_MARK = "*"
SMALL_SAMPLE_NOTE = f"rests on fewer than {SMALL_SAMPLE_SIZE} labelled items"


class AdverseText(str):
    """A table cell that reports a degradation. The page highlights it."""


class FormattedRate(NamedTuple):
    """A rate or count as text, with its 95% interval if it has one."""

    title: str
    value: str
    interval: str = ""
    is_small_sample: bool = False
    is_defined: bool = True

    @property
    def mark(self) -> str:
        """The footnote mark for a small sample, or an empty string."""
        return SMALL_SAMPLE_MARK if self.is_small_sample else ""

    @property
    def marked_value(self) -> str:
        return self.value + self.mark

    @property
    def value_with_interval(self) -> str:
        return self.marked_value + (f" ({self.interval})" if self.interval else "")


def format_name(name: str | None) -> str:
    """Return a version name or segment value, with a placeholder for the empty one."""
    return name or "(none)"


def describe_basis(period: Period) -> str:
    """Return a phrase that says whether the period's values are counted, estimated or neither."""
    return "; ".join(
        filter(None, [_describe_label_state(period), describe_reporting(period.model)])
    )


def format_basis(period: Period) -> str:
    """Return the basis for a table cell, with the methods for outcomes that are never seen."""
    methods = [outcomes.method.replace("holdout", "hold-out") for outcomes in period.unobserved]
    basis = "not final" if period.basis == "incomplete" else period.basis
    return ", ".join([basis, *dict.fromkeys(methods)])


def describe_reporting(model: Model) -> str:
    """Return a phrase on how unreported errors are counted; empty without the policy "correct"."""
    shares = [
        f"{share * 100:.3g}% of {errors}"
        for errors, share in (
            ("misses", model.reported_share.fn),
            ("false alarms", model.reported_share.fp),
        )
        if share is not None
    ]
    scaling = f"scaled for {' and '.join(shares)} being reported" if shares else ""
    if not model.is_as_reported:
        return scaling
    if scaling:
        return f"{scaling}, and otherwise as reported"
    return "as reported: an error that is not reported counts as correct"


def _describe_label_state(period: Period) -> str:
    if period.basis == "counted":
        return "settled" if period.settled else "every label is in"
    if period.basis == "incomplete":
        return f"not final, known labels only: {period.note}"
    if period.settled and not period.unlabelled:
        return "settled"
    if period.settled:
        return (
            f"settled, with an estimate for {formatting.format_count(period.unlabelled)} unlabelled"
        )
    return (
        f"estimated from the {formatting.format_count(period.matrix.sum())} outcomes known so far"
    )


def is_materially_estimated(period: Period) -> bool:
    """Return whether the estimate changes any cell by more than 2% plus one item."""
    return period.basis == "estimated" and bool(
        (abs(period.best - period.matrix) > 0.02 * period.best + 1).any()
    )


def format_rate(
    period: Period, name: str, positive: int | None = None, *, with_interval: bool = True
) -> FormattedRate:
    """Format one rate of `period.best`; with `positive`, of that class against the rest."""
    if name in AMOUNT_RATES:
        return _format_amount_rate(period, name, with_interval)
    if positive is None and name in period.best_rates:
        value = period.shown_rates[name]
    else:
        value = nan_to_none(compute_rate(name, period.get_cells(period.masked_matrix, positive)))
    title, text = formatting.get_rate_title(name), formatting.format_rate_value(name, value)
    if value is None or name not in PROPORTIONS:
        return FormattedRate(title, text, is_defined=value is not None)
    interval = compute_total_interval(period, name, positive) if with_interval else None
    return FormattedRate(
        title, text, formatting.format_interval(interval), is_small_sample(period, name, positive)
    )


def _format_amount_rate(period: Period, name: str, with_interval: bool) -> FormattedRate:
    """Format a rate by amount. It is undefined while the period's labels cannot be estimated."""
    value = period_money.compute_final_figure(period, name)
    interval = period_money.compute_comparison_interval(period, name) if with_interval else None
    count_rate = {"amount_recall": "recall", "amount_precision": "precision", "loss_bps": "npv"}[
        name
    ]
    return FormattedRate(
        formatting.get_rate_title(name),
        formatting.format_rate_value(name, value),
        formatting.format_rate_interval(name, interval),
        value is not None and is_small_sample(period, count_rate, period.model.positive_index),
        is_defined=value is not None,
    )


def format_total(period: Period, name: str) -> FormattedRate:
    """Format the final "cost" or cell count `name`, with its prediction interval if any."""
    value = period_money.compute_final_figure(period, name) if period.predictions else None
    if value is None:
        return FormattedRate(name, formatting.UNDEFINED, is_defined=False)
    low, high = map(
        formatting.format_count,
        period_money.compute_prediction_interval(period, name) or (value, value),
    )
    currency = period.model.cost.currency if name == "cost" and period.model.cost else ""
    return FormattedRate(
        name, formatting.format_money(value, currency), "" if low == high else f"{low} to {high}"
    )


def format_comparable_rate(
    period: Period | None, name: str, positive: int | None = None, *, with_interval: bool = False
) -> FormattedRate:
    """Like `format_rate`, but undefined if `period` is None, empty or incomplete."""
    if period is None or not period.predictions or period.basis == "incomplete":
        return FormattedRate(
            formatting.get_rate_title(name), formatting.UNDEFINED, is_defined=False
        )
    return format_rate(period, name, positive, with_interval=with_interval)


def format_all_rates(period: Period, beta: float | None = None) -> list[FormattedRate]:
    """Format every rate of the period, followed by the F-beta score if `beta` is given."""
    names = [name for name in period.best_rates if name != "majority_accuracy"]
    names.insert(names.index("accuracy") + 1, "majority_accuracy")
    names += AMOUNT_RATES if period_money.has_amounts(period) else ()
    formatted_rates = [format_rate(period, name) for name in names]
    if beta is not None:
        score = nan_to_none(compute_f_beta(period.get_cells(period.masked_matrix), beta))
        formatted_rates.append(
            FormattedRate(
                f"F{beta:g}", formatting.format_percent(score), is_defined=score is not None
            )
        )
    return formatted_rates


def format_matrix(
    matrix: Matrix, normalise_by: str | None, row_axis: str = "actual"
) -> list[list[str]]:
    """Format `matrix` [actual, predicted] as counts or percentages, with `row_axis` as the rows."""
    values = normalize_matrix(matrix, normalise_by) if normalise_by else matrix
    format_value = formatting.format_percent if normalise_by else formatting.format_count
    rows = (values if row_axis == "actual" else values.T).tolist()
    return [list(map(format_value, row)) for row in rows]


def build_class_table(period: Period) -> TextTable:
    """Return one row of one-against-the-rest rates for each class."""

    def format_cell(name: str, positive: int) -> str:
        with_interval = name in ("precision", "recall")
        return format_rate(period, name, positive, with_interval=with_interval).value_with_interval

    rows = [
        [class_name, *(format_cell(name, index) for name in CLASS_RATES)]
        for index, class_name in enumerate(period.model.class_names)
    ]
    return ["class", *map(formatting.get_rate_title, CLASS_RATES)], rows


def build_confusion_table(period: Period) -> TextTable:
    """Return the five largest off-diagonal cells of `period.best`."""
    class_names, matrix = period.model.class_names, period.best
    rows = [
        [
            f"{class_names[actual]} taken for {class_names[predicted]}",
            formatting.format_count(matrix[actual, predicted]),
            formatting.format_percent(matrix[actual, predicted] / matrix[actual].sum()),
        ]
        for actual, predicted in rank_confusions(matrix)[:5]
    ]
    return ["most confused", "items", "of the actual class"], rows
