"""Turns a finding into an alert, and keeps an open alert's figures current."""

from dataclasses import replace

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.util.times import HOUR, format_time
from monitor.verdict.context import EvaluationContext
from monitor.verdict.detectors import DETECTORS
from monitor.verdict.findings import Finding, Resolution
from monitor.verdict.text import write_explanation, write_summary, write_updated_summary


def build_alert(
    model: Model, detector: str, finding: Finding, context: EvaluationContext | None = None
) -> Alert:
    """Return the alert of `finding`. Without a `context`, it has the finding's own figures only."""
    onset, hour = finding.onset, finding.time_seconds // HOUR
    figures = {
        "detector": detector,
        "tracking": finding.tracking._asdict() | {"ceilings": list(finding.tracking.ceilings)},
        "onset_interval": [
            format_time(onset.earliest * HOUR),
            format_time((onset.latest + 1) * HOUR),
        ],
        "evidence": finding.evidence,
        "ruled_out": [str(kind) for kind in finding.ruled_out],
    }
    alert = Alert(
        model.name,
        str(finding.kind),
        started_at=finding.time_seconds,
        onset=onset.hour * HOUR,
        summary="",
        version=finding.version,
        subject=finding.subject,
        figures=figures | finding.figures,
    )
    if context:
        alert = replace(
            alert, figures=alert.figures | DETECTORS[detector].measure(context, alert, hour, hour)
        )
    return replace(
        alert, summary=write_summary(model, alert), explanation=write_explanation(model, alert)
    )


def refresh_alert(
    context: EvaluationContext, alert: Alert, hour: int, resolution: Resolution | None = None
) -> Alert:
    """Return `alert` with its figures as known at `hour` in `figures["current"]` and the summary.

    The figures at firing stay as they are. `resolution` is given for an alert that ends.
    """
    change_end = resolution and resolution.change_end
    current = DETECTORS[alert.figures["detector"]].measure(context, alert, change_end or hour, hour)
    current["as_of"] = format_time(hour * HOUR)
    if change_end:
        current["change_end"] = format_time(change_end * HOUR)
    at_firing = alert.figures.get("summary_at_firing", alert.summary)
    return replace(
        alert,
        summary=write_updated_summary(alert, at_firing, current, resolution is not None),
        figures=alert.figures | {"current": current, "summary_at_firing": at_firing},
    )
