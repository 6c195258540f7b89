"""Removes given ids from everything that is stored per record. The count tables are unchanged."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from monitor.app.maintenance import count_pending_records, open_edit, revoke_shards
from monitor.config import Config
from monitor.decode.reject_search import mask_rejects_with_ids
from monitor.domain.counts import Counts
from monitor.domain.ids import fold_ids
from monitor.join.index import KeySet
from monitor.join.rows import TOMBSTONE, Keys, get_shard_indexes, hash_ids
from monitor.store import inbox, rejects, writing
from monitor.store.catalog import find_model, list_models
from monitor.store.chunks import LABELS, PREDICTIONS
from monitor.store.database import Database
from monitor.store.id_folding import read_id_folding
from monitor.store.log_editor import LogEditor
from monitor.util.progress import ProgressReporter


class ErasureSummary(NamedTuple):
    """The numbers of records that are erased from one model, dropped repeats included."""

    model_name: str
    prediction_count: int
    label_count: int
    queued_count: int
    reject_count: int


def erase_ids(
    database: Database,
    config: Config,
    ids: Sequence[str],
    model_name: str | None = None,
    *,
    is_dry_run: bool = False,
    show_progress: bool = False,
) -> list[ErasureSummary]:
    """Erase `ids` from `model_name`, or from every stored model, in one transaction.

    A configured model first counts its pending records, so its counts do not depend on timing.
    """
    seed, summaries = database.installation[1], []
    with open_edit(database, is_dry_run) as connection:
        models = [find_model(connection, model_name)] if model_name else list_models(connection)
        with ProgressReporter("erasing", len(models), "models", is_enabled=show_progress) as bar:
            for model in models:  # in name order, as the workers lock them
                if model.name in config.models:
                    count_pending_records(connection, config.models[model.name], model.id)
                folding = read_id_folding(connection, model.id)
                keys = hash_ids(fold_ids(pl.Series(ids, dtype=pl.String), folding), seed).to_numpy()
                summaries.append(
                    ErasureSummary(
                        model.name,
                        *_erase_logged_rows(connection, model.id, keys),
                        inbox.erase_keys(connection, model.id, keys),
                        _erase_rejects(connection, model.id, ids),
                    )
                )
                bar.add_completed(1)
    return summaries


def _erase_logged_rows(connection: Connection, model_id: int, keys: Keys) -> tuple[int, int]:
    """Delete the rows of `keys`, and return the numbers of predictions and of labels."""
    row_counts, held_count = [0, 0], 0
    for shard_index, checkpoint in revoke_shards(connection, model_id).items():
        shard_keys = keys[get_shard_indexes(keys) == shard_index]
        for kind in (PREDICTIONS, LABELS) if shard_keys.size else ():
            editor = LogEditor(connection, model_id, shard_index, kind)
            found = editor.find_rows(KeySet(shard_keys))
            is_erased = np.isin(found.rows["key"], shard_keys)
            editor.move_rows(found, is_erased, found.is_logged, checkpoint.swept)
            row_counts[kind] += int(is_erased.sum())
            if kind == PREDICTIONS:
                is_held = found.is_logged & (found.rows["predicted"] != TOMBSTONE)
                held_count += int((is_erased & is_held).sum())
    writing.add_counts(connection, model_id, Counts(), Counter(held=-held_count))
    return row_counts[PREDICTIONS], row_counts[LABELS]


def _erase_rejects(connection: Connection, model_id: int, ids: Sequence[str]) -> int:
    stored = rejects.read_rejects(connection, model_id)
    is_erased = mask_rejects_with_ids([row.reject for row in stored], ids)
    rejects.delete_rejects(connection, list(compress(stored, is_erased)))
    return sum(is_erased)
