"""A failure in one model or thread is confined to it, and shows in the probes and metrics."""

from dataclasses import replace

import pytest
from sqlalchemy import text

from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.domain.alerts import Alert
from monitor.evaluation import runner as evaluation_runner
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.evaluation.runner import EvaluationRunner
from monitor.server import catalogue, span_samples
from monitor.store import membership
from monitor.store.database import Database
from monitor.util.errors import UnavailableError
from monitor.util.times import DAY
from tests.server.test_endpoints import READY_STATUS, Scrape, fetch_path, serve_models
from tests.servers import wait_until


@pytest.fixture
def monitor(tmp_path):
    batch = TrafficGenerator(SimulationConfig(daily_volume=50)).generate_until(DAY).batch
    with serve_models(tmp_path, "[models.a]\n[models.b]", batch) as running_monitor:
        yield running_monitor


def get_values_by_model(monitor, metric_name):
    return {
        sample.labels["model"]: sample.value for sample in Scrape(monitor).find_samples(metric_name)
    }


@pytest.mark.parametrize("method_name", ["refresh_state", "evaluate_due_hours"])
def test_a_failed_evaluation_affects_one_model_and_is_retried(monitor, monkeypatch, method_name):
    original_method, called_models, broken_models = getattr(ModelEvaluator, method_name), [], {"a"}

    def fail_if_broken(evaluator, *arguments, **options):
        called_models.append(evaluator.model.name)
        if evaluator.model.name in broken_models:
            raise ZeroDivisionError
        return original_method(evaluator, *arguments, **options)

    def evaluate_and_publish():
        runner.evaluate_models()
        worker_status = replace(READY_STATUS, failed_evaluations=runner.failures)
        monitor.endpoints.publish(runner.evaluators, worker_status)

    monkeypatch.setattr(ModelEvaluator, method_name, fail_if_broken)
    runner = EvaluationRunner(monitor.config, monitor.database)
    evaluate_and_publish()
    evaluate_and_publish()
    assert called_models == ["a", "b", "b"]
    assert get_values_by_model(monitor, "evaluation_failing") == {"a": 1, "b": 0}
    assert get_values_by_model(monitor, "verdict") == {"a": -1, "b": catalogue.VERDICTS["stale"]}
    assert get_values_by_model(monitor, "alert_firing").keys() == {"b"}
    assert get_values_by_model(monitor, "predictions_read_total").keys() == {"b"}
    expected = (200, "degraded: evaluation of model a raised ZeroDivisionError\n")
    assert fetch_path(monitor, "/healthz")[:2] == fetch_path(monitor, "/readyz")[:2] == expected

    broken_models.clear()
    retry_time = evaluation_runner.time.monotonic() + evaluation_runner.RETRY_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(evaluation_runner.time, "monotonic", lambda: retry_time)
        runner.evaluate_models()
    monitor.endpoints.publish(
        runner.evaluators, replace(READY_STATUS, failed_evaluations=runner.failures)
    )
    assert get_values_by_model(monitor, "evaluation_failing") == {"a": 0, "b": 0}
    assert get_values_by_model(monitor, "predictions_read_total").keys() == {"a", "b"}
    assert fetch_path(monitor, "/healthz")[:2] == (200, "ok\n")


def test_a_failed_evaluation_does_not_resolve_a_firing_alert(monitor):
    monitor.evaluators[0].alerts = [Alert("a", "model_degraded", 0, 0, "Recall fell.")]
    monitor.endpoints.publish(
        monitor.evaluators, replace(READY_STATUS, failed_evaluations={"a": "KeyError"})
    )
    assert Scrape(monitor)("alert_firing", model="a", kind="model_degraded") == 1


def test_a_database_outage_is_not_an_evaluation_failure(monitor, monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("connection refused")

    monkeypatch.setattr(ModelEvaluator, "refresh_state", raise_unavailable)
    runner = EvaluationRunner(monitor.config, monitor.database)
    with pytest.raises(UnavailableError):
        runner.evaluate_models()
    assert runner.failures == {}


def test_a_rendering_failure_is_reported_for_its_model_only(monitor, monkeypatch):
    def fail_for_model_a(evaluator, _):
        if evaluator.model.name == "a":
            raise IndexError
        return ()

    monkeypatch.setattr(span_samples, "build_estimate_samples", fail_for_model_a)
    monitor.endpoints.publish([], READY_STATUS)  # empties the caches
    monitor.endpoints.publish(monitor.evaluators, READY_STATUS)
    assert get_values_by_model(monitor, "rendering_failing") == {"a": 1, "b": 0}
    assert get_values_by_model(monitor, "verdict").keys() == {"a", "b"}
    expected = (200, "degraded: metric rendering of model a raised IndexError\n")
    assert fetch_path(monitor, "/healthz")[:2] == expected


def test_a_failing_heartbeat_fails_liveness_and_recovers(monitor, postgres_url, monkeypatch):
    monkeypatch.setattr(membership, "LEASE_SECONDS", 1.0)
    with Database(postgres_url) as database, Database(postgres_url) as admin_database:

        def rename_table(old_name, new_name):
            with admin_database.write() as connection:
                connection.execute(text(f"ALTER TABLE {old_name} RENAME TO {new_name}"))

        member = membership.Membership(database, ["a"])
        try:
            rename_table("workers", "renamed")
            failure = wait_until(member.get_heartbeat_failure)
            rename_table("renamed", "workers")
            wait_until(lambda: member.get_heartbeat_failure() is None)
        finally:
            member.leave()
    monitor.endpoints.publish(monitor.evaluators, replace(READY_STATUS, heartbeat_failure=failure))
    assert fetch_path(monitor, "/healthz")[:2] == (503, "the heartbeat raised MonitorError\n")
    assert Scrape(monitor)("worker_lease_renewal_failing") == 1
