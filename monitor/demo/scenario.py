"""The eight-week scenarios of `monitor demo` and `monitor simulate`."""

from dataclasses import replace
from typing import NamedTuple

from monitor.demo.labelling import REGIMES, LabelProcess, LabelRoute, ReviewQueue
from monitor.demo.production import (
    CARD_ACTIONS,
    CARD_TRAFFIC,
    COUNTRIES,
    SPAM_ACTIONS,
    SPAM_TRAFFIC,
)
from monitor.demo.simulation import Burst, ScheduledChange, SimulatedVersion, SimulationConfig
from monitor.util.times import DAY, HOUR, MINUTE, WEEK

SURGE_START_SECONDS, DEGRADATION_START_SECONDS, DURATION_SECONDS = 4 * WEEK, 6 * WEEK, 8 * WEEK
REPLAY_SECONDS = DURATION_SECONDS + HOUR  # a week is complete only once the clock passes its end


class DemoScenario(NamedTuple):
    """Four steady weeks, two with more positives, and two with a degraded model."""

    simulation: SimulationConfig
    settings: str  # TOML, appended to the model's table
    classifier_name: str
    positive_name: str
    labelling_text: str
    surge_text: str
    degradation_text: str

    def build_config_text(self) -> str:
        """Return the TOML config that reads this scenario's logs."""
        return self.simulation.build_config_text(self.settings)


_FRAUD = DemoScenario(
    SimulationConfig(
        prevalence=0.01,
        versions=(SimulatedVersion("v1", recall=0.7, fpr=0.009),),
        segments={"country": COUNTRIES},
        labelling=REGIMES["review"],
        changes=(
            ScheduledChange(SURGE_START_SECONDS, prevalence=10),
            ScheduledChange(DEGRADATION_START_SECONDS, recall=-0.25, version="v1"),
        ),
    ),
    """
[models.fraud.cost]
currency = "USD"
fp = 5              # a needless review
fn = { share = 1 }  # the whole amount is lost

[models.fraud.limits]
losses = { max = 0.05 }  # of the unflagged items in a month
""",
    classifier_name="fraud detector",
    positive_name="fraud",
    labelling_text="Its flags are reviewed within hours. "
    "The fraud that it missed takes days to show.",
    surge_text="ten times the fraud",
    degradation_text="the fraud stays, and the model begins to miss more of it",
)

# Disputes take days here, not months, so that eight weeks include settled ones.
_MISSED_FRAUD = LabelRoute(2 * DAY, flagged=False, positive=True, spread=0.5)
_ATTACK_START_SECONDS = SURGE_START_SECONDS + 2 * DAY + 2 * HOUR
_CARD = DemoScenario(
    replace(
        CARD_TRAFFIC,
        name="card",
        class_names=("legitimate", "fraud"),
        horizon=14 * DAY,
        labelling=LabelProcess(
            (
                LabelRoute(20 * MINUTE, action="review", queue=ReviewQueue(0.015), feed="reviews"),
                replace(_MISSED_FRAUD, share=0.5, feed="fraud_warnings"),
                replace(
                    _MISSED_FRAUD,
                    delay=4 * DAY,
                    daily_at=6 * HOUR,
                    weekdays_only=True,
                    feed="disputes",
                ),
            ),
            actions=CARD_ACTIONS,
        ),
        bursts=(Burst(_ATTACK_START_SECONDS, _ATTACK_START_SECONDS + 6 * HOUR, size=0.15),),
        changes=(
            ScheduledChange(DEGRADATION_START_SECONDS, recall=-0.25, missed_amount=2, version="v1"),
        ),
    ),
    """
[models.card.cost]
currency = "USD"
fp = { fixed = 3, share = 0.1 }  # the review, and the margin on a sale that may be lost
fn = { fixed = 15, share = 1 }   # the dispute fee and the whole amount
""",
    classifier_name="card fraud model",
    positive_name="fraud",
    labelling_text="Reviews take hours and disputes days. A declined charge never gets a label.",
    surge_text="a card-testing attack is declined",
    degradation_text="the model begins to miss more fraud, with larger amounts",
)

_SPAM = DemoScenario(
    replace(
        SPAM_TRAFFIC,
        class_names=("ham", "spam"),
        has_amounts=False,
        labelling=replace(SPAM_TRAFFIC.labelling, actions=SPAM_ACTIONS),
        changes=(
            ScheduledChange(SURGE_START_SECONDS, prevalence=2),
            ScheduledChange(DEGRADATION_START_SECONDS, fpr=4, version="v1"),
        ),
    ),
    """reported_share = { fn = 0.4, fp = 0.25 }  # of the errors, as an audit would measure it

[models.spam.cost]
currency = "USD"
fp = 2     # a good message is not seen
fn = 0.05  # a user deletes a spam message
""",
    classifier_name="spam filter",
    positive_name="spam",
    labelling_text="Its only labels are users' reports of some of its errors.",
    surge_text="twice the spam",
    degradation_text="the spam stays, and the filter begins to flag more good mail",
)

_MAIL = DemoScenario(
    SimulationConfig(
        name="mail",
        class_names=("personal", "bulk", "phishing"),
        other_classes=(3, 1),
        has_amounts=False,
        versions=(SimulatedVersion("v1", recall=0.8, fpr=0.005),),
        segments={"country": COUNTRIES},
        labelling=REGIMES["audit"],
        changes=(
            ScheduledChange(SURGE_START_SECONDS, prevalence=3),
            ScheduledChange(DEGRADATION_START_SECONDS, confusion=(1, 0, 0.2), version="v1"),
        ),
    ),
    "",
    classifier_name="three-class mail classifier",
    positive_name="phishing",
    labelling_text="Its phishing flags are reviewed, and a quarter of the other mail is audited.",
    surge_text="three times the phishing",
    degradation_text="the model begins to classify bulk mail as personal",
)

SCENARIOS = {scenario.simulation.name: scenario for scenario in (_FRAUD, _CARD, _SPAM, _MAIL)}
DEMO_SCENARIO, CONFIG = _FRAUD.simulation, _FRAUD.build_config_text()  # of the default scenario


def add_challenger(simulation: SimulationConfig) -> SimulationConfig:
    """Return `simulation` with a shadow version from week three, which has a fifth fewer misses."""
    champion = simulation.versions[0]
    recall = 1 - 0.8 * (1 - champion.recall)
    challenger = replace(champion, name="v2", recall=recall, start=2 * WEEK, shadow=True)
    return replace(simulation, versions=(*simulation.versions, challenger))
