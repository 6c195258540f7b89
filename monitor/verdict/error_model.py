"""The expected labels of each class's errors, if only the class mix changes.

With constant error rates, an hour's predicted classes determine its actual class sizes, and so the
errors that its labels should show at their age. The mix is thus free to differ in every hour.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.verdict.cohorts import MIN_VISIBILITY_RATIO, CohortReader, Cohorts
from monitor.verdict.overdispersion import Overdispersion

_MAX_HIDDEN_SHARE = 0.02  # of a stratum whose labels are still used as a sample of it
_MIN_SAMPLE_CDF = 1e-3
_PRIOR_LABELS = 0.1
_MAX_ERROR_SHARE = 0.999  # of a stratum; keeps the odds of an error finite
_RIDGE = 0.02  # keeps class sizes finite for a classifier that is no better than chance


class ErrorBaseline(NamedTuple):
    """The usual error rates, by count or by amount."""

    odds: Floats  # [class, predicted]: items per correctly predicted item of the class
    class_shares: Floats  # [class]
    variance: Floats  # [class]: of the log odds of an error
    overdispersion: Overdispersion
    # [class]: the relative error of the correct cell's size, from outcomes that were never seen.
    imputation_error: Floats
    hourly_total: float  # the mean predictions, or amount, of an hour

    @property
    def error_odds(self) -> Floats:
        """[class]"""
        return np.asarray(self.odds.sum(1) - 1)

    @property
    def matrix(self) -> Floats:
        """[class, predicted]: shares of all predictions."""
        return np.asarray(self.odds * (self.class_shares / self.odds.sum(1))[:, None])

    @property
    def daily_errors(self) -> Floats:
        """[class]"""
        odds = self.error_odds
        return np.asarray(24 * self.hourly_total * self.class_shares * odds / (1 + odds))


class Term(IntEnum):
    """The first axis of `compute_terms`. Each term is [class, as_of, cohort], and adds up."""

    OBSERVED = 0  # the class's errors that labels have revealed
    EXPECTED_GROSS = 1  # their expected number, if no unlabelled item were an error
    EXPECTED_PENDING = 2  # the part of that which belongs to unlabelled errors of other classes
    EXPECTED_VARIANCE = 3  # the Poisson variance of EXPECTED_GROSS
    INTO_OBSERVED = 4  # the revealed errors of other classes that were predicted as this one
    INTO_EXPECTED = 5
    INFERRED_BASE = 6  # the flags due to be confirmed, where false positives are the remainder
    INFERRED_VARIANCE = 7  # the binomial variance of those confirmations


class Visibility(NamedTuple):
    """Each is [class, stratum, as_of, cohort]."""

    revealed: Floats  # labelled items; for an inferred cell, the flags that stayed unconfirmed
    probability: Floats  # that an item of the cell is among them
    is_inferred: Flags  # [stratum, as_of, cohort]: its false positives are inferred


@dataclass(frozen=True)
class ErrorModel:
    reader: CohortReader

    @cached_property
    def columns(self) -> Floats:
        """[predicted, stratum]: 1 where the stratum predicts the class."""
        return np.asarray(~self.reader.is_error, dtype=float)

    @cached_property
    def _stratum_weights(self) -> Floats:
        """[class, stratum]: the stratum's share of the errors of its (class, predicted) cell.

        Items counted before `actions` was set have strata of their own, which are weighted apart.
        """
        reader = self.reader
        sizes = reader.label_model.class_shares * (reader.stratum_totals + TINY)
        group = reader.predicted + self._has_action * len(sizes)
        return np.asarray(sizes / (sizes @ (group[:, None] == group)) * reader.is_error)

    @cached_property
    def _has_action(self) -> Flags:
        return np.array([bool(stratum.action) for stratum in self.reader.history.strata])

    def compute_visibility(self, cohorts: Cohorts, labelable: Floats | None = None) -> Visibility:
        """Decide, for each stratum and cohort, what its labels say about its errors.

        Where all classes are visible, the labels are a sample of the stratum, and its size is taken
        from the labels themselves, so that a backlog is no evidence. Where only flagged positives
        are, the false positives are inferred by subtraction. Otherwise the delay model is used.
        `labelable` is [stratum, cohort]: the items whose scores ever get labels, or NaN for all.
        """
        reader, label_model = self.reader, self.reader.label_model
        _, predictions, labels, *_ = cohorts.counts or cohorts
        min_cdf = (reader.is_sampled * _MIN_SAMPLE_CDF)[:, None, None]
        cdf = np.maximum(cohorts.cdf, min_cdf)
        due = cdf * label_model.coverage[..., None, None]
        limit = MIN_VISIBILITY_RATIO * due.max(0) + TINY
        is_hidden = due < limit
        hidden_share = np.einsum("cs,cs...->s...", label_model.class_shares, is_hidden)
        sample_size = (labels / np.maximum(due, limit)).sum(0)
        if labelable is not None:
            is_restricted = ~np.isnan(labelable[:, :1, None])
            unrestricted = (labels / np.maximum(cdf, TINY)).sum(0) * predictions
            restricted = unrestricted / np.maximum(labelable[:, None], TINY)
            sample_size = np.where(is_restricted, restricted, sample_size)
            hidden_share = hidden_share * ~is_restricted

        model = reader.history.model
        is_inferred = np.zeros(sample_size.shape, dtype=bool)
        if model.is_binary:
            negative, positive = model.negative_index, model.positive_index
            is_inferred |= is_hidden[negative] & ~is_hidden[positive]
            is_inferred &= reader.is_flagged[:, None, None]
        is_sample = (hidden_share < _MAX_HIDDEN_SHARE) & (predictions > 0) & ~is_inferred
        probability = due * np.where(is_sample, sample_size / (predictions + TINY), 1)
        revealed = cohorts.labels * (due > 0)
        if is_inferred.any():
            unconfirmed = probability[positive] * cohorts.predictions - revealed[positive]
            np.copyto(revealed[negative], unconfirmed, where=is_inferred)
            np.copyto(probability[negative], probability[positive], where=is_inferred)
        return Visibility(revealed, probability, is_inferred)

    def estimate_cells(self, cohorts: Cohorts, visibility: Visibility, selected: Flags) -> Floats:
        """Return the items of the `selected` cohorts as [class, predicted, as_of].

        Each error cell is shrunk by a tenth of a label towards its share in the label model.
        """
        prior = self.reader.label_model.class_shares[..., None]
        prior_weight = self.reader.label_model.dispersion[..., None] * _PRIOR_LABELS
        exposure = (visibility.probability * cohorts.predictions) @ selected
        revealed = np.maximum(visibility.revealed @ selected, 0)
        shares = (revealed + prior_weight) / (exposure + prior_weight / (prior + TINY))
        shares *= self.reader.is_error[..., None]
        shares /= np.maximum(shares.sum(0) / _MAX_ERROR_SHARE, 1)
        shares += self.columns[..., None] * (1 - shares.sum(0))
        return np.asarray(self.columns @ (shares * (cohorts.predictions @ selected + TINY)))

    def compute_terms(
        self,
        cohorts: Cohorts,
        visibility: Visibility,
        baseline: ErrorBaseline,
        offsets: Floats,
    ) -> tuple[Floats, Floats]:
        """Return [Term, class, as_of, cohort], and the expected errors into each predicted class.

        `offsets` is [class, as_of or 1, cohort]: explained changes in the log odds of an error.
        The second result is [predicted, as_of or 1, cohort].
        """
        reader, factors = self.reader, np.exp(offsets)
        decisions = np.tensordot(self.columns, cohorts.predictions, 1)
        correct = solve_correct_counts(decisions, baseline, factors)
        odds = (baseline.odds[:, reader.predicted] * self._stratum_weights)[..., None, None]
        if self._has_action.any():
            uses_actions = cohorts.predictions[~self._has_action].sum(0) == 0
            odds = odds * (self._has_action[:, None, None] == uses_actions)
        odds = odds * factors[:, None]
        expected_into = np.tensordot(self.columns, (odds * correct[:, None]).sum(0), 1)

        visible_odds = visibility.probability * odds
        errors = visibility.revealed * reader.is_error[..., None, None]
        terms = np.zeros((len(Term), len(decisions), *errors.shape[2:]))
        terms[Term.OBSERVED] = errors.sum(1)
        terms[Term.INTO_OBSERVED] = np.tensordot(self.columns, errors.sum(0), 1)
        visible_into = (visible_odds * correct[:, None]).sum(0)
        terms[Term.INTO_EXPECTED] = np.tensordot(self.columns, visible_into, 1)
        weight = visible_odds.sum(1)
        # A hundredth of the usual correct items keeps the odds finite when none is correct.
        usual = 0.01 * np.multiply.outer(baseline.matrix.diagonal(), decisions.sum(0))
        terms[Term.EXPECTED_GROSS] = weight * (decisions + usual - terms[Term.INTO_OBSERVED])
        terms[Term.EXPECTED_PENDING] = weight * (expected_into - terms[Term.INTO_EXPECTED])
        terms[Term.EXPECTED_VARIANCE] = weight * terms[Term.EXPECTED_GROSS]
        if visibility.is_inferred.any():
            negative = reader.history.model.negative_index
            due = visibility.probability[negative] * visibility.is_inferred
            base = due * cohorts.predictions
            terms[Term.INFERRED_BASE, negative] = base.sum(0)
            terms[Term.INFERRED_VARIANCE, negative] = (base * np.maximum(1 - due, 0)).sum(0)
        return terms, expected_into


def solve_correct_counts(decisions: Floats, baseline: ErrorBaseline, factors: Floats) -> Floats:
    """Return the correctly predicted items of each class that would give these `decisions`.

    This is the black box shift estimator. It is linear, so it is unbiased in sums and may be
    negative for one hour. Classes are on the first axis; `factors` multiply the odds of an error.
    """
    system, matrix = baseline.odds.T, baseline.matrix
    identity = np.eye(len(system))
    inverse = np.linalg.solve(system.T @ system + _RIDGE**2 * identity, system.T)
    # The ridge shrinks towards the baseline's class shares.
    inverse += (matrix.diagonal() - inverse @ matrix.sum(0))[:, None]
    correct = plain = np.tensordot(inverse, decisions, 1)
    if (factors != 1).any():
        correction = inverse @ (system - identity)
        for _ in range(2):  # a fixed-point iteration; the factors change the small terms only
            correct = plain - np.tensordot(correction, (factors - 1) * correct, 1)
    return np.asarray(correct)
