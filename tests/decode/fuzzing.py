"""The fuzz targets: python -m tests.decode.fuzzing TARGET ROUNDS [FIRST_SEED]"""

import gzip
import io
import json
import logging
import math
import random
import sys
import tempfile
from pathlib import Path

import polars as pl

from monitor.decode.limits import MAX_TEXT_BYTES
from monitor.decode.messages import MessageDecoder
from monitor.util.errors import MonitorError
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    NOW_SECONDS,
    assert_batch_schema,
    encode_record,
    make_config,
    make_messages,
    make_prediction,
    read_files,
    write_file,
)
from tests.decode.registry import MockRegistry, make_avro_schema

EDGE_CASE_VALUES = [
    *(None, True, False, 0, 1, -1, 17, 17.0, 0.5, 1e-320, 1e308, 2**53 + 1, 2**63, -(2**63)),
    *(10**30, math.nan, math.inf, 1_772_445_600, 1_772_445_600.25, 1_772_445_600_123, 1.7724456e18),
    *("", " ", "1", "0,5", "1,234", "1e400", "n/a", "é", "\0", "\ufffd", "x" * 300, "٣", "17.0"),
    *(EVENT_TIME_ISO, "2026-03-02 10:00:60", "2026-03-29 02:30", "2026-03-02T10:00:00.5+25:00"),
    *("2026-03-02T10:00:0éZ", "2026-03-02T10:00:00.123Z", "0000-00-00", "3 March 2026"),
    *("+99999-01-01", "1772445600", "($1)", "-"),
    *([], [1, 2], [[0.1], 0.9], {}, {"p": [0.1, 0.9]}, {"p": "x"}, '{"p": [0, 1]}'),
]  # fmt: skip
MUTATION_TOKENS = [
    *(bytes([byte]) for byte in b'\0\1\xff\x80"\\{}[],;:\n\r \t'),
    b"NaN",
    b"\xfe" * 9,
]
FIELDS = ["id", "ts", "score", "prediction", "version", "amount", "weight", "out", "label"]
SETTINGS = """segments = ["out"]
thresholds = { "17" = 0.95 }
labels.topic = "predictions"
[models.m.predictions]
timezone = "Europe/Berlin"
"""
NESTED_PATH_SETTINGS = 'score = ["score", "out.p[1]", "out.json().p[1]"]\nsegments.out = "out.p[0]"'


