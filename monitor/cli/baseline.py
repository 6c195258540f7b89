"""`monitor baseline`: shows a model's baseline, or accepts a change as the new baseline."""

import argparse
import time
from typing import TYPE_CHECKING, Any

from monitor.cli.common import add_json_argument, add_model_argument, make_argument_type, print_json
from monitor.cli.querying import print_figures, print_paragraph
from monitor.config import Model, require_single_model
from monitor.config.load import load_config
from monitor.domain.alerts import SEVERITIES
from monitor.query.arguments import parse_annotation_text
from monitor.util import formatting
from monitor.util.errors import MonitorError
from monitor.util.times import format_time

if TYPE_CHECKING:
    from monitor.report.model_state import ModelState
    from monitor.store.reading import ModelReader
    from monitor.verdict.status import Status

_MAX_ACCEPT_ATTEMPTS = 5  # `monitor run` may store a verdict between this command's read and write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "--accept",
        nargs="?",
        const=True,
        metavar="ALERT_ID",
        help="end one open alert, or all, and make what they report the new normal",
    )
    parser.add_argument(
        "--note",
        type=make_argument_type(parse_annotation_text),
        metavar="TEXT",
        help="why it is accepted; shown with the alert and in the review",
    )
    parser.add_argument("--kind", choices=SEVERITIES, help="accept only alerts of this kind")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.accept is None and (args.kind or args.note):
        raise MonitorError(f"{'--kind' if args.kind else '--note'} goes with --accept")
    if args.accept is not None:
        _accept_alerts(args)
    else:
        _print_baselines(args)


def _print_baselines(args: argparse.Namespace) -> None:
    """Print each selected model's state and baseline rates, as text or JSON."""
    from monitor.cli.opening import open_readers
    from monitor.query.snapshot import CountsSnapshot
    from monitor.query.status import read_status
    from monitor.report.state_reader import read_current_state

    with open_readers(args) as model_readers:
        entries = [
            (
                reader.model.name,
                read_status(reader),
                read_current_state(CountsSnapshot(reader), int(time.time())),
            )
            for reader in model_readers
        ]
    if args.json:
        print_json(_build_record(*entry) for entry in entries)
        return
    for index, (name, status, state) in enumerate(entries):
        if index:
            print_paragraph()
        for condition in state.conditions:
            print_paragraph(
                f"{name}: {condition.name}. {condition.summary} {condition.advice}".strip()
            )
        if status.baseline:
            period = status.baseline_period
            print_paragraph(
                f"Baseline: {status.baseline_source}"
                + (
                    f", fitted to the incident-free hours of {formatting.format_span(*period)}"
                    if period
                    else ""
                )
            )
            rows = [
                [
                    _format_rate_title(rate),
                    formatting.format_percent(band.value),
                    formatting.format_interval(band[1:]),
                ]
                for rate, band in status.baseline.items()
            ]
            print_figures(["rate", "baseline", "too small a change to matter"], rows)
        if status.detectable_in_week:
            print_paragraph(_describe_sensitivity(status.detectable_in_week))


def _describe_sensitivity(detectable_rates: dict[str, float | None]) -> str:
    changes = [
        f"no change in {_format_rate_title(rate)}"
        if value is None
        else f"{_format_rate_title(rate)} of {formatting.format_percent(value)}"
        for rate, value in reversed(detectable_rates.items())
    ]
    return f"The smallest changes that this traffic would show within a week: {'; '.join(changes)}."


def _format_rate_title(rate: str) -> str:
    """Return the display name of a baseline key, such as "recall" or "recall:CLASS"."""
    name, _, class_name = rate.partition(":")
    title = "misses per prediction" if name == "misses" else formatting.get_rate_title(name)
    return f"{title} of {class_name}" if class_name else title


def _build_record(model: str, status: "Status", state: "ModelState") -> dict[str, Any]:
    start, end = map(format_time, period) if (period := status.baseline_period) else (None, None)
    return {
        "model": model,
        **state.to_json(),
        "verdict": status.state,
        "source": status.baseline_source or None,
        "start": start,
        "end": end,
        "matrix": status.baseline_matrix,
        "rates": {name: band._asdict() for name, band in status.baseline.items()},
        "detectable_in_week": status.detectable_in_week,
    }


def _select_model(readers: list["ModelReader"], alert_id: str | None) -> Model:
    """Return the model that has the alert `alert_id`, or without one the only model."""
    if alert_id is None:
        return require_single_model([reader.model for reader in readers])
    for reader in readers:
        if any(alert.id == alert_id for alert in reader.read_alerts()):
            return reader.model
    raise MonitorError(
        f"there is no alert with the id {alert_id!r}; `monitor alerts --open` lists the ids"
    )


def _accept_alerts(args: argparse.Namespace) -> None:
    """End the model's open alerts and reset its baseline, retrying on a concurrent write."""
    from monitor.evaluation.model_evaluator import ModelEvaluator
    from monitor.store.database import Database
    from monitor.store.reading import create_readers

    config = load_config(args.config, args.database)
    alert_id = None if args.accept is True else args.accept
    with Database(config.database, create=False) as database:
        with database.read() as connection:
            model = _select_model(create_readers(connection, config, args.model), alert_id)
        attempts = (
            ModelEvaluator.load(database, model).accept_alerts(
                database, args.kind, alert_id, args.note or ""
            )
            for _ in range(_MAX_ACCEPT_ATTEMPTS)
        )
        ended_alerts = next((result for result in attempts if result is not None), None)
    if ended_alerts is None:
        raise MonitorError(
            f"--accept conflicted with a running worker {_MAX_ACCEPT_ATTEMPTS} times; try again"
        )
    if args.json:
        print_json(alert.to_json() for alert in ended_alerts)
        return
    for alert in ended_alerts:
        print_paragraph(f"Accepted {alert.kind}: {alert.summary}")
    print_paragraph(
        "The baseline now starts at the onset, and is learned anew from the next hour on."
        if ended_alerts
        else "No such alert is open, so nothing has changed."
    )
