"""Template data for alerts, conditions and annotations, which several pages list."""

from collections.abc import Sequence
from typing import Any

from monitor.domain.alerts import Alert
from monitor.domain.annotations import ACCEPTANCE_NOTE_KEY, Annotation, find_nearby_annotations
from monitor.domain.states import STATE_KINDS
from monitor.report.links import build_alert_url
from monitor.report.model_state import StateReason
from monitor.util.formatting import format_datetime

TemplateData = dict[str, Any]


def convert_alert(
    alert: Alert, annotations: Sequence[Annotation] = (), is_served: bool = False
) -> TemplateData:
    """Return the alert's fields as text, with those of `annotations` that are near its onset."""
    ended_at = alert.ended_at
    note = alert.figures.get(ACCEPTANCE_NOTE_KEY)
    is_accepted = note is not None or alert.figures.get("ended") == "accepted"
    return {
        "id": alert.id,
        "url": build_alert_url(alert.model, alert.id) if is_served else None,
        "kind": alert.kind,
        "title": STATE_KINDS[alert.kind].title,
        "version": alert.version,
        "severity": alert.severity,
        "summary": alert.summary,
        "explanation": alert.explanation,
        "started_at": format_datetime(alert.started_at),
        "is_open": ended_at is None,
        "status": "still open" if ended_at is None else f"ended {format_datetime(ended_at)}",
        "acceptance": (f"Accepted: {note}" if note else "Accepted.") if is_accepted else "",
        "annotations": convert_annotations(find_nearby_annotations(annotations, alert)),
    }


def convert_state_reasons(conditions: Sequence[StateReason], is_served: bool) -> list[TemplateData]:
    """Return the template data of each reason. Alerts have a `url` only if `is_served`."""
    return [
        {
            "name": condition.name,
            "title": condition.title,
            "tone": condition.tone,
            "summary": condition.summary,
            "advice": condition.advice,
            "alert_id": alert and alert.id,
            "version": alert and alert.version,
            "url": build_alert_url(alert.model, alert.id) if alert and is_served else None,
        }
        for condition in conditions
        for alert in [condition.alert]
    ]


def convert_annotations(annotations: Sequence[Annotation]) -> list[TemplateData]:
    return [
        {
            "when": " to ".join(format_datetime(time) for time in (one.start, one.end) if time),
            "kind": one.kind,
            "text": one.text,
        }
        for one in annotations
    ]
