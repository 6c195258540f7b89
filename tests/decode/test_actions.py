"""Actions from a logged field and from a ladder of thresholds, and numeric segments."""

import pytest

from monitor.util.errors import MonitorError
from tests.decode.helpers import decode_predictions, make_config, make_prediction

LADDER = """
actions.decline = { predicted = 1, threshold = 0.9, thresholds = { v2 = 0.7 } }
actions.approve = { predicted = 0 }
actions.review = { predicted = 1, threshold = 0.5 }
"""
LOGGED = """
predictions = { action = "decision", values = { ok = "approve" }, skip = ["test"] }
actions = { approve = { predicted = 0 }, decline = { predicted = 1 } }
"""


def test_logged_action_gives_class_and_unknown_one_is_rejected():
    decisions = ["Decline", "ok", "test", "hold", None]
    batch = decode_predictions([make_prediction(decision=value) for value in decisions], LOGGED)
    assert batch.predictions.select("action", "predicted").rows() == [
        ("decline", 1),
        ("approve", 0),
    ]
    unknown, missing = (reject.reason for reject in batch.rejects)
    assert "hold" in unknown and "is not an action (approve, decline)" in unknown
    assert missing == "`decision` is missing"


def test_ladder_applies_where_no_action_is_logged():
    records = [make_prediction(score=score) for score in (0.49, 0.5, 0.8, 0.9)]
    records += [make_prediction(score=0.8, version="v2")]
    expected = ["approve", "review", "review", "decline", "decline"]
    assert decode_predictions(records, LADDER).predictions["action"].to_list() == expected
    records += [make_prediction(score=0.95, decision="approve")]
    batch = decode_predictions(records, LADDER + 'predictions.action = "decision"')
    assert batch.predictions["action"].to_list() == [*expected, "approve"]


def test_numeric_segment_is_read_as_number():
    records = [make_prediction(age=value) for value in (3, "2.5", None, "old")]
    batch = decode_predictions(records, 'segments = ["age"]\nnumeric_segments = ["age"]')
    assert batch.predictions["segment_0"].to_list() == [3, 2.5, None]
    assert len(batch.rejects) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("actions.a = { predicted = 0 }", "needs `predictions.action`"),
        ('predictions.action = "decision"', "needs `actions`"),
        (LADDER + "actions.hold = { predicted = 1 }", "every action but"),
        (LADDER + "actions.hold = { predicted = 1, threshold = 0.8 }", "for version 'v2'"),
        (LADDER + "actions.hold = { predicted = 2, threshold = 0.1 }", "hold.predicted"),
        ("reported_share.fn = 0.3", 'needs `unlabelled = "correct"`'),
    ],
)
def test_inconsistent_settings_are_refused(settings, message):
    with pytest.raises(MonitorError, match=message):
        make_config(settings)
