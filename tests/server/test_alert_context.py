"""The rates that a firing alert quotes, and the annotations, in /metrics."""

from types import SimpleNamespace

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.server import catalogue
from monitor.server.alert_context_samples import build_alert_rate_samples, build_annotation_samples
from monitor.store.database import Database
from monitor.util.times import DAY
from tests.query.projects import MONDAY
from tests.query.test_annotations import SALE, create_project


def build_quote(value):
    return {"before": 0.9, "after": value, "low": value and value / 2, "high": value}


def test_current_rates_of_the_most_urgent_firing_alert_are_exported():
    current = {
        "recall:b": build_quote(0.4),
        "recall:c": build_quote(None),
        "prevalence": build_quote(0.2),
    }
    figures = {"class": "b", "recall:b": build_quote(0.3), "current": current}
    alerts = [
        Alert("m", "model_degraded", 0, 0, "", 1, figures={"recall:b": build_quote(0.1)}),
        Alert(
            "m", "class_mix_shift", 2, 2, "", figures={"class": "b", "prevalence": build_quote(0.5)}
        ),
        Alert("m", "model_degraded", 3, 3, "", figures=figures),
    ]
    evaluator = SimpleNamespace(model=Model(name="m", classes=("a", "b", "c")), alerts=alerts)
    assert {labels[1:]: value for _, labels, value in build_alert_rate_samples(evaluator)} == {
        ("b", "recall"): 0.4,
        ("b", "recall", "low"): 0.2,
        ("b", "recall", "high"): 0.4,
        ("b", "prevalence"): 0.2,
        ("b", "prevalence", "low"): 0.1,
        ("b", "prevalence", "high"): 0.2,
    }


def test_each_rate_comes_from_the_alert_that_is_about_it():
    shadow = {"rate": "fpr", "fpr": build_quote(0.03), "recall": build_quote(0.84)}
    incumbent = {"rate": "recall", "fpr": build_quote(0.01), "recall": build_quote(0.45)}
    incumbent["prevalence"] = build_quote(0.1)
    alerts = [Alert("m", "model_degraded", 0, 0, "", figures=one) for one in (shadow, incumbent)]
    samples = build_alert_rate_samples(SimpleNamespace(model=Model(name="m"), alerts=alerts))
    rates = {
        labels[2]: value for metric, labels, value in samples if metric is catalogue.ALERT_RATE
    }
    assert rates == {"fpr": 0.03, "recall": 0.45, "prevalence": 0.1}


def test_slice_alert_exports_the_rate_of_its_slice():
    record = {"after": 0.3, "after_interval": [0.2, 0.4]}
    figures = {"detector": "slice", "rate": "recall", "slices": [record]}
    alerts = [Alert("m", "model_degraded", 0, 0, "", figures=figures)]
    evaluator = SimpleNamespace(model=Model(name="m"), alerts=alerts)
    assert [value for *_, value in build_alert_rate_samples(evaluator)] == [0.3, 0.2, 0.4]
    figures["current"] = {"after": 0.5, "after_interval": [0.45, 0.55]}
    assert [value for *_, value in build_alert_rate_samples(evaluator)] == [0.5, 0.45, 0.55]


def test_latest_annotations_that_have_begun_are_exported_once(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "MAX_ANNOTATIONS", 2)
    project = create_project(tmp_path)
    with Database(project.url) as database:
        evaluator = ModelEvaluator.load(database, project.model, DAY)
        for arguments in (["Old", "--at", "2026-03-01"], SALE, SALE, ["Due", "--at", "2030-01-01"]):
            project.run_text("annotate", *arguments)
        evaluator.refresh_state(database)
    samples = list(build_annotation_samples(evaluator))
    assert [(labels[2], value) for _, labels, value in samples] == [
        ("start", MONDAY + 2 * DAY),
        ("end", MONDAY + 4 * DAY),
    ]
    assert samples[0][1][1].endswith("(planned): Spring sale")
