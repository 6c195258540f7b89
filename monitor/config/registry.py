"""A Confluent-compatible schema registry: `[registry]`."""

import re

from monitor.config.base import Section


class RegistrySettings(Section, frozen=True, kw_only=True):
    url: str
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # defaults to the system's CA certificates
    id_in_header: bool = False  # producers send the schema id in a header, not as a prefix

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise ValueError(
                "`url` must not contain credentials: set `username` and `password_env`"
            )
        if not re.fullmatch(
            r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[\w./~%-]*)?", self.url, re.ASCII
        ):
            raise ValueError('`url` must be like "https://registry.example.com:8081"')
        if bool(self.password_env) + bool(self.password_file) != bool(self.username):
            raise ValueError(
                "authentication needs `username`, and one of `password_env` and `password_file`"
            )
