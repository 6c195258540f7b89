"""The simulation config: a classifier, its traffic, its label process and scheduled changes.

Times are in seconds after the simulation's `start`. The last class is the positive one.
"""

import json
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from monitor.config import Model
from monitor.config.load import parse_config
from monitor.demo.labelling import (
    REGIMES,
    LabelDelayChange,
    LabelOutage,
    LabelProcess,
    SimulatedAction,
)
from monitor.util.times import DAY, HOUR, format_duration, parse_time


@dataclass(frozen=True)
class SimulatedVersion:
    """A model version. Of those running at a time, the last non-shadow one makes the decision."""

    name: str = ""
    recall: float = 0.7
    fpr: float = 0.009
    start: float = 0
    end: float = inf
    shadow: bool = False
    traffic_share: float = 1.0  # below 1 for a canary, which alone scores its share of the items


@dataclass(frozen=True)
class ScheduledChange:
    """A shift in traffic or error rates during [start, end). Overlapping changes combine."""

    start: float
    end: float = inf
    ramp: float = 0  # seconds until it reaches its full size
    volume: float = 1  # a factor
    prevalence: float = 1  # a factor
    fpr: float = 1  # a factor
    recall: float = 0  # added: -0.2 takes 70% to 50%
    evasion_share: float = 0  # the share of positives that score just as negatives do
    confusion: tuple[int, int, float] | None = None  # actual class, predicted class, share of it
    # Only the items with this field and value, or with all of these values by field.
    segment: tuple[str, str] | dict[str, str] | None = None
    version: str | None = None  # the classifier's rates change for this version only
    threshold: float | None = None  # replaces the decision threshold of 0.5; scores do not change
    moved_share: float = 0  # the share of all items that is reassigned to `segment`
    missed_amount: float = 1  # a factor on the amounts of the false negatives
    review_capacity: float = 1  # a factor on the capacity of every review queue

    @property
    def segment_values(self) -> dict[str, str]:
        """The values of `segment` by field; empty if the change applies to all items."""
        return dict([self.segment] if isinstance(self.segment, tuple) else self.segment or {})


@dataclass(frozen=True)
class Burst:
    """Extra, nearly identical items during [start, end), such as a card-testing attack."""

    start: float
    end: float
    size: float  # the expected item count, as a share of the simulation's `daily_volume`
    score: float = 0.98  # the median
    amount: float = 1.0
    positive: bool = True
    is_blocked: bool = True  # its flagged items get no label, except in a hold-out
    segment: dict[str, str] = field(default_factory=dict)  # values that all its items have


@dataclass(frozen=True)
class PositiveClusters:
    """Positives that come in groups with the same segments and similar scores, as in a ring."""

    share: float = 0.3  # of all positives, those that follow the first of a cluster
    mean_size: float = 8  # the mean number of such followers, which is geometric
    mean_offset_seconds: float = HOUR  # their mean time after the first


@dataclass(frozen=True)
class SimulationConfig:
    """The parameters of one simulation."""

    name: str = "fraud"
    seed: int = 0
    start: int = parse_time("2026-03-02")  # seconds since the epoch
    daily_volume: float = 10_000
    seasonality_scale: float = 1.0  # the strength of the daily and weekly cycle; 0 for even traffic
    daily_noise_scale: float = 1.0  # how much the true rates vary from day to day; 0 for not at all
    prevalence: float = 0.03
    other_classes: tuple[float, ...] = (1.0,)  # the relative sizes of all classes but the positive
    class_names: tuple[str, ...] = ()  # by default, the class indexes
    has_amounts: bool = True
    base_confusion_rate: float = 0.05  # how often such a class is predicted at random among them
    versions: tuple[SimulatedVersion, ...] = (SimulatedVersion(),)
    segments: dict[str, tuple[str, ...]] = field(default_factory=dict)  # most frequent value first
    labelling: LabelProcess = REGIMES["prompt"]
    delay_factor: float = 1.0  # multiplies every label delay
    horizon: int = 14 * DAY
    changes: tuple[ScheduledChange, ...] = ()
    outages: tuple[LabelOutage, ...] = ()
    delay_changes: tuple[LabelDelayChange, ...] = ()
    bursts: tuple[Burst, ...] = ()

    night_prevalence_ratio: float = 1.0  # the prevalence at 04:00 over that at 16:00
    daily_autocorrelation: float = 0.0  # the lag-1 autocorrelation of the daily noise
    weekly_growth: float = 0.0  # of the volume: 0.02 is 2% a week
    segment_effects: tuple[ScheduledChange, ...] = ()  # as `changes`, but part of the baseline
    # By field, the standard deviation of its values' random effects on log prevalence and log FPR.
    segment_effect_sd: dict[str, float] = field(default_factory=dict)
    # "skewed": on the logit scale, the classes differ in variance and have opposite skews.
    score_distribution: Literal["logistic", "skewed"] = "logistic"
    score_level_count: int | None = None  # scores are multiples of its inverse, as in a forest
    amount_tail_index: float | None = None  # of a Pareto factor on the lognormal amounts
    clusters: PositiveClusters | None = None
    # Each version is renamed this often, in seconds, and its error rates vary a little each time.
    retraining_interval: float | None = None

    @property
    def class_count(self) -> int:
        return len(self.other_classes) + 1

    @property
    def classes(self) -> list[str] | list[int]:
        """The classes as the logs and the config spell them."""
        return list(self.class_names) or list(range(self.class_count))

    @property
    def feeds(self) -> list[str]:
        return list(dict.fromkeys(route.feed for route in self.labelling.routes))

    @property
    def logged_actions(self) -> tuple[SimulatedAction, ...]:
        """The actions that the logs and the config name."""
        return self.labelling.actions if self.labelling.logs_actions else ()

    def build_config_text(self, settings: str = "") -> str:
        """Return the TOML config for this traffic; `settings` is appended to the model's table."""
        lines = [f"[models.{self.name}]", f'horizon = "{format_duration(self.horizon)}"']
        if self.class_names or self.class_count > 2:
            lines.append(f"classes = {json.dumps(self.classes)}")
        lines += self._build_policy_lines()
        if self.segments:
            lines.append(f"segments = {json.dumps(list(self.segments))}")
        lines += settings.splitlines()
        if self.feeds != ["labels"]:
            for feed in self.feeds:
                lines += ["", f"[[models.{self.name}.labels]]"]
                lines += [f'name = "{feed}"', f'topic = "{feed}"']
        return "\n".join(lines) + "\n"

    def build_model(self, settings: str = "") -> Model:
        """Return the parsed model of `build_config_text(settings)`."""
        return parse_config(self.build_config_text(settings)).select_model(None)

    def _build_policy_lines(self) -> list[str]:
        """Return the TOML lines that state what an unlabelled item is."""
        labelling = self.labelling
        if self.logged_actions:
            return ['predictions.action = "action"', *map(self._format_action, self.logged_actions)]
        if labelling.errors_only:
            return ['unlabelled = "correct"']
        lines = ['unlabelled = "negative"'] if labelling.unlabelled_is_negative else []
        if labelling.hold_out or any(route.queue for route in labelling.routes):
            lines.append('unlabelled_flagged = "unknown"')
        return lines

    def _format_action(self, action: SimulatedAction) -> str:
        """Return the TOML line that configures `action`."""
        settings = [f"predicted = {json.dumps(self.classes[action.flagged])}"]
        settings += [f"threshold = {action.min_score}"] * bool(action.min_score)
        settings.append(f'unlabelled = "{action.unlabelled}"')
        return f"actions.{action.name} = {{ {', '.join(settings)} }}"
