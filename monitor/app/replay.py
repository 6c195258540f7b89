"""Loads files through the same engine as `run`, in order of event time."""

import secrets
import time
from collections import deque
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import polars as pl
from sqlalchemy import Connection

from monitor.app.load_tracker import LoadTracker
from monitor.app.loader import BatchLoader
from monitor.config import Config, Model
from monitor.domain.records import Batch, Reject
from monitor.ingest.spool import MAX_TIME, MIN_TIME, Spool
from monitor.store import evaluations, progress, rejects, shards
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError
from monitor.util.progress import ProgressReporter
from monitor.util.times import DAY, MICROS_PER_SECOND

RECOUNT_ADVICE = (
    "A prediction that is counted is never replaced. To recount, `monitor unload` its file or use "
    "a new model name; to reprocess only the rejects, use `monitor rejects --retry`"
)


class ReplayInput(Protocol):
    """A finite input that can be read again from its start, such as a file."""

    @property
    def name(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def has_labels(self) -> bool: ...
    def read_batches(self) -> Iterator[tuple[Batch, int]]:
        """Yield each decoded batch with the number of input bytes that it consumed."""


@dataclass
class ReplaySummary:
    """What a replay has read. Times are epoch seconds."""

    prediction_count: int = 0
    label_count: int = 0
    reject_count: int = 0
    oldest_time: int = MAX_TIME  # the time of the first prediction
    newest_rejects: deque[Reject] = field(default_factory=lambda: deque(maxlen=rejects.MAX_STORED))
    skipped_inputs: list[str] = field(default_factory=list)  # inputs that had been counted before


def replay_inputs(
    database: Database,
    model: Model,
    inputs: Sequence[ReplayInput],
    *,
    is_backfill: bool = True,
    memory_mb: float = Config().memory_mb,
    show_progress: bool = False,
) -> ReplaySummary:
    """Load `inputs`, skipping those already loaded and resuming those that were interrupted.

    Every input is read before any is counted, so an invalid one leaves the counts unchanged. In a
    backfill, labels are aged by their own times. Otherwise they count as arriving at the current
    event clock.
    """
    now, summary = int(time.time()), ReplaySummary()
    loader = BatchLoader(database, model, memory_mb, now)
    with database.read() as connection:
        loads = progress.read_loads(connection, loader.model_id)
        expired_hours = shards.read_expired_hours(connection, loader.model_id, MIN_TIME)
        evaluated_until = evaluations.read_evaluated_until(connection, loader.model_id)
        reader = ModelReader(connection, model, loader.model_id)
        clock, newest_prediction = reader.timeline.now, reader.read_newest_prediction_time()
    inputs_by_fingerprint = {
        _resolve_fingerprint(replay_input, loads): replay_input for replay_input in inputs
    }
    pending_inputs = {
        fingerprint: replay_input
        for fingerprint, replay_input in inputs_by_fingerprint.items()
        if not (fingerprint in loads and loads[fingerprint].done)
    }
    summary.skipped_inputs = [
        replay_input.name
        for fingerprint, replay_input in inputs_by_fingerprint.items()
        if fingerprint not in pending_inputs
    ]
    # Once predictions have expired, rereading them cannot be distinguished from new records.
    loaded_content_hashes = (
        {fingerprint.partition("-")[0] for fingerprint in loads} if expired_hours else set()
    )
    create_progress_bar = partial(ProgressReporter, is_enabled=show_progress)
    names = {key: replay_input.name for key, replay_input in inputs_by_fingerprint.items()}
    tracker = LoadTracker(loader.model_id, names, loads, now)

    with closing(Spool(model)) as spool:
        with create_progress_bar(
            "reading",
            total=sum(replay_input.size for replay_input in pending_inputs.values()),
            unit="bytes",
        ) as progress_bar:
            for fingerprint, replay_input in pending_inputs.items():
                for unmarked_batch, byte_count in replay_input.read_batches():
                    batch = tracker.mark_input(unmarked_batch, fingerprint)
                    if (
                        batch.predictions.height
                        and fingerprint not in loads
                        and fingerprint.partition("-")[0] in loaded_content_hashes
                    ):
                        raise MonitorError(
                            f"{replay_input.name} was counted with other settings. {RECOUNT_ADVICE}"
                        )
                    spool.add_batch(
                        batch, loads[fingerprint].counted if fingerprint in loads else MIN_TIME
                    )
                    _update_summary(summary, batch, with_rejects=fingerprint not in loads)
                    progress_bar.add_completed(byte_count)
        # Reread loaded labels: they may have expired while they waited for these predictions.
        for fingerprint, replay_input in inputs_by_fingerprint.items():
            if (
                summary.prediction_count
                and replay_input.has_labels
                and fingerprint not in pending_inputs
            ):
                for batch, _ in replay_input.read_batches():
                    reread = Batch(
                        batch.predictions.clear(), batch.labels.with_columns(reread=True)
                    )
                    spool.add_batch(tracker.mark_input(reread, fingerprint))

        watermarks = spool.compute_watermarks(now)

        def begin_load(connection: Connection) -> None:
            newest_rejects = tracker.begin_loads(connection, summary.newest_rejects)
            loader.engine.record_rejects(
                connection, model.name, newest_rejects, summary.reject_count, now
            )
            tracker.save_progress(connection, MIN_TIME)

        def write_batch(batch: Batch, complete_until: int, connection: Connection) -> None:
            backfill_end = (watermarks.records.time or clock or now) if is_backfill else None
            batch = tracker.assign_load_ids(batch)
            batch = batch if is_backfill else fill_label_times(batch, clock)
            loader.engine.ingest_batch(
                connection, model.name, batch, now, backfill_end, complete_until
            )
            tracker.save_progress(connection, complete_until)

        # Only a backfill with an empty predictions file is evidence that traffic has stopped.
        if watermarks.predictions.time or not is_backfill:
            loader.set_predictions_end(max(watermarks.predictions.time, newest_prediction))
        loader.commit_batch(begin_load, MIN_TIME)
        # A label gap must be detected before the predictions whose labels it delays expire.
        span_seconds = max(model.retention_seconds - model.horizon, DAY)
        with create_progress_bar("counting", spool.row_count, "records") as progress_bar:
            for batch, complete_until in spool.read_batches(span_seconds):
                loader.commit_batch(partial(write_batch, batch, complete_until), complete_until)
                progress_bar.add_completed(len(batch))
    loader.finish_load()
    # Predictions loaded without labels are retained until more predictions are loaded.
    if summary.prediction_count:
        # After an interruption, `evaluated_until` is within these predictions' times.
        loader.expire_join_state(
            None if summary.label_count else min(evaluated_until, summary.oldest_time),
            list(pending_inputs),
        )
    with loader.engine.transaction() as connection:
        tracker.save_progress(connection, MAX_TIME, done=True)
    return summary


def _resolve_fingerprint(replay_input: ReplayInput, loaded_fingerprints: Container[str]) -> str:
    """Return the input's fingerprint, without its "/PARTITION" suffix if it was loaded that way.

    A file that was counted without the version in its path would count again under that version.
    """
    unpartitioned = replay_input.fingerprint.partition("/")[0]
    return unpartitioned if unpartitioned in loaded_fingerprints else replay_input.fingerprint


def fill_label_times(batch: Batch, clock: int) -> Batch:
    """Return `batch` with missing label times set to `clock` (epoch seconds), unless it is 0."""
    if not clock:
        return batch
    return replace(
        batch, labels=batch.labels.with_columns(pl.col("ts").fill_null(clock * MICROS_PER_SECOND))
    )


def _update_summary(summary: ReplaySummary, batch: Batch, with_rejects: bool) -> None:
    summary.prediction_count += batch.predictions.height
    summary.label_count += batch.labels.height
    if isinstance(oldest := batch.predictions["ts"].min(), int):
        summary.oldest_time = min(summary.oldest_time, oldest // MICROS_PER_SECOND)
    if with_rejects:
        summary.reject_count += len(batch.rejects)
        summary.newest_rejects += map(rejects.truncate_reject, batch.rejects[-rejects.MAX_STORED :])


@dataclass(frozen=True)
class _MemoryInput:
    batch: Batch
    name: str = "memory"
    size: int = 0
    has_labels: bool = True
    fingerprint: str = field(default_factory=secrets.token_hex)

    def read_batches(self) -> Iterator[tuple[Batch, int]]:
        yield self.batch, 0


def replay_batch(database: Database, model: Model, batch: Batch) -> ReplaySummary:
    """Load one in-memory batch as a backfill."""
    return replay_inputs(database, model, [_MemoryInput(batch)])
