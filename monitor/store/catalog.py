"""Lists, renames and drops the stored models."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, Table, delete, select, update

from monitor.store import tables
from monitor.store.tables import installation, models
from monitor.util.errors import MonitorError


class StoredModel(NamedTuple):
    """A model's row. `clock` is its event clock in epoch seconds, or 0 before any record."""

    id: int
    name: str
    predictions: int
    labels: int
    held: int
    clock: int


def list_models(connection: Connection) -> list[StoredModel]:
    """Return the stored models, sorted by name in Python's order."""
    rows = connection.execute(select(*models.c[StoredModel._fields]))
    return sorted(map(StoredModel._make, rows), key=lambda model: model.name)


def find_model(connection: Connection, name: str) -> StoredModel:
    """Return the stored model `name`, or raise MonitorError."""
    for model in list_models(connection):
        if model.name == name:
            return model
    raise MonitorError(f"the database has no model {name!r}; `monitor models` lists them")


def describe_unconfigured_models(
    connection: Connection, configured_names: Collection[str]
) -> str | None:
    """Return a warning about the stored models that are not in `configured_names`, if any."""
    names = [model.name for model in list_models(connection) if model.name not in configured_names]
    if not names:
        return None
    return (
        f"the database also holds {', '.join(names)}, which the config does not name, so those "
        "records never expire. See `monitor models rename` and `monitor models drop`"
    )


def list_model_tables() -> list[Table]:
    """Return the tables whose column `model` refers to `models.id`."""
    return [table for table in tables.metadata.sorted_tables if "model" in table.c]


def rename_model(connection: Connection, model: StoredModel, new_name: str) -> None:
    """Rename `model`. Other tables refer to its id. Raises MonitorError if the name is taken."""
    for other in list_models(connection):
        if other.name == new_name:
            raise MonitorError(
                f"the database already has a model {new_name!r}, with {other.predictions:,} "
                "predictions. Two models cannot be merged: drop one first"
            )
    connection.execute(update(models).filter_by(id=model.id).values(name=new_name))


def drop_model(connection: Connection, model: StoredModel) -> dict[str, int]:
    """Delete all rows of `model`, and return their number by table name, without zeros."""
    row_counts = {
        table.name: connection.execute(delete(table).filter_by(model=model.id)).rowcount
        for table in list_model_tables()
    }
    connection.execute(delete(models).filter_by(id=model.id))
    if row_counts["subscriptions"]:  # a new model may get this id, and with it the same digest
        statement = update(installation).where(installation.c.subscriptions_digest.is_not(None))
        connection.execute(statement.values(subscriptions_digest="outdated"))
    return {name: count for name, count in row_counts.items() if count}
