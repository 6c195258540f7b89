"""Migration 0004 turns the signed sums of amounts that release 0.1.0 stored into magnitudes.

`signed_amounts.0.1.0.sqlite.gz` is what that release's `replay` made of PREDICTIONS and LABELS,
for each model of CONFIG: "refunds" reads the column `amount`, and "ledger" its negation.
"""

import gzip
from pathlib import Path

import pytest
import sqlalchemy as sa

from monitor.cli import main
from monitor.config.load import parse_config
from monitor.store.database import Database, create_database_engine, open_transaction, parse_url
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from tests.join.reference import read_counts
from tests.store.formats import create_database

CONFIG = """
[models.refunds]
segments = ["country"]
[models.ledger]
segments = ["country"]
predictions.amount = "debit"
"""
PREDICTIONS = """id,ts,score,country,amount,debit
a,2026-03-02T10:00:00Z,0.1,US,100,-100
b,2026-03-02T10:10:00Z,0.1,DE,-7,7
c,2026-03-02T10:20:00Z,0.1,US,-20,20
"""
LABELS = "id,ts,label\na,2026-03-02T13:00:00Z,1\nb,2026-03-02T14:00:00Z,0\n"
LATER_LABELS = "id,ts,label\nb,2026-03-03T10:00:00Z,1\nc,2026-03-03T10:00:00Z,1\n"


def restore_database(url, directory):
    """Copy the fixture's rows to a database of format 0002 at `url`."""
    data = Path(__file__).with_name("signed_amounts.0.1.0.sqlite.gz").read_bytes()
    (directory / "source.db").write_bytes(gzip.decompress(data))
    create_database(url, "0002", [("DELETE FROM installation", {})])
    source = sa.create_engine(f"sqlite:///{directory}/source.db")
    target, metadata = create_database_engine(parse_url(url)), sa.MetaData()
    metadata.reflect(source, only=lambda name, _: name != "alembic_version")
    with source.connect() as reader, open_transaction(target, writing=True) as writer:
        for table in metadata.tables.values():
            if rows := reader.execute(table.select()).mappings().all():
                writer.execute(table.insert(), rows)
        if target.dialect.name == "postgresql":
            writer.execute(sa.text("SELECT setval('chunks_id_seq', max(id)) FROM chunks"))
    source.dispose()
    target.dispose()


@pytest.mark.parametrize("name", ["refunds", "ledger"])
def test_later_labels_move_magnitudes(name, database_url, tmp_path):
    restore_database(database_url, tmp_path)
    model = parse_config(CONFIG).models[name]

    def assert_amounts(expected):
        with Database(database_url) as database:
            for table in ("cells", "ages", "scores", "segments", "reports"):
                sums = read_counts(database, model, table, by=["actual"])
                amounts = {key[0]: total for key, total in sums.items() if key[1] == "amount"}
                assert amounts == ({1: expected[1]} if table == "reports" else expected)

    assert_amounts({-1: 127, 0: 7, 1: 100})
    for file_name, text in {
        "monitor.toml": CONFIG,
        "p.csv": PREDICTIONS,
        "l.csv": LATER_LABELS,
    }.items():
        (tmp_path / file_name).write_text(text)
    arguments = ["replay", tmp_path / "p.csv", tmp_path / "l.csv", "--model", name]
    arguments += ["--config", tmp_path / "monitor.toml", "--database", database_url]
    assert main(list(map(str, arguments))) == 0
    assert_amounts({-1: 127, 1: 127})
    with Database(database_url) as database, database.read() as connection:
        reader = ModelReader(connection, model)
        rows = find_mistakes(reader).select("id", "amount", "country").rows()
        assert rows == [("a", 100, "US"), ("c", 20, "US"), ("b", 7, "DE")]
        assert reader.read_totals()["duplicates"] == 0  # the file's fingerprint was recognised
