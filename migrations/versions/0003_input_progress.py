"""Progress for each model and input."""

import json
import re
from collections import Counter

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

HOUR, WEEK = 3_600, 604_800
MAX_OUTLIER_COUNT = 200
RECORDS_PER_OUTLIER = 100
RECENT_HOUR_COUNT = 32


def create_key_column(name: str, kind: sa.types.TypeEngine) -> sa.Column:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def add_model_positions() -> None:
    # Besides naming it better, this fences a 0.1.0 worker that was suspended during the migration:
    # it can no longer commit a position, which would skip records of the models that it lacks.
    op.execute("ALTER TABLE positions RENAME COLUMN reached TO event_time")
    op.add_column("installation", sa.Column("subscriptions_digest", sa.Text()))
    op.create_table(
        "subscriptions",
        create_key_column("model", sa.Integer()),
        create_key_column("topic", sa.Text()),
    )
    op.create_table(
        "catch_up_positions",
        create_key_column("model", sa.Integer()),
        create_key_column("topic", sa.Text()),
        create_key_column("partition", sa.Integer()),
        sa.Column("offset", sa.BigInteger()),
        sa.Column("topic_id", sa.Text()),
        sa.Column("event_time", sa.BigInteger()),
    )
    # Format 0002 does not say which model read which topic. The first `run` drops the surplus.
    op.execute(
        "INSERT INTO subscriptions (model, topic)"
        " SELECT DISTINCT models.id, positions.topic FROM models CROSS JOIN positions"
    )


def add_input_losses() -> None:
    times = ("start_time", "end_time", "affected_from", "recorded_at")
    op.create_table(
        "input_losses",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("model", "partition")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("topic", "input_name")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in times),
        sa.Column("record_count", sa.BigInteger()),
        sa.Column("is_open", sa.Boolean(), nullable=False),
    )
    # A row that a loss affects is not settled.
    condition = (
        r"\g<0> AND NOT EXISTS (SELECT 1 FROM input_losses l"
        r" WHERE l.model = c.model AND \1 > l.affected_from AND c.start < l.end_time)"
    )
    for name, query in op.get_context().script.get_revision("0002").module.VIEWS.items():
        new_query = re.sub(r"(c\.start \+ \S+) <= m\.settled_before", condition, query)
        if new_query == query:
            continue
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {new_query}")
        else:  # keeps the view's grants
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {new_query}")


def add_watermarks() -> None:
    for name in ("newest_prediction", "prediction_watermark"):
        op.add_column(
            "models", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        )
    op.add_column("models", sa.Column("watermarks", sa.Text(), nullable=False, server_default="{}"))
    op.create_table(
        "late_predictions",
        create_key_column("model", sa.Integer()),
        create_key_column("arrival_day", sa.BigInteger()),
        create_key_column("is_out_of_order", sa.Integer()),
        create_key_column("lateness_seconds", sa.Integer()),
        sa.Column("items", sa.BigInteger(), nullable=False),
    )
    query = sa.text("SELECT id, newest FROM models WHERE newest > 0")
    for model_id, newest in op.get_bind().execute(query).all():
        initialize_watermarks(model_id, newest)


def initialize_watermarks(model_id: int, newest: int) -> None:
    """Derive the watermarks from the stored counts, and undo a jump that outliers caused."""
    predictions = count_by_hour(model_id, "SELECT start, items FROM cells WHERE actual = -1 AND")
    records = predictions + count_by_hour(model_id, "SELECT start, labels FROM arrivals WHERE")
    last_hour = find_last_regular_hour(records)
    if last_hour and newest - last_hour > WEEK:
        newest = last_hour
        rewind_clock(model_id, newest)
    newest_prediction = min(find_last_regular_hour(predictions), newest)
    watermarks = {
        "records": {"recent_times": [newest], "record_count": records.total()},
        "predictions": {"recent_times": [newest_prediction], "record_count": predictions.total()},
    }
    statement = sa.text(
        "UPDATE models SET newest = :newest, newest_prediction = :prediction,"
        " watermarks = :watermarks WHERE id = :model"
    )
    values = {"newest": newest, "prediction": newest_prediction, "model": model_id}
    op.get_bind().execute(statement, values | {"watermarks": json.dumps(watermarks)})


def count_by_hour(model_id: int, query_prefix: str) -> Counter[int]:
    counts: Counter[int] = Counter()
    for start, count in op.get_bind().execute(sa.text(f"{query_prefix} model = {model_id:d}")):
        counts[start // HOUR * HOUR] += count
    return +counts


def find_last_regular_hour(counts: Counter[int]) -> int:
    """Return the last hour before any jump of over a week that only a few records follow."""
    hours = sorted(counts)
    max_outlier_count = min(MAX_OUTLIER_COUNT, counts.total() // RECORDS_PER_OUTLIER)
    last_hour, later_count = hours[-1] if hours else 0, 0
    for index in range(len(hours) - 1, 0, -1):
        later_count += counts[hours[index]]
        if later_count > max_outlier_count:
            break
        recent_span = hours[index - 1] - hours[max(index - RECENT_HOUR_COUNT, 0)]
        if hours[index] - hours[index - 1] > max(WEEK, recent_span):
            last_hour = hours[index - 1]
    return last_hour


def rewind_clock(model_id: int, clock: int) -> None:
    """Discard what was concluded after the event time `clock`. The baseline is learned again."""
    statements = (
        "UPDATE models SET settled_before = settled_before - (clock / 3600 + 1) * 3600 + :clock,"
        " clock = :clock WHERE id = :model AND clock > :clock",
        "UPDATE verdicts SET judged = :clock, memory = NULL"
        " WHERE model = :model AND judged > :clock",
        "DELETE FROM alerts WHERE model = :model AND started_at > :clock",
        "UPDATE alerts SET ended_at = NULL WHERE model = :model AND ended_at > :clock",
        "UPDATE shards SET expired_before = (SELECT coalesce(max(start) + 3600, 0)"
        " FROM expired_hours WHERE model = :model) WHERE model = :model",
    )
    for statement in statements:
        op.get_bind().execute(sa.text(statement), {"model": model_id, "clock": clock})


def upgrade() -> None:
    add_model_positions()
    add_input_losses()
    add_watermarks()
