"""Every metric and label. The reference in docs/metrics.md is generated from this file."""

from dataclasses import dataclass
from typing import Literal

from monitor.domain.states import STATE_KINDS

# Label values that come from records are capped, so the config alone bounds the number of series.
MAX_VERSIONS = 3
MAX_ALERTS = 10
MAX_ANNOTATIONS = 10
MAX_PARTITIONS = 256
MAX_NAME = 100  # characters
MAX_TEXT = 2_000  # characters

ALL_VERSIONS = "all"
BOUNDS = ("low", "high")
# The value of `confusion_verdict` for each verdict, in ascending order of urgency.
VERDICTS = {name: kind.metric_code for name, kind in reversed(STATE_KINDS.items())}

CLASS_RATES = {
    "precision": "Precision",
    "recall": "Recall",
    "fpr": "False-positive rate",
    "specificity": "Specificity",
    "f1": "F1",
    "prevalence": "Share of the items that are in the class",
}
INTERVAL_RATES = ("precision", "recall", "fpr", "prevalence", "false_negatives")
AMOUNT_RATES = {
    "amount_recall": "Share of the positives' amount that was flagged",
    "amount_precision": "Share of the flagged amount that was positive",
    "loss_bps": "Missed positives' amount per 10,000 of the unflagged amount",
}
ALERT_RATES = ("recall", "fpr", "prevalence")
BASELINE_RATES = ("precision", "recall", "fpr", "prevalence", "flag_rate", "misses")

LABELS = {
    "model": "The name in `[models.NAME]`.",
    "version": f"`{ALL_VERSIONS}` for the whole model, and its {MAX_VERSIONS} latest versions.",
    "span": "One of `serve.spans`, as written there.",
    "ending": "`now`, or `settled` for the span that ends at the newest settled window.",
    "actual": "The class that the label gives.",
    "predicted": "The class that the model gave.",
    "class": "The positive class. With more than two classes, each one against the rest.",
    "figure": f"`{'`, `'.join([*INTERVAL_RATES, *AMOUNT_RATES])}`.",
    "action": "One of the model's `actions`; empty for predictions counted before they were added.",
    "rate": f"`{'`, `'.join(BASELINE_RATES)}` (FN per prediction).",
    "bound": "`low` or `high`.",
    "method": "`bounds` or `holdout`.",
    "currency": "As in `[models.NAME.cost]`.",
    "limit": "The name in `[models.NAME.limits]`.",
    "feed": "The name of a label feed.",
    "kind": "The kind of alert.",
    "subject": "The segment or feed that an alert is confined to, if any.",
    "summary": "The rate that changed, its old and new values, and the onset.",
    "explanation": "The attribution of the change, and the recommended action.",
    "text": "An annotation, with its time in UTC.",
    "edge": "`start`, or `end` for the end of a period.",
    "topic": "A Kafka topic.",
    "partition": "A partition of that topic.",
    "webhook": "Its `url_env` or `url_file`, never its URL.",
}


@dataclass(frozen=True, eq=False)
class Metric:
    """The name, label names and help text of one metric."""

    name: str
    labels: tuple[str, ...]
    help: str
    max_series: int | None = (
        None  # the maximum number of series, if not the product of cardinalities
    )

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        """The Prometheus type. A count that a correction can decrease is a gauge."""
        return "counter" if self.name.endswith("_total") else "gauge"


MetricSample = tuple[
    Metric, tuple[str, ...], float | None
]  # label values; a value of None is omitted

CATALOGUE: list[Metric] = []


def _register_metric(
    name: str, labels: str, help_text: str, max_series: int | None = None
) -> Metric:
    """Add `confusion_{name}` to CATALOGUE and return it. `labels` is space-separated."""
    CATALOGUE.append(Metric(f"confusion_{name}", tuple(labels.split()), help_text, max_series))
    return CATALOGUE[-1]


def sanitize_label_value(text: str, max_length: int = MAX_NAME) -> str:
    """Return `text` as one printable line of at most `max_length` characters."""
    line = "".join(
        character if character.isprintable() else " " for character in text[: max_length + 1]
    )
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


_SPAN_LABELS = "model version span ending"
_ESTIMATED_BASIS = "once every label has arrived: an estimate until then"
_OBSERVED_BASIS = "from the labels so far. Not final, and biased while labels are missing"


def _register_rate_metrics(suffix: str, basis: str) -> dict[str, Metric]:
    """Register each rate, the false negatives and accuracy. Return them by name without suffix."""
    class_statistics = CLASS_RATES | {"false_negatives": "False negatives"}
    return {
        name: _register_metric(name + suffix, f"{_SPAN_LABELS} class", f"{display_name} {basis}.")
        for name, display_name in class_statistics.items()
    } | {"accuracy": _register_metric(f"accuracy{suffix}", _SPAN_LABELS, f"Accuracy {basis}.")}


