"""The figures that `monitor demo` prints for each scenario agree with the simulation's truth."""

import re
from dataclasses import replace

import polars as pl
import pytest

from monitor.cli import main
from monitor.demo.scenario import SCENARIOS, SURGE_START_SECONDS
from monitor.demo.traffic import TrafficGenerator


@pytest.fixture
def run_demo(tmp_path, monkeypatch, capsys):
    def run(name):
        """Return the summary of weeks 1 to 4 at a low volume, and their TP, FP and FN rows."""
        simulation = replace(SCENARIOS[name].simulation, daily_volume=2_000)
        monkeypatch.setitem(SCENARIOS, name, SCENARIOS[name]._replace(simulation=simulation))
        assert main(["demo", "--scenario", name, "--output", str(tmp_path)]) == 0
        assert "<svg" in (tmp_path / "review.html").read_text()
        truth = TrafficGenerator(simulation).generate_until(SURGE_START_SECONDS).truth
        positive, flagged = (
            pl.col(one) == simulation.class_count - 1 for one in ("actual", "predicted")
        )
        cells = (positive & flagged, ~positive & flagged, positive & ~flagged)
        summary = capsys.readouterr().out.partition("Weeks 5-6")[0]
        return summary, *map(truth.filter, cells)

    return run


def read_figure(summary, label):
    return float(re.search(rf"{label} ([\d,.]+)", summary)[1].replace(",", ""))


def test_card_demo_bounds_precision_and_prices_the_errors(run_demo):
    summary, tp, fp, fn = run_demo("card")
    low, high = map(float, re.search(r"from ([\d.]+)% to ([\d.]+)%", summary).groups())
    assert low <= 100 * tp.height / (tp.height + fp.height) <= high < low + 30
    assert re.search(r"approve 9\S+, review \S+, decline \S+", summary)
    caught, missed = tp["amount"].sum(), fn["amount"].sum()
    expected_recall = 100 * caught / (caught + missed)
    assert read_figure(summary, "recall by amount") == pytest.approx(expected_recall, rel=0.15)
    cost = 3 * fp.height + 0.1 * fp["amount"].sum() + 15 * fn.height + missed
    assert read_figure(summary, "cost a day") == pytest.approx(cost / 28, rel=0.05)


@pytest.mark.parametrize(("name", "recall_tolerance"), [("spam", 1), ("mail", 4)])
def test_demo_estimates_rates_from_a_sample_of_labels(run_demo, name, recall_tolerance):
    summary, tp, fp, fn = run_demo(name)
    precision, recall = (100 * tp.height / (tp.height + errors.height) for errors in (fp, fn))
    assert read_figure(summary, "precision") == pytest.approx(precision, abs=1)
    assert read_figure(summary, "recall") == pytest.approx(recall, abs=recall_tolerance)
