"""The label model: when each cell's labels arrive, and what share of them ever does."""

from dataclasses import dataclass

import numpy as np

from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Flags, Floats
from monitor.stats.nowcast.chain_ladder import AGE_HOURS, LabelSample
from monitor.stats.nowcast.delays import DelayDistribution, fit_delays
from monitor.stats.nowcast.history import WEIGHT, CountHistory, DenseCounts
from monitor.stats.nowcast.holdout import (
    MIN_HOLDOUT_WEIGHT,
    find_holdout_weights,
    remove_represented,
)
from monitor.stats.nowcast.series import VersionSchedule
from monitor.stats.nowcast.structure import (
    DelayStructure,
    compute_mean_weight,
    fit_structure,
    get_structure_hour,
)
from monitor.stats.settling import get_settled_classes
from monitor.util.times import HOUR

MAX_LATE_GROWTH = 0.02  # a cdf that rose less over the later half of its ages has levelled off
MIN_LABELS = 5
_STOPPED_SHARE = 0.25  # of its usual labels, below which a cell counts as stopped in a gap
_FULL_COVERAGE = 0.97
_COVERAGE_HALF_LIFE_HOURS = 28 * 24
_MAX_BACKLOG_HOURS = 28 * 24
_MATURITY_EXPONENT = 8  # hours count towards the coverage by their cdf to this power


@dataclass(frozen=True)
class LabelModel:
    """E[labels] = predictions * class share * `coverage` * `delays.get_cdf`, for each cell."""

    until: int
    delays: DelayDistribution
    coverage: Floats  # [class, stratum]: the share of items that ever get a label
    class_shares: Floats  # [class, stratum], of the hours whose labels are in; columns sum to 1
    dispersion: Floats  # [class, stratum]: variance / mean of a count, from weights and clusters
    label_counts: Floats  # [class, stratum]: the effective number of labels in the history
    is_default: Flags  # [class, stratum]: the class of an item that never gets a label
    is_ignorable: Flags  # [stratum]: classes are labelled alike, so labels are a random sample
    is_mature: Flags  # [stratum]: the delay distribution has levelled off within the ages seen
    is_unobserved: Flags  # [stratum]: its policy is "unobserved", and it has no hold-out
    holdout_weights: Floats  # [stratum]: 1 unless a weighted hold-out stands for the other items


def fit_label_model(
    history: CountHistory,
    timeline: Timeline,
    schedule: VersionSchedule | None = None,
    first_hour: int | None = None,
) -> LabelModel:
    """Fit to what was known at the last whole hour of `timeline`, or at the onset of an open gap.

    Only the predictions that `schedule` selects, made from `first_hour` on, are used.
    """
    until = min([timeline.now, *(onset for onset, end in timeline.gaps if end is None)]) // HOUR
    outages = get_outages(history, timeline)

    def compute_structure() -> DelayStructure:
        older = select_labels(history, structure_hour, outages, schedule, first_hour)
        arrivals = history.arrivals.get_rows(older.start, structure_hour)
        return fit_structure(older, arrivals, history.cell_shape)

    sample = select_labels(history, until, outages, schedule, first_hour)
    structure_hour = get_structure_hour(until, until - sample.start)
    earlier = tuple(
        (start, min(end, structure_hour)) for start, end in outages if start < structure_hour
    )
    key = "structure", earlier, schedule and schedule.key, first_hour
    structure = history.get_cached(structure_hour, key, compute_structure)
    delays = fit_delays(sample, *structure)
    counts = history.get_counts(until - history.depth_hours, until, until, schedule)
    counts = counts.select(slice(sample.start - until, None))
    return _fit_coverage(history, sample, counts, delays, structure)


