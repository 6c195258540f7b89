"""Avro, Protobuf and JSON Schema decoding, against a mock registry."""

import base64
import json
import sys
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    timestamp_pb2,
    wrappers_pb2,
)

from monitor.decode.formats import avro
from monitor.decode.formats.registry import MAX_NEGATIVE_CACHE_ENTRIES
from monitor.decode.limits import MAX_RECORD_BYTES
from monitor.decode.messages import MessageDecoder
from monitor.util.errors import MonitorError, UnavailableError
from tests.decode.helpers import (
    EVENT_TIME_US,
    KAFKA_TIMESTAMP_MS,
    NOW_SECONDS,
    decode_labels,
    decode_predictions,
    encode_record,
    get_reject_reasons,
    make_config,
    make_messages,
    make_prediction,
)
from tests.decode.registry import MockRegistry, encode_avro, make_avro_schema

BASIC_SCHEMA = make_avro_schema(id="string", score="double")
EVENT_DATETIME = datetime(2026, 3, 2, 10, tzinfo=UTC)


def test_schemas_evolve_and_formats_mix_on_one_topic(registry):
    encode_v1 = registry.register_avro(BASIC_SCHEMA)
    encode_v2 = registry.register_avro(
        make_avro_schema(version=["null", "string"], score="float", txn="long")
    )
    json_schema_prefix = registry.register_schema('{"type": "object"}', "JSON")
    messages = [
        encode_v1({"id": "a", "score": 0.1}),
        encode_v2({"txn": 2**63 - 1, "score": 0.7, "version": "v2"}),
        encode_record(make_prediction("plain")),
        json_schema_prefix + encode_record(make_prediction("checked")),
        encode_v1({"id": "z", "score": 0.8}),
    ]
    batch = decode_predictions(
        messages, 'threshold = 0.7\npredictions.id = ["id", "txn"]' + registry.settings
    )
    assert batch.predictions.select("id", "version", "predicted", "score").rows() == [
        ("a", "", 0, 0.1),
        (str(2**63 - 1), "v2", 1, 0.7),
        ("plain", "", 1, 0.9),
        ("checked", "", 1, 0.9),
        ("z", "", 1, 0.8),
    ]


def test_avro_logical_and_nested_types_are_decoded(registry):
    encode_message = registry.register_avro(
        make_avro_schema(
            id={"type": "string", "logicalType": "uuid"},
            ts={"type": "long", "logicalType": "timestamp-millis"},
            prediction={"type": "enum", "name": "Class", "symbols": ["HAM", "SPAM"]},
            out=["null", make_avro_schema("Out", p={"type": "array", "items": "float"})],
            amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            tags={"type": "map", "values": "string"},
        )
    )
    record = {
        "id": uuid.UUID(int=5),
        "ts": EVENT_DATETIME,
        "prediction": "SPAM",
        "out": {"p": [0.3, 0.7]},
        "amount": Decimal("-12.50"),
        "tags": {"x": "y", "version": "v3"},
    }
    settings = (
        'classes = ["ham", "spam"]\npredictions = { score = "out.p[1]", version = "tags.version" }'
    )
    batch = decode_predictions(
        [encode_message(record), encode_message(record | {"out": None, "tags": {}})],
        settings + registry.settings,
    )
    assert batch.predictions.rows() == [
        (str(record["id"]), EVENT_TIME_US, "v3", 1, 0.7, 1.0, -12.5),
        (str(record["id"]), EVENT_TIME_US, "", 1, None, 1.0, -12.5),
    ]


def test_avro_references_and_keys_are_decoded(registry):
    registry.register_schema(
        json.dumps(make_avro_schema("Out", score="double")), subject="shared/out"
    )
    prefix = registry.register_schema(
        json.dumps(make_avro_schema(out="Out")), references=["shared/out"]
    )
    values = [prefix + encode_avro("double", 0.25)] * 3
    keys = [
        registry.register_avro(make_avro_schema(txn="int"))({"txn": 7}),
        registry.register_avro("string")("k"),
        b"plain",
    ]
    settings = (
        'predictions = { id = ["$key.txn", "$key"], score = "out.score" }' + registry.settings
    )
    batch = decode_predictions(values, settings, keys=keys)
    assert batch.predictions.select("id", "score").rows() == [
        ("7", 0.25),
        ("k", 0.25),
        ("plain", 0.25),
    ]


