"""The one estimator behind every figure that is shown for predictions whose labels are missing."""

from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from monitor.domain.timeline import Timeline
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.adjustments import (
    UnobservedCounts,
    count_unobserved,
    describe_unobserved,
    find_holdout_strata,
    impute_unobserved,
    scale_to_true_errors,
)
from monitor.stats.nowcast.amounts import Severity, fit_severity, project_amounts
from monitor.stats.nowcast.calibration import Calibration, calibrate
from monitor.stats.nowcast.estimate import (
    Estimate,
    Moves,
)
from monitor.stats.nowcast.history import AMOUNT, WEIGHT, CountHistory, DenseCounts
from monitor.stats.nowcast.identifiability import find_unestimable_strata
from monitor.stats.nowcast.nowcast import Nowcast
from monitor.stats.nowcast.projection import Projection
from monitor.stats.nowcast.series import VersionSchedule
from monitor.stats.nowcast.steps import sum_steps
from monitor.stats.nowcast.uncertainty import MIN_VARIANCE, MoveTable
from monitor.stats.nowcast.unobserved import (
    ScoreModel,
    UnobservedRange,
    fit_score_model,
)
from monitor.util.times import DAY, HOUR, WEEK


class Estimator:
    """Estimates from what was known at `timeline.now`. Everything is fitted on first use.

    An evaluation that may run behind the ingest passes `includes_open_buckets=False`: it then reads
    only the age buckets that had ended by the last whole hour.
    """

    def __init__(
        self, history: CountHistory, timeline: Timeline, includes_open_buckets: bool = True
    ) -> None:
        self.history, self.timeline, self._model = history, timeline, history.model
        self._includes_open_buckets = includes_open_buckets
        self._predicted = np.eye(len(self._model.classes))[[s.predicted for s in history.strata]]

    @cached_property
    def nowcast(self) -> Nowcast:
        return Nowcast(self.history, self.timeline, self._includes_open_buckets)

    @cached_property
    def calibration(self) -> Calibration:
        return calibrate(self.history, self.timeline)

    @cached_property
    def needs_scores(self) -> bool:
        """Whether estimates read `history.scores`: some items never get a label or a default."""
        labels, is_active = self.nowcast.labels, self.nowcast.counts.predictions[WEIGHT].any(-1)
        is_sampled = is_active & ~labels.is_default.any(0) & (labels.coverage.max(0) < 1)
        return self._model.is_binary and bool(is_sampled.any())

    @cached_property
    def score_model(self) -> ScoreModel:
        return fit_score_model(self.history, self.nowcast.labels)

    def estimate_hours(
        self, start: int, end: int, schedule: VersionSchedule | None = None
    ) -> Estimate:
        """Estimate the predictions in the history's hours [start, end) that `schedule` selects."""
        until = self.timeline.now // HOUR
        if self._includes_open_buckets:
            counts = self.history.get_open_counts(start, end, until, schedule)
        else:
            counts = self.history.get_counts(start, end, until, schedule)
        hours = np.arange(start, end)
        is_settled = self.timeline.is_settled(self._model, hours * HOUR, (hours + 1) * HOUR)
        return self._estimate_steps(counts, np.zeros_like(hours), hours, is_settled, 1)[0]

    def estimate(self, rows: pl.DataFrame, step_seconds: int = HOUR) -> Estimate:
        """Estimate any rows of a count table, each of which covers `step_seconds`."""
        return self.estimate_groups(rows, np.zeros(rows.height, np.int64), 1, step_seconds)[0]

    def estimate_groups(
        self, rows: pl.DataFrame, group_indexes: Ints, group_count: int, step_seconds: int
    ) -> list[Estimate]:
        """Estimate each group of `rows` in one pass. `group_indexes` is in range(`group_count`)."""
        steps = sum_steps(
            self.history, self.timeline, rows, group_indexes, group_count, step_seconds
        )
        return self._estimate_steps(*steps, max(step_seconds // HOUR, 1))

    @cached_property
    def _severity(self) -> Severity:
        return fit_severity(self.nowcast.counts, self.nowcast.labels)

    def _estimate_steps(
        self, counts: DenseCounts, span: Ints, hours: Ints, is_settled: Flags, step_hours: int
    ) -> list[Estimate]:
        labels = self.nowcast.labels
        projection = self.nowcast.project(counts, span, hours, is_settled, step_hours)
        ranges: tuple[UnobservedRange, ...] = ()
        has_bounds = np.zeros_like(labels.is_unobserved)
        unobserved = UnobservedCounts(*np.zeros((4, *projection.unlabelled[:, WEIGHT].shape)))
        if self.needs_scores:
            ranges = self.score_model.ranges
            has_bounds[[blocked.stratum for blocked in ranges]] = True
            unobserved = count_unobserved(projection, ranges, labels)
            positive = self._model.positive_index
            projection = impute_unobserved(projection, unobserved, positive, labels.dispersion)
        reported_shares = np.array([stratum.reported_share for stratum in self.history.strata])
        if reported_shares.min() < 1:
            projection = scale_to_true_errors(projection, reported_shares, labels)
        amounts = project_amounts(projection, self._severity, labels.dispersion)

        @cache
        def build_move_table() -> MoveTable:
            first_hours = hours[np.flatnonzero(np.diff(span, prepend=-1))]
            age_days = self.timeline.now / DAY - first_hours / 24
            multipliers = self.calibration.get_multipliers(age_days)
            positive = self._model.positive_index
            return MoveTable(
                projection, amounts, unobserved, multipliers, labels.dispersion, positive
            )

        def get_moves(index: int) -> Moves:
            return build_move_table().get_moves(index)

        final = np.maximum(projection.known[:, WEIGHT] + projection.pending, 0)
        final_amounts = np.maximum(projection.known[:, AMOUNT] + amounts.amounts, 0)
        is_uncertain = (projection.variance / labels.dispersion**2).max((1, 2)) > MIN_VARIANCE
        is_uncertain |= unobserved.items.any(1)
        has_unobserved = bool(ranges) or find_holdout_strata(self.history, labels).any()
        completeness = self._compute_completeness(projection, final).tolist()
        has_old_loss = np.bincount(span, self._find_old_losses(hours, step_hours)) > 0
        reasons = find_unestimable_strata(
            self.history, projection, labels, has_bounds, has_old_loss
        )
        return [
            Estimate(None, reason=reason[0], reason_stratum=reason[1])
            if reason
            else Estimate(
                stratum_counts=final[index],
                stratum_amounts=final_amounts[index],
                predicted=self._predicted,
                completeness=completeness[index],
                unobserved=describe_unobserved(
                    self.history,
                    labels,
                    ranges,
                    final[index],
                    UnobservedCounts(*(part[index] for part in unobserved)),
                )
                if has_unobserved
                else (),
                get_moves=partial(get_moves, index) if is_uncertain[index] else None,
            )
            for index, reason in enumerate(reasons)
        ]

    def _find_old_losses(self, hours: Ints, step_hours: int) -> Flags:
        """Return the steps that lost labels before the week with which a loss is compared."""
        oldest = self.timeline.now - self.history.depth_hours * HOUR + WEEK
        losses = [
            loss for loss in self.timeline.losses if loss.is_label_loss and loss.start < oldest
        ]
        timeline = replace(self.timeline, losses=tuple(losses))
        return timeline.is_affected(self._model, hours * HOUR, (hours + step_hours) * HOUR)

    def _compute_completeness(self, projection: Projection, final: Floats) -> Floats:
        """Return [span]: the share of labels that is in, for the slowest cell but the largest."""
        outstanding, expected_labels, final = (
            (part @ self._predicted).reshape(len(final), -1)
            for part in (projection.outstanding, projection.expected_labels, final)
        )
        missing = outstanding / np.maximum(expected_labels, TINY) * (expected_labels > 0)
        missing[np.arange(len(final)), final.argmax(1)] = 0
        is_waiting = np.abs(projection.pending).sum((1, 2)) > 0.5 * TINY**0.5
        return np.asarray(1 - missing.max(1) * is_waiting)
