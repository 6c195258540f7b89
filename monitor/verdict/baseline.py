"""Fits the baseline to the recent hours that no incident touched."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import AMOUNT, WEIGHT, WEIGHT_SQ
from monitor.util.times import HOUR
from monitor.verdict.adjustments import compute_adjustments
from monitor.verdict.arrivals import ArrivalBaseline, fit_arrivals
from monitor.verdict.cohorts import MIN_SEARCH_HOURS, CohortReader
from monitor.verdict.criteria import MODEL_ERROR, Criteria
from monitor.verdict.error_fit import ErrorFit, convert_test_set
from monitor.verdict.power import compute_detectable_shifts
from monitor.verdict.score_evidence import fit_score_weights
from monitor.verdict.score_table import fit_score_table, orient_matrix
from monitor.verdict.segment_table import fit_segment_table
from monitor.verdict.signals import CountBaseline, fit_count_baseline
from monitor.verdict.state import Anchor, Baseline, EvaluatorState, Periods, Topic

LEARNING_HOURS = 14 * 24  # of history before the first verdict
BASELINE_HOURS = 28 * 24
SHAPE_HOURS = 56 * 24  # that seasonal profiles and overdispersion are fitted to
_MIN_RECURRENCES = 3  # of a passing change of mix, from which it counts as usual variation
MIN_BASELINE_DAYS = 5  # with predictions
GUARD_HOURS = 7 * 24  # the newest hours may hold a change that has not been detected yet
_ONSET_MARGIN_HOURS = 6
_WARM_UP_HOURS = 48  # at the start of a history, when there is little to label yet
# Changes that restart the error rates and the class shares, and whose hours are left out of both.
OPERATING_TOPICS = ("threshold", "segments")


def select_hours(
    hours: Ints, now: int, start: int, excluded: Iterable[tuple[int, int]], step_hours: int = 1
) -> Flags:
    """Return which steps, starting at `hours`, may be part of a baseline that begins at `start`."""
    ends = hours + step_hours
    selected = (hours >= start) & (ends <= now - min(GUARD_HOURS, (now - start) // 4))
    for first, last in excluded:
        selected &= (ends <= first - _ONSET_MARGIN_HOURS) | (hours >= last)
    return selected


def keep_latest(selected: Flags, count: int) -> Flags:
    return np.asarray(selected & (selected[::-1].cumsum()[::-1] <= count))


@dataclass(frozen=True)
class BaselineFitter:
    reader: CohortReader
    state: EvaluatorState
    incidents: Periods  # those that have ended, and those that are open

    def fit(self) -> Baseline | None:
        """Return the new baseline, or None while there is too little to fit one to."""
        settings, previous = self.reader.history.model.verdict, self.state.baseline
        rates, mix = self._select("rates", "mix"), self._select("mix", "rates")
        if previous and self._is_current(previous, rates):
            return previous
        if self._is_ready(*(self._count_days(self._limit(part)) for part in (rates, mix))):
            baseline = self._fit_rates(rates, mix)
        elif previous and previous.source != "test set":
            baseline = previous
        elif settings.baseline_matrix:
            baseline = self._convert_test_set(np.array(settings.baseline_matrix))
        else:
            return None
        if baseline.source != "test set":
            baseline = replace(baseline, volume=self._fit_volume(), arrivals=self._fit_arrivals())
        criteria = Criteria.from_model(self.reader.history.model)
        shifts = compute_detectable_shifts(self.reader, baseline.errors, criteria)
        latest_start = max(self.state.baseline_starts.values(), default=0)
        fit_hours = self.reader.fitted_at, self.reader.label_model.until, latest_start
        return replace(baseline, detectable_shifts=shifts, fit_hours=fit_hours)

    def _is_current(self, previous: Baseline, selected: Flags) -> bool:
        """Whether nothing but a few more days has happened since `previous` was fitted."""
        now, (fitted_at, label_model_hour, start_at_fit) = self.reader.fitted_at, previous.fit_hours
        if label_model_hour != self.reader.label_model.until or now - fitted_at >= GUARD_HOURS:
            return False
        latest_start = max(self.state.baseline_starts.values(), default=0)
        if latest_start != start_at_fit or now - latest_start < BASELINE_HOURS:
            return False
        is_inside = (self._hours >= previous.start) & (self._hours < previous.end)
        return self._count_days(selected & is_inside) == previous.day_count

    def _is_ready(self, rate_days: int, mix_days: int) -> bool:
        now, previous = self.reader.fitted_at, self.state.baseline
        if not rate_days or not mix_days:
            return False
        if self._pinned_period and self._pinned_period[1] <= now:
            return True
        if previous and previous.source != "test set":
            is_restarted = self._get_start("rates") > now - 2 * LEARNING_HOURS
            if is_restarted or self._get_start("mix") > previous.mix_start:
                return True
            # In a long incident the clean hours leave the history. What was fitted to them stays.
            return rate_days >= min(previous.day_count, LEARNING_HOURS // 24)
        age = now - (self.state.first_hour or 0)
        return age >= LEARNING_HOURS and rate_days >= MIN_BASELINE_DAYS

    @cached_property
    def _pinned_period(self) -> tuple[int, int] | None:
        """None also once `--accept` has moved the baseline on."""
        period = self.reader.history.model.verdict.pinned_period
        if not period or self.state.baseline_starts.keys() & {
            "rates",
            "mix",
            "volume",
            *OPERATING_TOPICS,
        }:
            return None
        return period[0] // HOUR, period[1] // HOUR

    @cached_property
    def _hours(self) -> Ints:
        now = self.reader.fitted_at
        start, end = self._pinned_period or (
            now - max(self.reader.history.depth_hours, MIN_SEARCH_HOURS),
            now,
        )
        end = min(end, now)
        return np.arange(min(start, end - 1), end)

    @cached_property
    def _predictions(self) -> Floats:
        return self.reader.read_predictions(int(self._hours[0]), int(self._hours[-1]) + 1)

    def _get_start(self, topic: Topic) -> int:
        topics = (topic, *OPERATING_TOPICS) if topic in ("rates", "mix") else (topic,)
        starts = (self.state.baseline_starts.get(name, 0) for name in topics)
        return max(self.state.first_hour or 0, *starts)

    def _select(self, topic: Topic, *related: Topic) -> Flags:
        """Return the hours since the start of `topic` without its incidents, or `related` ones."""
        if self._pinned_period:
            return self._hours >= self._pinned_period[0]
        topics = (topic, *related, *(OPERATING_TOPICS if topic in ("rates", "mix") else ()))
        excluded = [period for name in topics for period in self.incidents.get(name, ())]
        return select_hours(self._hours, self.reader.fitted_at, self._get_start(topic), excluded)

    def _limit(self, selected: Flags, hour_count: int = BASELINE_HOURS) -> Flags:
        return selected if self._pinned_period else keep_latest(selected, hour_count)

    def _count_days(self, selected: Flags) -> int:
        days = self._hours[selected & self._predictions[WEIGHT].any(0)] // 24
        return int(np.count_nonzero(np.diff(days, prepend=-1)))

    def _fit_rates(self, rate_pool: Flags, mix_pool: Flags) -> Baseline:
        reader, previous = self.reader, self.state.baseline
        model = reader.history.model
        previous = previous if previous and previous.source != "test set" else None
        masks = [
            self._limit(pool, count)
            for pool in (rate_pool, mix_pool)
            for count in (BASELINE_HOURS, SHAPE_HOURS)
        ]
        if not self._pinned_period:
            masks[1], masks[3] = (self._add_recurring_shifts(masks[index]) for index in (1, 3))
        masks.append(self._select_outset())
        first = int(np.any(masks, axis=0).argmax())
        rates, rate_shape, mix, mix_shape, outset = (mask[first:] for mask in masks)
        hours = self._hours[first:]
        start, end = int(hours[0]), int(hours[-1]) + 1

        scored = fit_score_table(reader, hours, rates) if model.is_binary else None
        scores, segments = scored and scored[0], fit_segment_table(reader, hours, rates)
        adjustments = compute_adjustments(reader, start, end, scores, segments)
        counts = ErrorFit(reader, start, end, adjustments, WEIGHT, rates, mix)
        errors = counts.fit_errors(rate_shape, previous.errors if previous else None)
        decisions, classes = counts.fit_classes(errors, mix_shape, previous)
        amount_errors = None
        if (self._predictions[AMOUNT, :, first:] @ rates).sum() > 0:
            amounts = ErrorFit(reader, start, end, adjustments, AMOUNT, rates, mix)
            amount_errors = amounts.fit_errors(
                rate_shape, previous.amount_errors if previous else None
            )
        score_weights = None
        if scored:
            matrix = orient_matrix(errors.matrix, model.positive_index)
            if counts.has_inferred_errors:
                score_weights = fit_score_weights(scored[0], matrix, scored[1])
            misfit = scored[0].fit_mixture(matrix, scored[1])[1]
            scores = scored[0]._replace(usual_misfit=max(float(misfit.mean()), 1.0))

        baseline = Baseline(
            source="pinned" if self._pinned_period else "learned",
            start=int(hours[rates][0]),
            end=int(hours[rates][-1]) + 1,
            day_count=self._count_days(masks[0]),
            mix_start=int(hours[mix][0]),
            errors=errors,
            decisions=decisions,
            classes=classes,
            amount_errors=amount_errors,
            scores=scores,
            score_weights=score_weights,
            segments=segments,
            segment_mix=counts.fit_segment_mix(errors, rate_shape) if segments else None,
        )
        measured = Anchor(*counts.measure_log_odds(errors, outset)) if outset.any() else None
        return replace(baseline, anchor=self._update_anchor(baseline, measured))

    def _add_recurring_shifts(self, shape_hours: Flags) -> Flags:
        """Add passing changes of mix that recur, as storms do, to widen the overdispersion."""
        hours, first = self._hours, self._hours[shape_hours][0]
        periods = [
            period for period in self.state.excluded_periods.get("mix", ()) if period[0] >= first
        ]
        if len(periods) < _MIN_RECURRENCES:
            return shape_hours
        is_recurring = ~select_hours(hours, 2 * self.reader.fitted_at, 0, periods)
        return keep_latest(shape_hours | (is_recurring & self._select("rates")), SHAPE_HOURS)

    def _select_outset(self) -> Flags:
        """Return the anchor's hours, which are measured again until they leave the history."""
        anchor = self.state.baseline.anchor if self.state.baseline else None
        start = max(self.state.first_hour or 0, self.state.baseline_starts.get("rates", 0))
        start = start if anchor else max(self._get_start("rates"), int(self._hours[0]))
        if self._pinned_period or (anchor and (anchor.is_final or start < self._hours[0])):
            return np.zeros(len(self._hours), dtype=bool)
        selected = self._select("rates", "mix") & (self._hours >= start)
        is_restarted = anchor and self._get_start("rates") > start
        return np.asarray(selected & (selected.cumsum() <= BASELINE_HOURS) & (not is_restarted))

    def _update_anchor(self, baseline: Baseline, measured: Anchor | None) -> Anchor | None:
        model, previous = self.reader.history.model, self.state.baseline
        if self._pinned_period:
            return None
        if (matrix := model.verdict.baseline_matrix) and "rates" not in self.state.baseline_starts:
            # A test set has all its labels, so the delay curves must have levelled off.
            is_mature = self.reader.label_model.is_mature | (self.reader.stratum_totals == 0)
            given = convert_test_set(np.array(matrix), 0)
            measured = Anchor(np.log(given.error_odds), given.variance, is_final=True)
            if not (previous and previous.anchor):
                return measured if is_mature.all() else None
        elif measured:
            return measured
        if not previous or not (anchor := previous.anchor):
            return None
        if baseline.segments and previous.segments and model.segments:
            drift = baseline.segments.compute_drift(previous.segments, model.segments)
            anchor = replace(anchor, log_odds=anchor.log_odds + drift)
        if previous.start < self.state.baseline_starts.get("threshold", 0) <= baseline.start:
            # The anchor moves to the new threshold by what re-reading the scores there gives.
            now, periods = self.reader.fitted_at, self.state.threshold_periods
            offsets = compute_adjustments(
                self.reader,
                baseline.start,
                now,
                previous.scores,
                None,
                previous.errors.matrix,
                periods,
            ).threshold_offsets.mean(1)
            anchor = Anchor(
                anchor.log_odds + offsets, anchor.variance + (MODEL_ERROR * offsets) ** 2, True
            )
        return anchor

    def _fit_volume(self) -> CountBaseline | None:
        previous = self.state.baseline.volume if self.state.baseline else None
        pool = self._select("volume")
        if pool.sum() < 24 or (previous is None and not self._count_days(pool)):
            return previous
        shape_hours = self._limit(pool, SHAPE_HOURS)
        first = int(shape_hours.argmax())
        hours = self._hours[first:]
        sums = read_volume(self.reader, int(hours[0]), int(hours[-1]) + 1)
        totals = sums @ shape_hours[first:] + TINY
        return fit_count_baseline(
            hours,
            sums[WEIGHT],
            np.ones(sums[WEIGHT].shape),
            level_hours=self._limit(pool)[first:],
            shape_hours=shape_hours[first:],
            min_dispersion=totals[WEIGHT_SQ] / totals[WEIGHT],
            previous=previous,
        )

    def _fit_arrivals(self) -> ArrivalBaseline | None:
        previous = self.state.baseline.arrivals if self.state.baseline else None
        selected = self._select("arrivals", "mix", "volume", "delay")
        selected = self._limit(
            selected & (self._hours >= (self.state.first_hour or 0) + _WARM_UP_HOURS)
        )
        if self._count_days(selected) >= MIN_BASELINE_DAYS:
            return fit_arrivals(self.reader, self._hours, selected)
        return previous if previous and previous.start >= self._get_start("arrivals") else None

    def _convert_test_set(self, matrix: Floats) -> Baseline:
        first_hour = self.state.first_hour or 0
        hourly_total = self.reader.stratum_totals.sum() / max(self.reader.fitted_at - first_hour, 1)
        return Baseline(
            source="test set",
            start=first_hour,
            end=first_hour,
            day_count=0,
            mix_start=0,
            errors=convert_test_set(matrix, float(hourly_total)),
            decisions=CountBaseline.assume(1 / (matrix.sum(0) + 0.5)),
            classes=CountBaseline.assume(1 / (matrix.diagonal() + 0.5)),
        )


def read_volume(reader: CohortReader, start: int, end: int) -> Floats:
    """Return [(weight, squared weight), (all versions, the incumbent), hour]."""
    rows = reader.history.predictions.get_rows(start, end)
    is_incumbent = reader.schedule.match_rows(rows) if reader.schedule else True
    return np.array(
        [
            [
                np.bincount(rows.hour - start, values * mask, end - start)
                for mask in (True, is_incumbent)
            ]
            for values in rows.sums[:2]
        ],
        dtype=float,
    )
