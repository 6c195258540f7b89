"""Selects and formats the messages that a webhook receives when an alert fires or resolves."""

from typing import Any, get_args

from monitor.domain.alerts import Severity, get_alert_identity
from monitor.util.times import DAY, parse_time

AlertJson = dict[str, Any]  # the result of `monitor.domain.alerts.Alert.to_json`

MAX_MESSAGE_AGE_SECONDS = (
    DAY  # seconds after which the resolution of an unannounced alert is dropped
)

_ASCENDING_SEVERITIES = get_args(Severity)
_SLACK_COLORS = {
    "critical": "#d0312d",
    "warning": "#e8912d",
    "info": "#4a90d9",
    "resolved": "#2e9e5b",
}
_MAX_SLACK_SECTION_LENGTH = 3_000  # characters; Slack rejects a longer section


def get_alert_status(alert: AlertJson) -> str:
    """Return "firing" or "resolved"."""
    return "firing" if alert["ended_at"] is None else "resolved"


def select_messages(
    pending: dict[int, AlertJson], min_severity: str, now: float
) -> dict[int, AlertJson]:
    """Return the messages of `pending` to send at `now` (epoch seconds), by message id.

    Messages below `min_severity` are dropped. If both messages of an alert are pending, only the
    resolution is kept, and only for MAX_MESSAGE_AGE_SECONDS. The resolution of an alert whose
    firing was delivered is always kept.
    """
    pending_firings = {
        get_alert_identity(alert)
        for alert in pending.values()
        if get_alert_status(alert) == "firing"
    }
    pending_resolutions = {
        get_alert_identity(alert)
        for alert in pending.values()
        if get_alert_status(alert) == "resolved"
    }

    def is_relevant(alert: AlertJson) -> bool:
        if get_alert_status(alert) == "firing":
            return get_alert_identity(alert) not in pending_resolutions
        return (
            get_alert_identity(alert) not in pending_firings
            or now - parse_time(alert["ended_at"]) < MAX_MESSAGE_AGE_SECONDS
        )

    return {
        message_id: alert
        for message_id, alert in pending.items()
        if _ASCENDING_SEVERITIES.index(alert["severity"])
        >= _ASCENDING_SEVERITIES.index(min_severity)
        and is_relevant(alert)
    }


def build_json_message(alert: AlertJson) -> dict[str, Any]:
    """Return the body of a message in the "json" format."""
    return {"status": get_alert_status(alert)} | alert


def build_slack_message(alert: AlertJson) -> dict[str, Any]:
    """Return the body of a Slack incoming-webhook message, in which user text stays plain text."""
    scope = ", ".join(filter(None, (alert["model"], alert["version"], alert["subject"])))
    if alert["ended_at"] is None:
        level, paragraphs = alert["severity"], [alert["summary"], alert["explanation"]]
    else:
        level = "resolved"
        paragraphs = [f"From {alert['started_at']} to {alert['ended_at']}: {alert['summary']}"]
    headline = f"[{level.upper()}] {alert['kind']}: {scope}"
    # Versions and segment values come from records: they must not become links or mentions.
    escaped_headline = headline.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    blocks = [
        {
            "type": "section",
            "text": {"type": "plain_text", "text": paragraph[:_MAX_SLACK_SECTION_LENGTH]},
        }
        for paragraph in paragraphs
        if paragraph
    ]
    if url := alert.get("url"):  # its parameters are percent-encoded
        link = f"<{url.replace('&', '&amp;')}|Open the alert>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
    attachment = {"color": _SLACK_COLORS[level], "fallback": escaped_headline, "blocks": blocks}
    return {"text": escaped_headline, "mrkdwn": False, "attachments": [attachment]}


FORMATS = {"json": build_json_message, "slack": build_slack_message}
