"""Measures records decoded per CPU-second, by format: python -m benchmarks.decode"""

import argparse
import gzip
import json
import random
import tempfile
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from google.protobuf import descriptor_pool, message_factory
from tabulate import tabulate

from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import MessageBatch, Partition
from monitor.sources.files.inputs import open_inputs
from tests.decode.registry import MockRegistry, make_avro_schema

NOW_SECONDS = 1_800_000_000
BATCH_SIZE = 50_000
FLAT_CONFIG = '[models.m]\nsegments = ["country"]\n'
NESTED_CONFIG = """[models.m.predictions]
id = "meta.request_id"
ts = "meta.time"
score = "output.scores[1]"
version = "output.version"
segments.country = "input.country"
"""
PROTOBUF_DESCRIPTOR = """name: "p" syntax: "proto3" message_type { name: "Prediction"
  field { name: "id" number: 1 type: TYPE_STRING } field { name: "ts" number: 2 type: TYPE_STRING }
  field { name: "score" number: 3 type: TYPE_DOUBLE }
  field { name: "version" number: 4 type: TYPE_STRING }
  field { name: "country" number: 5 type: TYPE_STRING } }"""

Job = Callable[[], int]  # decodes, and returns the number of valid records


def generate_predictions(record_count: int) -> list[dict]:
    rng = random.Random(1)
    timestamps = (
        datetime.fromtimestamp(NOW_SECONDS - 86_400 + i / 20, UTC) for i in range(record_count)
    )
    return [
        {
            "id": str(uuid.UUID(int=rng.getrandbits(128))),
            "ts": timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "score": round(rng.random(), 4),
            "version": "v1",
            "country": rng.choice(["DE", "US", "BR", "IN"]),
        }
        for timestamp in timestamps
    ]


def nest_prediction(record: dict) -> dict:
    return {
        "meta": {"request_id": record["id"], "time": record["ts"]},
        "output": {"scores": [round(1 - record["score"], 4), record["score"]], "version": "v1"},
        "input": {"country": record["country"]},
    }


def encode_json(record: dict) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()


