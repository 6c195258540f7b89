"""An alert's explanation: the evidence, what it rules out, the parts of the change, what to do."""

from collections.abc import Callable

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.util import formatting
from monitor.util.formatting import capitalize_first, format_count, format_percent
from monitor.util.times import DAY
from monitor.verdict.findings import Figures
from monitor.verdict.text import phrases

_ACCEPT = "If this is to be the new normal, run `monitor baseline --accept`."
_CAUSES: dict[str, str] = {
    AlertKind.MODEL_DEGRADED: "a worse model",
    AlertKind.CLASS_MIX_SHIFT: "a change of class mix",
    AlertKind.LABEL_GAP: "a gap in the labels",
    AlertKind.VOLUME_SHIFT: "less traffic",
    AlertKind.THRESHOLD_CHANGE: "a new threshold",
    AlertKind.SEGMENT_MIX_SHIFT: "traffic moving between segments",
    AlertKind.LABEL_DELAY_SHIFT: "labels arriving at another speed",
}
# By detector where a kind has several, and otherwise by kind.
_ADVICE: dict[str, str] = {
    "gross_fault": "This needs no labels. Check the latest release, the threshold and the model's "
    "inputs, and consider rolling back.",
    "slow_decline": "It came slowly: the earlier figure is from the first 28 days. Consider "
    "retraining.",
    "shadow": "This version decides nothing yet. See `monitor compare` before promoting it.",
    AlertKind.MODEL_DEGRADED: "Look for a release or a broken feature at that time, and for a new "
    "pattern in `monitor errors`.",
    AlertKind.CLASS_MIX_SHIFT: "The model needs no fix. Find out why the traffic changed, and "
    "check review capacity and `monitor thresholds`.",
    AlertKind.SHIFT_UNCONFIRMED: "Labelling a random sample now brings a diagnosis sooner.",
    AlertKind.VOLUME_SHIFT: "Counts such as the false negatives move in step, with no change in "
    "any rate. Check the producers if nobody planned this.",
    AlertKind.LABEL_GAP: "Missing labels look like fewer positives and a better recall, so "
    "verdicts that need them wait, and nothing settles. Check the job that sends them. If it was "
    "retired, run `monitor baseline --accept`.",
    AlertKind.THRESHOLD_CHANGE: "Recall and FPR are now tested against what the baseline's scores "
    "give at this threshold, so a worse model still pages. Check that the change was planned.",
    AlertKind.SEGMENT_MIX_SHIFT: "Recall and FPR are tested against what each segment's own rates "
    "give at this mix, so a worse model still pages. See `monitor segments`.",
    AlertKind.LABEL_DELAY_SHIFT: "Labels are now expected at this speed, so a worse model still "
    "pages. Check what changed in the process that sends them.",
}


def write_explanation(model: Model, alert: Alert) -> str:
    figures = alert.figures
    earliest, latest = map(phrases.format_time, figures["onset_interval"])
    ruled_out = phrases.join_list([_CAUSES.get(kind, kind) for kind in figures["ruled_out"]])
    return phrases.join_sentences(
        [
            _describe_evidence(model, alert),
            f"It began between {earliest} and {latest} UTC.",
            ruled_out and f"Ruled out: {ruled_out}.",
            _describe_missing_labels(model, figures["missing"]) if "missing" in figures else "",
            _describe_other_rates(alert),
            _describe_attribution(figures) if alert.kind != AlertKind.SHIFT_UNCONFIRMED else "",
            _ADVICE.get(figures["detector"]) or _ADVICE.get(alert.kind, ""),
            _describe_ending(model, alert),
        ]
    )


def _describe_evidence(model: Model, alert: Alert) -> str:
    evidence, tracking = alert.figures["evidence"], alert.figures["tracking"]
    signal, row = evidence.get("signal", tracking["signal"]), evidence.get("row", tracking["row"])
    observed, expected = (format_count(evidence[name]) for name in ("observed", "expected"))
    test = f"z = {abs(evidence['z']):.1f}, limit {evidence['critical_z']:.1f}"
    if evidence.get("uses_scores"):
        test += ", with the scores, which point the same way"
    if "decisions_z" in evidence:
        test += f", with z = {evidence['decisions_z']:.1f} for the change in the decisions"
    text = (
        f"Evidence: in {phrases.format_duration(evidence['hours'])}, {observed} "
        f"{_name_count(model, signal, row, evidence)}, against {expected} expected ({test})."
    )
    for index, margin in enumerate(evidence.get("margins", ()) if model.is_binary else ()):
        observed, expected = (
            format_count(max(evidence[name][index], 0))
            for name in ("errors_observed", "errors_expected")
        )
        text += (
            f" {capitalize_first(phrases.get_errors_name(model, index))} so far: {observed}, "
            f"against {expected} at the usual rate, which rules out {format_count(margin)} times "
            "its odds."
        )
    return text


