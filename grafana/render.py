"""Serializes the dashboards to JSON."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import drift_review, fleet, on_call, pipeline, runbook

OUTPUT_DIRECTORY = Path(__file__).parent / "dashboards"


def render_dashboards() -> dict[Path, str]:
    """Return the JSON text of each dashboard, by its path in OUTPUT_DIRECTORY."""
    dashboards = (
        module.build_dashboard() for module in (fleet, on_call, drift_review, pipeline, runbook)
    )
    return {
        OUTPUT_DIRECTORY / f"{str(dashboard.uid).removeprefix('confusion-')}.json": (
            json.dumps(dashboard, cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        )
        for dashboard in dashboards
    }
