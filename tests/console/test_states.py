"""In Chromium, a model's page agrees with /readyz, /metrics and `alerts --open`."""

import time
from dataclasses import replace

import numpy as np
import polars as pl

from monitor.demo.traffic import ScheduledChange, SimulatedVersion, TrafficGenerator
from monitor.domain.records import Batch
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.util.times import DAY, MICROS_PER_SECOND, parse_time
from tests.console.site import SIMULATION, simulate_until_now, start_simulated_site, start_site

DAYS = 18  # verdicts begin after 14


def mismatch_ids(batch):
    return Batch(batch.predictions, batch.labels.with_columns(id="other-" + pl.col("id")))


def stop_predictions(batch, days):
    is_early = pl.col("ts") < (time.time() - days * DAY) * MICROS_PER_SECOND
    predictions = batch.predictions.filter(is_early)
    return Batch(predictions, batch.labels.join(predictions, "id", how="semi"))


def test_an_unreachable_source_is_not_green(browser_page, tmp_path):
    with start_simulated_site(tmp_path, DAYS) as site:
        assert site.open_status(browser_page, "healthy").heading == "Leave it"
        assert site.run_json("baseline")[0]["state"] == "healthy"
        site.broker.delete_topic(site.get_topics()[0])
        site.run_iterations()
        page = site.open_status(browser_page, "not_reading")
        assert (page.tone, page.heading) == ("critical", "Nothing is being read")
        assert "Nothing is being read" in browser_page.locator("footer pre").text_content()
        assert "Leave it" not in browser_page.content()


def test_three_days_without_predictions_are_stopped_traffic(browser_page, tmp_path):
    simulation, batch = simulate_until_now(DAYS + 3)
    batches = {"fraud": stop_predictions(batch, days=3)}
    with start_site(tmp_path, simulation.build_config_text(), batches) as site:
        page = site.open_status(browser_page, "traffic_stopped")
        assert "No prediction was counted in the 3 days after" in page.text
        assert "fell" not in page.text


def test_a_bad_version_beside_the_old_one_shows_its_alert(browser_page, tmp_path):
    versions = SimulatedVersion("v1"), SimulatedVersion("v2", 0.2, start=16 * DAY, shadow=True)
    with start_simulated_site(tmp_path, DAYS + 3, versions=versions) as site:
        page = site.open_status(browser_page, "model_degraded")
        assert page.tone == "critical" and "Version v2 has been worse" in page.text
        assert "No alert was raised" not in browser_page.content()
        assert "model_degraded" in site.run_text("baseline")


def test_labels_that_match_no_prediction_are_named(browser_page, tmp_path):
    simulation, batch = simulate_until_now(2)
    batches = {"fraud": mismatch_ids(batch)}
    with start_site(tmp_path, simulation.build_config_text(), batches) as site:
        page = site.open_status(browser_page, "labels_unmatched")
        assert "none matched a prediction" in page.text and "compare the ids" in page.text
        assert "still arriving" not in page.text
        assert "Labels match no prediction" in site.run_text("report")


def test_rejected_records_are_named(browser_page, tmp_path, monkeypatch):
    with start_site(tmp_path, "[models.fraud]", {}) as site:
        site.append_messages(site.get_topics()[0], [{"renamed": index} for index in range(30)])
        site.run_iterations()
        page = site.open_status(browser_page, "records_rejected")
        assert "Every record was rejected: 30" in page.text and "monitor rejects" in page.text
        assert site.run_json("baseline")[0]["state"] == "records_rejected"
        monkeypatch.setattr("monitor.server.health_cache.read_input_health", lambda *_: 1 / 0)
        site.run_iterations()
        assert "ZeroDivisionError" in site.open_status(browser_page, "evaluation_failed").text


