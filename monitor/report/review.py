"""Collects the data of a review, lazily. Times are epoch seconds."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import polars as pl

from monitor.domain.alerts import Alert
from monitor.domain.annotations import Annotation
from monitor.query import what_if
from monitor.query.actions import partition_by_action
from monitor.query.compare import read_comparison
from monitor.query.segments import SegmentBreakdown, read_segments
from monitor.query.snapshot import CountsSnapshot, round_up
from monitor.query.status import read_status
from monitor.query.thresholds import read_thresholds
from monitor.report.model_state import ModelState
from monitor.report.reference import Reference, find_reference
from monitor.report.state_reader import read_current_state, read_past_state
from monitor.report.trend import Trend, build_trend
from monitor.stats import calendar
from monitor.stats.attribution import Attribution, attribute_change
from monitor.stats.nowcast.calibration import IntervalRecord
from monitor.stats.paired import Comparison
from monitor.stats.period import Period, summarize_period
from monitor.stats.period_intervals import compute_sample_size
from monitor.stats.rates import Matrix
from monitor.stats.revisions import DelayCurve, compute_delay_curves, compute_matrix_as_of
from monitor.stats.thresholds import ThresholdAnalysis
from monitor.store.mistakes import find_mistakes
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR, WEEK
from monitor.verdict.status import Status

T = TypeVar("T")

MIN_LABELLED_POSITIVES = 100  # for recommending a threshold
_CHANGE_ALERT_KINDS = ("model_degraded", "class_mix_shift")
_MISTAKE_ROW_LIMIT = 10
_TREND_WEEKS = 10
_REVISED_WEEKS = 6


class Revision(NamedTuple):
    """A period's matrix [actual, predicted] as it was known at two earlier times."""

    period: Period
    matrix_at_end: Matrix
    matrix_week_before: Matrix | None  # None if the period had not ended a week ago


