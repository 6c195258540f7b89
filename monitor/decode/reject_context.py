"""The metadata stored with a reject's payload, so that it can be decoded again."""

import msgspec

MAX_ENVELOPE_BYTES = 4_096  # of a key and headers together


class RejectContext(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored as JSON in the rejects table: the field names are part of the database format."""

    size: int | None  # of the payload, which the store may truncate; None for a tombstone
    timestamp: int = -1
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    columns: tuple[str, ...] = ()  # of a CSV file
    separator: str = ""
    decimal: str | None = None
    beside: str = ""  # the feed whose labels are in the same file as the predictions
    unfiltered: bool = False  # its file was read without the feed's `where`
    partition_values: dict[str, str | None] = {}  # columns from its file's path

    def to_json(self) -> str:
        """Serialize to JSON, omitting defaults."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "RejectContext | None":
        """Deserialize the result of `text`; return None if it is invalid."""
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None
