"""The baseline's score histograms, for a model with two classes.

Arrays have the axis `side`: 0 for unflagged and 1 for flagged items. The axis `truth` is 0 for the
negative and 1 for the positive class.
"""

from typing import NamedTuple

import numpy as np

from monitor.domain.buckets import BINS_PER_BAND
from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import BAND_COUNT, BIN_COUNT, WEIGHT
from monitor.verdict.cohorts import MIN_VISIBILITY_RATIO, CohortReader
from monitor.verdict.signals import select_whole_days

_MIXTURE_GROUPS = 10
_MIN_MIXTURE_POSITIVES = 100
_MAX_MISFIT = 4  # times that of a usual day
_MIN_MISSING_LABELS = 20  # expected and absent, for a band to count as never labelled


class EarlyWarning(NamedTuple):
    """What the scores say without labels."""

    prevalence: float  # if only the class mix has changed
    misfit: float  # the distance from any mixture of the two classes; about 1 on a usual day
    fits: bool


class ScoreTable(NamedTuple):
    bands: Floats  # [band]: the ascending indexes of the score bands that occurred
    counts: Floats  # [side, band]: predictions
    labels: Floats  # [truth, side, band]
    # [band]: labels per flag over the typical, if some flagged scores never get any, as declines.
    label_rates: Floats | None = None
    usual_misfit: float = 1.0

    @property
    def flag_rates(self) -> Floats:
        """[band]: the decision rule."""
        return np.asarray(self.counts[1] / (self.counts.sum(0) + TINY))

    def estimate_cells(self, matrix: Floats) -> Floats:
        """Return [truth, side, band], as shares that add up to `matrix`, which is [truth, side]."""
        shares = self.counts * (matrix.sum(0) / (self.counts.sum(1) + TINY))[:, None]
        label_totals = self.labels.sum(-1)
        coverage = label_totals / (matrix + TINY)
        cells = np.empty((2, *shares.shape))
        for side in (0, 1):
            error = 1 - side
            is_visible = coverage[error, side] >= MIN_VISIBILITY_RATIO * coverage[side, side]
            known = error if is_visible else side
            shape = self.labels[known, side] + shares[side] / (shares[side].sum() + TINY)
            scaled = shape * matrix[known, side] / (shape.sum() + TINY)
            cells[known, side] = np.minimum(scaled, shares[side])
            cells[1 - known, side] = shares[side] - cells[known, side]
        return cells

    def compute_error_offsets(self, matrix: Floats, flag_rates: Floats) -> Floats:
        """Return [truth, step]: the change in the log odds of an error under other decision rules.

        `flag_rates` is [band, step]. Items that change sides keep the class mix of their band.
        """
        cells, usual = self.estimate_cells(matrix), self.flag_rates[:, None]
        newly_flagged = np.maximum(flag_rates - usual, 0) / np.maximum(1 - usual, TINY)
        newly_unflagged = np.maximum(usual - flag_rates, 0) / np.maximum(usual, TINY)
        moved = cells[:, 0] @ newly_flagged - cells[:, 1] @ newly_unflagged
        before = cells.sum(-1)[..., None] + TINY
        after = np.maximum(before + np.stack([-moved, moved], 1), before / 100)
        log_growth = np.log(after / before)
        return np.asarray((log_growth[:, 1] - log_growth[:, 0]) * np.array([[1], [-1]]))

    def fit_mixture(self, matrix: Floats, histograms: Floats) -> tuple[Floats, Floats]:
        """Fit each of `histograms`, [band, step], as a mixture of the two classes' histograms.

        Returns the prevalence and the chi-square per degree of freedom, each [step].
        """
        classes = self.estimate_cells(matrix).sum(1)
        classes /= classes.sum(1, keepdims=True) + TINY
        mass = classes.mean(0)
        group = ((mass.cumsum() - mass / 2) * _MIXTURE_GROUPS).astype(int)
        starts = np.flatnonzero(np.diff(group, prepend=-1))
        negative, positive = np.add.reduceat(classes, starts, axis=1)[..., None]
        counts = np.add.reduceat(histograms, starts)
        total, difference = counts.sum(0) + TINY, positive - negative
        prevalence = np.full(len(total), matrix[1].sum())
        for _ in range(3):  # iteratively reweighted least squares
            weights = difference / (total * (negative + prevalence * difference) + 0.5)
            fitted = ((counts - total * negative) * weights).sum(0)
            prevalence = np.clip(fitted / (total * (weights * difference).sum(0) + TINY), 0, 1)
        expected = total * (negative + prevalence * difference)
        # The further the mix has moved, the more the sampling error of the histograms shows.
        histogram_variance = (total * (prevalence - matrix[1].sum())) ** 2 * positive
        variance = expected + 0.5 + histogram_variance / (self.labels.sum() + 1)
        return prevalence, ((counts - expected) ** 2 / variance).sum(0) / max(len(starts) - 2, 1)

    def get_early_warning(self, matrix: Floats, histogram: Floats) -> EarlyWarning | None:
        """`histogram` is [band]. None if it is empty, or the baseline has too few positives."""
        positive_count = matrix[1].sum() * self.counts.sum()
        if not histogram.any() or positive_count < _MIN_MIXTURE_POSITIVES:
            return None
        if not self.labels[1, 0].any() or not self.labels[:, 1].any():
            return None
        prevalence, misfit = self.fit_mixture(matrix, histogram[:, None])
        relative = float(misfit[0] / self.usual_misfit)
        return EarlyWarning(float(prevalence[0]), relative, relative < _MAX_MISFIT)


