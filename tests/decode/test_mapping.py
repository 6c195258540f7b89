"""Field mapping, filtering and routing settings."""

import pytest

from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import WITHDRAWN, Partition
from monitor.util.errors import MonitorError
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    EVENT_TIME_US,
    NOW_SECONDS,
    decode_labels,
    decode_predictions,
    get_reject_reasons,
    make_config,
    make_messages,
    make_prediction,
)


def decode_with_config(config, *message_batches):
    return MessageDecoder(parse_config(config)).decode(message_batches, NOW_SECONDS)


def get_prediction_ids(batches):
    return {name: batch.predictions["id"].to_list() for name, batch in batches.items()}


def test_nested_paths_and_list_indexes_are_resolved():
    settings = """segments = ["country"]
    [models.m.predictions]
    id = "meta.request"
    ts = 'meta["event.time"]'
    score = "outputs[0].data[1]"
    version = "tags[-1]"
    segments.country = "meta.card.country"
    """
    meta = {"request": 7, "event.time": EVENT_TIME_ISO, "card": {"country": "DE"}}
    valid_record = {"meta": meta, "outputs": [{"data": [0.2, 0.8]}], "tags": ["x", "v2"]}
    records = [
        valid_record,
        valid_record | {"meta": meta | {"card": "unknown"}, "tags": []},
        valid_record | {"outputs": [{"data": [0.2]}]},
        valid_record | {"meta": None},
    ]
    batch = decode_predictions(records, settings)
    assert batch.predictions.rows() == [
        ("7", EVENT_TIME_US, "v2", 1, 0.8, 1.0, 0.0, "DE"),
        ("7", EVENT_TIME_US, "", 1, 0.8, 1.0, 0.0, ""),
    ]
    assert get_reject_reasons(batch) == [
        "`outputs[0].data[1]` or `prediction` is missing",
        "`meta.request` is missing",
    ]


def test_first_alternative_path_with_value_is_used():
    records = [{"txn": 1, "old": 2, "score": 1}, {"txn": "", "old": "b", "score": 1}]
    assert decode_predictions(records, 'predictions.id = ["txn", "old"]').predictions[
        "id"
    ].to_list() == [
        "1",
        "b",
    ]


def test_id_time_and_model_are_read_from_key_and_headers():
    settings = 'predictions = { id = "$key", ts = "$header.at", model = "$header.model" }'
    decoder = MessageDecoder(make_config(settings))
    assert decoder.needs_keys and decoder.needs_headers
    assert (
        not MessageDecoder(make_config()).needs_keys
        and not MessageDecoder(make_config()).needs_headers
    )
    own_headers, other_model_headers = (
        [("at", EVENT_TIME_ISO.encode()), ("model", b"m")],
        [("model", b"other")],
    )
    batch = decode_predictions(
        [{"score": 1}, b"broken, but not ours", {"score": 1}, {"score": 1}],
        settings,
        keys=[b"k1", b"k2", None, b"k4"],
        headers=[own_headers, other_model_headers, own_headers, []],
    )
    assert batch.predictions.select("id", "ts").rows() == [("k1", EVENT_TIME_US)]
    assert get_reject_reasons(batch) == ["`$key` is missing", "`$header.model` is missing"]
    nested_key_batch = decode_predictions(
        [{"score": 1}], 'predictions.id = "$key.txn"', keys=[b'{"txn": 5}']
    )
    assert nested_key_batch.predictions["id"].to_list() == ["5"]


def test_label_values_are_mapped_skipped_or_withdrawn():
    settings = (
        'labels = { values = { won = 0, lost = 1 }, skip = ["open", ""], withdraw = ["void"] }'
    )
    values = ["won", "Lost", "open", None, "void", "appealed", 1]
    batch = decode_labels([{"id": i, "label": value} for i, value in enumerate(values)], settings)
    assert batch.labels.select("id", "actual").rows() == [
        ("0", 0),
        ("1", 1),
        ("4", WITHDRAWN),
        ("6", 1),
    ]
    assert [reject.offset for reject in batch.rejects] == [105]


