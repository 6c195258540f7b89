"""The incidents of `benchmarks.drills`: causes, alone and in pairs, applied to baseline regimes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import expit, logit

from monitor.demo.production import COUNTRIES, PRODUCTION_REGIMES
from monitor.demo.traffic import (
    REGIMES,
    Burst,
    LabelDelayChange,
    LabelOutage,
    ScheduledChange,
    SimulatedVersion,
    SimulationConfig,
)
from monitor.util.times import DAY, HOUR

MIX, DEGRADED, GAP, VOLUME = "class_mix_shift", "model_degraded", "label_gap", "volume_shift"
THRESHOLD, SEGMENT_MIX, DELAY = "threshold_change", "segment_mix_shift", "label_delay_shift"

BASELINES = {
    name: SimulationConfig(
        labelling=labelling, versions=(SimulatedVersion("v1"),), segments={"country": COUNTRIES}
    )
    for name, labelling in REGIMES.items()
} | PRODUCTION_REGIMES

# Takes a simulation and the onset, in seconds after its start. Returns None if not applicable.
Transform = Callable[[SimulationConfig, int], SimulationConfig | None]


@dataclass(frozen=True)
class Scenario:
    """An incident, with the alert kinds that are right for it."""

    transforms: tuple[Transform, ...] = ()
    expected_kinds: frozenset[str] = frozenset()  # each of them must fire
    allowed_kinds: frozenset[str] = frozenset()  # true side effects, which may fire
    days_after_onset: int = 28
    is_subtle: bool = False  # no diagnosis also passes, as the change may be too small to show

    def __add__(self, other: "Scenario") -> "Scenario":
        """Return both incidents at once. With a degradation, only that has to be named."""
        kinds = self.expected_kinds | other.expected_kinds
        return Scenario(
            self.transforms + other.transforms,
            frozenset([DEGRADED]) if DEGRADED in kinds else kinds,
            kinds | self.allowed_kinds | other.allowed_kinds,
            max(self.days_after_onset, other.days_after_onset),
        )

    def build_simulation(self, baseline: SimulationConfig, onset: int) -> SimulationConfig | None:
        """Return `baseline` with this incident at `onset`, or None if it cannot occur there."""
        simulation: SimulationConfig | None = baseline
        for transform in self.transforms:
            simulation = simulation and transform(simulation, onset)
        return simulation


def make_scenario(
    transform: Transform, expected: str | None, *allowed: str, **options: Any
) -> Scenario:
    return Scenario(
        (transform,), frozenset([expected] if expected else []), frozenset(allowed), **options
    )


def scale_odds(rate: float, factor: float) -> float:
    odds = factor * rate / (1 - rate)
    return odds / (1 + odds)


def shift_recall(recall: float, points: float) -> float:
    """Return `recall` after the change in log odds that moves a recall of 70% by `points`."""
    return float(expit(logit(recall) + logit(0.7 + points / 100) - logit(0.7)))


def change_rates(odds: float = 1, recall_points: float = 0, **fields: Any) -> Transform:
    """Multiply the odds of a positive by `odds`, shift recall, and set other change `fields`."""

    def transform(simulation: SimulationConfig, onset: int) -> SimulationConfig | None:
        if not dict(fields.get("segment", {})).keys() <= simulation.segments.keys():
            return None
        recall = simulation.versions[0].recall
        change = ScheduledChange(
            onset,
            prevalence=scale_odds(simulation.prevalence, odds) / simulation.prevalence,
            recall=shift_recall(recall, recall_points) - recall,
            **fields,
        )
        return replace(simulation, changes=(*simulation.changes, change))

    return transform


def add_version(recall_points: float = 0, fpr: float = 1, **fields: Any) -> Transform:
    """Start a second version. It replaces the first, unless it is a shadow or a canary."""

    def transform(simulation: SimulationConfig, onset: int) -> SimulationConfig:
        (first,) = simulation.versions
        recall = shift_recall(first.recall, recall_points)
        second = SimulatedVersion("v2", recall, first.fpr * fpr, start=onset, **fields)
        return replace(
            simulation, versions=(first if fields else replace(first, end=onset), second)
        )

    return transform


def add_outage(days: float = float("inf"), **fields: Any) -> Transform:
    return lambda simulation, onset: replace(
        simulation, outages=(LabelOutage(onset, onset + days * DAY, **fields),)
    )


def scale_delays(factor: float, **fields: Any) -> Transform:
    return lambda simulation, onset: replace(
        simulation, delay_changes=(LabelDelayChange(onset, factor, **fields),)
    )


def add_burst(multiple: float, hours: float) -> Transform:
    """Add blocked positives from one country: `multiple` times those of a usual day."""

    def transform(simulation: SimulationConfig, onset: int) -> SimulationConfig:
        size = multiple * simulation.prevalence
        burst = Burst(onset, onset + hours * HOUR, size, segment={"country": "GB"})
        return replace(simulation, bursts=(burst,))

    return transform


def require_queue(simulation: SimulationConfig, onset: int) -> SimulationConfig | None:
    return simulation if any(route.queue for route in simulation.labelling.routes) else None


def require_segment_effects(simulation: SimulationConfig, onset: int) -> SimulationConfig | None:
    return simulation if simulation.segment_effects else None


def add_third_class(simulation: SimulationConfig, onset: int) -> SimulationConfig | None:
    labelling = simulation.labelling
    is_binary_only = labelling.unlabelled_is_negative or labelling.actions
    return None if is_binary_only else replace(simulation, other_classes=(3, 1))


def move_traffic(share: float) -> Scenario:
    transform = change_rates(moved_share=share, segment={"country": "BR"})
    return Scenario((require_segment_effects,)) + make_scenario(transform, SEGMENT_MIX, MIX)


SCENARIOS = {
    "steady": Scenario(),
    "mix x1.5": make_scenario(change_rates(1.5), MIX, is_subtle=True),
    "mix x2": make_scenario(change_rates(2), MIX),
    "mix x3": make_scenario(change_rates(3), MIX),
    "mix x10": make_scenario(change_rates(10), MIX),
    "mix /3": make_scenario(change_rates(1 / 3), MIX),
    "mix x3 over 2 weeks": make_scenario(change_rates(3, ramp=14 * DAY), MIX, days_after_onset=42),
    "recall -10": make_scenario(change_rates(recall_points=-10), DEGRADED, is_subtle=True),
    "recall -20": make_scenario(change_rates(recall_points=-20), DEGRADED),
    "recall -50": make_scenario(change_rates(recall_points=-50), DEGRADED),
    "recall -20 over 5 months": make_scenario(
        change_rates(recall_points=-20, ramp=150 * DAY), DEGRADED, days_after_onset=150
    ),
    "FPR x1.4": make_scenario(change_rates(fpr=1.4), DEGRADED, is_subtle=True),
    "FPR x2": make_scenario(change_rates(fpr=2), DEGRADED),
    "FPR x20": make_scenario(change_rates(fpr=20), DEGRADED),
    "fraud that scores as legitimate": make_scenario(
        change_rates(1.5, evasion_share=1 / 3), DEGRADED, MIX
    ),
    "missed amounts x4": make_scenario(change_rates(missed_amount=4), DEGRADED),
    "one country's FPR x5": make_scenario(change_rates(fpr=5, segment={"country": "GB"}), DEGRADED),
    "one country's recall -50": make_scenario(
        change_rates(recall_points=-50, segment={"country": "GB"}), DEGRADED
    ),
    "one merchant's FPR x20": make_scenario(
        change_rates(fpr=20, segment={"country": "US", "merchant": "m0001"}), DEGRADED
    ),
    "better recall": make_scenario(change_rates(recall_points=17), None),
    "better recall and FPR": make_scenario(change_rates(recall_points=15, fpr=0.5), None),
    "traffic x3": make_scenario(change_rates(volume=3), VOLUME),
    "traffic /3": make_scenario(change_rates(volume=1 / 3), VOLUME),
    "threshold lowered": make_scenario(change_rates(threshold=0.3), THRESHOLD),
    "threshold raised": make_scenario(change_rates(threshold=0.74), THRESHOLD),
    "segment shift 20%": move_traffic(0.2),
    "segment shift 50%": move_traffic(0.5),
    "labels faster": make_scenario(scale_delays(0.5), DELAY),
    "labels slower": make_scenario(scale_delays(1.7), DELAY),
    "new labels faster": make_scenario(scale_delays(0.5, includes_pending=False), DELAY),
    "reviewers halved": Scenario((require_queue,))
    + make_scenario(change_rates(review_capacity=0.5), None, DELAY, GAP),
    "blocked burst": make_scenario(add_burst(10, 6), None, MIX, VOLUME, SEGMENT_MIX),
    "labels 3 days late": make_scenario(add_outage(3), GAP),
    "labels lost for 3 days": make_scenario(add_outage(3, catch_up=False), GAP),
    "80% of labels lost": make_scenario(add_outage(share=0.8, catch_up=False), GAP),
    "misses no longer reported": make_scenario(add_outage(misses_only=True), GAP),
    "new version, as good": make_scenario(add_version(), None),
    "new version, worse": make_scenario(add_version(-20), DEGRADED),
    "shadow, as good": make_scenario(add_version(shadow=True), None),
    "shadow, worse recall": make_scenario(add_version(-20, shadow=True), DEGRADED),
    "shadow, worse FPR": make_scenario(add_version(fpr=2.5, shadow=True), DEGRADED),
    "canary, as good": make_scenario(add_version(traffic_share=0.25), None),
    "canary, worse recall": make_scenario(add_version(-35, traffic_share=0.25), DEGRADED),
    "canary, worse FPR": make_scenario(add_version(fpr=3, traffic_share=0.25), DEGRADED),
    "3 classes, mix x2": Scenario((add_third_class,)) + make_scenario(change_rates(2), MIX),
    "3 classes, one pair confused": Scenario((add_third_class,))
    + make_scenario(change_rates(confusion=(1, 0, 0.1)), DEGRADED),
}
SCENARIOS |= {
    f"{first} + {second}": SCENARIOS[first] + SCENARIOS[second]
    for first, second in [
        ("mix x3", "traffic x3"),
        ("mix x3", "threshold raised"),
        ("mix x3", "labels slower"),
        ("mix x3", "FPR x2"),
        ("mix x3", "recall -20"),
        ("mix /3", "FPR x2"),
        ("threshold lowered", "recall -20"),
        ("threshold raised", "FPR x2"),
        ("segment shift 20%", "recall -20"),
        ("segment shift 20%", "FPR x2"),
        ("labels slower", "recall -20"),
        ("labels faster", "FPR x2"),
        ("blocked burst", "recall -20"),
        ("labels 3 days late", "FPR x2"),
    ]
}
# The scenarios of the summary table, and of `--core`.
CORE_SCENARIOS = (
    "steady",
    "mix x3",
    "recall -20",
    "FPR x2",
    "threshold lowered",
    "segment shift 20%",
    "labels faster",
    "blocked burst",
)
