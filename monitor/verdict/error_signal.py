"""The error rates and the class sizes of any window, contrasted with the baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.verdict.cohorts import CohortReader
from monitor.verdict.contrast import Contrast
from monitor.verdict.criteria import MODEL_ERROR
from monitor.verdict.error_model import ErrorBaseline, Term
from monitor.verdict.score_evidence import FalsePositiveSignal, RatioEstimate, pool_ratio
from monitor.verdict.signals import CountBaseline, Windows, accumulate, sum_windows

RATIO_PRIOR_VARIANCE = 0.5**2  # of an error count over its expected value, before any label
DELAY_MISFIT = 0.1  # the relative error of a delay curve, at an age at which no label is due
_BASELINE_AGE_HOURS = 14 * 24  # that most of the baseline's labels have reached
_MIN_HELD_SHARE = 0.7  # of the mean cdf; a weekly pattern that expects less may be mistaken
_RATIO_TRANSFER_ERROR = 0.5
_TYPICAL_AGE = 0.75  # of a window's length: the older cohorts have most of its labels


class ErrorEstimate(NamedTuple):
    """Each field is [class, hour, window]."""

    errors: Contrast
    labelled: Contrast  # the same from labels alone, without the scores
    correct: Floats  # the estimated number of correctly predicted items
    correct_variance: Floats  # of that estimate, from the other classes' unlabelled errors
    inferred_base: Floats  # see `Term.INFERRED_BASE`


def shrink_ratio(
    observed: Floats,
    expected: Floats,
    variance: Floats,
    prior_mean: Floats | float = 1.0,
    prior_variance: Floats | float = RATIO_PRIOR_VARIANCE,
) -> RatioEstimate:
    """Return the normal posterior of `observed / expected`. `variance` is that of `observed`."""
    expected = np.maximum(expected, 0)
    gain = prior_variance * expected / (prior_variance * expected**2 + variance + TINY)
    mean = prior_mean + gain * (observed - prior_mean * expected)
    return RatioEstimate(mean, prior_variance * (1 - gain * expected))


def estimate_errors(
    terms: Floats,
    decisions: Floats,
    expected_into: Floats,
    baseline: ErrorBaseline,
    relative_variance: Floats,
    confirmation_variance: Floats | float,
    by_scores: tuple[int, RatioEstimate] | None = None,
) -> ErrorEstimate:
    """Combine window sums of `Term` into a test of each class's odds of an error.

    The other classes' error rates are nuisance parameters: they decide how many of the items
    predicted as a class are truly of it. `confirmation_variance` is the relative variance of the
    cdf of confirmed flags, by which false positives are inferred. `by_scores` is the index of the
    negative class, and what the scores say about its errors.
    """
    dispersion = baseline.overdispersion.dispersion[:, None, None]
    observed, base = terms[Term.OBSERVED], terms[Term.INFERRED_BASE]
    inferred_variance = dispersion * terms[Term.INFERRED_VARIANCE]
    inferred_variance += (base > 0) * (base - observed) ** 2 * confirmation_variance
    into_expected = terms[Term.INTO_EXPECTED]
    into_variance = (
        dispersion.max() * np.maximum(into_expected, np.abs(terms[Term.INTO_OBSERVED]))
        + inferred_variance[::-1]
    )
    prior: tuple[Floats, ...] = ()
    if by_scores:
        is_negative = (np.arange(2) == by_scores[0])[:, None, None]
        scored = shrink_ratio(by_scores[1].ratio, np.ones(1), by_scores[1].variance)
        prior = (
            np.where(is_negative, 1, scored.ratio),
            np.where(is_negative, RATIO_PRIOR_VARIANCE, scored.variance),
        )
    ratio, ratio_variance = shrink_ratio(
        terms[Term.INTO_OBSERVED], into_expected, into_variance, *prior
    )
    # A ratio far from 1 means that the class sizes misfit, and may differ for the pending items.
    ratio_variance = ratio_variance + (base[::-1] == 0) * (_RATIO_TRANSFER_ERROR * (ratio - 1)) ** 2

    gross, pending = np.maximum(terms[Term.EXPECTED_GROSS], TINY), terms[Term.EXPECTED_PENDING]
    expected = np.maximum(gross - ratio * pending, gross / 100)
    sampling = dispersion * np.maximum(terms[Term.EXPECTED_VARIANCE], 0) / expected**2
    pending_into = expected_into - into_expected
    correct = decisions - terms[Term.INTO_OBSERVED] - ratio * pending_into

    # An error in the baseline's imputed outcomes cancels at its own mix, and grows away from it.
    usual = np.multiply.outer(baseline.matrix.diagonal(), decisions.sum(0))
    imputation = baseline.imputation_error[:, None, None] ** 2
    imputation = imputation * (1 - usual / np.maximum(correct, usual / 10 + TINY)) ** 2
    inferred_variance += (base > 0) * (base - observed) ** 2 * imputation[::-1]
    errors = Contrast(
        observed,
        expected,
        dispersion,
        relative_variance + sampling + imputation,
        inferred_variance,
        pending**2 * ratio_variance,
    )
    pooled = pool_ratio(errors, by_scores[1], is_negative & (base > 0)) if by_scores else errors
    misfit = (base[::-1] == 0) * MODEL_ERROR**2
    return ErrorEstimate(pooled, errors, correct, pending_into**2 * (ratio_variance + misfit), base)


def integrate_cdf(reader: CohortReader, window_hours: Ints) -> Floats:
    """Return [class, stratum, *window]: the mean cdf summed over a window's cohorts."""
    delays = reader.label_model.delays
    cdf, edge = delays.mean_cdf, np.maximum(delays.edges.searchsorted(window_hours, "right") - 1, 0)
    areas = accumulate(cdf[..., :-1] * np.diff(delays.edges))
    return np.asarray(areas[..., edge] + cdf[..., edge] * (window_hours - delays.edges[edge]))


