"""Actions, sums of amounts by magnitude, and every segment value in the join log."""

from itertools import pairwise

import sqlalchemy as sa
from alembic import op

from monitor.domain.buckets import AGE_EDGES
from monitor.store.signed_amounts import iter_amount_corrections

revision = "0004"
down_revision = "0003"

LAST_DAY_AGE = 9
TEXT_COLUMNS = ("version", "action", "field", "value")  # by prefix
NEW_COUNT_TABLES = ("reports", "segment_hours")
# The keys after `model`, and the sums.
COUNT_TABLES = {
    "cells": ("start version action predicted actual", "items weight weight_sq amount amount_sq"),
    "ages": ("start version action age predicted actual", "weight weight_sq amount amount_sq"),
    "bands": ("start version action band predicted", "weight weight_sq"),
    "scores": (
        "start version action age bin predicted actual",
        "weight weight_sq amount amount_sq",
    ),
    "segments": (
        "start version action field value age predicted actual",
        "weight weight_sq amount amount_sq",
    ),
    "pairs": (
        "start version_a version_b action_a action_b age predicted_a predicted_b actual",
        "weight weight_sq amount amount_sq",
    ),
    "reports": ("start version action predicted actual", "weight weight_sq amount amount_sq"),
    "segment_hours": ("start version action field value predicted", "weight weight_sq"),
}
# Added columns that are neither '' nor 0 in existing rows.
INITIAL_VALUES = {
    ("pairs", "age"): f"CASE WHEN actual = -1 THEN 0 ELSE {LAST_DAY_AGE} END",
}
SIGNED_TABLES = ("cells", "scores", "segments", "pairs")


def is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def build_count_columns(table: str) -> list[sa.Column]:
    keys, sums = (names.split() for names in COUNT_TABLES[table])
    return [
        sa.Column("model", sa.Integer(), primary_key=True, autoincrement=False),
        *(
            sa.Column(
                name,
                sa.Text() if name.startswith(TEXT_COLUMNS) else sa.BigInteger(),
                primary_key=True,
                autoincrement=False,
            )
            for name in keys
        ),
        *(
            sa.Column(name, sa.BigInteger() if name == "items" else sa.Double(), nullable=False)
            for name in sums
        ),
    ]


def widen_count_table(table: str) -> None:
    """Add the columns that `table` lacks, and extend its primary key."""
    columns = build_count_columns(table)
    existing = {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}
    defaults = {
        column.name: "''" if isinstance(column.type, sa.Text) else "0"
        for column in columns
        if column.name not in existing
    }
    if is_sqlite():  # which cannot alter a primary key
        op.create_table(f"{table}_new", *columns, sqlite_with_rowid=False)
        values = (
            INITIAL_VALUES.get((table, column.name), defaults.get(column.name, column.name))
            for column in columns
        )
        op.execute(f"INSERT INTO {table}_new SELECT {', '.join(values)} FROM {table}")
        op.drop_table(table)
        op.rename_table(f"{table}_new", table)
        return
    for column in columns:  # in place, which keeps grants and dependent views
        if default := defaults.get(column.name):
            op.add_column(
                table,
                sa.Column(
                    column.name, column.type, nullable=False, server_default=sa.text(default)
                ),
            )
            op.alter_column(table, column.name, server_default=None)
            if value := INITIAL_VALUES.get((table, column.name)):
                op.execute(f"UPDATE {table} SET {column.name} = {value}")
    op.drop_constraint(f"{table}_pkey", table)
    op.create_primary_key(f"{table}_pkey", table, [c.name for c in columns if c.primary_key])


