"""Template data for the page's confusion matrices, in each normalisation and orientation."""

from typing import Any

from monitor.report.period_text import format_matrix
from monitor.stats.period import Period
from monitor.stats.rates import normalize_matrix

_NORMALISATIONS = {
    "Counts": None,
    "Share of each actual class": "actual",
    "Share of each predicted class": "predicted",
    "Share of all items": "all",
}


def build_matrix_section(period: Period) -> dict[str, Any]:
    """Return the class names, and each normalisation with actual and with predicted as rows."""
    views = [
        {
            "title": title,
            "orientations": [
                {
                    "row_axis": row_axis,
                    "column_axis": column_axis,
                    "rows": _build_cells(period, normalise_by, row_axis),
                }
                for row_axis, column_axis in (("actual", "predicted"), ("predicted", "actual"))
            ],
        }
        for title, normalise_by in _NORMALISATIONS.items()
    ]
    return {"class_names": list(period.model.class_names), "views": views}


def _build_cells(
    period: Period, normalise_by: str | None, row_axis: str
) -> list[list[dict[str, Any]]]:
    """Return each cell's text, shade from 0 to 1 and, for a binary model, its name such as "TP"."""
    model = period.model
    shades = normalize_matrix(period.masked_matrix, normalise_by or "actual")

    def build_cell(row: int, column: int, text: str) -> dict[str, Any]:
        actual, predicted = (row, column) if row_axis == "actual" else (column, row)
        is_correct, shade = actual == predicted, shades[actual, predicted]
        name = ("T" if is_correct else "F") + ("P" if predicted == model.positive_index else "N")
        return {
            "text": text,
            "is_correct": is_correct,
            "shade": round(float(shade), 2) if shade > 0 else 0,
            "name": name if model.is_binary else "",
        }

    rows = format_matrix(
        period.masked_matrix if normalise_by else period.best, normalise_by, row_axis
    )
    return [
        [build_cell(row, column, text) for column, text in enumerate(texts)]
        for row, texts in enumerate(rows)
    ]
