"""Takes a loaded file out of the counts, in one transaction."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from monitor.app.maintenance import count_pending_records, open_edit, revoke_shards
from monitor.app.rewinding import lock_evaluation, reset_evaluation, rewind_clock
from monitor.config import Config, Model
from monitor.domain.alerts import Alert
from monitor.domain.counts import Counts
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.index import KeySet, sort_unique
from monitor.join.retraction import ExpiredStateError, Retraction, compute_retraction
from monitor.join.rows import Keys, Records
from monitor.store import loads, progress, shards, writing
from monitor.store.chunks import LABELS, PREDICTIONS
from monitor.store.database import Database
from monitor.store.empty_rows import delete_empty_rows
from monitor.store.loads import Load
from monitor.store.log_editor import LogEditor
from monitor.store.membership import is_model_running
from monitor.store.reading import ModelReader
from monitor.store.shards import ShardCheckpoint
from monitor.util.errors import MonitorError
from monitor.util.progress import ProgressReporter

KEYS_PER_PASS = 500_000  # each pass scans one shard, and holds the rows of this many ids


class UnloadSummary(NamedTuple):
    """The effect of unloading. Times are epoch seconds."""

    load: Load
    restored_count: int  # records of other inputs that were dropped as repeats, and now count
    total_changes: dict[str, int]  # by name, as in `ModelReader.read_totals`
    rewound_clock: int | None  # the new event clock, if it went back
    deleted_alerts: list[Alert]  # fired after `rewound_clock`
    later_alerts: list[Alert]  # fired after the load began, and kept


def unload_file(
    database: Database,
    config: Config,
    load_id: int,
    *,
    is_dry_run: bool = False,
    show_progress: bool = False,
) -> UnloadSummary:
    """Make the counts those of a history without the load `load_id`, and forget the load.

    Raises MonitorError, with nothing changed, if that is no longer possible.
    """
    with database.read() as connection:
        model = _find_model(config, _find_load(connection, load_id))
    is_running = is_model_running(database, model.name)
    with open_edit(database, is_dry_run) as connection:
        model_id = ModelReader(connection, model).model_id
        lock_evaluation(connection, model_id)
        count_pending_records(connection, model, model_id)
        checkpoints = revoke_shards(connection, model_id)
        load = _find_load(connection, load_id)  # again, now that no replay can add to it
        totals_before = ModelReader(connection, model).read_totals()
        try:
            restored_count = _retract_load(
                connection, model, model_id, load, checkpoints, show_progress
            )
        except ExpiredStateError:
            raise _build_refusal(
                load, "predictions that it counted, labelled or repeated are past the retention"
            ) from None
        loads.delete_load(connection, load.id)
        topics = [model.predictions.topic, *(feed.topic for feed in model.feeds)]
        is_streamed = is_running or progress.has_streamed(connection, topics)
        alerts = ModelReader(connection, model).read_alerts()
        clock = None if is_streamed else rewind_clock(connection, model_id, load)
        reset_evaluation(connection, model, model_id)
        reader = ModelReader(connection, model)
        kept_alerts = {alert.identity: alert for alert in reader.read_alerts()}
        return UnloadSummary(
            load,
            restored_count,
            {name: total - totals_before[name] for name, total in reader.read_totals().items()},
            clock,
            [alert for alert in alerts if alert.identity not in kept_alerts],
            [a for a in kept_alerts.values() if a.started_at > (load.evaluated_until or 0)],
        )


def _find_load(connection: Connection, load_id: int) -> Load:
    for load in loads.list_loads(connection):
        if load.id == load_id:
            return load
    raise MonitorError(f"there is no load {load_id}; `monitor loads` lists them")


def _find_model(config: Config, load: Load) -> Model:
    if load.predictions is None:
        raise _build_refusal(load, "0.1.0 loaded it, and did not record which rows came from it")
    if load.model_name not in config.models:
        raise MonitorError(
            f"load {load.id} belongs to the model {load.model_name}, which the config does not name"
        )
    return config.models[load.model_name]


def _build_refusal(load: Load, reason: str) -> MonitorError:
    return MonitorError(
        f"cannot unload {load.name!r}: {reason}. Nothing was changed. To recount without it, "
        "replay the other files under a new model name"
    )


def _retract_load(
    connection: Connection,
    model: Model,
    model_id: int,
    load: Load,
    checkpoints: dict[int, ShardCheckpoint],
    show_progress: bool,
) -> int:
    """Remove the load's rows and counts. Return the number of repeats that count in their place."""
    prediction_count, label_count = load.predictions or 0, load.labels or 0
    late_count = load.late_predictions or 0
    editors = {
        index: [LogEditor(connection, model_id, index, kind) for kind in (PREDICTIONS, LABELS)]
        for index in checkpoints
    }
    found = {index: _find_load_keys(editors[index], load.id) for index in checkpoints}
    expected_count = prediction_count - late_count + label_count
    if missing_count := expected_count - sum(row_count for _, row_count in found.values()):
        raise _build_refusal(
            load,
            f"{missing_count:,} of its {expected_count:,} records are no longer in the join log, "
            "because they are past the retention or were erased",
        )
    fields = writing.read_segment_fields(connection, model_id)
    dictionary = writing.read_dictionary(connection, model, model_id, fields)
    counts, restored_count = Counts(), 0
    totals = Counter(
        predictions=-prediction_count,
        labels=-label_count,
        rejects=-(load.rejects or 0) - late_count,
    )
    key_count = sum(len(keys) for keys, _ in found.values())
    with ProgressReporter("unloading", key_count, "ids", is_enabled=show_progress) as reporter:
        for index, checkpoint in checkpoints.items():
            for start in range(0, len(found[index][0]), KEYS_PER_PASS):
                keys = found[index][0][start : start + KEYS_PER_PASS]
                retraction, count = _retract_keys(
                    editors[index], keys, load.id, checkpoint, dictionary
                )
                counts = Counts.concat([counts, retraction.counts]).aggregate()
                totals.update(retraction.totals)
                restored_count += count
                reporter.add_completed(len(keys))
            shards.save_checkpoint(connection, model_id, index, checkpoint)
    writing.add_counts(connection, model_id, counts, totals)
    delete_empty_rows(connection, model_id, counts)
    return restored_count


