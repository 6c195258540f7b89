"""Decodes the example messages in docs/recipes.md with each recipe's config."""

import json
import re
from pathlib import Path

import pytest

from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import WITHDRAWN
from tests.decode.helpers import (
    EVENT_TIME_US,
    KAFKA_TIMESTAMP_MS,
    NOW_SECONDS,
    decode_predictions,
    make_messages,
)

RECIPES_MARKDOWN = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in RECIPES_MARKDOWN.split("\n## ")[1:])
DAY_US = 86_400_000_000
EXPECTED_LABELS = {
    "Debezium": [(EVENT_TIME_US + DAY_US, 1), (EVENT_TIME_US + 2 * DAY_US, WITHDRAWN)],
    "CloudEvents": [(EVENT_TIME_US + DAY_US, 1)],
    "KServe": [(KAFKA_TIMESTAMP_MS * 1000, 1)],
    "SageMaker data capture": [(KAFKA_TIMESTAMP_MS * 1000, 1)],
}


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_decodes_its_example_messages(name):
    config, lines = re.findall(r"```\w+\n(.*?)```", RECIPES[name], re.DOTALL)
    message_batches = [
        make_messages(
            message["topic"],
            [message["value"]],
            headers=[
                [
                    (header_name, header_value.encode())
                    for header_name, header_value in message.get("headers", {}).items()
                ]
            ],
        )
        for message in map(json.loads, lines.splitlines())
    ]
    batch = MessageDecoder(parse_config(config)).decode(message_batches, NOW_SECONDS)["fraud"]
    assert batch.predictions.select("id", "ts", "score").rows() == [("17", EVENT_TIME_US, 0.93)]
    assert batch.labels.select("id", "ts", "actual").rows() == [
        ("17", *row) for row in EXPECTED_LABELS[name]
    ]
    assert batch.rejects == []


def test_each_sagemaker_response_format_is_decoded():
    rows = re.findall(r"\| (`[^|]+`) \| `(captureData.+?)` \|", RECIPES_MARKDOWN)
    examples = [(text.strip("`"), path) for cell, path in rows for text in cell.split(" or ")]
    assert len(examples) == 4
    for response, path in examples:
        record = {"id": 1, "captureData": {"endpointOutput": {"data": response + "\n"}}}
        assert (
            decode_predictions([record], f'predictions.score = "{path}"').predictions["score"][0]
            == 0.93
        )


@pytest.mark.parametrize(
    "response",
    [
        {"predictions": [0.93]},
        {"predictions": [[0.93]]},
        {"predictions": [[0.07, 0.93]]},
        {"outputs": [{"shape": [1], "data": [0.93]}]},
        {"outputs": [{"shape": [1, 2], "data": [0.07, 0.93]}]},
    ],
)
def test_kserve_recipe_reads_the_positive_class(response):
    setting = re.search(r"^score = .*", RECIPES["KServe"], re.MULTILINE)[0]
    batch = decode_predictions([{"id": 1} | response], f"predictions.{setting}")
    assert batch.predictions["score"].to_list() == [0.93]
