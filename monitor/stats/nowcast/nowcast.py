"""The count model fitted at one time, and applied to spans of prediction time."""

import numpy as np

from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import WEIGHT, CountHistory, DenseCounts
from monitor.stats.nowcast.holdout import find_holdout_weights, remove_represented
from monitor.stats.nowcast.observation import fit_observation_model
from monitor.stats.nowcast.projection import Projection, Steps, project_spans
from monitor.stats.nowcast.rates import fit_rates
from monitor.stats.nowcast.smoother import shift_cdf
from monitor.util.times import HOUR

# Prior standard deviations of a span's log odds around those of the whole model at that time.
_VERSION_DEVIATION = 0.4
_SEGMENT_DEVIATION = 1.0
_HISTORIC_DEVIATION = 1.5  # of hours before the history
_WHOLE_TRAFFIC_SHARE = 0.95  # of the model's predictions, from which a span is not a subset


class Nowcast:
    """The fit to the counts known at `timeline.now`.

    Unless `includes_open_buckets`, that is the age buckets that had ended by its last whole hour,
    so the fit is the same however far the history runs ahead.
    """

    def __init__(
        self, history: CountHistory, timeline: Timeline, includes_open_buckets: bool
    ) -> None:
        self.history, self.timeline = history, timeline
        self.observation = fit_observation_model(history, timeline, includes_open_buckets)
        self.labels = self.observation.labels
        until = timeline.now // HOUR
        start = until - history.depth_hours
        if includes_open_buckets:
            counts = history.get_open_counts(start, until + 1, until)
        else:
            counts = history.get_counts(start, until, until)
        first = int(counts.predictions[WEIGHT].any(0).argmax())
        self.hours = np.arange(start + first, until + includes_open_buckets)
        self.counts = counts.select(slice(first, None))
        predictions = remove_represented(
            self.counts.predictions, self.labels.holdout_weights[:, None]
        )
        self.rates = fit_rates(
            self.counts._replace(predictions=predictions), self.hours, self.observation
        )

    def project_history(self, spans: list[tuple[int, int]]) -> Projection:
        """Project all predictions of each [start, end) of hours. Each must overlap `self.hours`."""
        indexes = [
            np.arange(max(start - self.hours[0], 0), min(end - self.hours[0], len(self.hours)))
            for start, end in spans
        ]
        index = np.concatenate(indexes)
        span = np.repeat(np.arange(len(spans)), [len(part) for part in indexes])
        hours = self.hours[index]
        is_settled = self.timeline.is_settled(self.history.model, hours * HOUR, (hours + 1) * HOUR)
        return self.project(self.counts.select(index), span, hours, is_settled, 1)

    def project(
        self, counts: DenseCounts, span: Ints, hours: Ints, is_settled: Flags, step_hours: int
    ) -> Projection:
        """Project steps of `step_hours` that start at `hours`, ordered by `span` and time."""
        starts = np.flatnonzero(np.diff(span, prepend=-1))
        shares, cdf, model_predictions = self._get_step_parameters(hours, step_hours)
        is_historic = hours + step_hours <= self.hours[0]
        own, total = (
            np.add.reduceat(predictions * ~is_historic, starts, axis=-1)
            for predictions in (counts.predictions[WEIGHT], model_predictions)
        )
        # All of one action is no subset: the model has rates for each stratum.
        is_subset = own.sum(0) < _WHOLE_TRAFFIC_SHARE * (total * (own > 0)).sum(0)
        of_subset = _VERSION_DEVIATION if step_hours == 1 else _SEGMENT_DEVIATION
        deviation = np.where(is_subset, of_subset, 0)[span]
        deviation = np.where(is_historic, _HISTORIC_DEVIATION, deviation)
        counts = self.remove_represented(counts, span)
        steps = Steps(
            counts,
            span,
            hours + step_hours // 2,
            step_hours / 24,
            is_settled,
            shares,
            cdf,
            deviation,
        )
        return project_spans(steps, self.labels, self.rates)

    def remove_represented(self, counts: DenseCounts, span: Ints) -> DenseCounts:
        """Drop the items that a hold-out stands for: the span's own, or else the model's."""
        starts = np.flatnonzero(np.diff(span, prepend=-1))
        predictions, labels = (np.add.reduceat(part, starts, axis=-1) for part in counts)
        own = find_holdout_weights(predictions, labels.sum(1))
        own[[stratum.policy in ("negative", "correct") for stratum in self.history.strata]] = 1
        weights = np.where(own > 1, own, self.labels.holdout_weights[:, None])
        return counts._replace(predictions=remove_represented(counts.predictions, weights[:, span]))

    def _get_step_parameters(self, hours: Ints, step_hours: int) -> tuple[Floats, Floats, Floats]:
        """Return each step's class shares and cdf, and all of the model's predictions in it."""
        unique, inverse = np.unique(hours, return_inverse=True)
        index = unique[:, None] + np.arange(step_hours) - self.hours[0]
        prediction_counts = self.counts.predictions[WEIGHT].take(index, axis=-1, mode="clip")
        within = np.minimum(index.ravel() + self.hours[0], self.hours[-1])
        rates, block = self.rates, self.rates.index_blocks(within)
        shares = rates.rates[..., block] * rates.seasonality[..., within % 168] + TINY**2
        shares = (shares / shares.sum(0)).reshape(*shares.shape[:2], *index.shape)
        cdf = shift_cdf(self.observation.get_cdf(within), rates.cdf_shift[..., block])
        cdf = cdf.reshape(shares.shape)
        prediction_counts = prediction_counts * ((index >= 0) & (index < len(self.hours)))
        weights = (prediction_counts + TINY) / (prediction_counts + TINY).sum(-1, keepdims=True)
        items = shares * weights
        cdf = (items * cdf).sum(-1) / items.sum(-1)
        return (
            items.sum(-1)[..., inverse],
            cdf[..., inverse],
            prediction_counts.sum(-1)[..., inverse],
        )
