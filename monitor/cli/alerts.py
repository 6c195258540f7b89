"""`monitor alerts`: lists stored alerts."""

import argparse
import textwrap

from monitor.cli.common import (
    add_json_argument,
    add_model_argument,
    add_period_arguments,
    escape_control_characters,
    print_json,
    print_table,
)
from monitor.domain.alerts import SEVERITIES, Alert
from monitor.domain.annotations import ACCEPTANCE_NOTE_KEY, Annotation, find_nearby_annotations
from monitor.query.arguments import validate_time_order
from monitor.util.formatting import format_datetime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_period_arguments(parser)
    parser.add_argument("--open", action="store_true", help="only those that are still firing")
    parser.add_argument("--kind", choices=SEVERITIES, help="only those of this kind")
    parser.add_argument(
        "--explain", action="store_true", help="add the parts of each change, and what to do next"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Print the alerts that match the filters, oldest first."""
    from monitor.cli.opening import open_readers

    validate_time_order(args.start, args.end)
    with open_readers(args) as model_readers:
        alerts = [
            alert
            for reader in model_readers
            for alert in reader.read_alerts()
            if _matches_filters(alert, args)
        ]
        annotations = [one for reader in model_readers for one in reader.read_annotations()]
    nearby = {alert.id: find_nearby_annotations(annotations, alert) for alert in alerts}
    alerts.sort(key=lambda alert: (alert.started_at, alert.model))
    if args.json:
        print_json(
            alert.to_json() | {"annotations": [one.to_json() for one in nearby[alert.id]]}
            for alert in alerts
        )
    elif not alerts:
        print("No alerts. `monitor baseline` says whether verdicts have begun.")
    elif args.explain:
        print("\n\n".join(_format_with_explanation(alert, nearby[alert.id]) for alert in alerts))
    else:
        headers = ["id", "model", "kind", "started (UTC)", "ended", "summary"]
        rows = [
            (
                alert.id,
                _format_subject(alert),
                alert.kind,
                format_datetime(alert.started_at, year=True),
                _format_end(alert),
                " ".join([alert.summary, *_format_notes(alert, nearby[alert.id])]),
            )
            for alert in alerts
        ]
        print_table(headers, rows, maxcolwidths=[None, 20, None, None, None, 60])


def _matches_filters(alert: Alert, args: argparse.Namespace) -> bool:
    """Return whether `alert` passes --open and --kind, and fired at any time in the period."""
    ended_at = alert.ended_at
    if ended_at is not None and (args.open or (args.start is not None and ended_at <= args.start)):
        return False
    return args.kind in (None, alert.kind) and (args.end is None or alert.started_at < args.end)


def _format_subject(alert: Alert) -> str:
    return f"{alert.model} {alert.version}".strip()


def _format_end(alert: Alert) -> str:
    return "firing" if alert.ended_at is None else format_datetime(alert.ended_at)


def _format_notes(alert: Alert, nearby: list[Annotation]) -> list[str]:
    """Return a sentence for each annotation in `nearby`, and one if the alert was accepted."""
    notes = [f"Near the onset, {annotation.format_line()}" for annotation in nearby]
    if (note := alert.figures.get(ACCEPTANCE_NOTE_KEY)) is not None:
        notes.append(f"Accepted: {note}" if note else "Accepted")
    return [note if note.endswith((".", "!", "?")) else f"{note}." for note in notes]


def _format_with_explanation(alert: Alert, nearby: list[Annotation]) -> str:
    """Return the alert's title line, followed by its wrapped summary and explanation."""
    end = (
        _format_end(alert)
        if alert.ended_at is None
        else f"{_format_end(alert)} ({alert.figures.get('ended')})"
    )
    title = (
        f"{_format_subject(alert)}: {alert.kind}, "
        f"{format_datetime(alert.started_at, year=True)} UTC"
    )
    title += f", {end}" if alert.ended_at is None else f" to {end}"
    body = [
        textwrap.fill(
            escape_control_characters(text), 100, initial_indent="  ", subsequent_indent="  "
        )
        for text in (alert.summary, *_format_notes(alert, nearby), alert.explanation)
    ]
    return "\n".join([escape_control_characters(title), *body])