def test_withdraw_where_overrides_skip():
    settings = 'labels = { skip = ["", "open"], withdraw_where.op = "d" }'
    records = [{"id": 1, "op": "d"}, {"id": 2, "op": "d", "label": "open"}, {"id": 3, "op": "c"}]
    assert decode_labels(records, settings).labels["actual"].to_list() == [WITHDRAWN] * 2


def test_logged_action_is_mapped_to_class():
    settings = """[models.m.predictions]
    prediction = "action"
    values = { block = 1, allow = 0 }
    skip = ["test"]
    """
    batch = decode_predictions(
        [make_prediction(action=value) for value in ("allow", "test", "block")], settings
    )
    assert (batch.predictions["predicted"].to_list(), batch.rejects) == ([0, 1], [])


def test_where_separates_predictions_and_labels_on_one_topic():
    config = """[models.m]
    predictions = { topic = "events", where = { type = "scored", "by.live" = true } }
    labels = { topic = "events", where = { type = ["chargeback", "refund"] }, constant = 1 }
    """
    events = [
        make_prediction("a", type="scored", by={"live": True}),
        make_prediction("b", type="scored", by={"live": False}),
        {"type": "login"},
        {},
        {"id": "a", "type": "refund"},
    ]
    batch = decode_with_config(config, make_messages("events", events))["m"]
    assert batch.predictions["id"].to_list() == ["a"]
    assert (batch.labels.select("id", "actual").rows(), batch.rejects) == ([("a", 1)], [])


@pytest.mark.parametrize("scores", ['"p"', '{ c = "p[2]", a = "p[0]", b = "p[1]" }'])
def test_highest_class_score_determines_prediction(scores):
    settings = f'classes = ["a", "b", "c"]\npositive = "b"\npredictions.scores = {scores}'
    rows = [[0.1, 0.2, 0.7], [0.4, 0.4, 0.2], [0.5, 0.5]]
    batch = decode_predictions([{"id": 1, "p": row} for row in rows], settings)
    assert batch.predictions.select("predicted", "score").rows() == [(2, 0.2), (0, 0.4)]
    assert "is missing" in get_reject_reasons(batch)[0]


def test_binary_prediction_uses_threshold_of_its_version():
    settings = """classes = ["fraud", "fine"]
    positive = "fraud"
    threshold = 0.3
    thresholds = { v2 = 0.8, "1.0" = 0.9 }
    predictions.scores = "p"
    """
    records = [
        {"id": 1, "p": [0.4, 0.6], "version": version} for version in ("v1", "v2", None, "1.0", 1.0)
    ]
    assert decode_predictions(records, settings).predictions["predicted"].to_list() == [
        0,
        1,
        0,
        1,
        1,
    ]


def test_multiclass_record_with_single_score_is_rejected():
    assert get_reject_reasons(decode_predictions([make_prediction()], "classes = [0, 1, 2]")) == [
        "`prediction` is missing"
    ]


def test_labels_keep_feed_index_when_models_share_topic():
    config = """[models.a]
    labels = [{ name = "reviews" }, { name = "chargebacks", topic = "cb", constant = 1 }]
    [models.b]
    classes = ["ok", "bad"]
    labels = { topic = "cb", constant = "ok" }
    """
    batches = decode_with_config(
        config,
        make_messages("cb", [{"id": 1}, b"?"]),
        make_messages("labels", [{"id": 2, "label": 0}]),
    )
    assert sorted(batches["a"].labels.select("id", "feed", "actual").rows()) == [
        ("1", 1, 1),
        ("2", 0, 0),
    ]
    assert batches["b"].labels.select("id", "feed", "actual").rows() == [("1", 0, 0)]
    assert [reject.role for name in "ab" for reject in batches[name].rejects] == [
        "chargebacks",
        "labels",
    ]


def test_tombstone_is_skipped_or_withdraws_label():
    assert not decode_predictions([None], 'predictions.tombstones = "skip"').rejects
    settings = 'labels = { id = "$key", tombstones = "withdraw", skip = [""] }'
    batch = decode_labels([{"label": 1}, None], settings, keys=[b"a", b"a"])
    assert batch.labels["actual"].to_list() == [1, WITHDRAWN]


