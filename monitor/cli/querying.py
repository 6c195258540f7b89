"""Arguments and output helpers that the query commands share."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from monitor.cli.common import escape_control_characters, print_table
from monitor.util.times import format_duration

if TYPE_CHECKING:
    from monitor.query.snapshot import CountsSnapshot
    from monitor.stats.period import Period


def add_version_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", metavar="NAME", help="only this version of the model")


def print_paragraph(text: str = "") -> None:
    """Print `text` to standard output, with control characters escaped."""
    print(escape_control_characters(text))


def print_note(text: str) -> None:
    """Print `text` to standard error, with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr)


def print_widening_note(args: argparse.Namespace, step_seconds: int) -> None:
    """Print a note if --from or --to is not a multiple of `step_seconds`."""
    if any(time is not None and time % step_seconds for time in (args.start, args.end)):
        resolution = format_duration(step_seconds)
        print_note(f"note: the period is widened to the stored resolution of {resolution}")


@contextmanager
def open_snapshot(args: argparse.Namespace) -> Iterator["CountsSnapshot"]:
    """Yield the counts of the selected model. Raises `MonitorError` if the choice is ambiguous."""
    from monitor.cli.opening import open_readers
    from monitor.config import require_single_model
    from monitor.query.snapshot import CountsSnapshot

    with open_readers(args) as model_readers:
        require_single_model([reader.model for reader in model_readers])
        yield CountsSnapshot(model_readers[0], getattr(args, "version", None))


@contextmanager
def open_live_snapshot(args: argparse.Namespace) -> Iterator["CountsSnapshot"]:
    """Like `open_snapshot`, with a note that names the period's shadow versions."""
    with open_snapshot(args) as snapshot:
        print_shadow_note(snapshot, *snapshot.get_recent_days(args.start, args.end))
        yield snapshot


def print_shadow_note(snapshot: "CountsSnapshot", start: int, end: int) -> None:
    """Print a note if a version is left out of the totals of [start, end), in epoch seconds."""
    if shadows := snapshot.list_shadows(start, end):
        print_note(
            f"note: {', '.join(shadows)} ran in shadow and is left out on those days; see --version"
        )


def print_contradiction_notes(snapshot: "CountsSnapshot") -> None:
    """Print a warning for each setting that the model's counts contradict."""
    from monitor.query.contradictions import describe_contradiction

    for contradiction in snapshot.contradictions:
        text = describe_contradiction(snapshot.model, contradiction)
        print_note(f"warning: the counts of {snapshot.model.name} contradict the config. {text}")


def print_figures(headers: list[str], rows: list[list[str]]) -> None:
    """Print a non-empty table with its first column left-aligned and the others right-aligned."""
    if rows:
        print_paragraph()
        print_table(headers, rows, colalign=["left"] + ["right"] * (len(headers) - 1))


def print_basis(period: "Period") -> None:
    """Print the model, the date range, the basis and the positive class of `period`."""
    from monitor.report.period_text import describe_basis
    from monitor.util import formatting

    model, date_range = period.model, formatting.format_span(period.start, period.end)
    print_paragraph(f"{model.name}, {date_range} ({describe_basis(period)})")
    print_paragraph(f"Positive class: {model.class_names[model.positive_index]}")
