"""The settings of one model: `[models.NAME]`."""

import math
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from monitor.config.actions import (
    MAX_ACTIONS,
    NO_ACTION,
    Action,
    ActionName,
    ReportedShare,
    Stratum,
    UnlabelledPolicy,
    build_ladder,
)
from monitor.config.base import Duration, Section
from monitor.config.cost import Cost
from monitor.config.inputs import LabelFeed, PredictionInput
from monitor.config.limits import LimitName, MonthlyLimit
from monitor.config.verdict import VerdictSettings
from monitor.util.times import DAY, HOUR, MINUTE

MAX_CLASSES = 30
MAX_SEGMENT_FIELDS = 8
MAX_RETENTION = 3_650 * DAY


def format_class_name(value: str | int | bool) -> str:
    """Return the text form of a configured class; booleans are "true" and "false"."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Model(Section, frozen=True, kw_only=True):
    """The validated settings of one model. Durations are in seconds."""

    name: str = "default"  # the NAME of its table
    classes: tuple[str | int | bool, ...] = (0, 1)
    positive: str | int | bool | None = None
    threshold: float = 0.5
    thresholds: dict[str, float] = {}  # by version
    window: Duration = Duration(HOUR)
    horizon: Duration = Duration(90 * DAY)
    retention: Duration | None = None
    unlabelled: UnlabelledPolicy = "unknown"
    unlabelled_flagged: UnlabelledPolicy | None = None
    reported_share: ReportedShare = ReportedShare()
    actions: dict[ActionName, Action] = {}
    segments: tuple[str, ...] = ()
    numeric_segments: tuple[str, ...] = ()  # those of `segments` that hold numbers
    max_segment_values: Annotated[int, Meta(ge=1, le=1_000)] = 50
    predictions: PredictionInput = PredictionInput()
    labels: LabelFeed | tuple[LabelFeed, ...] = LabelFeed()
    verdict: VerdictSettings = VerdictSettings()
    cost: Cost | None = None
    limits: dict[LimitName, MonthlyLimit] = {}

    def __post_init__(self) -> None:
        spellings = {name.strip().casefold() for name in self.class_names}
        if not 2 <= len(spellings) == len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"`classes` must contain 2 to {MAX_CLASSES} different names")
        if self.positive is not None and format_class_name(self.positive) not in self.class_names:
            raise ValueError(f"`positive` must be one of `classes`: {', '.join(self.class_names)}")
        if not all(map(math.isfinite, [self.threshold, *self.thresholds.values()])):
            raise ValueError("`threshold` and `thresholds` must be finite numbers")
        if "version" in self.segments:
            raise ValueError("`segments` must not include `version`: counts are always split by it")
        if self.window < MINUTE or HOUR % self.window:
            raise ValueError('`window` must divide an hour and be "1m" or more')
        if not 0 < self.horizon <= self.retention_seconds <= MAX_RETENTION:
            raise ValueError(
                "`horizon` must be above 0, and `retention` from `horizon` to 10 years"
            )
        self._validate_actions()
        policies = {stratum.policy for stratum in self.strata}
        if not self.is_binary and "negative" in policies:
            raise ValueError('`unlabelled = "negative"` needs exactly two `classes`')
        if self.reported_share != ReportedShare() and "correct" not in policies:
            raise ValueError('`reported_share` needs `unlabelled = "correct"`')
        if (baseline_matrix := self.verdict.baseline_matrix) and len(baseline_matrix) != len(
            self.classes
        ):
            raise ValueError("`verdict.baseline_matrix` needs a row for each of `classes`")
        if not len(set(self.segments)) == len(self.segments) <= MAX_SEGMENT_FIELDS:
            raise ValueError(f"`segments` takes up to {MAX_SEGMENT_FIELDS} different fields")
        if unknown_fields := set(self.numeric_segments) - set(self.segments):
            raise ValueError(f"`numeric_segments`: {min(unknown_fields)!r} is not in `segments`")

    def _validate_actions(self) -> None:
        """Raise ValueError unless `actions` gives each prediction one action and one class."""
        priced = {*self.cost.boundary_prices, *self.cost.limits.max_per_day} if self.cost else set()
        if unknown_actions := priced - set(self.actions):
            raise ValueError(f"`cost`: {min(unknown_actions)!r} is not in `actions`")
        if not self.actions:
            if self.predictions.action:
                raise ValueError("`predictions.action` needs `actions`, with an entry for each")
            return
        if not len({name.casefold() for name in self.actions}) == len(self.actions) <= MAX_ACTIONS:
            raise ValueError(f"`actions` takes up to {MAX_ACTIONS} different names")
        for name, action in self.actions.items():
            if format_class_name(action.predicted) not in self.class_names:
                classes = ", ".join(self.class_names)
                raise ValueError(f"`actions.{name}.predicted` must be one of `classes`: {classes}")
        if not self.ladder and not self.predictions.action:
            raise ValueError(
                "`actions` needs `predictions.action`, the field that holds the action, or a "
                "`threshold` for every action but the one for the lowest scores"
            )
        if self.ladder and not self.is_binary:
            raise ValueError("`actions` with a `threshold` need exactly two `classes`")
        if self.predictions.prediction:
            raise ValueError("`actions` give the predicted class: remove `predictions.prediction`")

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(format_class_name, self.classes))

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @cached_property
    def positive_index(self) -> int:
        """The index of the positive class in `classes`; the last one by default."""
        if self.positive is None:
            return len(self.classes) - 1
        return self.class_names.index(format_class_name(self.positive))

    @property
    def negative_index(self) -> int:
        """The index of the negative class. Valid only for a binary model."""
        return 1 - self.positive_index

    @cached_property
    def policies(self) -> tuple[UnlabelledPolicy, ...]:
        """The policy for unlabelled items that have no action, by predicted class index."""
        return tuple(stratum.policy for stratum in self.strata[: len(self.classes)])

    @cached_property
    def strata(self) -> tuple[Stratum, ...]:
        """One stratum with NO_ACTION for each class, in order, and then one for each action.

        Where all the actions of a class have one policy, its NO_ACTION stratum has it too.
        """
        action_strata = []
        for name, action in self.actions.items():
            predicted = self.class_names.index(format_class_name(action.predicted))
            action_strata.append(self._build_stratum(name, predicted, action.unlabelled))
        class_strata = []
        for predicted in range(len(self.classes)):
            policies = {one.policy for one in action_strata if one.predicted == predicted}
            shared_policy = policies.pop() if len(policies) == 1 else None
            class_strata.append(self._build_stratum(NO_ACTION, predicted, shared_policy))
        return (*class_strata, *action_strata)

    def _build_stratum(
        self, action: str, predicted: int, policy: UnlabelledPolicy | None
    ) -> Stratum:
        """Return a stratum with `policy`, or for None with the model's policy for its class."""
        is_flagged = predicted == self.positive_index
        policy = policy or (self.unlabelled_flagged if is_flagged else None) or self.unlabelled
        share = self._get_reported_share(predicted) if policy == "correct" else None
        return Stratum(action, predicted, policy, share or 1.0)

    def _get_reported_share(self, predicted: int) -> float | None:
        is_flagged = predicted == self.positive_index
        return self.reported_share.fp if is_flagged else self.reported_share.fn

    @property
    def is_as_reported(self) -> bool:
        """Whether some errors count only if reported: "correct" with no `reported_share`."""
        return any(
            stratum.policy == "correct" and self._get_reported_share(stratum.predicted) is None
            for stratum in self.strata
        )

    @cached_property
    def ladder(self) -> tuple[str, ...]:
        """The action names by ascending score threshold; empty if they have no thresholds."""
        return build_ladder(self.actions)

    @property
    def text_segments(self) -> tuple[str, ...]:
        """The segment fields that are not numeric. Only these have count rows."""
        return tuple(field for field in self.segments if field not in self.numeric_segments)

    @property
    def retention_seconds(self) -> int:
        """The retention of join state, in seconds."""
        return self.horizon * 3 // 2 if self.retention is None else self.retention

    @property
    def feeds(self) -> tuple[LabelFeed, ...]:
        return self.labels if isinstance(self.labels, tuple) else (self.labels,)
