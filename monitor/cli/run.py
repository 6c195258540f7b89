"""`monitor run`: the long-running worker."""

import argparse
import logging
import signal
import threading
import time

from msgspec.structs import replace

from monitor.app.worker import run_worker
from monitor.cli.common import make_argument_type
from monitor.cli.tuning import tune_garbage_collector
from monitor.config.load import load_config
from monitor.config.serve import parse_address, parse_host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=make_argument_type(_validate_address),
        metavar="HOST:PORT",
        help="default: 127.0.0.1:9464",
    )
    parser.add_argument(
        "--allowed-host",
        action="append",
        default=[],
        type=make_argument_type(_validate_host),
        metavar="HOST",
        help="a Host header to accept, besides `serve.allowed_hosts`; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    """Serve until SIGTERM or SIGINT."""
    config = load_config(args.config, args.database)
    serve = replace(
        config.serve,
        listen=args.listen or config.serve.listen,
        allowed_hosts=(*config.serve.allowed_hosts, *args.allowed_host),
    )
    config = replace(config, serve=serve)
    _configure_logging()
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Set the event from a new thread: the interrupted thread may hold its lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop.set).start())
    tune_garbage_collector()
    run_worker(config, stop)


def _validate_address(text: str) -> str:
    parse_address(text)
    return text


def _validate_host(text: str) -> str:
    if not parse_host(text):
        raise ValueError(f"{text!r} is not a host name, such as monitor.example.com")
    return text


def _configure_logging() -> None:
    """Send the package's log to standard error at level INFO, with UTC timestamps."""
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger = logging.getLogger("monitor")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
