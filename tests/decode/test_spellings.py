"""Values that a literal reading would get wrong: zone names, commas and Unicode forms."""

import pytest

from monitor.util.times import format_time
from tests.decode.helpers import (
    decode_labels,
    decode_predictions,
    get_reject_reasons,
    make_prediction,
)


@pytest.mark.parametrize(
    ("text", "timezone", "expected_time"),
    [
        ("2026-03-02 17:00 PST", "America/Los_Angeles", "2026-03-03T01:00:00Z"),
        ("2026-11-01 01:30 PDT", "America/Los_Angeles", "2026-11-01T08:30:00Z"),
        ("2026-11-01 01:30 PST", "America/Los_Angeles", "2026-11-01T09:30:00Z"),
        ("2026-03-02 17:00 UTC", "Europe/Berlin", "2026-03-02T17:00:00Z"),
        ("2026-03-02 17:00 +03", "UTC", "2026-03-02T14:00:00Z"),
        ("2026-03-02 17:00 Asia/Tokyo", "UTC", "2026-03-02T08:00:00Z"),
        ("2026-03-02 17:00 PST", "UTC", None),
        ("2026-03-02 17:00 EST", "America/Los_Angeles", None),
        ("2026-03-02 17:00 CEST", "America/New_York", None),
        ("2026-03-02 17:00 Mars/Base", "UTC", None),
    ],
)
def test_zone_name_is_applied_or_rejected(text, timezone, expected_time):
    text = "{2}.{1}.{0}".format(*text[:10].split("-")) + text[10:]
    settings = f'predictions = {{ time_format = "%d.%m.%Y %H:%M %Z", timezone = "{timezone}" }}'
    batch = decode_predictions([make_prediction(ts=text)], settings)
    if expected_time:
        assert format_time(batch.predictions["ts"][0] // 10**6) == expected_time
    else:
        assert "set `timezone" in get_reject_reasons(batch)[0]


def test_comma_in_a_message_is_decimal_only_if_configured():
    records = [make_prediction(score="0,1"), make_prediction(amount="1,234.5")]
    batch = decode_predictions(records)
    assert batch.predictions["amount"].to_list() == [1234.5]
    assert "select one with `.csv()[INDEX]`" in get_reject_reasons(batch)[0]
    assert decode_predictions(records, 'predictions.decimal = ","').predictions["score"][0] == 0.1


def test_unicode_forms_are_one_segment_value_and_one_class():
    composed, decomposed = "Z\u00fcrich", "Zu\u0308rich"
    records = [make_prediction(city=city) for city in (composed, decomposed, "\ufffd")]
    batch = decode_predictions(records, 'segments = ["city"]')
    assert batch.predictions["segment_0"].to_list() == [composed] * 2
    labels = decode_labels([{"id": 1, "label": decomposed}], f'labels.values."{composed}" = 1')
    assert labels.labels["actual"].to_list() == [1]


@pytest.mark.parametrize(
    ("value", "setting"),
    [
        (0.9, 'score = "prediction"'),
        ({"p": 0.9}, 'score = "prediction.p"'),
        ([0.1, 0.9], 'scores = "prediction"'),
    ],
)
def test_field_named_prediction_can_be_the_score(value, setting):
    batch = decode_predictions([{"id": 1, "prediction": value}], f"predictions.{setting}")
    assert batch.predictions.select("predicted", "score").rows() == [(1, 0.9)]


def test_probability_as_class_names_the_setting():
    batch = decode_predictions([{"id": 1, "prediction": 0.9}])
    assert "map a probability with `score`" in get_reject_reasons(batch)[0]
