"""An alert's summary: what moved, from what to what and since when, and how it stands now."""

from collections.abc import Callable

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertKind
from monitor.util.formatting import capitalize_first, format_count, format_datetime, format_percent
from monitor.util.times import DAY, HOUR, parse_time
from monitor.verdict.arrivals import MISSES
from monitor.verdict.findings import Figures
from monitor.verdict.text import phrases

_BURST_KINDS = (AlertKind.SHIFT_UNCONFIRMED, AlertKind.CLASS_MIX_SHIFT, AlertKind.VOLUME_SHIFT)


def write_summary(model: Model, alert: Alert) -> str:
    since = f"since {format_datetime(alert.onset)} UTC"
    return capitalize_first(_SUMMARIES.get(alert.kind, _summarize_rate)(model, alert, since))


def write_updated_summary(alert: Alert, at_firing: str, current: Figures, has_ended: bool) -> str:
    """Return the summary at firing, followed by the `current` figures; or that of a past burst."""
    state = _describe_state(alert, current, "was" if has_ended else "is")
    if not state:
        return at_firing
    if not has_ended:
        return f"{at_firing} As of {phrases.format_time(current['as_of'])}, {state}."
    end = current.get("change_end")
    if end and alert.kind in _BURST_KINDS and parse_time(end) - alert.onset <= DAY:
        duration = phrases.format_duration((parse_time(end) - alert.onset) / HOUR)
        noun = "burst" if current["direction"] > 0 else "dip"
        location = f" in {alert.subject}" if alert.subject else ""
        onset = format_datetime(alert.onset)
        return f"A {noun} of {duration}{location} from {onset} UTC, now over: {state}."
    return f"{at_firing} Up to {phrases.format_time(end or current['as_of'])}, {state}."


def _describe_state(alert: Alert, current: Figures, verb: str) -> str:
    if labels := current.get("labels"):
        count, usual = format_count(labels["count"]), format_count(labels["usual"])
        return f"{count} labels had come, against about {usual} as a rule"
    if delay := current.get("median_delay_hours"):
        before, after = (phrases.format_duration(delay[side]) for side in ("before", "after"))
        return f"the median delay {verb} {after}, against {before}"
    if "predictions" in current:
        count, expected = format_count(current["predictions"]), format_count(current["expected"])
        return f"there were {count} predictions, where about {expected} were expected"
    if "rate" not in current:
        return ""
    key = "prevalence" if alert.kind == AlertKind.CLASS_MIX_SHIFT else phrases.get_main_key(current)
    return phrases.format_comparison(current, key, verb) if key in current else ""


def _summarize_rate(model: Model, alert: Alert, since: str) -> str:
    return f"{phrases.format_change(alert.figures, phrases.get_main_key(alert.figures))} {since}."


def _summarize_degradation(model: Model, alert: Alert, since: str) -> str:
    figures, key = alert.figures, phrases.get_main_key(alert.figures)
    change = phrases.format_change(figures, key)
    if key == "decisions":
        return f"{change} {since}, which no change of mix explains."
    level = figures[key]
    if level["after"] is None or (level["after"] - level["before"]) * figures["direction"] <= 0:
        # The estimate leans on the past while few labels are in, so the count has to speak.
        evidence, verb = figures["evidence"], "rose" if figures["direction"] > 0 else "fell"
        observed, expected = (format_count(evidence[name]) for name in ("observed", "expected"))
        name = phrases.get_name(figures, key)
        return (
            f"{name} {verb} {since}: labels show {observed} errors, where {expected} were expected."
        )
    if pair := figures.get("confused"):
        change += f", with more {pair[0]} taken for {pair[1]},"
    if figures["detector"] == "shadow":
        return f"on the same items as the deciding version, {change} {since}."
    return f"{change} {since}."


