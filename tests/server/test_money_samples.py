"""The samples by amount and by action agree with `monitor matrix`."""

import pytest

from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.server import catalogue
from monitor.server.span_samples import build_count_samples, build_estimate_samples
from monitor.store.database import Database
from monitor.util.times import DAY
from tests.query.test_actions import PRICES, build_ladder_project


def test_samples_match_the_matrix_command(tmp_path):
    project, spans = build_ladder_project(tmp_path, PRICES, "unobserved"), {"30d": 30 * DAY}
    with Database(project.url) as database:
        evaluator = ModelEvaluator.load(database, project.model, 30 * DAY)
    samples = [*build_count_samples(evaluator, spans), *build_estimate_samples(evaluator, spans)]
    values = {(metric, *labels): value for metric, labels, value in samples}
    assert len(values) == len(samples)
    assert all(len(metric.labels) == len(labels) for metric, labels, _ in samples)

    span, (total,) = ("m", "all", "30d", "now"), project.run_json("matrix")
    estimate = total["estimate"]
    for name, metric in catalogue.AMOUNT_FIGURES.items():
        assert values[metric, *span] == pytest.approx(estimate[name], rel=1e-3)
    bounds = [values[catalogue.COST_INTERVAL, *span, "", bound] for bound in catalogue.BOUNDS]
    assert bounds == pytest.approx(estimate["intervals"]["cost"], rel=1e-3)
    assert values[catalogue.UNOBSERVED, *span, "bounds"] == pytest.approx(total["unlabelled"])
    amounts = [
        value
        for key, value in values.items()
        if key[:4] == (catalogue.ACTION_AMOUNT, "m", "30d", "now")
    ]
    assert sum(amounts) == pytest.approx(project.truth["amount"].sum())
    for row in project.run_json("matrix", "--split", "action"):
        labels = ("m", "30d", "now", row["action"])
        positives = row["estimate"]["tp"] + row["estimate"]["fn"]
        assert values[catalogue.ACTION_PREDICTIONS, *labels] == row["predictions"]
        assert values[catalogue.ACTION_POSITIVES, *labels] == pytest.approx(positives, rel=1e-3)
