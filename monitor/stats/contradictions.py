"""Finds the settings of a model that its counts contradict. Times are epoch seconds."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.config.actions import Stratum, UnlabelledPolicy
from monitor.domain.buckets import AGE_EDGES, NO_SCORE, SCORE_EDGES
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Floats
from monitor.stats.nowcast.holdout import MIN_HOLDOUT_WEIGHT
from monitor.stats.settling import get_settled_classes, get_stratum_indexes
from monitor.util.times import DAY, HOUR, WEEK

EVIDENCE_SECONDS = 13 * WEEK  # of settled predictions, so that a repaired feed clears its finding
MIN_LABEL_COUNT = 30
MIN_FLAG_COUNT = 500  # at a precision of 1%, none of them is positive with probability 0.007
MIN_CHANCE_POSITIVE_COUNT = 10  # a Poisson count with this mean is 0 with probability 0.00005
MAX_STRAY_SHARE = 0.001  # of flags that may be confirmed in a feed that confirms none
MIN_UNOBSERVED_LABEL_SHARE = 0.01  # fewer labels may be appeals against the action
MIN_CONFIRMATION_SHARE = 0.25  # of a stratum's labels; fewer may be retracted reports
MIN_LATE_SHARE = 0.1  # of one class's labels
MIN_SCORED_COUNT = 100  # of flagged items, and of the others
MIN_RANK_AREA = 0.6  # rules that override the score lower the area, but leave it above this
MIN_CONFIDENCE_RANK_AREA = 0.9  # the same where all scores lie in [1 / class count, 1]


class ContradictionKind(StrEnum):
    NO_LABELS = "no_labels"
    UNCONFIRMED_FLAGS = "unconfirmed_flags"
    ONE_SIDED_LABELS = "one_sided_labels"
    LABELLED_UNOBSERVED = "labelled_unobserved"
    CONFIRMATIONS = "confirmations"
    LATE_LABELS = "late_labels"
    UNRANKED_SCORE = "unranked_score"


class Contradiction(NamedTuple):
    """The evidence against a setting: `item_count` of `total` items. See `kind` for the rest."""

    kind: ContradictionKind
    item_count: float
    total: float
    stratum: Stratum | None = None  # whose policy is contradicted
    policies: tuple[UnlabelledPolicy, ...] = ()  # those that fit the counts
    horizon_seconds: int = 0  # LATE_LABELS: the age by which 99% of the labels had arrived
    version: str = ""  # UNRANKED_SCORE
    rank_area: float = math.nan  # UNRANKED_SCORE: the ROC area of the score for the decision


class _StratumCounts(NamedTuple):
    """Sums by [stratum, column]. Column 0 has all predictions, and 1 + k the labels of class k."""

    items: Floats
    settled_items: Floats
    weight: Floats
    weight_sq: Floats


def get_evidence_start(model: Model, timeline: Timeline) -> int:
    """Return the time of the oldest predictions that `find_contradictions` examines."""
    return timeline.get_settled_boundary(model) - EVIDENCE_SECONDS


def get_delay_range(model: Model, timeline: Timeline) -> tuple[int, int]:
    """Return the [start, end) of the settled predictions that no label gap can have delayed."""
    gap_ends = [gap.end or timeline.now for gap in timeline.gaps]
    start = max([get_evidence_start(model, timeline), *gap_ends])
    return start, timeline.get_settled_boundary(model)


def find_contradictions(
    model: Model, timeline: Timeline, cells: pl.DataFrame, ages: pl.DataFrame, scores: pl.DataFrame
) -> list[Contradiction]:
    """Return the contradictions in these rows of the count tables. Any of them may be empty.

    `ages` covers `get_delay_range` and `scores` the recent days. Neither needs a `start` column.
    """
    return [
        *_find_policy_contradictions(model, _sum_strata(model, timeline, cells)),
        *_find_late_labels(model, ages),
        *find_unranked_scores(model, scores),
    ]


def affects_rates(
    contradiction: Contradiction, model: Model, timeline: Timeline, cells: pl.DataFrame
) -> bool:
    """Return whether the rates of `cells` depend on the contradicted setting.

    They do not if every item that the setting applies to has a label.
    """
    if contradiction.kind is ContradictionKind.UNRANKED_SCORE:
        return False
    if contradiction.kind is ContradictionKind.LATE_LABELS:
        cells = cells.filter(pl.col("start") > timeline.now - contradiction.horizon_seconds)
    elif contradiction.stratum:
        index = model.strata.index(contradiction.stratum)
        cells = cells.filter(get_stratum_indexes(model, cells) == index)
    signs = np.where(cells["actual"].to_numpy() == ALL_PREDICTIONS, 1, -1)
    return bool(signs @ cells["items"].to_numpy() > 0)


def _sum_strata(model: Model, timeline: Timeline, cells: pl.DataFrame) -> _StratumCounts:
    cells = cells.filter(pl.col("start") >= get_evidence_start(model, timeline))
    start, actual, items, weight, weight_sq = (
        cells[name].to_numpy() for name in ("start", "actual", "items", "weight", "weight_sq")
    )
    shape = len(model.strata), len(model.classes) + 1
    index = get_stratum_indexes(model, cells) * shape[1] + actual - ALL_PREDICTIONS
    settled_items = items * timeline.is_settled(model, start, start + model.window)
    return _StratumCounts(
        *(
            np.bincount(index, values, math.prod(shape)).reshape(shape).astype(np.float64)
            for values in (items, settled_items, weight, weight_sq)
        )
    )


def _find_policy_contradictions(model: Model, counts: _StratumCounts) -> Iterator[Contradiction]:
    checks = {
        "negative": _check_negative_policy,
        "unknown": _check_unknown_policy,
        "unobserved": _check_unobserved_policy,
        "correct": _check_correct_policy,
    }
    for index, stratum in enumerate(model.strata):
        is_current = bool(stratum.action) == bool(model.actions)
        has_unlabelled = counts.items[index, 0] > counts.items[index, 1:].sum()
        if (
            is_current
            and has_unlabelled
            and (found := checks[stratum.policy](model, counts, index))
        ):
            yield found._replace(stratum=stratum)


def _count_confirmations(model: Model, sums: Floats) -> Floats:
    """Return, by stratum, the part of `sums` whose label equals the predicted class."""
    predicted = np.array([stratum.predicted for stratum in model.strata])
    return np.asarray(sums[np.arange(len(sums)), 1 + predicted])


def _check_negative_policy(
    model: Model, counts: _StratumCounts, index: int
) -> Contradiction | None:
    """Find flags that settle as false positives, although no label could confirm one."""
    positive, settled_count = 1 + model.positive_index, counts.settled_items[index, 0]
    is_flagged = np.array([stratum.predicted == model.positive_index for stratum in model.strata])
    if not is_flagged[index] or counts.settled_items[index, 1:].sum() >= settled_count / 2:
        return None
    unflagged = counts.weight[~is_flagged].sum(0)
    chance_share = unflagged[positive] / max(unflagged[0], TINY)
    is_many = (
        settled_count >= MIN_FLAG_COUNT or settled_count * chance_share >= MIN_CHANCE_POSITIVE_COUNT
    )
    settled_weight = counts.weight[index, 0] * settled_count / counts.items[index, 0]
    stray_weight = min(MAX_STRAY_SHARE, chance_share / 2) * settled_weight
    if not is_many or counts.weight[index, positive] > stray_weight:
        return None
    if not counts.items[:, 1:].any():
        return Contradiction(ContradictionKind.NO_LABELS, 0, settled_count)
    policies: tuple[UnlabelledPolicy, ...] = ("correct", "unobserved")
    if np.delete(_count_confirmations(model, counts.items), index).sum() >= MIN_LABEL_COUNT:
        policies = ("unobserved",)
    elif counts.items[index, 1 + model.negative_index] >= MIN_LABEL_COUNT:
        policies = ("correct",)
    confirmed_count = counts.settled_items[index, positive]
    return Contradiction(
        ContradictionKind.UNCONFIRMED_FLAGS, confirmed_count, settled_count, policies=policies
    )


def _check_unknown_policy(model: Model, counts: _StratumCounts, index: int) -> Contradiction | None:
    """Find labels that cannot be a random sample: only errors, or only a feed's `constant`."""
    label_count, predicted = counts.settled_items[index, 1:].sum(), model.strata[index].predicted
    if label_count < MIN_LABEL_COUNT or label_count >= counts.settled_items[index, 0]:
        return None
    confirmations = _count_confirmations(model, counts.items)
    has_only_errors = confirmations[index] <= MAX_STRAY_SHARE * label_count
    has_no_confirmation = confirmations.sum() <= MAX_STRAY_SHARE * counts.items[:, 1:].sum()
    policies: tuple[UnlabelledPolicy, ...] = ()
    if not model.is_binary:
        policies = ("correct",) if has_no_confirmation else ()
    elif predicted == model.negative_index:
        if has_only_errors:
            policies = ("correct", "negative") if has_no_confirmation else ("negative",)
    elif has_only_errors:  # a small sample of an imprecise model's flags can look the same
        reported_count = counts.items[:, 1 + model.positive_index].sum()
        if label_count >= MIN_FLAG_COUNT or (
            has_no_confirmation and reported_count >= MIN_LABEL_COUNT
        ):
            policies = ("correct",)
    elif (  # the flags of a precise model can all be positive too, so only `constant` is proof
        all(feed.constant is not None for feed in model.feeds)
        and not counts.items[:, 1 + model.negative_index].any()
        and not _has_holdout_weights(counts, index)
    ):
        policies = ("negative",)
    if not policies:
        return None
    confirmed_count = _count_confirmations(model, counts.settled_items)[index]
    return Contradiction(
        ContradictionKind.ONE_SIDED_LABELS, confirmed_count, label_count, policies=policies
    )


