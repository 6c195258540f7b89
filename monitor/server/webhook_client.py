"""Posts one message to a webhook, and classifies a failure by what a retry can achieve."""

import logging
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx

from monitor.util.errors import MonitorError
from monitor.util.http import describe_transport_error

TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 3_600

# These blame the request body, so the same message can never succeed. 401, 403, 404 and 410
# usually blame the URL, and the message is delivered once the secret has been replaced.
_REJECTED_STATUSES = (400, 413, 415, 422)
_OVERLOADED_STATUSES = (429, 503)


class DeliveryError(MonitorError):
    """The webhook did not accept this message. It may accept others, and this one later."""


class MessageRejectedError(DeliveryError):
    """The webhook will never accept this message."""


class WebhookUnavailableError(DeliveryError):
    """The webhook accepts no message now. `retry_after_seconds` is the delay it asked for, or 0."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


def post_message(url: str, message: Mapping[str, Any]) -> None:
    """POST `message` as JSON. Raises DeliveryError, without the URL, unless the status is 2xx.

    Credentials in `url` are sent as basic authentication. A redirect is a failure, because
    following it with GET would drop the message and report success.
    """
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL at INFO
    try:
        with httpx.stream(  # the response body is never read
            "POST",
            url,
            json=message,
            headers={"User-Agent": "confusion-monitor"},
            timeout=TIMEOUT_SECONDS,
            verify=ssl.create_default_context(),  # the system's trust store, not certifi's
        ) as response:
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        cause = describe_transport_error(error)
        raise WebhookUnavailableError(f"it could not be reached ({cause})") from None
    if httpx.codes.is_success(status):
        return
    reason = f"it answered {status}"
    if status in _REJECTED_STATUSES:
        raise MessageRejectedError(reason)
    delay_seconds = parse_retry_after(retry_after, time.time())
    if delay_seconds or status in _OVERLOADED_STATUSES:
        raise WebhookUnavailableError(reason, delay_seconds)
    raise DeliveryError(reason)


def parse_retry_after(header: str, now: float) -> float:
    """Return the delay that a Retry-After header asks for, in [0, MAX_RETRY_AFTER_SECONDS].

    `header` is a number of seconds or an HTTP date; anything else gives 0. `now` is epoch seconds.
    """
    try:
        date = parsedate_tz(header)
        delay_seconds = mktime_tz(date) - now if date else int(header)
    except (ValueError, OverflowError):
        return 0
    return min(max(delay_seconds, 0), MAX_RETRY_AFTER_SECONDS)
