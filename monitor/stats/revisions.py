"""Label delay curves, and a matrix as it was known at an earlier time."""

import itertools
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.config.actions import NO_ACTION
from monitor.domain.buckets import AGE_EDGES
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.domain.timeline import Timeline
from monitor.stats.arrays import Ints
from monitor.stats.nowcast.estimator import Estimator
from monitor.stats.nowcast.history import WEIGHT
from monitor.stats.rates import Cells, Matrix
from monitor.stats.sums import sum_groups
from monitor.util.times import HOUR

_AGE_ENDS = np.append(AGE_EDGES[1:], np.inf)


class DelayCurve(NamedTuple):
    """The label delay distribution of one cell or class."""

    name: str  # a field of `Cells` for a binary model, otherwise a class name
    labels: float
    ages: Ints  # hours
    curve: Matrix  # the cumulative fraction of labels that has arrived by each age
    action: str = NO_ACTION

    @property
    def is_immediate(self) -> bool:
        """Whether 99.9% of the labels arrive within one hour."""
        return self.get_quantile_hours(0.999) <= 1

    def get_quantile_hours(self, quantile: float) -> int:
        """Return the age in hours by which the fraction `quantile` of the labels has arrived."""
        return int(self.ages[np.argmax(self.curve >= quantile)])


def compute_delay_curves(estimator: Estimator) -> list[DelayCurve]:
    """Return the delay curves that have recent labels, for each action.

    A binary model has one for each cell, and any other one for each actual class.
    """
    model, nowcast = estimator.history.model, estimator.nowcast
    labels = np.maximum(nowcast.counts.labels[WEIGHT].sum(-1), 0)  # [actual, stratum]
    curves = nowcast.observation.get_current_curves()
    cells_by_curve: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for (actual, index), label_count in np.ndenumerate(labels):
        stratum, name = model.strata[index], model.class_names[actual]
        if model.is_binary:
            is_flagged = stratum.predicted == model.positive_index
            name = ("t" if actual == stratum.predicted else "f") + ("p" if is_flagged else "n")
        if label_count > 0:
            cells_by_curve.setdefault((stratum.action, name), []).append((actual, index))
    actions = [*model.actions, NO_ACTION]
    names = Cells._fields if model.is_binary else model.class_names
    result = []
    for action, name in itertools.product(actions, names):
        if cells := tuple(zip(*cells_by_curve.get((action, name), []), strict=True)):
            curve = np.average(curves[cells], axis=0, weights=labels[cells])
            edges = nowcast.labels.delays.edges
            result.append(DelayCurve(name, float(labels[cells].sum()), edges, curve, action))
    return result


def compute_matrix_as_of(
    model: Model, ages: pl.DataFrame, as_of: int, timeline: Timeline
) -> Matrix:
    """Return the matrix [actual, predicted] of the rows `ages` as of epoch second `as_of`."""
    has_arrived = ages["start"].to_numpy() + _AGE_ENDS[ages["age"].to_numpy()] <= as_of
    rows = ages.filter(has_arrived | (ages["actual"].to_numpy() == ALL_PREDICTIONS)).with_columns(
        amount=0.0
    )
    group_indexes = np.zeros(rows.height, np.int64)
    sums = sum_groups(model, rows, timeline.rewind_to(as_of), HOUR, group_indexes, 1)
    return sums[0].known.weight
