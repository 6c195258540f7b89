"""The estimator's label model, as the null hypothesis of a test on young labels needs it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.fit import LabelModel
from monitor.stats.nowcast.history import CountHistory
from monitor.stats.nowcast.reporting import WEEK_HOURS
from monitor.stats.nowcast.unobserved import fit_score_model

_MIN_BATCH_LAG_HOURS = 6  # the mean wait for the next batch, from which batches are modelled
_MIN_DELAY_LAGS = 3  # the mean delay of a curve that batches hold back, in such waits
_MIN_OWN_LABEL_SHARE = 0.01
_UNKNOWN_SHARE_ERROR = 12**-0.5  # of a share that is uniform on [0, 1]


@dataclass(frozen=True)
class RefinedLabelModel(LabelModel):
    """Its class shares are true ones: they include errors not reported and outcomes not seen."""

    imputation_errors: Floats  # [stratum]: the standard error of its share of errors, from those


def refine_label_model(history: CountHistory, label_model: LabelModel) -> RefinedLabelModel:
    delays = label_model.delays
    if delays.curves.shape[1] == WEEK_HOURS:
        curves = [
            hold_for_batches(curve, intensity, delays.edges)
            for curve, intensity in zip(delays.curves, delays.intensity, strict=True)
        ]
        label_model = replace(label_model, delays=replace(delays, curves=np.array(curves)))
    label_model = _assume_unlabelled_correct(history, label_model)
    shares, imputation_errors, seen_shares = _impute_class_shares(history, label_model)
    # Beside scores that never get labels, the others' coverage is measured in each hour.
    labelled = label_model.class_shares * np.where(
        seen_shares < 1, seen_shares, label_model.coverage
    )
    coverage = np.minimum(labelled / shares, 1)
    fields: dict[str, Any] = vars(label_model) | {"class_shares": shares, "coverage": coverage}
    return RefinedLabelModel(**fields, imputation_errors=imputation_errors)


def _impute_class_shares(
    history: CountHistory, label_model: LabelModel
) -> tuple[Floats, Floats, Floats]:
    """Return the class shares, their error, and each stratum's share that can get labels."""
    model, shares = history.model, label_model.class_shares
    seen_shares = np.ones(len(history.strata))
    is_default, errors = (
        label_model.is_default,
        np.where(label_model.is_unobserved, _UNKNOWN_SHARE_ERROR, 0),
    )
    reported = np.array([stratum.reported_share for stratum in history.strata])
    scaled = shares * ~is_default / reported
    scaled /= np.maximum(scaled.sum(0) / 0.999, 1)
    shares = np.where(reported < 1, scaled + is_default * (1 - scaled.sum(0)), shares)
    is_partial = ~is_default.any(0) & (label_model.coverage.max(0) < 1)
    if (
        model.is_binary
        and (is_partial & (label_model.is_unobserved | (label_model.label_counts.sum(0) > 0))).any()
    ):
        positive, observed = model.positive_index, shares[model.positive_index].copy()
        for unseen in fit_score_model(history, label_model).ranges:
            shares[positive, unseen.stratum] += unseen.stratum_share * (
                unseen.point - observed[unseen.stratum]
            )
            seen_shares[unseen.stratum] -= unseen.stratum_share
            errors[unseen.stratum] = unseen.stratum_share * (unseen.high - unseen.low) / 12**0.5
        shares[1 - positive] = 1 - shares[positive]
    return np.maximum(shares, TINY), errors, np.maximum(seen_shares, 0) * ~label_model.is_unobserved


def hold_for_batches(curve: Floats, intensity: Floats, edges: Ints) -> Floats:
    """Return `curve`, [hour of the week, edge], as reports that wait for the next batch.

    A batch holds everything reported up to its time, so just after one the cdf is that of the
    reports themselves. Scaling the hazard by `intensity` understates it there, by a third at the
    ages at which a degradation first shows. The mean over the week stays as it is.
    """
    mean_cdf = curve.mean(0)
    ahead = np.append(0, (intensity - 1).cumsum()[:-1])
    lag = ahead.max() - ahead  # [hour of the week]: how far the delivered reports are behind
    mean_delay = (1 - mean_cdf[:-1]) @ np.diff(edges)
    if lag.mean() < _MIN_BATCH_LAG_HOURS or mean_delay < _MIN_DELAY_LAGS * lag.mean():
        return curve
    ages = edges - lag[(np.arange(WEEK_HOURS)[:, None] + edges) % WEEK_HOURS]
    reports = np.interp(edges + lag.mean(), edges, mean_cdf) * (edges > 0)
    for _ in range(3):  # scale the reports' own cdf until the held one has the fitted mean
        ratio = (mean_cdf + TINY) / (np.interp(ages, edges, reports).mean(0) + TINY)
        reports = np.maximum.accumulate(reports * np.interp(edges + lag.mean(), edges, ratio))
    held = np.maximum.accumulate(np.interp(ages, edges, np.minimum(reports, mean_cdf.max())), 1)
    held[:, -1] = curve[:, -1]
    return held


def _assume_unlabelled_correct(history: CountHistory, label_model: LabelModel) -> LabelModel:
    """Where only errors have been labelled under the policy "unknown", they are no random sample.

    That is so before a job first clears the other items at the horizon. The errors then count in
    full, which shows their changes even if it understates their rate.
    """
    model, label_counts = history.model, label_model.label_counts
    predicted = np.array([stratum.predicted for stratum in history.strata])
    is_correct = np.arange(len(model.classes))[:, None] == predicted
    own_labels = (label_counts * is_correct).sum(0)
    is_affected = own_labels < _MIN_OWN_LABEL_SHARE * label_counts.sum(0)
    is_affected &= ~label_model.is_default.any(0) & (label_model.coverage.max(0) < 0.5)
    is_affected &= ~(model.is_binary & (predicted == model.positive_index))
    if not is_affected.any():
        return label_model
    errors = label_model.class_shares * label_model.coverage * ~is_correct + TINY
    shares = errors + is_correct * (1 - errors.sum(0))
    return replace(
        label_model,
        class_shares=np.where(is_affected, shares, label_model.class_shares),
        coverage=np.where(is_affected, ~is_correct, label_model.coverage),
        is_ignorable=label_model.is_ignorable & ~is_affected,
    )
