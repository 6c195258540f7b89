"""Actions, outcomes that are never seen and reported errors, as the commands show them."""

import numpy as np
import pytest

from monitor.api import MonitorError
from monitor.util.times import DAY, format_time
from tests.query.projects import MONDAY, Project, generate_times

ITEM_COUNT, DAY_COUNT = 40_000, 28
LADDER = """
horizon = "2d"
actions.approve = {{ predicted = 0 }}
actions.review = {{ predicted = 1, threshold = 0.5 }}
actions.decline = {{ predicted = 1, threshold = 0.8, unlabelled = "{policy}" }}
cost = {{ {cost} }}
"""
PRICES = "tp = 2, fp = 8, fn = { fixed = 15, share = 1 }"


def simulate_items(seed=0):
    """Return columns whose scores are calibrated: each is its item's probability of a positive."""
    rng = np.random.default_rng(seed)
    score = rng.beta(0.3, 1.5, ITEM_COUNT).clip(0.001, 0.999)
    return {
        "score": score,
        "actual": (rng.random(ITEM_COUNT) < score).astype(int),
        "amount": rng.lognormal(2, 1, ITEM_COUNT),
        "at": generate_times(ITEM_COUNT, DAY_COUNT),
    }


def build_ladder_project(directory, cost, policy="unknown"):
    items = simulate_items()
    action = np.select(
        [items["score"] >= 0.8, items["score"] >= 0.5], ["decline", "review"], "approve"
    )
    is_hidden = (action == "decline") & (policy == "unobserved")
    columns = items | {"action": action, "actual": np.where(is_hidden, -1, items["actual"])}
    project = Project.from_columns(directory, LADDER.format(cost=cost, policy=policy), **columns)
    project.truth = items | {"action": action}
    return project


@pytest.fixture(scope="module")
def declining_project(tmp_path_factory):
    return build_ladder_project(tmp_path_factory.mktemp("declining"), PRICES, "unobserved")


def test_split_by_action_partitions_the_predictions(declining_project):
    rows = {row["action"]: row for row in declining_project.run_json("matrix", "--split", "action")}
    names, counts = np.unique(declining_project.truth["action"], return_counts=True)
    assert {name: row["predictions"] for name, row in rows.items()} == dict(
        zip(names, counts, strict=True)
    )
    truth = declining_project.truth
    low, high = rows["decline"]["estimate"]["intervals"]["precision"]
    assert 0.6 < low < truth["actual"][truth["action"] == "decline"].mean() < high
    assert rows["decline"]["estimate"]["unobserved"][0]["method"] == "bounds"


def test_review_names_the_method_and_sizes_a_holdout(declining_project):
    page = declining_project.render_page()
    assert "items in decline never get a label" in page
    assert "A random hold-out of" in page
    assert "Boundaries between actions" in page


def test_no_advice_depends_on_unobserved_outcomes(tmp_path):
    """At these prices a flag pays above a share of 90%, which the bounds leave open."""
    project = build_ladder_project(tmp_path, "fp = 9, fn = 1", "unobserved")
    rows = {row["role"]: row for row in project.run_json("thresholds", "--at", "0.7", "1")}
    assert (
        0 < rows["at 0.7"]["saving_low"] < rows["at 0.7"]["saving"] < rows["at 0.7"]["saving_high"]
    )
    truth = project.truth
    expected = np.where(truth["actual"], -1, 9)[truth["score"] >= 0.5].sum()
    assert rows["at 1"]["saving_low"] < expected < rows["at 1"]["saving_high"]
    widths = [rows[role]["saving_high"] - rows[role]["saving_low"] for role in ("at 0.7", "at 1")]
    assert widths[1] > 1.5 * widths[0]


@pytest.mark.parametrize("review_limit", [1e6, 150])
def test_boundaries_match_exhaustive_search(tmp_path, review_limit):
    project = build_ladder_project(
        tmp_path, "tp = 3, fp = 3, fn = 30, boundary_prices.decline = { tp = 0, fp = 12 }"
    )
    score, actual = project.truth["score"], project.truth["actual"]
    edges = np.arange(1, 101) / 100
    positives, negatives = (np.sort(score[actual == value]).searchsorted(edges) for value in (1, 0))
    reviews = (positives + negatives) - (positives + negatives)[:, None]
    costs = 30 * positives[:, None] + 3 * reviews + 12 * (negatives[-1] - negatives)
    is_feasible = (reviews >= 0) & (reviews / DAY_COUNT <= review_limit)

    with project.open_api() as monitor:
        rows = monitor.boundaries(max_per_day={"review": review_limit})
    assert rows["action"].to_list() == ["review", "decline"]
    assert rows["live_threshold"].to_list() == [0.5, 0.8]
    assert rows["items_per_day"][0] <= review_limit
    assert rows["saving"][0] == pytest.approx(costs[49, 79] - costs[is_feasible].min())


def test_boundary_between_equal_prices_stays(declining_project):
    review, decline = declining_project.run_json("thresholds", "--max-per-day", "review=200")
    assert (decline["tunable"], decline["threshold"]) == (False, 0.8)
    assert review["threshold"] < 0.5
    assert 180 < review["items_per_day"] <= 200


def test_unknown_action_in_a_limit_is_named(declining_project):
    with declining_project.open_api() as monitor, pytest.raises(MonitorError, match="'reveiw'"):
        monitor.boundaries(max_per_day={"reveiw": 5})


def build_report_project(directory, settings=""):
    """Return a project in which 40% of the misses and 50% of the false alarms are reported."""
    items = simulate_items()
    is_flagged = items["score"] >= 0.5
    share = np.where(is_flagged, 0.5 if settings else 0, 0.4)
    # A systematic sample, so that the realised shares are the configured ones.
    is_error = items["actual"] != is_flagged
    error_index = np.where(
        is_flagged, (is_error & is_flagged).cumsum(), (is_error & ~is_flagged).cumsum()
    )
    is_reported = is_error & (error_index % 10 < 10 * share)
    project = Project.from_columns(
        directory,
        f'horizon = "2d"\nunlabelled = "correct"\ncost = {{ fp = 1, fn = 5 }}\n{settings}',
        **items | {"actual": np.where(is_reported, items["actual"], -1)},
    )
    project.truth = items
    return project


def test_one_reported_direction_gets_no_threshold_advice(tmp_path):
    project = build_report_project(tmp_path)
    assert project.run_json("matrix")[0]["as_reported"]
    assert "as reported" in project.run_text("matrix")
    assert [row["role"] for row in project.run_json("thresholds")] == ["live"]
    assert "no threshold is advised, as no false alarm was reported" in project.run_text("report")


def test_reported_shares_scale_rates_and_thresholds(tmp_path):
    project = build_report_project(tmp_path, "reported_share = { fn = 0.4, fp = 0.5 }")
    score, actual, times = (project.truth[name] for name in ("score", "actual", "at"))
    end = MONDAY + 21 * DAY
    (row,) = project.run_json("matrix", "--to", format_time(end))
    low, high = row["estimate"]["intervals"]["recall"]
    assert not row["as_reported"]
    assert low < (score >= 0.5)[(actual == 1) & (times < end)].mean() < high < row["recall"]

    _, cheapest = project.run_json("thresholds")
    is_moved = (cheapest["threshold"] <= score) & (score < 0.5)
    assert cheapest["threshold"] == pytest.approx(1 / 6, abs=0.06)
    assert (
        0
        < cheapest["saving_low"]
        < np.where(actual, 5, -1)[is_moved].sum()
        < cheapest["saving_high"]
    )
