"""Progress output on a terminal and on a redirected stream."""

import sys

import pytest

from monitor.util import progress
from monitor.util.progress import ProgressReporter


def report_steps(monkeypatch, total, **options):
    """Complete 1,000 records every 10 seconds, five times."""
    monkeypatch.setattr(progress, "monotonic", iter(range(0, 60, 10)).__next__)
    with ProgressReporter("counting", total, "records", **options) as reporter:
        for _ in range(5):
            reporter.add_completed(1_000)


@pytest.mark.parametrize(
    ("total", "expected_amounts"),
    [
        (5_000, ["2,000 of 5,000 records (40%)", "4,000 of 5,000 records (80%)"]),
        (None, ["2,000 records", "4,000 records"]),
    ],
)
def test_redirected_output_gets_one_line_per_interval(monkeypatch, capsys, total, expected_amounts):
    report_steps(monkeypatch, total)
    first, second = expected_amounts
    assert capsys.readouterr() == (
        "",
        f"counting: {first} after 00:20\ncounting: {second} after 00:40\n",
    )


def test_terminal_gets_a_bar_and_no_lines(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    report_steps(monkeypatch, 5_000)
    output = capsys.readouterr().err
    assert output.startswith("\rcounting")
    assert "\n" not in output


def test_disabled_reporter_prints_nothing(monkeypatch, capsys):
    report_steps(monkeypatch, 5_000, is_enabled=False)
    assert capsys.readouterr() == ("", "")
