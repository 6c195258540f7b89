"""Checks that each segment field has values that many predictions share."""

from collections.abc import Iterator

from monitor.check.diagnosis import format_subject
from monitor.check.finding import CheckFinding
from monitor.check.samples import InputSample

MIN_VALUE_COUNT = 200
MAX_SINGLETON_SHARE = 0.95


def check_segment_fields(sample: InputSample) -> Iterator[CheckFinding]:
    """Warn about each text field whose sampled values are nearly all unique to one item."""
    model = sample.mapping.model
    for field in model.text_segments:
        items = sample.frame.unique("id")  # several versions may have scored one item
        values = items[f"segment_{model.segments.index(field)}"]
        values = values.filter(values != "")
        singleton_count = int(values.is_unique().sum())
        if len(values) >= MIN_VALUE_COUNT and singleton_count > MAX_SINGLETON_SHARE * len(values):
            yield CheckFinding(
                "warning",
                format_subject(sample),
                f"`{field}` is of no use as a segment: {singleton_count:,} of {len(values):,} "
                "sampled items have a value of their own. Remove it from `segments`, or add it to "
                "`numeric_segments` if it is a quantity",
            )
