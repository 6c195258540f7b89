"""The `[kafka.oauth]` section: an OAuth 2.0 client with the client credentials grant."""

import re
from urllib.parse import urlsplit

from msgspec import field

from monitor.config.base import Section

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class OAuthSettings(Section, frozen=True, kw_only=True):
    """Validated on construction. See docs/kafka.md for each key."""

    token_url: str
    client_id: str
    client_secret_env: str | None = None
    client_secret_file: str | None = None
    scope: str | None = None
    audience: str | None = None
    ca_file: str | None = None  # of the token endpoint; the system's trust store if unset
    extensions: dict[str, str] = field(default_factory=dict)  # sent to the broker with the token

    def __post_init__(self) -> None:
        if not _is_safe_url(self.token_url):
            raise ValueError(
                "`token_url` must be an https:// URL without a user or password; "
                "http:// is accepted on loopback only"
            )
        if bool(self.client_secret_env) == bool(self.client_secret_file):
            raise ValueError("set exactly one of `client_secret_env` and `client_secret_file`")
        for key, value in self.extensions.items():  # the grammar of RFC 7628, section 3.1
            if not (re.fullmatch("(?!auth$)[A-Za-z]+", key) and re.fullmatch("[ -~]+", value)):
                raise ValueError(
                    "`extensions` takes keys of letters, other than `auth`, and printable ASCII"
                )


def _is_safe_url(text: str) -> bool:
    """Return whether `text` is a URL that keeps the client secret private in transit."""
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    is_private = url.scheme == "https" or (url.scheme == "http" and url.hostname in _LOOPBACK_HOSTS)
    return is_private and bool(url.hostname) and "@" not in url.netloc
