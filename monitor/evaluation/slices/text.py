"""The sentences by which an alert names its slices."""

from collections.abc import Mapping, Sequence
from typing import Any

from monitor.config import Model
from monitor.evaluation.slices.daily import SliceFinding
from monitor.stats.slices.explanation import RateEstimate
from monitor.stats.slices.records import get_slice_rate_title
from monitor.util import formatting

Record = Mapping[str, Any]  # see `build_slice_record`

_NON_ERROR_RATES = ("volume", "prevalence", "flag_rate")


def write_summary(model: Model, finding: SliceFinding) -> str:
    """Return the rate of the slice that got worse, beside its past and the other traffic."""
    name, record = finding.rate.name, finding.record
    index = finding.rate.class_index
    text = _describe_change(record, "" if index is None else f" of {model.class_names[index]}")
    text += f" since about {formatting.format_datetime(finding.onset)}"
    rest = finding.rest
    return (
        f"{text}; elsewhere it is {formatting.format_rate_value(name, rest.value)}."
        if rest
        else f"{text}."
    )


def write_explanation(model: Model, finding: SliceFinding, alert_id: str) -> str:
    """Return the evidence for `finding`, the causes that are ruled out, and what to do."""
    record = finding.record
    low, high = (
        formatting.format_rate_value(finding.rate.name, x)
        for x in record["after_interval"] or (None, None)
    )
    ratio = finding.tracking.degraded_ratio
    factor = "over 100" if ratio > 100 else f"{ratio:.1f}"
    return (
        f"The 95% interval is {low} to {high}, from about "
        f"{formatting.format_count(record['predictions'])} predictions. Evidence: at equal label "
        f"age the slice has {factor} times the errors expected of it"
        f"{_describe_amount(model, record)}. Ruled out: its class mix, more labelling, a burst, "
        f"and a change in all traffic. Look for what is new in this slice. {_write_hint(alert_id)}"
    )


def write_location(records: Sequence[Record]) -> str:
    """Return the sentence that is appended to the summary of a located alert."""
    return f"It is concentrated in {' and in '.join(record['slice'] for record in records)}."


def write_location_details(model: Model, records: Sequence[Record], alert_id: str) -> str:
    """Return the sentences that are appended to the explanation of a located alert."""
    sentences = [
        f"{_describe_change(record)}{_describe_amount(model, record)}." for record in records
    ]
    return " ".join([*sentences, _write_hint(alert_id)])


def write_current(rate: str, estimate: RateEstimate, start: int) -> str:
    """Return the rate of an open alert's slice since `start`, in epoch seconds."""
    value, low, high = (
        formatting.format_rate_value(rate, x) for x in (estimate.value, *estimate.interval)
    )
    title = get_slice_rate_title(rate)
    return f"Since {formatting.format_day(start)}, its {title} is {value} ({low} to {high})."


def _describe_change(record: Record, qualifier: str = "") -> str:
    rate = record["rate"]
    title = (
        f"{formatting.capitalize_first(get_slice_rate_title(rate))}{qualifier} in {record['slice']}"
    )
    before, after = (formatting.format_rate_value(rate, record[key]) for key in ("before", "after"))
    if record["before"] is None:
        return f"{title} (which is new) is {after}"
    return f"{title} went from {before} to {after}"


def _describe_amount(model: Model, record: Record) -> str:
    amount = formatting.format_money(record["amount"], model.cost.currency if model.cost else "")
    return (
        f", with about {amount} at stake"
        if record["amount"] and record["rate"] not in _NON_ERROR_RATES
        else ""
    )


def _write_hint(alert_id: str) -> str:
    return f"`monitor explain --alert {alert_id}` lists example ids."