def test_the_fleet_shows_each_state_with_the_most_urgent_first(browser_page, tmp_path, monkeypatch):
    simulation, healthy = simulate_until_now(DAYS)
    _, short = simulate_until_now(3)
    batches = {
        "good": healthy,
        "stopped": stop_predictions(short, days=1),
        "unmatched": mismatch_ids(short),
        "worse": simulate_until_now(DAYS, changes=(ScheduledChange(16 * DAY, recall=-0.5),))[1],
        "failing": short,
    }
    config_text = "".join(replace(simulation, name=name).build_config_text() for name in batches)
    evaluate_due_hours = ModelEvaluator.evaluate_due_hours

    def fail_for_one_model(evaluator, *arguments, **options):
        if evaluator.model.name == "failing":
            raise ZeroDivisionError
        return evaluate_due_hours(evaluator, *arguments, **options)

    with start_site(tmp_path, config_text, batches) as site:
        monkeypatch.setattr(ModelEvaluator, "evaluate_due_hours", fail_for_one_model)
        site.run_iterations()
        browser_page.goto(site.endpoints.url)
        assert browser_page.locator("h1").inner_text() == "4 of 5 models need attention"
        rows = browser_page.locator("#models > li")
        names, titles = (rows.locator(part).all_inner_texts() for part in ("h2", ".badge"))
        assert list(zip(names, titles, strict=True)) == [
            ("failing", "Evaluation failed"),
            ("worse", "Model degraded"),
            ("unmatched", "Labels match no prediction"),
            ("stopped", "Traffic stopped"),
            ("good", "Healthy"),
        ]
        browser_page.set_viewport_size({"width": 390, "height": 800})
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= 390
        records = site.fetch("/fleet?format=json").json()["models"]
        assert [record["model"] for record in records] == names
        for record in records:
            site.open_status(browser_page, record["state"], record["model"])


def test_data_that_ended_years_ago_is_stale(browser_page, tmp_path):
    simulation = replace(SIMULATION, start=parse_time("2021-01-04"))
    batches = {"fraud": TrafficGenerator(simulation).generate_until(DAYS * DAY).batch}
    with start_site(tmp_path, simulation.build_config_text(), batches) as site:
        page = site.open_status(browser_page, "stale")
        assert "Jan 2021" in page.text and "years ago" in page.text
        assert "last seven days" not in browser_page.locator("main").inner_text().lower()
        (baseline,) = site.run_json("baseline")
        assert (baseline["state"], baseline["verdict"]) == ("stale", "healthy")
        assert "- Now, the data is stale" in site.run_text("report")


def test_a_model_without_a_verdict_is_learning(browser_page, tmp_path):
    with start_simulated_site(tmp_path, 9) as site:
        page = site.open_status(browser_page, "learning")
        assert page.heading == "Learning" and "verdicts begin on" in page.text
        assert "Leave it" not in site.run_text("report")


def test_the_degraded_class_of_three_is_named_with_its_figures(browser_page, tmp_path):
    changes = (
        ScheduledChange(16 * DAY, confusion=(1, 0, 0.5)),
        ScheduledChange(16 * DAY, recall=0.25),
    )
    classes = {"class_names": ("personal", "bulk", "phishing"), "other_classes": (3, 1)}
    with start_simulated_site(tmp_path, DAYS + 1, changes=changes, **classes) as site:
        assert "Recall for bulk fell" in site.open_status(browser_page, "model_degraded").text
        tile = browser_page.locator(".tile").first
        assert tile.locator("h3").inner_text() == "Recall of bulk"
        values = [float(text.strip("%")) for text in tile.locator(".value, dd").all_inner_texts()]
        assert np.argmin(values) == 0
        assert "“bulk”" in browser_page.locator("#causes").inner_text()


def test_a_contradicted_config_is_not_green(browser_page, tmp_path):
    simulation, batch = simulate_until_now(3)
    batch = Batch(batch.predictions.with_columns(score=1 - pl.col("score")), batch.labels)
    with start_site(tmp_path, simulation.build_config_text(), {"fraud": batch}) as site:
        assert "predictions.score" in site.open_status(browser_page, "misconfigured").text
        assert "predictions.score" in site.run("matrix").stderr
