"""Fits the baseline's error rates and class shares, and measures how much they vary."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.nowcast.history import WEIGHT
from monitor.verdict.adjustments import Adjustments
from monitor.verdict.cohorts import CohortReader, Cohorts
from monitor.verdict.error_model import ErrorBaseline, ErrorModel, Term, Visibility
from monitor.verdict.overdispersion import (
    PRIOR_DAILY_VARIANCE,
    Overdispersion,
    compute_mean_variance,
    fit_overdispersion,
)
from monitor.verdict.signals import CountBaseline, fit_count_baseline
from monitor.verdict.state import Baseline

_MIN_DISPERSION_HOURS = 5 * 24  # to replace an earlier estimate of the overdispersion
_IMMATURITY_ERROR = 0.5  # relative, of the confirmed flags while their delay curve still rises


def convert_test_set(counts: Floats, hourly_total: float) -> ErrorBaseline:
    """Return the baseline that a test set's confusion matrix implies."""
    cells, ones = counts + 0.5 / (len(counts) - 1), np.ones(len(counts))
    sizes, correct = cells.sum(1), cells.diagonal()
    return ErrorBaseline(
        odds=cells / correct[:, None],
        class_shares=sizes / sizes.sum(),
        variance=1 / correct + 1 / (sizes - correct),
        overdispersion=Overdispersion(ones, ones * PRIOR_DAILY_VARIANCE),
        imputation_error=0 * ones,
        hourly_total=hourly_total,
    )