PREDICTIONS = _register_metric("predictions", _SPAN_LABELS, "Predictions made, by weight.")
UNLABELLED = _register_metric(
    "unlabelled_predictions", _SPAN_LABELS, "Predictions that have no label."
)
FLAG_RATE = _register_metric(
    "flag_rate",
    f"{_SPAN_LABELS} class",
    "Share of the items predicted to be in the class; always exact.",
)
COMPLETENESS = _register_metric(
    "label_completeness_ratio",
    _SPAN_LABELS,
    "Share of the expected labels that have arrived, in the least complete cell.",
)
CELL = _register_metric(
    "cell", f"{_SPAN_LABELS} actual predicted", f"A cell of the matrix {_ESTIMATED_BASIS}."
)
CELL_SO_FAR = _register_metric(
    "cell_so_far",
    f"{_SPAN_LABELS} actual predicted",
    "A cell of the matrix, counted exactly from the labels so far.",
)
FIGURES = _register_rate_metrics("", _ESTIMATED_BASIS)
FIGURES_SO_FAR = _register_rate_metrics("_so_far", _OBSERVED_BASIS)
INTERVAL = _register_metric(
    "interval", f"{_SPAN_LABELS} class figure bound", "A bound of an estimate's 95% interval."
)
INTERVALS_CHECKED = _register_metric(
    "intervals_checked",
    "model",
    "Past 95% intervals of cell counts, in the backtest window, whose labels have since arrived.",
)
INTERVALS_HELD = _register_metric(
    "intervals_held", "model", "Of the checked intervals, those that contained the final count."
)
COST = _register_metric(
    "cost", f"{_SPAN_LABELS} currency", f"Cost of the decisions {_ESTIMATED_BASIS}."
)
COST_INTERVAL = _register_metric(
    "cost_interval", f"{_SPAN_LABELS} currency bound", "A bound of the cost's 95% interval."
)
AMOUNT_FIGURES = {
    name: _register_metric(name, _SPAN_LABELS, f"{description} {_ESTIMATED_BASIS}.")
    for name, description in AMOUNT_RATES.items()
}
UNOBSERVED = _register_metric(
    "unobserved_predictions",
    f"{_SPAN_LABELS} method",
    "Predictions whose outcome is never seen, by the method that estimates it.",
)
AS_REPORTED = _register_metric(
    "rates_as_reported", "model", "1 if an error that is not reported counts as correct."
)
_ACTION_LABELS = "model span ending action"
ACTION_PREDICTIONS = _register_metric(
    "action_predictions", _ACTION_LABELS, "Predictions that got the action, by weight."
)
ACTION_AMOUNT = _register_metric("action_amount", _ACTION_LABELS, "Their amount.")
ACTION_POSITIVES = _register_metric(
    "action_positives", _ACTION_LABELS, f"The positives among them {_ESTIMATED_BASIS}."
)
COST_SO_FAR = _register_metric(
    "cost_so_far", f"{_SPAN_LABELS} currency", f"Cost of the decisions {_OBSERVED_BASIS}."
)

LIMIT_MAX = _register_metric("limit_max_ratio", "model limit", "The ceiling of a monthly limit.")
LIMIT_SO_FAR = _register_metric(
    "limit_so_far_ratio", "model limit", "Its rate in this month, from the labels so far."
)
LIMIT_PROJECTED = _register_metric(
    "limit_projected_ratio", "model limit", "Its projected rate for the whole month."
)
LIMIT_INTERVAL = _register_metric(
    "limit_interval_ratio", "model limit bound", "A bound of that projection's 95% interval."
)

_VERDICT_CODES = ", ".join(
    f"{VERDICTS[verdict]} {verdict}" for verdict in sorted(VERDICTS, key=VERDICTS.__getitem__)
)
VERDICT = _register_metric("verdict", "model", f"The verdict: {_VERDICT_CODES}.")
VERDICT_INFO = _register_metric(
    "verdict_info", "model summary", "The summary of the verdict; always 1.", max_series=1
)
ALERT_FIRING = _register_metric(
    "alert_firing", "model kind", "1 while an alert of this kind fires. Absent while catching up."
)
ALERT_INFO = _register_metric(
    "alert_info",
    "model kind version subject summary explanation",
    "The text of a firing alert; always 1.",
    max_series=MAX_ALERTS,
)
ALERT_RATE = _register_metric(
    "alert_rate",
    "model class rate",
    "Recall, FPR or prevalence since the onset, as the most urgent alert about it last quoted it.",
)
ALERT_RATE_INTERVAL = _register_metric(
    "alert_rate_interval", "model class rate bound", "A bound of that rate's 95% interval."
)
ANNOTATION = _register_metric(
    "annotation_timestamp_seconds",
    "model text edge",
    f"The event time of each of the latest {MAX_ANNOTATIONS} annotations that have begun.",
    max_series=2 * MAX_ANNOTATIONS,
)
BASELINE = _register_metric("baseline", "model class rate", "A rate in the baseline.")
BASELINE_BAND = _register_metric(
    "baseline_band", "model class rate bound", "A bound of the normal range of a baseline rate."
)
SCORE_PREVALENCE = _register_metric(
    "score_prevalence", "model", "Prevalence estimated from the last day's scores, without labels."
)
SCORE_MISFIT = _register_metric(
    "score_misfit",
    "model",
    "Misfit of those scores to the best pure class-mix shift; normally about 1.",
)
SCORES_FIT = _register_metric(
    "scores_fit_mix", "model", "1 if a change of class mix alone would explain those scores."
)

