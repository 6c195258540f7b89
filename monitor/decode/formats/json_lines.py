"""Parses the lines of a JSON Lines file into a `RawTable`."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from monitor.config.paths import FieldPath
from monitor.decode.formats.columns import locate_columns
from monitor.decode.formats.documents import list_leaf_paths
from monitor.decode.formats.json_records import JsonReader, parse_lenient_json
from monitor.decode.formats.raw_table import RawTable


class JsonLinesReader:
    """Extracts `paths` from JSON lines; `names` lists the leaf paths in `sample_lines`.

    Top-level keys are resolved against `sample_lines`, with the normalization of CSV headers.
    """

    def __init__(self, sample_lines: Sequence[bytes], paths: Collection[FieldPath]) -> None:
        documents = []
        for line in sample_lines:
            with suppress(ValueError):
                documents.append(parse_lenient_json(line))
        self.field_names = list(
            dict.fromkeys(name for document in documents for name in list_leaf_paths(document))
        )
        keys = list(dict.fromkeys(key for document in documents for key in document))
        self._resolved_paths = {path: path for path in paths if not path.root} | {
            path: path._replace(root="", steps=(keys[index], *remaining_steps))
            for path, (index, remaining_steps) in locate_columns(paths, keys).items()
        }
        self._reader = JsonReader(set(self._resolved_paths.values()))

    def read(self, lines: Sequence[bytes]) -> RawTable:
        """Return one row per line. Undecodable lines are listed in `Table.broken`."""
        return self._restore_configured_paths(self._reader.read(lines))

    def read_text(self, text: bytes) -> RawTable:
        """Return one row per non-blank line of `text`, which must end with a newline."""
        table = self._reader.read_lines(text)
        return (
            self._restore_configured_paths(table)
            if table
            else self.read(split_nonblank_lines(text))
        )

    def _restore_configured_paths(self, table: RawTable) -> RawTable:
        """Return `table` with its columns keyed by the configured paths, not the resolved ones."""
        columns = {
            path: table.columns[resolved_path]
            for path, resolved_path in self._resolved_paths.items()
        }
        return RawTable(table.height, columns, table.decode_errors)


def split_nonblank_lines(text: bytes) -> list[bytes]:
    """Split `text` at newlines and drop the blank lines."""
    return list(filter(bytes.strip, text.split(b"\n")))