def convert_amounts_to_magnitudes(model_id: int, total_amount: float) -> None:
    """Negate the sums of a model with mostly negative amounts, and recount the other sign's items.

    Items that have left the join log cannot be recounted, so their sums stay net.
    """
    connection, sign = op.get_bind(), -1 if total_amount < 0 else 1
    for table in SIGNED_TABLES if sign < 0 else ():
        op.execute(f"UPDATE {table} SET amount = 0 - amount WHERE model = {model_id:d}")
    for corrections in iter_amount_corrections(connection, model_id, sign):
        for table in SIGNED_TABLES:
            keys = COUNT_TABLES[table][0].split()
            rows = getattr(corrections, table).select(*keys, "amount").to_dicts()
            for row in rows if table == "pairs" else ():
                row["age"] = 0 if row["actual"] == -1 else LAST_DAY_AGE
            condition = " AND ".join(f"{key} = :{key}" for key in keys)
            statement = f"UPDATE {table} SET amount = amount + :amount WHERE model = {model_id:d}"
            if rows:
                connection.execute(sa.text(f"{statement} AND {condition}"), rows)


def apportion_amounts_to_ages(model_id: int) -> None:
    """Divide each hour's and cell's amount among its label ages, in proportion to their weights."""
    op.execute(f"""
        UPDATE ages SET amount = ages.weight * means.amount
        FROM (
            SELECT start / 3600 * 3600 AS start, version, predicted, actual,
                sum(amount) / sum(weight) AS amount
            FROM cells WHERE model = {model_id:d}
            GROUP BY 1, 2, 3, 4 HAVING sum(weight) > 1e-6
        ) AS means
        WHERE ages.model = {model_id:d} AND ages.start = means.start
            AND ages.version = means.version AND ages.predicted = means.predicted
            AND ages.actual = means.actual
    """)


def fill_reports() -> None:
    """Date each positive label at the middle of its age bucket, or at the latest arrival."""
    edges = [*AGE_EDGES.tolist(), int(AGE_EDGES[-1])]
    midpoints = " ".join(
        f"WHEN {age} THEN {(low + high) // 7200 * 3600}"
        for age, (low, high) in enumerate(pairwise(edges))
    )
    hour = f"a.start + CASE a.age {midpoints} END"
    op.execute(f"""
        INSERT INTO reports (model, start, version, action, predicted, actual,
            weight, weight_sq, amount, amount_sq)
        SELECT a.model, CASE WHEN {hour} > latest.start THEN latest.start ELSE {hour} END,
            a.version, '', a.predicted, a.actual, sum(weight), sum(weight_sq), sum(amount), 0
        FROM ages a
        JOIN classes c ON c.model = a.model AND c.number = a.actual AND c.positive
        JOIN (SELECT model, max(start) AS start FROM arrivals GROUP BY model) AS latest
            ON latest.model = a.model
        GROUP BY 1, 2, 3, 5, 6
    """)


