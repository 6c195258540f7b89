"""Runs the input checks, in the order in which a user would fix their findings."""

from collections.abc import Iterator, Sequence

from monitor.check.contradictions import check_sampled_counts
from monitor.check.diagnosis import (
    check_match_rate,
    check_reused_ids,
    check_sample,
    check_unlabelled_policy,
)
from monitor.check.fallback_ids import check_fallback_ids
from monitor.check.finding import CheckFinding
from monitor.check.samples import InputSample, build_topic_sample, read_file_samples
from monitor.check.segment_fields import check_segment_fields
from monitor.check.services import check_registry
from monitor.config import Config, Model
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import MessageBatch
from monitor.sources.factory import describe_source, sample_topic
from monitor.sources.files.inputs import FileInput
from monitor.util.errors import MonitorError, UnavailableError


def check_topics(
    config: Config, decoder: MessageDecoder, models: Sequence[Model], sample_size: int, now: int
) -> Iterator[CheckFinding]:
    """Sample `sample_size` records from each topic of `models`, and yield the findings.

    `now` is the wall clock, in epoch seconds.
    """
    if decoder.registry:
        yield check_registry(decoder.registry)
    reachable_sources: dict[str, str] = {}
    samples: list[InputSample] = []
    for topic in sorted({topic for model in models for topic in decoder.get_topics(model)}):
        source_name, source_location = describe_source(config, topic)
        try:
            runs = sample_topic(config, topic, sample_size)
        except MonitorError as error:
            yield CheckFinding("problem", source_name, str(error).removeprefix(f"{source_name}: "))
            is_source_error = isinstance(error, UnavailableError) or topic not in str(error)
            if is_source_error and topic not in config.sql:
                return  # the other topics would fail with the same error
            continue
        reachable_sources[source_name] = source_location
        try:
            table = decoder.readers[topic].read(runs)
        except MonitorError as error:
            yield CheckFinding("problem", f"topic {topic}", str(error))
            continue
        samples += [
            build_topic_sample(
                mapping, decoder, runs, table, now, _is_complete_topic(runs, sample_size)
            )
            for model in models
            for mapping in decoder.mappings[model.name]
            if mapping.settings.topic == topic
        ]
    for source_name, source_location in reachable_sources.items():
        yield CheckFinding("ok", source_name, f"{source_location} is reachable")
    for model in models:
        yield from _check_samples([sample for sample in samples if sample.mapping.model is model])


def _is_complete_topic(runs: Sequence[MessageBatch], sample_size: int) -> bool:
    """Return whether `runs` hold the entire topic, starting at offset 0."""
    first_offsets = {run.partition: run.offsets[0] for run in reversed(runs)}
    return sum(len(run.values) for run in runs) <= sample_size and not any(first_offsets.values())


def check_files(inputs: Sequence[FileInput], sample_size: int) -> Iterator[CheckFinding]:
    """Sample about `sample_size` records from each of `inputs`, and yield the findings."""
    samples: list[InputSample] = []
    for source in inputs:
        try:
            samples += read_file_samples(source, sample_size)
        except MonitorError as error:
            subject = f"{source.mapping.model.name}: {source.mapping.role}, {source.name}"
            yield CheckFinding("problem", subject, str(error).removeprefix(f"{source.name}: "))
    yield from _check_samples(samples)


def _check_samples(samples: Sequence[InputSample]) -> Iterator[CheckFinding]:
    """Yield the findings for one model's `samples`: each input, then their join."""
    predictions = [sample for sample in samples if sample.mapping.role == "predictions"]
    for sample in predictions:
        yield from check_sample(sample)
        yield from check_fallback_ids(sample)
        yield from check_segment_fields(sample)
    yield from check_reused_ids(predictions)
    for sample in samples:
        if sample.mapping.role != "predictions":
            yield from check_sample(sample)
            yield from check_fallback_ids(sample)
            if predictions:
                yield from check_match_rate(sample, predictions)
    yield from check_sampled_counts(samples)
    yield from check_unlabelled_policy(
        predictions, [sample for sample in samples if sample.mapping.role != "predictions"]
    )