def orient_matrix(matrix: Floats, positive_index: int) -> Floats:
    """Convert between [class, predicted] and [truth, side]."""
    return matrix if positive_index else matrix[::-1, ::-1]


def read_bands(reader: CohortReader, bands: Floats | Ints, start: int, end: int) -> Floats:
    """Return the predictions as [side, band, hour]. A score outside `bands` joins the next one."""
    rows = reader.history.bands.get_rows(start, end)
    position = np.minimum(bands.searchsorted(np.arange(BAND_COUNT)), len(bands) - 1)
    columns = (reader.is_flagged[:, None] * len(bands) + position).ravel() * (end - start)
    weights = rows.sums[WEIGHT]
    if reader.schedule:
        weights = weights * reader.schedule.match_rows(rows)
    index = columns.take(rows.column) + rows.hour - start
    counts = np.bincount(index, weights, 2 * len(bands) * (end - start))
    return counts.astype(float, copy=False).reshape(2, len(bands), -1)


def fit_score_table(
    reader: CohortReader, hours: Ints, selected: Flags
) -> tuple[ScoreTable, Floats] | None:
    """Return the table of the wholly `selected` days, and their daily histograms as [band, day]."""
    if not (selected := select_whole_days(hours, selected)).any():
        return None
    history, first = reader.history, int(hours[selected][0])
    end = int(hours[selected][-1]) + 1
    selected = selected[first - hours[0] : end - hours[0]]
    columns = history.bands.get_rows(first, end).column
    bands = np.flatnonzero(np.bincount(columns % BAND_COUNT, minlength=1))
    if len(bands) < 3 or reader.label_model.holdout_weights.max() > 1:
        return None
    counts = read_bands(reader, bands, first, end)
    day_starts = np.flatnonzero(np.diff(np.arange(first, end) // 24, prepend=-1))
    daily = np.add.reduceat(counts * selected, day_starts, axis=-1)
    is_used = daily.any((0, 2))
    bands, daily = bands[is_used], daily[:, is_used]
    if len(bands) < 3:
        return None

    rows = history.scores.get_rows(first - 24, reader.fitted_at)
    is_selected = np.pad(selected, 1).take(rows.hour + 12 - first + 1, mode="clip")
    if reader.schedule:
        is_selected &= reader.schedule.match_rows(rows, hour_offset=12)
    size = history.scores.column_count
    by_bin = np.bincount(rows.column, rows.sums[WEIGHT] * is_selected, size).astype(float)
    by_bin = by_bin.reshape(3, -1, BIN_COUNT)[1:]
    by_band = np.add.reduceat(by_bin, np.arange(0, BIN_COUNT, BINS_PER_BAND), axis=-1)[..., bands]
    labels = np.maximum(np.array([~reader.is_flagged, reader.is_flagged]) @ by_band, 0)
    labels = labels if history.model.positive_index else labels[::-1]
    totals = daily.sum(-1)
    label_rates = _fit_label_rates(totals[1], labels[:, 1]) if len(history.strata) == 2 else None
    return ScoreTable(bands.astype(float), totals, labels, label_rates), daily.sum(0)


def _fit_label_rates(flags: Floats, labels: Floats) -> Floats | None:
    """`flags` is [band] and `labels` is [truth, band]. Both classes must get labels."""
    rates = labels.sum(0) / (flags + TINY)
    typical = rates @ labels.sum(0) / (labels.sum() + TINY)
    is_unlabelled = rates < typical / 20
    if labels.sum(1).min() < _MIN_MISSING_LABELS:
        return None
    if typical * flags[is_unlabelled].sum() < _MIN_MISSING_LABELS:
        return None
    return np.asarray((labels.sum(0) + typical * (flags < 1)) / (flags + (flags < 1)) / typical)