def test_schema_guid_is_read_from_prefix_or_header(registry):
    body = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})[5:]
    guid = b"\1" + uuid.UUID(int=1).bytes
    headers = [[], [("__value_schema_id", guid)]]
    batch = decode_predictions(
        [guid + body, body], registry.settings + "id_in_header = true", headers=headers
    )
    assert batch.predictions["id"].to_list() == ["a", "a"]


def test_invalid_avro_message_does_not_affect_valid_ones(registry):
    valid_message = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    recursive_prefix = registry.register_schema(
        json.dumps(make_avro_schema("Link", next=["null", "Link"]))
    )
    zero_width_prefix = registry.register_schema(
        json.dumps(make_avro_schema(x={"type": "array", "items": "null"}))
    )
    invalid_messages = {
        valid_message[:-1]: "does not match",
        valid_message + b"!": "trailing bytes",
        valid_message[:5] + b"\xfe" * 9 + b"\0": "does not match",
        valid_message[:3]: "truncated inside",
        valid_message + bytes(MAX_RECORD_BYTES): "larger than",
        b"\0\0\0\1\0x": "has no schema 256",
        registry.register_schema("{not a schema"): "schema is invalid",
        registry.register_schema("<x/>", "XML"): "unknown type",
        recursive_prefix + b"\2" * 900_000 + b"\0": "recursive",
        recursive_prefix + b"\2" * avro.MAX_RECURSIVE_BYTES: "does not match",
        zero_width_prefix + b"\xfe" * 8 + b"\0\0": "zero-width items",
        None: "tombstone",
    }
    batch = decode_predictions(
        [item for message in invalid_messages for item in (message, valid_message)],
        registry.settings,
    )
    assert batch.predictions.height == len(invalid_messages)
    for reject, (message, expected_message) in zip(
        batch.rejects, invalid_messages.items(), strict=True
    ):
        assert (expected_message in reject.reason, reject.payload) == (True, message or b"")


@pytest.mark.parametrize("batch_size", [1, 199, 200, 5_000])
def test_avro_uuid_string_matches_json_id_at_any_batch_size(registry, batch_size):
    record_id = "0A1B2C3D-0000-4000-8000-00000000ABCD"
    encode = registry.register_avro(
        make_avro_schema(id={"type": "string", "logicalType": "uuid"}, score="double")
    )
    messages = [encode({"id": record_id, "score": 1})] * batch_size + [make_prediction(record_id)]
    batch = decode_predictions(messages, registry.settings)
    assert batch.predictions["id"].to_list() == [record_id] * (batch_size + 1)


def test_avro_top_level_union_of_references_is_decoded(registry):
    schemas = [
        make_avro_schema("shop.Scored", id="string", score="float"),
        make_avro_schema("shop.Reviewed", reviewer="string", id="string", label="boolean"),
    ]
    for schema in schemas:
        registry.register_schema(json.dumps(schema), subject=schema["name"])
    names = [schema["name"] for schema in schemas]
    prefix = registry.register_schema(json.dumps(names), references=names)
    records = [{"id": "a", "score": 0.7}, {"reviewer": "r", "id": "a", "label": True}]
    prediction, label_class = (prefix + encode_avro(schemas, record) for record in records)
    batch = decode_predictions([prediction], registry.settings)
    assert batch.predictions.select("id", "score").rows() == [("a", 0.7)]
    assert decode_labels([label_class], registry.settings).labels.select("id", "actual").rows() == [
        ("a", 1)
    ]


