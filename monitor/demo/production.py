"""Baseline simulations with the conditions of production traffic, one for each way of labelling."""

from dataclasses import replace

from monitor.demo.labelling import LabelProcess, LabelRoute, ReviewQueue, SimulatedAction
from monitor.demo.simulation import (
    PositiveClusters,
    ScheduledChange,
    SimulatedVersion,
    SimulationConfig,
)
from monitor.util.times import DAY, HOUR, MINUTE, WEEK

COUNTRIES = ("US", "GB", "DE", "BR", "IN")
MERCHANTS = tuple(f"m{number:04}" for number in range(2_000))

CARD_ACTIONS = (
    SimulatedAction("approve", 0.0, flagged=False, unlabelled="negative"),
    SimulatedAction("review", 0.5, flagged=True),
    SimulatedAction("decline", 0.9, flagged=True, unlabelled="unobserved"),
)
SPAM_ACTIONS = (
    SimulatedAction("inbox", 0.0, flagged=False, unlabelled="correct"),
    SimulatedAction("quarantine", 0.5, flagged=True, unlabelled="correct"),
    SimulatedAction("reject", 0.999, flagged=True, unlabelled="unobserved"),
)

_CHARGEBACKS = LabelRoute(
    12 * DAY,
    positive=True,
    spread=0.55,
    daily_at=6 * HOUR,
    weekdays_only=True,
    is_capped=False,
    feed="chargebacks",
)
_MISSED_CHARGEBACKS = replace(_CHARGEBACKS, flagged=False)


def _build_review_route(capacity: float, action: str | None = None) -> LabelRoute:
    """Return the route of flagged items through a queue; `capacity` is a share of the volume."""
    return LabelRoute(
        20 * MINUTE, flagged=True, action=action, queue=ReviewQueue(capacity), feed="reviews"
    )


# Each queue's capacity is about 1.5 times its initial load.
_REVIEWS = LabelProcess(
    (_build_review_route(0.025), _MISSED_CHARGEBACKS), unlabelled_is_negative=True
)
_DECLINES = LabelProcess(
    (_build_review_route(0.013, "review"), _MISSED_CHARGEBACKS),
    unlabelled_is_negative=True,
    actions=CARD_ACTIONS,
)

CARD_TRAFFIC = SimulationConfig(
    prevalence=0.013,
    versions=(SimulatedVersion("v1", recall=0.7, fpr=0.006),),
    labelling=_REVIEWS,
    horizon=45 * DAY,
    segments={"country": COUNTRIES},
    segment_effects=(
        ScheduledChange(0, prevalence=2.5, fpr=3, recall=-0.15, segment=("country", "BR")),
        ScheduledChange(0, prevalence=0.6, fpr=0.5, recall=0.08, segment=("country", "DE")),
    ),
    night_prevalence_ratio=3,
    daily_noise_scale=1.5,
    daily_autocorrelation=0.6,
    weekly_growth=0.01,
    score_distribution="skewed",
    amount_tail_index=2.5,
    clusters=PositiveClusters(share=0.2, mean_size=5),
)

SPAM_TRAFFIC = replace(
    CARD_TRAFFIC,
    name="spam",
    prevalence=0.25,
    versions=(SimulatedVersion("v1", recall=0.93, fpr=0.008),),
    labelling=LabelProcess(
        (
            LabelRoute(3 * HOUR, flagged=False, share=0.4, spread=1.2, feed="reports"),
            LabelRoute(DAY, flagged=True, share=0.25, spread=1.0, feed="reports"),
        ),
        errors_only=True,
    ),
    horizon=14 * DAY,
    segment_effects=(
        ScheduledChange(0, prevalence=1.4, fpr=3, recall=-0.07, segment=("country", "BR")),
    ),
    night_prevalence_ratio=1.8,
    clusters=PositiveClusters(share=0.3, mean_size=12),
)

PRODUCTION_REGIMES = {
    "queue": CARD_TRAFFIC,
    "chargebacks": replace(
        CARD_TRAFFIC, labelling=LabelProcess((_CHARGEBACKS,), unlabelled_is_negative=True)
    ),
    "declines": replace(CARD_TRAFFIC, labelling=_DECLINES),
    "unlogged_declines": replace(CARD_TRAFFIC, labelling=replace(_DECLINES, logs_actions=False)),
    "hold_out": replace(
        CARD_TRAFFIC,
        labelling=replace(
            _DECLINES,
            routes=(*_DECLINES.routes, LabelRoute(2 * DAY, action="decline", feed="reviews")),
            hold_out=0.1,
        ),
    ),
    "sampled": replace(
        CARD_TRAFFIC,
        labelling=LabelProcess(
            (
                _REVIEWS.routes[0],
                LabelRoute(2 * DAY, flagged=False, share=0.2, weekdays_only=True, feed="audits"),
            )
        ),
        horizon=14 * DAY,
        score_level_count=50,
    ),
    "reports": SPAM_TRAFFIC,
    "retrained": replace(CARD_TRAFFIC, retraining_interval=WEEK),
    "rare": replace(
        CARD_TRAFFIC,
        daily_volume=40_000,
        prevalence=0.001,
        versions=(SimulatedVersion("v1", recall=0.7, fpr=0.001),),
        labelling=replace(_REVIEWS, routes=(_build_review_route(0.003), _MISSED_CHARGEBACKS)),
    ),
    "merchants": replace(
        CARD_TRAFFIC,
        segments={"country": COUNTRIES, "merchant": MERCHANTS},
        segment_effect_sd={"merchant": 0.5},
    ),
}
