"""Keeps the `loads` rows of one replay, and marks each record with the id of its load."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import Connection

from monitor.domain.records import Batch, Reject
from monitor.ingest.spool import MIN_TIME
from monitor.join.origins import LOAD_COLUMN
from monitor.store import progress
from monitor.store.progress import LoadProgress


class LoadTracker:
    """A load gets its id only once every input is read, so records first carry an input index.

    `names` has the name of every input by fingerprint, `stored` the model's earlier loads, and
    `now` is the wall clock in epoch seconds.
    """

    def __init__(
        self, model_id: int, names: Mapping[str, str], stored: Mapping[str, LoadProgress], now: int
    ) -> None:
        self._model_id, self._names, self._stored, self._now = model_id, names, stored, now
        self._indexes = {fingerprint: index for index, fingerprint in enumerate(names)}
        self._reject_counts = dict.fromkeys(names, 0)
        self._load_ids = np.zeros(len(names), np.uint32)  # by input index
        self._pending_ids: list[int] = []

    def mark_input(self, batch: Batch, fingerprint: str) -> Batch:
        """Return `batch` with the index of its input on each record and reject."""
        index = self._indexes[fingerprint]
        self._reject_counts[fingerprint] += len(batch.rejects)
        column = pl.lit(index, pl.UInt32).alias(LOAD_COLUMN)
        return Batch(
            batch.predictions.with_columns(column),
            batch.labels.with_columns(column),
            [reject._replace(load=index) for reject in batch.rejects],
        )

    def begin_loads(self, connection: Connection, rejects: Iterable[Reject]) -> list[Reject]:
        """Insert the new loads, and return the marked `rejects` with their load ids."""
        for index, (fingerprint, name) in enumerate(self._names.items()):
            if stored := self._stored.get(fingerprint):
                load_id = stored.id
            else:
                reject_count = self._reject_counts[fingerprint]
                load_id = progress.begin_load(
                    connection, self._model_id, fingerprint, name, MIN_TIME, reject_count, self._now
                )
            self._load_ids[index] = load_id
            if not (stored and stored.done):
                self._pending_ids.append(load_id)
        return [reject._replace(load=int(self._load_ids[reject.load])) for reject in rejects]

    def assign_load_ids(self, batch: Batch) -> Batch:
        """Return a batch of marked records with load ids in place of the input indexes."""
        predictions, labels = (
            frame.with_columns(
                pl.Series(LOAD_COLUMN, self._load_ids[frame[LOAD_COLUMN].to_numpy()])
            )
            if LOAD_COLUMN in frame
            else frame
            for frame in (batch.predictions, batch.labels)
        )
        return replace(batch, predictions=predictions, labels=labels)

    def save_progress(self, connection: Connection, counted: int, done: bool = False) -> None:
        """Record that every record before `counted` (epoch seconds) is committed."""
        progress.save_loads(connection, self._pending_ids, counted, done, self._now)