def encode_with_extra_field(registry, field, encoded_value):
    """Return a message with the fields of SIMPLE and then `field`, without validating either."""
    prefix = registry.register_schema(
        json.dumps(BASIC_SCHEMA | {"fields": [*BASIC_SCHEMA["fields"], field]})
    )
    return prefix + encode_avro(BASIC_SCHEMA, {"id": "a", "score": 0.25}) + encoded_value


TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 4}
VARIABLE_DECIMAL = make_avro_schema(
    "io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"
)


@pytest.mark.parametrize(
    ("field", "encoded_value"),
    [
        ({"type": "string", "default": None}, b"\0"),
        ({"type": "string", "aliases": "other"}, b"\2\xff"),
        ({"type": DECIMAL}, b"\2\1"),
        ({"type": TIMESTAMP}, encode_avro("long", 2**63 - 1)),
        ({"type": {"type": "int", "logicalType": "date"}}, encode_avro("int", 2**31 - 1)),
        ({"type": {"type": "string", "logicalType": "uuid"}}, b"\0"),
        ({"type": {"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal"}}, b"\1"),
        ({"type": {"type": "enum", "name": "E", "symbols": ["3-D"], "default": "x"}}, b"\0"),
        ({"type": make_avro_schema("Inner", ts=TIMESTAMP)}, encode_avro("long", 2**63 - 1)),
        ({"type": VARIABLE_DECIMAL}, encode_avro("int", 2**31 - 1) + b"\2\1"),
    ],
)
def test_invalid_unmapped_avro_field_is_ignored(registry, field, encoded_value):
    message = encode_with_extra_field(registry, {"name": "unmapped"} | field, encoded_value)
    batch = decode_predictions([message], registry.settings)
    assert batch.predictions.select("id", "score").rows() == [("a", 0.25)]


