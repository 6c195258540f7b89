"""Weighted hold-outs: a random sample of blocked items is let through, and stands for them all."""

import numpy as np

from monitor.stats.arrays import TINY, Floats
from monitor.stats.nowcast.history import AMOUNT, AMOUNT_SQ, WEIGHT, WEIGHT_SQ

MIN_HOLDOUT_WEIGHT = 1.2
_TOLERANCE = 0.2  # relative, between the items logged with weight 1 and those that weights imply


def find_holdout_weights(predictions: Floats, labels: Floats) -> Floats:
    """Return the weight of a hold-out whose blocked items were also logged, with weight 1.

    Both arguments are [sum, ...] totals. The result is 1 where there is no such hold-out. The sign
    of one is that only weighted items get labels, and that the other items are as many as the
    weights imply.
    """
    weight = np.maximum(labels[WEIGHT_SQ], 0) / np.maximum(labels[WEIGHT], TINY)
    holdout_weight_sum = (predictions[WEIGHT_SQ] - predictions[WEIGHT]) / np.maximum(
        weight - 1, TINY
    )
    implied, logged = (
        holdout_weight_sum * (1 - 1 / np.maximum(weight, 1)),
        predictions[WEIGHT] - holdout_weight_sum,
    )
    margin = _TOLERANCE * implied + 3 * np.sqrt(np.abs(holdout_weight_sum) * weight)
    is_found = (weight > MIN_HOLDOUT_WEIGHT) & (np.abs(logged - implied) < margin)
    return np.where(is_found & (logged > implied / 4), weight, 1.0)


def remove_represented(predictions: Floats, weights: Floats) -> Floats:
    """Return `predictions` [sum, ...] without the items that a hold-out of `weights` stands for."""
    if weights.max(initial=1) == 1:
        return predictions
    total, squares = predictions[WEIGHT], predictions[WEIGHT_SQ]
    holdout_weight_sum = np.clip((squares - total) / np.maximum(weights - 1, TINY), 0, total)
    result = np.array(
        [
            holdout_weight_sum,
            holdout_weight_sum * weights,
            predictions[AMOUNT] * holdout_weight_sum / np.maximum(total, TINY),
            predictions[AMOUNT_SQ] * holdout_weight_sum * weights / np.maximum(squares, TINY),
        ]
    )
    return np.where(weights > 1, result, predictions)
