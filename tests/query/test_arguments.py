"""The Python API and the commands accept and reject the same arguments."""

import numpy as np
import pytest

from monitor.api import Monitor, MonitorError, what_if_counts
from tests.query.projects import Project, build_class_columns


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    columns = build_class_columns(5, 70, 60, 9)
    score = np.where(columns["predicted"], 0.9, 0.1)
    directory = tmp_path_factory.mktemp("arguments")
    return Project.from_columns(
        directory, 'segments = ["shop"]', segment_0="a", score=score, **columns
    )


def get_exit_code(project, command_line):
    try:
        return project.run(*command_line.split()).exit_code
    except SystemExit as usage_error:
        return usage_error.code


@pytest.mark.parametrize(
    ("method", "name", "value", "command_line"),
    [
        ("mistakes", "kind", "FP", "errors --kind FP"),
        ("mistakes", "kind", "", "errors --kind="),
        ("mistakes", "limit", -1, "errors --limit -1"),
        ("mistakes", "limit", 2.5, "errors --limit 2.5"),
        ("mistakes", "limit", True, "errors --limit True"),
        ("matrix", "by", "year", "matrix --by year"),
        ("matrix", "start", 17, "matrix --from 17"),
        ("curve", "end", "tomorrow", "thresholds --all --to tomorrow"),
        ("thresholds", "max_fpr", 5, "thresholds --max-fpr 5"),
        ("thresholds", "min_precision", -0.1, "thresholds --min-precision=-0.1"),
        ("thresholds", "max_flags_per_day", 0, "thresholds --max-flags-per-day 0"),
        ("thresholds", "at", [float("nan")], "thresholds --at nan"),
        ("segments", "rate", "f1", "segments --rate f1"),
        ("segments", "against", "March", "segments --against March"),
        ("compare", "by", "Recall", "compare --by Recall"),
    ],
)
def test_invalid_value_is_rejected_by_api_and_command(project, method, name, value, command_line):
    with project.open_api() as monitor, pytest.raises(MonitorError, match=f"^{name}: "):
        getattr(monitor, method)(**{name: value})
    assert get_exit_code(project, command_line) in (1, 2)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("at", lambda monitor: monitor.thresholds(at=0.3)),
        ("split", lambda monitor: monitor.matrix(split=["shop"])),
        ("field", lambda monitor: monitor.segments(field=1)),
        ("champion", lambda monitor: monitor.compare(1, 2)),
        ("prevalences", lambda monitor: monitor.what_if([0.1, 0.2])),
        ("prevalences", lambda monitor: monitor.what_if(10)),
        ("path", lambda monitor: monitor.report(None)),
        ("week", lambda monitor: monitor.report("review.html", week=10)),
        ("config", lambda _: Monitor(3)),
        ("tp, fp, fn, tn", lambda _: what_if_counts(1, None, 3, 4)),
    ],
)
def test_wrong_type_names_the_parameter(project, name, call):
    with project.open_api() as monitor, pytest.raises(MonitorError, match=f"^{name}: "):
        call(monitor)


def test_limit_zero_returns_all_rows(project):
    with project.open_api() as monitor:
        assert (
            monitor.mistakes(limit=0).height == len(project.run_json("errors", "--limit", 0)) == 130
        )
        assert monitor.mistakes(kind="fp", limit=10**30).height == 70
        assert monitor.mistakes(kind="fn", limit=np.int64(7)).height == 7


def test_reversed_period_is_rejected(project):
    with project.open_api() as monitor, pytest.raises(MonitorError, match="before its end"):
        monitor.mistakes("2026-03-03", "2026-03-02")
    for command in ("errors", "alerts"):
        result = project.run(command, "--from", "2026-03-03", "--to", "2026-03-02")
        assert "before its end" in result.stderr
