"""Diagnoses config problems from decoded samples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from monitor.check.finding import CheckFinding
from monitor.check.samples import InputSample
from monitor.config import Model
from monitor.decode.values.scalars import to_ids
from monitor.domain.ids import fold_ids
from monitor.domain.records import WITHDRAWN, Batch
from monitor.join import encode_history
from monitor.join.grouping import factorize_keys
from monitor.join.items import REUSED_IDS_ADVICE, find_repeated_predictions
from monitor.util.times import MICROS_PER_SECOND, format_time

EXAMPLE_COUNT = 3
MAX_REASONS = 4
TOLERATED_REJECT_SHARE = 0.05  # the share of rejects up to which they are only a warning
MIN_SAMPLE_SIZE = 20

# Ways in which two systems may format one id, each with the expression that normalises it.
_ID_NORMALISATIONS = {
    "letter case": pl.first().str.to_lowercase(),
    "leading zeros": pl.first().str.strip_chars_start("0"),
    "dashes": pl.first().str.replace_all("-", ""),
    "a prefix": pl.first().str.replace(r"^[A-Za-z]+[-_:]?", ""),
}


def format_subject(sample: InputSample) -> str:
    """Return the heading of a sample's findings: its model, role and source."""
    return f"{sample.mapping.model.name}: {sample.mapping.role}, {sample.source}"


def check_sample(sample: InputSample) -> Iterator[CheckFinding]:
    """Yield the findings for one input: missing fields, examples, rejects and score scale."""
    heading, frame, model = format_subject(sample), sample.frame, sample.mapping.model
    if sample.missing_required:
        yield from (
            CheckFinding("problem", heading, message) for message in sample.missing_required
        )
        return
    total = frame.height + len(sample.row_errors) + sample.skipped_count
    if frame.height:
        shares = _format_class_shares(model, frame)
        text = f"{frame.height:,} of {total:,} sampled records are read: {shares}"
        examples = [
            _format_example(model, row) for row in frame.head(EXAMPLE_COUNT).iter_rows(named=True)
        ]
        yield CheckFinding("ok", heading, text, examples)
    elif not sample.row_errors and not sample.missing_optional:
        text = f"all {total:,} sampled records are skipped by {sample.mapping.config_location}"
        yield CheckFinding("warning", heading, text if total else "it is empty")
    yield from _check_rejects(sample)
    yield from (CheckFinding("warning", heading, message) for message in sample.missing_optional)
    if "score" in frame and model.is_binary and frame.height >= MIN_SAMPLE_SIZE:
        low, high = frame.select(low=pl.min("score"), high=pl.max("score")).row(0)
        if (frame["predicted"] == model.positive_index).mean() > 0.95 and (high or 0) > 1:  # type: ignore[operator]
            text = f"nearly all are flagged: scores run from {low:g} to {high:g}; set `threshold`"
            yield CheckFinding("warning", heading, text)


def _check_rejects(sample: InputSample) -> Iterator[CheckFinding]:
    """Yield a finding for each of the most frequent reject reasons, ignoring literal values."""
    faults_by_pattern: dict[str, list[tuple[str, str]]] = {}
    for location, reason in sample.row_errors:
        faults_by_pattern.setdefault(re.sub(r"""(['"]).*\1|\d+""", "", reason), []).append(
            (location, reason)
        )
    is_over_tolerance = len(sample.row_errors) > TOLERATED_REJECT_SHARE * (
        len(sample.row_errors) + sample.frame.height
    )
    for similar_faults in sorted(faults_by_pattern.values(), key=len, reverse=True)[:MAX_REASONS]:
        location, reason = similar_faults[0]
        text = f"{len(similar_faults):,} would be rejected, as at {location}: {reason}"
        yield CheckFinding(
            "problem" if is_over_tolerance else "warning", format_subject(sample), text
        )


def _format_class_shares(model: Model, frame: pl.DataFrame) -> str:
    """Format the shares of the five most frequent classes in `frame`."""
    column = "predicted" if "predicted" in frame else "actual"
    counts = frame[column].value_counts(sort=True).rows()[:5]
    shares = [
        f"{_get_class_name(model, code)} ({count / frame.height:.1%})" for code, count in counts
    ]
    return f"{column} {', '.join(shares)}"


def _get_class_name(model: Model, code: int) -> str:
    return "withdrawn" if code == WITHDRAWN else model.class_names[code]


