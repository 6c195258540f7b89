"""Rates of a confusion matrix whose rows are actual and whose columns are predicted classes.

The formulas also accept a stack of matrices, shaped `(..., n, n)`, and return NaN where a rate is
undefined. `rates` returns Python floats, with None where undefined.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Values = Any  # one float, or an array with one for each matrix of a stack


class Cells(NamedTuple):
    """The four cells of one class against the rest."""

    tp: Values
    fp: Values
    fn: Values
    tn: Values

    @property
    def total(self) -> Values:
        return self.tp + self.fp + self.fn + self.tn

    def to_matrix(self) -> Matrix:
        """Return the binary matrix [actual, predicted], negative class first."""
        return np.array([[self.tn, self.fp], [self.fn, self.tp]], dtype=np.float64)


def get_cells(matrix: Matrix, positive: int) -> Cells:
    """Return the cells of class index `positive` against all others, from `matrix` (..., n, n)."""
    if matrix.shape == (2, 2):  # Python floats are ten times faster than numpy scalars
        rows, negative = matrix.tolist(), 1 - positive
        positive_row, negative_row = rows[positive], rows[negative]
        return Cells(
            positive_row[positive],
            negative_row[positive],
            positive_row[negative],
            negative_row[negative],
        )
    is_negative = np.arange(matrix.shape[-1]) != positive
    positive_row, negative_row = matrix[..., positive, :], matrix[..., is_negative, :].sum(-2)
    return Cells(
        positive_row[..., positive],
        negative_row[..., positive],
        positive_row[..., is_negative].sum(-1),
        negative_row[..., is_negative].sum(-1),
    )


def compute_ratio(numerator: Values, denominator: Values) -> Values:
    """Return `numerator / denominator`, or NaN where `denominator` is not positive."""
    if isinstance(denominator, float | int):
        return numerator / denominator if denominator > 0 else numerator * math.nan
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_proportion(successes: Values, failures: Values) -> Values:
    """Return `successes / (successes + failures)`, or NaN where the sum is not positive."""
    return compute_ratio(successes, successes + failures)


def nan_to_none(value: Values) -> float | None:
    """Return `value` as a float, or None if it is NaN."""
    return None if math.isnan(value) else float(value)


# Each function returns the numerator, and the denominator minus the numerator.
PROPORTIONS: dict[str, Callable[[Cells], tuple[Values, Values]]] = {
    "precision": lambda c: (c.tp, c.fp),
    "recall": lambda c: (c.tp, c.fn),
    "fpr": lambda c: (c.fp, c.tn),
    "specificity": lambda c: (c.tn, c.fp),
    "fnr": lambda c: (c.fn, c.tp),
    "npv": lambda c: (c.tn, c.fn),
    "accuracy": lambda c: (c.tp + c.tn, c.fp + c.fn),
    "prevalence": lambda c: (c.tp + c.fn, c.fp + c.tn),
    "flag_rate": lambda c: (c.tp + c.fp, c.fn + c.tn),
}


def compute_f_beta(cells: Cells, beta: float) -> Values:
    """Return the F score in which recall has `beta` times the weight of precision."""
    weighted_tp = (1 + beta**2) * cells.tp
    return compute_ratio(weighted_tp, weighted_tp + beta**2 * cells.fn + cells.fp)


def _compute_determinant(cells: Cells) -> Values:
    return cells.tp * cells.tn - cells.fp * cells.fn


def _multiply_actual_totals(cells: Cells) -> Values:
    return (cells.tp + cells.fn) * (cells.fp + cells.tn)


def _multiply_predicted_totals(cells: Cells) -> Values:
    return (cells.tp + cells.fp) * (cells.fn + cells.tn)


_COMPOSITE_RATES: dict[str, Callable[[Cells], Values]] = {
    "f1": lambda c: compute_f_beta(c, 1),
    "majority_accuracy": lambda c: compute_ratio(
        (c.total + abs(c.tp + c.fn - c.fp - c.tn)) / 2, c.total
    ),
    "balanced_accuracy": lambda c: (compute_rate("recall", c) + compute_rate("specificity", c)) / 2,
    "informedness": lambda c: compute_ratio(_compute_determinant(c), _multiply_actual_totals(c)),
    "markedness": lambda c: compute_ratio(_compute_determinant(c), _multiply_predicted_totals(c)),
    "mcc": lambda c: compute_ratio(
        _compute_determinant(c),
        abs(_multiply_actual_totals(c) * _multiply_predicted_totals(c)) ** 0.5,
    ),
    "kappa": lambda c: compute_ratio(
        2 * _compute_determinant(c), (c.tp + c.fp) * (c.fp + c.tn) + (c.tp + c.fn) * (c.fn + c.tn)
    ),
    "lift": lambda c: compute_ratio(compute_rate("precision", c), compute_rate("prevalence", c)),
}

BINARY_RATES = (*PROPORTIONS, *_COMPOSITE_RATES)
CLASS_RATES = ("precision", "recall", "fpr", "f1", "prevalence")  # reported for each class


def compute_rate(name: str, cells: Cells) -> Values:
    """Return the rate `name`, one of BINARY_RATES, or NaN where it is undefined."""
    if name in _COMPOSITE_RATES:
        return _COMPOSITE_RATES[name](cells)
    return compute_proportion(*PROPORTIONS[name](cells))


def compute_multiclass_rates(matrix: Matrix) -> dict[str, Values]:
    """Return the multi-class rates of `matrix` (..., n, n), by name.

    An average omits the classes for which the rate is undefined; it does not count them as 0.
    """
    actual, predicted = matrix.sum(-1), matrix.sum(-2)
    correct, total = np.diagonal(matrix, axis1=-2, axis2=-1), actual.sum(-1)
    class_cells = Cells(
        correct,
        predicted - correct,
        actual - correct,
        total[..., None] - actual - predicted + correct,
    )
    accuracy = compute_ratio(correct.sum(-1), total)
    chance_agreement = (actual * predicted).sum(-1)
    covariance = correct.sum(-1) * total - chance_agreement
    variances = [
        (totals * (totals.sum(-1)[..., None] - totals)).sum(-1) for totals in (actual, predicted)
    ]

    def average_rate(name: str, weights: Values) -> Values:
        values = compute_rate(name, class_cells)
        return compute_ratio(np.nansum(values * weights, -1), (~np.isnan(values) * weights).sum(-1))

    values_by_name = {
        "accuracy": accuracy,
        "majority_accuracy": compute_ratio(actual.max(-1), total),
        "balanced_accuracy": average_rate("recall", 1.0),
        "mcc": compute_ratio(covariance, np.sqrt(np.abs(variances[0] * variances[1]))),
        "kappa": compute_ratio(covariance, (actual * (total[..., None] - predicted)).sum(-1)),
    }
    for name in ("precision", "recall", "f1"):
        values_by_name[f"macro_{name}"] = average_rate(name, 1.0)
        values_by_name[f"weighted_{name}"] = average_rate(name, actual)
        values_by_name[f"micro_{name}"] = accuracy  # single-label micro averages equal accuracy
    return values_by_name


def compute_rate_arrays(matrix: Matrix, positive: int) -> dict[str, Values]:
    """Return BINARY_RATES for two classes, and `compute_multiclass_rates` for more."""
    if matrix.shape[-1] > 2:
        return compute_multiclass_rates(matrix)
    cells = get_cells(matrix, positive)
    return {name: compute_rate(name, cells) for name in BINARY_RATES}


def compute_rates(matrix: Matrix, positive: int) -> dict[str, float | None]:
    """Return every rate of one matrix by name; None where it is undefined.

    >>> compute_rates(Cells(tp=70, fp=90, fn=30, tn=9810).to_matrix(), positive=1)["precision"]
    0.4375
    """
    return {
        name: nan_to_none(value) for name, value in compute_rate_arrays(matrix, positive).items()
    }


def normalize_matrix(matrix: Matrix, by: str) -> Matrix:
    """Divide `matrix` by its row sums ("actual"), column sums ("predicted") or total ("all")."""
    axis = {"actual": 1, "predicted": 0, "all": None}[by]
    return np.asarray(compute_ratio(matrix, matrix.sum(axis, keepdims=True)))


def rank_confusions(matrix: Matrix) -> list[tuple[int, int]]:
    """Return the (actual, predicted) indexes of non-empty off-diagonal cells, largest first."""
    pairs = [
        (int(actual), int(predicted))
        for actual, predicted in np.argwhere(matrix > 0)
        if actual != predicted
    ]
    return sorted(pairs, key=lambda pair: -matrix[pair])


def rescale_to_prevalence(cells: Cells, prevalence: Values) -> Cells:
    """Return the cells with the same total, recall and FPR at `prevalence`."""
    positives, negatives = cells.total * prevalence, cells.total * (1 - prevalence)
    recall, fpr = compute_rate("recall", cells), compute_rate("fpr", cells)
    return Cells(
        positives * recall, negatives * fpr, positives * (1 - recall), negatives * (1 - fpr)
    )