@dataclass(frozen=True)
class Review:
    """The review of [start, end). An unavailable section is the `MonitorError` with the reason."""

    snapshot: CountsSnapshot
    start: int
    end: int
    live: bool = False  # the last seven days, as opposed to a calendar week
    served_state: ModelState | None = None  # the worker's current state, if the console serves it

    @property
    def is_served(self) -> bool:
        """Whether it is shown without authentication, and so omits ids and rare segment values."""
        return self.served_state is not None

    @cached_property
    def current_state(self) -> ModelState:
        return self.served_state or read_current_state(self.snapshot, int(time.time()))

    @cached_property
    def state(self) -> ModelState:
        """The state that the conclusion rests on: for a calendar week, that at its end."""
        if self.live or self.snapshot.extent is None:
            return self.current_state
        return read_past_state(self.snapshot, self.status, self.end)

    @property
    def is_latest(self) -> bool:
        """Whether no later week is complete."""
        return _get_current_time(self.snapshot) < self.end + WEEK

    @cached_property
    def stored_weeks(self) -> list[int]:
        """The start of each calendar week that has predictions, in ascending order."""
        days = (self.snapshot.cells["start"] // DAY * DAY).unique()
        return sorted({calendar.floor_time(day, "week") for day in days})

    @cached_property
    def annotations(self) -> list[Annotation]:
        return self.snapshot.reader.read_annotations()

    @cached_property
    def week(self) -> Period:
        return self.snapshot.summarize_period(self.start, self.end)

    @cached_property
    def is_withheld(self) -> bool:
        """Whether the week's rates depend on a setting that the counts contradict."""
        return self.snapshot.find_rate_contradiction(self.start, self.end) is not None

    @cached_property
    def previous_week(self) -> Period:
        """The same range one week earlier, so that partial weeks cover the same weekdays."""
        return self.snapshot.summarize_period(self.start - WEEK, self.end - WEEK)

    @cached_property
    def before_change(self) -> Period:
        """The last week before an open change alert's onset; without one, the previous week."""
        onsets = [alert.onset for alert in self.open_alerts if alert.kind in _CHANGE_ALERT_KINDS]
        offset_seconds = round_up(self.end - onsets[0], WEEK) if onsets else WEEK
        period = self.snapshot.summarize_period(
            self.start - offset_seconds, self.end - offset_seconds
        )
        return period if period.predictions else self.previous_week

    @cached_property
    def all_alerts(self) -> list[Alert]:
        return self.snapshot.reader.read_alerts()

    @cached_property
    def alerts(self) -> list[Alert]:
        """The alerts of the selected versions that were open at some time in the week."""
        return [
            alert
            for alert in self.all_alerts
            if alert.started_at <= self.end
            and alert.overlaps(self.start, self.end + 1)
            and self.snapshot.includes_version(alert.version)
        ]

    @property
    def open_alerts(self) -> list[Alert]:
        """The alerts that were open at the end of the week, in order of precedence."""
        return [condition.alert for condition in self.state.conditions if condition.alert]

    @property
    def later_alerts(self) -> list[Alert]:
        """The other alerts that are open now, or that fired later with an onset in the week."""
        return [
            alert
            for alert in self.all_alerts
            if alert not in self.alerts
            and (alert.ended_at is None or self.start <= alert.onset < self.end)
        ]

    @cached_property
    def focus_class(self) -> int | None:
        """With more than two classes, the index of the class that the foremost alert names."""
        model = self.snapshot.model
        names = (alert.figures.get("class") for alert in self.open_alerts)
        indexes = (model.class_names.index(name) for name in names if name in model.class_names)
        return None if model.is_binary else next(indexes, None)

    @cached_property
    def status(self) -> Status:
        return read_status(self.snapshot.reader)

    @cached_property
    def reference(self) -> Reference | None:
        """The baseline as of this week, or None if the monitor was still learning."""
        if any(condition.name == "learning" for condition in self.state.conditions):
            return None
        whole_model = self.snapshot.select_version(None)
        alerts = [alert for alert in self.all_alerts if alert.started_at <= self.end]
        return find_reference(whole_model, self.status, alerts, self.start)

    @cached_property
    def baseline(self) -> Matrix | None:
        """The baseline matrix, scaled to its weekly volume, or to this period's if partial."""
        if self.reference is None:
            return None
        shares, period, _ = self.reference
        if period and self.end - self.start == WEEK and self.snapshot.version is None:
            return shares * period.predictions * WEEK / (period.end - period.start)
        return shares * self.week.predictions

    @property
    def attributed_class(self) -> int:
        """The index of the class whose precision and misses are attributed to their causes."""
        return self.snapshot.model.positive_index if self.focus_class is None else self.focus_class

    def attribute_change(self, period: Period) -> Attribution | None:
        """Attribute the change from `period` to this week; None if either lacks the rates."""
        return self._attribute_change(None if period.basis == "incomplete" else period.best)

    @property
    def baseline_attribution(self) -> Attribution | None:
        return self._attribute_change(self.baseline)

    def _attribute_change(self, before: Matrix | None) -> Attribution | None:
        if before is None or self.week.basis == "incomplete":
            return None
        return attribute_change(before, self.week.best, self.attributed_class)

    @cached_property
    def trend(self) -> Trend:
        """The periods of the trend charts: days if they have enough positives, otherwise weeks."""
        times = self.start - (_TREND_WEEKS - 1) * WEEK, self.start, self.end
        alerts = [one for one in self.all_alerts if self.snapshot.includes_version(one.version)]
        return build_trend(self.snapshot, times, times[1:], alerts, self.baseline, (DAY, WEEK))

    @cached_property
    def revisions(self) -> list[Revision]:
        """The revisions of the last six weeks that have predictions, newest first."""
        snapshot, now = self.snapshot, self.snapshot.timeline.now
        edges = [*range(self.start - (_REVISED_WEEKS - 1) * WEEK, self.end, WEEK), self.end]
        ages = snapshot.read_ages(edges[0], self.end)

        def build_revision(period: Period) -> Revision:
            rows = ages.filter(pl.col("start").is_between(period.start, period.end, "left"))
            at_end, week_ago = (
                compute_matrix_as_of(snapshot.model, rows, time, snapshot.timeline)
                for time in (period.end, now - WEEK)
            )
            return Revision(period, at_end, week_ago if now - WEEK >= period.end else None)

        return [
            build_revision(period)
            for period in snapshot.summarize_periods(edges)[::-1]
            if period.predictions
        ]

    @cached_property
    def arrivals(self) -> list[DelayCurve]:
        return compute_delay_curves(self.snapshot.load_estimator())

    @property
    def interval_record(self) -> IntervalRecord:
        return self.snapshot.load_estimator().calibration.record

    @cached_property
    def days(self) -> tuple[int, int]:
        """The week as whole days, for the tables with daily resolution."""
        end = round_up(self.end, DAY)
        return max(calendar.floor_time(self.start, "day"), end - WEEK), end

    @cached_property
    def estimable_period(self) -> Period:
        """The week if enough positives and half its misses are labelled; else four weeks."""
        snapshot = self.snapshot
        spans = [
            self.days,
            snapshot.get_recent_days(None, self.end),
            snapshot.get_settled_days(self.days[1]),
        ]
        periods = [snapshot.summarize_period(*span) for span in spans if span]
        usable = [
            period for period in periods if period.predictions and period.basis != "incomplete"
        ]
        sufficient = [
            period
            for period in usable[:2]
            if count_labelled_positives(period) >= MIN_LABELLED_POSITIVES
            and period.get_cells(period.matrix).fn >= period.get_cells(period.best).fn / 2
        ]
        return (sufficient or usable[1:2] or usable or periods)[0]

    @cached_property
    def thresholds(self) -> ThresholdAnalysis | MonitorError:
        return _call_or_return_error(
            read_thresholds, self.snapshot, self.estimable_period.start, self.estimable_period.end
        )

    @cached_property
    def what_if(self) -> list[what_if.NamedScenario] | MonitorError:
        start, end = self.estimable_period.start, self.estimable_period.end
        return _call_or_return_error(
            lambda: what_if.build_live_scenarios(
                what_if.read_live_period(self.snapshot, start, end)
            )
        )

    @cached_property
    def segments(self) -> list[SegmentBreakdown] | MonitorError:
        """The breakdowns against `before_change`, on settled days if the week is incomplete."""
        start, end = self.days
        if self.week.basis == "incomplete":
            start, end = self.snapshot.get_settled_days(end, WEEK) or self.days
        offset_seconds = self.start - self.before_change.start
        return _call_or_return_error(
            read_segments,
            self.snapshot,
            (start - offset_seconds, end - offset_seconds),
            (start, end),
            hides_rare_values=self.is_served,
        )

    @cached_property
    def actions(self) -> dict[str, Period]:
        """The week of each action that has predictions in it."""
        snapshot = self.snapshot
        periods = {
            action: summarize_period(
                snapshot.model, rows, snapshot.timeline, snapshot, self.start, self.end
            )
            for action, rows in partition_by_action(snapshot.model, snapshot.cells).items()
        }
        return {action: period for action, period in periods.items() if period.predictions}

    @cached_property
    def versions(self) -> dict[str, Period]:
        """The week of each version that has predictions in it, including shadow versions."""
        return self.snapshot.summarize_by_version(self.start, self.end)

    @cached_property
    def comparison(self) -> Comparison | MonitorError:
        """The paired comparison over the four weeks that end with this one."""
        if len(self.versions) < 2:
            return MonitorError("only one version ran")
        start, end = self.snapshot.get_recent_days(None, self.end)
        return _call_or_return_error(read_comparison, self.snapshot, None, None, start, end)

    @cached_property
    def mistakes(self) -> pl.DataFrame:
        """The week's largest misclassified items, for the selected versions."""
        # Over-fetch: rows of shadow versions are filtered out afterwards.
        fetch_limit = _MISTAKE_ROW_LIMIT * max(len(self.versions), 1) * 2
        rows = find_mistakes(self.snapshot.reader, self.start, self.end, limit=fetch_limit)
        rows = rows.with_columns(start=pl.col("time").dt.epoch("s"))
        counted = self.snapshot.filter_versions(rows.select("id", "start", "version"))
        rows = rows.join(counted, counted.columns, how="semi", maintain_order="left")
        return rows.drop("start").head(_MISTAKE_ROW_LIMIT)


def count_labelled_positives(period: Period) -> float:
    """Return the effective number of labelled items of the positive class."""
    return compute_sample_size(period, "recall", period.model.positive_index)


def _call_or_return_error(
    read_section: Callable[..., T], *arguments: object, **options: object
) -> T | MonitorError:
    """Return the result of `read_section`, or the `MonitorError` that it raises."""
    try:
        return read_section(*arguments, **options)
    except MonitorError as error:
        return error


def build_weekly_review(
    snapshot: CountsSnapshot, week: int | None = None, served_state: ModelState | None = None
) -> Review:
    """Return the review of the week containing the time `week`; by default, the last full one."""
    now = _get_current_time(snapshot)
    if week is None:
        first_time, last_time = snapshot.extent or (now, now)
        week = calendar.floor_time(last_time - 1, "week")
        # A week with data on its last day is full: files rarely run until midnight.
        week -= WEEK if now <= week + WEEK - DAY and first_time < week else 0
    start = calendar.floor_time(week, "week")
    end = now if start < now <= start + WEEK - HOUR else start + WEEK
    return Review(snapshot, start, end, served_state=served_state)


def build_current_review(snapshot: CountsSnapshot, served_state: ModelState) -> Review:
    """Return the review of the seven days up to the model's clock."""
    end = _get_current_time(snapshot)
    return Review(snapshot, end - WEEK, end, live=True, served_state=served_state)


def _get_current_time(snapshot: CountsSnapshot) -> int:
    """Return the later of the model's clock and its last window's end, rounded up to the hour."""
    return round_up(max(snapshot.timeline.now, (snapshot.extent or (0, 0))[1]), HOUR)
