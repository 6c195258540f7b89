"""The file implementation of `Source`: follows JSON Lines files as they grow."""

import logging
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress
from pathlib import Path

from monitor.domain.records import MessageBatch, Partition, Position, PositionAdvance
from monitor.sources.cursor import PartitionOffsets
from monitor.sources.files.line_log import LineLog
from monitor.sources.seekable import SeekableSource
from monitor.util.errors import UnavailableError

SUFFIXES = (".jsonl", ".ndjson", ".json")
MAX_PARTITION_NUMBER = 2**31 - 1  # the range of its SQL column

log = logging.getLogger(__name__)


class DirectorySource(SeekableSource):
    """Reads each topic from the subdirectory of `directory` that has its name.

    A file is a partition, numbered by the digits in its name, and a line is a message without key,
    headers or timestamp. A file whose first line changes is handled like a recreated topic.
    """

    def __init__(self, directory: Path, topics: Iterable[str], **_options: bool) -> None:
        self._directory, self._topics = directory, sorted(set(topics))
        self._logs: dict[Partition, LineLog] = {}
        # Deleted files remain as empty offset ranges until their unread lines are stored as lost.
        self._deleted: dict[Partition, PartitionOffsets] = {}
        self._ignored_paths: set[Path] = set()
        self._has_backlog = True

    def fetch_offsets(self) -> dict[Partition, PartitionOffsets]:
        """List and scan the files, and return the line range of each that is not empty."""
        with _translate_errors():
            paths = {p: path for topic in self._topics for p, path in self._list_files(topic)}
            for partition in self._logs.keys() - paths.keys():
                line_log = self._logs.pop(partition)
                if end := line_log.line_count:
                    self._deleted[partition] = PartitionOffsets(line_log.fingerprint, end, end)
            for partition, path in paths.items():
                if partition not in self._logs or self._logs[partition].path != path:
                    self._logs[partition] = LineLog(path)
                self._logs[partition].scan_lines()
        return self._deleted | {
            partition: PartitionOffsets(line_log.fingerprint, 0, line_log.line_count)
            for partition, line_log in self._logs.items()
            if line_log.line_count
        }

    def read_messages(
        self, partition: Partition, start: int, stop: int
    ) -> tuple[MessageBatch, int]:
        line_log = self._logs[partition]
        with _translate_errors():
            lines = line_log.read_lines(start, stop)
        end = start + len(lines)
        self._has_backlog |= end < line_log.line_count
        offsets = list(compress(range(start, end), lines))  # blank lines are skipped
        return MessageBatch(partition, offsets, [*filter(None, lines)], [-1] * len(offsets)), end

    def poll(
        self,
        starts: Mapping[Partition, Position | None],
        max_records: int,
        timeout_seconds: float,
        stops: Mapping[Partition, Position] | None = None,
    ) -> tuple[list[MessageBatch], list[PositionAdvance]]:
        """See `Source`. If the previous poll read everything, this one first waits its timeout."""
        if not self._has_backlog and stops is None:
            time.sleep(timeout_seconds)
        self._has_backlog = False
        self._deleted = {
            partition: offsets
            for partition, offsets in self._deleted.items()
            if (start := starts.get(partition)) and start.offset < offsets.end
        }
        return super().poll(starts, max_records, timeout_seconds, stops)

    def _list_files(self, topic: str) -> Iterable[tuple[Partition, Path]]:
        """Return the topic's files with their partitions, and warn once of each other entry.

        Raise UnavailableError if the directory is missing or a name gives no unique number.
        """
        directory = self._directory / topic
        if not directory.is_dir():
            raise UnavailableError(
                f"there is no topic named {topic!r}: create the directory {directory}"
            )
        paths: dict[Partition, Path] = {}
        for path in sorted(directory.iterdir()):
            if path.name.startswith((".", "_")) or path in self._ignored_paths:
                continue
            if path.suffix.lower() not in SUFFIXES or not path.is_file():
                log.warning("ignoring %s: it is not a %s file", path, " or ".join(SUFFIXES))
                self._ignored_paths.add(path)
                continue
            partition = Partition(topic, int(re.sub(r"[^0-9]", "", path.name) or 0))
            if partition in paths or partition.number > MAX_PARTITION_NUMBER:
                raise UnavailableError(
                    f"{path}: the digits in a file's name must form a number below 2^31 that no "
                    "other file of the topic has, as in 2026-03-02.jsonl or 2026-03-02T10.jsonl"
                )
            paths[partition] = path
        return paths.items()


def sample_directory(directory: Path, topic: str, message_count: int) -> list[MessageBatch]:
    """Return up to `message_count` of the last lines of the topic's highest-numbered files."""
    source, messages = DirectorySource(directory, [topic]), []
    for partition, offsets in sorted(source.fetch_offsets().items(), reverse=True):
        start = max(offsets.end - message_count, 0)
        while start < offsets.end:
            message_batch, start = source.read_messages(partition, start, offsets.end)
            if message_batch.values:
                messages.append(message_batch)
                message_count -= len(message_batch.values)
    return messages


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"cannot read `source_directory`: {error}") from None