def _find_load_keys(editors: list[LogEditor], load_id: int) -> tuple[Keys, int]:
    """Return the distinct keys of the load's rows in one shard, and its number of records there."""
    keys, record_count = [np.zeros(0, np.uint64)], 0
    for kind, editor in enumerate(editors):
        for rows in editor.iter_load_rows(load_id):
            keys.append(rows["key"].copy())
            record_count += len(rows) - (int(rows["reread"].sum()) if kind == LABELS else 0)
    return sort_unique(np.concatenate(keys)), record_count


def _retract_keys(
    editors: list[LogEditor],
    keys: Keys,
    load_id: int,
    checkpoint: ShardCheckpoint,
    dictionary: DictionaryEncoder,
) -> tuple[Retraction, int]:
    """Edit one shard's rows of `keys`, and update `checkpoint`. Also return the restored count."""
    key_set = KeySet(keys)
    predictions, labels = found = [editor.find_rows(key_set) for editor in editors]
    is_removed = (predictions.origins["load"] == load_id, labels.origins["load"] == load_id)
    retraction = compute_retraction(
        Records(predictions.rows, labels.rows),
        (predictions.is_logged, labels.is_logged),
        is_removed,
        dictionary,
    )
    restored_count = 0
    for kind, editor in enumerate(editors):
        editor.move_rows(
            found[kind], is_removed[kind], retraction.is_logged[kind], checkpoint.swept
        )
        restored_count += int((retraction.is_logged[kind] & ~found[kind].is_logged).sum())
    checkpoint.swept += 1  # the moved rows are counted, so their chunks need no sweep
    checkpoint.lead = max(checkpoint.lead, retraction.max_lead_seconds)
    return retraction, restored_count
