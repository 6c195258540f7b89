"""`monitor init`: writes a commented config file."""

import argparse
import json
import re
from importlib.resources import files
from pathlib import Path

from monitor.util.errors import MonitorError

DEFAULT_MODEL_NAMES = {"general": "fraud", "card": "fraud", "spam": "spam", "audit": "fraud"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--template",
        choices=DEFAULT_MODEL_NAMES,
        default="general",
        help="card: reviews, fraud warnings and disputes; spam: users' reports of errors; "
        "audit: a random sample; default: general",
    )
    parser.add_argument("--model", metavar="NAME", help="default: fraud, or spam for that template")


def run(args: argparse.Namespace) -> None:
    """Write the config template. Refuses to overwrite a file or to store a database password."""
    default_name = DEFAULT_MODEL_NAMES[args.template]
    model_name = default_name if args.model is None else args.model
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", model_name):
        raise MonitorError("a model's name is made of letters, digits, `_` and `-`")
    text = "\n".join(
        (files("monitor.cli") / "templates" / f"{name}.toml").read_text(encoding="utf-8")
        for name in ("common", args.template)
    ).replace(f"models.{default_name}", f"models.{model_name}")
    if args.database:
        if re.search(r"://[^/]*:.*@|password=", args.database):
            raise MonitorError("keep a password out of the config: set MONITOR_DATABASE instead")
        line = f"database = {json.dumps(args.database, ensure_ascii=False)}"
        text = text.replace('#database = "sqlite:///monitor.db"', line)
    path = Path(args.config or "monitor.toml")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise MonitorError(f"{path} exists; remove it, or name another with --config") from None
    except OSError as error:
        raise MonitorError(f"{path}: {error.strerror}") from None
    print(f"Wrote {path}. Edit it, then try it with `monitor check`.")
