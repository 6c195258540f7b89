from msgspec.structs import replace

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.stats.nowcast.history import CountHistory
from monitor.util.times import DAY, HOUR
from monitor.verdict.evaluator import AlertEvaluator
from tests.evaluation.traffic import START


def test_alert_ends_when_its_segment_field_is_removed():
    model = replace(Model(), segments=("shop",))
    figures = {"detector": "slice"}
    alerts = [
        Alert(model.name, "model_degraded", START, START, "", subject=subject, figures=figures)
        for subject in ("country=FR", "shop=a")
    ]
    evaluator = AlertEvaluator(model, CountHistory(model), None, alerts)
    evaluator.evaluate_hours([(START + DAY) // HOUR])
    changed = evaluator.drain_changes()
    assert [(alert.subject, alert.ended_at) for alert in changed] == [("country=FR", START + DAY)]
