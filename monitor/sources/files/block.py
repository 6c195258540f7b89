"""The unit that the reader of each file format yields."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from monitor.config.paths import Field, FieldPath, parse_field
from monitor.decode.formats.columns import add_constant_columns
from monitor.decode.formats.raw_table import RawTable
from monitor.decode.reject_context import RejectContext

BLOCK_ROWS = 131_072


class FileBlock(NamedTuple):
    """Consecutive records of a file, as raw columns."""

    table: RawTable
    records: Callable[[Sequence[int]], list[tuple[int, bytes]]]  # rows -> (line number, bytes)
    position: int  # bytes of the file read so far
    field_names: Sequence[str]  # the file's field names
    header: Collection[FieldPath] | None = None  # the paths in its header, if it has one
    context: RejectContext = RejectContext(None)

    def has_field(self, field: Field) -> bool:
        """Return whether `field` is in the header or, without one, has a value in this block."""
        if self.header is None:
            return self.table.has_field(field)
        return any(path in self.header for path in parse_field(field))

    def add_partition_columns(
        self, paths: Collection[FieldPath], values: dict[str, str | None]
    ) -> Self:
        """Return the block with the partition `values` in the `paths` that name them."""
        if not values:
            return self
        added_paths = add_constant_columns(self.table, paths, values)
        return self._replace(
            field_names=[*self.field_names, *(n for n in values if n not in self.field_names)],
            header=None if self.header is None else {*self.header, *added_paths},
            context=replace(self.context, partition_values=values),
        )
