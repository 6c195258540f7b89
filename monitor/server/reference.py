"""Derives the metric reference and the upper bound on series from the catalogue."""

from math import prod

from monitor.config import Config, Model
from monitor.config.load import parse_config
from monitor.domain.alerts import SEVERITIES
from monitor.server import catalogue

MARK = "<!-- Generated from monitor/server/catalogue.py from here on. -->"


def compute_series_bound(config: Config) -> int:
    """Return the maximum number of series that one worker can export, for any input."""
    worker_bound = sum(
        metric.max_series or (len(config.serve.webhooks) if metric.labels else 1)
        for metric in catalogue.CATALOGUE
        if "model" not in metric.labels
    )
    return worker_bound + sum(
        _compute_model_bound(config, model) for model in config.models.values()
    )


def _compute_model_bound(config: Config, model: Model) -> int:
    """Return the maximum number of series that have the name of `model` as their model label."""
    class_count = len(model.classes)
    cardinalities = {
        "model": 1,
        "version": 1 + catalogue.MAX_VERSIONS,
        "span": len(config.serve.spans),
        "ending": 2,
        "actual": class_count,
        "predicted": class_count,
        "class": 1 if model.is_binary else class_count,
        "figure": len(catalogue.INTERVAL_RATES) + len(catalogue.AMOUNT_RATES),
        "action": len(model.actions) + bool(model.actions),
        "method": 2,
        "rate": len(catalogue.BASELINE_RATES),
        "bound": len(catalogue.BOUNDS),
        "currency": 1,
        "limit": len(model.limits),
        "feed": len(model.feeds),
        "kind": len(SEVERITIES),
    }
    return sum(
        metric.max_series or prod(cardinalities[label] for label in metric.labels)
        for metric in catalogue.CATALOGUE
        if "model" in metric.labels
    )


def update_reference(markdown: str) -> str:
    """Return `markdown` with everything from MARK on regenerated from the catalogue."""
    default_config = parse_config("")
    bounds = {
        class_count: _compute_model_bound(default_config, Model(classes=tuple(range(class_count))))
        for class_count in (2, 3, 10, 30)
    }
    lines = [
        MARK,
        "",
        "## The bound on series",
        "",
        f"A worker exports at most {compute_series_bound(default_config) - bounds[2]} "
        "series of its own "
        f"and {sum('webhook' in metric.labels for metric in catalogue.CATALOGUE)} for each "
        "webhook. With the default spans, one feed and no actions, each model adds at most:",
        "",
        "| Classes | Series |",
        "| --- | --- |",
        *(f"| {class_count} | {bound:,} |" for class_count, bound in bounds.items()),
        "",
        "No input can exceed this. Records determine only the versions (the latest "
        f"{catalogue.MAX_VERSIONS} are exported), the alerts (the text of {catalogue.MAX_ALERTS} "
        f"for each model) and the partitions ({catalogue.MAX_PARTITIONS}). Names are truncated to "
        f"{catalogue.MAX_NAME} characters and texts to {catalogue.MAX_TEXT:,}. Segments have no "
        "series: read them from the SQL views.",
        "",
        "## Labels",
        "",
        "| Label | Value |",
        "| --- | --- |",
        *(f"| `{name}` | {meaning} |" for name, meaning in catalogue.LABELS.items()),
        "",
        "## Metrics",
        "",
        "Names that end in `_total` are counters. The rest can decrease, and are gauges.",
        "",
        "| Metric | Labels | Meaning |",
        "| --- | --- | --- |",
        *(
            f"| `{metric.name}` | {', '.join(metric.labels)} | {metric.help} |"
            for metric in catalogue.CATALOGUE
        ),
    ]
    return markdown.partition(MARK)[0] + "\n".join(lines) + "\n"
