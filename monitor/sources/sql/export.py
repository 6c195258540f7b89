"""Reads a SQL input once: as a sample for `check`, or as a file for `replay`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.config import Config, Model
from monitor.domain.records import MessageBatch
from monitor.sources.files.inputs import FileInput, open_inputs
from monitor.sources.sql.pages import is_valid_cursor
from monitor.sources.sql.readers import build_message_batch
from monitor.sources.sql.table import SqlTable
from monitor.util.errors import MonitorError

PREFIX = "sql:"


def sample_table(config: Config, topic: str, row_count: int) -> list[MessageBatch]:
    """Return the newest `row_count` rows, and one more if the table has more."""
    with closing(SqlTable(topic, config.sql[topic])) as table:
        page = table.fetch_newest_rows(row_count + 1)
    if page.rows and not any(map(is_valid_cursor, page.get_cursors()[:100])):
        raise MonitorError(f"`cursor` {page.cursor_name!r} must be an integer or a timestamp")
    return [build_message_batch(topic, 0, page.encode_rows())] if page.rows else []


@contextmanager
def open_files_and_tables(
    config: Config,
    model: Model,
    prediction_patterns: Sequence[str],
    label_patterns: Sequence[str],
    feed_name: str | None,
    now_seconds: int,
) -> Iterator[list[FileInput]]:
    """Yield the result of `open_inputs`, where a pattern may also be `sql:TOPIC`.

    Such a table is exported to a file that is deleted on exit.
    """
    feed_names = [feed.name for feed in model.feeds]
    with TemporaryDirectory() as directory:
        input_names: dict[str, str] = {}  # by file path

        def resolve_pattern(pattern: str) -> str:
            if not pattern.startswith(PREFIX):
                return pattern
            path = Path(directory, f"{len(input_names)}.jsonl")
            _export_table(config, pattern.removeprefix(PREFIX), path)
            input_names[str(path)] = pattern
            return str(path)

        def resolve_label_pattern(pattern: str) -> str:
            name, _, unprefixed_pattern = pattern.partition("=")
            if unprefixed_pattern and name in feed_names:
                return f"{name}={resolve_pattern(unprefixed_pattern)}"
            readers = [feed.name for feed in model.feeds if PREFIX + feed.topic == pattern]
            prefix = f"{readers[0]}=" if len(readers) == 1 and not feed_name else ""
            return prefix + resolve_pattern(pattern)

        predictions = list(map(resolve_pattern, prediction_patterns))
        labels = list(map(resolve_label_pattern, label_patterns))
        all_models = config.models.values()
        inputs = open_inputs(model, predictions, labels, feed_name, now_seconds, all_models)
        for file_input in inputs:
            file_input.name = input_names.get(file_input.name, file_input.name)
        yield inputs


def _export_table(config: Config, topic: str, path: Path) -> None:
    """Write every row of `[sql.TOPIC]` to `path`, as JSON Lines in cursor order."""
    if topic not in config.sql:
        raise MonitorError(f"{PREFIX}{topic}: the config has no [sql.{topic}]")
    with closing(SqlTable(topic, config.sql[topic])) as table, path.open("wb") as file:
        for page in table.iter_pages():
            file.write(b"\n".join([*page.encode_rows(), b""]))
