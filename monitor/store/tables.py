"""The tables. Times are seconds since the epoch; `migrations/` must agree with this file."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from monitor.domain.counts import TABLE_SHAPES

metadata = MetaData()


def _build_key_column(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _build_serial_column() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _build_required_columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


# One row. The seed keys the hash of ids, and the identity names the consumer group.
installation = Table(
    "installation",
    metadata,
    _build_key_column("identity", Text),
    *_build_required_columns(BigInteger, "seed"),
    Column("subscriptions_digest", Text),  # null until the first `run` on this format
)

TOTALS = (
    "predictions",
    "labels",
    "rejects",
    "duplicates",
    "conflicts",
    "corrections",
    "held",
    "lost",
)

# A write locks its model's row first, so `revision` rises in the order of commits.
models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    *_build_required_columns(JSON, "segment_fields"),
    *_build_required_columns(Integer, "window_seconds"),
    *_build_required_columns(BigInteger, "clock", "newest", "settled_before", "revision", *TOTALS),
    # `prediction_watermark` follows `newest_prediction` as `clock` follows `newest`.
    Column("newest_prediction", BigInteger, nullable=False, server_default="0"),
    Column("prediction_watermark", BigInteger, nullable=False, server_default="0"),
    Column("watermarks", Text, nullable=False, server_default="{}"),  # `Watermarks`, as JSON
    Column("id_folding", Text, nullable=False, server_default="lower"),  # an `IdFolding`
)

# The columns are those of `monitor.domain.lateness.LATE_PREDICTIONS_SCHEMA`.
late_predictions = Table(
    "late_predictions",
    metadata,
    _build_key_column("model"),
    _build_key_column("arrival_day", BigInteger),
    _build_key_column("is_out_of_order"),
    _build_key_column("lateness_seconds"),
    *_build_required_columns(BigInteger, "items"),
)

# Records of [start_time, end_time) were never read, which affects the predictions of
# [affected_from, end_time). `recorded_at` is wall-clock time.
input_losses = Table(
    "input_losses",
    metadata,
    _build_serial_column(),
    *_build_required_columns(Integer, "model", "partition"),
    *_build_required_columns(Text, "topic", "input_name"),
    *_build_required_columns(BigInteger, "start_time", "end_time", "affected_from", "recorded_at"),
    Column("record_count", BigInteger),
    *_build_required_columns(
        Boolean, "is_open"
    ),  # no record has been read from the partition since
)

classes = Table(
    "classes",
    metadata,
    _build_key_column("model"),
    _build_key_column("number"),
    *_build_required_columns(Text, "name"),
    *_build_required_columns(Boolean, "positive"),
    *_build_required_columns(
        Text, "unlabelled"
    ),  # the policy for its predictions without an action
)

# Every action ever configured. One that was removed has the policy of its class.
actions = Table(
    "actions",
    metadata,
    _build_key_column("model"),
    _build_key_column("name", Text),
    *_build_required_columns(Integer, "predicted"),
    *_build_required_columns(Text, "unlabelled"),
)

names = Table(
    "names",
    metadata,
    _build_key_column("model"),
    _build_key_column("kind", Text),
    _build_key_column("code"),
    *_build_required_columns(Text, "value"),
    *_build_required_columns(BigInteger, "first_seen"),
)


def _build_count_table(name: str) -> Table:
    shape = TABLE_SHAPES[name]
    kinds = {"String": Text, "Float64": Double, "Int64": BigInteger}
    kind = {column: kinds[str(dtype)] for column, dtype in shape.schema.items()}
    return Table(
        name,
        metadata,
        _build_key_column("model"),
        *(_build_key_column(key, kind[key]) for key in shape.keys),
        *(Column(total, kind[total], nullable=False) for total in shape.sums),
        sqlite_with_rowid=False,
    )


counts = {name: _build_count_table(name) for name in TABLE_SHAPES}

# The last few changes to the counts, from which `CountsCache` is updated incrementally.
journal = Table(
    "journal",
    metadata,
    _build_key_column("model"),
    _build_key_column("revision", BigInteger),
    *_build_required_columns(LargeBinary, "body"),
)

# The join log. `keys` comes before the other blobs so that SQLite can read it alone.
chunks = Table(
    "chunks",
    metadata,
    _build_serial_column(),
    *_build_required_columns(Integer, "model", "shard", "kind"),
    *_build_required_columns(BigInteger, "number", "oldest", "newest"),
    *_build_required_columns(Integer, "size", "format"),
    *_build_required_columns(LargeBinary, "keys", "body", "ids"),
    Column("segment_values", LargeBinary),
    Column("origins", LargeBinary),
    Index("chunks_in_order", "model", "shard", "kind", "number", unique=True),
)

shards = Table(
    "shards",
    metadata,
    _build_key_column("model"),
    _build_key_column("shard"),
    *_build_required_columns(Text, "owner"),  # the fencing token
    *_build_required_columns(
        BigInteger, "hot_predictions", "hot_labels", "swept", "lead", "expired_before"
    ),
    Column("unswept_since", BigInteger),
)

expired_hours = Table(
    "expired_hours", metadata, _build_key_column("model"), _build_key_column("start", BigInteger)
)

# Records on their way to the worker that owns their shard.
inbox = Table(
    "inbox",
    metadata,
    _build_serial_column(),
    *_build_required_columns(Integer, "model", "shard"),
    *_build_required_columns(BigInteger, "clock"),
    *_build_required_columns(LargeBinary, "body"),
)

# The position of every subscribed model that has no row in `catch_up_positions`.
positions = Table(
    "positions",
    metadata,
    _build_key_column("topic", Text),
    _build_key_column("partition"),
    *_build_required_columns(BigInteger, "offset"),
    *_build_required_columns(Text, "topic_id"),
    Column("event_time", BigInteger),
)

# The row log of the SQL inputs. The columns are those of `monitor.domain.row_log.RowChunk`.
row_chunks = Table(
    "row_chunks",
    metadata,
    _build_key_column("topic", Text),
    _build_key_column("end_offset", BigInteger),
    *_build_required_columns(Integer, "row_count"),
    *_build_required_columns(BigInteger, "min_key", "max_key"),
    *_build_required_columns(Text, "cursors"),
    *_build_required_columns(JSON, "digest_columns"),
    *_build_required_columns(LargeBinary, "added", "replaced"),
    Index("row_chunks_by_key", "topic", "max_key", "min_key"),
)

# The model's newest event time before the last poll that read a SQL input to its end.
complete_times = Table(
    "complete_times",
    metadata,
    _build_key_column("model"),
    _build_key_column("topic", Text),
    *_build_required_columns(BigInteger, "event_time"),
)

# The topics of each model in the config of the latest `run`.
subscriptions = Table(
    "subscriptions", metadata, _build_key_column("model"), _build_key_column("topic", Text)
)

# The own position of a model that is behind `positions`, or is no longer subscribed.
catch_up_positions = Table(
    "catch_up_positions",
    metadata,
    _build_key_column("model"),
    _build_key_column("topic", Text),
    _build_key_column("partition"),
    Column("offset", BigInteger),  # null: from the earliest offset
    Column("topic_id", Text),
    Column("event_time", BigInteger),
)

# Each replayed file. The nullable columns are those of `Load`, and are null if 0.1.0 began it.
loads = Table(
    "loads",
    metadata,
    _build_serial_column(),
    *_build_required_columns(Integer, "model"),
    *_build_required_columns(Text, "fingerprint", "name"),
    *_build_required_columns(BigInteger, "counted", "touched_at"),
    *_build_required_columns(Boolean, "done"),
    *(
        Column(name, BigInteger)
        for name in ("evaluated_until", "predictions", "labels", "rejects", "late_predictions")
    ),
    Index("loads_by_fingerprint", "model", "fingerprint", unique=True),
    sqlite_autoincrement=True,
)

workers = Table(
    "workers",
    metadata,
    _build_key_column("name", Text),
    *_build_required_columns(Text, "models"),
    *_build_required_columns(Double, "seen_at"),
)

rejects = Table(
    "rejects",
    metadata,
    _build_serial_column(),
    *_build_required_columns(Integer, "model"),
    *_build_required_columns(BigInteger, "stored_at"),
    *_build_required_columns(Text, "role", "source"),
    Column("partition", Integer),
    Column("offset", BigInteger),
    *_build_required_columns(Text, "reason", "context"),
    *_build_required_columns(LargeBinary, "payload"),
    Column("load", BigInteger, nullable=False, server_default="0"),
    Index("rejects_by_model", "model", "id"),
)

verdicts = Table(
    "verdicts",
    metadata,
    _build_key_column("model"),
    *_build_required_columns(BigInteger, "judged", "revision"),
    Column("memory", Text),
)

alerts = Table(
    "alerts",
    metadata,
    _build_key_column("model"),
    _build_key_column("started_at", BigInteger),
    _build_key_column("kind", Text),
    _build_key_column("version", Text),
    _build_key_column("subject", Text),
    *_build_required_columns(BigInteger, "onset"),
    Column("ended_at", BigInteger),
    *_build_required_columns(Text, "summary", "explanation"),
    *_build_required_columns(JSON, "figures"),
)

# `model` is null for an annotation of all models. The view `review_annotations` adds derived ones.
annotations = Table(
    "annotations",
    metadata,
    _build_serial_column(),
    Column("model", Integer),
    *_build_required_columns(Text, "kind"),
    *_build_required_columns(BigInteger, "start_time"),
    Column("end_time", BigInteger),
    *_build_required_columns(Text, "text"),
    sqlite_autoincrement=True,
)

# A row each time an alert fires or resolves under `run`, and how far each webhook has got.
outbox = Table(
    "outbox",
    metadata,
    _build_serial_column(),
    *_build_required_columns(JSON, "alert"),
    sqlite_autoincrement=True,
)
deliveries = Table(
    "deliveries",
    metadata,
    _build_key_column("webhook", Text),
    *_build_required_columns(BigInteger, "delivered"),
)
