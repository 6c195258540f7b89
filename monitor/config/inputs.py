"""The source and field mapping of a model's predictions and labels."""

import io
import re
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta

from monitor.config.base import Section
from monitor.config.paths import Field, parse_field

Value = str | int | float | bool
FieldTest = dict[str, Value | tuple[Value, ...]]  # every path must equal one of its values
Condition = FieldTest | tuple[FieldTest, ...]  # at least one test must pass

EPOCH_UNITS = {"epoch_s": 10**9, "epoch_ms": 10**6, "epoch_us": 10**3, "epoch_ns": 1}  # in ns
_SEPARATOR_PATTERN = r"[\t\x01\x1f !#-/:-@^|~]"


def get_condition_tests(condition: Condition) -> tuple[FieldTest, ...]:
    """Return the alternative tests of `condition` as a tuple, which is empty for no condition."""
    return condition if isinstance(condition, tuple) else (condition,) if condition else ()


class InputSettings(Section, frozen=True, kw_only=True):
    """Settings common to predictions and labels. A field that is None defaults to its key."""

    id: Field | None = None
    id_parts: tuple[Field, ...] = ()  # the fields of a composite id
    ts: Field | None = None
    model: Field | bool | None = None  # the field that routes a record to a model
    where: Condition = ()
    skip_where: Condition = ()
    values: dict[str, Value] = {}  # input value -> class
    skip: tuple[Value, ...] = ()  # values whose records are skipped, not rejected
    time_format: str | None = None
    timezone: str = "UTC"
    separator: str | None = None
    escape: str | None = None  # precedes a quote inside a quoted CSV cell
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.model is True:
            raise ValueError("`model` must be a field, or false")
        if self.id_parts and self.id:
            raise ValueError("set `id` or `id_parts`, not both")
        if len(self.id_parts) == 1:
            raise ValueError("`id_parts` needs at least two fields; for one, set `id`")
        for key, field in self.get_mapped_fields().items():
            try:
                parse_field(field)
            except ValueError as error:
                raise ValueError(f"`{key}`: {error}") from None
        if self.time_format not in (None, *EPOCH_UNITS) and not re.search(
            r"%[YyFDs+]", self.time_format or ""
        ):
            raise ValueError(
                f'`time_format` must be like "%d/%m/%Y %H:%M", or one of {", ".join(EPOCH_UNITS)}'
            )
        if self.separator is not None and not re.fullmatch(_SEPARATOR_PATTERN, self.separator):
            raise ValueError('`separator` must be one character, such as ";" or "\\t"')
        if self.escape is not None and (
            not re.fullmatch(r"[!-+/:<-@\[-`{}~]", self.escape) or self.escape == self.separator
        ):
            raise ValueError("`escape` must be one character other than a separator, such as '\\'")
        try:
            if self.timezone != "UTC":
                ZoneInfo(self.timezone)
        except (LookupError, ValueError, OSError):
            raise ValueError('`timezone` must be a name such as "Europe/Berlin"') from None
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError('`encoding` must be a name such as "cp1252" or "utf-16"') from None

    def get_id_fields(self) -> dict[str, Field]:
        """Return the field of the id, or of each of its parts, by config key."""
        parts = {f"id_parts[{index}]": field for index, field in enumerate(self.id_parts)}
        return parts or {"id": self.id or "id"}

    def get_mapped_fields(self) -> dict[str, Field]:
        """Return the explicitly configured fields, by config key."""
        return (
            (self.get_id_fields() if self.id_parts else {})
            | self._get_configured_fields("id", "ts", "model")
            | self._get_filter_fields("where")
            | self._get_filter_fields("skip_where")
        )

    def _get_filter_fields(self, key: str) -> dict[str, Field]:
        """Return the paths that the condition `key` tests, keyed as "KEY.PATH"."""
        return {
            f"{key}.{path}": path
            for test in get_condition_tests(getattr(self, key))
            for path in test
        }

    def _get_configured_fields(self, *keys: str) -> dict[str, Field]:
        """Return the settings among `keys` that are neither None nor False."""
        return {key: getattr(self, key) for key in keys if getattr(self, key) not in (None, False)}


class PredictionInput(InputSettings, frozen=True, kw_only=True):
    """The settings of `[models.NAME.predictions]`."""

    topic: str = "predictions"
    score: Field | None = None
    scores: str | dict[str, Field] | None = None  # a list in the order of `classes`, or by class
    prediction: Field | None = None
    action: Field | None = None
    version: Field | None = None
    amount: Field | None = None
    weight: Field | None = None
    segments: dict[str, Field] = {}
    tombstones: Literal["reject", "skip"] = "reject"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score and self.scores:
            raise ValueError("set `score` or `scores`, not both")

    def get_mapped_fields(self) -> dict[str, Field]:
        fields = super().get_mapped_fields() | self._get_configured_fields(
            "score", "prediction", "action", "version", "amount", "weight"
        )
        if isinstance(self.scores, dict):
            fields |= {f"scores.{name}": field for name, field in self.scores.items()}
        else:
            fields |= self._get_configured_fields("scores")
        return fields | {f"segments.{name}": field for name, field in self.segments.items()}


class LabelFeed(InputSettings, frozen=True, kw_only=True):
    """The settings of one label feed: `[models.NAME.labels]`."""

    name: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$")] = "labels"
    topic: str = "labels"
    precedence: int = 0  # a higher one overrides a lower one, regardless of time
    label: Field | None = None
    constant: Value | None = None  # the class of every record of this feed
    withdraw: tuple[Value, ...] = ()  # values that withdraw the feed's label
    withdraw_where: Condition = ()
    tombstones: Literal["reject", "skip", "withdraw"] = "reject"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name == "predictions":
            raise ValueError('the `name` "predictions" is reserved; rename the label feed')
        if self.constant is not None and (self.label or self.values or self.skip or self.withdraw):
            raise ValueError("`constant` replaces `label`, `values`, `skip` and `withdraw`")
        has_id_outside_value = all(
            any(path.root for path in parse_field(field)) for field in self.get_id_fields().values()
        )
        if self.tombstones == "withdraw" and not has_id_outside_value:
            raise ValueError('a tombstone has no value, so "withdraw" needs an `id` such as "$key"')

    def get_mapped_fields(self) -> dict[str, Field]:
        return (
            super().get_mapped_fields()
            | self._get_configured_fields("label")
            | self._get_filter_fields("withdraw_where")
        )
