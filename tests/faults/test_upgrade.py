"""The database of every release opens, and counting continues from its state."""

import gzip
import json
import subprocess

import pytest

from tests.faults.released import DATABASES_DIRECTORY, replay_texts, run_monitor
from tests.servers.postgres import find_postgres_program

SECOND_DAY = {
    "predictions": """id,ts,score,country
tp,2026-03-02T10:00:00Z,0.9,US
early,2026-03-03T09:00:00Z,0.3,US
""",
    "labels": """id,ts,label
late,2026-03-03T10:00:00Z,1
corrected,2026-03-03T10:00:00Z,1
""",
}


@pytest.mark.parametrize(
    "release", sorted({path.stem.rpartition(".")[0] for path in DATABASES_DIRECTORY.iterdir()})
)
def test_counts_rejects_and_join_state_survive_an_upgrade(release, database_url, tmp_path, capsys):
    kind = "sqlite" if database_url.startswith("sqlite") else "postgres"
    data = gzip.decompress((DATABASES_DIRECTORY / f"{release}.{kind}.gz").read_bytes())
    if kind == "sqlite":
        (tmp_path / "monitor.db").write_bytes(data)
    else:
        restore = [find_postgres_program("pg_restore"), "--no-owner", "--dbname", database_url]
        subprocess.run(restore, input=data, check=True)

    def query_json(command):
        capsys.readouterr()
        run_monitor(tmp_path, database_url, command, "--json")
        return json.loads(capsys.readouterr().out)

    assert [(row["predictions"], row["matrix"]) for row in query_json("matrix")] == [
        (4, [[1, 1], [0, 1]])
    ]
    assert len(query_json("rejects")) == 1
    replay_texts(tmp_path, database_url, SECOND_DAY)
    assert [(row["predictions"], row["matrix"]) for row in query_json("matrix")] == [
        (5, [[1, 1], [2, 1]])
    ]
