"""Rare steps and spikes of the cells' log rates: the heavy tails of the smoother's prior.

A jump that shows in a class's best observed cell, its anchor, is taken for a change of the class
mix, which scales all of the class's cells. It may also be items that moved between strata, so it
frees the other cells to follow their own labels.
"""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.nowcast.chain_ladder import sum_from_end

INITIAL_VARIANCE = 0.15**2
_SPARSITY = 2.0  # a jump survives the reweighting if it exceeds 2 * sqrt(this) standard errors
_TRANSFER_MULTIPLE = 4.0  # of a class's jump variance, for each cell but the anchor
_MAX_TRANSFER_VARIANCE = 0.5**2
_ANCHOR_DAYS = 7


class Jumps(NamedTuple):
    """The variance of a jump in each block. On the first axis are lasting steps, then spikes."""

    common: Floats  # [2, class, block]
    own: Floats  # [2, class, stratum, block]

    @classmethod
    def create(cls, is_anchor: Flags, items: Floats) -> "Jumps":
        """Return the first guess: wide, so that a jump is found and not smoothed away.

        The largest class in `items` [class, stratum, block] is the reference, and has none.
        """
        common = np.full((2, len(items), items.shape[2]), INITIAL_VARIANCE)
        own = common[:, :, None] * ~is_anchor[..., None]
        common[:, items.sum((1, 2)).argmax()] = 0
        return cls(common, own)

    def update(self, gradient: Floats, is_anchor: Flags, is_unseen: Flags) -> "Jumps":
        """Set each variance by the square of its jump's posterior mean.

        `gradient` [class, stratum, block] is that of the log likelihood at the posterior mean.
        `is_unseen` [class, stratum] has the cells whose labels cannot contradict another class.
        """
        gradients = np.array([sum_from_end(gradient), gradient])
        common = (self.common * gradients.sum(2)) ** 2 / _SPARSITY
        own = (self.own * gradients) ** 2 / _SPARSITY
        largest = common.max(1)[:, None, None]
        cause = np.where(is_unseen[..., None], largest, common[:, :, None])
        transfer = np.minimum(_TRANSFER_MULTIPLE * cause, _MAX_TRANSFER_VARIANCE)
        return Jumps(common, np.maximum(own, transfer) * ~is_anchor[..., None])


def find_anchors(labelled: Floats, unlabelled: Floats, days: Floats) -> Flags:
    """Return [class, stratum]: each class's cell with the most Fisher information of late."""
    information = labelled + unlabelled**2 / np.maximum(np.abs(unlabelled).sum(0), TINY)
    recent = information @ (sum_from_end(days) - days < _ANCHOR_DAYS)
    return np.asarray(np.arange(recent.shape[1]) == recent.argmax(1)[:, None])
