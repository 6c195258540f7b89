"""The cheapest boundaries between actions that form a ladder of scores, within limits."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.config.cost import ThresholdLimits
from monitor.domain.buckets import SCORE_EDGES
from monitor.stats.arrays import Floats, Ints
from monitor.stats.rates import Cells
from monitor.stats.savings import Saving, compute_group_costs, compute_saving, get_prices
from monitor.stats.thresholds import ThresholdAnalysis, check_limits

_MAX_OVERRIDE_SHARE = 0.1  # of an action's items, whose score may lie in another action's range


class Boundary(NamedTuple):
    """The lowest score that gets the action `upper` in place of `lower`."""

    lower: str
    upper: str
    live: float
    best: float  # inf if no item gets `upper` or an action above it
    is_tunable: bool  # false if both actions have the same prices


@dataclass(frozen=True)
class BoundaryPlan:
    """The cheapest boundaries, which are chosen together."""

    boundaries: list[Boundary]
    live_volumes: dict[str, float]  # items a day, by action
    best_volumes: dict[str, float]
    saving: Saving
    is_live_feasible: bool  # the live boundaries keep to the limits

    @property
    def moved(self) -> list[Boundary]:
        return [boundary for boundary in self.boundaries if boundary.best != boundary.live]


class _Ladder(NamedTuple):
    """The groups by score and then by action. A cut is the index of an action's first group."""

    strata: Ints  # [action]: indexes into `model.strata`, by ascending score
    order: Ints  # indexes of the groups
    live_cuts: Ints  # [action + 1]: from 0 to the number of groups


def tune_boundaries(analysis: ThresholdAnalysis, limits: ThresholdLimits) -> BoundaryPlan | str:
    """Return the cheapest boundaries within `limits`, or the reason why there are none.

    A boundary between two actions with the same prices stays: nothing weighs one against the other,
    so any limit on one of them would be met by giving its items to the other.
    """
    model, groups = analysis.period.model, analysis.groups
    if analysis.advice_obstacle or model.cost is None:
        return analysis.advice_obstacle or "the model has no `cost`"
    if isinstance(ladder := _find_ladder(analysis), str):
        return ladder
    strata = [model.strata[index] for index in ladder.strata]
    is_flagged = [stratum.predicted == model.positive_index for stratum in strata]
    names = [stratum.action for stratum in strata]
    prices = np.array(
        [get_prices(model.cost, *pair) for pair in zip(is_flagged, names, strict=True)]
    )

    def accumulate(values: Floats) -> Floats:
        return np.append(0.0, values[ladder.order].cumsum())

    negatives, positives = map(accumulate, groups.weight)
    cells = Cells(positives[-1] - positives, negatives[-1] - negatives, positives, negatives)
    keeps_rate_limits = check_limits(cells, analysis.days, limits)
    volumes, bins = (negatives + positives) / analysis.days, groups.bins[ladder.order]
    is_bin_edge, cut_indexes = np.r_[True, np.diff(bins) > 0, True], np.arange(len(volumes))
    is_tunable = [not np.array_equal(*pair) for pair in pairwise(prices)]

    step_costs = []  # for each action, [its first group, the next action's first group]
    for index, (name, live_end) in enumerate(zip(names, ladder.live_cuts[1:], strict=True)):
        is_end = cut_indexes == live_end
        if index < len(is_tunable):
            is_end |= is_bin_edge & is_tunable[index]
            is_end &= keeps_rate_limits | (is_flagged[index] == is_flagged[index + 1])
        costs = accumulate(compute_group_costs(groups, prices[index][..., None]))
        is_feasible = is_end & (cut_indexes >= cut_indexes[:, None])
        is_feasible &= volumes - volumes[:, None] <= limits.max_per_day.get(name, np.inf)
        tie_break = 1e-7 * abs(cut_indexes - live_end)  # prefers the live boundary
        step_costs.append(np.where(is_feasible, costs - costs[:, None] + tie_break, np.inf))
    if (cuts := _find_cheapest_path(step_costs)) is None:
        return "no boundaries keep to the limits"

    price_cuts = np.empty((2, 2, len(bins)))
    live_prices, best_prices = (prices.repeat(np.diff(one), 0) for one in (ladder.live_cuts, cuts))
    price_cuts[..., ladder.order] = np.moveaxis(live_prices - best_prices, 0, -1)
    scores = np.append(SCORE_EDGES[bins], np.inf)
    boundaries = []
    for index, (lower, upper) in enumerate(pairwise(names)):
        live_cut, cut = ladder.live_cuts[index + 1], cuts[index + 1]
        live = analysis.configured_boundaries.get(upper, float(scores[live_cut]))
        best = live if cut == live_cut else float(scores[cut])
        boundaries.append(Boundary(lower, upper, live, best, is_tunable[index]))
    live_steps = zip(step_costs, pairwise(ladder.live_cuts), strict=True)
    return BoundaryPlan(
        boundaries,
        dict(zip(names, np.diff(volumes[ladder.live_cuts]).tolist(), strict=True)),
        dict(zip(names, np.diff(volumes[cuts]).tolist(), strict=True)),
        compute_saving(analysis.period, groups, price_cuts),
        all(np.isfinite(step[cut_pair]) for step, cut_pair in live_steps),
    )


def _find_ladder(analysis: ThresholdAnalysis) -> _Ladder | str:
    """Return the ladder that best fits the logged actions, or the reason why none does."""
    model, groups = analysis.period.model, analysis.groups
    strata, action_indexes = np.unique(groups.strata, return_inverse=True)
    if len(strata) < 2 or not all(model.strata[index].action for index in strata):
        return "some predictions in that time have no action, or all have the same"
    weight = groups.weight.sum(0)
    totals = np.bincount(action_indexes, weight)
    ranking = np.argsort(np.bincount(action_indexes, weight * groups.bins) / totals)
    ranks = np.argsort(ranking)[action_indexes]
    order = np.lexsort((ranks, groups.bins))
    step_costs = []
    for rank in range(len(strata)):
        misfits = np.append(0.0, (weight * (ranks != rank))[order].cumsum())
        steps = misfits - misfits[:, None]
        step_costs.append(np.where(np.tri(len(misfits), dtype=bool).T, steps, np.inf))
    cuts = _find_cheapest_path(step_costs)
    assert cuts is not None  # every step that does not go back is finite
    is_override = np.arange(len(strata)).repeat(np.diff(cuts)) != ranks[order]
    overrides = np.bincount(ranks[order], weight[order] * is_override)
    is_flagged = [
        model.strata[index].predicted == model.positive_index for index in strata[ranking]
    ]
    if (overrides > _MAX_OVERRIDE_SHARE * totals[ranking]).any() or is_flagged != sorted(
        is_flagged
    ):
        return "the logged actions do not follow one ladder of scores in that time"
    return _Ladder(strata[ranking], order, cuts)


def _find_cheapest_path(step_costs: list[Floats]) -> Ints | None:
    """Return the nodes of the cheapest path from the first node to the last (Viterbi).

    Step `k` costs `step_costs[k][from, to]`. Returns None if every path costs inf.
    """
    node_count = len(step_costs[0])
    totals, predecessors = np.where(np.arange(node_count) == 0, 0, np.inf), []
    for costs in step_costs:
        candidates = totals[:, None] + costs
        predecessors.append(candidates.argmin(0))
        totals = candidates.min(0)
    if not np.isfinite(totals[-1]):
        return None
    path = [node_count - 1]
    for predecessor in reversed(predecessors):
        path.append(int(predecessor[path[-1]]))
    return np.array(path[::-1])