def _name_count(model: Model, signal: str, row: int, evidence: Figures) -> str:
    """Return the name of what the test of a signal's `row` counts."""
    class_row = row % len(model.classes)
    errors, name = phrases.get_errors_name(model, class_row), model.class_names[class_row]
    is_positive = model.is_binary and class_row == model.positive_index
    implied = errors if row == class_row else f"items of class {name}"
    how = "inferred" if evidence.get("is_inferred") else "labelled"
    return {
        "errors": f"{how} {errors}",
        "anchored_errors": f"{how} {errors}",
        "amount_errors": f"as the amount of {how} {errors}",
        "pairs": f"estimated {errors}",
        "decisions": "flags" if is_positive else f"items predicted {name}",
        "classes": "caught positives" if is_positive else f"correct predictions of {name}",
        "segment_mix": f"{implied} at the segments' usual rates",
        "crossings": "flags below the usual threshold"
        if row == 0
        else "unflagged items above the usual threshold",
        "volume": "predictions",
        "speed": "labels for predictions made before the change",
    }.get(signal, "labels")


def _describe_missing_labels(model: Model, missing: Figures) -> str:
    sentences = []
    for row in missing["classes"][:3]:
        name = phrases.get_errors_name(model, row)
        if not missing["is_labelled"][row]:
            sentences.append(f"No label ever shows {name}, so they cannot be ruled out.")
        elif not missing["is_reachable"][row]:
            sentences.append(f"Four weeks of labels would be too few to rule out more {name}.")
        elif missing["needed"][row] > missing["due"][row]:
            due, needed = format_count(missing["due"][row]), format_count(missing["needed"][row])
            sentences.append(
                f"To rule out more {name} takes labels for about {needed} of them, "
                f"and {due} are due so far."
            )
        else:
            sentences.append(
                f"The {name} so far are too many to call the rate unchanged, "
                "and too few to call it worse."
            )
    if missing["expected_at"]:
        sentences.append(
            f"A diagnosis is expected around {phrases.format_time(missing['expected_at'])} UTC."
        )
    return phrases.join_sentences(sentences)


def _describe_other_rates(alert: Alert) -> str:
    figures = alert.figures
    if "rate" not in figures:
        return ""
    keys = [
        key for key in phrases.list_error_rate_keys(figures) if key != phrases.get_main_key(figures)
    ]
    return phrases.join_sentences(
        f"{capitalize_first(phrases.format_comparison(figures, key))}." for key in keys
    )


def _describe_attribution(figures: Figures) -> str:
    """Return how the change in precision and in the misses divides among its causes."""
    if "precision" not in figures:
        return ""
    precision, misses = figures["precision"], figures["misses_per_day"]
    of_class = f" for {figures['class']}" if "class" in figures else ""

    def list_parts(change: Figures, format_part: Callable[[float], str], *causes: str) -> str:
        return ", ".join(
            f"{formatting.get_rate_title(cause)} {format_part(change['parts'][cause])}"
            for cause in causes
        )

    return (
        f"Precision{of_class} went from {format_percent(precision['before'])} to "
        f"{format_percent(precision['after'])} "
        f"({list_parts(precision, formatting.format_points, 'mix', 'recall', 'fpr')}); at the old "
        f"mix it would be {format_percent(figures['precision_at_old_mix'])}. False negatives"
        f"{of_class} a day went from {format_count(misses['before'])} to "
        f"{format_count(misses['after'])} "
        f"({list_parts(misses, formatting.format_count_change, 'traffic', 'mix', 'recall')})."
    )


def _describe_ending(model: Model, alert: Alert) -> str:
    if alert.kind in (AlertKind.LABEL_GAP, AlertKind.SHIFT_UNCONFIRMED):
        return ""
    if alert.kind == AlertKind.MODEL_DEGRADED or model.verdict.pinned_period:
        return _ACCEPT
    days = format_count(model.verdict.new_normal_after / DAY)
    return f"It becomes the new normal after {days} days, or at `monitor baseline --accept`."
