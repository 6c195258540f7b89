"""The migration rewinds a clock that an outlier time moved in format 0002."""

import pytest
from sqlalchemy import text

from monitor.store import evaluations
from monitor.store.database import Database
from monitor.store.tables import TOTALS
from monitor.util.times import DAY, HOUR
from tests.evaluation.traffic import START
from tests.store.formats import create_database

LAST_HOUR, JUMPED = START + 47 * HOUR, START + 270 * DAY


@pytest.mark.parametrize(
    ("label_count", "expected_clock", "expected_alerts"),
    [(3, LAST_HOUR, [(START, None)]), (500, JUMPED, [(START, JUMPED), (JUMPED, JUMPED)])],
    ids=["outliers", "real traffic"],
)
def test_clock_after_upgrade(database_url, label_count, expected_clock, expected_alerts):
    alert = f"'volume_shift', '', '', {START}, {JUMPED}, '', '', '{{}}'"
    statements = [
        "INSERT INTO models (id, name, segment_fields, window_seconds, clock, newest,"
        f" settled_before, revision, {', '.join(TOTALS[:8])})"
        f" VALUES (1, 'm', '[]', 3600, {JUMPED}, {JUMPED}, {JUMPED - DAY}, 0{', 0' * 8})",
        f"INSERT INTO verdicts (model, judged, revision) VALUES (1, {JUMPED}, 0)",
        f"INSERT INTO arrivals VALUES (1, {JUMPED}, 'labels', 1, {label_count}, 0, 0)",
        *(f"INSERT INTO alerts VALUES (1, {time}, {alert})" for time in (START, JUMPED)),
        *(
            f"INSERT INTO cells VALUES (1, {start}, '', 0, -1, 100, 100, 100, 0)"
            for start in range(START, LAST_HOUR + 1, HOUR)
        ),
    ]
    create_database(database_url, "0002", [(statement, {}) for statement in statements])
    with Database(database_url) as database, database.read() as connection:
        progress = evaluations.read_model_progress(connection)["m"]
        alerts = connection.execute(
            text("SELECT started_at, ended_at FROM alerts ORDER BY 1")
        ).all()
        settled_before = connection.scalar(text("SELECT settled_before FROM models"))
    assert progress.clock == progress.newest_time == progress.evaluated_until == expected_clock
    assert alerts == expected_alerts
    assert settled_before <= expected_clock - DAY