def _has_holdout_weights(counts: _StratumCounts, index: int) -> bool:
    weight, weight_sq = counts.weight[index, 1:].sum(), counts.weight_sq[index, 1:].sum()
    return bool(weight_sq > MIN_HOLDOUT_WEIGHT * weight)


def _check_unobserved_policy(
    model: Model, counts: _StratumCounts, index: int
) -> Contradiction | None:
    """Find labels of an action that is said to prevent them, other than a weighted hold-out's."""
    item_count, labels = counts.items[index, 0], counts.items[index, 1:]
    min_count = max(MIN_LABEL_COUNT, MIN_UNOBSERVED_LABEL_SHARE * item_count)
    if labels.sum() < min_count or _has_holdout_weights(counts, index):
        return None
    policy: UnlabelledPolicy = "unknown"
    if model.is_binary and not labels[model.negative_index]:
        policy = "negative"
    elif not labels[model.strata[index].predicted]:
        policy = "correct"
    return Contradiction(
        ContradictionKind.LABELLED_UNOBSERVED, labels.sum(), item_count, policies=(policy,)
    )


def _check_correct_policy(model: Model, counts: _StratumCounts, index: int) -> Contradiction | None:
    """Find labels that agree with the prediction, where only errors are said to be reported."""
    labels, count = counts.items[index, 1:], _count_confirmations(model, counts.items)[index]
    if count < max(MIN_LABEL_COUNT, MIN_CONFIRMATION_SHARE * labels.sum()):
        return None
    has_only_positives = model.is_binary and not counts.items[:, 1 + model.negative_index].any()
    policy: UnlabelledPolicy = "negative" if has_only_positives else "unknown"
    return Contradiction(ContradictionKind.CONFIRMATIONS, count, labels.sum(), policies=(policy,))


