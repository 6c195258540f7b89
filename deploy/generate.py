"""Regenerates every file that derives from `AlertKind`, the metric catalogue or the runbook.

usage: python -m deploy.generate
"""

import json
import re
from pathlib import Path
from typing import get_args

import yaml

from grafana.render import render_dashboards
from grafana.runbook import read_sections
from monitor.domain.alerts import AlertKind, Severity
from monitor.server import reference

ROOT = Path(__file__).parents[1]

_GENERATED_REGION = re.compile(r"(BEGIN generated[^\n]*\n).*?(^[^\n]*END generated)", re.S | re.M)

_VERDICT_RULE = """\
      - alert: {kind.rule_name}
        expr: model_kind:confusion_alert_firing:held{{kind="{kind.value}"}} == 1
        labels:
          severity: {kind.severity}
        annotations:
{shared_annotations}\
          runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel={panel_id}
"""
_ANNOTATION_ANCHORS = """\
          # The text is queried, not copied to labels: each new value would start a new alert.
          summary: &summary >-
            {{ $labels.model }}:
            {{- range printf "max by (version, summary) (confusion_alert_info{model=%q,kind=%q})" $labels.model $labels.kind | query | sortByLabel "summary" }}
            {{ with .Labels.version }}[{{ . }}] {{ end }}{{ .Labels.summary }}
            {{- else }} {{ $labels.kind }} was firing when the monitor last gave a verdict.{{ end }}
          description: &description >-
            {{ range $i, $alert := printf "max by (explanation) (confusion_alert_info{model=%q,kind=%q})" $labels.model $labels.kind | query | sortByLabel "explanation" }}
            {{- if $i }} {{ end }}{{ $alert.Labels.explanation }}
            {{- end }}
          alert_url: &alert http://localhost:9464/alert?model={{ $labels.model | urlquery }}&kind={{ $labels.kind }}
          dashboard_url: &dashboard http://localhost:3000/d/confusion-on-call?var-model={{ $labels.model | urlquery }}
"""  # noqa: E501
_ANNOTATION_ALIASES = """\
          summary: *summary
          description: *description
          alert_url: *alert
          dashboard_url: *dashboard
"""


def render_verdict_rules() -> str:
    """Return one Prometheus rule for each alert kind, as indented YAML list items."""
    panel_ids = {title: panel_id for panel_id, title in enumerate(read_sections(), start=1)}
    if missing := [kind.rule_name for kind in AlertKind if kind.rule_name not in panel_ids]:
        raise SystemExit(f"append a section `## {missing[0]}` to docs/runbook.md")
    return "\n".join(
        _VERDICT_RULE.format(
            kind=kind,
            shared_annotations=_ANNOTATION_ALIASES if index else _ANNOTATION_ANCHORS,
            panel_id=panel_ids[kind.rule_name],
        )
        for index, kind in enumerate(AlertKind)
    )


def render_inhibit_matcher() -> str:
    """Return the Alertmanager matcher for the kinds that inhibit `shift_unconfirmed`."""
    kinds = "|".join(kind for kind in AlertKind if kind.is_diagnosis)
    return f'  - source_matchers: [kind =~ "{kinds}"]\n'


def render_alert_tables(rules_text: str) -> str:
    """Return Markdown tables of the alert kinds, and of the pipeline rules in `rules_text`."""
    groups = {group["name"]: group["rules"] for group in yaml.safe_load(rules_text)["groups"]}
    rule_names: dict[str, list[str]] = {severity: [] for severity in reversed(get_args(Severity))}
    for rule in groups["confusion-pipeline"]:
        if "alert" in rule:
            rule_names[rule["labels"]["severity"]].append(f"`{rule['alert']}`")
    lines = [
        "",
        "| Rule about a model | `kind` | Severity | Inhibits `ShiftUnconfirmed` |",
        "| --- | --- | --- | --- |",
        *(
            f"| `{kind.rule_name}` | `{kind}` | {kind.severity} "
            f"| {'yes' if kind.is_diagnosis else 'no'} |"
            for kind in AlertKind
        ),
        "",
        "| Severity | Rules about the monitor and its inputs |",
        "| --- | --- |",
        *(
            f"| {severity} | {', '.join(names)} |"
            for severity, names in rule_names.items()
            if names
        ),
        "",
    ]
    return "\n".join(lines) + "\n"


def render_kind_table() -> str:
    """Return the Markdown table of the conditions under which each kind fires and resolves."""
    rows = "".join(
        f"| `{kind}` | {kind.severity} | {kind.description} | {kind.resolution} |\n"
        for kind in AlertKind
    )
    header = "| Kind | Severity | Fires when | Resolves when |\n| --- | --- | --- | --- |"
    return f"\n{header}\n{rows}\n"


def render_runbook_steps() -> str:
    """Return each alert kind's numbered steps and closing notes as JSON, for the alert page."""

    def parse_section(markdown: str) -> dict[str, list[str]]:
        plain_text = re.sub(r"\[([^]]+)\]\([^)]+\)|\*+([^*]+)\*+", r"\1\2", markdown)
        _, *blocks = (
            " ".join(block.split()) for block in re.split(r"\n\n|\n(?=\d+\. )", plain_text)
        )
        steps = [block for block in blocks if re.match(r"\d+\. ", block)]
        return {
            "steps": [step.partition(" ")[2] for step in steps],
            "notes": [block for block in blocks if block not in steps],
        }

    sections = read_sections()
    runbook = {kind.value: parse_section(sections[kind.rule_name]) for kind in AlertKind}
    return json.dumps(runbook, indent=2) + "\n"


def replace_generated_region(path: Path, content: str) -> str:
    """Return the text of `path` with `content` between its BEGIN and END marker lines."""
    text, count = _GENERATED_REGION.subn(
        lambda match: match[1] + content + match[2], path.read_text("utf-8")
    )
    if count != 1:
        raise SystemExit(f"{path} has {count} generated regions; expected 1")
    return text


def render_files() -> dict[Path, str]:
    """Return the up-to-date text of each wholly or partly generated file, by path."""
    rules = ROOT / "deploy/prometheus/rules.yml"
    alertmanager = ROOT / "deploy/alertmanager/alertmanager.yml"
    on_call, metrics = ROOT / "docs/on-call.md", ROOT / "docs/metrics.md"
    verdict = ROOT / "docs/verdict.md"
    rules_text = replace_generated_region(rules, render_verdict_rules())
    return render_dashboards() | {
        rules: rules_text,
        ROOT / "monitor/report/templates/runbook.json": render_runbook_steps(),
        alertmanager: replace_generated_region(alertmanager, render_inhibit_matcher()),
        on_call: replace_generated_region(on_call, render_alert_tables(rules_text)),
        verdict: replace_generated_region(verdict, render_kind_table()),
        metrics: reference.update_reference(metrics.read_text("utf-8")),
    }


if __name__ == "__main__":
    for output_path, output_text in render_files().items():
        output_path.write_text(output_text, encoding="utf-8")
