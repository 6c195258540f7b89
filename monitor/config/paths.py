"""Parses field paths such as `data.scores[1]`, `$key`, `$header.ce_id` and `body.json().id`."""

import re
from enum import Enum
from functools import cache
from typing import NamedTuple

Field = str | tuple[str, ...]  # of several paths, the first with a value is used


class DecodeStep(Enum):
    """A path step that decodes a string value as JSON, a CSV row or base64."""

    JSON = "json"
    CSV = "csv"
    BASE64 = "base64"


class Wildcard(Enum):
    """The path step `[*]`, which selects every item of a list."""

    ITEMS = "*"


Step = str | int | DecodeStep | Wildcard

ROOTS = ("$key", "$header", "$timestamp")

_STEP_PATTERN = re.compile(
    r"""\.(?P<unpack>json|csv|base64)\(\)
      | \.(?P<name>[^.\[\]]+)
      | \[(?P<wildcard>\*)\]
      | \[(?P<index>-?\d{1,6})\]
      | \[(?P<quote>["'])(?P<quoted>.+?)(?P=quote)\]""",
    re.VERBOSE,
)


class FieldPath(NamedTuple):
    """A parsed path: its source `text`, and the `steps` to apply to its `root`."""

    text: str
    root: str  # one of ROOTS, or "" for the record itself
    steps: tuple[Step, ...]

    @property
    def has_wildcard(self) -> bool:
        return Wildcard.ITEMS in self.steps


@cache
def parse_field(field: Field) -> tuple[FieldPath, ...]:
    """Parse each alternative path of `field`. Raises ValueError if one is invalid."""
    if not field:
        raise ValueError("a field needs at least one non-empty path")
    return tuple(map(_parse_path, [field] if isinstance(field, str) else field))


def _parse_path(text: str) -> FieldPath:
    """Split a path into its root and steps. Raises ValueError on a syntax error or unknown root."""
    remaining = text if text.startswith("[") else f".{text}"
    steps: list[Step] = []
    while remaining:
        match = _STEP_PATTERN.match(remaining)
        if not match:
            raise ValueError(f'{text!r} is not a path; expected a form such as "data.scores[1]"')
        if match["unpack"]:
            steps.append(DecodeStep(match["unpack"]))
        elif match["wildcard"]:
            if Wildcard.ITEMS in steps:
                raise ValueError(f"{text!r} has more than one `[*]`")
            steps.append(Wildcard.ITEMS)
        elif match["index"]:
            steps.append(int(match["index"]))
        else:
            steps.append(match["name"] or match["quoted"])
        remaining = remaining[match.end() :]
    if not text.startswith("$"):
        return FieldPath(text, "", tuple(steps))
    root, *steps = steps
    if root not in ROOTS or (root == "$header" and not steps):
        raise ValueError(f"{text!r} must be $key, $header.NAME or $timestamp")
    return FieldPath(text, str(root), tuple(steps))
