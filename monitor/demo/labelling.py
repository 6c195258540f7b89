"""The simulated label process: actions, label routes, and changes to the label feeds.

Times are in seconds after the simulation's `start`.
"""

from dataclasses import dataclass
from math import inf

from monitor.config.actions import UnlabelledPolicy
from monitor.util.times import DAY, HOUR, MINUTE


@dataclass(frozen=True)
class SimulatedAction:
    """One step of a score ladder. It applies from `min_score` up to the next action's."""

    name: str
    min_score: float
    flagged: bool
    unlabelled: UnlabelledPolicy = (
        "unknown"  # its policy; an "unobserved" item gets no label unless held out
    )


@dataclass(frozen=True)
class ReviewQueue:
    """A first-in, first-out queue with a constant service time."""

    capacity: float  # items a day, as a share of the simulation's `daily_volume`
    timeout_seconds: float = 3 * DAY  # an item that would wait longer is never reviewed


@dataclass(frozen=True)
class LabelRoute:
    """One process by which items get a label. An item may take several routes, or none."""

    delay: float  # the median, in seconds
    flagged: bool | None = None  # None for either
    positive: bool | None = None
    share: float = 1.0  # of the items that it applies to, at random
    spread: float = 0.8  # the standard deviation of the delay's logarithm
    daily_at: int | None = None  # labels wait for one file a day, at this time of day
    feed: str = "labels"
    action: str | None = None  # None for any
    weekdays_only: bool = False  # labels that are due on a weekend arrive on Monday
    queue: ReviewQueue | None = None  # the time in this queue is added to the delay
    is_capped: bool = True  # whether delays are capped just below the horizon


@dataclass(frozen=True)
class LabelProcess:
    """The label process: its routes, and what happens to unlabelled and flagged items."""

    routes: tuple[LabelRoute, ...]
    unlabelled_is_negative: bool = False
    # The share of blocked items that is let through, with inverse-probability weights. Blocked
    # items are those of the "unobserved" actions, or every flagged item if there are no actions.
    hold_out: float | None = None
    blocked_weight: float = 1.0  # logged with the blocked items, which never get a label
    errors_only: bool = False  # only misclassified items get a label
    actions: tuple[SimulatedAction, ...] = ()  # in ascending order of `min_score`; binary only
    logs_actions: bool = True  # if false, the logs and the config show only the predicted class


@dataclass(frozen=True)
class LabelOutage:
    """An interval in which labels are delayed or lost."""

    start: float
    end: float = inf
    feed: str | None = None  # None for every feed
    misses_only: bool = False
    share: float = 1.0
    catch_up: bool = True  # the labels arrive at `end`; otherwise they are lost


@dataclass(frozen=True)
class LabelDelayChange:
    """From `start` on, the delays of a feed are multiplied by `factor`."""

    start: float
    factor: float
    feed: str | None = None  # None for every feed
    includes_pending: bool = True  # also scales the remaining delay of earlier predictions


REGIMES = {
    "prompt": LabelProcess((LabelRoute(10 * MINUTE),)),
    "review": LabelProcess(
        (
            LabelRoute(3 * HOUR, flagged=True),
            LabelRoute(5 * DAY, flagged=False, positive=True),
            LabelRoute(inf, flagged=False, positive=False),
        )
    ),
    "daily_file": LabelProcess(
        (
            LabelRoute(30 * HOUR, flagged=True, positive=True, daily_at=6 * HOUR),
            LabelRoute(5 * DAY, flagged=False, positive=True, daily_at=6 * HOUR),
        ),
        unlabelled_is_negative=True,
    ),
    "audit": LabelProcess(
        (LabelRoute(3 * HOUR, flagged=True), LabelRoute(DAY, flagged=False, share=0.25))
    ),
    "blocked": LabelProcess(
        (LabelRoute(2 * DAY, flagged=True), LabelRoute(4 * DAY, flagged=False, positive=True)),
        unlabelled_is_negative=True,
        hold_out=0.2,
    ),
    "two_feeds": LabelProcess(
        (
            LabelRoute(3 * HOUR, flagged=True, feed="reviews"),
            LabelRoute(3 * DAY, flagged=False, positive=True, feed="chargebacks"),
        ),
        unlabelled_is_negative=True,
    ),
}
