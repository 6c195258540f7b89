"""A first start on months of records, read at unequal speeds."""

import time

import pytest

from tests.faults.installation import parametrize_databases, select_by_form
from tests.faults.stream import Record

SMALL_BATCHES = {"ingest.consumer.MAX_BATCH_RECORDS": 3_000, "app.worker.SWEEP_SECONDS": 0.05}
# A topic with more partitions is fetched faster.
PARTITION_COUNTS_BY_LEADING_TOPIC = {"predictions": (6, 1), "labels": (1, 6)}


def read_alerts(installation, url=None):
    with installation.open_reader(url) as reader:
        return [(alert.kind, alert.started_at, alert.ended_at) for alert in reader.read_alerts()]


@parametrize_databases("postgres")
@pytest.mark.parametrize("ahead", list(PARTITION_COUNTS_BY_LEADING_TOPIC)[: select_by_form(1, 2)])
def test_skewed_backlog_with_idle_partitions_gives_the_alerts_of_a_replay(
    create_installation, kafka, database_url, ahead
):
    installation = create_installation(
        database_url, partitions=PARTITION_COUNTS_BY_LEADING_TOPIC[ahead]
    )
    installation.write_config(memory_mb=0.5, max_partition_fetch_bytes=30_000)
    installation.generator.items_per_hour = 12
    installation.send_records(installation.generator.generate_hours(24 * select_by_form(24, 100)))
    installation.repartition(**{ahead: 5})  # its sixth partition becomes idle
    installation.generator.prevalence = 0.5
    installation.send_records(installation.generator.generate_hours(24 * select_by_form(10, 20)))
    kafka.add_partitions(installation.topics["labels"], 7)  # this partition stays empty
    workers = [
        installation.start_worker(SMALL_BATCHES)
        for _ in range(1 + database_url.startswith("postgres"))
    ]
    replay_url = f"sqlite:///{installation.directory / 'replayed.db'}"
    installation.start_command(
        "replay",
        *installation.write_files(installation.generator.generated_records),
        database=replay_url,
    ).assert_success()
    installation.assert_exact_counts(workers[0])
    assert read_alerts(installation) == read_alerts(installation, replay_url)
    assert "class_mix_shift" in [kind for kind, *_ in read_alerts(installation)]


def test_a_producer_with_a_wrong_clock_expires_nothing(create_installation, tmp_path):
    installation = create_installation(f"sqlite:///{tmp_path / 'monitor.db'}", partitions=(2, 1))
    installation.write_config(max_partition_fetch_bytes=10_000)
    installation.generator.items_per_hour = 15
    fields = {"score": 0.9, "version": "v1", "amount": 1, "country": "A"}
    for day in range(select_by_form(10, 60)):
        installation.send_records(installation.generator.generate_hours(24))
        times = [int(time.time()) - 60, 1_000_000_000, int(time.time()) + 10**7]
        today, very_old, far_future = (
            Record("predictions", id=f"{day}-{ts}", ts=ts, **fields) for ts in times
        )
        installation.send_records([today, far_future, *[very_old] * (day == 0)])
        installation.generator.generated_records += [
            today,
            Record("predictions"),
            *[very_old] * (day == 0),
        ]
    installation.send_records(installation.generator.generate_hours(6))
    installation.assert_exact_counts(
        installation.start_worker(SMALL_BATCHES | {"ingest.consumer.MAX_BATCH_RECORDS": 500})
    )
