"""Derives a model's state from its alerts, the pipeline's health and the freshness of its input.

The console, the review, `monitor baseline` and /metrics all show the result of `derive_state`.
Times are epoch seconds.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

from monitor.domain.alerts import Alert
from monitor.domain.states import STATE_KINDS, Tone
from monitor.store.input_health import FeedMatches, InputHealth
from monitor.util.formatting import format_age, format_count, format_datetime
from monitor.util.times import DAY, HOUR, WEEK
from monitor.verdict.status import Status

MAX_EVALUATION_LAG_SECONDS = 2 * HOUR
_MIN_SILENCE_SECONDS = 2 * HOUR  # without predictions, before traffic counts as stopped
_PAUSE_FACTOR = 2  # times the usual pause, for a model that is idle at night or shipped in batches
_MAX_STOP_SECONDS = WEEK  # without any record; after this the data is stale instead
_MIN_REJECT_COUNT, _MIN_REJECT_SHARE = 10, 0.01  # as in the rule ManyRejects
_MIN_LABEL_COUNT = 20  # below this, labels without a prediction may be chance
_MAX_MATCHED_SHARE = 0.01  # low, because a shared topic has the labels of other models too


class PipelineHealth(NamedTuple):
    """What a running worker knows about one model, and the database does not."""

    not_ready_reason: str | None = None  # the body of a failing /readyz
    is_catching_up: bool | None = None  # None on a follower, which does not evaluate
    evaluation_error: str | None = None  # the class of the exception


class StateReason(NamedTuple):
    """One reason for a state. `summary` and `advice` are whole sentences."""

    name: str  # a key of STATE_KINDS
    summary: str
    advice: str = ""
    alert: Alert | None = None

    @property
    def title(self) -> str:
        return STATE_KINDS[self.name].title

    @property
    def tone(self) -> Tone:
        return STATE_KINDS[self.name].tone


class ModelState(NamedTuple):
    conditions: list[StateReason]  # never empty; in descending order of precedence

    @property
    def foremost(self) -> StateReason:
        return self.conditions[0]

    @property
    def tone(self) -> Tone:
        """The most severe tone of any condition. "good" only if the one condition is `healthy`."""
        return max((condition.tone for condition in self.conditions), key=get_args(Tone).index)

    @property
    def urgency(self) -> tuple[int, int]:
        """A sort key that is greater for a state that needs attention sooner."""
        return get_args(Tone).index(self.tone), -list(STATE_KINDS).index(self.foremost.name)

    def to_json(self) -> dict[str, Any]:
        conditions = [
            {"state": name, "summary": summary, "advice": advice or None}
            | {"alert_id": alert and alert.id}
            for name, summary, advice, alert in self.conditions
        ]
        return {
            "state": self.foremost.name,
            "severity": self.tone,
            "summary": self.foremost.summary,
            "conditions": conditions,
        }


def derive_state(
    status: Status | None,
    open_alerts: Sequence[Alert],
    inputs: InputHealth,
    count_conditions: Sequence[StateReason],
    now: float,
    pipeline: PipelineHealth | None = None,
) -> ModelState:
    """Return the state at the wall-clock time `now`.

    `count_conditions` are the result of `read_count_conditions`. `pipeline` is None outside
    `monitor run`, and `status` after a failed evaluation. The state is `healthy` only if no other
    condition holds.
    """
    conditions = [
        *_find_pipeline_conditions(pipeline or PipelineHealth(), inputs),
        *(StateReason(alert.kind, alert.summary, alert=alert) for alert in open_alerts),
        *_find_reject_conditions(inputs, now),
        *(condition for feed in inputs.feeds if (condition := _check_matches(feed))),
        *_find_freshness_conditions(inputs, now, is_running=pipeline is not None),
        *count_conditions,
    ]
    if status and status.state in ("learning", "too_little_data"):
        conditions.append(StateReason(status.state, status.words))
    precedence = list(STATE_KINDS)
    conditions.sort(
        key=lambda one: (precedence.index(one.name), bool(one.alert and one.alert.subject))
    )
    return ModelState(conditions or [StateReason("healthy", "No change from the baseline.")])


def _find_pipeline_conditions(
    pipeline: PipelineHealth, inputs: InputHealth
) -> Iterator[StateReason]:
    if pipeline.evaluation_error:
        yield StateReason(
            "evaluation_failed",
            f"The evaluation raised {pipeline.evaluation_error}, so there is no verdict.",
            "The monitor's log has the cause.",
        )
    if pipeline.not_ready_reason:
        yield StateReason(
            "not_reading",
            f"The monitor is not reading its inputs: {pipeline.not_ready_reason.rstrip('.')}.",
            "Restore that; the monitor retries by itself. Until then no alert can fire.",
        )
    elif pipeline.is_catching_up:
        yield StateReason(
            "catching_up",
            "The monitor is consuming a backlog, so its verdict is outdated.",
            "Alerts are suppressed until it has caught up.",
        )
    elif (
        pipeline.is_catching_up is None
        and inputs.newest_prediction_time
        and inputs.unevaluated_seconds > MAX_EVALUATION_LAG_SECONDS
    ):
        yield StateReason(
            "catching_up",
            "The newest records have not been evaluated, so the verdict is outdated.",
            "If this lasts, read the log of `monitor run`, or repeat `monitor replay`.",
        )


def _find_reject_conditions(inputs: InputHealth, now: float) -> Iterator[StateReason]:
    """Compare the last hour's rejects with the usual hour, and all rejects with all records."""

    def is_excessive(reject_count: int, accepted_count: float) -> bool:
        limit = max(_MIN_REJECT_COUNT, _MIN_REJECT_SHARE * (reject_count + accepted_count))
        return reject_count >= limit

    silence_seconds = now - inputs.newest_time
    daily_count = inputs.daily_prediction_count
    daily_count += sum(feed.last_day.label_count for feed in inputs.feeds)
    if inputs.reject_count and not inputs.record_count:
        summary = f"Every record was rejected: {format_count(inputs.reject_count)} so far."
    elif silence_seconds < _MAX_STOP_SECONDS and is_excessive(
        inputs.recent_reject_count, daily_count * HOUR / DAY if silence_seconds < HOUR else 0
    ):
        count = format_count(inputs.recent_reject_count)
        summary = f"{count} records were rejected in the last hour, and are not counted."
    elif is_excessive(inputs.reject_count, inputs.record_count):
        total = format_count(inputs.reject_count + inputs.record_count)
        summary = (
            f"{format_count(inputs.reject_count)} of {total} records were rejected, "
            "and are not counted."
        )
    else:
        return
    yield StateReason(
        "records_rejected",
        summary,
        "`monitor rejects` gives the reasons; the usual one is a renamed field or class.",
    )


