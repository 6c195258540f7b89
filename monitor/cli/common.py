"""Arguments and printing that several commands share."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from monitor.query.arguments import parse_timestamp

T = TypeVar("T")


def make_argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap `parse` as an argparse type that reports the message of its `ValueError`."""

    def parse_option(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_option


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME", help="which of the configured models")


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one array of objects")


def add_period_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --from and --to, parsed to epoch seconds as `start` and `end`."""
    time_type = make_argument_type(parse_timestamp)
    parser.add_argument(
        "--from", dest="start", type=time_type, metavar="T", help="from this time on"
    )
    parser.add_argument(
        "--to", dest="end", type=time_type, metavar="T", help="up to, not including"
    )


def print_json(rows: Iterable[dict[str, Any]]) -> None:
    """Print `rows` as one JSON array, one object per line."""
    print("[" + ",\n ".join(json.dumps(row, allow_nan=False) for row in rows) + "]")


def escape_control_characters(text: str) -> str:
    """Escape the non-printable characters of `text`, so that a terminal does not interpret them."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], **tabulate_options: Any
) -> None:
    """Print a table of escaped cells. Keyword arguments are passed to `tabulate`."""
    from tabulate import tabulate

    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    print(
        tabulate(
            cells,
            list(map(escape_control_characters, headers)),
            disable_numparse=True,
            **tabulate_options,
        )
    )
