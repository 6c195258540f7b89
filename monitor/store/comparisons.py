"""Reads two periods for the slice search, from the join log or else from the count tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.stats.arrays import Floats
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.explanation import Explanation
from monitor.stats.slices.sample import Span
from monitor.store.item_sample import ItemReader, read_segment_samples
from monitor.store.reading import ModelReader
from monitor.util.times import DAY, HOUR, WEEK

SAMPLE_SIZE = 20_000  # for each period, of the flagged items and of the others; errors are extra
MIN_REFERENCE_SECONDS = 4 * WEEK
MAX_REFERENCE_SECONDS = 90 * DAY


class Comparisons(NamedTuple):
    """`parts` is one comparison with all fields, or without `items` one for each text field."""

    parts: list[PeriodComparison]
    items: ItemReader | None  # None if the periods are past the retention of the join log
    before: Span
    after: Span


def get_reference_span(model: Model, after: Span, as_of: int) -> Span:
    """Return the default period to compare `after` with, which directly precedes it.

    It reaches back to items whose labels are complete, so that it shows the whole delay curve.
    """
    length = max(
        MIN_REFERENCE_SECONDS, min(model.horizon - (as_of - after[0]), MAX_REFERENCE_SECONDS)
    )
    return after[0] - max(length, after[1] - after[0]) // HOUR * HOUR, after[0]


def get_alert_span(alert: Alert, now: int) -> Span:
    """Return the period of `alert`, from the hour of its onset to its end or to `now`."""
    start = min(alert.onset, alert.started_at - 1) // HOUR * HOUR
    return start, max(alert.ended_at or now, alert.started_at)


def read_comparisons(
    reader: ModelReader,
    before: Span,
    after: Span,
    as_of: int,
    now: int,
    version: str | None = None,
    is_interactive: bool = False,
) -> Comparisons:
    """Read the periods as known before `as_of`, when the event clock is `now`.

    The reference is cut to the retention if enough of it remains. Otherwise both periods are read
    from the `segments` table, and rounded down to whole days. `version` and
    `is_interactive` are passed to `ItemReader`.
    """
    model = reader.model
    retained = max(before[0], -(-(now - model.retention_seconds) // HOUR) * HOUR), before[1]
    if retained[1] - retained[0] >= min(before[1] - before[0], 2 * (after[1] - after[0]), WEEK):

        def get_budgets(item_counts: Floats) -> Floats:
            is_after = np.arange(len(item_counts)) >= after[0] // HOUR - retained[0] // HOUR
            is_before = np.arange(len(item_counts)) < (retained[1] - retained[0]) / HOUR
            hour_counts = [
                max(int(np.count_nonzero(item_counts[mask])), 1) for mask in (is_after, is_before)
            ]
            return np.where(is_after, *(SAMPLE_SIZE / count for count in hour_counts))

        items = ItemReader(reader, version, is_interactive)
        sample = items.read_sample([retained, after], get_budgets)
        return Comparisons(
            [PeriodComparison(model, sample, retained, after, as_of)], items, retained, after
        )
    before, after = ((start // DAY * DAY, end // DAY * DAY) for start, end in (before, after))
    samples = read_segment_samples(reader, (before[0], after[1]), version)
    parts = [PeriodComparison(model, sample, before, after, as_of) for sample in samples]
    return Comparisons(parts, None, before, after)


def select_explanation(explanations: Sequence[Explanation]) -> Explanation:
    """Return the best of the explanations of one rate by different fields.

    A change in a slice's own rate comes before a shift of traffic, and then the lowest p-value.
    """
    return min(
        explanations,
        key=lambda one: min(((s.cause == "mix", s.p_value) for s in one.slices), default=(True, 2)),
    )
