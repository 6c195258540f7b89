"""Runs the `monitor` command with overridden constants, and optionally signals itself.

usage: python -m tests.faults.child PLAN ARGUMENT...

PLAN is JSON. `constants` sets module constants by their dotted names. With `signal`, the process
sends that signal to itself after its `after`th SQL statement inside the function `inside`. With
`midway`, it does so while PostgreSQL waits for the end of a multi-row statement.
"""

import importlib
import json
import os
import sys
import traceback

from psycopg import Pipeline
from sqlalchemy import Engine, event

from monitor.cli import main

plan = json.loads(sys.argv[1])

for path, value in plan["constants"].items():
    module, _, name = f"monitor.{path}".rpartition(".")
    getattr(importlib.import_module(module), name)  # fails if it has been renamed
    setattr(sys.modules[module], name, value)


def count_statement(*_):
    stack = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(sys._getframe()))
    if plan["after"] > 0 and plan["inside"] in stack:
        plan["after"] -= 1
        if not plan["after"]:
            print(f"signalling itself inside {plan['inside']}", file=sys.stderr, flush=True)
            os.kill(os.getpid(), plan["signal"])


if plan.get("midway"):
    original_exit = Pipeline.__exit__
    Pipeline.__exit__ = lambda *arguments: count_statement() or original_exit(*arguments)
elif "signal" in plan:
    event.listen(Engine, "after_cursor_execute", count_statement)

sys.exit(main(sys.argv[2:]))
