"""Checks the external services: the database, the schema registry and the webhooks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import Connection, func, select

from monitor.check.contradictions import check_stored_counts
from monitor.check.finding import CheckFinding
from monitor.config import Config, Model
from monitor.config.secret import read_secret
from monitor.decode.formats.registry import RegistryClient
from monitor.store import migrate
from monitor.store.catalog import describe_unconfigured_models
from monitor.store.database import create_database_engine, open_transaction, parse_url, redact_url
from monitor.store.registration import find_model_id
from monitor.util.errors import MonitorError


def check_database(config: Config, models: Sequence[Model]) -> Iterator[CheckFinding]:
    """Check that the database is usable and that its counts fit `models`, without writing."""
    try:
        yield from _inspect_database(config, models)
    except MonitorError as error:
        yield CheckFinding("problem", "database", str(error).removeprefix("database "))


def _inspect_database(config: Config, models: Sequence[Model]) -> Iterator[CheckFinding]:
    """Yield the database's state, then its contradictions. Raise MonitorError if it is unusable."""
    url = parse_url(config.database)
    file = Path(url.database or "") if url.drivername == "sqlite" else None
    if file and not os.access(file.absolute().parent, os.W_OK):
        raise MonitorError(f"the directory of {file} does not exist, or cannot be written to")
    if file and not file.exists():
        yield CheckFinding("ok", "database", f"{redact_url(url)} will be created")
        return
    engine = create_database_engine(url)
    try:
        with open_transaction(engine, writing=False) as connection:
            contents = _describe_contents(connection, config)
            yield CheckFinding("ok", "database", f"{redact_url(url)} {contents}")
            if not migrate.is_current(connection):
                return
            if warning := describe_unconfigured_models(connection, config.models):
                yield CheckFinding("warning", "database", warning)
            for model in models:
                yield from check_stored_counts(connection, model)
    finally:
        engine.dispose()


def _describe_contents(connection: Connection, config: Config) -> str:
    """Return which configured models are stored, or that the schema needs migrating."""
    if migrate.is_current(connection):
        stored_names = [
            name for name, model in config.models.items() if find_model_id(connection, model)
        ]
        return (
            f"holds counts of {', '.join(stored_names)}"
            if stored_names
            else "holds no counts of these models"
        )
    can_create = func.has_schema_privilege(func.current_schema(), "CREATE")
    if connection.dialect.name == "postgresql" and not connection.scalar(select(can_create)):
        raise MonitorError("its user may not create tables; GRANT CREATE ON its schema to it")
    return "is reachable; its tables will be created or upgraded at the first start"


def check_registry(registry: RegistryClient) -> CheckFinding:
    """Check that the schema registry responds to a request."""
    try:
        registry.ping()
    except MonitorError as error:
        return CheckFinding("problem", "registry", str(error))
    return CheckFinding("ok", "registry", f"{registry.settings.url} is reachable")


def check_webhooks(config: Config) -> Iterator[CheckFinding]:
    """Yield a problem for each webhook whose URL secret cannot be read. Nothing is sent."""
    for webhook in config.serve.webhooks:
        try:
            read_secret("serve.webhooks.url", webhook.url_env, webhook.url_file)
        except MonitorError as error:
            yield CheckFinding("problem", "webhook", str(error))
