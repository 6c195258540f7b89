"""Base types for the tables of the config file."""

import msgspec


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """One TOML table. `__post_init__` raises ValueError for a bad value, naming its key."""


class Duration(int):
    """Seconds, written in the file as text such as "90d"."""
