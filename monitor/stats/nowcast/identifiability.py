"""Finds the spans whose unlabelled items the labels say nothing about."""

import numpy as np

from monitor.config.actions import Stratum
from monitor.stats.arrays import Flags
from monitor.stats.nowcast.estimate import NoEstimateReason
from monitor.stats.nowcast.fit import LabelModel
from monitor.stats.nowcast.history import WEIGHT, CountHistory
from monitor.stats.nowcast.projection import Projection


def find_unestimable_strata(
    history: CountHistory,
    projection: Projection,
    labels: LabelModel,
    has_bounds: Flags,
    has_old_loss: Flags,
) -> list[tuple[NoEstimateReason, Stratum] | None]:
    """Return, for each span, why it has no estimate and in which stratum; None if it has one.

    `has_bounds` [stratum] tells the strata for which the scores bound the unobserved outcomes.
    `has_old_loss` [span] tells the spans that lost labels before the history began.
    """
    model, is_waiting = history.model, projection.unlabelled[:, WEIGHT] > 0
    is_sampled = is_waiting & ~labels.is_default.any(0) & ~labels.is_unobserved
    is_seen = (projection.known[:, WEIGHT] > 0) | (labels.label_counts > 0)
    has_one_class = (is_seen.any(2).sum(1) == 1)[:, None]
    has_only_positives = np.zeros_like(is_waiting)
    if model.is_binary:
        has_only_positives = is_seen[:, model.positive_index] & ~is_seen[:, model.negative_index]
        # Flags that are all positive may be those of a precise model. Unflagged items cannot.
        has_only_positives &= [s.predicted == model.negative_index for s in history.strata]
    conditions = {
        NoEstimateReason.LABELS_LOST: is_waiting & has_old_loss[:, None],
        NoEstimateReason.STILL_ARRIVING: projection.is_open & ~labels.is_mature,
        NoEstimateReason.ONLY_POSITIVE_LABELS: is_sampled & has_only_positives,
        NoEstimateReason.ONLY_ONE_CLASS: is_sampled & has_one_class,
        NoEstimateReason.NO_LABELS: is_sampled & ~is_seen.any(1),
        NoEstimateReason.NO_BOUNDS: is_waiting & labels.is_unobserved & ~has_bounds,
    }
    flags, reasons = np.hstack(list(conditions.values())), list(conditions)
    reason, stratum = np.divmod(flags.argmax(1), is_waiting.shape[1])
    return [
        (reasons[index], history.strata[column]) if is_found else None
        for index, column, is_found in zip(
            reason.tolist(), stratum.tolist(), flags.max(1), strict=True
        )
    ]