@dataclass(frozen=True)
class ErrorFit:
    """The hours in [start, end), by one of the history's sums, as known at the reader's fit."""

    reader: CohortReader
    start: int
    end: int
    adjustments: Adjustments
    measure: int  # WEIGHT or AMOUNT; the sum of squares follows it on the `sum` axis
    rate_hours: Flags
    mix_hours: Flags

    def fit_errors(self, shape_hours: Flags, previous: ErrorBaseline | None) -> ErrorBaseline:
        """Scale the odds so that the test of `rate_hours` themselves finds a shift of 0."""
        initial = self._initial_baseline
        observed, expected, known_variance = self._residual_terms
        if previous and shape_hours.sum() < _MIN_DISPERSION_HOURS:
            overdispersion = previous.overdispersion
        else:
            overdispersion = fit_overdispersion(
                self._cohorts.hours,
                observed * shape_hours,
                expected * shape_hours,
                initial.overdispersion.dispersion,
                known_variance * shape_hours,
            )
        baseline = initial._replace(overdispersion=overdispersion)
        log_odds, variance = self.measure_log_odds(baseline, self.rate_hours)
        identity = np.eye(len(log_odds))
        odds = (
            identity + (initial.odds - identity) * (np.exp(log_odds) / initial.error_odds)[:, None]
        )
        sizes = np.maximum(self._correct @ self.mix_hours, 0) + self._mean_weight / 2
        sizes = sizes * odds.sum(1)
        return baseline._replace(odds=odds, variance=variance, class_shares=sizes / sizes.sum())

    def measure_log_odds(self, baseline: ErrorBaseline, hours: Flags) -> tuple[Floats, Floats]:
        """Return each class's log odds of an error in `hours`, and its variance."""
        observed, expected, known_variance = (term @ hours for term in self._residual_terms)
        dispersion, daily_variance = baseline.overdispersion
        pseudocount = self._mean_weight / 2
        observed, expected = (np.maximum(count, 0) + pseudocount for count in (observed, expected))
        variance = dispersion / observed + np.maximum(known_variance, 0) / observed**2
        variance += daily_variance * compute_mean_variance(hours.sum() / 24)
        return np.log(self._initial_baseline.error_odds * observed / expected), variance

    def fit_classes(
        self, errors: ErrorBaseline, shape_hours: Flags, previous: Baseline | None
    ) -> tuple[CountBaseline, CountBaseline]:
        """Return the baselines of each class's predictions, and of its correct predictions."""
        class_count = len(errors.odds)
        cells = self.adjustments.predict_matrices(errors.odds, errors.class_shares)
        cells = cells * self._decisions.sum(0)
        shares = np.concatenate([errors.matrix.sum(0), errors.matrix.diagonal()])
        both = fit_count_baseline(
            self._cohorts.hours,
            np.concatenate([self._decisions, self._correct]),
            np.concatenate([cells.sum(0), cells.diagonal().T]),
            level_hours=self.mix_hours,
            shape_hours=shape_hours,
            min_dispersion=self._mean_weight * (1 - shares) + TINY,
            previous=_stack(previous.decisions, previous.classes) if previous else None,
        )
        decisions, classes = (
            CountBaseline(
                both.profile[rows],
                both.variance[rows],
                Overdispersion(*(part[rows] for part in both.overdispersion)),
            )
            for rows in (slice(class_count), slice(class_count, None))
        )
        return decisions, classes

    def fit_segment_mix(self, errors: ErrorBaseline, shape_hours: Flags) -> CountBaseline:
        """Return the baseline of the errors, then the items, that the segment mix implies."""
        implied, exposure = self.adjustments.predict_segment_mix(
            errors.matrix, self._decisions.sum(0)
        )
        return fit_count_baseline(
            self._cohorts.hours,
            implied,
            exposure,
            level_hours=self.rate_hours,
            shape_hours=shape_hours,
            min_dispersion=np.full(len(implied), self._mean_weight),
            previous=None,
        )

    @property
    def has_inferred_errors(self) -> bool:
        """Whether the false positives are mostly inferred, and not labelled."""
        terms = self._terms[0]
        return bool(terms[Term.INFERRED_BASE].sum() > terms[Term.OBSERVED].sum() / 2)

    @cached_property
    def _model(self) -> ErrorModel:
        return ErrorModel(self.reader)

    @cached_property
    def _cohorts(self) -> Cohorts:
        as_of = np.array([self.reader.fitted_at])
        return self.reader.read(self.start, self.end, as_of, self.measure)

    @cached_property
    def _visibility(self) -> Visibility:
        return self._model.compute_visibility(self._cohorts, self.adjustments.labelable)

    @cached_property
    def _decisions(self) -> Floats:
        return np.asarray(self._model.columns @ self._cohorts.predictions[:, 0])

    @cached_property
    def _mean_weight(self) -> float:
        sums = self.reader.read_predictions(self.start, self.end).sum(1) @ self.rate_hours
        return float(max(sums[self.measure + 1], TINY) / max(sums[self.measure], TINY))

    @cached_property
    def _initial_baseline(self) -> ErrorBaseline:
        label_model, is_error = self.reader.label_model, self.reader.is_error
        cells = self._model.estimate_cells(self._cohorts, self._visibility, self.rate_hours)[..., 0]
        cells = cells + np.eye(len(cells)) * self._mean_weight / 2
        totals, squares = (
            (self.reader.sum_labels(measure) * is_error).sum(1)
            for measure in (self.measure, self.measure + 1)
        )
        dispersion = (np.maximum(squares, 0) + self._mean_weight**2) / (
            np.maximum(totals, 0) + self._mean_weight
        )
        if self.measure == WEIGHT:  # clusters show in the labels' ages before they do in residuals
            counts = label_model.label_counts * is_error + TINY
            dispersion = np.maximum(
                dispersion, (label_model.dispersion * counts).sum(1) / counts.sum(1)
            )
        is_immature = ~label_model.is_mature & ~self.reader.is_sampled & self.reader.is_flagged
        share_errors = (
            _IMMATURITY_ERROR * is_immature * (label_model.class_shares * ~is_error).sum(0)
        )
        share_errors = np.maximum(share_errors, label_model.imputation_errors)
        imputed = self._model.columns @ (
            share_errors * (self._cohorts.predictions[:, 0] @ self.rate_hours)
        )
        return ErrorBaseline(
            odds=cells / cells.diagonal()[:, None],
            class_shares=cells.sum(1) / cells.sum(),
            variance=np.zeros(len(cells)),
            overdispersion=Overdispersion(dispersion, np.zeros(len(cells))),
            imputation_error=np.minimum(imputed / cells.diagonal(), 1),
            hourly_total=float(self._decisions.sum(0) @ self.mix_hours / self.mix_hours.sum()),
        )

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        offsets = self.adjustments.error_offsets[:, None]
        terms, expected_into = self._model.compute_terms(
            self._cohorts, self._visibility, self._initial_baseline, offsets
        )
        return terms[:, :, 0], expected_into[:, 0]

    @cached_property
    def _residual_terms(self) -> tuple[Floats, Floats, Floats]:
        """By hour: the observed errors, the expected ones, and the variance that a test adds."""
        terms = self._terms[0]
        added = terms[Term.EXPECTED_VARIANCE] + terms[Term.INFERRED_VARIANCE]
        expected = terms[Term.EXPECTED_GROSS] - terms[Term.EXPECTED_PENDING]
        return terms[Term.OBSERVED], expected, added * self._mean_weight

    @cached_property
    def _correct(self) -> Floats:
        terms, expected_into = self._terms
        pending = expected_into - terms[Term.INTO_EXPECTED]
        return np.asarray(self._decisions - terms[Term.INTO_OBSERVED] - pending)


def _stack(first: CountBaseline, second: CountBaseline) -> CountBaseline:
    overdispersion = zip(first.overdispersion, second.overdispersion, strict=True)
    return CountBaseline(
        np.concatenate([first.profile, second.profile]),
        np.concatenate([first.variance, second.variance]),
        Overdispersion(*map(np.concatenate, overdispersion)),
    )
