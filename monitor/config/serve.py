"""The HTTP endpoints and the webhooks: `[serve]`."""

import re
from functools import cached_property
from typing import Literal

from monitor.config.base import Section
from monitor.util.times import DAY, parse_duration

MAX_SPANS = 6
MAX_SPAN = 90 * DAY
MAX_WEBHOOKS = 10

_HOST_PATTERN = r"(?:\[([\w:.%]+)\]|([\w.-]+))"  # groups: an IPv6 address; a name or IPv4 address
_URL_PATTERN = rf"https?://{_HOST_PATTERN}(?::\d{{1,5}})?(?:/[\w./~%-]*)?"


class WebhookSettings(Section, frozen=True, kw_only=True):
    """One `[[serve.webhooks]]` table. The URL is a secret, so the config holds its location."""

    url_env: str | None = None
    url_file: str | None = None
    format: Literal["json", "slack"] = "json"
    min_severity: Literal["info", "warning", "critical"] = "info"

    def __post_init__(self) -> None:
        if bool(self.url_env) == bool(self.url_file):
            raise ValueError("set exactly one of `url_env` and `url_file`")
        if "://" in self.name:
            raise ValueError("`url_env` and `url_file` take the location of the URL, not the URL")

    @property
    def name(self) -> str:
        """The identifier in logs and metrics: the value of `url_env` or `url_file`."""
        return self.url_env or self.url_file or ""


class ServeSettings(Section, frozen=True, kw_only=True):
    """The `[serve]` table."""

    listen: str = "127.0.0.1:9464"
    allowed_hosts: tuple[str, ...] = ()  # Host header values to accept besides loopback hosts
    public_url: str | None = None  # of the console, for the links in webhook messages
    spans: tuple[str, ...] = ("1h", "24h", "7d", "28d")
    webhooks: tuple[WebhookSettings, ...] = ()

    def __post_init__(self) -> None:
        parse_address(self.listen)
        if not all(map(parse_host, self.allowed_hosts)):
            raise ValueError('`allowed_hosts` takes host names, such as "monitor.example.com"')
        if self.public_url is not None and not re.fullmatch(
            _URL_PATTERN, self.public_url, re.ASCII
        ):
            raise ValueError('`public_url` takes an address such as "https://monitor.example.com"')
        if not 1 <= len(self.span_seconds) == len(self.spans) <= MAX_SPANS:
            raise ValueError(f"`spans` takes 1 to {MAX_SPANS} different durations")
        if not all(0 < span <= MAX_SPAN for span in self.span_seconds.values()):
            raise ValueError(f"each of `spans` must be above 0 and {MAX_SPAN // DAY}d at most")
        if (
            not len({webhook.name for webhook in self.webhooks})
            == len(self.webhooks)
            <= MAX_WEBHOOKS
        ):
            raise ValueError(f"`webhooks` takes up to {MAX_WEBHOOKS} different webhooks")

    @cached_property
    def span_seconds(self) -> dict[str, int]:
        """The length of each span in seconds, keyed by its text in the config."""
        return {span: parse_duration(span) for span in self.spans}

    @property
    def longest_span_seconds(self) -> int:
        """The length of the longest span, in seconds."""
        return max(self.span_seconds.values())


def parse_address(text: str) -> tuple[str, int]:
    """Return the host and port of `HOST:PORT`, or raise ValueError. Port 0 means any free port."""
    match = re.fullmatch(_HOST_PATTERN + r":(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65_535:
        raise ValueError(f'`listen` must be HOST:PORT, such as "127.0.0.1:9464", not {text!r}')
    return match[1] or match[2], int(match[3])


def parse_host(text: str) -> str | None:
    """Return the lower-case host of `HOST` or `HOST:PORT`, or None if `text` is neither."""
    match = re.fullmatch(_HOST_PATTERN + r"(?::\d{1,5})?", text, re.ASCII)
    return (match[1] or match[2]).lower().removesuffix(".") if match else None
