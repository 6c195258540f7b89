"""Runs simulated traffic through the real join and the alert evaluator."""

from dataclasses import dataclass
from functools import cached_property

from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.domain.alerts import Alert
from monitor.domain.counts import Counts
from monitor.join import count_history
from monitor.stats.nowcast.history import CountHistory
from monitor.util.times import DAY, HOUR
from monitor.verdict.evaluator import AlertEvaluator

ONSET = 17 * DAY + 9 * HOUR


def build_simulation(**settings) -> SimulationConfig:
    """Return a simulation whose labels arrive within days, so that two weeks settle a baseline."""
    defaults = {"daily_volume": 3_000, "prevalence": 0.08, "horizon": 5 * DAY, "delay_factor": 0.3}
    return SimulationConfig(**defaults | settings)


@dataclass
class SimulationRun:
    """A simulation of `days`, with an evaluator and the alerts that it has produced."""

    simulation: SimulationConfig
    days: float
    settings: str = ""

    def __post_init__(self) -> None:
        self.model = self.simulation.build_model(self.settings)
        self.batch, self.truth = TrafficGenerator(self.simulation).generate_until(
            int(self.days * DAY)
        )
        self.now = self.simulation.start
        self.stored: dict[tuple, Alert] = {}
        self.restart(self.counts, None)

    @cached_property
    def counts(self) -> Counts:
        return count_history(self.model, self.batch)

    def restart(self, counts: Counts, evaluator_state: str | None) -> None:
        """Replace the evaluator with one built from `counts` and a serialised state."""
        self.history = CountHistory(self.model)
        self.history.add(counts)
        self.evaluator = AlertEvaluator(self.model, self.history, evaluator_state, self.alerts)

    def evaluate_until(
        self, offset_seconds: float | None = None, step_seconds: int = HOUR
    ) -> "SimulationRun":
        """Evaluate every `step_seconds` up to `offset_seconds` from the start; by default, to the
        end.
        """
        end = self.simulation.start + (
            self.days * DAY if offset_seconds is None else offset_seconds
        )
        times = range(self.now + step_seconds, int(end) + 1, step_seconds)
        self.evaluator.evaluate_hours([time // HOUR for time in times])
        self.now = times[-1] if times else self.now
        self.store_changes()
        return self

    def evaluate_open_hour(self, seconds: int) -> None:
        self.evaluator.evaluate_open_hour(self.evaluator.read_open_hour(self.now + seconds))
        self.store_changes()

    def accept_alerts(self) -> None:
        self.evaluator.alerts.accept(self.now)
        self.store_changes()

    def store_changes(self) -> None:
        self.stored |= {alert.identity: alert for alert in self.evaluator.drain_changes()}

    @property
    def alerts(self) -> list[Alert]:
        return list(self.stored.values())

    @property
    def final_alerts(self) -> list[Alert]:
        """Every alert, except a `shift_unconfirmed` that a diagnosis superseded."""
        return [
            alert
            for alert in self.alerts
            if alert.kind != "shift_unconfirmed" or not self._is_superseded(alert)
        ]

    def _is_superseded(self, unconfirmed: Alert) -> bool:
        return any(
            alert.kind != "shift_unconfirmed" and alert.started_at == unconfirmed.ended_at
            for alert in self.alerts
        )

    @property
    def kinds(self) -> list[str]:
        return [alert.kind for alert in self.final_alerts]

    def get_hours_after_onset(self, time: int) -> float:
        return (time - self.simulation.start - ONSET) / HOUR
