"""Memory, disk and series count stay bounded under a flood of unusable records."""

from sqlalchemy import func, select

from monitor.store import rejects, tables
from tests.faults.installation import parametrize_databases, select_by_form
from tests.faults.stream import Record

FLOOD_SIZE = select_by_form(11_000, 100_000)


def send_flood(installation, number):
    now, names = installation.generator.now, [f"{number}-{n}" for n in range(FLOOD_SIZE)]
    installation.send_records([Record("predictions")] * FLOOD_SIZE)
    installation.send_records(
        [Record("labels", id=f"nobody-{name}", ts=now, label=1) for name in names]
    )
    installation.send_records(
        [Record("predictions", id=n, ts=now, score=0, version=n, country=n) for n in names]
    )


def count_rows(reader, table):
    return reader.connection.scalar(select(func.count()).select_from(table))


@parametrize_databases("sqlite")
def test_rejects_unmatched_labels_and_new_versions_stay_bounded(create_installation, database_url):
    installation = create_installation(database_url)
    installation.write_config(memory_mb=0.5)
    installation.generator.items_per_hour = 10
    installation.send_records(installation.generator.generate_hours(24))
    worker = installation.start_worker()
    installation.assert_exact_counts(worker)
    sizes = []
    for number in (1, 2):
        send_flood(installation, number)
        installation.wait_until_evaluated(
            worker, len(installation.generator.generated_records) + number * 3 * FLOOD_SIZE
        )
        with installation.open_reader() as reader:
            sizes.append(
                [count_rows(reader, table) for table in (tables.names, *tables.counts.values())]
            )
            assert count_rows(reader, tables.rejects) == rejects.MAX_STORED
            assert (
                reader.read_totals()["rejects"]
                == number * FLOOD_SIZE
                + installation.generator.compute_expected_counts().totals["rejects"]
            )
    assert sum(sizes[1]) <= sum(sizes[0]) * 1.1
    worker.wait_until(
        lambda: worker.read_metric("confusion_rejects_total") >= 2 * FLOOD_SIZE, "the metrics"
    )
    assert 0 < worker.read_metric("confusion_worker_join_memory_bytes") <= 500_000
    assert len(worker.fetch_path("/metrics")[1].splitlines()) < 5_000

    def has_expired():
        with installation.open_reader() as reader:
            stored_row_count = reader.connection.scalar(select(func.sum(tables.chunks.c.size)))
            return (
                stored_row_count < FLOOD_SIZE
                and reader.read_totals()["unmatched"] >= 2 * FLOOD_SIZE
            )

    installation.send_records(installation.generator.generate_hours(24 * 7))
    worker.wait_until(has_expired, "the flood to pass the retention")
