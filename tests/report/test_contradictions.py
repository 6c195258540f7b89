"""A contradicted config in the review, the status page, `check` and the advice commands."""

import numpy as np
import polars as pl
import pytest

from tests.query.projects import Project, generate_times

SETTINGS = 'horizon = "2d"\ncost = { fp = 1, fn = 0.1 }\n'
SCORES = np.random.default_rng(0).random(3_000)
TIMES = generate_times(len(SCORES), 8)
REPORTS = np.where((SCORES > 0.4) & (SCORES < 0.5), 1, -1)


@pytest.fixture(scope="module")
def spam_project(tmp_path_factory):
    directory, settings = tmp_path_factory.mktemp("spam"), f'{SETTINGS}unlabelled = "negative"'
    return Project.from_columns(directory, settings, at=TIMES, score=SCORES, actual=REPORTS)


def test_review_and_status_page_name_the_setting_and_withhold_rates(spam_project):
    markdown = spam_project.run_text("report")
    assert "Correct the config" in markdown and '`unlabelled = "correct"`' in markdown
    assert "%" not in markdown and "threshold" not in markdown
    for page in spam_project.render_status_page(), spam_project.render_page():
        assert "<code>unlabelled = &#34;correct&#34;</code>" in page
        assert 'class="tile"' not in page and 'id="thresholds"' not in page


@pytest.mark.parametrize("command", ["thresholds", "what-if"])
def test_advice_commands_name_the_setting(spam_project, command):
    result = spam_project.run(command)
    assert result.exit_code == 1 and '`unlabelled = "correct"`' in result.stderr


def test_check_finds_it_in_the_database_and_in_files(spam_project):
    items = pl.DataFrame({"ts": TIMES, "score": SCORES, "label": REPORTS}).with_row_index("id")
    paths = [spam_project.directory / name for name in ("predictions.csv", "labels.csv")]
    items.drop("label").write_csv(paths[0])
    items.filter(label=1).drop("score").write_csv(paths[1])
    result = spam_project.run("check", *paths)
    assert result.exit_code == 1
    assert "m: stored counts\n  problem" in result.stdout
    assert "m: sampled counts\n  warning" in result.stdout
    assert result.stdout.count('`unlabelled = "correct"`') == 2


def test_changing_the_setting_clears_it(spam_project, tmp_path):
    project = Project(tmp_path, f'[models.m]\n{SETTINGS}unlabelled = "correct"', spam_project.url)
    markdown = project.run_text("report")
    assert "Correct the config" not in markdown and "Predictions: **" in markdown
    (live, *_) = project.run_json("thresholds", "--to", "2026-03-06")
    assert live["precision"] == 1


def test_confidence_as_score_withholds_only_thresholds(tmp_path):
    actual = (SCORES > 0.8).astype(int)
    confidence = np.where(actual, 0.7, 0.95)
    project = Project.from_columns(
        tmp_path, SETTINGS, at=TIMES, score=confidence, predicted=actual, actual=actual
    )
    markdown = project.run_text("report")
    assert "`predictions.score`" in markdown and "Precision: **100%**" in markdown
    assert "ROC" not in project.render_page()
    assert "`predictions.score`" in project.run("thresholds").stderr
