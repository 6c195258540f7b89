"""Conversion of each field's values, and the reasons for rejects."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.decode.limits import MAX_DEPTH, MAX_RECORD_BYTES
from tests.decode.helpers import (
    EVENT_TIME_US,
    KAFKA_TIMESTAMP_MS,
    NOW_SECONDS,
    decode_labels,
    decode_predictions,
    get_reject_reasons,
    make_prediction,
)


def make_nested_record(depth):
    """Return a prediction nested to `depth` levels, in an unmapped field."""
    return b'{"id": "a", "score": 1, "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("raw_value", "expected_id"),
    [
        (17, "17"),
        (17.0, "17"),
        ("17.0", "17"),
        (" 17 ", "17"),
        ("017", "017"),
        ("1.50", "1.50"),
        ("1e5", "1e5"),
        (2**53 + 1, "9007199254740993"),
        (2**64 + 1, "18446744073709551617"),
        ("é" * 128, "é" * 128),
    ],
)
@pytest.mark.parametrize("other_id", [1, 1.5, "x"])
def test_id_is_independent_of_its_type_and_other_rows(raw_value, expected_id, other_id):
    assert (
        decode_predictions([make_prediction(other_id), make_prediction(raw_value)]).predictions[
            "id"
        ][1]
        == expected_id
    )


@pytest.mark.parametrize(
    "raw_value",
    [
        "2026-03-02T10:00:00Z",
        "2026-03-02T10:00:00.000Z",
        "2026-03-02T10:00:00.000000000+00:00",
        "2026-03-02t10:00:00z",
        "2026-03-02 10:00:00",
        "2026-03-02 10:00",
        "2026-03-02 10:00:00 UTC",
        "2026-03-02 10:00:00,000",
        "2026-03-02 05:00:00-05",
        "2026-03-02T15:30:00+05:30",
        "2026-03-02T11:00:00+0100",
        "2026-03-02 11:00:00 +0100",
        "2026-03-02T11:00+01:00[Europe/Berlin]",
        "2026/3/2 10:00:00",
        "20260302T100000Z",
        "Mon, 02 Mar 2026 10:00:00 GMT",
        "Mon, 02 Mar 2026 11:00:00 +0100",
        "2 March 2026 10:00",
        1_772_445_600,
        1_772_445_600.0,
        "1772445600",
        "1772445600.000",
        1_772_445_600_000,
        1_772_445_600_000_000,
        1_772_445_600_000_000_000,
    ],
)
def test_common_time_formats_are_parsed(raw_value):
    for records in (
        [make_prediction(ts=raw_value)],
        [make_prediction(), make_prediction(ts=raw_value)],
    ):
        assert decode_predictions(records).predictions["ts"].to_list() == [EVENT_TIME_US] * len(
            records
        )


@pytest.mark.parametrize(
    ("setting", "raw_value", "offset_hours"),
    [
        ('time_format = "%d/%m/%Y %H:%M"', "02/03/2026 10:00", 0),
        ('time_format = "%m/%d/%Y %I:%M %p"', "03/02/2026 1:00 PM", 3),
        ('time_format = "%Y%m%d"', 20260302, -10),
        ('time_format = "%d/%m/%Y"', "2026-03-02T10:00:00Z", 0),
        ('time_format = "epoch_s"', 0, -EVENT_TIME_US / 3.6e9),
        ('timezone = "Europe/Berlin"', "2026-03-02 10:00:00", -1),
        ('timezone = "Europe/Berlin"', "2026-03-02", -11),
        ('timezone = "Europe/Berlin"', "2026-03-02T10:00:00Z", 0),
        ('timezone = "Europe/Berlin"', 1_772_445_600, 0),
        ('timezone = "Asia/Tokyo"\ntime_format = "%d.%m.%Y %H:%M"', "02.03.2026 19:00", 0),
    ],
)
def test_configured_time_format_and_timezone_are_applied(setting, raw_value, offset_hours):
    batch = decode_predictions(
        [make_prediction(ts=raw_value)], f"[models.m.predictions]\n{setting}"
    )
    assert batch.predictions["ts"].to_list() == [EVENT_TIME_US + offset_hours * 3_600_000_000]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.datetimes(datetime(1971, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
            st.sampled_from([0, 0, 330, -480]),
            st.sampled_from("T "),
            st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
        ),
        min_size=1,
    )
)
def test_iso_times_match_datetime_fromisoformat(time_specs):
    texts = [
        timestamp.astimezone(timezone(timedelta(minutes=offset))).isoformat(separator, precision)
        for timestamp, offset, separator, precision in time_specs
    ]
    epoch = datetime.fromtimestamp(0, UTC)
    expected = [
        (datetime.fromisoformat(text) - epoch) // timedelta(microseconds=1) for text in texts
    ]
    assert (
        decode_predictions([make_prediction(ts=text) for text in texts]).predictions["ts"].to_list()
        == expected
    )


def test_missing_time_defaults_to_kafka_timestamp():
    assert decode_predictions([make_prediction(ts=None), make_prediction()]).predictions[
        "ts"
    ].to_list() == [
        KAFKA_TIMESTAMP_MS * 1000,
        EVENT_TIME_US,
    ]
    assert decode_labels([{"id": 1, "label": 1}]).labels["ts"].to_list() == [
        KAFKA_TIMESTAMP_MS * 1000
    ]
    configured_batch = decode_predictions([make_prediction()], 'predictions.ts = "$timestamp"')
    assert configured_batch.predictions["ts"].to_list() == [KAFKA_TIMESTAMP_MS * 1000]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (None, "tombstone"),
        (b"", "it is empty"),
        (b'{"id": "a", "sc', "not valid JSON"),
        (b'{"id": "a", "score": 1}{"id": "b", "score": 1}', "not valid JSON"),
        (b'{"id": "\xff", "score": 1}', "not valid JSON"),
        (b'{"id": "\\ud800", "score": NaN}', "not valid JSON"),
        (b"[1]", "not a JSON object"),
        (b"null", "not a JSON object"),
        (b"\0\0\0\0\1abc", "[registry]"),
        (make_prediction(None), "`id` is missing"),
        (make_prediction(" "), "`id` is missing"),
        (make_prediction([1]), "`id` is a list or an object"),
        (make_prediction("a\0b"), "NUL"),
        (make_prediction("x" * 257), "longer than 256 bytes"),
        (make_prediction(2.0**60), "lost digits"),
        (make_prediction("1.23457E+18"), "lost digits"),
        (make_prediction(float("nan")), "is not an id"),
        (make_prediction("NULL"), "is not an id"),
        (make_prediction(version="v\0"), "`version` 'v\\x00' contains a NUL"),
        (make_prediction(country="x" * 300), "`country`"),
        (make_prediction(score=None), "`score` or `prediction` is missing"),
        (make_prediction(score="high"), "`score` 'high' is not a number"),
        (make_prediction(score=True), "`score` 'true' is not a number"),
        (make_prediction(score=[0.1, 0.9]), "`score` is a list"),
        (make_prediction(score=float("nan")), "not a finite number"),
        (make_prediction(score=float("inf"), prediction=1), "not a finite number"),
        (make_prediction(score=10**400), "not a finite number"),
        (make_prediction(prediction="maybe"), "`prediction` 'maybe' is not a class (0, 1)"),
        (make_prediction(weight=0), "must be above 0"),
        (make_prediction(weight=-1), "must be above 0"),
        (make_prediction(weight=float("nan")), "must be above 0"),
        (make_prediction(weight=1e300), "must be above 0"),
        (make_prediction(amount=float("inf")), "`amount`"),
        (make_prediction(amount="1,234"), "decimal comma or a thousands comma"),
        (make_prediction(ts="02/03/2026 10:00"), '"%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'),
        (make_prediction(ts="2026-02-30T10:00:00Z"), "is not a time"),
        (make_prediction(ts="2026-03-02T25:00:00Z"), "is not a time"),
        (make_prediction(ts="2026-03-02 10:00:00 EST"), "is not a time"),
        (make_prediction(ts=True), "is not a time"),
        (make_prediction(ts=20260302), "is not a time since 1980"),
        (make_prediction(ts=202603021000), "is not a time since 1980"),
        (make_prediction(ts="0001-01-01T00:00:00Z"), "before 1970"),
        (make_prediction(ts=NOW_SECONDS + 86_401), "in the future"),
        pytest.param(make_prediction(x="x" * MAX_RECORD_BYTES), "larger than", id="large"),
        pytest.param(make_nested_record(MAX_DEPTH + 1), "nested deeper", id="deep"),
        pytest.param(b'{"x":' + b"[" * 500_000, "nested deeper", id="unclosed"),
        pytest.param(b"[" * 300 + b'"\\' * 400_000, "nested deeper", id="escapes"),
    ],
)
def test_invalid_record_is_rejected_with_offset_and_reason(record, reason):
    batch = decode_predictions(
        [make_prediction("before"), record, make_prediction("after")], 'segments = ["country"]'
    )
    assert batch.predictions["id"].to_list() == ["before", "after"]
    [reject] = batch.rejects
    assert reject[:4] == ("predictions", "predictions", 0, 101)
    assert reason in reject.reason
    assert reject.payload == (
        json.dumps(record).encode() if isinstance(record, dict) else record or b""
    )
    assert get_reject_reasons(decode_predictions([record], 'segments = ["country"]')) == [
        reject.reason
    ]


@pytest.mark.parametrize(
    "record",
    [
        make_nested_record(MAX_DEPTH),
        make_prediction(text="[" * 1000, wide=[[]] * 1000),
        make_prediction(feature=float("nan"), amount=float("nan")),
        make_prediction(score="0.9", weight="n/a", amount=""),
        make_prediction(score="null", prediction=True, ts="\\N"),
        b'\xef\xbb\xbf{"id": "a",\n "score": 1}\n',
    ],
    ids=range(6),
)
def test_valid_edge_case_records_are_decoded(record):
    frame = decode_predictions([record]).predictions
    assert frame.select("id", "predicted", "weight", "amount").rows() == [("a", 1, 1.0, 0.0)]


def test_threshold_is_inclusive_and_logged_prediction_overrides_it():
    records = [
        make_prediction(score=0.7),
        make_prediction(score=0.69999999),
        make_prediction(score=0.99, prediction=0),
    ]
    assert decode_predictions(records, "threshold = 0.7").predictions["predicted"].to_list() == [
        1,
        0,
        0,
    ]


def test_class_in_exponent_notation_is_parsed():
    values = ["1E+00", "1.000000000000000000e+00", "0.00E+00", "1E+01", "1.5e+00"]
    batch = decode_labels([{"id": 1, "label": value} for value in values])
    assert batch.labels["actual"].to_list() == [1, 1, 0]
    assert len(batch.rejects) == 2


def test_class_spellings_are_normalized():
    values = [1, "1", 1.0, "1.0", True, " TRUE", "yes", 0, False, "f", "No", 0.0]
    batch = decode_labels([{"id": 1, "label": value} for value in values])
    assert batch.labels["actual"].to_list() == [1] * 7 + [0] * 5
    named_class_batch = decode_labels(
        [{"id": 1, "label": value} for value in ["SPAM ", 404, True]], 'classes = ["404", "spam"]'
    )
    assert named_class_batch.labels["actual"].to_list() == [1, 0]
    assert "'true' is not a class (404, spam)" in get_reject_reasons(named_class_batch)[0]
