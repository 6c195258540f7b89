"""Directories, tables and workbooks as warehouses and spreadsheets export them."""

import json
import sys
from datetime import datetime
from uuid import UUID

import openpyxl
import polars as pl
import pytest

from monitor.app.replay import replay_inputs
from monitor.decode.messages import MessageDecoder
from monitor.sources.files import json_document
from monitor.sources.files.inputs import open_inputs
from monitor.store.database import Database
from monitor.util.errors import MonitorError
from tests.decode.helpers import (
    EVENT_TIME_ISO,
    EVENT_TIME_US,
    NOW_SECONDS,
    get_reject_reasons,
    make_config,
    make_prediction,
    read_files,
    write_file,
)

CSV = f"id,ts,score\na,{EVENT_TIME_ISO},0.9\n"
UUID_TEXT = "0e8d2a6c-aaaa-4bbb-8ccc-00ff00ff00ff"


def write_nested_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_file(path, content)


def retry_rejects(rejects, settings):
    config = make_config(settings)
    return MessageDecoder(config).decode_rejects(config.select_model("m"), rejects, NOW_SECONDS)


def open_prediction_inputs(path, settings=""):
    return open_inputs(make_config(settings).select_model("m"), [str(path)], [], None, NOW_SECONDS)


@pytest.mark.parametrize("file_format", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("pattern", ["", "**/part"])
def test_partition_columns_are_read_from_the_path(tmp_path, file_format, pattern):
    for directory in "Version=v1/_city=S%C3%A3o%2FP", "Version=v2/_city=__HIVE_DEFAULT_PARTITION__":
        path = write_nested_file(tmp_path / directory / "ts=2026-03-02 10%3A00%3A00/part", "")
        getattr(pl.DataFrame({"id": "a", "score": 0.9}), f"write_{file_format}")(path)
    batch = read_files([tmp_path / pattern], settings='segments = ["_city"]')
    assert batch.predictions.select("version", "segment_0", "ts").rows() == [
        ("v1", "São/P", EVENT_TIME_US),
        ("v2", "", EVENT_TIME_US),
    ]


def test_file_column_overrides_partition_column(tmp_path):
    path = write_nested_file(tmp_path / "ts=2020-01-01/part", CSV)
    assert read_files([path]).predictions["ts"].to_list() == [EVENT_TIME_US]


def test_retried_reject_keeps_its_partition_values(tmp_path):
    path = write_nested_file(tmp_path / "feed=x/id=b/part", "label\n1\nfraud\n")
    batch = retry_rejects(read_files([], [path]).rejects, "labels.values.fraud = 1")
    assert batch.labels.select("id", "actual").rows() == [("b", 1)]


def test_fingerprint_of_an_unchanged_config_is_stable(tmp_path):
    """The expected value is the one that release 0.1.0 stored."""
    [source] = open_prediction_inputs(write_nested_file(tmp_path / "day=1/part", CSV))
    assert source.fingerprint == "4f568ff2f1b26bb1fec520823c6d57a0-29818db3eccefd3d"


def test_identical_files_in_two_partitions_count_once_each(tmp_path):
    for version in "v1", "v2":
        write_nested_file(tmp_path / f"p/version={version}/part", CSV)
    model, inputs = make_config().select_model("m"), open_prediction_inputs(tmp_path / "p")
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        assert replay_inputs(database, model, inputs).prediction_count == 2
        assert replay_inputs(database, model, inputs).prediction_count == 0


def test_file_counted_without_its_partition_is_not_counted_again(tmp_path):
    model = make_config().select_model("m")
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        replay_inputs(database, model, open_prediction_inputs(write_file(tmp_path / "part", CSV)))
        inputs = open_prediction_inputs(write_nested_file(tmp_path / "version=v1/part", CSV))
        assert replay_inputs(database, model, inputs).prediction_count == 0


@pytest.mark.parametrize("pattern", ["", "*"])
def test_athena_metadata_files_are_skipped(tmp_path, pattern):
    write_file(tmp_path / "q.csv", CSV)
    write_file(tmp_path / "q.csv.metadata", b"\n\x1b2026\0\xff")
    write_file(tmp_path / "q-manifest.csv", "s3://bucket/q.csv\n")
    assert read_files([tmp_path / pattern]).predictions["id"].to_list() == ["a"]


@pytest.fixture
def delta_directory(tmp_path):
    """Return a Delta table, partitioned by `label`, whose first commit has been overwritten."""
    directory = tmp_path / "ware house" / "labels"
    for ids in ["old", "a"], ["a", "b"]:
        pl.DataFrame({"id": ids, "label": [0, 1], "note": "x: 5%"}).write_delta(
            directory, mode="overwrite", delta_write_options={"partition_by": ["label", "note"]}
        )
    return directory


@pytest.mark.parametrize("pattern", ["", "..", "**/*"])
def test_delta_table_yields_only_its_current_rows(delta_directory, pattern):
    labels = read_files([], [delta_directory / pattern]).labels
    assert labels.select("id", "actual").rows() == [("a", 0), ("b", 1)]


def test_incomplete_delta_table_is_refused(delta_directory):
    for file in delta_directory.glob("label=0/*/*"):
        file.unlink()
    with pytest.raises(MonitorError, match="Delta table has missing or external files"):
        read_files([], [delta_directory])


def test_delta_table_without_the_extra_names_it(delta_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(MonitorError, match=r"confusion-monitor\[delta\]"):
        read_files([], [delta_directory])


@pytest.mark.parametrize(
    ("marker", "table_format"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")]
)
def test_other_table_formats_are_refused(tmp_path, marker, table_format):
    write_nested_file(tmp_path / marker, "{}")
    write_nested_file(tmp_path / "data/part", CSV)
    with pytest.raises(MonitorError, match=table_format):
        read_files([tmp_path / "data"])


@pytest.mark.parametrize(
    ("value", "path", "expected_id"),
    [
        (UUID(UUID_TEXT).bytes, "key", UUID_TEXT),
        ({"inner": UUID(UUID_TEXT).bytes}, "key.inner", UUID_TEXT),
        ([UUID(UUID_TEXT).bytes], "key[*]", UUID_TEXT),
        (b"sixteen-letters!", "key", "sixteen-letters!"),
    ],
)
def test_binary_uuids_are_read_as_text_and_retried(tmp_path, value, path, expected_id):
    frame = pl.DataFrame([{"key": value, "label": label} for label in ("0", "fraud")])
    frame.write_parquet(tmp_path / "l")
    batch = read_files([], [tmp_path / "l"], settings := f'labels.id = "{path}"')
    retried = retry_rejects(batch.rejects, f"{settings}\nlabels.values.fraud = 1")
    assert [*batch.labels["id"], *retried.labels["id"]] == [expected_id] * 2


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()  # its first sheet stays empty
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_workbook_cells_keep_their_values(tmp_path):
    time = datetime.fromisoformat("2026-03-02T10:00:00")
    rows = [
        ["Scores of March"],
        [],
        ["ID", "TS", "Score", "Amount", "Note"],
        ["007", time, 0.49999999999, 1.234, 'two\nlines, "quoted"'],
        [17, EVENT_TIME_ISO, "0,9"],
        [1234567890123450000, time, 0.5],
    ]
    path = write_workbook(tmp_path / "p.xlsx", notes=[["Read me"]], scores=rows)
    batch = read_files([path], settings='predictions.decimal = ","')
    assert batch.predictions.select("id", "ts", "score", "amount").rows() == [
        ("007", EVENT_TIME_US, 0.49999999999, 1.234),
        ("17", EVENT_TIME_US, 0.9, 0),
    ]
    assert [(reject.offset, "lost digits" in reject.reason) for reject in batch.rejects] == [
        (6, True)
    ]


def test_workbook_with_two_data_sheets_is_refused(tmp_path):
    rows = [["id", "label"], ["a", 1]]
    with pytest.raises(MonitorError, match="'March', 'April' each have the mapped columns"):
        read_files([], [write_workbook(tmp_path / "l.xlsx", March=rows, April=rows)])


def test_json_array_rejects_items_by_number(tmp_path):
    records = [make_prediction(2**70), 5, make_prediction("b", note="x" * 2**20), make_prediction()]
    batch = read_files([write_file(tmp_path / "p", json.dumps(records))])
    assert batch.predictions["id"].to_list() == [str(2**70), "a"]
    assert [reject.offset for reject in batch.rejects] == [2, 3]


def test_oversize_json_document_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_document, "MAX_DOCUMENT_CHARS", 50)
    with pytest.raises(MonitorError, match="export it as JSON Lines"):
        read_files([write_file(tmp_path / "p", json.dumps([make_prediction()] * 2))])


@pytest.mark.parametrize(
    ("cell", "expected_id"),
    [
        (r'"15\" screen, new"', '15" screen, new'),
        (r'"a,\\"', "a,\\"),
        (r'"\\\""', '\\"'),
        (r'"a,C:\dir"', r"a,C:\dir"),
        (r"\\host\dir", r"\\host\dir"),
        ('"a\\"\n\\"b"', 'a"\n"b'),
        ('"a""b"', 'a"b'),
    ],
)
def test_escape_applies_inside_quoted_cells_only(tmp_path, cell, expected_id):
    path = write_file(tmp_path / "l", f'note,id,label\n"x,y",{cell},1\nplain,b,0\n')
    batch = read_files([], [path], "labels.escape = '\\'")
    assert batch.labels.select("id", "actual").rows() == [(expected_id, 1), ("b", 0)]


def test_escaped_row_without_the_setting_is_rejected_then_retried(tmp_path):
    path = write_file(tmp_path / "l", 'id,label\n"15\\" screen",1\nb,0\n')
    batch = read_files([], [path])
    assert "set `escape = '\\'`" in get_reject_reasons(batch)[0]
    assert retry_rejects(batch.rejects, "labels.escape = '\\'").labels["id"][0] == '15" screen'


def test_workbook_text_cells_determine_the_decimal_separator(tmp_path):
    amounts = ["25.000", "1.234,5", 1.234]
    rows = [[index, EVENT_TIME_ISO, "0,9", amount] for index, amount in enumerate(amounts)]
    path = write_workbook(tmp_path / "p.xlsx", scores=[["id", "ts", "score", "amount"], *rows])
    assert read_files([path]).predictions["amount"].to_list() == [25_000, 1_234.5, 1.234]


def test_json_array_with_nan_is_read(tmp_path):
    path = write_file(tmp_path / "p", json.dumps([make_prediction(amount=float("nan"))]))
    assert read_files([path]).predictions.select("id", "amount").rows() == [("a", 0)]
