"""The decision of a review and its opening sentences: the event, the evidence and the advice.

It starts from the model's state, and is never less severe than that.
"""

from typing import NamedTuple, get_args

from monitor.domain.alerts import Alert, AlertKind
from monitor.domain.states import Tone
from monitor.report.model_state import StateReason
from monitor.report.rate_text import describe_rates, find_degraded_rate
from monitor.report.review import Review
from monitor.report.threshold_advice import advise_threshold
from monitor.stats.intervals import SMALL_SAMPLE_SIZE
from monitor.stats.nowcast.estimate import NoEstimateReason
from monitor.stats.period_intervals import is_small_sample
from monitor.util import formatting

_ALERT_SENTENCES = {
    "model_degraded": "{model} has been worse than its baseline{where} since {when}",
    "label_gap": "Labels have been missing since {when}, so a quiet week proves nothing",
    "class_mix_shift": "The class mix has shifted since {when}, but the model is as good as it was",
    "shift_unconfirmed": "Something moved on {when}, and the labels are too few to say what",
    "volume_shift": "Traffic has changed since {when}, which moves the counts and not the rates",
}
_OTHER_ALERT_SENTENCE = "{title} on {when}"
_VERDICT_STATES = ("healthy", "learning", "too_little_data")
_TOO_LITTLE = "Too little to tell"


class Advice(NamedTuple):
    decision: str
    tone: Tone
    sentence: str  # without a full stop


class Conclusion(NamedTuple):
    decision: str
    tone: Tone
    sentences: list[str]  # the last is the advice
    other_conditions: list[StateReason]  # those of the state that the sentences do not cover


def build_conclusion(review: Review) -> Conclusion:
    """Return the review's conclusion. On the console, the decision is the state's title."""
    foremost, *others = review.state.conditions
    if review.is_withheld and not foremost.alert and foremost.name == "misconfigured":
        count = formatting.format_count(review.week.predictions)
        sentences = [
            "The counts contradict the config.",
            f"The rates and the cost of these {count} predictions are withheld.",
            "Change the setting that is named below before changing the model.",
        ]
        return Conclusion(foremost.title, review.state.tone, sentences, [foremost, *others])
    if not review.week.predictions and not foremost.advice and not (review.live and foremost.alert):
        conditions = [one for one in review.state.conditions if one.name not in _VERDICT_STATES]
        return _conclude_without_predictions(review, conditions)
    # A calendar week in which traffic stopped still has the rates of its earlier days.
    is_partial_week = foremost.name == "traffic_stopped" and not review.live
    is_rate_state = foremost.name in (*_VERDICT_STATES, "limit_exceeded") or (
        is_partial_week and review.week.predictions and not review.is_withheld
    )
    if not foremost.alert and not is_rate_state:
        advice_text = foremost.advice or "Change that setting before changing the model."
        return Conclusion(
            foremost.title, review.state.tone, [foremost.summary, advice_text], others
        )

    advice = _choose_advice(review, foremost)
    if foremost.alert:
        sentences = [f"{_describe_alert(review, foremost, foremost.alert)}.", foremost.summary]
    elif foremost.name in _VERDICT_STATES and (degraded_rate := find_degraded_rate(review)):
        title, reference_name, evidence = degraded_rate
        event = f"No alert is open, but {title} is clearly worse than {reference_name}."
        sentences = [event, f"{evidence}."]
    else:
        sentences = [_describe_quiet_week(review, foremost), f"{describe_rates(review)}."]
    is_titled_by_state = review.live and foremost.name != "healthy"
    return Conclusion(
        foremost.title if is_titled_by_state else advice.decision,
        max(advice.tone, review.state.tone, key=get_args(Tone).index),
        [*sentences, f"{advice.sentence}."],
        others,
    )


def _conclude_without_predictions(review: Review, conditions: list[StateReason]) -> Conclusion:
    if review.snapshot.extent:
        sentences = [
            f"There are no predictions in {formatting.format_span(review.start, review.end)}.",
            f"Those that are stored run from {formatting.format_span(*review.snapshot.extent)}.",
        ]
    else:
        sentences = [f"No prediction of {review.snapshot.model.name} has been counted yet."]
    sentences.append("If some were expected, `monitor check` tests the inputs.")
    tone: Tone = "info" if review.live else "warning"
    tone = max(tone, review.state.tone, key=get_args(Tone).index)
    return Conclusion("No predictions", tone, sentences, conditions)


def _describe_alert(review: Review, condition: StateReason, alert: Alert) -> str:
    is_one_version = alert.version and len(review.versions) > 1
    return _ALERT_SENTENCES.get(alert.kind, _OTHER_ALERT_SENTENCE).format(
        model=f"Version {alert.version}" if is_one_version else "The model",
        title=condition.title,
        where=f" in {alert.subject}" if alert.subject else "",
        when=formatting.format_day(alert.onset),
    )


