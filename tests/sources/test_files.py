"""Reading CSV, JSON Lines and Parquet files, in the variants that common tools export."""

import bz2
import csv
import gzip
import io
import json
import lzma
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import zstandard
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitor.decode.limits import MAX_RECORD_BYTES
from monitor.decode.messages import MessageDecoder
from monitor.sources.files import block, formats, inputs
from monitor.sources.files.inputs import open_inputs
from monitor.util.errors import MonitorError
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    EVENT_TIME_US,
    NOW_SECONDS,
    decode_predictions,
    get_reject_reasons,
    make_config,
    make_prediction,
    read_files,
    write_file,
)

CSV = f"id,ts,score,amount\n007,{EVENT_TIME_ISO},0.9,1234.5\nb,{EVENT_TIME_ISO},0.25,30\n"
JSONL = "".join(
    json.dumps(record) + "\n"
    for record in (
        make_prediction("007", amount=1234.5),
        make_prediction("b", score=0.25, amount=30),
    )
)
RECORDS = list(map(json.loads, JSONL.splitlines()))
EXPECTED_ROWS = [
    ("007", EVENT_TIME_US, "", 1, 0.9, 1.0, 1234.5),
    ("b", EVENT_TIME_US, "", 0, 0.25, 1.0, 30.0),
]
DECIMAL_COMMA_CSV = CSV.replace(",", ";").replace(".", ",")


def encode_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


PARQUET = encode_parquet(
    pl.read_csv(CSV.encode(), schema_overrides={"id": pl.String}, try_parse_dates=True)
)

FILE_VARIANTS = {
    "plain": CSV,
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "spaces after commas": CSV.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.split()),
    "quoted, with spaces": "".join('"' + line.replace(",", '", "') + '"\n' for line in CSV.split()),
    "decimal commas": DECIMAL_COMMA_CSV,
    "thousands points": DECIMAL_COMMA_CSV.replace("1234", "1.234"),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("1234", "1\u00a0234"),
    "thousands commas": CSV.replace("1234.5", '"1,234.5"'),
    "header case and spaces": CSV.replace("id,ts,score", " ID ,Ts,SCORE"),
    "title": "Scores of March, by id\nid,4711\n\n" + CSV,
    "separator line": "sep=;\n" + DECIMAL_COMMA_CSV,
    "empty rows": CSV.replace("\nb", "\n\n  \n,,,\nb") + "\n\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator in rows only": CSV.replace("5\n", "5,\n").replace("30", "30,"),
    "concatenated files": CSV.replace("\nb", "\n\ufeffid,ts,score,amount\nb"),
    "gzipped": gzip.compress(CSV.encode()),
    "JSON Lines": JSONL,
    "JSON Lines from Windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "JSON Lines with capitals": JSONL.replace('"id"', '"ID"').replace("score", "Score"),
    "JSON Lines gzipped": gzip.compress(JSONL.encode()),
    "JSON array": json.dumps(RECORDS),
    "JSON array, indented": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "JSON array in zstd": zstandard.compress(json.dumps(RECORDS).encode()),
    "JSON objects, indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "zstd in two frames": b"".join(zstandard.compress(p.encode()) for p in (CSV[:30], CSV[30:])),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "Parquet in zstd": zstandard.compress(PARQUET),
    "Parquet": PARQUET,
    "Parquet gzipped": gzip.compress(PARQUET),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(block, "BLOCK_ROWS", 600)
    monkeypatch.setattr(formats, "READ_CHARS", 1_000)


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_decode_to_identical_rows(tmp_path, content):
    batch = read_files([write_file(tmp_path / "scores [1]", content)])
    assert (batch.predictions.rows(), batch.rejects) == (EXPECTED_ROWS, [])


