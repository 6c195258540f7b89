"""The fleet page: every model's state, the most urgent first. It reads no estimates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from monitor.report.alert_context import TemplateData, convert_state_reasons
from monitor.report.links import FLEET_URL, build_model_url
from monitor.report.model_state import ModelState
from monitor.report.render import render_template
from monitor.store.input_health import InputHealth
from monitor.util.formatting import format_age, format_datetime
from monitor.util.times import format_time

_SHARED_STATE = "not_reading"  # holds for all models or for none, so the page states it once


class FleetEntry(NamedTuple):
    model_name: str
    state: ModelState
    inputs: InputHealth


def render_fleet_page(entries: Sequence[FleetEntry], now: int) -> str:
    """Return the HTML. `now` is the wall-clock time in epoch seconds."""
    shared_conditions = [one for one in entries[0].state.conditions if one.name == _SHARED_STATE]
    return render_template(
        "fleet.html",
        page_url=FLEET_URL,
        headline=_write_headline([entry.state for entry in entries]),
        as_of=format_datetime(now, year=True),
        shared_conditions=convert_state_reasons(shared_conditions, is_served=True),
        models=[_convert_entry(entry, now) for entry in _sort_entries(entries)],
    )


def build_fleet_record(entries: Sequence[FleetEntry]) -> dict[str, Any]:
    """Return the data of the page as JSON values."""
    records = [
        {"model": model_name, **state.to_json()}
        | {"newest_prediction": format_time(time) if time else None}
        for model_name, state, inputs in _sort_entries(entries)
        for time in [inputs.newest_prediction_time]
    ]
    return {"models": records}


def _sort_entries(entries: Sequence[FleetEntry]) -> list[FleetEntry]:
    return sorted(entries, key=lambda entry: entry.state.urgency, reverse=True)


def _write_headline(states: Sequence[ModelState]) -> str:
    total = len(states)
    urgent_count = sum(state.tone in ("warning", "critical") for state in states)
    healthy_count = sum(state.tone == "good" for state in states)
    noun = "model" if total == 1 else "models"
    if urgent_count:
        return f"{urgent_count} of {total} {noun} need{'s' * (urgent_count == 1)} attention"
    if healthy_count == total:
        return "The model is healthy" if total == 1 else f"All {total} models are healthy"
    return f"No action is needed; {healthy_count} of {total} {noun} known to be healthy"


def _convert_entry(entry: FleetEntry, now: int) -> TemplateData:
    model_name, state, inputs = entry
    conditions = [one for one in state.conditions if one.name != _SHARED_STATE]
    time = inputs.newest_prediction_time
    return {
        "name": model_name,
        "url": build_model_url(model_name),
        "tone": state.tone,
        "title": state.foremost.title,
        "conditions": convert_state_reasons(conditions, is_served=True),
        "freshness": f"newest prediction {format_age(now - time)} ago"
        if time
        else "no predictions",
    }
