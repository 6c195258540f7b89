"""Everything that detectors read, for consecutive evaluated hours of one day at once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import AMOUNT, WEIGHT
from monitor.util.times import HOUR
from monitor.verdict.adjustments import Adjustments, compute_adjustments
from monitor.verdict.baseline import read_volume
from monitor.verdict.cohorts import CohortReader
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MAX_WINDOW_HOURS, MODEL_ERROR, Criteria
from monitor.verdict.error_model import ErrorBaseline, ErrorModel
from monitor.verdict.error_signal import ClassSignal, ErrorEstimate, ErrorSignal
from monitor.verdict.score_evidence import FalsePositiveSignal
from monitor.verdict.score_table import read_bands
from monitor.verdict.signals import CountSignal, Signal, Windows, accumulate
from monitor.verdict.state import Baseline, EvaluatorState
from monitor.verdict.versions import select_version

# The labels of older cohorts, and of those that have most of them, are read once a day.
_RECENT_HOURS = (24, 8 * 24)
_RECENT_CDF = 0.9

T = TypeVar("T")


@dataclass(frozen=True)
class EvaluationContext:
    """No result for one of `hours` depends on a later one, or on which others are evaluated."""

    reader: CohortReader
    baseline: Baseline
    state: EvaluatorState
    open_alerts: list[Alert]
    timeline: Timeline
    hours: Ints  # ascending, from `reader.fitted_at` on, within one day
    challenger: str | None = None  # the version that is read in place of the incumbent
    _cache: dict[object, Any] = field(default_factory=dict, init=False, compare=False)

    @property
    def model(self) -> Model:
        return self.reader.history.model

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria.from_model(self.model)

    @property
    def starts_at_midnight(self) -> bool:
        """Whether the tests that are made once a day are due, at `hours[0]`."""
        return bool(self.hours[0] % 24 == 0)

    @cached_property
    def windows(self) -> Windows:
        return Windows.scan(self.hours)

    @cached_property
    def cohort_hours(self) -> Ints:
        """The prediction hours that any window can cover."""
        return np.arange(self.reader.fitted_at - MAX_WINDOW_HOURS, self.hours[-1])

    def get_cached(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def get_signal(self, name: str) -> Signal:
        """Return "errors", "amount_errors", "classes", "decisions", "segment_mix" or "volume"."""
        signal: Signal = getattr(self, f"{name}_signal")
        return signal

    def scan(self, name: str) -> Contrast:
        """Return [row, hour, window]: the contrast of a signal over all of `windows`."""
        if name == "errors":
            return self.error_estimate.errors
        if name == "classes":
            signal, estimate = self.classes_signal, self.error_estimate
            return self.get_cached(name, lambda: signal.compare(self.windows, estimate))
        return self.get_cached(name, lambda: self.get_signal(name).compare(self.windows))

    def select_windows(self, first_hour: int) -> Flags:
        """Return [hour, window]: the windows that start no earlier than `first_hour`."""
        return np.asarray(self.windows.start >= first_hour)

    def select_version(self, version: str) -> "EvaluationContext":
        """Return the context of a version that runs beside the incumbent."""

        def build() -> EvaluationContext:
            reader = replace(self.reader, schedule=select_version(self.reader.history, version))
            return replace(self, reader=reader, challenger=version)

        return self.get_cached(("version", version), build)

    def find_open_alerts(self, *detectors: str) -> list[Alert]:
        return [alert for alert in self.open_alerts if alert.figures.get("detector") in detectors]

    @cached_property
    def error_estimate(self) -> ErrorEstimate:
        return self.errors_signal.estimate(self.windows)

    @cached_property
    def adjustments(self) -> Adjustments:
        baseline, hours = self.baseline, self.cohort_hours
        periods = [period for period in self.state.threshold_periods if period[0] > baseline.start]
        return compute_adjustments(
            self.reader,
            int(hours[0]),
            int(hours[-1]) + 1,
            baseline.scores,
            baseline.segments,
            baseline.errors.matrix,
            periods,
        )

    @cached_property
    def errors_signal(self) -> ErrorSignal:
        signal = self._build_error_signal(WEIGHT, self.baseline.errors, self.hours)
        table, weights, first = self.baseline.scores, self.baseline.score_weights, signal.first_hour
        if table is None or weights is None or self.challenger is not None:
            return signal
        histograms = read_bands(self.reader, table.bands, first, int(self.hours[-1])).sum(0)
        errors, model = self.baseline.errors, self.model
        adjustments = self.adjustments._replace(threshold_offsets=np.zeros(1))
        flags = adjustments.predict_matrices(errors.odds, errors.class_shares)[
            :, model.positive_index
        ]
        usual = errors.matrix[:, model.positive_index]
        factors = [
            flags[model.negative_index] / usual[model.negative_index],
            flags.sum(0) / usual.sum(),
        ]
        by_scores = FalsePositiveSignal.from_histograms(
            first, table, weights, histograms, factors * histograms.sum(0)
        )
        return replace(signal, false_positives=by_scores)

    @cached_property
    def amount_errors_signal(self) -> ErrorSignal:
        """For windows that end at `hours[0]` only."""
        assert self.baseline.amount_errors is not None
        return self._build_error_signal(AMOUNT, self.baseline.amount_errors, self.hours[:1])

    @cached_property
    def classes_signal(self) -> ClassSignal:
        expected = self.baseline.classes.predict(self.cohort_hours, self._usual_cells.diagonal().T)
        return ClassSignal(self.errors_signal, accumulate(expected), self.baseline.classes)

    @cached_property
    def decisions_signal(self) -> CountSignal:
        exposure = self._usual_cells.sum(0)
        unadjusted = np.outer(self.baseline.errors.matrix.sum(0), self.decisions.sum(0))
        return CountSignal.from_series(
            self.cohort_hours,
            self.decisions,
            exposure,
            self.baseline.decisions,
            MODEL_ERROR * np.abs(exposure - unadjusted),
        )

    @cached_property
    def segment_mix_signal(self) -> CountSignal:
        """The errors, then the items, of each class that the segment mix implies."""
        matrix, totals = self.baseline.errors.matrix, self.decisions.sum(0)
        implied, exposure = self.adjustments.predict_segment_mix(matrix, totals)
        assert self.baseline.segment_mix is not None
        return CountSignal.from_series(
            self.cohort_hours, implied, exposure, self.baseline.segment_mix
        )

    @cached_property
    def volume_signal(self) -> CountSignal:
        """Hours whose predictions were lost, or lie after the end of a replay, are left out."""
        hours, timeline = self.cohort_hours, self.timeline
        is_known = np.ones(len(hours), dtype=bool)
        if timeline.predictions_end is not None:
            is_known &= (hours + 1) * HOUR <= timeline.predictions_end
        for loss in timeline.losses:
            if not loss.is_label_loss:
                is_known &= ((hours + 1) * HOUR <= loss.start) | (hours * HOUR >= loss.end)
        volume = read_volume(self.reader, int(hours[0]), int(hours[-1]) + 1)[WEIGHT]
        assert self.baseline.volume is not None
        return CountSignal.from_series(
            hours, volume * is_known, is_known * 1.0, self.baseline.volume
        )

    @cached_property
    def decisions(self) -> Floats:
        """[predicted, cohort]"""
        hours = self.cohort_hours
        predictions = self.reader.read_predictions(int(hours[0]), int(hours[-1]) + 1)
        return np.asarray(self._error_model.columns @ predictions[WEIGHT])

    @cached_property
    def _recent_hours(self) -> int:
        label_model = self.reader.label_model
        is_pending = label_model.delays.mean_cdf[label_model.label_counts > 0] < _RECENT_CDF
        age = label_model.delays.edges[is_pending.any(0)].max(initial=0)
        return int(np.clip(age, *_RECENT_HOURS))

    @cached_property
    def _error_model(self) -> ErrorModel:
        return ErrorModel(self.reader)

    @cached_property
    def _usual_cells(self) -> Floats:
        """[class, predicted, cohort]: the cells at the baseline's rates, after the adjustments."""
        errors = self.baseline.errors
        shares = self.adjustments.predict_matrices(errors.odds, errors.class_shares)
        return np.asarray(shares * self.decisions.sum(0))

    def _build_error_signal(
        self, measure: int, baseline: ErrorBaseline, as_of: Ints
    ) -> ErrorSignal:
        reader, error_model, first = self.reader, self._error_model, int(self.cohort_hours[0])
        split, offsets = reader.fitted_at - self._recent_hours, self.adjustments.error_offsets
        labelable = self.adjustments.labelable
        term_sums, by_cohort = [], []
        for start, end, times in (
            (first, split, np.array([reader.fitted_at])),
            (split, int(as_of[-1]), as_of),
        ):
            part = slice(start - first, end - first)
            cohorts = reader.read(start, end, times, measure)
            visibility = error_model.compute_visibility(
                cohorts, None if labelable is None else labelable[:, part]
            )
            terms, expected_into = error_model.compute_terms(
                cohorts, visibility, baseline, offsets[:, None, part]
            )
            decisions = error_model.columns @ cohorts.predictions[:, 0]
            term_sums.append(accumulate(terms))
            by_cohort.append(
                [decisions, expected_into[:, 0], offsets[:, part] * (decisions.sum(0) + TINY)]
            )
        decision_sums = accumulate(np.concatenate(by_cohort, axis=-1))
        return ErrorSignal(
            reader, baseline, as_of, first, term_sums[0][:, :, 0], term_sums[1], decision_sums
        )