def compute_delay_variance(reader: CohortReader, windows: Windows) -> Floats:
    """Return [class, stratum, hour, window]: the variance of the log of the labels due."""
    delays = reader.label_model.delays
    hours = windows.end - np.ceil(_TYPICAL_AGE * windows.hour_count).astype(np.int64)
    edge = np.maximum(delays.edges.searchsorted(windows.end - hours, "right") - 1, 0)
    # The error of the curve's tail is shared with the baseline, and cancels.
    log_variance = delays.curve_log_variance[delays.curve_index]
    shared = log_variance[
        ..., min(int(delays.edges.searchsorted(_BASELINE_AGE_HOURS)), len(delays.edges) - 1), None
    ]
    by_age = np.clip(log_variance - shared, 0, 1) + (DELAY_MISFIT * (1 - delays.mean_cdf)) ** 2
    variance = by_age.take(edge, axis=-1)
    if reader.speed_changes:
        variance += (MODEL_ERROR * reader.get_speed_correction(hours, windows.end)) ** 2
    return np.asarray(variance * ~reader.is_sampled[:, None, None])


@dataclass(frozen=True)
class ErrorSignal:
    """Recent cohorts are held as of each evaluated hour, and older ones as of the daily fit."""

    reader: CohortReader
    baseline: ErrorBaseline
    as_of: Ints  # the evaluated hours
    first_hour: int
    older_sums: Floats  # prefix sums from `first_hour`, [Term, class, cohort + 1]
    recent_sums: Floats  # those of the cohorts that follow, [Term, class, as_of, cohort + 1]
    # From `first_hour`: [(predictions, expected errors into the class, offset), class, cohort + 1]
    decision_sums: Floats
    false_positives: FalsePositiveSignal | None = None

    def compare(self, windows: Windows) -> Contrast:
        return self.estimate(windows).errors

    def estimate(self, windows: Windows) -> ErrorEstimate:
        decisions, expected_into, _ = sum_windows(self.decision_sums, self.first_hour, windows)
        delay_variance = compute_delay_variance(self.reader, windows)
        # Young cohorts count for little, which halves the effective length of a window.
        variance = self.baseline.overdispersion.get_relative_variance(windows.hour_count / 2)
        variance += self.baseline.variance[:, None, None]
        variance += (MODEL_ERROR * self.get_offsets(windows)) ** 2
        variance += np.einsum("cs,cs...->c...", self._labelled_error_shares, delay_variance)
        positive = self.reader.history.model.positive_index
        confirmation = delay_variance[positive, self.reader.is_flagged].max(0, initial=0)
        terms = self.sum_terms(windows)
        signal = self.false_positives
        by_scores = (1 - positive, signal.estimate(windows)) if signal else None
        estimate = estimate_errors(
            terms, decisions, expected_into, self.baseline, variance, confirmation, by_scores
        )
        return self._allow_for_held_labels(estimate, windows)

    def _allow_for_held_labels(self, estimate: ErrorEstimate, windows: Windows) -> ErrorEstimate:
        """Count the labels that the weekly pattern holds back as variance: some may come anyway."""
        reader = self.reader
        if reader.label_model.delays.curves.shape[1] == 1 or reader.speed_changes:
            return estimate
        mean_cdf = integrate_cdf(reader, windows.hour_count) / np.maximum(windows.hour_count, 1)
        shares = self._labelled_error_shares * ~reader.is_sampled
        odds = (self.baseline.error_odds * reader.error_coverage)[:, None, None]
        usual = np.einsum("cs,cs...->c...", shares, mean_cdf) * odds * estimate.correct
        held = np.maximum(_MIN_HELD_SHARE * usual - estimate.errors.expected, 0)
        errors, labelled = (
            replace(part, observed_variance=part.observed_variance + held**2)
            for part in (estimate.errors, estimate.labelled)
        )
        return estimate._replace(errors=errors, labelled=labelled)

    def get_offsets(self, windows: Windows) -> Floats:
        """Return [class, hour, window]: the mean explained change in the log odds of an error."""
        decisions, _, offsets = sum_windows(self.decision_sums, self.first_hour, windows)
        return np.asarray(offsets / (decisions.sum(0) + TINY))

    def sum_terms(self, windows: Windows) -> Floats:
        """Return [Term, class, hour, window]."""
        width = self.recent_sums.shape[-1]
        first_recent = self.first_hour + self.older_sums.shape[-1] - 1
        flat = self.recent_sums.reshape(*self.recent_sums.shape[:2], -1)
        row_start = self.as_of.searchsorted(windows.end) * width
        end, start = (
            flat.take(row_start + np.maximum(hours - first_recent, 0), axis=-1)
            for hours in (windows.end, windows.start)
        )
        return np.asarray(end - start + sum_windows(self.older_sums, self.first_hour, windows))

    @cached_property
    def _labelled_error_shares(self) -> Floats:
        """[class, stratum]: where each class's labelled errors are."""
        label_counts = self.reader.label_model.label_counts * self.reader.is_error
        return np.asarray(label_counts / (label_counts.sum(1, keepdims=True) + TINY))


