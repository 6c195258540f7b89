"""Each contradiction, and the correct configs that resemble it."""

import numpy as np
import polars as pl
import pytest

from monitor.domain.buckets import AGE_EDGES, find_age_buckets, find_score_bins
from monitor.domain.counts import ALL_PREDICTIONS, Counts
from monitor.domain.timeline import LabelGap, Timeline
from monitor.query.contradictions import describe_contradiction
from monitor.stats.contradictions import affects_rates, find_contradictions, get_delay_range
from monitor.util.times import DAY, WEEK
from tests.stats.periods import parse_model

SETTLED, YOUNG = Timeline(4 * WEEK), Timeline(DAY)
EMPTY = Counts()
NEGATIVE, CORRECT = 'unlabelled = "negative"', 'unlabelled = "correct"'
UNOBSERVED = f'{NEGATIVE}\nunlabelled_flagged = "unobserved"'
ACTIONS = f"""{NEGATIVE}
predictions.action = "decision"
actions = {{ approve.predicted = 0, review.predicted = 1, decline.predicted = 1 }}
"""


def build_cells(predicted, item_count, *label_counts, action="", label_weight=1):
    """Return the rows of one stratum. `label_counts` are by class."""
    items = np.array([item_count, *label_counts])
    labelled = sum(label_counts)
    weight, weight_sq = (
        np.array([item_count + labelled * (factor - 1), *items[1:] * factor], dtype=float)
        for factor in (label_weight, label_weight**2)
    )
    actual = np.arange(len(items)) + ALL_PREDICTIONS
    return pl.DataFrame(
        {"actual": actual, "items": items, "weight": weight, "weight_sq": weight_sq}
    ).with_columns(start=0, action=pl.lit(action), predicted=predicted)


def describe_all(settings, *strata, timeline=SETTLED, ages=EMPTY.ages, scores=EMPTY.scores):
    model, cells = parse_model(settings), pl.concat(strata or [EMPTY.cells])
    found = find_contradictions(model, timeline, cells, ages, scores)
    return "\n".join(describe_contradiction(model, one) for one in found)


MISSES = build_cells(0, 50_000, 0, 200)


@pytest.mark.parametrize(
    ("settings", "strata", "expected_settings"),
    [
        (
            NEGATIVE,
            [MISSES, build_cells(1, 9_000, 0, 2)],
            ['unlabelled = "correct"', 'unlabelled_flagged = "unobserved"'],
        ),
        (NEGATIVE, [MISSES, build_cells(1, 9_000, 40, 0)], ['unlabelled = "correct"']),
        (
            ACTIONS,
            [
                build_cells(1, 900, 500, 400, action="review"),
                build_cells(1, 900, 0, 0, action="decline"),
            ],
            ['actions.decline.unlabelled = "unobserved"'],
        ),
        (NEGATIVE, [build_cells(1, 9_000, 0, 0)], ["id", "labels"]),
        ("", [MISSES, build_cells(1, 900, 300, 400)], ['unlabelled = "negative"']),
        (
            "",
            [MISSES, build_cells(1, 900, 0, 0)],
            ['unlabelled = "correct"', 'unlabelled = "negative"'],
        ),
        (
            "labels.constant = 1",
            [build_cells(1, 900, 0, 400)],
            ['unlabelled_flagged = "negative"'],
        ),
        ("classes = [0, 1, 2]", [build_cells(0, 900, 0, 20, 20)], ['unlabelled = "correct"']),
        (
            UNOBSERVED,
            [MISSES, build_cells(1, 900, 100, 200)],
            ['unlabelled_flagged = "unknown"', "predictions.weight"],
        ),
        (CORRECT, [build_cells(0, 50_000, 900, 20)], ['unlabelled = "unknown"']),
        (CORRECT, [MISSES, build_cells(1, 900, 0, 400)], ['unlabelled_flagged = "negative"']),
    ],
)
def test_contradicted_policy_names_the_setting(settings, strata, expected_settings):
    assert describe_all(settings, *strata).split("`")[1::2] == expected_settings


