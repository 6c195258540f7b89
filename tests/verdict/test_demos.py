"""Each demo scenario pages once, for its degradation, and that alert stays open."""

import pytest

from monitor.config.load import parse_config
from monitor.demo import scenario
from monitor.demo.traffic import TrafficGenerator
from monitor.join import count_history
from monitor.stats.nowcast.history import CountHistory
from monitor.util.times import HOUR
from monitor.verdict.evaluator import AlertEvaluator


@pytest.mark.parametrize("name", ["card", "spam"])
def test_demo_pages_only_for_its_degradation(name):
    demo = scenario.SCENARIOS[name]
    model, start = parse_config(demo.build_config_text()).select_model(None), demo.simulation.start
    batch, _ = TrafficGenerator(demo.simulation).generate_until(scenario.DURATION_SECONDS)
    history = CountHistory(model)
    history.add(count_history(model, batch))
    evaluator = AlertEvaluator(model, history, None, [])
    evaluator.evaluate_hours(range(start // HOUR + 1, (start + scenario.DURATION_SECONDS) // HOUR))
    alerts = {alert.identity: alert for alert in evaluator.drain_changes()}.values()
    (page,) = [alert for alert in alerts if alert.kind == "model_degraded"]
    assert page.started_at > start + scenario.DEGRADATION_START_SECONDS
    assert page.ended_at is None