@pytest.mark.parametrize(
    ("row", "setting", "amount"),
    [
        ("0.9;1,234", "", 1234),
        ("0,9;1,234", "", 1.234),
        ("0,9;1.234", "", 1234),
        ("1;1.234", "", 1.234),
        ("1;-$1,234.50", "", -1234.5),
        ("1;($12)", "", -12),
        ("1;1.234,50 €", "", 1234.5),
        ("1;1 234 567,5-", "", -1234567.5),
        ("1;\u2212\uff17", "", -7),
        ("1;1,234", 'predictions.decimal = "."', 1234),
        ("1;1,234", 'predictions.decimal = ","', 1.234),
    ],
)
def test_decimal_separator_is_inferred_or_configured(tmp_path, row, setting, amount):
    path = write_file(tmp_path / "p.csv", f"id;ts;score;amount\na;{EVENT_TIME_ISO};{row}")
    assert read_files([path], settings=setting).predictions["amount"].to_list() == [amount]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            CSV.replace("id", "txn_id"),
            'have `txn_id`, but the config reads `id`; set `id = "txn_id"`',
        ),
        (JSONL.replace('"ts"', '"scoredAt"'), "have `scoredAt`, but the config reads `ts`"),
        (CSV.replace("score", "x"), "have `id`, `ts`, `x`, `amount`, but the config reads `score`"),
        (encode_parquet(pl.DataFrame({"ref": [1]})), "have `ref`, but the config reads `id`"),
        (CSV.replace("amount", "id"), "2 columns are named `id`"),
        (
            CSV.replace(EVENT_TIME_ISO, "02/03/2026"),
            "at line 2, `ts` '02/03/2026' has an ambiguous day",
        ),
        (f"id;ts;score\na;{EVENT_TIME_ISO};1,234", "set `decimal`"),
        ("", "contains no records"),
        ("id,ts,score\n", "contains no records"),
        (CSV.encode("utf-16"), 'set `encoding = "utf-16"`'),
        (json.dumps(RECORDS)[:-1], "not valid JSON"),
        ("[]", "contains no records"),
        ('[{"x": ' + "[" * 100_000, "not valid JSON"),
        (zstandard.compress(CSV.encode())[:-3], "cannot be read"),
        (zstandard.compress(CSV.encode())[:5] + bytes(range(200, 255)), "cannot be read"),
        (b"PK\3\4", "Excel"),
        (gzip.compress(CSV.encode())[:-12], "cannot be read"),
        (PARQUET[:-20], "cannot be read"),
    ],
    ids=range(18),
)
def test_unreadable_file_error_names_file_and_cause(tmp_path, content, expected_message):
    path = write_file(tmp_path / "p", content)
    with pytest.raises(MonitorError) as error_info:
        read_files([path])
    assert str(error_info.value).startswith(f"{path}: ")
    assert expected_message in str(error_info.value)


def test_file_fails_after_reject_limit_without_valid_record(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr(inputs, "MAX_LEADING_REJECTS", 1_000)
    path = write_file(tmp_path / "p.jsonl", "nonsense\n" * 5_000 + JSONL)
    with pytest.raises(MonitorError, match="no record can be read; at line 1"):
        read_files([path])


VALID_LINE = json.dumps(make_prediction("a"))
JSON_LINES = [
    VALID_LINE,
    json.dumps(make_prediction(17, score=1)),
    json.dumps(make_prediction("b", score="high")),
    json.dumps(make_prediction("c", note={"deep": [1]})),
    json.dumps(make_prediction("d", score=float("nan"))),
    VALID_LINE + VALID_LINE,
    VALID_LINE[:-1] + ', "inner": {}',  # with the next two, one record that spans lines
    ', "more": {}}',
    "}",
    "",
    " ",
    "{}",
    VALID_LINE[:-1] + ', "x": ' + "[" * 300 + "]" * 300 + "}",
]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(JSON_LINES), max_size=4))
@example([VALID_LINE + VALID_LINE, ""])  # as many records as lines, though not one on each
@example([VALID_LINE + VALID_LINE, *JSON_LINES[6:8]])
def test_json_line_decodes_like_kafka_message(tmp_path_factory, lines):
    lines = [VALID_LINE, *lines, VALID_LINE]
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    message_batch = decode_predictions([line.encode() for _, line in numbered])
    batch = read_files([write_file(tmp_path_factory.mktemp("lines") / "p.jsonl", "\n".join(lines))])
    assert batch.predictions.equals(message_batch.predictions)
    assert [(reject.offset, reject.payload, reject.reason) for reject in batch.rejects] == [
        (numbered[reject.offset - 100][0], reject.payload, reject.reason)
        for reject in message_batch.rejects
    ]