def test_models_with_identical_settings_are_routed_by_model_field():
    records = [
        make_prediction(1, model="a"),
        make_prediction(2, model="b"),
        make_prediction(3),
        make_prediction(4, model="c"),
    ]
    batches = decode_with_config("[models.a]\n[models.b]", make_messages("predictions", records))
    assert get_prediction_ids(batches) == {"a": ["1", "3"], "b": ["2", "3"]}
    assert get_reject_reasons(batches["a"]) == [
        "`model` 'c' is not a configured model; set `model` to a field or false"
    ]
    unrouted_config = "[models.a]\npredictions.model = false\n[models.b]\npredictions.model = false"
    assert get_prediction_ids(
        decode_with_config(unrouted_config, make_messages("predictions", records))
    )["b"] == ["1", "2", "3", "4"]
    separate_topic_batches = decode_with_config(
        '[models.a]\n[models.b]\npredictions.topic = "b"', make_messages("predictions", records)
    )
    assert get_prediction_ids(separate_topic_batches) == {"a": ["1", "2", "3", "4"], "b": []}


def test_partition_event_time_is_median_of_last_valid_records():
    seconds = [1_772_000_000 + i for i in range(20)]
    first_partition_records = [make_prediction(ts=timestamp) for timestamp in seconds] + [
        make_prediction(ts=NOW_SECONDS),
        b"broken",
    ]
    message_batches = [
        make_messages("predictions", first_partition_records),
        make_messages("predictions", [b"broken"], partition=1),
        make_messages(
            "predictions",
            [make_prediction(ts=seconds[0]), b"broken", make_prediction(ts=NOW_SECONDS)],
            partition=2,
        ),
    ]
    batch = decode_with_config("[models.m]", *message_batches)["m"]
    assert batch.partition_watermarks == {
        Partition("predictions", 0): seconds[16],
        Partition("predictions", 2): seconds[0],
    }
    assert [(reject.partition, reject.offset) for reject in batch.rejects] == [
        (0, 121),
        (1, 100),
        (2, 101),
    ]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ('predictions.id = "a..b"', "`id`: 'a..b' is not a path"),
        ("predictions.id = []", "at least one non-empty path"),
        ('predictions.id = "$keys"', r"must be \$key"),
        ('predictions.timezone = "Mars/Base"', "`timezone`"),
        ('predictions.timezone = "../etc"', "`timezone`"),
        ('predictions.time_format = "dd/mm/yyyy"', "`time_format`"),
        ('predictions.time_format = "%Y-%Q"', "`time_format`"),
        ('predictions.time_format = "%Y-%m-%d %H"', "`time_format`"),
        ('predictions.encoding = "hex"', "`encoding`"),
        ('predictions.separator = "ab"', "`separator`"),
        ('predictions = { score = "a", scores = "b" }', "not both"),
        ('predictions.scores = { 1 = "a" }', "a field for each of 0, 1"),
        ('predictions.segments.city = "a"', "'city' is not in `segments`"),
        ('segments = ["a..b"]', "is not a path"),
        ('labels.constant = "fraud"', "`models.m.labels.constant`: 'fraud' is not a class"),
        ("labels.values.won = 2", "`models.m.labels.values`: 2 is not a class"),
        ('labels = { constant = 1, label = "x" }', "`constant` replaces"),
        ('labels.tombstones = "withdraw"', r"\$key"),
        ('labels = [{ topic = "a" }, { topic = "b" }]', "a unique `name`"),
        ('labels.name = "predictions"', "is reserved"),
        ('[registry]\nurl = "https://me:secret@host"', "must not contain credentials"),
        ('[registry]\nurl = "file:///schemas"', "`url` must be like"),
        ('[registry]\nurl = "http://host"\nusername = "me"', "authentication needs"),
    ],
)
def test_invalid_setting_raises_when_decoder_is_created(settings, expected_message):
    with pytest.raises(MonitorError, match=expected_message) as error_info:
        MessageDecoder(make_config(settings))
    assert "secret" not in str(error_info.value)
