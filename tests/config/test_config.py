import re

import pytest

from monitor.config.load import load_config, parse_config
from monitor.domain.timeline import LabelGap, Timeline
from monitor.util.errors import MonitorError
from monitor.util.times import DAY


def test_empty_model_has_documented_defaults():
    model = parse_config("[models.fraud]").select_model(None)
    assert (model.name, model.class_names, model.positive_index) == ("fraud", ("0", "1"), 1)
    assert (model.threshold, model.horizon, model.retention_seconds) == (0.5, 90 * DAY, 135 * DAY)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[models.a]\nhorizn = '3d'", "`models.a`: unknown key `horizn`; did you mean `horizon`?"),
        ("[models.a]\nhorizon = 3", "`models.a.horizon`: '3' is not a duration"),
        (
            "[models.a]\nunlabelled = 'neg'",
            "must be one of 'correct', 'negative', 'unknown', 'unobserved'",
        ),
        ("[models.a]\nthreshold = 'high'", "`models.a.threshold`"),
        ("[models.a]\nthreshold = nan", "`threshold`"),
        ("[models.a]\npositive = 'fraud'", "`positive` must be one of `classes`: 0, 1"),
        ("[models.a]\nclasses = ['a', 'A']", "different names"),
        ("[models.a]\nwindow = '7m'", "`window` must divide an hour"),
        ("[models.a]\nretention = '1d'", "`retention`"),
        ("[models.a]\nsegments = ['version']", "`segments`"),
        ("[models.a.labels]\ntopc = 'x'", "`models.a.labels`: unknown key `topc`; did you mean"),
        ("[model.a]", "did you mean `models`?"),
        ("[models]\nhorizon = '3d'", "[models.fraud]"),
        ("horizon = '3d'", "[models.NAME]"),
    ],
)
def test_validation_error_names_the_key(text, expected_message):
    with pytest.raises(MonitorError, match=re.escape(expected_message)):
        parse_config(text)


def test_database_precedence_is_flag_then_environment_then_file(tmp_path, monkeypatch):
    path = tmp_path / "monitor.toml"
    path.write_text('\ufeffdatabase = "file"\r\n', encoding="utf-8")
    assert load_config(path).database == "file"
    monkeypatch.setenv("MONITOR_DATABASE", "environment")
    assert load_config(path).database == "environment"
    assert load_config(path, "flag").database == "flag"


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ((), 90),
        (((95, None),), 85),  # an open gap: label age is frozen at 95
        (((92, 95),), 87),
        (((50, 60),), 90),  # ends before the rewound interval
        (((92, 96), (94, 98)), 84),  # overlapping gaps count once
    ],
)
def test_label_age_is_frozen_during_label_gap(gaps, expected):
    assert Timeline(100, tuple(map(LabelGap._make, gaps))).subtract_duration(10) == expected
