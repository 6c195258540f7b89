"""The baseline's confusion matrix in each segment, for standardising to another segment mix."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import TINY, Flags, Floats, Ints
from monitor.stats.nowcast.history import WEIGHT
from monitor.verdict.cohorts import CohortReader
from monitor.verdict.error_model import ErrorModel
from monitor.verdict.signals import accumulate, select_whole_days

_MAX_SEGMENT_VARIANCE = 0.5  # relative, of a cell's rate between segments


class SegmentEffects(NamedTuple):
    """What each hour's segment mix implies, if every segment keeps its own rates."""

    error_offsets: Floats  # [class, hour]: in the log odds of an error
    class_offsets: Floats  # [class, hour]: in the log share of the class
    fields: Ints  # [hour]: the index of the segment field that was standardised on


class SegmentTable(NamedTuple):
    names: list[str]  # "field=value"
    cells: Floats  # [segment, class, predicted]: estimated items

    def compute_effects(self, reader: CohortReader, start: int, end: int) -> SegmentEffects:
        """Standardise each hour on the field whose effect was the largest over the last day.

        Fields overlap, so adding their effects would count one shift several times.
        """
        history, fields = reader.history, reader.history.model.segments
        names, hour_count = list(history.segment_names), end - start
        coefficients, field_index = self._get_coefficients(names, fields)
        rows = history.segment_hours.get_rows(start, end)
        weights = rows.sums[WEIGHT]
        if reader.schedule:
            weights = weights * reader.schedule.match_rows(rows)
        segment, stratum = np.divmod(rows.column, len(reader.predicted))
        column = segment * self.cells.shape[1] + reader.predicted.take(stratum)
        index = field_index.take(segment) * hour_count + rows.hour - start
        size = (len(fields) + 1) * hour_count  # the last block takes fields not in the config
        sums = np.array(
            [
                np.bincount(index, weights * values.take(column), size)
                for values in coefficients.reshape(3 * self.cells.shape[1], -1)
            ],
            dtype=float,
        ).reshape(3, -1, len(fields) + 1, hour_count)[:, :, :-1]
        offsets = self._compute_offsets(sums, fields)
        trailing = accumulate(offsets)
        trailing = trailing[..., 1:] - trailing.take(np.arange(hour_count) - 23, -1, mode="clip")
        chosen, hour = np.abs(trailing).max((0, 1)).argmax(0), np.arange(hour_count)
        return SegmentEffects(offsets[0][:, chosen, hour], offsets[1][:, chosen, hour], chosen)

    def get_shares(self, field: str) -> dict[str, float]:
        """Return the share of the predictions that each segment of `field` had."""
        return _normalize(dict(zip(self.names, self.cells.sum((1, 2)), strict=True)), field)

    def compute_drift(self, earlier: "SegmentTable", fields: tuple[str, ...]) -> Floats:
        """Return [class]: how far the mix since `earlier` has moved the log odds of an error."""
        coefficients, field_index = self._get_coefficients(earlier.names, fields)
        by_segment = (coefficients * earlier.cells.sum(1)).sum(-1)
        sums = by_segment @ (field_index[:, None] == np.arange(len(fields)))
        offsets = self._compute_offsets(sums[..., None], fields)[0, ..., 0]
        return np.asarray(-offsets[:, np.abs(offsets).max(0).argmax()])

    def _compute_offsets(self, sums: Floats, fields: tuple[str, ...]) -> Floats:
        """From [(items, errors, usual items), class, field, step] to [2, class, field, step]."""
        totals = self._sum_fields(fields)
        sizes = totals.sum(-1).T[..., None]
        errors = sizes - totals.diagonal(axis1=1, axis2=2).T[..., None]
        # One item of the baseline's mix makes the offsets 0 in an hour without predictions.
        items, wrong, usual = sums + np.array([sizes, errors, sizes]) / sizes.sum(0)
        error_odds = wrong / np.maximum(items - wrong, TINY) * (sizes - errors) / errors
        return np.log([error_odds, usual / usual.sum(0) * sizes.sum(0) / sizes])

    def _sum_fields(self, fields: tuple[str, ...]) -> Floats:
        """Return [field, class, predicted]. A field that the table lacks gets the others' mean."""
        is_member = np.arange(len(fields))[:, None] == index_fields(self.names, fields)
        is_member |= ~is_member.any(1, keepdims=True)
        return np.tensordot(is_member, self.cells, 1) + TINY

    def _get_coefficients(self, names: list[str], fields: tuple[str, ...]) -> tuple[Floats, Ints]:
        """Return [3, class, segment, predicted]: what one prediction adds to each sum of a class.

        A segment that the table lacks gets the rates of its whole field.
        """
        field_index = index_fields(names, fields)
        position = {name: index for index, name in enumerate(self.names)}
        own = np.array([position.get(name, -1) for name in names], dtype=int)
        overall = self._sum_fields(fields).take(field_index, axis=0, mode="clip")
        cells = np.where((own >= 0)[:, None, None], self.cells[own], overall) + TINY
        sizes = cells.sum(2, keepdims=True)
        items = cells / cells.sum(1, keepdims=True)
        error_rates = 1 - cells.diagonal(axis1=1, axis2=2)[..., None] / sizes
        usual = np.broadcast_to(sizes / sizes.sum(1, keepdims=True), items.shape)
        return np.array([items, items * error_rates, usual]).transpose(0, 2, 1, 3), field_index


