"""Files and Kafka on one database, and a backup of it."""

import sqlite3
import subprocess
from contextlib import closing

from tests.faults.installation import parametrize_databases
from tests.servers.postgres import find_postgres_program


@parametrize_databases("sqlite")
def test_backfill_stream_and_live_label_file_count_each_record_once(
    create_installation, database_url
):
    installation = create_installation(database_url)
    history, overlap = (
        installation.generator.generate_hours(100),
        installation.generator.generate_hours(20),
    )
    installation.start_command(
        "replay", *installation.write_files(history + overlap)
    ).assert_success()

    readable = [record for record in overlap if not record.is_malformed]
    installation.generator.generated_records += readable  # read twice, so they are duplicates
    installation.send_records(readable + installation.generator.generate_hours(20))
    worker = installation.start_worker()
    installation.assert_exact_counts(worker)

    day = installation.generator.generate_hours(24)
    installation.send_records([record for record in day if record.kind == "predictions"])
    labels = installation.write_files(day)[1]
    installation.start_command("replay", "--labels", labels).assert_success()
    installation.assert_exact_counts(worker)
    assert (
        "counted before"
        in installation.start_command("replay", "--labels", labels).assert_success()
    )
    installation.assert_exact_counts(worker)
    worker.stop()


def back_up_and_restore(url, request):
    if url.startswith("sqlite"):
        path = url.removeprefix("sqlite:///")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [f"{path}.backup"])
        return f"{url}.backup"
    restored = request.getfixturevalue("postgres").create_database()
    dump = subprocess.check_output([find_postgres_program("pg_dump"), "--format=custom", url])
    restore = [find_postgres_program("pg_restore"), "--no-owner", "--dbname", restored]
    subprocess.run(restore, input=dump, check=True)
    return restored


def test_a_backup_taken_under_load_catches_up_when_restored(
    create_installation, database_url, request
):
    installation = create_installation(database_url)
    worker = installation.start_worker()
    with installation.produce_traffic():
        worker.wait_for_progress()
        restored = back_up_and_restore(database_url, request)
        worker.wait_for_progress()
    worker.stop()
    installation.database_url = restored
    installation.assert_exact_counts(installation.start_worker())
