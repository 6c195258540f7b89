"""The arrival of labels in each stream: each feed and, last, the reports of missed positives."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import WEIGHT
from monitor.verdict.cohorts import MIN_SEARCH_HOURS, CohortReader
from monitor.verdict.error_model import ErrorBaseline, ErrorModel, solve_correct_counts
from monitor.verdict.signals import accumulate

MISSES = "misses"  # the subject of a gap in the reports of false negatives
# Just over whole days, so that each holds a daily, weekday or weekly file that is a little late.
STRETCH_HOURS = np.array([1, 2, 3, 4, 6, 8, 12, 18, 26, 36, 50, 76, 100, 170, 340])
MIN_ERROR_RATIO = 0.15  # a better model may cut its errors to this, so their labels may thin too


class ArrivalBaseline(NamedTuple):
    """Feeds deliver in batches and keep office hours, so each is held to its leanest stretch."""

    start: int
    end: int
    minimums: Floats  # [stream, STRETCH_HOURS]: the fewest labels in any stretch of that length
    class_rates: Floats  # [stream, class]: labels an hour


def read_arrivals(reader: CohortReader, start: int, end: int) -> Floats:
    """Return [stream, class, hour]. A miss arrives in the hour in which its age bucket ends."""
    history, hour_count = reader.history, end - start
    model, class_count = history.model, len(history.model.classes)
    arrivals = np.zeros((len(model.feeds) + 1, class_count, hour_count))
    rows = history.arrivals.get_rows(start, end)
    size = history.arrivals.column_count * hour_count
    by_feed = np.bincount(rows.column * hour_count + rows.hour - start, rows.sums[0], size)
    arrivals[:-1] = by_feed.reshape(-1, class_count + 1, hour_count)[:, 1:]
    if model.is_binary:
        rows = history.labels.get_rows(start, end)
        is_miss = np.zeros(history.cell_shape, dtype=bool)
        is_miss[model.positive_index] = ~reader.is_flagged
        rows = rows.select(np.flatnonzero(is_miss.take(rows.column)))
        weights = rows.sums[WEIGHT] / reader.label_model.dispersion.take(rows.column)
        if reader.schedule:
            weights = weights * reader.schedule.match_rows(rows)
        misses = np.bincount(rows.known_at - 1 - start, weights, hour_count)
        arrivals[-1, model.positive_index] = misses
    return arrivals


def compute_minimums(series: Floats, selected: Flags) -> Floats:
    """Return [row, STRETCH_HOURS]: the least sum over consecutive `selected` hours, or 0."""
    sums, counts = accumulate(series), accumulate(selected.astype(float))
    starts = np.arange(len(selected)) - STRETCH_HOURS[:, None] + 1
    is_whole = counts[1:] - counts.take(starts, mode="clip") == STRETCH_HOURS[:, None]
    stretches = sums[:, None, 1:] - sums.take(starts, axis=-1, mode="clip")
    minimums = stretches.min(-1, where=is_whole, initial=np.inf)
    return np.where(np.isfinite(minimums), np.maximum(minimums, 0), 0)


def fit_arrivals(reader: CohortReader, hours: Ints, selected: Flags) -> ArrivalBaseline:
    start, end = int(hours[selected][0]), int(hours[selected][-1]) + 1
    arrivals = read_arrivals(reader, start, end)
    selected = selected[start - hours[0] : end - hours[0]]
    minimums = compute_minimums(arrivals.sum(1), selected)
    return ArrivalBaseline(start, end, minimums, arrivals @ selected / selected.sum())


def compute_supply(
    reader: CohortReader, errors: ErrorBaseline, baseline: ArrivalBaseline, hours: Ints
) -> Floats:
    """Return [2, stream, hour, STRETCH_HOURS]: how much there was to label, from 0 to 1 (as usual).

    It is for the stretches that end at `hours`. The second estimate also allows for a model that
    makes far fewer errors. Expected arrivals are the cell sizes convolved with the label delays.
    """
    history, label_model, end = reader.history, reader.label_model, int(hours[-1])
    start = reader.fitted_at - max(history.depth_hours, MIN_SEARCH_HOURS)
    predictions = reader.read_predictions(start, end)[WEIGHT]
    decisions = ErrorModel(reader).columns @ predictions
    correct = solve_correct_counts(decisions, errors, np.ones((len(decisions), 1)))
    totals = reader.stratum_totals + TINY
    stratum_shares = totals / (totals @ (reader.predicted[:, None] == reader.predicted))
    odds = errors.odds[:, reader.predicted] * stratum_shares * label_model.coverage
    delays = label_model.delays
    ages = np.arange(delays.edges[-1] + 1)
    expected = np.zeros((2, len(correct), end - start))  # [(correct, wrong), class, hour]
    size = 2 ** int(np.ceil(np.log2(reader.fitted_at - start + 24 + len(ages))))
    for cell in zip(*np.nonzero(odds * label_model.label_counts > TINY), strict=True):
        density = np.diff(np.interp(ages, delays.edges, delays.mean_cdf[cell]))
        spectrum = np.fft.rfft(correct[cell[0]] * odds[cell], size) * np.fft.rfft(density, size)
        expected[int(reader.is_error[cell]), cell[0]] += np.fft.irfft(spectrum)[: end - start]

    all_hours = np.arange(start, end)
    is_usual = (all_hours >= baseline.start) & (all_hours < baseline.end)
    if not is_usual.any():
        return np.ones((2, len(baseline.minimums), len(hours), len(STRETCH_HOURS)))
    usual = np.maximum(expected @ is_usual / is_usual.sum(), 0)
    # A feed that carries no more of a class than its errors may be a feed of errors alone.
    is_errors_only = baseline.class_rates < 1.5 * usual[1]
    is_errors_only[-1] = True
    carried = np.array([~is_errors_only, np.ones_like(is_errors_only)])  # [2, stream, class]
    weights = carried * baseline.class_rates / ((carried * usual[:, None]).sum(0) + TINY)
    streams = weights @ expected
    minimums = compute_minimums(streams.sum(0), is_usual)[:, None] + TINY
    sums = accumulate(np.array([streams.sum(0), streams[0] + MIN_ERROR_RATIO * streams[1]]))
    supply = np.ones(1)
    for lag in (0, 24):  # a daily file holds the labels of the day before
        ends = hours[:, None] - start - lag
        stretches = sums.take(ends, -1, mode="clip") - sums.take(
            ends - STRETCH_HOURS, -1, mode="clip"
        )
        supply = np.minimum(supply, np.maximum(stretches, 0) / minimums)
    return supply