@pytest.mark.parametrize(
    ("name", "schema", "encoded_value", "expected"),
    [
        ("amount", DECIMAL, b"\4\x30\x39", 1.2345),
        ("amount", ["null", VARIABLE_DECIMAL], b"\2\4\4\xfb\x1e", -12.5),
        ("amount", VARIABLE_DECIMAL, b"\3\2\7", 700),
        ("amount", ["float", "double"], b"\2" + encode_avro("double", 0.1234567891), 0.1234567891),
        (
            "version",
            {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
            bytes(range(16)),
            "00010203-0405-0607-0809-0a0b0c0d0e0f",
        ),
    ],
)
def test_mapped_avro_field_is_converted(registry, name, schema, encoded_value, expected):
    message = encode_with_extra_field(registry, {"name": name, "type": schema}, encoded_value)
    assert decode_predictions([message], registry.settings).predictions[name].to_list() == [
        expected
    ]


def test_named_avro_type_defined_in_unmapped_field_is_converted(registry):
    row_schema = make_avro_schema("Row", id="long", score=VARIABLE_DECIMAL, ts=TIMESTAMP)
    encode = registry.register_avro(
        make_avro_schema(before=["null", row_schema], after=["null", "Row"])
    )
    row = {"id": 7, "score": {"scale": 2, "value": b"\x5d"}, "ts": EVENT_DATETIME}
    settings = 'predictions = { id = "after.id", score = "after.score", ts = "after.ts" }'
    messages = [
        encode({"before": row | {"ts": 2**63 - 1}, "after": row}),
        encode({"before": None, "after": row | {"ts": 2**63 - 1}}),
    ]
    batch = decode_predictions(messages, settings + registry.settings)
    assert batch.predictions.select("id", "ts", "score").rows() == [("7", EVENT_TIME_US, 0.93)]
    assert get_reject_reasons(batch) == ["`after.ts` is out of range for its logical type"]


CARD_DESCRIPTOR = """name: "default" package: "shop" syntax: "proto3"
message_type { name: "Card" field { name: "country" number: 1 type: TYPE_STRING } }"""
EVENTS_DESCRIPTOR = """name: "events" package: "shop" syntax: "proto3"
dependency: ["default", "google/protobuf/timestamp.proto"]
enum_type { name: "Class" value { name: "HAM" number: 0 } value { name: "SPAM" number: 1 } }
message_type { name: "Label"
  field { name: "id" number: 1 type: TYPE_UINT64 }
  field { name: "label" number: 2 type: TYPE_ENUM type_name: ".shop.Class" }
  nested_type { name: "Scored"
    field { name: "id" number: 1 type: TYPE_STRING }
    field { name: "ts" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    field { name: "p" number: 3 type: TYPE_FLOAT label: LABEL_REPEATED }
    field { name: "card" number: 4 type: TYPE_MESSAGE type_name: ".shop.Card" }
    field { name: "weight" number: 5 type: TYPE_DOUBLE oneof_index: 0 proto3_optional: true }
    oneof_decl { name: "_weight" } } }"""


def test_protobuf_nested_types_references_and_defaults_are_decoded(registry):
    _, card = registry.register_protobuf(CARD_DESCRIPTOR, subject="card")
    prefix, events = registry.register_protobuf(EVENTS_DESCRIPTOR, references=["card"])
    timestamp_file = descriptor_pb2.FileDescriptorProto.FromString(
        timestamp_pb2.DESCRIPTOR.serialized_pb
    )
    pool = descriptor_pool.DescriptorPool()
    label_class = message_factory.GetMessages([timestamp_file, card, events], pool)["shop.Label"]
    prediction_class = message_factory.GetMessageClass(
        pool.FindMessageTypeByName("shop.Label.Scored")
    )
    full_message = prediction_class(
        id="a", ts=EVENT_DATETIME, p=[0.3, 0.7], card={"country": "DE"}, weight=2
    )
    bodies = [
        full_message.SerializeToString(),
        b"\xff",
        prediction_class(id="b", p=[1, 0]).SerializeToString(),
    ]
    settings = (
        """classes = ["ham", "spam"]
    threshold = 0.7
    segments = ["card.country"]
    predictions.score = "p[1]"
    """
        + registry.settings
    )

    batch = decode_predictions(
        [prefix + b"\4\0\0" + body for body in bodies] + [prefix + b"\2\x10", prefix], settings
    )
    assert batch.predictions.rows() == [
        ("a", EVENT_TIME_US, "", 1, 0.7, 2.0, 0.0, "DE"),
        ("b", KAFKA_TIMESTAMP_MS * 1000, "", 0, 0.0, 1.0, 0.0, ""),
    ]
    assert get_reject_reasons(batch) == ["the record does not match its Protobuf schema"] * 3
    # A default, here HAM, is not serialized.
    label_messages = [
        prefix + b"\0" + label_class(id=2**64 - 1, label=class_index).SerializeToString()
        for class_index in (0, 1)
    ]
    assert decode_labels(label_messages, settings).labels.select("id", "actual").rows() == [
        (str(2**64 - 1), class_index) for class_index in (0, 1)
    ]


def test_protobuf_types_registered_twice_are_loaded_once(registry):
    for subject, module in {
        "time": timestamp_pb2,
        "wrappers": wrappers_pb2,
        "options": descriptor_pb2,
    }.items():
        definition = base64.b64encode(module.DESCRIPTOR.serialized_pb).decode()
        registry.register_schema(definition, "PROTOBUF", subject=subject)
    for subject in "class", "class-copy":
        registry.register_protobuf(
            """syntax: "proto3" enum_type { name: "Class"
              value { name: "NO" number: 0 } value { name: "YES" number: 1 } }""",
            subject=subject,
        )
    prefix, _ = registry.register_protobuf(
        """syntax: "proto3"
        dependency: ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
        message_type { name: "Label"
          field { name: "id" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Int32Value" }
          field { name: "ts" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
          field { name: "label" number: 3 type: TYPE_ENUM type_name: ".Class" } }""",
        references=["time", "wrappers", "options", "class", "class-copy"],
    )
    timestamp = timestamp_pb2.Timestamp(seconds=EVENT_TIME_US // 10**6).SerializeToString()
    message = prefix + b"\0\x0a\2\x08\7\x12\6" + timestamp + b"\x18\1"
    batch = decode_labels([message], registry.settings)
    assert batch.labels.select("id", "ts", "actual").rows() == [("7", EVENT_TIME_US, 1)]


def test_oversized_or_invalid_registry_response_raises_unavailable(registry, monkeypatch):
    message = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    registry.responses["/schemas/ids/1"] = "<html>a proxy's login page</html>"
    with pytest.raises(UnavailableError, match="invalid response for /schemas/ids/1"):
        decode_predictions([message], registry.settings)
    monkeypatch.setattr("monitor.decode.formats.registry.MAX_RESPONSE_BYTES", 10)
    with pytest.raises(UnavailableError, match="more than 10 bytes"):
        decode_predictions([message], registry.settings)


def test_unresolved_builtin_protobuf_type_is_ignored(registry):
    prefix, _ = registry.register_protobuf("""syntax: "proto3" dependency: "google/type/money.proto"
      message_type { name: "Label" field { name: "id" number: 1 type: TYPE_INT32 }
        field { name: "cost" number: 2 type: TYPE_MESSAGE type_name: ".google.type.Money" }
        field { name: "label" number: 3 type: TYPE_BOOL } }""")
    batch = decode_labels([prefix + b"\0\x08\x07\x12\x02\x10\x05\x18\x01"], registry.settings)
    assert batch.labels.select("id", "actual").rows() == [("7", 1)]


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
def test_registry_http_error_raises_unavailable_without_rejects(registry, status):
    decoder = MessageDecoder(make_config(registry.settings))
    message_batches = [
        make_messages(
            "predictions", [registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})]
        )
    ]
    registry.failure_status = status
    with pytest.raises(UnavailableError, match=f"schema registry .* {status}"):
        decoder.decode(message_batches, NOW_SECONDS)
    registry.failure_status = None
    assert len(decoder.decode(message_batches, NOW_SECONDS)["m"]) == 1
    registry.failure_status = status  # a cached schema is not requested again
    assert len(decoder.decode(message_batches, NOW_SECONDS)["m"]) == 1


