"""The results of the query commands as polars frames, for notebooks.

    from monitor.api import Monitor

    with Monitor("monitor.toml") as fraud:
        weeks = fraud.matrix(by="week")

A time is a `datetime`, a `date` or ISO 8601 text, and is UTC unless it names a zone. A period runs
from `start` up to, not including, `end`. Failures raise `MonitorError`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl

from monitor.app import annotating
from monitor.config.cost import ThresholdLimits
from monitor.config.load import load_config
from monitor.query import arguments, compare, matrix, segments, thresholds, what_if
from monitor.query.arguments import parse_argument, parse_optional, parse_sequence, validate_choice
from monitor.query.limits import build_limit_record, read_limits
from monitor.query.mistakes import read_mistakes
from monitor.query.snapshot import CountsSnapshot, ReadCache
from monitor.stats.amount_rates import AMOUNT_RATES
from monitor.stats.calendar import Unit, parse_week
from monitor.stats.rates import BINARY_RATES, Cells
from monitor.stats.thresholds import ThresholdAnalysis
from monitor.store.database import Database
from monitor.store.evaluations import ModelProgress, read_model_progress
from monitor.store.reading import create_readers
from monitor.util.errors import MonitorError

__all__ = ["Monitor", "MonitorError", "find_slices", "what_if_counts"]

Time = date | str | None

_ESTIMATED_COLUMNS = (*Cells._fields, *BINARY_RATES, *AMOUNT_RATES, "cost")
_TIME_COLUMNS = ("start", "end", "started_at", "ended_at", "onset", "against_start", "against_end")


class Monitor:
    """Reads one model's stored counts, and edits its annotations. Each call reads a new snapshot.

    `config` and `database` default as they do for the commands. `model` may be omitted if the
    config has one model. With a `version`, only that version's predictions are counted.
    """

    def __init__(
        self,
        config: Path | str | None = None,
        *,
        database: str | None = None,
        model: str | None = None,
        version: str | None = None,
    ) -> None:
        config = parse_optional("config", config, arguments.parse_path)
        _validate_strings(database=database, model=model, version=version)
        self._config = load_config(config, database)
        self._model, self._version = self._config.select_model(model), version
        self._database = Database(self._config.database, create=False)
        self._progress: ModelProgress | None = None
        self._cache = ReadCache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def matrix(
        self,
        start: Time = None,
        end: Time = None,
        *,
        by: Unit | None = None,
        split: str | None = None,
    ) -> pl.DataFrame:
        """Return the counts and rates of each period. `split` is "version", "action" or a segment.

        Columns such as `recall` use only the labels received so far. Until a period's `basis` is
        "counted", use the `estimate_` columns.
        """
        validate_choice("by", by, arguments.PERIOD_UNITS)
        _validate_strings(split=split)
        with self._open_snapshot() as snapshot:
            slices = matrix.read_matrix_rows(snapshot, *_parse_period(start, end), by, split)
            return _build_frame(
                matrix.build_matrix_record(matrix_slice, split) for matrix_slice in slices
            )

    def thresholds(
        self,
        start: Time = None,
        end: Time = None,
        *,
        at: Sequence[float] = (),
        max_fpr: float | None = None,
        min_precision: float | None = None,
        max_flags_per_day: float | None = None,
    ) -> pl.DataFrame:
        """Return the operating points: live, optimal with and without limits, and at `at`."""
        at = parse_sequence("at", at, arguments.parse_number)
        limits = self._parse_limits(max_fpr, min_precision, max_flags_per_day)
        analysis = self._read_thresholds(start, end)
        return _build_frame(
            thresholds.build_threshold_records(
                analysis, thresholds.select_operating_points(analysis, limits, at)
            )
        )

    def boundaries(
        self,
        start: Time = None,
        end: Time = None,
        *,
        max_per_day: Mapping[str, float] | None = None,
        max_fpr: float | None = None,
        min_precision: float | None = None,
        max_flags_per_day: float | None = None,
    ) -> pl.DataFrame:
        """Return the cheapest boundaries between actions. `max_per_day` is keyed by action."""
        limits = self._parse_limits(max_fpr, min_precision, max_flags_per_day, max_per_day)
        analysis = self._read_thresholds(start, end)
        plan = thresholds.require_boundaries(analysis, limits)
        return _build_frame(thresholds.build_boundary_records(analysis, plan))

    def curve(self, start: Time = None, end: Time = None) -> pl.DataFrame:
        """Return every threshold in ascending order: the ROC and precision-recall curves."""
        analysis = self._read_thresholds(start, end)
        return _build_frame(
            thresholds.build_threshold_records(analysis, [("", point) for point in analysis.points])
        ).drop("role")

    def calibration(self, start: Time = None, end: Time = None) -> pl.DataFrame:
        """Return the positive rate in each of up to ten score ranges."""
        return _build_frame(
            group._asdict() for group in self._read_thresholds(start, end).histogram.calibration
        )

    def segments(
        self,
        start: Time = None,
        end: Time = None,
        *,
        field: str | None = None,
        against: Time = None,
        rate: str | None = None,
    ) -> pl.DataFrame:
        """Return each segment's contribution to the change in `rate`, largest first.

        The reference period has the same length and starts at `against`, by default just before.
        """
        validate_choice("rate", rate, arguments.SEGMENT_RATES)
        _validate_strings(field=field)
        reference_start = parse_optional("against", against, arguments.parse_timestamp)
        with self._open_snapshot() as snapshot:
            periods = segments.resolve_periods(
                snapshot, *_parse_period(start, end), reference_start
            )
            breakdowns = segments.read_segments(snapshot, *periods, field, rate)
            return _build_frame(
                record
                for breakdown in breakdowns
                for record in segments.build_segment_records(breakdown)
            )

    def explain(
        self,
        start: Time = None,
        end: Time = None,
        *,
        against: Time = None,
        alert: str | None = None,
        rate: str | None = None,
        weakest: bool = False,
    ) -> pl.DataFrame:
        """Return the slices that explain a change in a period, or behind the alert with that id.

        A rate without such a slice has one row, whose `scope` says why. The reference period is as
        long and starts at `against`; by default it is the weeks just before. With `weakest`, the
        slices are those that are worse than the rest, changed or not.
        """
        from monitor.query import explain  # scipy is slow to import

        validate_choice("rate", rate, arguments.SLICE_RATES)
        _validate_strings(alert=alert)
        reference_start = parse_optional("against", against, arguments.parse_timestamp)
        with self._open_snapshot() as snapshot:
            report = explain.read_slice_report(
                snapshot, *_parse_period(start, end), reference_start,
                alert_id=alert, rate=rate, is_weakest=weakest,
            )  # fmt: skip
        return _build_frame(explain.build_explanation_records(report))

    def what_if(self, *prevalences: float, start: Time = None, end: Time = None) -> pl.DataFrame:
        """Return precision, cells and cost at the live prevalence and at each of `prevalences`."""
        proportions = parse_sequence("prevalences", prevalences, arguments.parse_proportion)
        with self._open_snapshot() as snapshot:
            period = what_if.read_live_period(snapshot, *_parse_period(start, end))
            return _build_frame(
                what_if.build_scenario_record(*scenario)
                for scenario in what_if.build_live_scenarios(period, None, proportions)
            )

    def compare(
        self,
        champion: str | None = None,
        challenger: str | None = None,
        *,
        start: Time = None,
        end: Time = None,
        by: str | None = None,
    ) -> pl.DataFrame:
        """Return the paired test of two versions, one row per metric. `verdict` is the outcome."""
        validate_choice("by", by, arguments.COMPARISON_METRICS)
        _validate_strings(champion=champion, challenger=challenger)
        with self._open_snapshot() as snapshot:
            comparison = compare.read_comparison(
                snapshot, champion, challenger, *_parse_period(start, end)
            )
            return _build_frame(compare.build_comparison_records(comparison, by))

    def mistakes(
        self,
        start: Time = None,
        end: Time = None,
        *,
        kind: Literal["fp", "fn"] | None = None,
        limit: int | None = 100,
    ) -> pl.DataFrame:
        """Return the misclassified items of every version, largest amount first.

        `start` defaults to seven days before `end`, or before the newest record. A `limit` of 0 or
        None returns all rows.
        """
        validate_choice("kind", kind, arguments.MISTAKE_KINDS)
        row_limit = parse_optional("limit", limit, arguments.parse_row_limit)
        with self._open_snapshot() as snapshot:
            return read_mistakes(snapshot.reader, *_parse_period(start, end), kind, row_limit).rows

    def alerts(self) -> pl.DataFrame:
        """Return every stored alert, without its `figures`."""
        with self._open_snapshot() as snapshot:
            records = [alert.to_json() for alert in snapshot.reader.read_alerts()]
        return _build_frame(
            {key: value for key, value in record.items() if key != "figures"} for record in records
        )

    def annotations(self, start: Time = None, end: Time = None) -> pl.DataFrame:
        """Return the annotations that overlap the period, new versions and thresholds included."""
        with self._open_snapshot() as snapshot:
            annotations = snapshot.reader.read_annotations(*_parse_period(start, end))
        return _build_frame(annotation.to_json() for annotation in annotations)

    def annotate(
        self, text: str, at: Time = None, until: Time = None, *, planned: bool = False
    ) -> int:
        """Add an annotation to this model, by default at the current time, and return its id.

        A `planned` period is left out of baselines, and raises no volume or mix alert.
        """
        start = parse_optional("at", at, arguments.parse_timestamp)
        end = parse_optional("until", until, arguments.parse_timestamp)
        if not isinstance(planned, bool):
            raise arguments.ArgumentError(f"planned: {planned!r} is not True or False")
        annotation = annotating.add_annotation(
            self._database, self._model, text, start, end, planned
        )
        assert annotation.id is not None
        return annotation.id

    def delete_annotation(self, annotation_id: int) -> None:
        """Delete an annotation. One that was added to all models is deleted from all."""
        if isinstance(annotation_id, bool) or not isinstance(annotation_id, int):
            raise arguments.ArgumentError(f"annotation_id: {annotation_id!r} is not an integer")
        annotating.delete_annotation(self._database, [self._model], annotation_id)

    def limits(self, month: Time = None) -> pl.DataFrame:
        """Return each limit's rate so far and projection, in the month of the time `month`."""
        time = parse_optional("month", month, arguments.parse_timestamp)
        with self._open_snapshot() as snapshot:
            statuses = read_limits(snapshot, time)
        return _build_frame(build_limit_record(self._model.name, status) for status in statuses)

    def report(self, path: Path | str, week: str | None = None) -> None:
        """Write the review of `week`, such as "2026-W10": HTML, or Markdown for a `.md` path."""
        from monitor.report import render, review

        output_path = parse_argument("path", path, arguments.parse_path)
        week_start = parse_optional(
            "week", week, lambda text: parse_week(arguments.parse_text(text))
        )
        with self._open_snapshot() as snapshot:
            render.write_review(review.build_weekly_review(snapshot, week_start), output_path)

    @contextmanager
    def _open_snapshot(self) -> Iterator[CountsSnapshot]:
        """Yield the counts in a read transaction. Cached frames are dropped if the model has
        changed.
        """
        with self._database.read() as connection:
            (reader,) = create_readers(connection, self._config, self._model.name)
            progress = read_model_progress(connection).get(self._model.name)
            if progress != self._progress:
                self._progress, self._cache = progress, ReadCache()
            yield CountsSnapshot(reader, self._version, self._cache)

    def _parse_limits(
        self,
        max_fpr: object,
        min_precision: object,
        max_flags_per_day: object,
        max_per_day: object = None,
    ) -> ThresholdLimits:
        return thresholds.resolve_limits(
            self._model,
            parse_optional("max_fpr", max_fpr, arguments.parse_proportion),
            parse_optional("min_precision", min_precision, arguments.parse_proportion),
            parse_optional("max_flags_per_day", max_flags_per_day, arguments.parse_positive_number),
            parse_optional("max_per_day", max_per_day, arguments.parse_action_limits),
        )

    def _read_thresholds(self, start: Time, end: Time) -> ThresholdAnalysis:
        with self._open_snapshot() as snapshot:
            return thresholds.read_requested_thresholds(snapshot, *_parse_period(start, end))


