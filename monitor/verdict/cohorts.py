"""Reads each hour's predictions with the labels that they had at given later hours."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.domain.buckets import DAY_AGE_EDGES
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import WEIGHT, WEIGHT_SQ, CountHistory, DenseCounts
from monitor.stats.nowcast.holdout import remove_represented
from monitor.stats.nowcast.series import VersionSchedule
from monitor.util.times import HOUR
from monitor.verdict.label_clock import SpeedChange, apply_speed_changes
from monitor.verdict.label_model import RefinedLabelModel

MIN_VISIBILITY_RATIO = 0.25  # a class labelled less than this, beside the stratum's best, is hidden
MIN_SEARCH_HOURS = 84 * 24 + 1  # that the baseline searches for hours without an incident
_DAY_AGE_HOURS = DAY_AGE_EDGES // HOUR
_SAMPLED_HOURS = np.array([2, 6, 10, 14, 18, 22])  # of a day, over which its cdf is averaged


class Outage(NamedTuple):
    """A label gap or a loss of labels, over [start, end) of label time."""

    start: int
    end: int | None  # None while it lasts
    is_misses_only: bool = False


class Cohorts(NamedTuple):
    """A cohort is the predictions of one time step. The `as_of` axis may also index segments."""

    hours: Ints  # [cohort]
    predictions: Floats  # [stratum, as_of or 1, cohort]
    labels: Floats  # [class, stratum, as_of, cohort]
    cdf: Floats  # [class, stratum, as_of or 1, cohort]: the share of the labels that were due
    counts: "Cohorts | None" = None  # if these are amounts: the same by count


@dataclass(frozen=True)
class CohortReader:
    """One version schedule's counts, with the label model that was fitted at `fitted_at`."""

    history: CountHistory
    label_model: RefinedLabelModel
    schedule: VersionSchedule | None
    fitted_at: int
    outages: Sequence[Outage] = ()
    speed_changes: Sequence[SpeedChange] = ()
    _counts: dict[int, DenseCounts] = field(default_factory=dict, init=False, compare=False)

    def update(self, schedule: VersionSchedule | None, outages: Sequence[Outage]) -> "CohortReader":
        """Return the reader for later hours of its day, keeping what it has computed.

        `schedule` must agree with the reader's own on the hours before `fitted_at`.
        """
        reader = copy(self)
        vars(reader).update(schedule=schedule, outages=outages)
        return reader

    @cached_property
    def predicted(self) -> Ints:
        """[stratum]: the predicted class."""
        return np.array([stratum.predicted for stratum in self.history.strata])

    @cached_property
    def is_error(self) -> Flags:
        """[class, stratum]"""
        return np.asarray(np.arange(len(self.history.model.classes))[:, None] != self.predicted)

    @cached_property
    def is_flagged(self) -> Flags:
        """[stratum]: it predicts the positive class of a model with two classes."""
        model = self.history.model
        return np.asarray((self.predicted == model.positive_index) & model.is_binary)

    @cached_property
    def is_sampled(self) -> Flags:
        """[stratum]: its classes are labelled alike, so that its labels are a random sample."""
        label_model = self.label_model
        return np.asarray(label_model.is_ignorable & (label_model.label_counts.sum(0) > 0))

    @cached_property
    def stratum_totals(self) -> Floats:
        """[stratum]: the predictions in the history."""
        counts = self._get_counts(self.fitted_at)
        return np.asarray(counts.predictions[WEIGHT].sum(-1))

    @cached_property
    def error_coverage(self) -> Floats:
        """[class]: the share of its errors that labels reveal, or let be inferred."""
        sizes = self.label_model.class_shares * self.stratum_totals * self.is_error + TINY
        coverage = self.label_model.coverage
        coverage = np.where(self.is_flagged, coverage.max(0), coverage)
        return np.asarray((sizes * coverage).sum(1) / sizes.sum(1))

    def sum_labels(self, measure: int) -> Floats:
        """Return [class, stratum]: one of the sums over all labels in the history."""
        return np.asarray(self._get_counts(self.fitted_at).labels[measure].sum(-1))

    def read_predictions(self, start: int, end: int) -> Floats:
        """Return [sum, stratum, hour], without the items that a hold-out stands for."""
        predictions = np.zeros((4, len(self.predicted), end - start))
        if (known := min(end, self.fitted_at) - start) > 0:
            counts = self._get_counts(start).predictions
            first = counts.shape[-1] - (self.fitted_at - start)
            predictions[..., :known] = counts[..., first : first + known]
        if end > self.fitted_at:
            rows = self.history.predictions.get_rows(max(self.fitted_at, start), end)
            rows = rows.select(self.schedule.match_rows(rows)) if self.schedule else rows
            predictions += rows.sum_by_hour(len(self.predicted), start, end)
        return remove_represented(predictions, self.label_model.holdout_weights[:, None])

    def read(self, start: int, end: int, as_of: Ints, measure: int = WEIGHT) -> Cohorts:
        """Return the hours in [start, end) as known at each of `as_of`, ascending from `fitted_at`.

        `measure` indexes the history's sums. Labels are censored at the first outage that can have
        affected their cohort, which is unbiased whether the missing ones are late or lost.
        """
        hours = np.arange(start, end)
        labels = self._read_labels(start, end, as_of, measure)
        cdf = self.get_cdf(hours, as_of[:, None])
        for outage in sorted(self.outages, key=lambda outage: -outage.start):
            last = end if outage.end is None else min(outage.end, end)
            if last <= start:
                continue
            strata = ~self.is_flagged if outage.is_misses_only else ~self.is_sampled
            earlier = self.history.get_counts(start, last, outage.start, self.schedule)
            until = np.array([[outage.start]])
            is_censored = strata[:, None, None] & (as_of > outage.start)[:, None]
            censored = (
                earlier.labels[measure][:, :, None],
                self.get_cdf(hours[: last - start], until),
            )
            for target, values in zip((labels, cdf), censored, strict=True):
                np.copyto(target[..., : last - start], values, where=is_censored)
        predictions = self.read_predictions(start, end)[measure][:, None]
        counts = None if measure == WEIGHT else self.read(start, end, as_of)
        return Cohorts(hours, predictions, labels, cdf, counts)

    def read_segments(self, first_day: int, day_count: int) -> Cohorts:
        """Return daily cohorts as known at `fitted_at`, with segment codes on the `as_of` axis.

        `first_day` is the hour of a midnight.
        """
        days = first_day + 24 * np.arange(day_count)
        until = np.full(day_count, self.fitted_at)
        for start, end, _ in sorted(self.outages, key=lambda outage: -outage.start):
            until[days < (self.fitted_at if end is None else end)] = start
        class_count, stratum_count = self.history.cell_shape
        shape = (len(self.history.segment_names), class_count + 1, stratum_count, day_count)
        rows = self.history.segments.get_rows(first_day, self.fitted_at)
        day = (rows.hour - first_day) // 24
        is_prediction = rows.column % (shape[1] * stratum_count) < stratum_count
        is_selected = (day >= 0) & (day < day_count)
        is_selected &= is_prediction | (rows.known_at <= until.take(day, mode="clip"))
        if self.schedule:
            is_selected &= self.schedule.match_rows(rows, hour_offset=12)
        index = (rows.column * day_count + day)[is_selected]
        sums = np.zeros((4, *shape))
        for measure in (WEIGHT, WEIGHT_SQ):
            weights = rows.sums[measure][is_selected]
            sums[measure] = np.bincount(index, weights, sums[0].size).reshape(shape)
        sums = sums.transpose(0, 2, 3, 1, 4)
        holdout_weights = self.label_model.holdout_weights[:, None, None]
        predictions = remove_represented(sums[:, 0], holdout_weights)[WEIGHT]
        edge = np.maximum(_DAY_AGE_HOURS.searchsorted(until - days, "right") - 1, 0)
        cdf = self.get_cdf(days + _SAMPLED_HOURS[:, None], days + _DAY_AGE_HOURS[edge])
        return Cohorts(days, predictions, sums[WEIGHT, 1:], cdf.mean(2, keepdims=True))

    def get_cdf(self, hours: Ints, as_of: Ints) -> Floats:
        """Return [class, stratum, *broadcast(hours, as_of)], after the changes of label speed."""
        delays = self.label_model.delays
        cdf = delays.get_cdf(hours, as_of)
        return apply_speed_changes(cdf, delays, self.speed_changes, hours, as_of)

    def get_speed_correction(self, hours: Ints, as_of: Ints) -> Floats:
        """Return the log ratio of `get_cdf` to the cdf without the changes of label speed."""
        plain = self.label_model.delays.get_cdf(hours, as_of)
        return np.log((self.get_cdf(hours, as_of) + TINY) / (plain + TINY))

    def _read_labels(self, start: int, end: int, as_of: Ints, measure: int) -> Floats:
        shape = (*self.history.cell_shape, len(as_of), end - start)
        rows = self.history.labels.get_rows(self.fitted_at, int(as_of[-1]))
        is_selected = (rows.hour >= start) & (rows.hour < end)
        if self.schedule:
            is_selected &= self.schedule.match_rows(rows)
        step = rows.column * len(as_of) + as_of.searchsorted(rows.known_at)
        index = (step * (end - start) + rows.hour - start)[is_selected]
        added = np.bincount(index, rows.sums[measure][is_selected], int(np.prod(shape)))
        labels = added.astype(float, copy=False).reshape(shape)
        if (known := min(end, self.fitted_at) - start) > 0:
            counts = self._get_counts(start).labels[measure]
            first = counts.shape[-1] - (self.fitted_at - start)
            labels[:, :, 0, :known] += counts[..., first : first + known]
        for step_index in range(1, len(as_of)):  # faster than `cumsum` along an inner axis
            labels[:, :, step_index] += labels[:, :, step_index - 1]
        return labels

    def _get_counts(self, start: int) -> DenseCounts:
        """Return the counts as known at `fitted_at`, from `start` or earlier."""
        # A length other than the label model's keeps the two rolling caches of the history apart.
        start = min(start, self.fitted_at - max(self.history.depth_hours + 1, MIN_SEARCH_HOURS))
        if start not in self._counts:
            until = self.fitted_at
            self._counts[start] = self.history.get_counts(start, until, until, self.schedule)
        return self._counts[start]
