"""An append-only JSON Lines file as a log whose offsets are line indexes."""

import codecs
import os
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

READ_BYTES = 1 << 20
MAX_MEAN_LINE_BYTES = 512  # longer lines shorten a read, which bounds a poll's memory
_FINGERPRINT_BYTES = 1 << 16


class LineLog:
    """Counts and reads the lines of one growing file. Methods may raise OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fingerprint = ""  # hash of the first line; it changes if the file is replaced
        self.line_count = 0
        self._inode = self._size = self._modified_ns = -1
        # Each is (line index, byte offset of that line's start).
        self._scan_position = self._read_position = (0, 0)

    def scan_lines(self) -> None:
        """Update `fingerprint` and `line_count`, reading only what has been appended.

        A last line without a newline counts once it is a complete JSON object.
        """
        status = self.path.stat()
        if (status.st_size, status.st_mtime_ns) == (self._size, self._modified_ns):
            return
        with self.path.open("rb") as file:
            status, fingerprint = os.fstat(file.fileno()), _hash_first_line(file)
            is_same_file = (status.st_ino, fingerprint) == (self._inode, self.fingerprint)
            if not is_same_file or status.st_size < self._size:
                self._scan_position = self._read_position = (0, 0)
            line_count, line_start = self._scan_position
            file.seek(line_start)
            while chunk := file.read(min(READ_BYTES, status.st_size - file.tell())):
                if newline_count := chunk.count(b"\n"):
                    line_count += newline_count
                    line_start = file.tell() - len(chunk) + chunk.rindex(b"\n") + 1
            file.seek(line_start)
            has_last_line = _is_json_object(file.read(min(READ_BYTES, status.st_size - line_start)))
        self._scan_position = line_count, line_start
        self._inode, self._size = status.st_ino, status.st_size
        self._modified_ns = status.st_mtime_ns
        self.fingerprint, self.line_count = fingerprint, line_count + has_last_line

    def read_lines(self, start: int, stop: int) -> list[bytes]:
        """Return lines from index `start`, stripped: at least one, and none from `stop`.

        Raise OSError if the file was replaced or truncated since the scan.
        """
        index, byte_offset = self._read_position if self._read_position[0] <= start else (0, 0)
        with self.path.open("rb") as file:
            is_same_file = _hash_first_line(file) == self.fingerprint
            file.seek(byte_offset)
            while index < start and (skipped := file.readlines(READ_BYTES)[: start - index]):
                index, byte_offset = index + len(skipped), byte_offset + sum(map(len, skipped))
                file.seek(byte_offset)
            lines = file.readlines((stop - start) * MAX_MEAN_LINE_BYTES)[: stop - start]
        if not (is_same_file and lines):
            raise OSError(f"{self.path} was replaced or truncated while it was read")
        # The last line is read again next time, because it may still lack its newline.
        self._read_position = start + len(lines) - 1, byte_offset + sum(map(len, lines[:-1]))
        lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        return list(map(bytes.strip, lines))


def _hash_first_line(file: BinaryIO) -> str:
    return xxhash.xxh3_64_hexdigest(file.readline(_FINGERPRINT_BYTES).rstrip())


def _is_json_object(data: bytes) -> bool:
    try:
        msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return True
