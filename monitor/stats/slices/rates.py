"""The rates that the slice search can explain, each defined by two sets of confusion cells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Flags

# As a class index: each item is judged for its own actual class, so that recall is accuracy.
EVERY_CLASS = -1

# Takes two broadcast masks, "predicted as the class" and "actually of the class".
CellSelector = Callable[[Flags, Flags], Flags]


class SliceRate(NamedTuple):
    """The ratio of the `errors` cells to the `total` cells, for one class against the others."""

    name: str
    errors: CellSelector
    total: CellSelector
    is_by_amount: bool = False
    # The total excludes the errors, and the rate that is shown is total / (errors + total). Odds
    # are unbounded, so a slice in which every positive is missed can stand out.
    is_odds: bool = False
    scale: float = 1.0  # of the rate that is shown
    class_index: int | None = None  # None: the model's positive class


def _select_all(is_predicted: Flags, is_actual: Flags) -> Flags:
    return np.ones_like(is_predicted & is_actual)


def _select_misses(is_predicted: Flags, is_actual: Flags) -> Flags:
    return is_actual & ~is_predicted


def _select_hits(is_predicted: Flags, is_actual: Flags) -> Flags:
    return is_actual & is_predicted


def _select_false_positives(is_predicted: Flags, is_actual: Flags) -> Flags:
    return is_predicted & ~is_actual


def _select_flagged(is_predicted: Flags, is_actual: Flags) -> Flags:
    return is_predicted & _select_all(is_predicted, is_actual)


def _select_unflagged(is_predicted: Flags, is_actual: Flags) -> Flags:
    return ~_select_flagged(is_predicted, is_actual)


def _select_positives(is_predicted: Flags, is_actual: Flags) -> Flags:
    return _select_flagged(is_actual, is_predicted)


def _select_negatives(is_predicted: Flags, is_actual: Flags) -> Flags:
    return ~_select_positives(is_predicted, is_actual)


RECALL = SliceRate("recall", _select_misses, _select_hits, is_odds=True)
AMOUNT_RECALL = RECALL._replace(name="amount_recall", is_by_amount=True)
FPR = SliceRate("fpr", _select_false_positives, _select_negatives)
PRECISION = SliceRate("precision", _select_false_positives, _select_hits, is_odds=True)
PREVALENCE = SliceRate("prevalence", _select_positives, _select_all)
FLAG_RATE = SliceRate("flag_rate", _select_flagged, _select_all)
MISS_RATE = SliceRate("miss_rate", _select_misses, _select_all)  # misses per prediction
LOSS_BPS = SliceRate("loss_bps", _select_misses, _select_unflagged, is_by_amount=True, scale=1e4)
ACCURACY = RECALL._replace(name="accuracy", class_index=EVERY_CLASS)
ERROR_RATE = MISS_RATE._replace(name="error_rate", class_index=EVERY_CLASS)
VOLUME = SliceRate("volume", _select_all, _select_all)  # shown as a share of all predictions

RATES = {
    rate.name: rate
    for rate in (
        RECALL, FPR, PRECISION, ACCURACY, AMOUNT_RECALL, LOSS_BPS, MISS_RATE, ERROR_RATE,
        PREVALENCE, FLAG_RATE, VOLUME,
    )
}  # fmt: skip
