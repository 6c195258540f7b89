"""The servers that tests share, and the hooks that turn a skip into a failure in CI."""

import os

import pytest

from tests.decode.registry import MockRegistry
from tests.servers import Kafka, MissingProgramError, Postgres

pytest.register_assert_rewrite("tests.faults")
pytest_plugins = ["tests.browser", "tests.query.fixtures"]


@pytest.fixture(scope="session")
def kafka():
    with Kafka(secure=True) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.create_database()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'monitor.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgramError):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], str(call.excinfo.value))
    return _fail_skips_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


def _fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI. {report.longrepr[2]}"
    return report