def test_unreachable_registry_raises_unavailable():
    with MockRegistry() as stopped_registry:
        message = stopped_registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    with pytest.raises(UnavailableError, match="cannot be reached"):
        decode_predictions([message], f'[registry]\nurl = "{stopped_registry.url}"')


def test_password_is_read_from_environment_and_absent_from_errors(registry, monkeypatch):
    registry.credentials = "me:hunter2"
    message = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    settings = registry.settings + 'username = "me"\npassword_env = "REGISTRY_PASSWORD"'
    monkeypatch.setenv("REGISTRY_PASSWORD", "hunter2")
    assert len(decode_predictions([message], settings)) == 1
    monkeypatch.setenv("REGISTRY_PASSWORD", "hunter3")
    with pytest.raises(UnavailableError, match="refuses the login") as error_info:
        decode_predictions([message], settings)
    assert "hunter" not in str(error_info.value)


def test_requests_for_unknown_schema_ids_are_limited(registry):
    valid_message = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    unknown_id_messages = [b"\0" + number.to_bytes(4) for number in range(10, 1_010)]
    batch = decode_predictions(
        [*unknown_id_messages, valid_message, valid_message], registry.settings
    )
    assert (len(batch), len(batch.rejects), len(registry.requests)) == (
        2,
        1_000,
        MAX_NEGATIVE_CACHE_ENTRIES + 1,
    )


def test_missing_extra_error_names_the_package(registry, monkeypatch):
    message = registry.register_avro(BASIC_SCHEMA)({"id": "a", "score": 1})
    monkeypatch.setitem(sys.modules, "fastavro", None)
    monkeypatch.delitem(sys.modules, "monitor.decode.formats.avro")
    with pytest.raises(MonitorError, match=r"install 'confusion-monitor\[avro\]'"):
        decode_predictions([message], registry.settings)
