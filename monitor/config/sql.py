"""The settings of a table or query that is read as a topic: `[sql.TOPIC]`."""

from monitor.config.base import Duration, Section
from monitor.config.secret import read_secret
from monitor.util.times import MINUTE


class SqlInputSettings(Section, frozen=True, kw_only=True):
    """One SQL input. Durations are in seconds."""

    cursor: str  # an integer or timestamp column
    table: str | None = None  # NAME or SCHEMA.NAME
    query: str | None = None
    url: str | None = None
    url_env: str | None = None
    url_file: str | None = None
    poll_interval: Duration = Duration(5)
    rescan_interval: Duration = Duration(10 * MINUTE)

    def __post_init__(self) -> None:
        if bool(self.table) == bool(self.query):
            raise ValueError("set exactly one of `table` and `query`")
        if sum(map(bool, (self.url, self.url_env, self.url_file))) != 1:
            raise ValueError("set exactly one of `url`, `url_env` and `url_file`")
        if not 0 < self.poll_interval <= self.rescan_interval:
            raise ValueError("`poll_interval` must be above 0, and at most `rescan_interval`")

    def __repr__(self) -> str:
        """Omit `url`, which may contain a password."""
        return f"SqlInputSettings(table={self.table!r}, cursor={self.cursor!r})"

    def read_url(self) -> str:
        """Return the SQLAlchemy URL. Raises MonitorError if its variable or file is missing."""
        return self.url or read_secret("url", self.url_env, self.url_file)
