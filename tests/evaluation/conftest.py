import pytest

from monitor.ingest import backfill_guard
from monitor.store.database import Database


@pytest.fixture(autouse=True)
def disable_backfill_guard(monkeypatch):
    """These tests send days of live traffic within seconds."""
    monkeypatch.setattr(backfill_guard, "GRACE_SECONDS", 0)


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path / 'monitor.db'}") as database:
        yield database