def test_json_line_numbers_span_blocks_and_oversize_lines(tmp_path, small_blocks):
    lines = (
        [VALID_LINE] * 700
        + ["", "x" * 3 * MAX_RECORD_BYTES]
        + [VALID_LINE] * 1_500
        + ["{", VALID_LINE]
    )
    batch = read_files([write_file(tmp_path / "p.jsonl", "\n".join(lines))])
    assert batch.predictions.height == 2_201
    assert [reject.offset for reject in batch.rejects] == [702, 2_203]
    assert "larger than" in batch.rejects[0].reason


def test_invalid_csv_rows_are_rejected_with_line_numbers(tmp_path):
    lines = [
        "A title",
        "id,ts,score,note",
        f'a,{EVENT_TIME_ISO},0.9,"two\nlines, and ""quotes"""',
        f'b,{EVENT_TIME_ISO},0.9,"never closed',
        "",
        f'c,{EVENT_TIME_ISO},0.9,5" nail',
        f"d,{EVENT_TIME_ISO},0,9,comma",
        f"e,{EVENT_TIME_ISO},0.",
        f'f,{EVENT_TIME_ISO},high,"two\nlines"',
        f"g,{EVENT_TIME_ISO},0.9," + "x" * 3 * MAX_RECORD_BYTES,
        f'h,{EVENT_TIME_ISO},0.9,"fine"',
    ]
    path = write_file(tmp_path / "p.csv", "\n".join(lines))
    batch = read_files([path])
    assert batch.predictions["id"].to_list() == ["a", "c", "h"]
    assert [(reject.offset, reject.reason[:24]) for reject in batch.rejects] == [
        (5, "the row has a quoted cel"),
        (8, "the row has 5 cells, but"),
        (9, "the row has 3 cells, but"),
        (10, "`score` 'high' is not a "),
        (12, "the record is larger tha"),
    ]
    assert batch.rejects[3][:3] == ("predictions", str(path), None)
    assert batch.rejects[3].payload == lines[8].encode()
    assert len(batch.rejects[4].payload) < 2 * MAX_RECORD_BYTES


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text('ab,;" \n\té', max_size=5), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(tmp_path_factory, rows, separator, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["note", "id", "version", "ts", "score", "more"])
    writer.writerows(
        [note, i, version, EVENT_TIME_ISO, 1, extra]
        for i, (note, version, extra) in enumerate(rows)
    )
    batch = read_files(
        [write_file(tmp_path_factory.getbasetemp() / "written.csv", text.getvalue())]
    )
    expected = [(str(i), row[1].strip()) for i, row in enumerate(rows)]
    assert (batch.predictions.select("id", "version").rows(), batch.rejects) == (expected, [])


