"""Stored and derived annotations. Times are epoch seconds."""

from sqlalchemy import Connection, column, or_, select, table, update

from monitor.domain.annotations import Annotation
from monitor.domain.timeline import PlannedPeriod
from monitor.store.tables import annotations, verdicts

# The view adds new versions and thresholds, and repeats an annotation of all models for each.
_VIEW = table(
    "review_annotations", *map(column, ("model", "kind", "start_time", "end_time", "text", "id"))
)


def read_annotations(connection: Connection, model_name: str) -> list[Annotation]:
    """Return the model's stored and derived annotations, ordered by start time."""
    rows = connection.execute(select(_VIEW).filter_by(model=model_name))
    return sorted(
        (Annotation(*row) for row in rows), key=lambda one: (one.start, one.id or 0, one.text)
    )


def read_planned_periods(connection: Connection, model_id: int) -> tuple[PlannedPeriod, ...]:
    """Return the model's planned periods, past and future, ordered by start time."""
    times = annotations.c["start_time", "end_time"]
    query = select(*times).filter_by(kind="planned").order_by(*times)
    query = query.where(or_(annotations.c.model.is_(None), annotations.c.model == model_id))
    return tuple(map(PlannedPeriod._make, connection.execute(query)))


def insert_annotation(connection: Connection, model_id: int | None, annotation: Annotation) -> int:
    """Store `annotation` for one model, or for all if `model_id` is None, and return its id."""
    statement = annotations.insert().values(
        model=model_id,
        kind=annotation.kind,
        start_time=annotation.start,
        end_time=annotation.end,
        text=annotation.text,
    )
    return int(connection.execute(statement.returning(annotations.c.id)).scalar_one())


def delete_annotation(connection: Connection, annotation_id: int) -> None:
    connection.execute(annotations.delete().filter_by(id=annotation_id))


def invalidate_evaluators(connection: Connection, model_id: int | None) -> None:
    """Make live workers reload one model, or all if `model_id` is None, before they evaluate."""
    statement = update(verdicts).values(revision=verdicts.c.revision + 1)
    connection.execute(statement if model_id is None else statement.filter_by(model=model_id))
