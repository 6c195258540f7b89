import pytest

from monitor.app import worker
from monitor.sources.kafka import source
from monitor.sources.memory import MemoryBroker
from tests.app.deployment import Deployment, DirectoryBroker, KafkaBroker


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(worker, "COMMIT_SECONDS", 0.03)
    monkeypatch.setattr(source, "METADATA_INTERVAL_SECONDS", 0)


@pytest.fixture(params=["memory", "files", "kafka"])
def broker(request, tmp_path):
    if request.param == "files":
        return DirectoryBroker(tmp_path / "topics")
    if request.param == "memory":
        return MemoryBroker()
    return KafkaBroker(request.getfixturevalue("kafka"))


@pytest.fixture
def deployment(broker, tmp_path):
    """On SQLite; a test may replace its `database_url`."""
    deployment = Deployment(broker, f"sqlite:///{tmp_path / 'monitor.db'}")
    deployment.create_topics()
    return deployment
