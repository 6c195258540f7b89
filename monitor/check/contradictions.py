"""Checks the config against the counts: the stored ones, and those of the sampled inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
from sqlalchemy import Connection

from monitor.check.finding import CheckFinding
from monitor.check.samples import InputSample
from monitor.config import Model
from monitor.domain.records import Batch
from monitor.domain.timeline import Timeline
from monitor.join import count_history
from monitor.query.contradictions import describe_contradiction, read_contradictions
from monitor.stats.contradictions import find_contradictions, find_unranked_scores, get_delay_range
from monitor.store.reading import ModelReader


def check_stored_counts(connection: Connection, model: Model) -> Iterator[CheckFinding]:
    """Yield a problem for each setting that the stored counts of `model` contradict."""
    reader = ModelReader(connection, model)
    for contradiction in read_contradictions(reader, reader.read_table("cells")):
        text = describe_contradiction(model, contradiction)
        yield CheckFinding("problem", f"{model.name}: stored counts", text)


def check_sampled_counts(samples: Sequence[InputSample]) -> Iterator[CheckFinding]:
    """Yield a warning for each setting that one model's `samples` contradict.

    A missing label is evidence only if the samples are the whole of every input.
    """
    samples_with_rows = [sample for sample in samples if sample.frame.height]
    predictions = [one.frame for one in samples_with_rows if one.mapping.role == "predictions"]
    labels = [one.frame for one in samples_with_rows if one.mapping.role != "predictions"]
    if not predictions:
        return
    model = samples[0].mapping.model
    batch = replace(Batch.empty(model), predictions=pl.concat(predictions))
    has_all_feeds = {feed.name for feed in model.feeds} <= {one.mapping.role for one in samples}
    if labels and has_all_feeds and all(sample.is_complete for sample in samples):
        batch = replace(batch, labels=pl.concat(labels))
        counts, timeline = count_history(model, batch), Timeline(batch.newest_time or 0)
        is_settled = pl.col("start").is_between(*get_delay_range(model, timeline), "left")
        ages = counts.ages.filter(is_settled)
        contradictions = find_contradictions(model, timeline, counts.cells, ages, counts.scores)
    else:
        contradictions = list(find_unranked_scores(model, count_history(model, batch).scores))
    for contradiction in contradictions:
        text = describe_contradiction(model, contradiction)
        yield CheckFinding("warning", f"{model.name}: sampled counts", text)
