"""Creates clients from the `[kafka]` settings, and translates their errors for the user."""

import logging
import ssl
from typing import TYPE_CHECKING, Any

from kafka import KafkaProducer, errors

from monitor.config.kafka import FIXED_OPTIONS, KafkaSettings
from monitor.config.secret import read_secret
from monitor.sources.kafka.client import BatchConsumer, TokenUnavailableError
from monitor.util.errors import MonitorError, UnavailableError

if TYPE_CHECKING:
    from monitor.sources.kafka.token_provider import TokenProvider

DEFAULTS = {
    "client_id": "confusion-monitor",
    "metrics_enabled": False,
    "bootstrap_timeout_ms": 6_000,
    "reconnect_backoff_max_ms": 1_000,
    "metadata_max_age_ms": 5_000,
    # At low traffic the broker buffers records, so there are four fetches a second.
    "fetch_min_bytes": 256 << 10,
    "fetch_max_wait_ms": 250,
    "max_partition_fetch_bytes": 4 << 20,
    "fetch_max_bytes": 16 << 20,
}
# Azure Event Hubs asks for 60 s, and silently drops a connection that is idle for 240 s.
REQUEST_TIMEOUT_MS, MAX_IDLE_MS = 60_000, 180_000


def create_consumer(
    settings: KafkaSettings, group: str | None = None, **overrides: Any
) -> BatchConsumer:
    """Return a connected consumer. Each call rereads secrets, which may have been rotated."""
    failures: list[Exception] = []

    def record_failure(error: Exception) -> bool:
        failures[:] = [error]
        if settings.uses_tokens and isinstance(error, errors.SaslAuthenticationFailedError):
            _get_token_provider(settings).schedule_refresh()
        # kafka-python would retry a missing token until its request times out, and hide the cause.
        return _is_permanent_error(error) or isinstance(error, TokenUnavailableError)

    try:
        return BatchConsumer(
            record_failure, group_id=group, **_build_client_options(settings) | overrides
        )
    except (errors.KafkaError, ValueError) as error:
        raise translate_error(settings, failures[0] if failures else error) from None


def create_producer(settings: KafkaSettings, **overrides: Any) -> Any:
    """Return a KafkaProducer for the same brokers. Unlike a consumer, it may create topics."""
    create_consumer(settings).close()  # raises a translated error if the settings are wrong
    options = {
        name: value
        for name, value in _build_client_options(settings).items()
        if name in KafkaProducer.DEFAULT_CONFIG
    }
    del options["allow_auto_create_topics"]
    batching = {"compression_type": "lz4", "linger_ms": 20, "batch_size": 256 << 10}
    return KafkaProducer(**options | batching | overrides)


def translate_error(settings: KafkaSettings, error: Exception) -> MonitorError:
    """Return a MonitorError for a permanent `error`, or else an UnavailableError."""
    cluster = f"Kafka at {', '.join(settings.addresses)}"
    cause = str(error).removeprefix(f"{type(error).__name__}: ")
    match error:
        case TokenUnavailableError():
            return UnavailableError(f"no access token for {cluster}: {cause}")
        case errors.SaslAuthenticationFailedError() if settings.uses_tokens:
            advice = (
                "`scope`, `audience` and `extensions` in `[kafka.oauth]`"
                if settings.oauth
                else "`kafka.aws_region`, and that the IAM policy allows kafka-cluster:Connect"
            )
            return MonitorError(f"{cluster} refused the access token; check {advice}")
        case errors.SaslAuthenticationFailedError():
            return MonitorError(f"{cluster} refused the password of {settings.username!r}")
        case errors.UnsupportedSaslMechanismError() | errors.IllegalSaslStateError():
            return MonitorError(
                f"{cluster} takes no {settings.sasl_mechanism} login; "
                "check `kafka.sasl_mechanism` and `kafka.security_protocol`"
            )
        case errors.TopicAuthorizationFailedError():
            return MonitorError(f"{cluster} does not let this user read a topic: {cause}")
        case errors.KafkaConfigurationError() | ValueError():
            return MonitorError(f"a Kafka setting is wrong: {cause}")
        case _ if _is_permanent_error(error):
            return MonitorError(f"TLS with {cluster} failed; check the certificates: {cause}")
        case errors.InvalidReceiveError():
            cause = "it speaks another protocol; check `kafka.security_protocol`"
        case _ if "socket disconnected" in cause or "Handshake failed" in cause:
            cause += "; check `kafka.security_protocol`"
    return UnavailableError(f"cannot reach {cluster}: {cause}")


def _is_permanent_error(error: Exception) -> bool:
    """Return whether a retry cannot succeed. kafka-python keeps only a TLS error's text."""
    permanent_errors = (
        errors.SaslAuthenticationFailedError,
        errors.UnsupportedSaslMechanismError,
        errors.IllegalSaslStateError,
    )
    if isinstance(error, errors.KafkaConnectionError):
        return "certificate" in str(error).lower()
    return isinstance(error, permanent_errors)


def _build_client_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return kafka-python's options: the defaults, then the user's, then the fixed ones."""
    # kafka-python logs each retry as an error, and its password at debug level.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    options: dict[str, Any] = DEFAULTS | settings.client_options | FIXED_OPTIONS
    # kafka-python needs the request timeout below the idle limit, and the user may set only one.
    idle_ms = max(MAX_IDLE_MS, 2 * options.get("request_timeout_ms", 0))
    idle_ms = options.setdefault("connections_max_idle_ms", idle_ms)
    options.setdefault("request_timeout_ms", min(REQUEST_TIMEOUT_MS, idle_ms // 2))
    options["bootstrap_servers"] = settings.addresses
    options["security_protocol"] = settings.security_protocol
    if settings.uses_tokens:
        options["sasl_mechanism"] = "OAUTHBEARER"  # MSK takes its IAM signature as a token too
        provider = options["sasl_oauth_token_provider"] = _get_token_provider(settings)
        provider.get_token()  # a failure here keeps its cause, unlike one on the I/O thread
    elif settings.sasl_mechanism:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.username
        options["sasl_plain_password"] = read_secret(
            "kafka.password", settings.password_env, settings.password_file
        )
    if settings.uses_tls:
        options["ssl_context"] = _create_ssl_context(settings)
    return options


def _get_token_provider(settings: KafkaSettings) -> "TokenProvider":
    from monitor.sources.kafka.token_provider import get_token_provider  # httpx is slow to import

    return get_token_provider(settings)


def _create_ssl_context(settings: KafkaSettings) -> ssl.SSLContext:
    """Return a TLS context with the configured CA and client certificate."""
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise MonitorError(f"`kafka.ca_file`: {settings.ca_file}: {error.strerror}") from None
    context.check_hostname = settings.client_options.get("ssl_check_hostname", True)
    if settings.certificate_file:
        password_sources = settings.key_password_env, settings.key_password_file
        # With no password at all, OpenSSL would ask for one on the terminal.
        password = (
            read_secret("kafka.key_password", *password_sources) if any(password_sources) else ""
        )
        try:
            context.load_cert_chain(settings.certificate_file, settings.key_file, password)
        except OSError as error:
            raise MonitorError(
                f"cannot load `kafka.certificate_file` and its key: {error.strerror}; "
                "both must be PEM files, and an encrypted key needs `key_password_env`"
            ) from None
    return context
