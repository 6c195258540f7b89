"""Chooses the implementation of `Source` that the config names."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from monitor.config import Config
from monitor.decode.mapping.base import collect_paths
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import MessageBatch
from monitor.domain.row_log import RowLog
from monitor.sources import kafka
from monitor.sources.files.directory import DirectorySource, sample_directory
from monitor.sources.protocol import Source, SourceFactory
from monitor.sources.sql.export import sample_table
from monitor.sources.sql.source import SqlSource
from monitor.sources.sql.table import SqlTable


def create_source_factory(config: Config, installation_id: str) -> SourceFactory:
    """Return the factory of the configured source. `installation_id` names the default group."""
    if config.source_directory is not None:
        return partial(DirectorySource, Path(config.source_directory))
    group = config.kafka.group or f"confusion-monitor-{installation_id}"
    return partial(kafka.KafkaSource, config.kafka, group=group)


def add_sql_inputs(
    open_other_source: SourceFactory, config: Config, decoder: MessageDecoder, row_log: RowLog
) -> SourceFactory:
    """Return a factory that reads the topics in `config.sql` from their tables.

    It calls `open_other_source` only if there are other topics.
    """

    def open_source(topics: Iterable[str], **options: bool) -> Source:
        topics = set(topics)
        sql_topics, other_topics = topics & config.sql.keys(), topics - config.sql.keys()
        if not sql_topics:
            return open_other_source(topics, **options)
        tables = [SqlTable(topic, config.sql[topic]) for topic in sorted(sql_topics)]
        mapped_columns = {topic: _list_mapped_columns(decoder, topic) for topic in sql_topics}
        other_source = open_other_source(other_topics, **options) if other_topics else None
        return SqlSource(tables, mapped_columns, row_log, other_source)

    return open_source


def _list_mapped_columns(decoder: MessageDecoder, topic: str) -> set[str]:
    """Return the top-level fields of `topic` that any model reads."""
    paths = collect_paths(
        mapping
        for mappings in decoder.mappings.values()
        for mapping in mappings
        if mapping.settings.topic == topic
    )
    return {str(path.steps[0]) for path in paths if not path.root}


def sample_topic(config: Config, topic: str, message_count: int) -> list[MessageBatch]:
    """Return about the newest `message_count` messages of `topic` in the configured source."""
    if topic in config.sql:
        return sample_table(config, topic, message_count)
    if config.source_directory is not None:
        return sample_directory(Path(config.source_directory), topic, message_count)
    return kafka.sample_topic(config.kafka, topic, message_count)


def describe_source(config: Config, topic: str) -> tuple[str, str]:
    """Return the name and location of the source of `topic`, for messages to the user."""
    if topic in config.sql:
        return f"sql.{topic}", config.sql[topic].table or "its query"
    if config.source_directory is not None:
        return "source_directory", config.source_directory
    return "Kafka", ", ".join(config.kafka.addresses)
