"""Writes each dashboard's JSON to grafana/dashboards/."""

from grafana.render import render_dashboards

for path, text in render_dashboards().items():
    path.write_text(text, encoding="utf-8")
