"""The share of each cell's items whose label is in the counts at a given time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Floats, Ints
from monitor.stats.nowcast.chain_ladder import AGE_HOURS
from monitor.stats.nowcast.fit import LabelModel, fit_label_model, get_outages, select_labels
from monitor.stats.nowcast.history import WEIGHT, CountHistory
from monitor.stats.nowcast.speed import SpeedChange, find_speed_change
from monitor.util.times import HOUR

_REFERENCE_HOURS = 7 * 24  # before an outage, for the level of labels that it interrupted
_PRIOR_LABELS = 10  # shrink that level towards the usual one
_MIN_SPEED_LABELS = 100
_BATCH_INTENSITY = 6.0  # an hour with this multiple of the mean intensity is taken for a batch


class Outage(NamedTuple):
    """An open label gap, or a recorded loss of labels. Times are fractional hours."""

    start: float
    end: float
    missing_share: Floats  # [class, stratum]: of the labels that were due in it


@dataclass(frozen=True)
class ObservationModel:
    """The label model at one time, less the labels that outages withheld."""

    labels: LabelModel
    until: int  # the last whole hour
    time: float | None  # in hours; None if only the age buckets that had ended are counted
    outages: tuple[Outage, ...]
    speed_change: SpeedChange | None  # if any, `labels.delays` is from before its onset

    def get_current_curves(self) -> Floats:
        """Return [class, stratum, edge]: the mean cdf for predictions made now."""
        delays = self.labels.delays
        curves = delays.mean_cdf
        if self.speed_change:
            for cell, factor in np.ndenumerate(self.speed_change.factors):
                curves[cell] = np.interp(factor * delays.edges, delays.edges, curves[cell])
        return curves

    def get_cdf(self, hours: Ints) -> Floats:
        """Return [class, stratum, hour]: the share that is in, of the labels that were ever due."""
        delays = self.labels.delays
        if self.time is None:
            cdf = delays.get_cdf(hours, self.until)
            times = delays.get_bucket_end(hours, self.until).astype(float)
        else:
            cdf, times = delays.interpolate_cdf(hours, self.time), np.array([self.time])
        if self.speed_change:
            cdf = self.speed_change.adjust_cdf(cdf, delays, hours, times)
        missing = np.zeros_like(cdf)
        for start, end, share in self.outages:
            before, after = (
                np.minimum(delays.interpolate_cdf(hours, at), cdf) for at in (start, end)
            )
            missing += share[..., None] * np.maximum(after - before, 0)
        return cdf - missing


def fit_observation_model(
    history: CountHistory, timeline: Timeline, includes_open_buckets: bool
) -> ObservationModel:
    """Fit the label model, a change of speed, each outage's missing labels and the open hour."""
    labels = fit_label_model(history, timeline)
    sample = select_labels(history, labels.until, get_outages(history, timeline))
    is_tested = (labels.label_counts > _MIN_SPEED_LABELS) & ~labels.is_ignorable
    if speed_change := find_speed_change(sample, labels.delays, labels.dispersion, is_tested):
        before = fit_label_model(history, replace(timeline, now=speed_change.onset * HOUR))
        labels = replace(labels, delays=before.delays)
    until, now = timeline.now // HOUR, timeline.now / HOUR
    spans = [(onset / HOUR, now) for onset, end in timeline.gaps if end is None]
    spans += [
        (loss.start / HOUR, min(loss.end / HOUR, now))
        for loss in timeline.losses
        if loss.is_label_loss
    ]
    outages = tuple(
        Outage(start, end, _measure_missing_share(history, labels, start, end, until))
        for start, end in merge_spans(spans)
        if start < end
    )
    time = None
    if includes_open_buckets:
        # A batch arrives at once, so it is complete from its first label on.
        is_batch = labels.delays.intensity[:, until % 168].max() > _BATCH_INTENSITY
        time = until + 1.0 if is_batch and _has_batch_arrived(history, until) else now
    return ObservationModel(labels, until, time, outages, speed_change)


def merge_spans(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the union of [start, end) spans as disjoint spans, in order."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _has_batch_arrived(history: CountHistory, hour: int) -> bool:
    """Return whether the open hour has more labels than the mean hour of the past week."""
    week, current = (
        history.arrivals.get_rows(*span) for span in [(hour - 168, hour), (hour, hour + 1)]
    )
    return bool(current.sums[0].sum() > week.sums[0].sum() / 168)


def _measure_missing_share(
    history: CountHistory, labels: LabelModel, start: float, end: float, until: int
) -> Floats:
    """Return [class, stratum]: the deficit of labels in [start, end), over those due in it.

    The deficit is that of the age buckets that overlap the outage, against the week before it.
    """
    hours, delays = np.arange(until - history.depth_hours, until), labels.delays
    prediction_counts = history.predictions.to_dense(int(hours[0]), until, until)[WEIGHT]
    items = (labels.class_shares * labels.coverage)[..., None] * prediction_counts

    def count_labels(after: int, ends: Ints) -> tuple[Floats, Floats]:
        """Return the observed and expected labels known in (after, ends[prediction hour]]."""
        rows = history.labels.get_rows(after, int(ends.max()))
        row_ends = ends.take(rows.hour - hours[0], mode="clip")
        weights = rows.sums[WEIGHT] * ((rows.hour >= hours[0]) & (rows.known_at <= row_ends))
        observed = np.bincount(rows.column, weights, history.labels.column_count).astype(float)
        share = delays.get_cdf(hours, ends) - delays.get_cdf(hours, after)
        return observed.reshape(history.cell_shape), (items * share).sum(-1)

    first, prior = int(start), _PRIOR_LABELS * labels.dispersion
    observed, expected = count_labels(first - _REFERENCE_HOURS, np.full_like(hours, first))
    level = (np.abs(observed) + prior) / (np.abs(expected) + prior)
    last_edges = AGE_HOURS.take(AGE_HOURS.searchsorted(end - hours), mode="clip")
    ends = np.clip(hours + last_edges, first, until)
    observed, expected = count_labels(first, ends)
    closed = delays.get_cdf(hours, ends)
    before, after = (np.minimum(delays.interpolate_cdf(hours, at), closed) for at in (start, end))
    outage_labels = np.maximum(level * (items * (after - before)).sum(-1), TINY)
    # With few labels due, the deficit is noise, and the outage is presumed complete.
    weight = labels.dispersion * (np.abs(expected) + 1) / outage_labels
    share: Floats = (level * expected - observed + weight) / (outage_labels + weight)
    return np.clip(share, 0, 1)