def _describe_quiet_week(review: Review, condition: StateReason) -> str:
    """Return the first sentence of a week at whose end no alert was open."""
    if condition.name != "healthy":
        return condition.summary
    kinds = dict.fromkeys(one.kind for one in review.alerts if one.kind != "shift_unconfirmed")
    if kinds:
        return f"No alert is open at the end of the week; {' and '.join(kinds)} came and went."
    return "No alert was raised."


def _choose_advice(review: Review, condition: StateReason) -> Advice:
    """Return the advice of the first rule that applies. `condition` is the state's foremost."""
    name, week, alert = condition.name, review.week, condition.alert
    has_rates = bool(week.predictions) and not review.is_withheld
    threshold_advice, reason_to_stay = advise_threshold(review) if has_rates else (None, None)
    if alert and name == AlertKind.MODEL_DEGRADED:
        if alert.version and len(review.versions) > 1:
            sentence = f"Roll back {alert.version}, or do not promote it; see `monitor compare`"
            return Advice("Withdraw the version", "critical", sentence)
        interim_advice = f"; until then, {threshold_advice}" if threshold_advice else ""
        sentence = f"Look for a bad release or broken input, else retrain{interim_advice}"
        return Advice("Retrain", "critical", sentence)
    if name == AlertKind.LABEL_GAP:
        return Advice(
            "Restore the labels", "warning", "Restore the labels before changing the model"
        )
    if name == "limit_exceeded":
        sentence = threshold_advice or "the segments and the thresholds show what would lower it"
        return Advice(condition.title, "warning", formatting.capitalize_first(sentence))
    if not has_rates:
        return Advice("Look closer", "info", "The rates of this time are not known")
    if later_alert := _find_later_degradation(review):
        sentence = (
            f"A {later_alert.kind} alert fired on {formatting.format_day(later_alert.started_at)}, "
            f"with its onset on {formatting.format_day(later_alert.onset)}, so read that first"
        )
        return Advice("Look closer", "warning", sentence)
    if missing_evidence := _advise_on_missing_evidence(review, name):
        return missing_evidence
    if name == "traffic_stopped":
        return Advice(condition.title, "warning", condition.advice.removesuffix("."))
    if threshold_advice:
        sentence = f"There is no need to retrain, but {threshold_advice}"
        return Advice("Move the threshold", "warning", sentence)
    if name == "learning":
        return Advice("No verdict yet", "info", "Until there is a baseline, no alert can fire")
    if name == "too_little_data":
        clauses = ("Label more items to make a change visible", reason_to_stay)
        return Advice(_TOO_LITTLE, "info", "; ".join(filter(None, clauses)))
    if reason_to_stay:
        return Advice("Leave it", "good", f"Leave the model; {reason_to_stay}")
    return Advice("Leave it", "good", "Nothing here calls for retraining")


def _find_later_degradation(review: Review) -> Alert | None:
    """Return a critical alert with its onset in the week; for the latest week, any open one."""
    alerts = (
        alert
        for alert in review.later_alerts
        if alert.severity == "critical" and review.snapshot.includes_version(alert.version)
    )
    return next((alert for alert in alerts if review.is_latest or alert.onset < review.end), None)


def _advise_on_missing_evidence(review: Review, state_name: str) -> Advice | None:
    """Return the advice for a week that supports no decision about the model, or else None."""
    week = review.week
    if week.basis == "incomplete" and week.estimate.reason is NoEstimateReason.ONLY_POSITIVE_LABELS:
        sentence = "Waiting will not help, as no label says that an unflagged item was negative"
        return Advice("Say what silence means", "warning", sentence)
    if week.basis == "incomplete" or state_name == AlertKind.SHIFT_UNCONFIRMED:
        if week.settled or not week.unlabelled:
            sentence = "No more labels are due for this week, and it is no ground for a change"
            return Advice(_TOO_LITTLE, "info", sentence)
        return Advice("Wait for labels", "info", "Change nothing until more labels are in")
    if state_name in _VERDICT_STATES and find_degraded_rate(review):
        return Advice(
            "Look closer", "warning", "Read the mistakes and the segments before deciding"
        )
    rate, item_noun = ("recall", "positives") if week.model.is_binary else ("accuracy", "items")
    if is_small_sample(week, rate):
        sentence = (
            f"With fewer than {SMALL_SAMPLE_SIZE} labelled {item_noun}, "
            "this week alone is no ground for a change"
        )
        return Advice(_TOO_LITTLE, "info", sentence)
    return None
