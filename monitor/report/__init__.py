"""The weekly drift review, the console's pages, and the English text about results.

Imports are deferred, so that commands can use the text modules without loading the chart library.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.config import Model
    from monitor.store.database import Database


def write_report(
    database: Database, model: Model, path: Path | str, week: int | None = None
) -> None:
    """Write the review of the week that contains epoch second `week`; by default, the last full
    one.
    """
    from monitor.query.snapshot import CountsSnapshot
    from monitor.report import render, review
    from monitor.store.reading import ModelReader

    with database.read() as connection:
        render.write_review(
            review.build_weekly_review(CountsSnapshot(ModelReader(connection, model)), week),
            Path(path),
        )
