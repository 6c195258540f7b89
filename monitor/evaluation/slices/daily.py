"""The search at each midnight: new degradations of slices, and the state of the open ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert, AlertIdentity
from monitor.evaluation.slices import schedule
from monitor.evaluation.slices.tracking import (
    SliceTracking,
    get_alert_slices,
    is_publishable,
    is_slice_alert,
    mask_members,
    remove_reported,
)
from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.slices.alert_rates import get_alert_rates
from monitor.stats.slices.comparison import PeriodComparison
from monitor.stats.slices.conditions import mask_slice
from monitor.stats.slices.degradation import (
    Degradation,
    find_degradations,
    get_searched_rates,
    has_recovered,
)
from monitor.stats.slices.explanation import RateEstimate, describe_slices, estimate_rate
from monitor.stats.slices.rates import RATES, SliceRate
from monitor.stats.slices.records import build_slice_record, parse_conditions
from monitor.stats.slices.sample import ItemSample, Span
from monitor.stats.slices.screening import ErrorScreen
from monitor.store.database import Database
from monitor.store.item_sample import ItemReader, read_segment_samples
from monitor.store.reading import ModelReader
from monitor.util.times import DAY

MAX_READ_AHEAD_DAYS = 45  # in a replay, one read of the join log serves this many midnights
MIN_CURRENT_COMPLETENESS = 0.2  # of the labels of a window, for its rate to be shown as current
SILENT_ITEM_COUNT = 10  # a slice is gone once this many of its sampled items have failed to come


class SliceFinding(NamedTuple):
    rate: SliceRate  # the one that worsened
    onset: int  # epoch seconds
    record: dict[str, Any]  # see `build_slice_record`
    rest: RateEstimate | None  # the rate of the other traffic since the onset
    tracking: SliceTracking


@dataclass
class DailyResult:
    findings: list[SliceFinding] = field(default_factory=list)
    recovered: set[AlertIdentity] = field(default_factory=set)
    # The rate of each open alert's slice, and the start of the period that it is of.
    current: dict[AlertIdentity, tuple[RateEstimate, int]] = field(default_factory=dict)


def get_hourly_budgets(item_counts: Floats) -> Floats:
    """Return how many items to sample in each hour: more, but ever fewer, of a larger volume."""
    return np.asarray(np.clip(2 * np.sqrt(item_counts), 20, 100))


class DailySearch:
    """Searches one model's midnights in ascending order, in one thread at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._samples: list[tuple[ItemSample, ErrorScreen]] = []
        self._sampled_span = 0, 0

    def search_midnight(
        self, database: Database, midnight: int, complete_until: int, alerts: Sequence[Alert]
    ) -> DailyResult:
        """Search what was known at `midnight`. Every record before `complete_until` is stored."""
        result, periods = DailyResult(), schedule.get_due_periods(self._model, midnight)
        if not self._sampled_span[0] <= periods[-1][0][0] < midnight <= self._sampled_span[1]:
            self._read_samples(database, midnight, complete_until)
        samples = self._samples
        if midnight == self._sampled_span[1]:
            self._samples, self._sampled_span = [], (0, 0)
        open_alerts = [one for one in alerts if is_slice_alert(one) and one.ended_at is None]
        for before, after in periods:
            for sample, screen in samples:
                if (
                    not sample.rows.time.size
                    or sample.rows.time[0] // DAY > after[0] // DAY - schedule.MIN_REFERENCE_DAYS
                ):
                    continue
                for alert in open_alerts:
                    self._review_alert(alert, sample, before, after, result)
                result.findings += self._find_new(database, sample, screen, before, after, alerts)
        result.findings = _select_distinct(result.findings, samples, periods[-1][1])
        return result

    def _read_samples(self, database: Database, midnight: int, complete_until: int) -> None:
        model, self._samples = self._model, []
        end = max(min(complete_until // DAY * DAY, midnight + MAX_READ_AHEAD_DAYS * DAY), midnight)
        days = range(midnight, end + 1, DAY)
        span = min(schedule.get_due_periods(model, day)[-1][0][0] for day in days), end
        with database.read() as connection:
            reader = ModelReader(connection, model)
            if schedule.uses_join_log(model):
                samples = [ItemReader(reader).read_sample([span], get_hourly_budgets)]
            else:
                samples = list(read_segment_samples(reader, span))
        self._samples = [(sample, ErrorScreen(model, sample)) for sample in samples]
        self._sampled_span = span

    def _find_new(
        self,
        database: Database,
        sample: ItemSample,
        screen: ErrorScreen,
        before: Span,
        after: Span,
        alerts: Sequence[Alert],
    ) -> Iterator[SliceFinding]:
        model, level = self._model, schedule.compute_significance_level(self._model)
        select = partial(remove_reported, alerts=alerts, after=after)
        rates = [
            rate
            for rate in get_searched_rates(model)
            if screen.has_concentration(rate, before, after, select)
        ]
        # In the count tables, another field may show the incident of an open alert again.
        if not rates or any(
            mask_members(sample, conditions) is None and not schedule.uses_join_log(model)
            for alert in alerts
            if alert.ended_at is None
            for conditions in get_alert_slices(alert)
        ):
            return
        unreported = select(sample.select_known([before, after], after[1]))
        comparison = PeriodComparison(model, unreported, before, after, after[1])
        for rate in rates:
            for degradation in find_degradations(comparison, rate, level):
                with database.read() as connection:
                    reader = ModelReader(connection, model)
                    items = ItemReader(reader) if schedule.uses_join_log(model) else None
                    conditions, span = degradation.found.conditions, (before[0], after[1])
                    is_public = is_publishable(conditions, unreported, items, span)
                if is_public:
                    yield _build_finding(comparison, degradation)

    def _review_alert(
        self, alert: Alert, sample: ItemSample, before: Span, after: Span, result: DailyResult
    ) -> None:
        """Record in `result` whether the slice has recovered or gone, and its current rate."""
        model, conditions = self._model, get_alert_slices(alert)[0]
        after = max(after[0], alert.onset // DAY * DAY), after[1]
        comparison = PeriodComparison(model, sample, before, after, after[1])
        if (is_member := mask_members(comparison.sample, conditions)) is None:
            return
        tracking = SliceTracking.from_alert(model, alert)
        counts = comparison.build_counts(RATES[tracking.searched_rate])
        times = comparison.sample.rows.time
        last_seen = times[is_member].max(initial=max(before[0], alert.onset))
        min_ratio = 1 + model.verdict.smallest_change
        if times.max(initial=0) - last_seen > tracking.max_silence_days * DAY or has_recovered(
            counts, is_member, tracking.baseline_ratio, tracking.degraded_ratio, min_ratio
        ):
            result.recovered.add(alert.identity)
        # The current rate is that of the first window with enough labels, but for the shortest.
        is_whole_incident = after[0] <= alert.onset
        is_short = after[1] - after[0] <= schedule.WINDOWS[0].days * DAY
        for rate, _ in get_alert_rates(model, alert)[:1]:
            is_known = comparison.compute_completeness(rate) >= MIN_CURRENT_COMPLETENESS
            estimate = estimate_rate(rate, comparison.build_counts(rate), is_member)
            if estimate and (is_whole_incident or (is_known and not is_short)):
                result.current.setdefault(alert.identity, (estimate, after[0]))


def _select_distinct(
    findings: list[SliceFinding], samples: Sequence[tuple[ItemSample, ErrorScreen]], span: Span
) -> list[SliceFinding]:
    """Return one finding for each incident, which several windows, rates or fields may show.

    A finding is dropped if it shares most of the smaller slice with a more significant one. Count
    tables cannot show an overlap, so there any two of different fields are taken as one.
    """
    kept: list[tuple[SliceFinding, int, Flags]] = []
    for finding in sorted(findings, key=lambda finding: finding.record["p_value"]):
        masks = (mask_members(one, parse_conditions(finding.record)) for one, _ in samples)
        source, mask = next((i, mask) for i, mask in enumerate(masks) if mask is not None)
        rows = samples[source][0].rows
        mask &= (rows.time >= span[0]) & (rows.known < span[1])
        if not any(
            source != other_source or 2 * (mask & other).sum() > min(mask.sum(), other.sum())
            for _, other_source, other in kept
        ):
            kept.append((finding, source, mask))
    return [finding for finding, *_ in kept]


def _build_finding(comparison: PeriodComparison, degradation: Degradation) -> SliceFinding:
    """Return the figures of `degradation` for the period since its onset."""
    found, searched_rate, rate, onset, baseline_rate, baseline_ratio = degradation
    end = comparison.as_of
    since = PeriodComparison(
        comparison.model, comparison.sample, comparison.before, (onset, end), end
    )
    is_member = mask_slice(since.sample.columns, found.conditions)
    counts = since.build_counts(searched_rate)
    errors, _, total = (float(column @ is_member) for column in counts.after)
    expected_share = min(baseline_rate * total / max(errors, TINY), 1)
    found = found._replace(expected_share=expected_share)
    (figures,) = describe_slices(since, rate, counts, [found], "rate", has_more_errors=True)
    daily_rows = (
        np.count_nonzero(is_member & since.is_after & since.is_prediction) * DAY / (end - onset)
    )
    silence_days = max(SILENT_ITEM_COUNT / max(float(daily_rows), 0.5), schedule.WINDOWS[0].days)
    return SliceFinding(
        rate,
        onset,
        build_slice_record(rate, figures),
        estimate_rate(rate, since.build_counts(rate), ~is_member),
        SliceTracking(
            searched_rate.name, baseline_ratio, 1 / max(expected_share, TINY), silence_days
        ),
    )