def encode_with_errors(records: list[dict]) -> list[bytes | None]:
    """Encode `records` as JSON, making every 100th invalid in one of five ways."""
    corruptions = [
        lambda record: encode_json(record)[:40],
        lambda record: encode_json(record | {"score": "high"}),
        lambda record: encode_json(record | {"ts": "yesterday"}),
        lambda record: encode_json(record | {"id": None}),
        lambda record: None,
    ]
    return [
        encode_json(record) if i % 100 != 99 else corruptions[i // 100 % 5](record)
        for i, record in enumerate(records)
    ]


def make_topic_job(
    config: str, values: list, topic: str = "predictions", batch_size: int = BATCH_SIZE
) -> Job:
    """Return a job that decodes `values` as Kafka messages, `batch_size` per call."""
    decoder = MessageDecoder(parse_config(config))
    parts = [values[start : start + batch_size] for start in range(0, len(values), batch_size)]
    message_batches = [
        MessageBatch(Partition(topic, 0), range(len(part)), part, [0] * len(part)) for part in parts
    ]
    return lambda: sum(
        len(result)
        for message_batch in message_batches
        for result in decoder.decode([message_batch], NOW_SECONDS).values()
    )


def make_file_job(path: Path) -> Job:
    [source] = open_inputs(
        parse_config(FLAT_CONFIG).select_model(None), [str(path)], [], None, NOW_SECONDS
    )
    return lambda: sum(len(batch) for batch, _ in source.read_batches())


def make_topic_jobs(records: list[dict], registry: MockRegistry) -> dict[str, Job]:
    json_messages = [encode_json(record) for record in records]
    label_messages = [
        encode_json({"id": record["id"], "ts": record["ts"], "label": 0}) for record in records
    ]
    registry_config = f'{FLAT_CONFIG}[registry]\nurl = "{registry.url}"'
    types = dict.fromkeys(records[0], "string") | {"score": "double"}
    avro_messages = list(map(registry.register_avro(make_avro_schema(**types)), records))
    prefix, file = registry.register_protobuf(PROTOBUF_DESCRIPTOR)
    message_class = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[
        "Prediction"
    ]
    protobuf_messages = [
        prefix + b"\0" + message_class(**record).SerializeToString() for record in records
    ]
    multi_model_config = "".join(f'[models.m{i}]\nsegments = ["country"]\n' for i in range(50))
    routed_messages = [
        encode_json(record | {"model": f"m{i % 50}"}) for i, record in enumerate(records)
    ]
    return {
        "JSON": make_topic_job(FLAT_CONFIG, json_messages),
        "JSON labels": make_topic_job(FLAT_CONFIG, label_messages, "labels"),
        "JSON, nested and mapped": make_topic_job(
            FLAT_CONFIG + NESTED_CONFIG,
            [encode_json(nest_prediction(record)) for record in records],
        ),
        "JSON, 1% invalid": make_topic_job(FLAT_CONFIG, encode_with_errors(records)),
        "JSON, 50 models on the topic": make_topic_job(multi_model_config, routed_messages),
        "JSON, 100 messages per call": make_topic_job(
            FLAT_CONFIG, json_messages[:20_000], batch_size=100
        ),
        "JSON, 100 per call, 50 models": make_topic_job(
            multi_model_config, routed_messages[:2_000], batch_size=100
        ),
        "Avro": make_topic_job(registry_config, avro_messages),
        "Avro, 1% invalid": make_topic_job(
            registry_config,
            [message if i % 100 != 99 else message[:40] for i, message in enumerate(avro_messages)],
        ),
        "Protobuf": make_topic_job(registry_config, protobuf_messages),
    }


def make_file_jobs(records: list[dict], directory: Path) -> dict[str, Job]:
    frame = pl.DataFrame(records)
    frame.write_ndjson(directory / "p.jsonl")
    frame.write_csv(directory / "p.csv")
    frame.write_csv(directory / "quoted.csv", quote_style="always")
    frame.with_columns(note=pl.lit("a, b")).write_csv(directory / "commas.csv")
    frame.with_columns(pl.col("ts").str.to_datetime("%+")).write_parquet(directory / "p.parquet")
    (directory / "p.csv.gz").write_bytes(gzip.compress((directory / "p.csv").read_bytes(), 6))
    return {
        "JSON Lines file": make_file_job(directory / "p.jsonl"),
        "CSV file": make_file_job(directory / "p.csv"),
        "CSV file, gzipped": make_file_job(directory / "p.csv.gz"),
        "CSV file, every cell quoted": make_file_job(directory / "quoted.csv"),
        "CSV file, a quoted comma in every row": make_file_job(directory / "commas.csv"),
        "Parquet file": make_file_job(directory / "p.parquet"),
    }


def measure_throughput(job: Job) -> float:
    """Run `job` and return its valid records per CPU-second."""
    start = time.process_time()
    return job() / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=300_000)
    parser.add_argument("--rounds", type=int, default=5, help="the fastest round is reported")
    args = parser.parse_args()
    records = generate_predictions(args.records)
    with MockRegistry() as registry, tempfile.TemporaryDirectory() as directory:
        jobs = make_topic_jobs(records, registry) | make_file_jobs(records, Path(directory))
        del records
        rounds = [
            {name: measure_throughput(job) for name, job in jobs.items()}
            for _ in range(args.rounds)
        ]
    best = {name: max(result[name] for result in rounds) for name in jobs}
    rows = [
        (name, f"{round(throughput, -3):,.0f}", f"{throughput / best['JSON']:.0%}")
        for name, throughput in best.items()
    ]
    print(tabulate(rows, ["Input", "Records per CPU-second", "Of plain JSON"], "github"))


if __name__ == "__main__":
    main()