def _check_matches(feed: FeedMatches) -> StateReason | None:
    """Return a condition if almost no label matches, or under half the usual share did last day."""
    total, last_day = feed.total, feed.last_day
    usual_share = (total.matched_count - last_day.matched_count) / max(
        total.label_count - last_day.label_count, 1
    )
    for (label_count, matched_count), max_share, period in (
        (total, _MAX_MATCHED_SHARE, "recent"),
        (last_day, usual_share / 2, "last day's"),
    ):
        if label_count >= _MIN_LABEL_COUNT and matched_count < max_share * label_count:
            return StateReason(
                "labels_unmatched",
                f"Of the {period} {format_count(label_count)} labels in the feed {feed.feed}, "
                f"{format_count(matched_count) if matched_count else 'none'} matched a prediction.",
                "Run `monitor check`, and compare the ids of both sides: field, prefix and case. "
                "Labels of items scored before the monitor started are harmless.",
            )
    return None


def _find_freshness_conditions(
    inputs: InputHealth, now: float, is_running: bool
) -> Iterator[StateReason]:
    if not inputs.newest_prediction_time:
        return
    max_silence_seconds = max(_MIN_SILENCE_SECONDS, _PAUSE_FACTOR * inputs.usual_pause_seconds)
    # A running worker would have read any later prediction, so its silence lasts until `now`.
    is_live = is_running and now - inputs.newest_time < _MAX_STOP_SECONDS
    silence_seconds = (now if is_live else inputs.newest_time) - inputs.newest_prediction_time
    if silence_seconds > max_silence_seconds:
        yield StateReason(
            "traffic_stopped",
            f"No prediction was counted in the {format_age(silence_seconds)} after "
            f"{format_datetime(inputs.newest_prediction_time, year=True)} UTC.",
            "Check that the model is serving, then its producer, the topic and `monitor rejects`.",
        )
    if not is_live and now - inputs.newest_time > max_silence_seconds:
        yield StateReason(
            "stale",
            f"The newest record is from {format_datetime(inputs.newest_time, year=True)} UTC, "
            f"{format_age(now - inputs.newest_time)} ago, so nothing is known about the present.",
            "If newer records exist, `monitor check` tests the inputs.",
        )
