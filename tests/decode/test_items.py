"""Composite ids, and records that hold several items."""

import polars as pl
import pytest
from google.protobuf import descriptor_pool, message_factory
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.ids import join_id_parts
from monitor.util.errors import MonitorError
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    EVENT_TIME_US,
    KAFKA_TIMESTAMP_MS,
    decode_labels,
    decode_predictions,
    get_reject_reasons,
    make_config,
    read_files,
)

BATCH_SETTINGS = 'predictions = { id = "ids[*]", score = "scores[*]" }'


def test_composite_id_joins_normalized_parts():
    parts = [
        (7, 11),
        (71, "1"),
        ("7.0", " 11"),
        (7, None),
        ("x" * 200, "y" * 200),
        ("AB" * 16, "A"),
    ]
    records = [{"order": order, "line": line, "label": 1} for order, line in parts]
    batch = decode_labels(records, 'labels.id_parts = ["order", ["item", "line"]]')
    assert batch.labels["id"].to_list() == ["7|11", "71|1", "7|11", "ab" * 16 + "|A"]
    assert get_reject_reasons(batch) == [
        "`item` or `line` is missing",
        "the id made of `id_parts` is longer than 256 bytes",
    ]


def test_different_parts_give_different_ids():
    texts = ["a", "|", "\\", "a|", "|a", "a\\", "\\|", "|\\", "\\\\", "||"]
    pairs = pl.DataFrame([(left, right) for left in texts for right in texts], orient="row")
    assert join_id_parts(pairs.get_columns()).n_unique() == len(texts) ** 2


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ('labels = { id = "a", id_parts = ["a", "b"] }', "not both"),
        ('labels.id_parts = ["a"]', "at least two"),
        ('labels.id = "a[*].b[*]"', "more than one"),
        ('labels.escape = "ab"', "one character"),
        ('labels = { id_parts = ["$key.a", "b"], tombstones = "withdraw" }', "tombstone"),
    ],
)
def test_invalid_settings_are_refused(setting, expected_message):
    with pytest.raises(MonitorError, match=expected_message):
        make_config(setting)


def test_message_items_share_the_other_fields():
    records = [
        {"ids": ["a", 2], "scores": [0.9, 0], "version": "v1", "ts": EVENT_TIME_ISO},
        {"ids": [], "scores": []},
        {"ids": ["c"], "scores": ["0.7"], "version": "v2"},
    ]
    batch = decode_predictions(records, BATCH_SETTINGS)
    assert batch.predictions.select("id", "score", "version", "ts").rows() == [
        ("a", 0.9, "v1", EVENT_TIME_US),
        ("2", 0, "v1", EVENT_TIME_US),
        ("c", 0.7, "v2", KAFKA_TIMESTAMP_MS * 1000),
    ]
    assert (batch.rejects, [*batch.partition_watermarks.values()]) == ([], [EVENT_TIME_US // 10**6])


def test_record_with_invalid_items_is_one_reject():
    records = [
        {"ids": ["a", "b", "c"], "scores": [0.9, "high", None]},
        {"ids": ["d", "e"], "scores": [0.9]},
        {"ids": [], "scores": [0.9]},
        {"ids": "f", "scores": 0.9},
        None,
        {"ids": ["g"], "scores": [0.1]},
    ]
    batch = decode_predictions(records, BATCH_SETTINGS)
    assert batch.predictions["id"].to_list() == ["a", "g"]
    assert [(reject.offset, reject.reason) for reject in batch.rejects] == [
        (100, "`scores[*]` 'high' is not a number, at index 1; 2 of 3 items are invalid"),
        (101, "`scores[*]` has 1 items, but the record has 2"),
        (102, "`scores[*]` has 1 items, but the record has 0"),
        (103, "`ids[*]` is missing"),
        (104, "the message is a tombstone: it has no value"),
    ]


def test_items_are_filtered_and_identified_individually():
    lines = [{"n": 1, "kind": "test", "fraud": 0}, {"n": 2, "kind": "sale", "fraud": True}]
    settings = """[models.m.labels]
        id_parts = ["$key", ["lines[*].n", "n"]]
        label = ["lines[*].fraud", "fraud"]
        skip_where = { "lines[*].kind" = "test" }"""
    batch = decode_labels([{"lines": lines}, {"n": 3, "fraud": 0}], settings, keys=[b"7", b"8"])
    assert batch.labels.select("id", "actual").rows() == [("7|2", 1), ("8|3", 0)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from([0.25, 1, "0.5", "x", None]), max_size=3), min_size=1))
def test_batched_messages_decode_like_one_message_per_item(score_lists):
    batches = [
        [{"id": f"{row}-{index}", "score": score} for index, score in enumerate(scores)]
        for row, scores in enumerate(score_lists)
    ]
    settings = 'predictions = { id = "items[*].id", score = "items[*].score" }'
    actual = decode_predictions([{"items": items} for items in batches], settings)
    expected = decode_predictions([item for items in batches for item in items])
    assert actual.predictions.equals(expected.predictions)


@pytest.mark.parametrize("file_format", ["ndjson", "json", "parquet"])
def test_file_items_have_inline_labels(tmp_path, file_format):
    items = [[("a", 0.7, 1), ("b", None, 0), ("c", 0.1, None)], [], [("d", 0.2, 0)]]
    item_dtype = pl.Struct({"id": pl.String, "p": pl.Float32, "y": pl.Int8})
    values = [[dict(zip(("id", "p", "y"), item, strict=True)) for item in row] for row in items]
    frame = pl.DataFrame(
        {"rows": pl.Series(values, dtype=pl.List(item_dtype)), "ts": EVENT_TIME_ISO}
    )
    getattr(frame, f"write_{file_format}")(tmp_path / "p")
    settings = (
        'predictions = { id = "rows[*].id", score = "rows[*].p" }\nlabels.label = "rows[*].y"'
    )
    batch = read_files([tmp_path / "p"], settings=settings)
    assert batch.predictions.select("id", "score").rows() == [("a", 0.7), ("c", 0.1), ("d", 0.2)]
    assert batch.labels.rows() == [("a", EVENT_TIME_US, 0, 1), ("d", EVENT_TIME_US, 0, 0)]
    assert [reject.offset for reject in batch.rejects] == [1]


def test_protobuf_and_avro_lists_are_expanded(registry):
    protobuf_prefix, file = registry.register_protobuf("""syntax: "proto3"
        message_type { name: "Scored"
          field { name: "rows" number: 1 type: TYPE_MESSAGE type_name: ".Row"
                  label: LABEL_REPEATED }
          field { name: "scores" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED } }
        message_type { name: "Row" field { name: "id" number: 1 type: TYPE_STRING } }""")
    message_class = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Scored"]
    protobuf_body = message_class(rows=[{"id": "a"}, {"id": "b"}], scores=[0.7, 0.1])
    row_schema = {"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}
    fields = [
        {"name": name, "type": {"type": "array", "items": item_schema}}
        for name, item_schema in {"rows": row_schema, "scores": "float"}.items()
    ]
    encode_avro = registry.register_avro({"type": "record", "name": "Scored", "fields": fields})
    messages = [
        encode_avro({"rows": [{"id": 3}], "scores": [0.7]}),
        protobuf_prefix + b"\0" + protobuf_body.SerializeToString(),
    ]
    settings = 'predictions = { id = "rows[*].id", score = "scores[*]" }\n' + registry.settings
    batch = decode_predictions(messages, settings)
    assert batch.predictions.select("id", "score").rows() == [("3", 0.7), ("a", 0.7), ("b", 0.1)]