CLOCK = _register_metric("clock_timestamp_seconds", "model", "The model's current event time.")
EVALUATION_DELAY = _register_metric(
    "evaluation_delay_seconds", "model", "How long evaluation waits for predictions that come late."
)
SETTLED = _register_metric(
    "settled_timestamp_seconds", "model", "Windows before this time are settled."
)
TOTALS = {
    "predictions": _register_metric("predictions_read_total", "model", "Predictions counted."),
    "labels": _register_metric("labels_read_total", "model", "Labels read, matched or not."),
    "rejects": _register_metric("rejects_total", "model", "Records that could not be decoded."),
    "duplicates": _register_metric(
        "duplicates_total", "model", "Duplicate records, which count once."
    ),
    "conflicts": _register_metric(
        "conflicts_total",
        "model",
        "Predictions not counted: they reuse an id within the retention.",
    ),
    "corrections": _register_metric("corrections_total", "model", "Labels that replaced another."),
    "unmatched": _register_metric(
        "unmatched_labels", "model", "Labels that found no prediction within the retention."
    ),
    "lost": _register_metric(
        "lost_records_total", "model", "Records that Kafka deleted before being read."
    ),
    "held": _register_metric("held_predictions", "model", "Predictions in the join state."),
    "waiting": _register_metric("waiting_labels", "model", "Labels with no prediction yet."),
}
LAST_LOSS = _register_metric(
    "last_loss_timestamp_seconds", "model", "Wall-clock time at which lost records were last found."
)
CATCH_UP_LAG = _register_metric(
    "catch_up_lag_records", "model", "Records that the model has yet to read and other models have."
)
FEED_LABELS = _register_metric("feed_labels", "model feed", "Labels received in the last 24 hours.")
LABEL_DELAY = _register_metric(
    "label_delay_seconds", "model feed", "Mean time from prediction to label, for those labels."
)
EVALUATION_FAILING = _register_metric(
    "evaluation_failing", "model", "1 if the model's last evaluation raised an exception."
)
RENDERING_FAILING = _register_metric(
    "rendering_failing", "model", "1 if some of the model's metrics are omitted after an exception."
)

READY = _register_metric(
    "worker_ready", "", "1 while this worker is consuming; 0 while it starts or waits."
)
INPUT_PAUSED = _register_metric(
    "input_paused",
    "topic",
    "1 while a SQL input fails or its query is slow; absent otherwise.",
    max_series=MAX_PARTITIONS,
)
LEADER = _register_metric("worker_leader", "", "1 if this worker evaluates and exports the models.")
HEARTBEAT = _register_metric(
    "worker_heartbeat_timestamp_seconds", "", "Time of its last loop iteration."
)
LEASE_RENEWAL_FAILING = _register_metric(
    "worker_lease_renewal_failing", "", "1 if its heartbeat fails other than by a database outage."
)
LAST_COMMIT = _register_metric(
    "worker_last_commit_timestamp_seconds", "", "Time of its last commit."
)
RECORDS_READ = _register_metric("worker_records_read_total", "", "Records read since it started.")
LAG = _register_metric("worker_lag_records", "", "Unread records in all of its partitions.")
PARTITION_LAG = _register_metric(
    "partition_lag_records",
    "topic partition",
    f"Unread records in a partition, for the {MAX_PARTITIONS} that are furthest behind.",
    max_series=MAX_PARTITIONS,
)
SHARDS = _register_metric("worker_shards", "", "Shards of the join that it owns.")
HOT_BYTES = _register_metric("worker_join_memory_bytes", "", "Size of its in-memory join state.")
SWEEP = _register_metric(
    "worker_sweep_duration_seconds", "", "Duration of its last sweep of the join state."
)
WEBHOOK_FAILING = _register_metric(
    "webhook_failing", "webhook", "1 while a failed delivery awaits a retry."
)
WEBHOOK_SENT = _register_metric(
    "webhook_messages_total", "webhook", "Messages delivered since the start."
)
WEBHOOK_REJECTED = _register_metric(
    "webhook_rejected_messages_total", "webhook", "Messages rejected permanently since the start."
)
WEBHOOK_LAST_REJECTED = _register_metric(
    "webhook_last_rejection_timestamp_seconds", "webhook", "Time of the last such rejection."
)