@pytest.mark.parametrize("file_format", ["csv", "ndjson", "parquet"])
def test_large_file_is_read_in_ordered_blocks(tmp_path, small_blocks, file_format):
    scores = [None if i % 701 == 700 else 0.5 for i in range(3_000)]
    frame = pl.DataFrame(
        {"id": range(3_000), "ts": EVENT_TIME_ISO, "score": scores, "note": "a\nb\nc"}
    )
    getattr(frame, f"write_{file_format}")(path := tmp_path / "p")
    [source] = open_inputs(make_config().select_model("m"), [str(path)], [], None, NOW_SECONDS)
    blocks = list(source.read_batches())
    assert max(len(batch) for batch, _ in blocks) < 1_000
    assert sum(size for _, size in blocks) == source.size
    actual_ids = [int(record_id) for batch, _ in blocks for record_id in batch.predictions["id"]]
    assert actual_ids == [i for i in range(3_000) if scores[i]]
    expected_lines = [
        3 * i + 2 if file_format == "csv" else i + 1 for i in range(3_000) if not scores[i]
    ]
    assert [reject.offset for batch, _ in blocks for reject in batch.rejects] == expected_lines


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("id", [17], pl.UInt8),
        pl.Series("id", [17.0], pl.Float32),
        pl.Series("id", [Decimal("17.00")]),
        pl.Series("id", [b"17"]),
        pl.Series("id", ["17"], pl.Categorical),
        pl.Series("ts", [date(2026, 3, 2)]),
        pl.Series("ts", [datetime(2026, 3, 2, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
        pl.Series("ts", [datetime(2026, 3, 2, tzinfo=UTC)]).cast(pl.Datetime("ns")),
        pl.Series("ts", [1_772_409_600], pl.Int32),
        pl.Series("score", [0.7], pl.Float32),
        pl.Series("score", [Decimal("0.70")]),
        pl.Series("prediction", [True]),
    ],
    ids=lambda column: f"{column.name} {column.dtype}",
)
def test_parquet_dtypes_are_converted(tmp_path, column):
    frame = pl.DataFrame({"id": "17", "ts": "2026-03-02", "score": 0.7}).with_columns(column)
    batch = read_files(
        [write_file(tmp_path / "p", encode_parquet(frame))], settings="threshold = 0.7"
    )
    assert batch.predictions.rows() == [("17", 1_772_409_600_000_000, "", 1, 0.7, 1.0, 0.0)]


def test_out_of_range_parquet_time_rejects_only_its_row(tmp_path):
    times = pl.Series([EVENT_TIME_US // 1000, 2**63 - 1]).cast(pl.Datetime("ms"))
    frame = pl.DataFrame({"id": [1, 2], "ts": times, "score": 1})
    batch = read_files([write_file(tmp_path / "p", encode_parquet(frame))])
    assert (batch.predictions["ts"].to_list(), len(batch.rejects)) == ([EVENT_TIME_US], 1)


def test_paths_resolve_in_parquet_structs_and_json_csv_cells(tmp_path):
    frame = pl.DataFrame([{"id": 1, "ts": EVENT_TIME_ISO, "out": {"p": [0.1, 0.9]}}])
    parquet_batch = read_files(
        [write_file(tmp_path / "p", encode_parquet(frame))],
        settings='predictions.score = "out.p[1]"',
    )
    path = write_file(
        tmp_path / "c", f'id,ts,Out,Card.Country\n1,{EVENT_TIME_ISO},"{{""p"": [0.1, 0.9]}}",DE'
    )
    csv_batch = read_files(
        [path], settings='segments = ["card.country"]\npredictions.score = "out.json().p[1]"'
    )
    assert parquet_batch.predictions["score"].to_list() == [0.9]
    assert csv_batch.predictions.select("score", "segment_0").rows() == [(0.9, "DE")]


def test_non_utf8_id_is_rejected_unless_encoding_is_set(tmp_path):
    path = write_file(tmp_path / "p.csv", CSV.replace("007", "é").encode("cp1252"))
    assert "set `encoding`" in get_reject_reasons(read_files([path]))[0]
    assert (
        read_files([path], settings='predictions.encoding = "cp1252"').predictions["id"][0] == "é"
    )


def test_naive_time_is_utc_regardless_of_host_timezone(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "America/New_York")
        time.tzset()
        batch = read_files([write_file(tmp_path / "p.csv", CSV.replace("Z", ""))])
    time.tzset()
    assert batch.predictions.rows() == EXPECTED_ROWS


def test_inline_labels_are_read_from_prediction_file(tmp_path):
    rows = [
        f"a,{EVENT_TIME_ISO},0.9,1,2026-03-03",
        f"b,{EVENT_TIME_ISO},0.9,,",
        f"c,{EVENT_TIME_ISO},0.9,NaN,",
        f"d,{EVENT_TIME_ISO},0.9,what,",
        "e,?,1,1,",
    ]
    path = write_file(tmp_path / "both.csv", "\n".join(["txn,ts,score,label,known", *rows]))
    batch = read_files([path], settings='predictions.id = "txn"')
    assert batch.predictions["id"].to_list() == ["a", "b", "c", "d"]
    assert batch.labels.rows() == [("a", batch.predictions["ts"][0], 0, 1)]
    assert [(reject.role, reject.offset) for reject in batch.rejects] == [
        ("predictions", 6),
        ("labels", 5),
    ]
    dated_batch = read_files([path], settings='predictions.id = "txn"\nlabels.ts = "known"')
    assert dated_batch.labels["ts"].to_list() == [EVENT_TIME_US + 14 * 3_600_000_000]
    separate_batch = read_files(
        [path], [write_file(tmp_path / "empty.csv", "")], 'predictions.id = "txn"'
    )
    assert separate_batch.labels.is_empty()


def test_globs_and_directories_expand_per_feed(tmp_path):
    (tmp_path / "days").mkdir()
    for name, content in {"2.csv": "id\nb", "1.csv": "id\na", "3.csv": "", "_SUCCESS": "?"}.items():
        write_file(tmp_path / "days" / name, content)
    feeds = 'labels = [{ name = "good", constant = 0 }, { name = "bad", constant = 1 }]'
    batch = read_files([], [f"good={tmp_path}/*/*.csv", tmp_path / "days"], feeds, feed="bad")
    assert batch.labels.rows() == [
        ("a", None, 0, 0),
        ("b", None, 0, 0),
        ("a", None, 1, 1),
        ("b", None, 1, 1),
    ]
    with pytest.raises(MonitorError, match=r"choose a label feed .*: good, bad"):
        read_files([], [tmp_path / "days"], feeds)
    with pytest.raises(MonitorError, match=r"\*.json: no such file"):
        read_files([tmp_path / "*.json"])


def test_missing_optional_field_logs_warning(tmp_path, caplog):
    label_path = write_file(tmp_path / "l.csv", f"id,label,labelled_at\n007,1,{EVENT_TIME_ISO}")
    read_files([write_file(tmp_path / "p.csv", CSV)], [label_path], 'segments = ["country"]')
    assert "the config reads `country`" in caplog.messages[0]
    assert 'set `ts = "labelled_at"`' in caplog.messages[1]


def test_label_file_with_scores_logs_warning(tmp_path, caplog):
    read_files(
        [], [write_file(tmp_path / "day2.csv", f"id,ts,score,label\na,{EVENT_TIME_ISO},0.9,1")]
    )
    assert "quote a glob" in caplog.text


def test_fingerprint_depends_on_content_and_settings_but_not_name(tmp_path):
    def compute_fingerprint(name="p", content=CSV, settings="", role_index=0):
        patterns = [[], []]
        patterns[role_index].append(str(write_file(tmp_path / name, content)))
        [source] = open_inputs(
            make_config(settings).select_model("m"), *patterns, None, NOW_SECONDS
        )
        return source.fingerprint

    same = [
        compute_fingerprint(),
        compute_fingerprint("copy"),
        compute_fingerprint(settings='horizon = "1d"\npredictions.topic = "t"'),
    ]
    different = [
        compute_fingerprint(),
        compute_fingerprint(content=CSV.replace("0.9", "0.8")),
        compute_fingerprint(settings="threshold = 0.6"),
        compute_fingerprint(settings='predictions.timezone = "Asia/Tokyo"'),
        compute_fingerprint(settings='labels.label = "outcome"'),
        compute_fingerprint(role_index=1),
        compute_fingerprint(role_index=1, settings='labels.name = "other"'),
    ]
    assert (len(set(same)), len(set(different))) == (1, len(different))


SHARED_TOPIC = """labels = [
    { name = "reviews", where = { type = "review" } },
    { name = "chargebacks", where = { type = "chargeback" }, constant = 1 },
]"""


@pytest.mark.parametrize(
    ("content", "expected_ids"),
    [
        ("id,label\na,1\nb,0\n", ["a", "b"]),
        ('{"id": "a", "label": 1}\n', ["a"]),
        ("id,label,type\na,1,review\nb,1,chargeback\nc,1,\n", ["a"]),
    ],
)
def test_explicit_feed_filter_applies_only_if_file_has_its_field(tmp_path, content, expected_ids):
    path = write_file(tmp_path / "export", content)
    for pattern, feed in (f"reviews={path}", None), (path, "reviews"):
        assert read_files([], [pattern], SHARED_TOPIC, feed).labels["id"].to_list() == expected_ids


def test_reject_from_unfiltered_file_is_retried_unfiltered(tmp_path):
    path = write_file(tmp_path / "export", "id,label\na,1\nb,fraud\n")
    rejects = read_files([], [path], SHARED_TOPIC, "reviews").rejects
    config = make_config(SHARED_TOPIC.replace('"reviews",', '"reviews", values.fraud = 1,'))
    assert MessageDecoder(config).decode_rejects(
        config.select_model("m"), rejects, NOW_SECONDS
    ).labels["id"].to_list() == ["b"]


def test_missing_field_error_names_the_feed(tmp_path):
    with pytest.raises(MonitorError, match="under the feed `reviews` of"):
        read_files([], [write_file(tmp_path / "export", "id,x\na,1\n")], SHARED_TOPIC, "reviews")
