"""Builds messages about mismatches between an input's fields and its config."""

import difflib
import re
from collections.abc import Callable, Sequence

from monitor.config.paths import Field, parse_field
from monitor.decode.formats.columns import normalize_column_name
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.mapping.converter import quote_field

FieldPredicate = Callable[[Field], bool]

_NAME_HINTS = {
    "id": ("id", "uuid", "ref", "key"),
    "ts": ("ts", "time", "timestamp", "date", "at"),
    "score": ("score", "probability", "proba", "prob", "risk"),
    "prediction": ("prediction", "predicted", "decision", "class"),
    "action": ("action", "decision", "outcome", "verdict"),
    "label": ("label", "outcome", "actual", "truth", "is", "status", "target", "class"),
}


def describe_missing_required(
    mapping: InputMapping,
    has_field: FieldPredicate,
    field_names: Sequence[str],
    *,
    has_timestamps: bool = False,
) -> list[str]:
    """Return a message for each required field for which `has_field` is false.

    `field_names` are the input's actual fields, used for suggestions. With `has_timestamps`, the
    records carry a Kafka timestamp, so `ts` is not required.
    """
    return [
        _format_missing_field(mapping, keys, field_names)
        for keys in mapping.required
        if not any(has_field(mapping.fields[key]) for key in keys)
        and not (has_timestamps and keys == ("ts",))
    ]


def describe_missing_optional(
    mapping: InputMapping, has_field: FieldPredicate, field_names: Sequence[str]
) -> list[str]:
    """Return a message for each optional field that is configured but missing from the input."""
    configured_keys = set(mapping.settings.get_mapped_fields())
    if _suggest_field_name(
        "ts", "ts", _list_unmapped_names(mapping, field_names)
    ):  # a time field would be ignored
        configured_keys.add("ts")
    required_keys = {keys[0] for keys in mapping.required if len(keys) == 1} - {"ts"}
    return [
        _format_missing_field(mapping, (key,), field_names)
        for key, field in mapping.fields.items()
        if (key in configured_keys or key.startswith("segments."))
        and key not in required_keys
        and not key.partition(".")[0].endswith("where")
        and field != "$timestamp"
        and not has_field(field)
    ]


def has_score_field(mapping: InputMapping, field_names: Sequence[str]) -> bool:
    """Return whether a label input has the model's score field among `field_names`.

    This happens when a shell expands `replay *.csv`: all files but the first become label files.
    """
    score_names = {
        normalize_column_name(path.text)
        for path in parse_field(mapping.model.predictions.score or "score")
    }
    return mapping.role != "predictions" and not score_names.isdisjoint(
        map(normalize_column_name, field_names)
    )


def _format_missing_field(
    mapping: InputMapping, keys: Sequence[str], field_names: Sequence[str]
) -> str:
    """Describe the missing field `keys[0]` (or its alternatives) and the setting that fixes it."""
    input_type, key = mapping.section.rpartition(".")[2], keys[0]
    expected = " or ".join(quote_field(mapping.fields[key]) for key in keys)
    suggestion = _suggest_field_name(
        key, parse_field(mapping.fields[key])[0].text, _list_unmapped_names(mapping, field_names)
    )
    if suggestion:
        setting = f'`{key} = "{suggestion}"`'
        actual = f"`{suggestion}`"
    else:
        setting = f"`{key}`"
        actual = (
            ", ".join(f"`{name}`" for name in _filter_printable_names(field_names)[:20])
            or "no fields"
        )
    fix = f"set {setting}" if not key.startswith("where.") else "change `where`"
    return (
        f"{input_type} have {actual}, but the config reads {expected}; "
        f"{fix} under {mapping.config_location}"
    )


def _list_unmapped_names(mapping: InputMapping, field_names: Sequence[str]) -> list[str]:
    """Return the printable `field_names` that `mapping` does not read."""
    mapped_names = {normalize_column_name(path.text) for path in collect_paths([mapping])}
    return [
        name
        for name in _filter_printable_names(field_names)
        if normalize_column_name(name) not in mapped_names
    ]


def _filter_printable_names(field_names: Sequence[str]) -> list[str]:
    """Return the names that can appear in a message: printable, of 1 to 100 characters."""
    return [name for name in field_names if 0 < len(name) <= 100 and name.isprintable()]


def _suggest_field_name(key: str, expected_name: str, field_names: Sequence[str]) -> str | None:
    """Return the field that most resembles `expected_name` or a usual name for `key`, if any."""
    if close_matches := difflib.get_close_matches(expected_name, field_names, n=1, cutoff=0.75):
        return close_matches[0]
    for hint in _NAME_HINTS.get(key, (normalize_column_name(expected_name),)):
        for name in field_names:
            if hint in _split_field_name(name):
                return name
    return None


def _split_field_name(name: str) -> list[str]:
    """Split the last component of a snake_case or camelCase path into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.rpartition(".")[2])]
