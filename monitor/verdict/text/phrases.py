"""The phrases that summaries and explanations share."""

from collections.abc import Iterable

from monitor.config import Model
from monitor.util.formatting import format_count, format_datetime, format_interval, format_percent
from monitor.util.times import parse_time
from monitor.verdict.findings import Figures

_RATE_NAMES = {
    "recall": "recall",
    "fpr": "FPR",
    "amount_recall": "recall by amount",
    "amount_fpr": "FPR by amount",
}


def get_error_rate_name(key: str) -> str:
    """Return the name of a key of `figures` such as "fpr" or "recall:CLASS"."""
    rate, _, class_name = key.partition(":")
    return f"{_RATE_NAMES[rate]} for {class_name}" if class_name else _RATE_NAMES[rate]


def list_error_rate_keys(figures: Figures) -> list[str]:
    keys = [key for key in figures if key.partition(":")[0] in _RATE_NAMES]
    return sorted(keys, key=lambda key: (key.startswith("amount"), key.endswith("fpr"), key))


def get_main_key(figures: Figures) -> str:
    """Return the key of the figure that the alert is about."""
    rate: str = figures["rate"]
    if rate in _RATE_NAMES:
        return f"{rate}:{figures['class']}" if "class" in figures else rate
    return "decisions" if rate == "flag_rate" else rate


def get_name(figures: Figures, key: str) -> str:
    class_name = figures.get("class")
    if key == "decisions":
        return f"the share predicted {class_name}" if class_name else "the flag rate"
    if key == "prevalence":
        return f"the share of class {class_name}" if class_name else "prevalence"
    return get_error_rate_name(key)


def get_errors_name(model: Model, row: int) -> str:
    """Return the name of the items of class `row` that were predicted wrongly."""
    if not model.is_binary:
        return f"errors on class {model.class_names[row]}"
    return "misses" if row == model.positive_index else "false positives"


def format_level(change: Figures) -> str:
    """Return a rate, with its 95% interval unless that is too narrow to show."""
    level = format_percent(change["after"])
    if format_percent(change["low"]) == format_percent(change["high"]):
        return level
    return f"{level} ({format_interval((change['low'], change['high']))})"


def format_change(figures: Figures, key: str) -> str:
    change = figures[key]
    if change["after"] is None:
        return f"{get_name(figures, key)} moved from {format_percent(change['before'])}"
    verb = "rose" if change["after"] > change["before"] else "fell"
    before = format_percent(change["before"])
    return f"{get_name(figures, key)} {verb} from {before} to {format_level(change)}"


def format_comparison(figures: Figures, key: str, verb: str = "is") -> str:
    change, name = figures[key], get_name(figures, key)
    if change["after"] is None:
        return f"no labelled item tells {name}"
    return f"{name} {verb} {format_level(change)}, against {format_percent(change['before'])}"


def format_time(time: str) -> str:
    """Return an ISO 8601 time of `figures` in the short form of the text."""
    return format_datetime(parse_time(time))


def format_duration(hours: float) -> str:
    if hours >= 48:
        return f"{format_count(hours / 24)} days"
    return "an hour" if round(hours) == 1 else f"{format_count(round(hours))} hours"


def join_sentences(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def join_list(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
