"""The result type of the checks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class CheckFinding(NamedTuple):
    """One message about `subject`, with optional example records as column-to-text mappings."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    examples: Sequence[dict[str, str]] = ()
