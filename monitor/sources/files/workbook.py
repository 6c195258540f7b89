"""Converts the data sheet of an Excel workbook to CSV lines, one for each row."""

import csv
import io
import logging
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from typing import IO, Any

from monitor.config.paths import FieldPath
from monitor.decode.formats.csv_records import MAX_TITLE_LINES, find_header
from monitor.decode.values.scalars import AMBIGUOUS_NUMBER
from monitor.util.errors import MonitorError

_MAX_EXACT_NUMBER = 1e15  # Excel keeps 15 significant digits

log = logging.getLogger(__name__)


def iter_workbook_lines(file: IO[bytes], paths: Collection[FieldPath]) -> Iterator[bytes]:
    """Yield the newline-terminated rows of the visible sheet whose header has most of `paths`.

    Raises MonitorError if `file` is no valid workbook, or if several sheets could be meant.
    """
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not used
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(workbook):
            if sheet := _select_sheet(workbook, paths):
                yield from _iter_sheet_lines(sheet)
    except MonitorError:
        raise
    except Exception as error:  # openpyxl raises many exception types on a malformed file
        raise MonitorError(
            f"the file is a zip archive, but no valid Excel workbook ({str(error)[:100]}); "
            "extract it, or save it as .xlsx"
        ) from None


def _select_sheet(workbook: Any, paths: Collection[FieldPath]) -> Any:
    """Return the sheet to read, or None if all are empty."""
    match_counts = {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some writers declare a range that omits rows
        lines = [line.rstrip() for line in islice(_iter_sheet_lines(sheet), MAX_TITLE_LINES)]
        if sheet.sheet_state == "visible" and any(line.strip(b',"') for line in lines):
            match_counts[sheet.title] = find_header(lines, paths, ",").match_count
    if not match_counts:
        return None
    best_count = max(match_counts.values())
    selected, *tied = [title for title, count in match_counts.items() if count == best_count]
    if tied and best_count:
        raise MonitorError(
            f"the sheets {', '.join(map(repr, [selected, *tied]))} each have the mapped columns; "
            "save each one that should be read as a file of its own"
        )
    if ignored := [title for title, count in match_counts.items() if 0 < count < best_count]:
        log.warning("reading the sheet %r, and not %s", selected, ", ".join(map(repr, ignored)))
    return workbook[selected]


def _iter_sheet_lines(sheet: Any) -> Iterator[bytes]:
    """Yield each row as a CSV line, as wide as the widest row that can be the header."""
    leading_rows = islice(sheet.iter_rows(values_only=True), MAX_TITLE_LINES)
    column_count = max(map(len, leading_rows), default=0)
    for row in sheet.iter_rows(max_col=column_count or 1, values_only=True):
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_format_cell, row))
        yield line.getvalue().encode(errors="replace")


def _format_cell(value: Any) -> Any:
    """Return a cell's value for `csv.writer`. A number that may have lost digits is a float."""
    if isinstance(value, str):
        return " ".join(value.splitlines())
    if isinstance(value, int) and abs(value) >= _MAX_EXACT_NUMBER:
        return float(value)
    if isinstance(value, float) and re.match(AMBIGUOUS_NUMBER, repr(value)):
        return f"{value}0"  # so that 1.234 is not read as 1234 beside text with decimal commas
    return value
