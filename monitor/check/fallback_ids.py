"""Detects a list of alternative `id` paths that was meant as the parts of a composite id."""

import json
from collections.abc import Iterator

import polars as pl

from monitor.check.diagnosis import TOLERATED_REJECT_SHARE, format_subject
from monitor.check.finding import CheckFinding
from monitor.check.samples import InputSample
from monitor.config.paths import parse_field


def check_fallback_ids(sample: InputSample) -> Iterator[CheckFinding]:
    """Report an `id` list whose later paths distinguish records that its first path does not.

    Labels repeat an id when they are corrected, so for them it is a problem only if the predictions
    have a composite id.
    """
    mapping = sample.mapping
    paths = mapping.settings.id
    if not isinstance(paths, tuple) or len(paths) < 2 or sample.frame.is_empty():
        return
    version = mapping.fields.get("version", "version")
    table = sample.read_table([*dict.fromkeys(parse_field(paths) + parse_field(version))])
    parts = {path: table.get_raw_column(path) for path in paths if table.has_field(path)}
    if len(parts) < 2 or any(part.dtype.is_nested() for part in parts.values()):
        return
    records = pl.DataFrame({"\0version": table.get_raw_column(version), **parts}).drop_nulls(
        [*parts]
    )
    if 2 * records.height < table.height:
        return  # the paths are alternatives: few records have them all
    combination_count = records.n_unique()
    merged_count = combination_count - records.n_unique(records.columns[:2])
    is_label_input = mapping.role != "predictions"
    if is_label_input and len(mapping.model.predictions.id_parts) == len(paths):
        evidence, is_certain = "the predictions have `id_parts`", True
    elif merged_count:
        evidence = (
            f"{merged_count:,} of {records.height:,} sampled records differ only in the others"
        )
        is_certain = not is_label_input and merged_count > TOLERATED_REJECT_SHARE * records.height
    else:
        return
    yield CheckFinding(
        "problem" if is_certain else "warning",
        format_subject(sample),
        f"`id` is a list of alternatives, so only `{next(iter(parts))}` is used, but {evidence}. "
        f"For a composite id, set `id_parts = {json.dumps([*parts], ensure_ascii=False)}` "
        f"in place of `id` under {mapping.config_location}",
    )
