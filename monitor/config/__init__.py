"""The TOML config file as typed, validated objects."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from monitor.config.base import Section
from monitor.config.kafka import KafkaSettings
from monitor.config.model import Model
from monitor.config.registry import RegistrySettings
from monitor.config.serve import ServeSettings
from monitor.config.sql import SqlInputSettings
from monitor.util.errors import MonitorError

__all__ = ["Config", "Model", "require_single_model"]


class Config(Section, frozen=True, kw_only=True):
    """The top-level table of the config file."""

    database: str = "sqlite:///monitor.db"
    memory_mb: Annotated[float, Meta(gt=0)] = 1_000  # for the newest join state, all models
    source_directory: str | None = None  # read the topics from files here, instead of from Kafka
    kafka: KafkaSettings = KafkaSettings()
    sql: dict[str, SqlInputSettings] = {}  # the topics that are tables or queries
    registry: RegistrySettings | None = None
    serve: ServeSettings = ServeSettings()
    models: dict[str, Model] = {}

    def select_models(self, name: str | None) -> list[Model]:
        """Return the model `name` in a list, or all for None. Raises MonitorError if unknown."""
        if name is None:
            return list(self.models.values())
        if name not in self.models:
            raise MonitorError(f"no model is named {name!r}; models: {', '.join(self.models)}")
        return [self.models[name]]

    def select_model(self, name: str | None) -> Model:
        """Return the model `name`, or the only model for None. Raises MonitorError otherwise."""
        return require_single_model(self.select_models(name))


def require_single_model(models: Sequence[Model]) -> Model:
    """Return the only element of `models`, or raise `MonitorError` that lists their names."""
    if len(models) > 1:
        names = ", ".join(model.name for model in models)
        raise MonitorError(f"choose a model with --model: {names}")
    return models[0]
