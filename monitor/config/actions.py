"""The actions of a model, `[models.NAME.actions]`, and the policies for unlabelled items."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from monitor.config.base import Section

MAX_ACTIONS = 16
NO_ACTION = ""  # of a model without `actions`, and of predictions counted before they were added

UnlabelledPolicy = Literal["unknown", "negative", "correct", "unobserved"]
ActionName = Annotated[str, Meta(pattern=r"^\w([\w .-]{0,62}\w)?$")]


class Action(Section, frozen=True, kw_only=True):
    """One action that is taken on a prediction, such as approve, review or decline."""

    predicted: str | int | bool  # the class that the action treats the item as
    unlabelled: UnlabelledPolicy | None = None  # None: the model's policy for that class
    threshold: float | None = None  # in a ladder, the lowest score that gets this action
    thresholds: dict[str, float] = {}  # by version

    def __post_init__(self) -> None:
        if self.thresholds and self.threshold is None:
            raise ValueError("`thresholds` needs `threshold`, for the other versions")
        if not all(map(math.isfinite, [self.threshold or 0, *self.thresholds.values()])):
            raise ValueError("`threshold` and `thresholds` must be finite numbers")

    def get_threshold(self, version: str | None = None) -> float:
        """Return the lowest score of this action for `version`; -inf without a `threshold`."""
        default = -math.inf if self.threshold is None else self.threshold
        return default if version is None else self.thresholds.get(version, default)


class ReportedShare(Section, frozen=True, kw_only=True):
    """The share of errors that get a label under the policy "correct". None is not known."""

    fn: Annotated[float, Meta(gt=0, le=1)] | None = None  # among items not predicted positive
    fp: Annotated[float, Meta(gt=0, le=1)] | None = None  # among items predicted positive


class Stratum(NamedTuple):
    """The predictions that share an action and a predicted class, and so a policy."""

    action: str
    predicted: int  # index into the model's classes
    policy: UnlabelledPolicy
    reported_share: float = 1.0  # of the stratum's errors; 1 unless configured under "correct"


def build_ladder(actions: Mapping[str, Action]) -> tuple[str, ...]:
    """Return the action names by ascending threshold; empty if no action has a threshold.

    Raises ValueError unless the thresholds give each score one action, in one order of actions.
    """
    lowest_count = sum(action.threshold is None for action in actions.values())
    if lowest_count == len(actions):
        return ()
    if lowest_count != 1:
        raise ValueError(
            "`actions`: give a `threshold` to every action but the one for the lowest scores"
        )
    ladder = tuple(sorted(actions, key=lambda name: actions[name].get_threshold()))
    versions = {version for action in actions.values() for version in action.thresholds}
    for version in [None, *sorted(versions)]:
        thresholds = [actions[name].get_threshold(version) for name in ladder]
        if thresholds != sorted(set(thresholds)):
            scope = "" if version is None else f" for version {version!r}"
            raise ValueError(
                f"`actions`: the thresholds{scope} must rise strictly from {' to '.join(ladder)}"
            )
    return ladder