def get_outages(history: CountHistory, timeline: Timeline) -> list[tuple[int, int]]:
    """Return the [start, end) hours of each loss of labels and each label gap, by start.

    A closed gap in which labels only slowed is ordinary variation, and is left out.
    """
    spans = [
        (onset, end or timeline.now)
        for onset, end in timeline.gaps
        if end is None
        or _have_labels_stopped(history, onset // HOUR, min(end, timeline.now) // HOUR)
    ]
    spans += [(loss.start, loss.end) for loss in timeline.losses if loss.is_label_loss]
    return sorted({(start // HOUR, -(-end // HOUR)) for start, end in spans})


def _have_labels_stopped(history: CountHistory, start: int, end: int) -> bool:
    """Return whether a cell got few labels in [start, end), against the same hours weeks before."""
    offset = -(-(end - start) // 168) * 168
    during, before = (
        np.bincount(rows.column, rows.sums[WEIGHT], history.labels.column_count)
        for lag in (0, offset)
        for rows in [history.labels.get_rows(start - lag, end - 1 - lag)]
    )
    return bool(((during < _STOPPED_SHARE * before) & (before > 4 * MIN_LABELS)).any())


def select_labels(
    history: CountHistory,
    until: int,
    outages: list[tuple[int, int]],
    schedule: VersionSchedule | None = None,
    first_hour: int | None = None,
) -> LabelSample:
    """Return the labels that a fit at the hour `until` reads."""
    start = max(until - history.depth_hours, first_hour or 0)
    prediction_counts = history.predictions.get_rows(start, until)
    hours = (
        prediction_counts.hour[schedule.match_rows(prediction_counts)]
        if schedule
        else prediction_counts.hour
    )
    start = int(hours[0]) if hours.size else until - 1
    rows = history.labels.get_rows(start, until)
    is_selected = rows.hour >= start
    if schedule:
        is_selected &= schedule.match_rows(rows)
    edges = AGE_HOURS[: max(int(AGE_HOURS.searchsorted(until - start, "right")), 2)]
    censored_at = None
    for onset, end in reversed(outages):
        if onset < until and end > start:
            censored_at = np.full(until - start, until) if censored_at is None else censored_at
            censored_at[: end - start] = onset
    rows = rows if is_selected.all() else rows.select(is_selected)
    return LabelSample(rows, start, until, edges, censored_at)


def _fit_coverage(
    history: CountHistory,
    sample: LabelSample,
    counts: DenseCounts,
    delays: DelayDistribution,
    structure: DelayStructure,
) -> LabelModel:
    label_totals = counts.labels[:2].sum(-1)
    mean_weight = compute_mean_weight(label_totals)
    label_counts = np.maximum(label_totals[WEIGHT], 0) / mean_weight
    is_default, is_unobserved = _resolve_policies(history, label_counts, mean_weight)
    holdout_weights = find_holdout_weights(counts.predictions.sum(-1), label_totals.sum(1))
    holdout_weights[[stratum.policy in ("negative", "correct") for stratum in history.strata]] = 1
    prediction_counts = remove_represented(counts.predictions, holdout_weights[:, None])[WEIGHT]

    hours = np.arange(sample.start, sample.until)
    cdf = delays.get_cdf(hours, sample.until)
    weights = np.where(label_counts[..., None] > 0, np.clip(cdf, 0, 1), 1).min(0)
    weights = weights**_MATURITY_EXPONENT * np.exp2((hours - hours[-1]) / _COVERAGE_HALF_LIFE_HOURS)
    # The labels of young hours may be missing because of a backlog, and not for good.
    safe_age = min(history.model.horizon / HOUR + 168, 0.6 * len(hours), _MAX_BACKLOG_HOURS)
    weights *= np.minimum((sample.until - hours) / safe_age, 1) ** (2 * _MATURITY_EXPONENT)
    if sample.censored_at is not None:
        is_cut = delays.get_cdf(hours, sample.censored_at) < _FULL_COVERAGE * cdf
        weights *= np.where(is_cut.any(0), 1e-3, 1)
    exposure = np.einsum("cst,st->cs", cdf, weights * prediction_counts)
    labelled_shares = np.maximum(np.einsum("cst,st->cs", counts.labels[WEIGHT], weights), 0)
    labelled_shares /= np.maximum(exposure, TINY)
    shares = complete_shares(labelled_shares, is_default)
    # Half an item in every cell keeps a class that was never seen from being impossible.
    floor = np.minimum(0.5 * mean_weight / np.maximum(exposure, TINY), 1 / len(labelled_shares))
    floored = np.maximum(shares, floor)

    total = labelled_shares.sum(0)
    by_policy = np.where(is_default, np.minimum(labelled_shares / np.maximum(shares, TINY), 1), 1)
    coverage = np.where(is_default.any(0), by_policy, np.minimum(total, 1))
    coverage = np.where(total > _FULL_COVERAGE, 1, coverage) * ~is_unobserved
    has_one_curve = (delays.curve_index == delays.curve_index[0]).all(0)
    is_ignorable = has_one_curve & (np.ptp(coverage, axis=0) == 0) & ~is_unobserved
    dispersion = np.where(is_ignorable, mean_weight, structure.dispersion[delays.curve_index])

    span = sample.until - sample.start
    oldest_age = max(span * 3 // 4, span - 7 * 24)  # that a fair part of the hours has reached
    is_mature = np.full(len(total), oldest_age * HOUR >= history.model.horizon) | is_unobserved
    if oldest_age >= 2:
        is_mature |= _has_levelled_off(delays, oldest_age, label_counts * ~is_default)
    is_mature |= label_totals[WEIGHT].sum(0) > (1 - MAX_LATE_GROWTH) * prediction_counts.sum(-1)
    return LabelModel(
        until=sample.until,
        delays=delays,
        coverage=coverage,
        class_shares=floored / floored.sum(0),
        dispersion=dispersion,
        label_counts=label_counts,
        is_default=is_default,
        is_ignorable=is_ignorable,
        is_mature=is_mature,
        is_unobserved=is_unobserved,
        holdout_weights=holdout_weights,
    )


def complete_shares(labelled: Floats, is_default: Flags) -> Floats:
    """Return the class shares, given each class's labels per prediction once all have arrived.

    Classes are on the first axis. The default class, if any, takes what the others leave.
    """
    others = (labelled * ~is_default).sum(0)
    shares = np.where(is_default, np.maximum(1 - others, 0), labelled)
    return np.asarray(shares / np.maximum(shares.sum(0), TINY))


def _resolve_policies(
    history: CountHistory, label_counts: Floats, mean_weight: Floats
) -> tuple[Flags, Flags]:
    """Return the default cells, and the "unobserved" strata that have no weighted hold-out."""
    model = history.model
    is_default = np.arange(len(model.classes))[:, None] == get_settled_classes(model)
    is_blocked = np.array([stratum.policy == "unobserved" for stratum in history.strata])
    weighted_counts = (label_counts * (mean_weight > MIN_HOLDOUT_WEIGHT)).sum(0)
    has_holdout = is_blocked & (weighted_counts >= MIN_LABELS)
    if model.is_binary:  # items that were let through and never reported are negative
        is_default[model.negative_index] |= has_holdout & (label_counts[model.negative_index] == 0)
    return is_default, is_blocked & ~has_holdout


def _has_levelled_off(delays: DelayDistribution, oldest_age: int, label_counts: Floats) -> Flags:
    edge = delays.edges.searchsorted(oldest_age // 2, "right") - 1
    growth = np.abs(1 - delays.mean_cdf[..., edge]) * (label_counts > 0)
    return np.asarray((growth.max(0) <= MAX_LATE_GROWTH) & (label_counts.sum(0) >= MIN_LABELS))
