"""The confusion matrix by period, version, action or segment, and its JSON record."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from monitor.config import Model
from monitor.query.arguments import validate_time_order
from monitor.query.snapshot import CountsSnapshot, round_up
from monitor.stats import calendar, period_money
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.period import Period, summarize_periods
from monitor.stats.period_intervals import (
    compute_estimate_interval,
    compute_sampling_interval,
    is_small_sample,
)
from monitor.stats.rates import (
    CLASS_RATES,
    PROPORTIONS,
    Matrix,
    compute_f_beta,
    compute_rate,
    compute_rates,
    nan_to_none,
)
from monitor.util.errors import MonitorError
from monitor.util.formatting import round_weight
from monitor.util.times import DAY, HOUR, format_time, parse_time

_LAST_DAY = parse_time("9999-12-31")  # the last date that `format_time` supports
ESTIMATE_INTERVALS = ("precision", "recall", "fpr", "prevalence")


class MatrixRow(NamedTuple):
    period: Period
    value: str | None  # the version, action or segment value; None without a split


def get_step_seconds(snapshot: CountsSnapshot, split: str | None) -> int:
    """Return the time resolution, in seconds, of the table that serves `split`."""
    return snapshot.model.window if split in (None, *_list_cell_splits(snapshot.model)) else DAY


def _list_cell_splits(model: Model) -> tuple[str, ...]:
    """Return the splits that are keys of the `cells` table. The others are segment fields."""
    return ("version", "action") if model.actions else ("version",)


def read_matrix_rows(
    snapshot: CountsSnapshot,
    start: int | None,
    end: int | None,
    by: calendar.Unit | None,
    split: str | None,
) -> list[MatrixRow]:
    """Return one slice per calendar unit `by` and value of `split` that has predictions.

    `start` and `end` are epoch seconds, and are widened to the stored resolution.
    """
    validate_time_order(start, end)
    step_seconds = get_step_seconds(snapshot, split)
    start = None if start is None else start // step_seconds * step_seconds
    end = None if end is None else min(round_up(end, step_seconds), _LAST_DAY)
    rows = _read_rows(snapshot, start, end, by, split)
    if rows.is_empty():
        return []

    starts = rows["start"].to_numpy()
    edges = [int(starts.min()), int(starts.max()) + step_seconds]
    if by:
        edges = calendar.list_edges((rows["start"] // HOUR * HOUR).unique(), by)
    if start is not None:
        edges[0] = max(start, edges[0]) if by else start
    if end is not None:
        edges[-1] = min(end, edges[-1]) if by else end

    column = split if split and split in _list_cell_splits(snapshot.model) else "value"
    rows_by_value = rows.partition_by(column, as_dict=True) if split else {(None,): rows}
    matrix_slices = [
        MatrixRow(period, value)
        for (value,), value_rows in rows_by_value.items()
        for period in summarize_periods(
            snapshot.model, value_rows, snapshot.timeline, snapshot, edges, step_seconds
        )
        if period.predictions
    ]
    return sorted(
        matrix_slices,
        key=lambda matrix_slice: (matrix_slice.period.start, matrix_slice.value or ""),
    )


def _read_rows(
    snapshot: CountsSnapshot, start: int | None, end: int | None, by: str | None, split: str | None
) -> pl.DataFrame:
    """Read the count rows for `split`. Raises `MonitorError` if `split` or `by` is unsupported."""
    cell_splits = _list_cell_splits(snapshot.model)
    if split is None or split in cell_splits:
        rows = snapshot.reader.read_table("cells", start, end)
        is_every_version = split == "version" and snapshot.version is None
        return rows if is_every_version else snapshot.filter_versions(rows)
    if split not in snapshot.model.text_segments:
        choices = ", ".join((*cell_splits, *snapshot.model.text_segments))
        raise MonitorError(f"{snapshot.model.name} cannot be split by {split!r}, only by {choices}")
    if by == "hour":
        raise MonitorError("segments are kept by day; ask for them by day, week or month")
    return read_segment_rows(snapshot, split, start, end)


def read_segment_rows(
    snapshot: CountsSnapshot, field: str, start: int | None, end: int | None
) -> pl.DataFrame:
    """Read the daily counts of the segment `field`, summed over label ages."""
    keys = ("start", "version", "action", "value", "predicted", "actual")
    return snapshot.filter_versions(
        snapshot.reader.read_table("segments", start, end, by=keys, field=field)
    )


def build_matrix_record(
    matrix_slice: MatrixRow, split: str | None = None, beta: float | None = None
) -> dict[str, Any]:
    """Return the `matrix --json` record of one slice. `beta` adds the F-beta score."""
    period = matrix_slice.period
    keys = {
        "model": period.model.name,
        "start": format_time(period.start),
        "end": format_time(period.end),
    }
    known_metrics = _compute_metrics(period, period.matrix, beta)
    known_metrics |= _compute_money_metrics(period, period_money.compute_known_figure)
    names = PROPORTIONS if period.model.is_binary else ("accuracy",)
    values = {
        "predictions": round_weight(period.predictions),
        "unlabelled": round_weight(period.unlabelled),
        "settled": period.settled,
        "completeness": period.completeness,
        "basis": period.basis,
        "as_reported": period.model.is_as_reported,
        "classes": list(period.model.class_names),
        **known_metrics,
        "intervals": {name: compute_sampling_interval(period, name) for name in names}
        | {name: period_money.compute_known_interval(period, name) for name in AMOUNT_RATES},
        "small": [name for name in names if is_small_sample(period, name)],
        "estimate": _build_estimate_record(period, known_metrics, beta),
        "estimate_note": period.note,
    }
    if split:
        # A segment field may collide with another key, such as a device's `model`.
        keys[f"segment_{split}" if split in keys | values else split] = matrix_slice.value or ""
    return keys | values


def _build_estimate_record(
    period: Period, known_metrics: dict[str, Any], beta: float | None
) -> dict[str, Any] | None:
    """Return the estimated metrics with their intervals, or None if there is no estimate."""
    if period.basis == "incomplete":
        return None
    metrics = known_metrics
    if period.basis != "counted":
        metrics = _compute_metrics(period, period.best, beta)
        metrics |= _compute_money_metrics(period, period_money.compute_final_figure)
    names = ESTIMATE_INTERVALS if period.model.is_binary else ("accuracy",)
    intervals = {name: compute_estimate_interval(period, name) for name in names}
    intervals |= {
        name: period_money.compute_prediction_interval(period, name)
        for name in (*AMOUNT_RATES, "cost")
        if name in metrics
    }
    unobserved = [
        {
            "action": outcomes.stratum.action,
            "method": outcomes.method.value,
            "items": round_weight(outcomes.items),
            "positive_share": outcomes.positive_share,
            "bounds": outcomes.bounds and list(outcomes.bounds),
            "holdout_size": outcomes.holdout_size,
        }
        for outcomes in period.unobserved
    ]
    return metrics | {"intervals": intervals, "unobserved": unobserved}


def _compute_money_metrics(
    period: Period, compute_figure: Callable[[Period, str], float | None]
) -> dict[str, float | None]:
    """Return the rates by amount, which are None without amounts, and the cost if configured."""
    metrics = {name: compute_figure(period, name) for name in AMOUNT_RATES}
    cost = compute_figure(period, "cost")
    return metrics | ({} if cost is None else {"cost": round_weight(cost)})


def _compute_metrics(period: Period, matrix: Matrix, beta: float | None) -> dict[str, Any]:
    """Return the cells and rates of `matrix` [actual, predicted], by JSON key."""
    model = period.model
    metrics: dict[str, Any] = {
        "matrix": [[round_weight(cell) for cell in row] for row in matrix.tolist()]
    }
    cells = period.get_cells(matrix)
    if model.is_binary:
        metrics |= {name: round_weight(cell) for name, cell in cells._asdict().items()}
    metrics |= compute_rates(matrix, model.positive_index)
    if beta is not None:
        metrics["f_beta"] = nan_to_none(compute_f_beta(cells, beta))
    if not model.is_binary:
        cells_by_class = {
            name: period.get_cells(matrix, index) for index, name in enumerate(model.class_names)
        }
        metrics["per_class"] = {
            name: {
                rate_name: nan_to_none(compute_rate(rate_name, cells)) for rate_name in CLASS_RATES
            }
            for name, cells in cells_by_class.items()
        }
    return metrics