def fit_segment_table(reader: CohortReader, hours: Ints, selected: Flags) -> SegmentTable | None:
    """Return the table of the days that are `selected` as a whole."""
    history, fields = reader.history, reader.history.model.segments
    noons = hours[select_whole_days(hours, selected) & (hours % 24 == 12)]
    if not fields or not history.segment_names or not noons.size:
        return None
    cohorts = reader.read_segments(int(noons[0]) - 12, int(noons[-1] - noons[0]) // 24 + 1)
    error_model, is_selected = ErrorModel(reader), np.zeros(len(cohorts.hours), dtype=bool)
    is_selected[(noons - noons[0]) // 24] = True
    visibility = error_model.compute_visibility(cohorts)
    totals = (cohorts.predictions @ is_selected).sum(0)
    names = sorted(name for name, code in history.segment_names.items() if totals[code] > 0)
    if not names:
        return None
    cells = error_model.estimate_cells(cohorts, visibility, is_selected).transpose(2, 0, 1)
    cells = cells[[history.segment_names[name] for name in names]]

    revealed = (visibility.revealed @ is_selected).sum(-1) / reader.label_model.dispersion
    label_rates = np.clip(revealed @ error_model.columns.T / (cells.sum(0) + TINY), TINY, 1)
    np.fill_diagonal(label_rates, 1 / reader.label_model.dispersion.min())
    field_index = index_fields(names, fields)
    for index in set(field_index.tolist()):
        cells[field_index == index] = shrink_cells(cells[field_index == index], label_rates)
    return SegmentTable(names, cells)


def shrink_cells(cells: Floats, label_rates: Floats) -> Floats:
    """Shrink the matrices of one field's segments, [segment, class, predicted], to their sum's.

    `label_rates` is [class, predicted]: the independent observations behind one item. Each cell's
    relative rates get a gamma prior, whose variance is fitted by the method of moments.
    """
    totals = cells.sum((1, 2), keepdims=True)
    usual = totals * cells.sum(0) / (totals.sum() + TINY)
    observed, expected = cells * label_rates, usual * label_rates + TINY
    # Large segments would decide the variance alone, so each counts by its information.
    weights = 1 / (1 + _MAX_SEGMENT_VARIANCE * expected) ** 2
    excess = (weights * ((observed - expected) ** 2 - expected)).sum(0)
    variance = np.clip(excess / (weights * expected**2).sum(0), TINY, _MAX_SEGMENT_VARIANCE)
    shrunk = usual * (1 + variance * observed) / (1 + variance * expected) + TINY
    return np.asarray(shrunk * (totals + TINY) / shrunk.sum((1, 2), keepdims=True))


def index_fields(names: list[str], fields: tuple[str, ...]) -> Ints:
    """Return the index in `fields` of each "field=value", or `len(fields)` for another field."""
    indexes = {field: index for index, field in enumerate(fields)}
    return np.array([indexes.get(name.partition("=")[0], len(fields)) for name in names], dtype=int)


def read_shares(reader: CohortReader, field: str, start: int, end: int) -> dict[str, float]:
    """Return the share of the predictions in [start, end) that each segment of `field` had."""
    names = reader.history.segment_names
    rows = reader.history.segment_hours.get_rows(start, end)
    weights = rows.sums[WEIGHT] * (reader.schedule.match_rows(rows) if reader.schedule else 1)
    totals = np.bincount(rows.column // len(reader.predicted), weights, len(names))
    return _normalize({name: totals[code] for name, code in names.items()}, field)


def _normalize(totals: dict[str, float], field: str) -> dict[str, float]:
    own = {name: total for name, total in totals.items() if name.partition("=")[0] == field}
    whole = sum(own.values()) + TINY
    return {name: float(total / whole) for name, total in own.items()}
