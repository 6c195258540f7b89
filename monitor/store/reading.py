"""The read queries for one model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl
from sqlalchemy import Connection, cast, func, select

from monitor.config import Config, Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.annotations import Annotation
from monitor.domain.counts import TABLE_SHAPES, Counts
from monitor.domain.timeline import LabelGap, Timeline
from monitor.store import tables
from monitor.store.annotations import read_annotations, read_planned_periods
from monitor.store.losses import read_losses
from monitor.store.registration import find_model_id, read_model_names
from monitor.store.sql import read_frame
from monitor.util.errors import MonitorError
from monitor.util.times import HOUR


class ModelReader:
    """Reads one model's data in one transaction. A model that is not stored yet reads as empty."""

    def __init__(self, connection: Connection, model: Model, model_id: int | None = None) -> None:
        self.connection = connection
        self.model = model
        self.model_id = model_id or find_model_id(connection, model) or 0

    @cached_property
    def timeline(self) -> Timeline:
        timeline = read_ingest_timeline(self.connection, self.model_id)
        return replace(
            timeline,
            losses=read_losses(self.connection, self.model_id),
            planned_periods=read_planned_periods(self.connection, self.model_id),
        )

    def read_table(
        self,
        name: str,
        start: int | None = None,
        end: int | None = None,
        by: Sequence[str] | None = None,
        **filters: object,
    ) -> pl.DataFrame:
        """Return the rows of the count table `name` that start in [start, end), in epoch seconds.

        With `by`, rows are summed over all other key columns. `filters` are column equalities.
        """
        table, shape = tables.counts[name], TABLE_SHAPES[name]
        if by is None:
            query = select(*table.c[shape.keys + shape.sums])
        else:
            keys = [table.c[key] for key in by]
            sums = [
                cast(func.sum(table.c[column]), table.c[column].type).label(column)
                for column in shape.sums
            ]
            query = select(*keys, *sums).group_by(*keys).having(func.count() > 0)
        query = query.where(
            table.c.model == self.model_id,
            *(table.c[key] == value for key, value in filters.items()),
        )
        if start is not None:
            query = query.where(table.c.start >= start)
        if end is not None:
            query = query.where(table.c.start < end)
        columns = (*(shape.keys if by is None else by), *shape.sums)
        return read_frame(
            self.connection, query, pl.Schema((column, shape.schema[column]) for column in columns)
        )

    def read_counts(self, *names: str, start: int | None = None, end: int | None = None) -> Counts:
        """Return the count tables `names` (default: all) for [start, end), in epoch seconds."""
        return Counts(**{name: self.read_table(name, start, end) for name in names or TABLE_SHAPES})

    def read_newest_prediction_time(self) -> int:
        """Return the newest prediction's time in epoch seconds, outliers excluded; else 0."""
        query = select(tables.models.c.newest_prediction).filter_by(id=self.model_id)
        return self.connection.scalar(query) or 0

    def read_alerts(self) -> list[Alert]:
        """Return all the model's alerts, firing and resolved, in primary key order."""
        table = tables.alerts
        query = select(table).where(table.c.model == self.model_id).order_by(*table.primary_key)
        rows = self.connection.execute(query).mappings()
        return [Alert(**{**row, "model": self.model.name}) for row in rows]

    def read_annotations(
        self, start: int | None = None, end: int | None = None
    ) -> list[Annotation]:
        """Return the annotations that overlap [start, end), in epoch seconds, oldest first."""
        annotations = read_annotations(self.connection, self.model.name)
        return [annotation for annotation in annotations if annotation.overlaps(start, end)]

    def read_evaluator_state(self) -> str | None:
        """Return the alert evaluator's state as JSON, or None before the first evaluation."""
        query = select(tables.verdicts.c.memory).filter_by(model=self.model_id)
        state: str | None = self.connection.scalar(query)
        return state

    def read_totals(self) -> dict[str, int]:
        """Return the record totals by name. Only `held`, `waiting` and `unmatched` can decrease."""
        models, arrivals = tables.models, tables.counts["arrivals"]
        query = select(*models.c[tables.TOTALS]).where(models.c.id == self.model_id)
        totals = self.connection.execute(query).one_or_none() or [0] * len(tables.TOTALS)
        is_expired = (
            arrivals.c.start <= self.timeline.subtract_duration(self.model.retention_seconds) - HOUR
        )
        unmatched_labels = func.sum(arrivals.c.labels - arrivals.c.matched)
        query = select(unmatched_labels.filter(~is_expired), unmatched_labels.filter(is_expired))
        waiting, unmatched = self.connection.execute(
            query.where(arrivals.c.model == self.model_id)
        ).one()
        unjoined = {"waiting": int(waiting or 0), "unmatched": int(unmatched or 0)}
        return dict(zip(tables.TOTALS, totals, strict=True)) | unjoined


def read_clock(connection: Connection, model_id: int) -> int:
    """Return the model's event clock in epoch seconds, or 0 before any record."""
    return connection.scalar(select(tables.models.c.clock).filter_by(id=model_id)) or 0


def read_ingest_timeline(connection: Connection, model_id: int) -> Timeline:
    """Return the timeline without its losses, which neither retention nor the horizon needs."""
    return Timeline(read_clock(connection, model_id), read_label_gaps(connection, model_id))


def read_label_gaps(connection: Connection, model_id: int) -> tuple[LabelGap, ...]:
    """Return the interval of each of the model's `label_gap` alerts, in no particular order."""
    table = tables.alerts
    query = select(table.c.onset, table.c.ended_at)
    rows = connection.execute(query.filter_by(model=model_id, kind=AlertKind.LABEL_GAP.value))
    return tuple(map(LabelGap._make, rows))


def create_readers(connection: Connection, config: Config, name: str | None) -> list[ModelReader]:
    """Return a reader for the model `name`, or for every configured model if it is None.

    Raise MonitorError if the database has models and none is in `config`: empty results would
    mislead.
    """
    stored_names = read_model_names(connection)
    if stored_names and not set(stored_names) & set(config.models):
        raise MonitorError(
            f"the database holds {', '.join(stored_names)}, but the config names "
            f"{', '.join(config.models)}; give the config that wrote it with --config"
        )
    return [ModelReader(connection, model) for model in config.select_models(name)]