def _find_late_labels(model: Model, ages: pl.DataFrame) -> Iterator[Contradiction]:
    """Yield at most one contradiction, for the class with the largest share of late labels."""
    actual = ages["actual"].to_numpy()
    # A late label that repeats what its item settled to changes no count.
    settled_class = get_settled_classes(model)[get_stratum_indexes(model, ages)]
    ages = ages.filter((actual != ALL_PREDICTIONS) & (actual != settled_class))
    is_late = model.horizon + HOUR <= AGE_EDGES  # an age runs from the start of an hour
    found = []
    for rows in ages.partition_by("actual"):
        weights = np.bincount(rows["age"].to_numpy(), rows["weight"].to_numpy(), len(AGE_EDGES))
        total, late = weights.sum(), weights[is_late].sum()
        item_weight = max(float(rows["weight_sq"].sum()), TINY) / max(total, TINY)
        if total > 0 and late >= max(MIN_LATE_SHARE * total, MIN_LABEL_COUNT * item_weight):
            bucket = int(np.argmax(np.cumsum(weights) >= 0.99 * total))
            age_seconds = AGE_EDGES[min(bucket + 1, len(AGE_EDGES) - 1)]
            found.append(
                Contradiction(
                    ContradictionKind.LATE_LABELS,
                    late,
                    total,
                    horizon_seconds=math.ceil(age_seconds / DAY) * DAY,
                )
            )
    yield from sorted(found, key=lambda one: one.item_count / one.total)[-1:]


def find_unranked_scores(model: Model, scores: pl.DataFrame) -> Iterator[Contradiction]:
    """Yield a contradiction for each version whose flags do not have the higher scores."""
    scores = scores.filter(pl.col("bin") != NO_SCORE, actual=ALL_PREDICTIONS)
    for (version,), rows in sorted(scores.partition_by("version", as_dict=True).items()):
        bins, is_flagged = (
            rows["bin"].to_numpy(),
            rows["predicted"].to_numpy() == model.positive_index,
        )
        weight, weight_sq = rows["weight"].to_numpy(), rows["weight_sq"].to_numpy()
        masks = is_flagged, ~is_flagged
        sizes = [weight[mask].sum() ** 2 / max(weight_sq[mask].sum(), TINY) for mask in masks]
        if min(sizes) < MIN_SCORED_COUNT:
            continue
        flagged, others = (np.bincount(bins, weight * mask) / (weight @ mask) for mask in masks)
        tie_share = flagged @ others
        area = float(flagged @ np.cumsum(others) - tie_share / 2)
        lowest_bin = np.searchsorted(SCORE_EDGES, 1 / len(model.classes), side="right") - 1
        is_confidence = bins.min() >= lowest_bin and SCORE_EDGES[bins.max()] <= 1
        min_area = MIN_CONFIDENCE_RANK_AREA if is_confidence else MIN_RANK_AREA
        if area + tie_share / 2 < min_area:  # the scores within one bin may rank perfectly
            yield Contradiction(
                ContradictionKind.UNRANKED_SCORE,
                weight @ is_flagged,
                weight.sum(),
                version=version,
                rank_area=area,
            )
