"""The counts of each action."""

import polars as pl

from monitor.config import Model
from monitor.config.actions import NO_ACTION


def partition_by_action(model: Model, cells: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the rows of each action, in the config's order; an empty result without `actions`.

    NO_ACTION comes last, and only if it has rows.
    """
    if not model.actions:
        return {}
    rows = {action: cells.filter(action=action) for action in model.actions}
    others = cells.filter(~pl.col("action").is_in(list(model.actions)))
    return rows | ({NO_ACTION: others} if others.height else {})
