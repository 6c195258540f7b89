"""Tracks which alert messages in the outbox each webhook has yet to receive.

A cursor is the id of the last message that needs no further attempt. A webhook has one cursor for
each model. While a failed message keeps that cursor from advancing, the model's other alerts
advance on cursors of their own.
"""

import json
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, delete, func, select

from monitor.domain.alerts import get_alert_identity
from monitor.store.sql import upsert_rows
from monitor.store.tables import deliveries, outbox


def read_undelivered(
    connection: Connection, webhook_key: str, model_names: Collection[str]
) -> dict[int, dict[str, Any]]:
    """Return the messages of `model_names` that are past their cursors, by ascending id."""
    model_name = outbox.c.alert["model"].as_string()
    query = (
        select(outbox.c.id, outbox.c.alert)
        .outerjoin(deliveries, deliveries.c.webhook == f"{webhook_key}:" + model_name)
        .where(model_name.in_(model_names), outbox.c.id > func.coalesce(deliveries.c.delivered, 0))
        .order_by(outbox.c.id)
    )
    if not (messages := connection.execute(query).all()):
        return {}
    cursors: dict[str, int] = dict(
        connection.execute(select(deliveries.c.webhook, deliveries.c.delivered)).all()
    )
    return {
        message_id: alert
        for message_id, alert in messages
        if message_id > cursors.get(_build_alert_cursor_key(webhook_key, alert), 0)
    }


def mark_alert_delivered(
    connection: Connection, webhook_key: str, alert: Mapping[str, Any], message_id: int
) -> None:
    """Advance the cursor of one alert to `message_id`."""
    key = _build_alert_cursor_key(webhook_key, alert)
    upsert_rows(connection, deliveries, [{"webhook": key, "delivered": message_id}])


def mark_delivered(
    connection: Connection, webhook_key: str, last_message_ids: Mapping[str, int]
) -> None:
    """Advance each model's cursor to its id in `last_message_ids`. Drop redundant alert cursors."""
    for model_name, message_id in last_message_ids.items():
        key = f"{webhook_key}:{model_name}"
        upsert_rows(connection, deliveries, [{"webhook": key, "delivered": message_id}])
        prefix = _build_alert_cursor_prefix(webhook_key, model_name)
        connection.execute(
            delete(deliveries).where(
                deliveries.c.webhook.startswith(prefix), deliveries.c.delivered <= message_id
            )
        )


def _build_alert_cursor_prefix(webhook_key: str, model_name: str) -> str:
    return f"{webhook_key}/{_hash_value(model_name)}/"


def _build_alert_cursor_key(webhook_key: str, alert: Mapping[str, Any]) -> str:
    prefix = _build_alert_cursor_prefix(webhook_key, alert["model"])
    return prefix + _hash_value(get_alert_identity(alert))


def _hash_value(value: object) -> str:
    """Return a hex digest: names come from users, and may be long or hold LIKE wildcards."""
    return sha256(json.dumps(value).encode()).hexdigest()