def find_slices(counts: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
    """Return the slices of up to three `fields` that explain a rise in a rate, best first.

    `counts` has the columns `fields`, `errors_before`, `total_before`, `errors_after` and
    `total_after`. The result has a column for each field, which is null where the slice does not
    constrain it, and the slice's figures. It is empty if the rate rose everywhere or nowhere. A
    float field is searched by ranges. No database is needed.

    >>> counts = pl.DataFrame({"channel": ["app", "web"], "errors_after": [90, 21]})
    >>> counts = counts.with_columns(errors_before=20, total_before=1000, total_after=1000)
    >>> find_slices(counts, ["channel"]).select("channel", "rate_after").rows()
    [('app', 0.09)]
    """
    from monitor.query.slice_counts import validate_slice_counts  # scipy is slow to import
    from monitor.stats.slices.frames import find_frame_slices

    field_names = parse_sequence("fields", fields, arguments.parse_text)
    validate_slice_counts(counts, field_names)
    return find_frame_slices(counts, field_names)


def what_if_counts(tp: float, fp: float, fn: float, tn: float, *prevalences: float) -> pl.DataFrame:
    """Return precision and cells for the given counts at each prevalence. No database is needed.

    >>> round(what_if_counts(70, 90, 30, 9810, 0.1)["precision"][1], 3)
    0.895
    """
    counts = parse_sequence("tp, fp, fn, tn", (tp, fp, fn, tn), arguments.parse_number)
    proportions = parse_sequence("prevalences", prevalences, arguments.parse_proportion)
    scenarios = what_if.build_scenarios(what_if.build_classifier(counts), proportions, None)
    return _build_frame(what_if.build_scenario_record(*scenario) for scenario in scenarios)


def _parse_period(start: Time, end: Time) -> tuple[int | None, int | None]:
    """Return `start` and `end` as epoch seconds, or None where omitted."""
    return (
        parse_optional("start", start, arguments.parse_timestamp),
        parse_optional("end", end, arguments.parse_timestamp),
    )


def _validate_strings(**values: object) -> None:
    """Raise `MonitorError` unless each keyword argument is a string or None."""
    for name, value in values.items():
        parse_optional(name, value, arguments.parse_text)


def _build_frame(records: Iterable[dict[str, Any]]) -> pl.DataFrame:
    """Convert JSON records to a frame, with nested keys joined by `_` and times as datetimes."""
    rows = [dict(_flatten_record(record)) for record in records]
    column_names = dict.fromkeys(name for row in rows for name in row)
    frame = pl.DataFrame(
        {name: [row.get(name) for row in rows] for name in column_names}, strict=False
    )
    time_columns = [name for name in _TIME_COLUMNS if name in column_names]
    return frame.with_columns(
        pl.col(time_columns).cast(pl.String).str.to_datetime("%+", time_zone="UTC")
    )


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (column name, value) for each leaf of `record`."""
    for name, value in record.items():
        if name == "estimate" and value is None:  # keep the estimate columns, as nulls
            value = {key: None for key in record if key in _ESTIMATED_COLUMNS}
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{name}_")
        elif name == "matrix":
            yield prefix + name, [list(map(float, row)) for row in value]
        else:
            yield prefix + name, list(value) if isinstance(value, tuple) else value
