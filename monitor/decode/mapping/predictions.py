"""Converts raw columns into one model's predictions."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from monitor.config import Model
from monitor.config.paths import Field, parse_field
from monitor.decode.formats.columns import normalize_column_name
from monitor.decode.limits import MAX_AMOUNT, MAX_WEIGHT
from monitor.decode.mapping.base import InputMapping, collect_paths
from monitor.decode.mapping.converter import ColumnConverter, is_null, quote_field
from monitor.domain.records import Batch, Reject
from monitor.util.errors import MonitorError


class PredictionMapping(InputMapping):
    """The mapping of a model's predictions. Raises MonitorError for conflicting settings."""

    role = "predictions"

    def __init__(self, model: Model, all_models: Iterable[Model] = ()) -> None:
        super().__init__(model, model.predictions, all_models)
        self.section = f"models.{model.name}.predictions"
        self._action_names = pl.Series(list(model.actions), dtype=pl.String)
        if model.actions:
            self._code_names, self._code_kind = tuple(model.actions), ("an action", "actions")
        self._class_codes = self._build_class_codes()
        if unknown_segments := model.predictions.segments.keys() - set(model.segments):
            raise MonitorError(
                f"`{self.section}.segments`: {min(unknown_segments)!r} is not in `segments`"
            )
        self._class_score_fields = self._resolve_score_fields()
        self.fields.pop("scores", None)
        defaults: dict[str, Field] = {
            f"scores.{name}": field for name, field in self._class_score_fields.items()
        }
        optional_keys = ["version", "amount", "weight"]
        if not model.actions and not self._has_score_named_prediction():
            optional_keys.insert(0, "prediction")
        defaults |= {
            name: name
            for name in (optional_keys if self._class_score_fields else ("score", *optional_keys))
        }
        defaults |= {f"segments.{name}": name for name in model.segments}
        self.fields |= {key: name for key, name in defaults.items() if key not in self.fields}
        try:
            collect_paths([self])
        except ValueError as error:
            raise MonitorError(f"`models.{model.name}.segments`: {error}") from None
        score_keys = [f"scores.{name}" for name in self._class_score_fields] or [
            "score"
        ] * model.is_binary
        decision_keys = score_keys[:1] + ["prediction"] * ("prediction" in self.fields)
        if model.actions:
            decision_keys = score_keys[: bool(model.ladder)] + ["action"] * (
                "action" in self.fields
            )
        self.required += [("ts",), tuple(decision_keys)]

    def _has_score_named_prediction(self) -> bool:
        """Return whether a usable score is read from `prediction`, which is then not the class."""
        fields = [*self._class_score_fields.values()]
        if self.model.is_binary and self.model.predictions.score:
            fields.append(self.model.predictions.score)
        return any(
            not path.root and normalize_column_name(str(path.steps[0])) == "prediction"
            for field in fields
            for path in parse_field(field)
        )

    def _describe_invalid_class(self, text: str) -> str:
        description = super()._describe_invalid_class(text)
        if self.model.is_binary and not self.model.actions and re.fullmatch(r"0?[.,]\d+", text):
            return f"{description}, or map a probability with `score` in place of `prediction`"
        return description

    def _resolve_score_fields(self) -> dict[str, Field]:
        """Return each class's score field, in class order; empty if `scores` is not configured."""
        scores, class_names = self.model.predictions.scores, self.model.class_names
        if isinstance(scores, str):
            return {name: f"{scores}[{index}]" for index, name in enumerate(class_names)}
        if scores and scores.keys() != set(class_names):
            raise MonitorError(
                f"`{self.section}.scores` needs a field for each of {', '.join(class_names)}"
            )
        return {name: scores[name] for name in class_names} if scores else {}

    @property
    def fingerprint_settings(self) -> list[object]:
        model = self.model
        decision = [model.positive_index, model.threshold, model.thresholds]
        settings = [*super().fingerprint_settings, *decision, model.segments]
        # Appended only if set, so that the stored fingerprints of other configs stay valid.
        if model.actions:
            settings.append(
                {
                    name: [action.predicted, action.threshold, action.thresholds]
                    for name, action in sorted(model.actions.items())
                }
            )
        return settings

    @property
    def numeric_fields(self) -> list[Field]:
        segment_fields = [self.fields[f"segments.{name}"] for name in self.model.numeric_segments]
        return super().numeric_fields + segment_fields

    def build_batch(self, frame: pl.DataFrame, rejects: list[Reject]) -> Batch:
        return Batch(frame, self._empty_batch.labels, rejects)

    def get_frame(self, batch: Batch) -> pl.DataFrame:
        return batch.predictions

    def _convert_columns(self, reading: ColumnConverter, now_seconds: int) -> dict[str, pl.Series]:
        """Return the prediction columns, with one `segment_N` column per segment field."""
        fields = self.fields
        # The logged decision: an index into `actions` if the model has them, else into `classes`.
        decision_field = fields.get("action") or fields.get("prediction")
        if decision_field:
            logged_codes = reading.read_class_codes(decision_field, self._class_codes)
            self._skip_configured_values(reading, decision_field, logged_codes)
        else:
            logged_codes = reading.build_constant_column(None, pl.Int8)
        ids = reading.read_ids(self._id_fields)
        times = reading.read_times(fields["ts"], now_seconds, required=True)
        versions = reading.read_names(fields["version"])
        class_scores = [
            self._read_scores(reading, name)
            for name in self._class_score_fields.values() or [fields["score"]]
        ]
        if decision_field:
            reading.validate_optional_values(
                logged_codes, decision_field, self._describe_invalid_class
            )
        positive_scores = class_scores[self.model.positive_index if self._class_score_fields else 0]
        codes = self._compute_decisions(
            reading, logged_codes, positive_scores, class_scores, versions
        )
        columns = {
            "id": ids,
            "ts": times,
            "version": versions,
            "predicted": codes,
            "score": positive_scores,
            "weight": self._read_weights(reading),
            "amount": self._read_amounts(reading),
        }
        if self.model.actions:
            codes = codes.clip(lower_bound=0)  # skipped rows have a negative code
            action_strata = self.model.strata[len(self.model.classes) :]
            classes = pl.Series([stratum.predicted for stratum in action_strata], dtype=pl.Int8)
            columns["predicted"] = classes.gather(codes)
            columns["action"] = self._action_names.gather(codes)
        return columns | {
            f"segment_{index}": self._read_segment(reading, name)
            for index, name in enumerate(self.model.segments)
        }

    def _read_segment(self, reading: ColumnConverter, name: str) -> pl.Series:
        """Return segment `name` as text, or if it is numeric as Float64 (null unless finite)."""
        field = self.fields[f"segments.{name}"]
        if name not in self.model.numeric_segments:
            return reading.read_names(field, is_composed=True)
        numbers = reading.read_numbers(field).to_numpy()
        return pl.Series(np.where(np.isfinite(numbers), numbers, np.nan), nan_to_null=True)

    def _read_scores(self, reading: ColumnConverter, field: Field) -> pl.Series:
        """Return `field` as Float64, rejecting the rows where it is present but not finite."""
        scores = reading.read_numbers(field)
        if reading.table.has_field(field):
            is_non_finite = ~np.isfinite(scores.to_numpy()) & ~is_null(scores)
            reading.reject_masked_rows(is_non_finite, field, lambda _: "is not a finite number")
        return scores

    def _compute_decisions(
        self,
        reading: ColumnConverter,
        logged_codes: pl.Series,
        positive_scores: pl.Series,
        class_scores: list[pl.Series],
        versions: pl.Series,
    ) -> pl.Series:
        """Return the index of each row's action or class: the logged one, or else from the scores.

        Actions use their ladder, two classes the version's threshold, and more classes the argmax.
        Rows with neither a logged decision nor a usable score are rejected.
        """
        if not logged_codes.null_count():
            return logged_codes
        model = self.model
        if model.actions:
            derived_codes = np.zeros(len(versions), np.int8)
            for name in model.ladder:
                action = model.actions[name]
                threshold = _get_thresholds(versions, action.get_threshold(), action.thresholds)
                is_reached = positive_scores.to_numpy() >= threshold
                derived_codes[is_reached] = list(model.actions).index(name)
            lacks_score = is_null(positive_scores) | (not model.ladder)
        elif model.is_binary:
            threshold = _get_thresholds(versions, model.threshold, model.thresholds)
            flagged = positive_scores.to_numpy() >= threshold
            derived_codes = np.where(
                flagged, np.int8(model.positive_index), np.int8(model.negative_index)
            )
            lacks_score = is_null(positive_scores)
        else:
            score_matrix = np.stack([column.to_numpy() for column in class_scores])
            derived_codes = score_matrix.argmax(axis=0).astype(np.int8)
            lacks_score = np.isnan(score_matrix).any(axis=0) | (not self._class_score_fields)
        if lacks_score.any():
            required_fields = " or ".join(
                quote_field(self.fields[key]) for key in self.required[-1]
            )
            rows = np.flatnonzero(lacks_score & is_null(logged_codes)).tolist()
            reading.reject_rows(dict.fromkeys(rows, f"{required_fields} is missing"))
        if logged_codes.null_count() == len(logged_codes):
            return pl.Series(derived_codes)
        return logged_codes.fill_null(pl.Series(derived_codes))

    def _read_weights(self, reading: ColumnConverter) -> pl.Series:
        """Return the sample weights (default 1), rejecting those outside (0, MAX_WEIGHT]."""
        field = self.fields["weight"]
        if not reading.table.has_field(field):
            return reading.build_constant_column(1.0, pl.Float64)
        weights = reading.read_numbers(field).fill_null(1.0)
        numbers = weights.to_numpy()
        is_valid = (numbers > 0) & (numbers <= MAX_WEIGHT)
        reading.reject_masked_rows(
            ~is_valid, field, lambda _: f"must be above 0 and at most {MAX_WEIGHT:g}"
        )
        return weights

    def _read_amounts(self, reading: ColumnConverter) -> pl.Series:
        """Return the amounts (0 for null or NaN), rejecting magnitudes over MAX_AMOUNT."""
        field = self.fields["amount"]
        if not reading.table.has_field(field):
            return reading.build_constant_column(0.0, pl.Float64)
        numbers = reading.read_numbers(field).to_numpy()
        reading.reject_masked_rows(
            abs(numbers) > MAX_AMOUNT, field, lambda _: f"exceeds {MAX_AMOUNT:g} in magnitude"
        )
        return pl.Series(np.where(np.isnan(numbers), 0.0, numbers))  # pandas writes null as NaN


def _get_thresholds(
    versions: pl.Series, default: float, by_version: dict[str, float]
) -> float | np.ndarray:
    """Return each row's threshold, or `default` alone if `by_version` is empty."""
    if not by_version:
        return default
    # A version that is logged as the number 1.0 is read as "1".
    integers = {re.sub(r"^(\d+)\.0$", r"\1", name): value for name, value in by_version.items()}
    return versions.replace_strict(integers | by_version, default=default).to_numpy()
