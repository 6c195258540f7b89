"""Delivers the outbox to one webhook from a background thread, at least once."""

import logging
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from hashlib import sha256
from typing import NamedTuple

from monitor.config.secret import read_secret
from monitor.config.serve import WebhookSettings
from monitor.report.links import build_alert_url
from monitor.server import catalogue
from monitor.server.webhook_client import (
    DeliveryError,
    MessageRejectedError,
    WebhookUnavailableError,
    post_message,
)
from monitor.server.webhook_messages import FORMATS, AlertJson, get_alert_status, select_messages
from monitor.store import outbox
from monitor.store.database import Database
from monitor.util.errors import MonitorError

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = (
    2.0  # seconds between polls of the outbox; doubles after each consecutive failure
)
MAX_BACKOFF_SECONDS = 120.0  # seconds


class _Backoff(NamedTuple):
    delay_seconds: float
    retry_at: float  # epoch seconds


class WebhookSender:
    """Sends the messages of each alert in order. A failed message delays no other alert.

    `get_ready_models` returns the models that this worker leads and that have no backlog.
    """

    def __init__(
        self,
        webhook: WebhookSettings,
        database: Database,
        get_ready_models: Callable[[], Collection[str]],
        get_console_url: Callable[[], str],
    ) -> None:
        self._webhook = webhook
        self._url = _read_url(webhook)
        self._database = database
        self._get_ready_models, self._get_console_url = get_ready_models, get_console_url
        # Derived from the name, not the URL, so that rotating the secret resends nothing.
        self._webhook_key = sha256(webhook.name.encode()).hexdigest()
        self._sent_count = self._rejected_count = 0
        self._last_rejected_at: float | None = None
        self._is_unavailable = False
        self._backoffs: dict[int, _Backoff] = {}  # by the id of a message that failed
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._poll_outbox, name="webhook", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Stop the thread. A message in flight is sent again after the next start."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def build_samples(self) -> Iterator[catalogue.MetricSample]:
        """Yield this webhook's metrics. May be called from any thread."""
        labels = (self._webhook.name,)
        yield catalogue.WEBHOOK_FAILING, labels, self._is_unavailable or bool(self._backoffs)
        yield catalogue.WEBHOOK_SENT, labels, self._sent_count
        yield catalogue.WEBHOOK_REJECTED, labels, self._rejected_count
        yield catalogue.WEBHOOK_LAST_REJECTED, labels, self._last_rejected_at

    def _poll_outbox(self) -> None:
        """Send until `close`, backing off while the webhook or the database is unavailable."""
        delay_seconds = POLL_INTERVAL_SECONDS
        while not self._stopping.wait(delay_seconds):
            try:
                if self._get_ready_models():
                    self.send_pending(time.time())
                else:
                    self._backoffs = {}
            except Exception as error:  # later alerts need this thread, whatever the error
                self._is_unavailable = True
                delay_seconds = min(2 * delay_seconds, MAX_BACKOFF_SECONDS)
                if isinstance(error, WebhookUnavailableError):
                    delay_seconds = max(delay_seconds, error.retry_after_seconds)
                log.warning(
                    "webhook %s: %s; retry in %d s", self._webhook.name, error, delay_seconds
                )
            else:
                self._is_unavailable, delay_seconds = False, POLL_INTERVAL_SECONDS

    def send_pending(self, now: float) -> None:
        """Try each undelivered message that is due at `now` (epoch seconds), oldest first.

        Raises WebhookUnavailableError, and tries no more, if the webhook accepts nothing for now.
        """
        with self._database.read() as connection:
            pending = outbox.read_undelivered(
                connection, self._webhook_key, self._get_ready_models()
            )
        selected = select_messages(pending, self._webhook.min_severity, now)
        self._backoffs = {key: value for key, value in self._backoffs.items() if key in selected}
        # `select_messages` selects at most one message of an alert, so they cannot be reordered.
        for message_id, alert in selected.items():
            if self._stopping.is_set() or alert["model"] not in self._get_ready_models():
                return
            if self._try_delivery(message_id, alert, now):
                with self._database.write() as connection:
                    outbox.mark_alert_delivered(connection, self._webhook_key, alert, message_id)
        retrying_models = {pending[message_id]["model"] for message_id in self._backoffs}
        last_message_ids = {
            alert["model"]: message_id
            for message_id, alert in pending.items()
            if alert["model"] not in retrying_models
        }
        if last_message_ids:
            with self._database.write() as connection:
                outbox.mark_delivered(connection, self._webhook_key, last_message_ids)

    def _try_delivery(self, message_id: int, alert: AlertJson, now: float) -> bool:
        """Post a message unless it is backing off. Return whether it needs no further attempt."""
        backoff = self._backoffs.get(message_id, _Backoff(POLL_INTERVAL_SECONDS, now))
        if now < backoff.retry_at:
            return False
        prefix = (
            f"webhook {self._webhook.name}: message {message_id} "
            f"({alert['model']} {alert['kind']} {get_alert_status(alert)})"
        )
        if "id" in alert:  # a message that 0.1.0 left in the outbox has none
            page_url = build_alert_url(alert["model"], alert["id"])
            alert = alert | {"url": f"{self._get_console_url()}/{page_url}"}
        try:
            post_message(self._url, FORMATS[self._webhook.format](alert))
        except WebhookUnavailableError:
            raise
        except MessageRejectedError as error:
            self._rejected_count += 1
            self._last_rejected_at = now
            log.error("%s: %s; it will not be retried", prefix, error)
        except DeliveryError as error:
            delay_seconds = min(2 * backoff.delay_seconds, MAX_BACKOFF_SECONDS)
            self._backoffs[message_id] = _Backoff(delay_seconds, now + delay_seconds)
            log.warning("%s: %s; retry in %d s", prefix, error, delay_seconds)
            return False
        else:
            self._sent_count += 1
        self._backoffs.pop(message_id, None)
        return True


def _read_url(webhook: WebhookSettings) -> str:
    """Return the webhook's secret URL. Raises MonitorError, without the value, if it is invalid."""
    url = read_secret("serve.webhooks.url", webhook.url_env, webhook.url_file).strip()
    if not re.fullmatch(r"https?://[\w\[][!-~]*", url, re.ASCII):
        raise MonitorError(f"`serve.webhooks`: {webhook.name} does not hold an http or https URL")
    return url
