"""`monitor compare`: outcomes and exit codes."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest
from statsmodels.stats.contingency_tables import mcnemar

from monitor.demo.traffic import REGIMES, SimulatedVersion, SimulationConfig
from monitor.util.times import DAY
from tests.query.projects import Project


def create_paired_project(directory, positives, negatives, settings="", labelled=True):
    """Each class lists the items flagged by both, the champion only, the challenger only, none."""
    sizes = [*positives, *negatives]
    old, new = np.repeat([1, 1, 0, 0] * 2, sizes), np.repeat([1, 0, 1, 0] * 2, sizes)
    actual = np.repeat([1] * 4 + [0 if labelled else -1] * 4, sizes)
    return Project.from_columns(
        directory,
        settings,
        id=np.tile(np.arange(actual.size), 2),
        version=np.repeat(["old", "new"], actual.size),
        predicted=np.r_[old, new],
        actual=np.tile(actual, 2),
    )


def run_compare(project, *options):
    """Return the exit code, the verdict, and the JSON records by metric."""
    result = project.run("compare", "old", "new", *options, "--json")
    rows = json.loads(result.stdout)
    return result.exit_code, rows[0]["verdict"], {row.get("figure"): row for row in rows}


def test_recall_p_value_equals_exact_mcnemar(tmp_path):
    exit_code, verdict, rows = run_compare(
        create_paired_project(tmp_path, (700, 30, 12, 258), (40, 10, 10, 2000))
    )
    assert (exit_code, verdict, rows["fpr"]["outcome"]) == (3, "worse", "no different")
    assert rows["recall"]["difference"] == pytest.approx(-0.018)
    assert rows["recall"]["p_value"] == pytest.approx(binomtest(12, 42).pvalue, rel=1e-4)


def test_five_discordant_pairs_do_not_fail_a_release(tmp_path):
    exit_code, verdict, rows = run_compare(
        create_paired_project(tmp_path, (1, 5, 0, 0), (0, 0, 0, 50)), "--by", "recall"
    )
    assert (exit_code, verdict) == (0, "no different")
    assert rows["recall"]["p_value"] == pytest.approx(mcnemar([[1, 5], [0, 0]]).pvalue, rel=1e-4)
    assert rows["recall"]["low"] < rows["recall"]["difference"] < 0 < rows["recall"]["high"]


@pytest.mark.parametrize(
    ("positives", "negatives", "settings", "expected"),
    [
        ((70, 2, 20, 8), (9, 2, 2, 900), "", (0, "better")),
        ((70, 4, 0, 26), (9, 2, 2, 900), "", (0, "no different")),
        ((70, 0, 0, 30), (9, 0, 0, 900), "", (0, "no different")),
        ((70, 9, 9, 12), (9, 0, 12, 900), "", (3, "worse")),
        ((30, 60, 0, 10), (9, 12, 0, 900), "", (3, "worse")),
        ((70, 0, 20, 10), (9, 0, 40, 900), "cost = { fn = 100, fp = 1 }", (0, "better")),
        ((70, 0, 20, 10), (9, 0, 40, 900), "cost = { fn = 1, fp = 100 }", (3, "worse")),
    ],
    ids=["gain", "chance", "identical", "higher fpr", "lower f1", "lower cost", "higher cost"],
)
def test_exit_code_matches_outcome(tmp_path, positives, negatives, settings, expected):
    assert (
        run_compare(create_paired_project(tmp_path, positives, negatives, settings))[:2] == expected
    )


def test_outcome_is_undecided_without_negative_labels(tmp_path):
    project = create_paired_project(tmp_path, (70, 0, 30, 0), (9, 0, 900, 0), labelled=False)
    assert run_compare(project)[:2] == (4, "undecided")


def test_default_challenger_is_newest_version_and_missing_labels_are_estimated(degraded_project):
    recall = degraded_project.run_json("compare")[0]
    assert (recall["challenger"], recall["basis"], recall["outcome"]) == (
        "v2",
        "estimated",
        "better",
    )
    truth = degraded_project.truth.filter(version="v2", actual=1)["predicted"].mean()
    assert recall["challenger_value"] == pytest.approx(truth, abs=0.02)
    assert degraded_project.run("compare", "v2", "v1").exit_code == 3
    assert "it has 'v1', 'v2'" in degraded_project.run("compare", "v1", "v3").stderr


def test_equal_multiclass_versions_with_sparse_audits_are_not_different(tmp_path):
    equal_versions = SimulatedVersion("v1"), SimulatedVersion("v2", shadow=True)
    audit = REGIMES["audit"]
    simulation = SimulationConfig(
        daily_volume=2_000,
        other_classes=(1,) * 19,
        horizon=3 * DAY,
        labelling=audit,
        versions=equal_versions,
    )
    accuracy = json.loads(
        Project.from_simulation(tmp_path, simulation, days=5).run("compare", "--json").stdout
    )[0]
    assert (accuracy["basis"], accuracy["verdict"]) == ("estimated", "no different")