def _format_example(model: Model, row: dict[str, Any]) -> dict[str, str]:
    """Format a decoded record as a mapping from column name to text."""
    example = {
        "id": row["id"],
        "ts": "none" if row["ts"] is None else format_time(row["ts"] // MICROS_PER_SECOND),
    }
    if "actual" in row:
        return example | {"label": _get_class_name(model, row["actual"])}
    example["prediction"] = _get_class_name(model, row["predicted"])
    example |= {
        column: "" if row[column] is None else str(row[column])
        for column in ("score", "version", "weight", "amount")
    }
    if model.actions:
        example["action"] = row["action"]
    values = {name: row[f"segment_{index}"] for index, name in enumerate(model.segments)}
    return example | {name: "" if value is None else str(value) for name, value in values.items()}


def check_reused_ids(samples: Sequence[InputSample]) -> Iterator[CheckFinding]:
    """Report the sampled predictions of one model that reuse an id within the retention."""
    frames = [sample.frame for sample in samples if sample.frame.height]
    if not frames:
        return
    model = samples[0].mapping.model
    batch = replace(Batch.empty(model), predictions=pl.concat(frames))
    rows = encode_history(model, batch)[0].predictions
    repeats = find_repeated_predictions(rows, factorize_keys(rows["key"]), model.retention_seconds)
    conflicts = repeats.rows[repeats.mask_conflicts(rows)]
    heading = f"{model.name}: predictions"
    if redelivery_count := len(repeats.rows) - len(conflicts):
        text = f"{redelivery_count:,} of {len(rows):,} sampled predictions are redeliveries"
        yield CheckFinding("ok", heading, f"{text}, which count once")
    if conflicts.size:
        text = (
            f"{len(conflicts):,} of {len(rows):,} sampled predictions reuse an id within the "
            f"retention, such as {batch.predictions['id'][int(conflicts.min())]!r}.\n"
            f"{REUSED_IDS_ADVICE}"
        )
        yield CheckFinding(
            "problem" if len(conflicts) > TOLERATED_REJECT_SHARE * len(rows) else "warning",
            heading,
            text,
        )


def check_match_rate(
    labels: InputSample, predictions: Sequence[InputSample]
) -> Iterator[CheckFinding]:
    """Report the share of `labels` that match a prediction, and the likely cause if it is low."""
    prediction_ids = pl.concat([sample.frame["id"] for sample in predictions])
    ids = labels.frame["id"]
    if not len(ids) or not len(prediction_ids):
        return
    is_complete = all(sample.is_complete for sample in predictions)
    share = _compute_match_share(ids, prediction_ids)
    scope = (
        "a prediction" if is_complete else f"one of the {len(prediction_ids):,} sampled predictions"
    )
    text = f"{share:.1%} of {len(ids):,} sampled labels find {scope}"
    cause = (
        _diagnose_id_mismatch(labels, predictions[0], prediction_ids, share)
        if share < 0.5
        else None
    )
    if cause:
        yield CheckFinding("problem", format_subject(labels), f"{text}; {cause}")
    elif not share:
        text += f"; their ids look like {ids[0]!r}, and the predictions' like {prediction_ids[0]!r}"
        text += "" if is_complete else ". Late labels may only need a larger --sample"
        yield CheckFinding("problem" if is_complete else "warning", format_subject(labels), text)
    else:
        yield CheckFinding(
            "warning" if is_complete and share < 0.5 else "ok", format_subject(labels), text
        )


def check_unlabelled_policy(
    predictions: Sequence[InputSample], labels: Sequence[InputSample]
) -> Iterator[CheckFinding]:
    """Warn if unflagged items get only positive labels while their policy is "unknown".

    Unlike `check_sampled_counts`, this needs neither settled items nor the whole input.
    """
    if not predictions or not labels:
        return
    model = predictions[0].mapping.model
    if not model.is_binary or model.strata[model.negative_index].policy != "unknown":
        return
    prediction_rows = pl.concat([sample.frame for sample in predictions])
    unflagged_ids = fold_ids(prediction_rows.filter(predicted=model.negative_index)["id"])
    label_rows = pl.concat([sample.frame for sample in labels])
    unflagged_labels = label_rows.filter(
        fold_ids(label_rows["id"]).is_in(unflagged_ids.implode()), pl.col("actual") != WITHDRAWN
    )
    if (
        unflagged_labels.height >= MIN_SAMPLE_SIZE
        and (unflagged_labels["actual"] == model.positive_index).all()
    ):
        text = (
            f"all {unflagged_labels.height:,} sampled labels of unflagged items are positive, "
            "so FPR and prevalence cannot be known; "
            'set `unlabelled = "negative"` if silence means negative'
        )
        yield CheckFinding("warning", f"{model.name}: labels", text)


def _diagnose_id_mismatch(
    labels: InputSample, predictions: InputSample, prediction_ids: pl.Series, share: float
) -> str | None:
    """Return the id field or normalisation that would raise the match `share`, or None."""
    ids, required_share = labels.frame["id"], 2 * share + 0.05
    for sample, other_ids in (labels, prediction_ids), (predictions, ids):
        for name, raw in sample.fields().items():
            values = to_ids(raw).drop_nulls()
            if 2 * values.n_unique() <= len(values) or not len(values):
                continue  # a class or a count, which small ids would match by chance
            new_share = (
                _compute_match_share(values, other_ids)
                if sample is labels
                else _compute_match_share(other_ids, values)
            )
            if new_share > required_share:
                location = sample.mapping.config_location
                return f'{new_share:.1%} would with `id = "{name}"` under {location}'
    for difference, normalise in _ID_NORMALISATIONS.items():
        left, right = (
            series.to_frame().select(normalise).to_series() for series in (ids, prediction_ids)
        )
        if (new_share := _compute_match_share(left, right)) > required_share:
            return (
                f"{new_share:.1%} would but for {difference}, "
                f"as in {ids[0]!r} and {prediction_ids[0]!r}"
            )
    return None


def _compute_match_share(ids: pl.Series, prediction_ids: pl.Series) -> float:
    """Return the fraction of the non-empty `ids` that occur in `prediction_ids`."""
    return float(fold_ids(ids).is_in(fold_ids(prediction_ids).implode()).sum()) / len(ids)
