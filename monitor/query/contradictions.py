"""The contradictions between a model's config and its stored counts, and their text."""

import polars as pl

from monitor.config import Model
from monitor.config.actions import Stratum, UnlabelledPolicy
from monitor.domain.counts import ALL_PREDICTIONS, TABLE_SHAPES
from monitor.stats.contradictions import (
    Contradiction,
    ContradictionKind,
    find_contradictions,
    get_delay_range,
)
from monitor.store.reading import ModelReader
from monitor.util.formatting import format_count
from monitor.util.times import DAY, WEEK

SCORE_EVIDENCE_SECONDS = WEEK  # short, so that a corrected mapping soon clears its finding

_POLICY_CONDITIONS = {
    "correct": "if only errors are reported",
    "negative": "if an item with no label is negative",
    "unobserved": "if the action prevents the outcome",
    "unknown": "if the labelled items resemble the others",
}
_POLICY_EVIDENCE = {
    ContradictionKind.UNCONFIRMED_FLAGS: (
        "Of {total} {items} past the horizon, {count} had a positive label, "
        'so the policy "negative" counts the rest as false positives'
    ),
    ContradictionKind.ONE_SIDED_LABELS: (
        "Of {total} labels of {items}, {count} agreed with the prediction, "
        'so they are not the random sample that the policy "unknown" assumes'
    ),
    ContradictionKind.LABELLED_UNOBSERVED: (
        "Of {total} {items}, {count} have a label and no hold-out weight, "
        'but the policy "unobserved" says that their outcome is never seen'
    ),
    ContradictionKind.CONFIRMATIONS: (
        "Of {total} labels of {items}, {count} agreed with the prediction, "
        'but the policy "correct" says that only errors are reported'
    ),
}


def read_contradictions(reader: ModelReader, cells: pl.DataFrame) -> list[Contradiction]:
    """Return the contradictions that stand now. `cells` is the model's whole `cells` table."""
    model, timeline = reader.model, reader.timeline
    age_keys = [key for key in TABLE_SHAPES["ages"].keys if key not in ("start", "version")]
    ages = reader.read_table("ages", *get_delay_range(model, timeline), by=age_keys)
    scores = reader.read_table(
        "scores",
        reader.read_newest_prediction_time() - SCORE_EVIDENCE_SECONDS,
        by=("version", "bin", "predicted", "actual"),
        actual=ALL_PREDICTIONS,
    )
    return find_contradictions(model, timeline, cells, ages, scores)


def describe_contradiction(model: Model, contradiction: Contradiction) -> str:
    """Return two sentences, without the last full stop: the evidence, and the setting to change."""
    kind, stratum = contradiction.kind, contradiction.stratum
    count, total = format_count(contradiction.item_count), format_count(contradiction.total)
    if kind is ContradictionKind.UNRANKED_SCORE:
        version = f" of version {contradiction.version}" if contradiction.version else ""
        return (
            f"The score{version} does not rank with the decision: a flagged item outscores an "
            f"unflagged one in {contradiction.rank_area:.0%} of pairs. Map `predictions.score` to "
            "a score that rises with the positive class, not to the confidence in the chosen class"
        )
    if kind is ContradictionKind.LATE_LABELS:
        return (
            f"Of {total} labels of one class, {count} arrived after the horizon. "
            f'Set `horizon = "{contradiction.horizon_seconds // DAY}d"` or more'
            + (", and raise `retention` with it" if model.retention else "")
        )
    if kind is ContradictionKind.NO_LABELS:
        return (
            f"No prediction has a label, so {total} flags past the horizon count as false "
            "positives. Load the labels, or correct the topic and the `id` under `labels`"
        )
    assert stratum is not None
    evidence = _POLICY_EVIDENCE[kind].format(
        count=count if contradiction.item_count else "none",
        total=total,
        items=_describe_stratum(model, stratum),
    )
    options = [
        f'`{_get_policy_setting(model, stratum, policy)} = "{policy}"` {_POLICY_CONDITIONS[policy]}'
        for policy in contradiction.policies
    ]
    if kind is ContradictionKind.LABELLED_UNOBSERVED:
        options.append("`predictions.weight` if they are a hold-out")
    return f"{evidence}. Set {', or '.join(options)}"


def _describe_stratum(model: Model, stratum: Stratum) -> str:
    if stratum.action:
        return f"items with the action {stratum.action}"
    if not model.is_binary:
        return f"items predicted {model.class_names[stratum.predicted]}"
    return "flags" if stratum.predicted == model.positive_index else "unflagged items"


def _get_policy_setting(model: Model, stratum: Stratum, policy: UnlabelledPolicy) -> str:
    """Return the config key that gives `stratum` the policy `policy`."""
    if stratum.action:
        name = stratum.action if stratum.action.isidentifier() else f'"{stratum.action}"'
        return f"actions.{name}.unlabelled"
    # For unflagged items of a binary model, "correct" and "negative" are the same policy.
    suits_all_items = not model.is_binary or (policy, model.unlabelled) == ("correct", "negative")
    is_flagged = stratum.predicted == model.positive_index
    needs_own_key = model.unlabelled_flagged or not suits_all_items
    return "unlabelled_flagged" if is_flagged and needs_own_key else "unlabelled"
