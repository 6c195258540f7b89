"""The `[kafka]` section: broker addresses, security and client options."""

import difflib
import re
from functools import cached_property
from typing import Any, Literal

from msgspec import field

from monitor.config.base import Section
from monitor.config.oauth import OAuthSettings

# The settings of kafka-python that `[kafka.client]` may change. None of them can lose a record.
# Those of group membership have no effect, as no worker joins the group.
TUNABLE_OPTIONS: dict[str, type] = {
    "bootstrap_timeout_ms": int,
    "client_dns_lookup": str,
    "client_id": str,
    "client_rack": str,
    "connections_max_idle_ms": int,
    "enable_incremental_fetch_sessions": bool,
    "fetch_max_bytes": int,
    "fetch_max_wait_ms": int,
    "fetch_min_bytes": int,
    "heartbeat_interval_ms": int,
    "max_in_flight_requests_per_connection": int,
    "max_partition_fetch_bytes": int,
    "max_poll_interval_ms": int,
    "metadata_max_age_ms": int,
    "proxy_url": str,
    "receive_message_max_bytes": int,
    "reconnect_backoff_max_ms": int,
    "reconnect_backoff_ms": int,
    "request_timeout_ms": int,
    "retry_backoff_ms": int,
    "session_timeout_ms": int,
    "ssl_check_hostname": bool,
}

# Exactly-once counting depends on these.
FIXED_OPTIONS: dict[str, Any] = {
    "allow_auto_create_topics": False,
    "auto_offset_reset": "none",
    "check_crcs": True,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}

_ADDRESS_PATTERN = re.compile(r"(?:\w+://)?(?:\[[\w:.%]+\]|[\w.-]+)(?::(\d{1,5}))?", re.ASCII)
_TYPE_DESCRIPTIONS = {int: "a whole number above 0", str: "text", bool: "true or false"}


class KafkaSettings(Section, frozen=True, kw_only=True):
    """The `[kafka]` section, validated on construction. See docs/kafka.md for each key."""

    brokers: str | tuple[str, ...] = "localhost:9092"
    group: str | None = None
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    oauth: OAuthSettings | None = None
    aws_region: str | None = None
    ca_file: str | None = None  # the system's trust store if unset
    certificate_file: str | None = None
    key_file: str | None = None
    key_password_env: str | None = None
    key_password_file: str | None = None
    client: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        matches = [_ADDRESS_PATTERN.fullmatch(address) for address in self.addresses]
        if not matches or not all(match and 0 < int(match[1] or 1) < 1 << 16 for match in matches):
            raise ValueError('`brokers` must be addresses such as "kafka-1:9092,kafka-2:9092"')
        if self.group is not None and not self.group.strip():
            raise ValueError("`group` must not be empty")
        self._check_token_login()
        self._check_security()
        for key, value in self.client_options.items():
            _check_option(key, value)

    @cached_property
    def addresses(self) -> list[str]:
        addresses = self.brokers.split(",") if isinstance(self.brokers, str) else self.brokers
        return [address.strip() for address in addresses if address.strip()]

    @cached_property
    def client_options(self) -> dict[str, Any]:
        """`client` with kafka-python's option names. Dotted Java names are converted."""
        return _flatten_options(self.client)

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_tokens(self) -> bool:
        """Whether the login is by access token, and not by password."""
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    def _check_token_login(self) -> None:
        """Raise ValueError unless `oauth` and `aws_region` match `sasl_mechanism`."""
        if (self.sasl_mechanism == "OAUTHBEARER") != (self.oauth is not None):
            raise ValueError('`sasl_mechanism = "OAUTHBEARER"` and `[kafka.oauth]` need each other')
        if (self.sasl_mechanism == "AWS_MSK_IAM") != (self.aws_region is not None):
            raise ValueError('`sasl_mechanism = "AWS_MSK_IAM"` and `aws_region` need each other')
        if self.aws_region is not None:
            if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", self.aws_region):
                raise ValueError('`aws_region` must be a region such as "eu-west-1"')
            if self.security_protocol != "SASL_SSL":
                raise ValueError('AWS_MSK_IAM needs `security_protocol = "SASL_SSL"`')
        if self.uses_tokens and (self.username or self.password_env or self.password_file):
            raise ValueError(f"{self.sasl_mechanism} takes no `username` or password")

    def _check_security(self) -> None:
        """Raise ValueError unless the SASL and TLS keys are consistent with each other."""
        credentials = (self.sasl_mechanism, self.username, self.password_env or self.password_file)
        key_password = self.key_password_env or self.key_password_file
        if self.security_protocol.startswith("SASL"):
            if not (self.uses_tokens or all(credentials)):
                raise ValueError(
                    "SASL needs `sasl_mechanism`, `username`, and `password_env` or `password_file`"
                )
        elif any(credentials):
            raise ValueError('a login needs `security_protocol = "SASL_SSL"` or "SASL_PLAINTEXT"')
        if (self.ca_file or self.certificate_file) and not self.uses_tls:
            raise ValueError('certificates need `security_protocol = "SSL"` or "SASL_SSL"')
        if (self.key_file or key_password) and not self.certificate_file:
            raise ValueError("a key needs its `certificate_file`")
        for secret in ("password", "key_password"):
            if getattr(self, f"{secret}_env") and getattr(self, f"{secret}_file"):
                raise ValueError(f"give only one of `{secret}_env` and `{secret}_file`")


def _flatten_options(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `table` with nested and dotted keys joined by underscores."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key.replace(".", "_")
        flat |= _flatten_options(value, f"{name}_") if isinstance(value, dict) else {name: value}
    return flat


def _check_option(key: str, value: Any) -> None:
    """Raise ValueError unless `key` is a tunable option and `value` is valid for it."""
    if key in FIXED_OPTIONS:
        raise ValueError(f"`client.{key}` cannot be changed: exact counts depend on it")
    if key not in TUNABLE_OPTIONS:
        close_matches = difflib.get_close_matches(key, TUNABLE_OPTIONS, n=1, cutoff=0.8)
        hint = (
            f"did you mean `{close_matches[0]}`?"
            if close_matches
            else f"these can: {', '.join(TUNABLE_OPTIONS)}"
        )
        raise ValueError(f"`client.{key}` cannot be set; {hint}")
    if type(value) is not TUNABLE_OPTIONS[key] or (type(value) is int and not 0 < value < 1 << 31):
        raise ValueError(f"`client.{key}` must be {_TYPE_DESCRIPTIONS[TUNABLE_OPTIONS[key]]}")