@pytest.mark.parametrize(
    ("settings", "strata"),
    [
        pytest.param(NEGATIVE, [MISSES, build_cells(1, 200, 0, 0)], id="few flags"),
        pytest.param(NEGATIVE, [MISSES, build_cells(1, 9_000, 0, 90)], id="low precision"),
        pytest.param(NEGATIVE, [MISSES, build_cells(1, 900, 800, 0)], id="flags are cleared"),
        pytest.param(CORRECT, [MISSES, build_cells(1, 9_000, 40, 3)], id="retracted reports"),
        pytest.param(UNOBSERVED, [MISSES, build_cells(1, 9_000, 40, 0)], id="appeals"),
        pytest.param(
            UNOBSERVED, [MISSES, build_cells(1, 900, 20, 40, label_weight=20)], id="hold-out"
        ),
        pytest.param("", [build_cells(0, 50_000, 900, 0)], id="audit finds no positive"),
        pytest.param("", [build_cells(1, 9_000, 0, 900)], id="audit of a precise model"),
        pytest.param(
            "", [build_cells(0, 9_000, 500, 1), build_cells(1, 900, 40, 0)], id="small audit"
        ),
        pytest.param(CORRECT, [build_cells(0, 900, 880, 20)], id="every item is labelled"),
    ],
)
def test_correct_config_has_no_contradiction(settings, strata):
    assert describe_all(settings, *strata) == ""


@pytest.mark.parametrize("settings", ["", NEGATIVE])
def test_missing_labels_are_no_evidence_before_the_horizon(settings):
    strata = MISSES, build_cells(1, 9_000, 0, 0)
    assert describe_all(settings, *strata)
    assert describe_all(settings, *strata, timeline=YOUNG) == ""


def test_fully_labelled_rows_do_not_depend_on_a_policy():
    model, cells = parse_model(NEGATIVE), pl.concat([MISSES, build_cells(1, 9_000, 0, 0)])
    (found,) = find_contradictions(model, SETTLED, cells, EMPTY.ages, EMPTY.scores)
    assert affects_rates(found, model, SETTLED, cells)
    assert not affects_rates(found, model, SETTLED, pl.concat([MISSES, build_cells(1, 9, 4, 5)]))


def build_ages(actual, weight_by_age_days):
    ages = find_age_buckets(AGE_EDGES, DAY * np.array(list(weight_by_age_days)))
    rows = pl.DataFrame({"age": ages, "weight": map(float, weight_by_age_days.values())})
    return rows.with_columns(weight_sq="weight", actual=actual, predicted=0, action=pl.lit(""))


def test_late_labels_name_a_horizon_that_covers_them():
    text = describe_all(NEGATIVE, ages=build_ages(1, {2: 300, 9: 100, 12: 50, 60: 1}))
    assert "Of 451 labels of one class, 151 arrived" in text
    assert '`horizon = "13d"`' in text


@pytest.mark.parametrize(
    "ages",
    [build_ages(1, {2: 3_000, 9: 100}), build_ages(1, {2: 9, 9: 9}), build_ages(0, {9: 9_000})],
    ids=["small share", "few labels", "settled class"],
)
def test_harmless_late_labels_are_no_contradiction(ages):
    assert describe_all(NEGATIVE, ages=ages) == ""


def test_labels_delayed_by_a_gap_are_no_evidence():
    timeline = Timeline(8 * WEEK, (LabelGap(WEEK, 3 * WEEK),))
    assert get_delay_range(parse_model(), timeline) == (3 * WEEK, 7 * WEEK)


@pytest.mark.parametrize(
    ("mapping", "is_contradicted"),
    [("probability", False), ("rules", False), ("confidence", True), ("inverted", True)],
)
@pytest.mark.parametrize("mean_margin", [-3, 1])
def test_score_must_rank_with_the_decision(mapping, is_contradicted, mean_margin):
    rng = np.random.default_rng(0)
    score = 1 / (1 + np.exp(-rng.normal(mean_margin, 2, 5_000)))
    is_flagged = (score >= 0.5) | ((mapping == "rules") & (rng.random(len(score)) < 0.05))
    logged = {"confidence": np.maximum(score, 1 - score), "inverted": 1 - score}.get(mapping, score)
    rows = pl.DataFrame({"bin": find_score_bins(logged), "predicted": is_flagged.astype(int)})
    rows = rows.with_columns(version=pl.lit("v1"), actual=ALL_PREDICTIONS, weight=1, weight_sq=1)
    assert ("`predictions.score`" in describe_all("", scores=rows)) == is_contradicted
    assert describe_all("", scores=rows.head(150)) == ""
