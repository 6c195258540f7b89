"""Caches and refreshes the access token that all clients of a process log in with."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from monitor.config.kafka import KafkaSettings
from monitor.sources.kafka.client import TokenUnavailableError
from monitor.sources.kafka.token_requests import AccessToken, request_oauth_token, sign_msk_token
from monitor.util.errors import MonitorError

# kafka-python reauthenticates at 85% to 95% of a session, by when the token must be a new one.
REFRESH_FRACTION = 0.5
MIN_REQUEST_INTERVAL_SECONDS = 2.0  # after a failure, so that reconnections flood no endpoint

_providers: dict[bytes, "TokenProvider"] = {}  # by settings; they outlive reconnections


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Calls `request_token` only when a login needs it. Thread-safe. `clock` gives seconds."""

    def __init__(
        self,
        request_token: Callable[[], AccessToken],
        extensions: Mapping[str, str],
        clock: Callable[[], float] = time.time,  # unlike `monotonic`, it counts a suspension
    ) -> None:
        self._request_token, self._extensions, self._clock = request_token, extensions, clock
        self._lock = threading.Lock()
        self._value, self._refresh_at, self._expires_at = "", 0.0, 0.0
        self._error: MonitorError | None = None

    def get_token(self) -> str:
        """Return an unexpired token. A failed refresh is raised only once the old one expires."""
        with self._lock:
            if self._clock() >= self._refresh_at:
                self._refresh_token()
            if self._error and self._clock() >= self._expires_at:
                raise self._error.with_traceback(None)
            return self._value

    def schedule_refresh(self) -> None:
        """Replace the token soon, because a broker has refused it."""
        with self._lock:
            self._refresh_at = min(self._refresh_at, self._clock() + MIN_REQUEST_INTERVAL_SECONDS)

    def token(self) -> str:
        """kafka-python's interface. The error makes it close the connection."""
        try:
            return self.get_token()
        except MonitorError as error:
            raise TokenUnavailableError(str(error)) from None

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def _refresh_token(self) -> None:
        requested_at = self._clock()
        try:
            self._value, lifetime_seconds = self._request_token()
        except MonitorError as error:
            self._error, self._refresh_at = error, self._clock() + MIN_REQUEST_INTERVAL_SECONDS
        else:
            self._error, self._expires_at = None, requested_at + lifetime_seconds
            self._refresh_at = requested_at + REFRESH_FRACTION * lifetime_seconds


def get_token_provider(settings: KafkaSettings) -> TokenProvider:
    """Return the process's one provider for `settings`, for which `uses_tokens` must be true."""
    if settings.oauth:
        provider = TokenProvider(
            partial(request_oauth_token, settings.oauth), settings.oauth.extensions
        )
    else:
        assert settings.aws_region
        provider = TokenProvider(partial(sign_msk_token, settings.aws_region), {})
    key = msgspec.json.encode([settings.oauth, settings.aws_region])
    return _providers.setdefault(key, provider)
