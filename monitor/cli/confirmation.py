"""The confirmation that a command asks for before it changes stored data."""

import argparse
import sys
from collections.abc import Callable

from monitor.util.errors import MonitorError


def add_yes_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")


def run_confirmed(args: argparse.Namespace, apply: Callable[[bool], None]) -> None:
    """Call `apply(True)` as a dry run, ask, and call `apply(False)`. --yes skips to the last step.

    `apply` prints its effect. Raises MonitorError unless the answer is yes.
    """
    if not args.yes:
        apply(True)
        if not sys.stdin.isatty():
            raise MonitorError("nothing was changed: add --yes, as there is no terminal to ask on")
        print("Go ahead? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise MonitorError("cancelled; nothing was changed")
    apply(False)