def _summarize_class_mix(model: Model, alert: Alert, since: str) -> str:
    figures = alert.figures
    rates = "Recall and FPR are" if model.is_binary else "Each class's recall is"
    summary = f"{phrases.format_change(figures, 'prevalence')} {since}. {rates} no worse"
    if precision := figures.get("precision"):
        of_class = f" for {figures['class']}" if "class" in figures else ""
        before, after = (format_percent(precision[side]) for side in ("before", "after"))
        summary += f"; precision{of_class} went from {before} to {after}"
    return f"{summary}."


def _summarize_unconfirmed(model: Model, alert: Alert, since: str) -> str:
    return f"{_summarize_rate(model, alert, since)} The labels so far cannot say why."


def _summarize_volume(model: Model, alert: Alert, since: str) -> str:
    count, expected = alert.figures["predictions"], alert.figures["expected"]
    change = "rose" if count > expected else "fell" if count else "stopped"
    if count > expected >= 1:
        change += f" to {format_count(count / expected)} times the usual"
    elif count and expected >= 1:
        change += f" to {format_percent(count / expected)} of the usual"
    return (
        f"Traffic {change} {since}: {format_count(count)} predictions, where about "
        f"{format_count(expected)} were expected."
    )


def _summarize_label_gap(model: Model, alert: Alert, since: str) -> str:
    figures = alert.figures
    source = (
        "Reports of missed positives"
        if alert.subject == MISSES
        else f"Labels from the feed {alert.subject}"
    )
    return (
        f"{source} have {'thinned' if figures['came'] else 'stopped'} {since}: "
        f"{format_count(figures['came'])} came in {phrases.format_duration(figures['hours'])}, "
        f"where at least {format_count(figures['due'])} were due."
    )


def _summarize_threshold(model: Model, alert: Alert, since: str) -> str:
    before, after = (alert.figures["threshold"][side] for side in ("before", "after"))
    return (
        f"The threshold moved from about {before:g} to about {after:g} {since}, and "
        f"{phrases.format_change(alert.figures, 'decisions')}."
    )


def _summarize_segment_mix(model: Model, alert: Alert, since: str) -> str:
    before, after = (
        format_percent(alert.figures["segment_share"][side]) for side in ("before", "after")
    )
    return (
        f"The share of traffic with {alert.subject} went from {before} to {after} {since}, and "
        f"{phrases.format_change(alert.figures, 'decisions')}. "
        "That segment's usual rates differ from the rest."
    )


def _summarize_label_delay(model: Model, alert: Alert, since: str) -> str:
    figures = alert.figures
    classes = figures["labelled_classes"]
    items = f"items predicted {figures['predicted_class']}"
    if model.is_binary:
        is_flagged = figures["predicted_class"] == model.class_names[model.positive_index]
        items = "flagged items" if is_flagged else "unflagged items"
        if classes == [model.class_names[model.positive_index]]:
            items = "caught positives" if is_flagged else "missed positives"
    before, after = (
        phrases.format_duration(figures["median_delay_hours"][side]) for side in ("before", "after")
    )
    return (
        f"Labels of {items} have come {'faster' if figures['speed'] > 1 else 'slower'} {since}: "
        f"the median delay went from {before} to about {after}."
    )


_SUMMARIES: dict[str, Callable[[Model, Alert, str], str]] = {
    AlertKind.MODEL_DEGRADED: _summarize_degradation,
    AlertKind.CLASS_MIX_SHIFT: _summarize_class_mix,
    AlertKind.SHIFT_UNCONFIRMED: _summarize_unconfirmed,
    AlertKind.VOLUME_SHIFT: _summarize_volume,
    AlertKind.LABEL_GAP: _summarize_label_gap,
    AlertKind.THRESHOLD_CHANGE: _summarize_threshold,
    AlertKind.SEGMENT_MIX_SHIFT: _summarize_segment_mix,
    AlertKind.LABEL_DELAY_SHIFT: _summarize_label_delay,
}
