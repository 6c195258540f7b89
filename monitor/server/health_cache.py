"""Caches the stored inputs of each model's state, which /metrics and the console then share."""

import logging
import time
from typing import NamedTuple

from monitor.config import Model
from monitor.query.snapshot import CountsSnapshot
from monitor.report.model_state import StateReason
from monitor.report.state_reader import read_count_conditions
from monitor.store.database import Database
from monitor.store.input_health import InputHealth, read_input_health
from monitor.store.reading import ModelReader
from monitor.util.errors import UnavailableError

log = logging.getLogger(__name__)

# An entry is kept for this multiple of the CPU time that it took to read, times the model count.
# So reading takes at most about 1% of a core for each of the two parts.
LIFETIME_FACTOR = 100
_RETRY_SECONDS = 60


class ModelHealth(NamedTuple):
    inputs: InputHealth = InputHealth()
    count_conditions: tuple[StateReason, ...] = ()


class _Entry(NamedTuple):
    health: ModelHealth = ModelHealth()
    inputs_expire_at: float = 0  # monotonic seconds
    conditions_expire_at: float = 0


class HealthCache:
    """Thread-safe: entries are immutable, and a race only repeats a read."""

    def __init__(self, database: Database, model_count: int) -> None:
        self._database, self._model_count = database, model_count
        self._entries: dict[str, _Entry] = {}

    def get_health(self, model: Model) -> ModelHealth:
        """Return the model's health, and read what has expired. Raises `UnavailableError`."""
        entry, now = self._entries.get(model.name, _Entry()), time.monotonic()
        if now < entry.inputs_expire_at:
            return entry.health
        (_, count_conditions), _, conditions_expire_at = entry
        with self._database.read() as connection:
            reader, started_at = ModelReader(connection, model), time.thread_time()
            inputs = read_input_health(reader, int(time.time()))
            inputs_expire_at = self._compute_expiry(started_at)
            if now >= conditions_expire_at:
                started_at = time.thread_time()
                count_conditions = tuple(read_count_conditions(CountsSnapshot(reader)))
                conditions_expire_at = self._compute_expiry(started_at)
        health = ModelHealth(inputs, count_conditions)
        self._entries[model.name] = _Entry(health, inputs_expire_at, conditions_expire_at)
        return health

    def get_last_health(self, model: Model, may_read: bool) -> ModelHealth:
        """Like `get_health`, but never raise. Unless `may_read`, return the previous value.

        After a failure the result has a condition that says so, lest the model look healthy.
        """
        entry = self._entries.get(model.name, _Entry())
        try:
            return self.get_health(model) if may_read else entry.health
        except Exception as error:  # a bug in one model's statistics must not stop ingest
            summary = (
                f"Checking the inputs raised {type(error).__name__}, so their state is unknown."
            )
            failure = StateReason("evaluation_failed", summary, "The monitor's log has the cause.")
            health = ModelHealth(entry.health.inputs, (failure,))
            is_outage = isinstance(error, UnavailableError)
            log.warning(
                "cannot check the inputs of %s: %s", model.name, error, exc_info=not is_outage
            )
            if not is_outage:
                self._entries[model.name] = _Entry(health, time.monotonic() + _RETRY_SECONDS)
            return health

    def _compute_expiry(self, started_at: float) -> float:
        """Return the monotonic expiry of a value whose read began at that thread CPU time."""
        cpu_seconds = time.thread_time() - started_at
        return time.monotonic() + LIFETIME_FACTOR * self._model_count * cpu_seconds
