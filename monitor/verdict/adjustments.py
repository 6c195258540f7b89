"""The part of each hour's rates that a new threshold or another segment mix explains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Floats
from monitor.verdict.cohorts import CohortReader
from monitor.verdict.score_table import ScoreTable, orient_matrix, read_bands
from monitor.verdict.segment_table import SegmentEffects, SegmentTable


class Adjustments(NamedTuple):
    segments: SegmentEffects
    threshold_offsets: Floats  # [class, hour]: in the log odds of an error
    labelable: Floats | None  # see `ErrorModel.compute_visibility`

    @property
    def error_offsets(self) -> Floats:
        return self.segments.error_offsets + self.threshold_offsets

    def predict_matrices(self, odds: Floats, class_shares: Floats) -> Floats:
        """Return [class, predicted, hour]: the baseline's cell shares, adjusted for each hour."""
        is_correct = np.eye(len(odds), dtype=bool)[..., None]
        rows = np.where(is_correct, 1, odds[..., None] * np.exp(self.error_offsets)[:, None])
        shares = class_shares[:, None] * np.exp(self.segments.class_offsets)
        return np.asarray(rows * (shares / shares.sum(0) / rows.sum(1))[:, None])

    def predict_segment_mix(self, matrix: Floats, totals: Floats) -> tuple[Floats, Floats]:
        """Return each class's errors, then its items, at each hour's segment mix and at the usual.

        `totals` is [hour], and each result is [2 * class, hour].
        """
        sizes = matrix.sum(1)
        usual = np.outer(np.concatenate([sizes - matrix.diagonal(), sizes]), totals)
        offsets = np.concatenate([self.segments.error_offsets, self.segments.class_offsets])
        return usual * np.exp(offsets), usual


def compute_adjustments(
    reader: CohortReader,
    start: int,
    end: int,
    scores: ScoreTable | None,
    segments: SegmentTable | None,
    matrix: Floats | None = None,
    threshold_periods: Sequence[tuple[int, int | None]] = (),
) -> Adjustments:
    """Return the adjustments of the hours in [start, end). Each depends on no later hour.

    In `threshold_periods`, the baseline `matrix` is re-read at each hour's own decision rule.
    """
    model, hour_count = reader.history.model, end - start
    zeros = np.zeros((len(model.classes), hour_count))
    effects = SegmentEffects(zeros, zeros, np.zeros(hour_count, dtype=int))
    if segments and model.segments and reader.history.segment_names:
        effects = segments.compute_effects(reader, start, end)
    offsets, labelable = zeros, None
    if scores and (threshold_periods or scores.label_rates is not None):
        counts = read_bands(reader, scores.bands, start, end)
        if scores.label_rates is not None:
            labelable = np.full((len(reader.predicted), hour_count), np.nan)
            labelable[model.positive_index] = scores.label_rates @ counts[1]
        if threshold_periods and matrix is not None:
            hours, is_active = np.arange(start, end), np.zeros(hour_count, dtype=bool)
            for first, last in threshold_periods:
                is_active |= (hours >= first) & (hours < (end if last is None else last))
            flag_rates = _carry_flag_rates(counts * is_active, scores.flag_rates)
            oriented = orient_matrix(matrix, model.positive_index)
            offsets = scores.compute_error_offsets(oriented, flag_rates) * is_active
            offsets = offsets if model.positive_index else offsets[::-1]
    return Adjustments(effects, offsets, labelable)


def _carry_flag_rates(counts: Floats, usual: Floats) -> Floats:
    """Return [band, hour]: the share flagged in the last hour in which the band had any items."""
    totals = counts.sum(0)
    rates = np.column_stack([usual, counts[1] / (totals + TINY)])
    latest = np.maximum.accumulate((totals > 0) * np.arange(1, totals.shape[1] + 1), axis=1)
    return np.take_along_axis(rates, latest, axis=1)
