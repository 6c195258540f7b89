"""Annotations, and the other tables that operators' commands need."""

import sqlalchemy as sa
from alembic import op

from monitor.store.id_folding import select_compatible_folding

revision = "0005"
down_revision = "0004"

# New versions and thresholds are derived, so they stay right after a backfill or an upgrade.
REVIEW_ANNOTATIONS = """
    SELECT m.name AS model, n.id, n.kind, n.start_time, n.end_time, n.text
    FROM annotations n JOIN models m ON n.model IS NULL OR n.model = m.id
    UNION ALL
    SELECT m.name, NULL, 'version', min(c.start), NULL, 'First predictions of version ' || c.version
    FROM models m JOIN cells c ON c.model = m.id
    WHERE c.actual = -1 AND c.weight > 0 AND c.version <> ''
        AND m.id IN (SELECT model FROM names WHERE kind = 'version' AND code = 2)
    GROUP BY m.id, m.name, c.version
    HAVING min(c.start) > (SELECT min(f.start) FROM cells f WHERE f.model = m.id)
    UNION ALL
    SELECT m.name, NULL, 'threshold', a.onset, NULL, 'The threshold changed'
    FROM alerts a JOIN models m ON m.id = a.model
    WHERE a.kind = 'threshold_change'
    UNION ALL
    SELECT m.name, NULL, 'accepted', a.ended_at, NULL,
        'Accepted ' || a.kind || coalesce(': ' || nullif({note}, ''), '')
    FROM alerts a JOIN models m ON m.id = a.model
    WHERE {note} IS NOT NULL
"""
# PostgreSQL fails on a JSON document with an escaped NUL, which a segment value may contain.
ACCEPTANCE_NOTES = {
    "sqlite": "json_extract(a.figures, '$.acceptance_note')",
    "postgresql": (
        r"(CAST(replace(CAST(a.figures AS text), '\u0000', '\ufffd') AS json)"
        " ->> 'acceptance_note')"
    ),
}
# A version is a shadow on a day if another version also scored 95% of its items. Where that holds
# in both directions, the version that began later is the shadow.
REVIEW_SHADOWS = """
    WITH daily AS (
        SELECT model, start / 86400 * 86400 AS day, version, sum(weight) AS weight,
            min(min(start)) OVER (PARTITION BY model, version) AS first_start
        FROM cells WHERE actual = -1 AND model IN (SELECT model FROM pairs)
        GROUP BY model, start / 86400 * 86400, version
    ), shared AS (
        SELECT model, start AS day, version_a, version_b, sum(weight) AS weight
        FROM pairs WHERE actual = -1 GROUP BY model, start, version_a, version_b
    )
    SELECT DISTINCT m.name AS model, s.day, own.version
    FROM shared s
    JOIN models m ON m.id = s.model
    JOIN daily own ON own.model = s.model AND own.day = s.day
        AND own.version IN (s.version_a, s.version_b)
    JOIN daily other ON other.model = s.model AND other.day = s.day
        AND other.version IN (s.version_a, s.version_b) AND other.version <> own.version
    WHERE s.weight > 0 AND s.weight >= 0.95 * own.weight AND (
        s.weight < 0.95 * other.weight
        OR (other.first_start, other.version) < (own.first_start, own.version)
    )
"""


def add_annotations() -> None:
    op.create_table(
        "annotations",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("model", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("start_time", sa.BigInteger(), nullable=False),
        sa.Column("end_time", sa.BigInteger()),
        sa.Column("text", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
    query = REVIEW_ANNOTATIONS.format(note=ACCEPTANCE_NOTES[op.get_bind().dialect.name])
    op.execute(f"CREATE VIEW review_annotations AS {query}")


def add_load_tracing() -> None:
    """Number the loads, and let the join log and the rejects refer to them."""
    connection = op.get_bind()
    old_loads = sa.Table("loads", sa.MetaData(), autoload_with=connection)
    query = sa.select(old_loads).order_by(old_loads.c.touched_at, old_loads.c.name)
    rows = [dict(row) for row in connection.execute(query).mappings()]
    op.drop_table("loads")
    counts = ("evaluated_until", "predictions", "labels", "rejects", "late_predictions")
    loads = op.create_table(
        "loads",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("model", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("counted", sa.BigInteger(), nullable=False),
        sa.Column("touched_at", sa.BigInteger(), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.BigInteger()) for name in counts),
        sqlite_autoincrement=True,
    )
    op.create_index("loads_by_fingerprint", "loads", ["model", "fingerprint"], unique=True)
    op.bulk_insert(loads, rows)
    op.add_column("chunks", sa.Column("origins", sa.LargeBinary()))
    op.add_column("rejects", sa.Column("load", sa.BigInteger(), nullable=False, server_default="0"))


def add_id_folding() -> None:
    """Give each model the folding under which its stored keys stay valid."""
    op.add_column(
        "models", sa.Column("id_folding", sa.Text(), nullable=False, server_default="lower")
    )
    connection = op.get_bind()
    statement = sa.text("UPDATE models SET id_folding = :folding WHERE id = :id")
    for model_id in connection.scalars(sa.text("SELECT id FROM models")).all():
        folding = select_compatible_folding(connection, model_id)
        connection.execute(statement, {"folding": folding.value, "id": model_id})


def add_sql_inputs() -> None:
    op.create_table(
        "row_chunks",
        sa.Column("topic", sa.Text(), primary_key=True),
        sa.Column("end_offset", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("row_count", sa.Integer(), nullable=False),
        sa.Column("min_key", sa.BigInteger(), nullable=False),
        sa.Column("max_key", sa.BigInteger(), nullable=False),
        sa.Column("cursors", sa.Text(), nullable=False),
        sa.Column("digest_columns", sa.JSON(), nullable=False),
        sa.Column("added", sa.LargeBinary(), nullable=False),
        sa.Column("replaced", sa.LargeBinary(), nullable=False),
    )
    op.create_index("row_chunks_by_key", "row_chunks", ["topic", "max_key", "min_key"])
    op.create_table(
        "complete_times",
        sa.Column("model", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("topic", sa.Text(), primary_key=True),
        sa.Column("event_time", sa.BigInteger(), nullable=False),
    )


def upgrade() -> None:
    add_sql_inputs()
    add_id_folding()
    add_load_tracing()
    add_annotations()
    op.execute(f"CREATE VIEW review_shadows AS {REVIEW_SHADOWS}")
