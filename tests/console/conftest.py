import pytest

from monitor.app import worker
from monitor.server import health_cache


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(worker, "COMMIT_SECONDS", 0.01)
    monkeypatch.setattr(health_cache, "LIFETIME_FACTOR", 0)