def add_tables() -> None:
    for table in NEW_COUNT_TABLES:
        op.create_table(table, *build_count_columns(table), sqlite_with_rowid=False)
    op.create_table(
        "actions",
        sa.Column("model", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("predicted", sa.Integer(), nullable=False),
        sa.Column("unlabelled", sa.Text(), nullable=False),
    )
    op.add_column("chunks", sa.Column("segment_values", sa.LargeBinary()))


# Rows whose `actual` is -1 count every prediction. Less the labelled rows, they are the unlabelled.
UNLABELLED = "CASE WHEN c.actual = -1 THEN c.{0} ELSE -c.{0} END"


def build_source(table: str, step: str) -> str:
    """Return `table` with its names, `settled`, and the class that settles its unlabelled items."""
    settled = f"""c.start + {step} <= m.settled_before AND NOT EXISTS (
        SELECT 1 FROM input_losses l
        WHERE l.model = c.model AND c.start + {step} > l.affected_from AND c.start < l.end_time)"""
    return f"""(
        SELECT c.*, m.name AS model_name, p.name AS predicted_name, p.positive AS is_flagged,
            a.name AS actual_name, a.positive AS is_positive,
            CASE WHEN {settled} THEN 1 ELSE 0 END AS settled,
            d.name AS default_name, d.positive AS is_default_positive
        FROM {table} c
        JOIN models m ON m.id = c.model
        JOIN classes p ON p.model = c.model AND p.number = c.predicted
        LEFT JOIN classes a ON a.model = c.model AND a.number = c.actual
        LEFT JOIN actions x ON x.model = c.model AND x.name = c.action
        LEFT JOIN classes d ON d.model = c.model AND d.number =
            CASE coalesce(x.unlabelled, p.unlabelled)
                WHEN 'correct' THEN c.predicted
                WHEN 'negative' THEN CASE WHEN p.positive THEN 1 - c.predicted ELSE c.predicted END
            END
    ) AS c"""


def build_cells_view() -> str:
    source = build_source("cells", "m.window_seconds")
    keys = "model_name AS model, version, start, settled, predicted_name AS predicted, action"
    return f"""
        SELECT model, version, start, settled, actual, predicted,
            sum(weight) AS weight, sum(amount) AS amount, action
        FROM (
            SELECT {keys}, actual_name AS actual, weight, amount FROM {source} WHERE c.actual >= 0
            UNION ALL
            SELECT {keys}, CASE WHEN settled = 1 THEN default_name END,
                {UNLABELLED.format("weight")}, {UNLABELLED.format("amount")}
            FROM {source}
        ) AS parts
        GROUP BY model, version, start, settled, actual, predicted, action
        HAVING sum(weight) > 1e-6
    """


def build_binary_view(table: str, step: str, keys: str) -> str:
    """Return the query of the positive class against the rest, by `keys` and action."""

    def sum_where(value: str, condition: str) -> str:
        return f"sum(CASE WHEN {condition} THEN {value} ELSE 0.0 END)"

    def sum_cells(column: str, suffix: str) -> str:
        cells = {"tp": ("", ""), "fp": ("", "NOT"), "fn": ("NOT", ""), "tn": ("NOT", "NOT")}
        return ", ".join(
            sum_where(column, f"{flagged} is_flagged AND {positive} is_positive")
            + " + "
            + sum_where(
                UNLABELLED.format(column),
                f"{flagged} is_flagged AND settled = 1 AND {positive} is_default_positive",
            )
            + f" AS {cell}{suffix}"
            for cell, (flagged, positive) in cells.items()
        )

    def divide(numerator: str, denominator: str) -> str:
        return f"CASE WHEN {denominator} > 1e-6 THEN {numerator} / ({denominator}) END"

    is_unsettled = "settled = 0 OR default_name IS NULL"
    return f"""
        SELECT sums.*,
            {divide("tp_amount", "tp_amount + fn_amount")} AS amount_recall,
            {divide("tp_amount", "tp_amount + fp_amount")} AS amount_precision,
            {divide("10000 * fn_amount", "fn_amount + tn_amount")} AS loss_bps
        FROM (
            SELECT model_name AS model, {keys}, max(settled) AS settled,
                {sum_where("weight", "actual = -1")} AS predictions,
                {sum_where(UNLABELLED.format("weight"), is_unsettled)} AS unlabelled,
                {sum_cells("weight", "")}, action,
                {sum_where("amount", "actual = -1")} AS amount, {sum_cells("amount", "_amount")}
            FROM {build_source(table, step)}
            GROUP BY model_name, {keys}, action
        ) AS sums
    """


# Columns are only appended, so that PostgreSQL can replace a view and keep its grants.
VIEWS = {
    "review_cells": build_cells_view(),
    "review_windows": build_binary_view("cells", "m.window_seconds", "version, start"),
    "review_segments": build_binary_view("segments", "86400", "version, start, field, value"),
}


def upgrade() -> None:
    for name in VIEWS if is_sqlite() else ():
        op.execute(f"DROP VIEW {name}")
    for table in COUNT_TABLES:
        if table not in NEW_COUNT_TABLES:
            widen_count_table(table)
    add_tables()
    query = "SELECT model, sum(amount) FROM cells WHERE actual = -1 AND amount != 0 GROUP BY model"
    for model_id, total_amount in op.get_bind().execute(sa.text(query)).all():
        convert_amounts_to_magnitudes(model_id, total_amount)
        apportion_amounts_to_ages(model_id)
    fill_reports()
    op.execute("DELETE FROM journal")  # its frames have the old columns, and no reader is running
    for name, view_query in VIEWS.items():
        op.execute(f"CREATE {'' if is_sqlite() else 'OR REPLACE'} VIEW {name} AS {view_query}")
