"""A model's entry in the database, and the settings that its counts depend on."""

from sqlalchemy import Connection, select, update

from monitor.config import Model
from monitor.join.rows import SHARD_COUNT
from monitor.store import tables
from monitor.store.sql import build_upsert, upsert_rows
from monitor.util.errors import MonitorError
from monitor.util.times import format_duration

models, classes, actions = tables.models, tables.classes, tables.actions


def find_model_id(connection: Connection, model: Model) -> int | None:
    """Return the model's id, or None if it is not stored.

    Raises MonitorError for settings that would misread its stored counts.
    """
    query = select(models.c.id, models.c.window_seconds, classes.c.name, classes.c.positive)
    query = query.where(models.c.name == model.name, classes.c.model == models.c.id)
    rows = connection.execute(query.order_by(classes.c.number)).all()
    if not rows:
        return None
    positive = next(row.name for row in rows if row.positive)
    for key, stored, configured in [
        ("classes", [row.name for row in rows], list(model.class_names)),
        ("positive", positive, model.class_names[model.positive_index]),
        ("window", format_duration(rows[0].window_seconds), format_duration(model.window)),
    ]:
        if stored != configured:
            raise MonitorError(
                f"`models.{model.name}.{key}` is {configured!r}, but the stored counts were made "
                f"with {stored!r}, and the two cannot be mixed. Put it back, or start afresh "
                "under a new model name and fill in its history with `monitor replay`"
            )
    _check_actions(connection, model, rows[0].id)
    return int(rows[0].id)


def _check_actions(connection: Connection, model: Model, model_id: int) -> None:
    """Raise MonitorError if a counted action would get another class, or lose its policy."""
    counted_names = select(tables.names.c.value).filter_by(model=model_id, kind="action")
    query = select(*actions.c["name", "predicted", "unlabelled"]).filter_by(model=model_id)
    strata = {stratum.action: stratum for stratum in model.strata}
    for name, predicted, policy in connection.execute(
        query.where(actions.c.name.in_(counted_names))
    ):
        key, class_name = f"models.{model.name}.actions.{name}", model.class_names[predicted]
        if name in strata and strata[name].predicted != predicted:
            raise MonitorError(
                f"`{key}.predicted` is {model.class_names[strata[name].predicted]!r}, but the "
                f"stored counts were made with {class_name!r}. Restore it, and add an action with "
                "a new name for the new class; `predictions.values` can map the logged value to it"
            )
        if name not in strata and policy != model.policies[predicted]:
            raise MonitorError(
                f"`{key}` is missing, so the unlabelled items in its stored counts would be read "
                f'as "{model.policies[predicted]}", not "{policy}". Keep `actions.{name} = '
                f'{{ predicted = "{class_name}", unlabelled = "{policy}" }}`, even if it is no '
                "longer taken; in a ladder, give it a `threshold` above every score"
            )


def register_model(connection: Connection, model: Model) -> int:
    """Insert the model if it is new, update its mutable settings, and return its id."""
    zeros = dict.fromkeys(("clock", "newest", "settled_before", "revision", *tables.TOTALS), 0)
    new = {"name": model.name, "window_seconds": int(model.window), "segment_fields": [], **zeros}
    connection.execute(build_upsert(connection, models).values(new).on_conflict_do_nothing())
    is_model = models.c.name == model.name
    query = select(models.c.id, models.c.segment_fields).where(is_model).with_for_update()
    model_id, fields = connection.execute(query).one()
    if find_model_id(connection, model) is None:
        connection.execute(tables.verdicts.insert().values(model=model_id, judged=0, revision=0))
        checkpoint_columns = ("hot_predictions", "hot_labels", "swept", "lead", "expired_before")
        shard = {"model": model_id, "owner": "", **dict.fromkeys(checkpoint_columns, 0)}
        connection.execute(
            tables.shards.insert(), [shard | {"shard": n} for n in range(SHARD_COUNT)]
        )
    fields += [field for field in model.segments if field not in fields]
    connection.execute(update(models).where(is_model).values(segment_fields=fields))
    rows = [
        {"model": model_id, "number": n, "name": name, "unlabelled": model.policies[n]}
        | {"positive": n == model.positive_index}
        for n, name in enumerate(model.class_names)
    ]
    upsert_rows(connection, classes, rows)
    # A removed action keeps its row, so that its name cannot return with another class.
    for predicted, policy in enumerate(model.policies):
        removed = update(actions).filter_by(model=model_id, predicted=predicted)
        connection.execute(removed.values(unlabelled=policy))
    action_rows = [
        {"model": model_id, "name": name, "predicted": predicted, "unlabelled": policy}
        for name, predicted, policy, _ in model.strata[len(model.classes) :]
    ]
    upsert_rows(connection, actions, action_rows)
    return int(model_id)


def read_model_names(connection: Connection) -> list[str]:
    """Return the names of the stored models, sorted."""
    return list(connection.scalars(select(models.c.name).order_by(models.c.name)))
