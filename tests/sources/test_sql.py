"""Reading a table: value types, read-only access, secrets, and `check` and `replay`."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from monitor import cli
from monitor.config.load import parse_config
from monitor.config.sql import SqlInputSettings
from monitor.sources.sql.table import SqlTable
from monitor.util.errors import MonitorError, UnavailableError

CONFIG = """
[sql.predictions]
url = "sqlite:///source.db"
table = "scores"
cursor = "seq"

[sql.chargebacks]
url = "sqlite:///source.db"
query = "SELECT id AS payment, '2021-01-05 10:00:00' AS ts, seq FROM scores WHERE id LIKE '%:0';"
cursor = "seq"

[models.fraud]
labels = [
  { name = "reviews", topic = "predictions", label = "review", skip = [""] },
  { name = "disputes", topic = "chargebacks", id = "payment", constant = 1 },
]
"""


def read_rows(url, **settings):
    with closing(SqlTable("t", SqlInputSettings(url=url, cursor="seq", **settings))) as table:
        return [json.loads(row) for page in table.iter_pages() for row in page.encode_rows()]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "monitor.toml").write_text(CONFIG)
    rows = [(i, f"{i}:{i % 4}", "2021-01-04 10:00:00", i / 40, None) for i in range(40)]
    with closing(sqlite3.connect("source.db")) as connection, connection:
        connection.execute("CREATE TABLE scores (seq, id, ts, score, review)")
        connection.executemany("INSERT INTO scores VALUES (?, ?, ?, ?, ?)", rows)
    return tmp_path


def test_postgres_types_become_json(postgres_url):
    query = """SELECT 1 AS seq, 0.90::numeric AS score, 12345678901234567890::numeric AS id,
        '2021-01-04 12:00+02'::timestamptz AS ts, '{"a": [1]}'::jsonb AS body, '5%' AS "a ""b\"""
        -- a comment"""
    assert read_rows(postgres_url, query=query) == [
        {
            "seq": 1,
            "score": 0.9,
            "id": 12345678901234567890,
            "ts": "2021-01-04T10:00:00Z",
            "body": {"a": [1]},
            'a "b"': "5%",
        }
    ]


def test_query_cannot_write_to_postgres(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SEQUENCE counter")
    with pytest.raises(UnavailableError, match="read-only transaction"):
        read_rows(postgres_url, query="SELECT nextval('counter') AS seq")


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(UnavailableError, match=r"sql\.t: unable to open"):
        read_rows(f"sqlite:///{tmp_path}/missing.db", table="t")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://monitor:s3cret@{address}/s3cret", r'database "\*\*\*" does not exist'),
        ("postgresql://monitor@{address}/s3cret?password=s3cret", r'"\*\*\*" does not exist'),
        ("postgresql://monitor:a@s3cret@{address}/postgres", "as %40"),
        ("unknown://monitor:s3cret@{address}/postgres", "install the driver for unknown"),
        ("password=s3cret", "expected a URL"),
    ],
)
def test_error_names_the_cause_and_not_the_password(postgres, url, expected):
    with pytest.raises(MonitorError, match=expected) as error:
        read_rows(url.format(address=f"127.0.0.1:{postgres.port}"), table="t")
    assert "s3cret" not in str(error.value)


def test_invalid_settings_name_their_topic():
    with pytest.raises(MonitorError, match=r"`sql\.labels`: set exactly one of `table` and"):
        parse_config('[sql.labels]\nurl = "sqlite:///a.db"\ncursor = "seq"')


@pytest.mark.usefixtures("project")
def test_replay_counts_tables_once(capsys):
    arguments = ["replay", "sql:predictions", "sql:chargebacks"]
    assert cli.main(arguments) == 0
    assert "Read 40 predictions and 10 labels" in capsys.readouterr().out
    assert cli.main(arguments) == 0
    assert "sql:chargebacks has been counted before" in capsys.readouterr().err


def test_check_samples_tables_without_kafka_and_names_a_faulty_one(project, capsys):
    cli.main(["check"])
    output = capsys.readouterr().out
    assert "scores is reachable" in output and "its query is reachable" in output
    assert "Kafka" not in output
    cli.main(["check", "sql:predictions", "sql:chargebacks"])
    assert "disputes, sql:chargebacks" in capsys.readouterr().out
    (project / "monitor.toml").write_text(CONFIG.replace('cursor = "seq"', 'cursor = "id"', 1))
    assert cli.main(["check"]) == 1
    output = capsys.readouterr().out
    assert "'id' must be an integer or a timestamp" in output and "its query is reachable" in output
