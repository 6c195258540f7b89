"""Prints confusion matrices and their rates for a terminal."""

import argparse

from monitor.cli.common import print_table
from monitor.cli.querying import print_figures, print_paragraph
from monitor.config import Model
from monitor.query.matrix import MatrixRow
from monitor.report.action_text import describe_unobserved
from monitor.report.period_text import (
    SMALL_SAMPLE_MARK,
    SMALL_SAMPLE_NOTE,
    FormattedRate,
    build_class_table,
    build_confusion_table,
    describe_basis,
    describe_reporting,
    format_all_rates,
    format_basis,
    format_matrix,
    format_name,
    format_rate,
    format_total,
)
from monitor.stats.period import Period
from monitor.stats.period_money import compute_final_figure, has_amounts
from monitor.stats.rates import Matrix
from monitor.util import formatting
from monitor.util.times import format_time

_NORMALISATION_TITLES = {
    "actual": "each actual class",
    "predicted": "each predicted class",
    "all": "all items",
}
_VALUE_TITLES = {"counted": "value", "estimated": "estimate", "incomplete": "not final"}


def print_matrix_details(matrix_slice: MatrixRow, args: argparse.Namespace) -> None:
    """Print one slice's matrix, every rate with its interval, and its cost."""
    period, model = matrix_slice.period, matrix_slice.period.model
    split = f", {args.split} = {format_name(matrix_slice.value)}" if args.split else ""
    print_paragraph(f"{model.name}{split}, {formatting.format_span(period.start, period.end)} UTC")
    prediction_count, unlabelled = map(
        formatting.format_count, (period.predictions, period.unlabelled)
    )
    print_paragraph(f"{prediction_count} predictions, {unlabelled} unlabelled")
    print_paragraph(f"Positive class: {model.class_names[model.positive_index]}")
    normalisation_suffix = (
        f", as shares of {_NORMALISATION_TITLES[args.normalise]}" if args.normalise else ""
    )
    print_paragraph()
    print_paragraph(f"{formatting.capitalize_first(describe_basis(period))}{normalisation_suffix}")
    _print_matrix(model, period.masked_matrix if args.normalise else period.best, args)

    rows = format_all_rates(period, args.beta)
    print_paragraph()
    print_table(
        ["rate", _VALUE_TITLES[period.basis], "95% interval"],
        [(row.title, row.marked_value, row.interval) for row in rows],
    )
    if not model.is_binary:
        print_figures(*build_class_table(period))
        print_figures(*build_confusion_table(period))
    if any(row.is_small_sample for row in rows) or not model.is_binary:
        print_paragraph(f"{SMALL_SAMPLE_MARK} {SMALL_SAMPLE_NOTE}")
    if model.cost:
        print_paragraph()
        print_paragraph(_describe_cost(period))
    for paragraph in describe_unobserved(period):
        print_paragraph()
        print_paragraph(paragraph)
    if period.basis == "estimated":
        print_paragraph()
        print_paragraph("The labels known so far, which are not final")
        _print_matrix(model, period.matrix, args)
    print_paragraph()


def _describe_cost(period: Period) -> str:
    if period.basis == "incomplete":
        return "Cost: not known until the missing labels can be estimated"
    cost = format_total(period, "cost")
    interval = f"; 95% interval {cost.interval}" if cost.interval else ""
    return f"Cost: {cost.value} ({period.basis}{interval})"


def _print_matrix(model: Model, matrix: Matrix, args: argparse.Namespace) -> None:
    row_axis, column_axis = (
        ("predicted", "actual") if args.rows == "predicted" else ("actual", "predicted")
    )
    cells = format_matrix(matrix, args.normalise, row_axis)
    print_table(
        ["", *(f"{column_axis} {name}" for name in model.class_names)],
        [(f"{row_axis} {name}", *row) for name, row in zip(model.class_names, cells, strict=True)],
        colalign=["left"] + ["right"] * len(cells),
    )


def print_matrix_rows(matrix_slices: list[MatrixRow], split: str | None) -> None:
    """Print one table row per slice. `matrix_slices` must not be empty."""
    model = matrix_slices[0].period.model
    cell_headers = ["TP", "FP", "FN", "TN"] if model.is_binary else []
    rate_names = ["precision", "recall", "fpr", "prevalence"]
    if not model.is_binary:
        rate_names = ["accuracy", "balanced_accuracy", "macro_f1", "mcc"]
    if any(has_amounts(matrix_slice.period) for matrix_slice in matrix_slices):
        rate_names += ["amount_recall", "loss_bps"]

    rates_by_row = [
        [format_rate(matrix_slice.period, name, with_interval=False) for name in rate_names]
        for matrix_slice in matrix_slices
    ]

    def format_row(matrix_slice: MatrixRow, rates: list[FormattedRate]) -> list[str]:
        period = matrix_slice.period
        return [
            format_time(period.start)[:16].replace("T", " "),
            *([format_name(matrix_slice.value)] if split else []),
            *map(formatting.format_count, (period.predictions, period.unlabelled)),
            *map(formatting.format_count, period.get_cells(period.best) if cell_headers else ()),
            *(rate.mark + rate.value for rate in rates),
            *(
                [formatting.format_count(compute_final_figure(period, "cost"))]
                if model.cost
                else []
            ),
            format_basis(period),
        ]

    print_paragraph(f"{model.name}; positive class: {model.class_names[model.positive_index]}")
    key_headers = ["start (UTC)", *([split] if split else [])]
    value_headers = [
        "predictions",
        "unlabelled",
        *cell_headers,
        *map(formatting.get_rate_title, rate_names),
    ]
    value_headers += ["cost"] if model.cost else []
    rows = list(map(format_row, matrix_slices, rates_by_row))
    align = ["left"] * len(key_headers) + ["right"] * len(value_headers) + ["left"]
    print_table([*key_headers, *value_headers, "basis"], rows, colalign=align)
    if any(rate.is_small_sample for rates in rates_by_row for rate in rates):
        print_paragraph(f"{SMALL_SAMPLE_MARK} {SMALL_SAMPLE_NOTE}")
    if reporting := describe_reporting(model):
        print_paragraph(f"Rates are {reporting}")
    if incomplete_period := next(
        (
            matrix_slice.period
            for matrix_slice in matrix_slices
            if matrix_slice.period.basis == "incomplete"
        ),
        None,
    ):
        print_paragraph(formatting.capitalize_first(describe_basis(incomplete_period)))
    print_paragraph()
