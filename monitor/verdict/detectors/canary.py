"""`model_degraded` for a version that decides on a share of the traffic, beside the incumbent."""

from dataclasses import replace

import numpy as np

from monitor.domain.alerts import Alert
from monitor.verdict.context import EvaluationContext
from monitor.verdict.detectors.base import Detector
from monitor.verdict.detectors.challengers import (
    find_challengers,
    find_withdrawal,
    get_challenger_topic,
    is_shadow,
)
from monitor.verdict.detectors.degradation import MODEL_DETECTORS, find_degradation
from monitor.verdict.detectors.gross_fault import find_gross_fault
from monitor.verdict.findings import Figures, Finding, Resolution


class CanaryDetector(Detector):
    """A canary's labels follow its own decisions, so it takes the incumbent's tests and baseline.

    A gross fault needs no labels, and is found here for a shadow too.
    """

    name = "canary"

    def detect(self, context: EvaluationContext) -> Finding | None:
        findings = []
        for version, first_hour, is_active in list_untested(context):
            own = context.select_version(version)
            own = replace(own, hours=own.hours[is_active]) if not is_active.all() else own
            candidates = [find_gross_fault(own, first_hour)]
            if is_shadow(context, version) is False:
                candidates.append(
                    find_degradation(own, first_hour, np.zeros(len(own.model.classes)))
                )
            findings += [
                replace(
                    found, version=version, tracking=found.tracking._replace(is_challenger=True)
                )
                for found in candidates
                if found
            ]
        return min(findings, key=lambda finding: finding.time_seconds, default=None)

    def find_resolution(self, context: EvaluationContext, alert: Alert) -> Resolution | None:
        resolutions = [find_withdrawal(context, alert)]
        if alert.version in context.reader.history.versions:
            resolutions.append(
                super().find_resolution(context.select_version(alert.version), alert)
            )
        return min(filter(None, resolutions), key=lambda found: found.hour, default=None)

    def measure(self, context: EvaluationContext, alert: Alert, end: int, hour: int) -> Figures:
        if alert.version not in context.reader.history.versions:
            return {}
        return super().measure(context.select_version(alert.version), alert, end, hour)


def list_untested(context: EvaluationContext) -> list[tuple[str, int, np.ndarray]]:
    """Return each challenger with no open or accepted alert, and its first hour of evidence."""
    if context.find_open_alerts(*MODEL_DETECTORS):
        return []
    state, alerted = (
        context.state,
        [alert.version for alert in context.find_open_alerts("canary", "shadow")],
    )
    return [
        (
            version,
            max(state.get_evidence_start("rates", topic), state.version_first_hours[version] - 24),
            is_active,
        )
        for version, is_active in find_challengers(context)
        if version not in alerted
        and (topic := get_challenger_topic(version)) not in state.baseline_starts
    ]
