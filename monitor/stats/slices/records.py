"""A slice's figures as JSON, for `explain` and for an alert's `figures`, and as text."""

from collections.abc import Mapping
from typing import Any

from monitor.stats.slices.conditions import Condition, Slice, format_slice
from monitor.stats.slices.explanation import RateEstimate, SliceFigures
from monitor.stats.slices.rates import SliceRate
from monitor.util import formatting


def build_estimate_fields(name: str, estimate: RateEstimate | None) -> dict[str, Any]:
    """Return the value under `name`, and its 95% interval under `name` + "_interval"."""
    return {
        name: estimate and estimate.value,
        f"{name}_interval": estimate and list(estimate.interval),
    }


def build_slice_record(rate: SliceRate, figures: SliceFigures) -> dict[str, Any]:
    """Return the figures of one slice, without its example items."""
    return {
        "rate": rate.name,
        "slice": format_slice(figures.conditions),
        "conditions": {
            field: {"low": low, "high": high} if value is None else value
            for field, value, low, high in figures.conditions
        },
        "cause": figures.cause,
        **build_estimate_fields("before", figures.before),
        **build_estimate_fields("after", figures.after),
        "share": figures.share,
        "amount": figures.amount,
        "predictions": round(figures.prediction_weight),
        "p_value": figures.p_value,
    }


def parse_conditions(record: Mapping[str, Any]) -> Slice:
    """Return the slice of a `build_slice_record`."""
    return tuple(
        Condition(field, value) if isinstance(value, str) else Condition(field, **value)
        for field, value in record["conditions"].items()
    )


def get_slice_rate_title(name: str) -> str:
    """Return the display name of the slice rate `name`."""
    titles = {"volume": "share of traffic", "miss_rate": "misses per prediction"}
    return titles.get(name) or formatting.get_rate_title(name)
