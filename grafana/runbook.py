"""docs/runbook.md as a dashboard, with a panel for each section so that a rule can link to it."""

from pathlib import Path

from grafana_foundation_sdk.builders import text
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import panels

RUNBOOK_PATH = Path(__file__).parents[1] / "docs" / "runbook.md"


def read_sections() -> dict[str, str]:
    """Return the Markdown of each section by rule name. Its 1-based position is its panel id."""
    sections = (part.split("\n", 1) for part in RUNBOOK_PATH.read_text("utf-8").split("\n## ")[1:])
    return {rule_name: markdown.strip() for rule_name, markdown in sections}


def build_dashboard() -> Dashboard:
    text_panels = [
        text.Panel()
        .title(rule_name)
        .description(f"What to do about {rule_name}.")
        .content(markdown)
        for rule_name, markdown in read_sections().items()
    ]
    description = "What to do about each alert."
    return panels.build_dashboard("runbook", "Runbook", description, "24h", [], text_panels).build()