def mutate_bytes(rng, data):
    """Return `data` with one to three random ranges replaced or deleted."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 3, len(data)])
        data[start:end] = rng.choice(
            [b"", rng.randbytes(1), *rng.sample(MUTATION_TOKENS, 3), data[:9]]
        )
    return bytes(data)


def generate_record(rng):
    """Return a prediction with a label, and up to two fields set to edge-case values."""
    changed_fields = rng.sample(FIELDS, rng.randint(0, 2))
    return make_prediction(rng.randrange(99), label=1) | {
        name: rng.choice(EDGE_CASE_VALUES) for name in changed_fields
    }


def assert_batch_invariants(batch):
    """Assert the invariants that the join and the database rely on, and return `batch`."""
    frame = batch.predictions
    assert not any(frame.drop("score").null_count().row(0))
    assert not any(batch.labels.drop("ts").null_count().row(0))
    for part in frame, batch.labels:
        assert part["ts"].is_between(0, (NOW_SECONDS + 86_400) * 10**6).all()
        assert (part["id"] != "").all()
        for text in (value for column in part.select(pl.col(pl.String)) for value in column):
            assert "\0" not in text and len(text.encode()) <= MAX_TEXT_BYTES
    assert frame["predicted"].is_in([0, 1]).all() and (frame["weight"] > 0).all()
    assert all(column.is_finite().all() for column in frame.select(pl.col(pl.Float64)))
    for reject in batch.rejects:
        assert b"\0" not in (reject.reason + reject.context).encode() and len(reject.reason) < 1_000
    return batch


def decode_in_batches(config, messages, batch_size):
    """Decode `messages` in batches of `batch_size`; return (predictions, labels, rejects)."""
    decoder, model = MessageDecoder(config), config.select_model("m")
    parts = [messages[start : start + batch_size] for start in range(0, len(messages), batch_size)]
    batches = [
        decoder.decode([make_messages("predictions", part)], NOW_SECONDS)["m"] for part in parts
    ]
    combined = assert_batch_invariants(assert_batch_schema(batches[0].concat(batches), model))
    rejects = sorted((reject.role, reject.payload) for reject in combined.rejects)
    assert combined.predictions.height + combined.labels.height + len(rejects) == 2 * len(messages)
    return combined.predictions.rows(), combined.labels.rows(), rejects


def assert_independent_of_batch_size(config, messages):
    """Assert that `messages` decode identically in one batch and one at a time."""
    batched, unbatched = (
        decode_in_batches(config, messages, len(messages)),
        decode_in_batches(config, messages, 1),
    )
    for left, right in zip(batched, unbatched, strict=True):
        assert left == right, set(left) ^ set(right)


def mutate_messages(rng, messages):
    """Mutate each message with probability 0.25."""
    return [mutate_bytes(rng, message) if rng.random() < 0.25 else message for message in messages]


def fuzz_json(rng, _):
    messages = mutate_messages(
        rng, [encode_record(generate_record(rng)) for _ in range(rng.choice([3, 20]))]
    )
    assert_independent_of_batch_size(
        make_config(SETTINGS + rng.choice(["", NESTED_PATH_SETTINGS])), messages
    )


def generate_avro_type(rng, depth=2):
    """Return a random Avro type, and a function that generates its values."""
    name = f"N{rng.getrandbits(40)}"
    scalars = [
        ("null", lambda: None),
        ("boolean", lambda: rng.random() < 0.5),
        ("long", lambda: rng.choice([0, 1, -65, 1_772_445_600, 2**63 - 1, -(2**63)])),
        ("float", lambda: rng.choice([0.7, 1.0, math.nan])),
        ("double", rng.random),
        ("string", lambda: rng.choice(["", "1", EVENT_TIME_ISO, "é" * 100])),
        ("bytes", lambda: rng.choice([b"1", b"\xff"])),
        (
            {"type": "enum", "name": name, "symbols": ["no", "yes"]},
            lambda: rng.choice(["no", "yes"]),
        ),
        ({"type": "fixed", "name": name, "size": 2}, lambda: b"01"),
        ({"type": "long", "logicalType": "timestamp-millis"}, lambda: 1_772_445_600_001),
        ({"type": "int", "logicalType": "date"}, lambda: 20_000),
    ]
    if not depth or rng.random() < 0.4:
        return rng.choice(scalars[depth == 0 :])
    item_type, generate_value = generate_avro_type(rng, depth - 1)
    if item_type == "null" or isinstance(item_type, list):
        return item_type, generate_value
    return rng.choice(
        [
            (["null", item_type], lambda: rng.choice([None, generate_value()])),
            (
                {"type": "array", "items": item_type},
                lambda: [generate_value() for _ in range(rng.choice([0, 2, 20]))],
            ),
            (
                {"type": "map", "values": item_type},
                lambda: {key: generate_value() for key in rng.sample("pqr", 2)},
            ),
            (make_avro_schema(name, p=item_type), lambda: {"p": generate_value()}),
        ]
    )


def fuzz_avro(rng, registry):
    fields = {
        "id": ("string", lambda: "a"),
        "score": ("double", rng.random),
        "label": ("int", lambda: 1),
    }
    fields |= {name: generate_avro_type(rng) for name in [*rng.sample(FIELDS, 1), "out", "unread"]}
    encode_message = registry.register_avro(
        make_avro_schema(**{name: field_type for name, (field_type, _) in fields.items()})
    )
    messages = [
        encode_message({name: generate_value() for name, (_, generate_value) in fields.items()})
        for _ in range(20)
    ]
    messages = [
        messages[0][:5] + body
        for body in mutate_messages(rng, [message[5:] for message in messages])
    ]
    path = rng.choice(["out", "out.p", "out[1]", "out[-1]", "out.p[0]", "out[0].p", "out.p.p"])
    assert_independent_of_batch_size(
        make_config(f'{SETTINGS}segments.out = "{path}"{registry.settings}'), messages
    )


def fuzz_protobuf(rng, registry):
    prefix, _ = (
        registry.register_protobuf("""syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
      message_type { name: "E" field { name: "id" number: 1 type: TYPE_STRING }
        field { name: "label" number: 2 type: TYPE_SINT64 }
        field { name: "ts" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "out" number: 4 type: TYPE_MESSAGE type_name: ".E" }
        field { name: "score" number: 5 type: TYPE_FLOAT } }""")
    )
    valid_payload = b"\0\x0a\1a\x10\2\x1a\6\x08\xa0\xc7\x95\xcd\6\x22\3\x0a\1b\x2d33\x33\x3f"
    messages = [prefix + valid_payload] + [
        prefix + mutate_bytes(rng, valid_payload) for _ in range(15)
    ]
    assert_independent_of_batch_size(
        make_config(f'{SETTINGS}segments.out = "out.id"{registry.settings}'), messages
    )


def fuzz_files(rng, _):
    records = [generate_record(rng) for _ in range(8)]
    frame = pl.DataFrame(
        [{name: str(record.get(name, "")) for name in FIELDS} for record in records]
    )
    frame.write_parquet(parquet := io.BytesIO(), compression="uncompressed")
    jsonl_content = "\n".join(map(json.dumps, records)).encode()
    csv_content = frame.write_csv(separator=rng.choice(",;")).encode()
    for content in (
        jsonl_content,
        csv_content,
        csv_content,
        gzip.compress(csv_content),
        parquet.getvalue(),
    ):
        with tempfile.TemporaryDirectory() as directory:
            try:
                path = write_file(Path(directory) / "file", mutate_bytes(rng, content))
                rejects = assert_batch_invariants(read_files([path], settings=SETTINGS)).rejects
            except MonitorError:
                continue
        config = make_config(SETTINGS)
        assert_batch_invariants(
            MessageDecoder(config).decode_rejects(config.select_model("m"), rejects, NOW_SECONDS)
        )


TARGETS = {"json": fuzz_json, "avro": fuzz_avro, "protobuf": fuzz_protobuf, "files": fuzz_files}

if __name__ == "__main__":
    logging.disable()
    target, rounds, first_seed = TARGETS[sys.argv[1]], int(sys.argv[2]), int([*sys.argv, 0][3])
    with MockRegistry() as server:
        for seed in range(first_seed, first_seed + rounds):
            print("seed", seed, flush=True)
            target(random.Random(seed), server)
