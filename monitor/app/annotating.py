"""Validates, adds and deletes annotations, for the command and the Python API."""

import time
from collections.abc import Sequence
from dataclasses import replace

from monitor.config import Model
from monitor.domain.annotations import Annotation
from monitor.query.arguments import ArgumentError, parse_annotation_text, parse_argument
from monitor.store import annotations
from monitor.store.database import Database
from monitor.store.registration import find_model_id
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, format_time, parse_time

MAX_PLANNED_DAYS = 60  # a mistyped year must not silence alerts for good
_END_OF_TIME = parse_time("9999-01-01")


def add_annotation(
    database: Database,
    model: Model | None,
    text: str,
    start: int | None = None,
    end: int | None = None,
    is_planned: bool = False,
) -> Annotation:
    """Store and return an annotation of `model`, or of all models if it is None.

    `start` and `end` are epoch seconds, and `start` defaults to the wall-clock time.
    """
    text = parse_argument("text", text, parse_annotation_text)
    start = int(time.time()) if start is None else start
    _validate_period(start, end, is_planned)
    model_name = model.name if model else None
    annotation = Annotation(model_name, "planned" if is_planned else "note", start, end, text)
    with database.write() as connection:
        model_id = find_model_id(connection, model) if model else None
        if model and model_id is None:
            raise MonitorError(
                f"the database has no model {model.name} yet: `monitor run` or `replay` adds it"
            )
        annotations.invalidate_evaluators(connection, model_id)
        return replace(
            annotation, id=annotations.insert_annotation(connection, model_id, annotation)
        )


def delete_annotation(
    database: Database, models: Sequence[Model], annotation_id: int
) -> Annotation:
    """Delete and return an annotation. Raise MonitorError unless one of `models` has it."""
    with database.write() as connection:
        for model in models:
            for annotation in annotations.read_annotations(connection, model.name):
                if annotation.id == annotation_id:
                    annotations.invalidate_evaluators(connection, None)
                    annotations.delete_annotation(connection, annotation_id)
                    return annotation
    raise MonitorError(
        f"there is no annotation with the id {annotation_id}; `monitor annotate --list` lists them"
    )


def _validate_period(start: int, end: int | None, is_planned: bool) -> None:
    if start < 0 or max(start, end or 0) >= _END_OF_TIME:
        raise ArgumentError("`at` and `until` must be in the years 1970 to 9998")
    if end is not None and end <= start:
        raise ArgumentError(
            f"`until` ({format_time(max(end, 0))}) must be after `at` ({format_time(start)})"
        )
    if not is_planned:
        return
    if end is None:
        raise ArgumentError("a planned period needs an end: give `until`")
    if end - start > MAX_PLANNED_DAYS * DAY:
        raise ArgumentError(
            f"a planned period lasts at most {MAX_PLANNED_DAYS} days, "
            f"not {(end - start) / DAY:,.1f}. For a lasting change, use `monitor baseline --accept`"
        )
