"""Formats simulated records as a user's services would log them."""

import polars as pl

from monitor.demo.simulation import SimulationConfig
from monitor.domain.records import Batch

PREDICTIONS = "predictions"


def build_log_tables(simulation: SimulationConfig, batch: Batch) -> dict[str, pl.DataFrame]:
    """Return the predictions and each feed's labels by name, with only the fields in use."""
    time = pl.col("ts").cast(pl.Datetime("us", "UTC")).dt.to_string("%FT%T%.3fZ")
    is_binary, logs_actions = simulation.class_count == 2, bool(simulation.logged_actions)
    moves_threshold = any(change.threshold is not None for change in simulation.changes)
    logs_class = not logs_actions and (moves_threshold or not is_binary)
    logs_version = simulation.retraining_interval or any(one.name for one in simulation.versions)
    predictions = batch.predictions.select(
        "id",
        time,
        *["score"] * is_binary,
        *[_decode_classes(simulation, "predicted").alias("prediction")] * logs_class,
        *["action"] * logs_actions,
        *["amount"] * simulation.has_amounts,
        *["version"] * bool(logs_version),
        *["weight"] * bool(simulation.labelling.hold_out),
        *(pl.col(f"segment_{i}").alias(field) for i, field in enumerate(simulation.segments)),
    )
    return {PREDICTIONS: predictions} | {
        feed: batch.labels.filter(feed=i).select(
            "id", time, label=_decode_classes(simulation, "actual")
        )
        for i, feed in enumerate(simulation.feeds)
    }


def _decode_classes(simulation: SimulationConfig, column: str) -> pl.Expr:
    """Return the classes whose indexes are in `column`."""
    return pl.lit(pl.Series(simulation.classes)).gather(pl.col(column))


def encode_json_lines(table: pl.DataFrame) -> list[bytes]:
    """Serialise each row of `table` as one JSON object."""
    return table.write_ndjson().encode().splitlines()