@dataclass(frozen=True)
class ClassSignal:
    """The correctly predicted items of each class, which follow its size if its errors are flat."""

    errors: ErrorSignal
    expected_sums: Floats  # prefix sums from `errors.first_hour`, [class, cohort + 1]
    baseline: CountBaseline

    def compare(self, windows: Windows, estimate: ErrorEstimate | None = None) -> Contrast:
        """`estimate`, if given, must be that of `windows`."""
        estimate = estimate or self.errors.estimate(windows)
        expected = sum_windows(self.expected_sums, self.errors.first_hour, windows)
        contrast = self.baseline.compare(estimate.correct, expected, windows)
        return replace(contrast, observed_variance=estimate.correct_variance)


def compute_class_shift(
    baseline: ErrorBaseline, classes: Contrast, errors: Contrast | None = None
) -> Floats:
    """Return [class, ...]: the change in the log odds of each class.

    Without `errors`, the error rates are taken to be flat.
    """
    shape = (-1,) + (1,) * (classes.observed.ndim - 1)
    shares, growth = baseline.class_shares.reshape(shape), np.exp(classes.shift)
    if errors is not None:
        odds = baseline.error_odds.reshape(shape)
        variance = errors.dispersion * errors.expected + errors.observed_variance
        ratio = np.maximum(shrink_ratio(errors.observed, errors.expected, variance)[0], 0)
        growth = growth * (1 + odds * ratio) / (1 + odds)
    sizes = shares * growth
    others = np.maximum(sizes.sum(0) - sizes, TINY)
    return np.asarray(np.log(growth * (1 - shares) / others + TINY))
