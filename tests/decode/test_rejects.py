"""Decoding stored rejects again under a corrected config."""

import polars as pl
import pytest

from monitor.decode.messages import MessageDecoder
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    EVENT_TIME_US,
    KAFKA_TIMESTAMP_MS,
    NOW_SECONDS,
    decode_labels,
    get_reject_reasons,
    make_config,
    read_files,
    write_file,
)


def retry_rejects(rejects, settings):
    config = make_config(settings)
    return MessageDecoder(config).decode_rejects(config.select_model("m"), rejects, NOW_SECONDS)


def test_retried_message_keeps_key_headers_and_timestamp():
    settings = 'labels = { id = "$key", label = "$header.verdict" }'
    headers = [[("verdict", b"lost")], [("verdict", b"odd")], []]
    rejects = decode_labels(
        [{}, {}, None], settings, keys=[b"a", b"b", b"c"], headers=headers
    ).rejects
    batch = retry_rejects(
        rejects, settings.replace(" }", ', values.lost = 1, tombstones = "withdraw" }')
    )
    assert batch.labels.rows() == [
        ("a", KAFKA_TIMESTAMP_MS * 1000, 0, 1),
        ("c", KAFKA_TIMESTAMP_MS * 1000, 0, -1),
    ]
    assert batch.rejects == [rejects[1]]


@pytest.mark.parametrize("file_format", ["csv", "ndjson", "parquet"])
def test_retried_file_row_keeps_unmapped_columns(tmp_path, file_format):
    frame = pl.DataFrame({"ID": ["a", None], "Old": "x,\ny", "ts": EVENT_TIME_ISO, "label": 1})
    getattr(frame.with_columns(pl.col("ts").str.to_datetime("%+")), f"write_{file_format}")(
        tmp_path / "l"
    )
    rejects = read_files([], [tmp_path / "l"]).rejects
    assert retry_rejects(rejects, "").rejects == rejects
    assert retry_rejects(rejects, 'labels.id = ["id", "old"]').labels.rows() == [
        ("x,\ny", EVENT_TIME_US, 0, 1)
    ]


def test_retried_row_yields_prediction_and_inline_label(tmp_path):
    rows = f"id;ts;score;amount;label\na;{EVENT_TIME_ISO};0,9;1;lost\nb;02.03.2026;0,9;1.234;1"
    rejects = read_files([write_file(tmp_path / "both.csv", rows)]).rejects
    batch = retry_rejects(rejects, 'predictions.time_format = "%d.%m.%Y"\nlabels.values.lost = 1')
    assert batch.predictions.select("id", "amount").rows() == [("b", 1234)]
    midnight_us = EVENT_TIME_US - 10 * 3_600_000_000
    assert batch.labels.rows() == [("b", midnight_us, 0, 1), ("a", EVENT_TIME_US, 0, 1)]
    assert batch.rejects == []


def test_incompletely_stored_reject_is_not_retried(tmp_path):
    [reject] = read_files([], [write_file(tmp_path / "l.csv", "id,label\na,1\nb,10")]).rejects
    unretryable = [
        reject._replace(payload=b"b,1"),
        reject._replace(context=""),
        reject._replace(role="gone"),
    ]
    batch = retry_rejects(unretryable, "labels.values.10 = 0")
    assert (len(batch), batch.rejects) == (0, unretryable)
    assert get_reject_reasons(retry_rejects([reject], "labels.values.10 = 0")) == []
