"""The format-independent rules that convert raw columns into predictions or labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
import polars as pl

from monitor.config import Model
from monitor.config.inputs import LabelFeed, PredictionInput, Value
from monitor.config.paths import Field, FieldPath, parse_field
from monitor.decode.formats.raw_table import Mask, RawTable
from monitor.decode.mapping.converter import ClassCodes, ColumnConverter, MappingResult, is_null
from monitor.decode.mapping.items import expand_records
from monitor.decode.values.scalars import normalize_value
from monitor.decode.values.timestamps import check_time_settings
from monitor.domain.records import Batch, Reject
from monitor.util.errors import MonitorError

_SKIPPED = -2
_BOOLEAN_SPELLINGS = (("0", "false", "f", "no", "n"), ("1", "true", "t", "yes", "y"))


class InputMapping(ABC):
    """Selects, validates and converts the records of one input of one model.

    `all_models` are the config's models, which determine whether records are routed by `model`.
    """

    role: str
    section: str  # the dotted name of its config table
    fields: dict[str, Field]  # every field that it reads, by config key
    required: list[tuple[str, ...]]  # a record needs at least one key of each group

    def __init__(
        self, model: Model, settings: PredictionInput | LabelFeed, all_models: Iterable[Model]
    ) -> None:
        self.model, self.settings = model, settings
        # What the input's values name: the names, their noun in messages and their config key.
        self._code_names, self._code_kind = model.class_names, ("a class", "classes")
        self._empty_batch = Batch.empty(model)
        if settings.time_format or settings.timezone != "UTC":
            check_time_settings(settings.time_format, settings.timezone)
        # Models with identical input settings would count each other's records.
        self._sibling_model_names = frozenset(
            normalize_value(other.name)
            for other in all_models
            if other.name != model.name and settings in (other.predictions, *other.feeds)
        )
        id_fields = settings.get_id_fields()
        self._id_fields = tuple(id_fields.values())
        self.fields = id_fields | {"ts": "ts"}
        if self._sibling_model_names and settings.model is None:
            self.fields["model"] = "model"
        self.fields |= settings.get_mapped_fields()
        filter_keys = tuple(self.filter_fields)
        self.required = [(key,) for key in id_fields]
        if isinstance(settings.where, dict):
            self.required += [(key,) for key in filter_keys]
        elif filter_keys:
            self.required.append(filter_keys)
        self.required += [("model",)] if settings.model else []

    @property
    def config_location(self) -> str:
        """The input's config table, formatted for messages."""
        if self.role == "predictions" or len(self.model.feeds) == 1:
            return f"[{self.section}]"
        return f"the feed `{self.role}` of [[{self.section}]]"

    @property
    def filter_fields(self) -> dict[str, Field]:
        """The fields that `where` tests, by config key."""
        return {key: field for key, field in self.fields.items() if key.startswith("where.")}

    @cached_property
    def item_count_paths(self) -> list[FieldPath] | None:
        """The paths whose list length is a record's item count; None if it is always one item."""
        return [path for path in collect_paths([self]) if path.has_wildcard] or None

    def copy_without_filter(self) -> Self:
        """Return a copy without `where`, for records that were already filtered."""
        unfiltered, filter_keys = copy(self), self.filter_fields
        unfiltered.settings = msgspec.structs.replace(self.settings, where=())
        unfiltered.fields = {
            key: field for key, field in self.fields.items() if key not in filter_keys
        }
        unfiltered.required = [keys for keys in self.required if keys[0] not in filter_keys]
        return unfiltered

    @property
    def numeric_fields(self) -> list[Field]:
        """The fields that are parsed as numbers."""
        keys = ("score", "amount", "weight")
        return [field for key, field in self.fields.items() if key.startswith(keys)]

    @property
    def fingerprint_settings(self) -> list[object]:
        """The settings that affect decoded values; part of a file's stored fingerprint."""
        settings = msgspec.to_builtins(self.settings)
        defaults = msgspec.to_builtins(type(self.settings)())
        non_default = {key: value for key, value in settings.items() if value != defaults[key]}
        return [
            self.role,
            non_default | {"topic": None, "precedence": None},
            self.model.class_names,
        ]

    def map_table(
        self, table: RawTable, now_seconds: int, row_mask: Mask | None = None
    ) -> MappingResult:
        """Convert the rows of `table` that belong to this input, and collect their errors.

        `now_seconds` is the epoch time that bounds future timestamps. Rows outside `row_mask` are
        skipped. Under `[*]`, that mask has one row per item, like the result's `kept_mask`.
        """
        items = None
        if self.item_count_paths is not None:
            items = expand_records(table, collect_paths([self]), self.item_count_paths)
        reading = ColumnConverter(items.table if items else table, self.settings)
        if row_mask is not None:
            reading.skip_rows(~row_mask)
        self._select_rows(reading)
        if items is None:
            return self._convert_rows(reading, now_seconds)
        reading.reject_rows(items.length_errors)
        reading.skip_rows(items.is_empty)
        frame, kept_mask, item_errors, _ = self._convert_rows(reading, now_seconds)
        return MappingResult(frame, kept_mask, items.group_errors(item_errors), items.record_rows)

    def _convert_rows(self, reading: ColumnConverter, now_seconds: int) -> MappingResult:
        """Convert the rows that `reading` still keeps."""
        if not reading.kept_mask.any():
            return reading.build_result({})._replace(frame=self.get_frame(self._empty_batch))
        return reading.build_result(self._convert_columns(reading, now_seconds))

    @abstractmethod
    def build_batch(self, frame: pl.DataFrame, rejects: list[Reject]) -> Batch:
        """Wrap `frame` as the predictions or labels of a `Batch`."""

    @abstractmethod
    def get_frame(self, batch: Batch) -> pl.DataFrame:
        """Return the frame of `batch` that this mapping produces: predictions or labels."""

    @abstractmethod
    def _convert_columns(self, reading: ColumnConverter, now_seconds: int) -> dict[str, pl.Series]:
        """Return the typed output columns, and reject invalid rows through `reading`."""

    def _select_rows(self, reading: ColumnConverter) -> None:
        """Skip the rows that belong to other inputs, then reject the undecodable ones."""
        errors = reading.table.decode_errors
        is_undecodable = np.zeros(reading.table.height, bool)
        is_undecodable[list(errors)] = True
        # An undecodable record is rejected by every input that its key or headers do not exclude.
        if self.settings.where:
            reading.skip_rows(~reading.evaluate_condition(self.settings.where, is_undecodable))
        if self.settings.skip_where:
            reading.skip_rows(
                reading.evaluate_condition(self.settings.skip_where) & ~is_undecodable
            )
        if "model" in self.fields:
            self._route_by_model(reading, self.fields["model"], is_undecodable)
        if self.settings.tombstones == "skip":
            reading.skip_rows(reading.table.get_tombstone_mask())
        if self.settings.tombstones != "reject":
            tombstones = reading.table.tombstone_rows
            errors = {row: reason for row, reason in errors.items() if row not in tombstones}
        reading.reject_rows(errors)

    def _route_by_model(
        self, reading: ColumnConverter, model_field: Field, is_undecodable: Mask
    ) -> None:
        """Skip the rows whose `model_field` names another model.

        If `model` is configured, rows without the field are rejected. Otherwise they are kept, and
        rows that name no sibling model are rejected.
        """
        has_model = ~reading.mask_missing(model_field)
        is_other_model = has_model & ~reading.mask_members(
            model_field, frozenset([normalize_value(self.model.name)])
        )
        if self.settings.model:
            reading.skip_rows(is_other_model)
            reading.reject_masked_rows(~has_model & ~is_undecodable, model_field, str)
        else:
            reading.skip_rows(reading.mask_members(model_field, self._sibling_model_names))
            reading.reject_masked_rows(
                is_other_model,
                model_field,
                lambda _: "is not a configured model; set `model` to a field or false",
            )

    def _get_class_index(self, value: Value, key: str) -> int:
        """Return the index of class `value`, or raise MonitorError naming the setting `key`."""
        spellings = [normalize_value(name) for name in self._code_names]
        if normalize_value(value) not in spellings:
            noun, names = self._code_kind[0], ", ".join(self._code_names)
            raise MonitorError(f"`{self.section}.{key}`: {value!r} is not {noun} ({names})")
        return spellings.index(normalize_value(value))

    def _build_class_codes(self) -> ClassCodes:
        """Return the class index, or `_SKIPPED`, for each accepted spelling of a class."""
        codes = ClassCodes(
            {normalize_value(name): index for index, name in enumerate(self._code_names)}
        )
        for false_spelling, true_spelling in zip(*_BOOLEAN_SPELLINGS, strict=True):
            if codes.keys() == {false_spelling, true_spelling}:
                codes |= dict.fromkeys(
                    _BOOLEAN_SPELLINGS[0], codes[false_spelling]
                ) | dict.fromkeys(_BOOLEAN_SPELLINGS[1], codes[true_spelling])
        for input_value, value in self.settings.values.items():
            codes[normalize_value(input_value)] = self._get_class_index(value, "values")
        codes |= {normalize_value(input_value): _SKIPPED for input_value in self.settings.skip}
        return codes

    def _skip_configured_values(
        self, reading: ColumnConverter, field: Field, codes: pl.Series
    ) -> None:
        """Skip the rows whose value of `field` is listed in the `skip` setting."""
        if self.settings.skip:
            reading.skip_rows((codes == _SKIPPED).fill_null(False).to_numpy())
        if "" in self.settings.skip:
            reading.skip_rows(is_null(codes) & reading.mask_blank(field))

    def _describe_invalid_class(self, text: str) -> str:
        noun, key = self._code_kind
        return f"is not {noun} ({', '.join(self._code_names)}); set `{key}`, `values` or `skip`"


def collect_paths(mappings: Iterable[InputMapping]) -> list[FieldPath]:
    """Return the distinct paths that `mappings` read, in order of first use."""
    fields = [field for mapping in mappings for field in mapping.fields.values()]
    return list(dict.fromkeys(path for field in fields for path in parse_field(field)))
