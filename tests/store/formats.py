"""Databases in the formats of earlier releases."""

from alembic import command, config
from sqlalchemy import text

from monitor.store import migrate
from monitor.store.database import create_database_engine, open_transaction, parse_url


def create_database(url, revision, statements=()):
    """Migrate an empty database to `revision`, and execute (SQL, parameters) pairs in it."""
    engine = create_database_engine(parse_url(url))
    with open_transaction(engine, writing=True) as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(migrate.MIGRATIONS_DIRECTORY))
        command.upgrade(settings, revision)
        for statement, parameters in statements:
            connection.execute(text(statement), parameters)
    engine.dispose()
