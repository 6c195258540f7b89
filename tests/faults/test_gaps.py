"""Topics that change under a running worker. Every loss must be reported."""

from tests.faults.installation import parametrize_databases
from tests.faults.stream import Record


@parametrize_databases("sqlite")
def test_deleted_records_recreated_topic_and_added_partitions(
    create_installation, kafka, database_url
):
    installation = create_installation(database_url, partitions=(1, 1))
    installation.send_records(installation.generator.generate_hours(10))
    worker = installation.start_worker()
    installation.assert_exact_counts(worker)
    worker.stop()

    end = sum(record.kind == "predictions" for record in installation.generator.generated_records)
    installation.send_records(
        [Record("predictions", id=n, ts=installation.generator.now, score=1) for n in range(7)]
    )
    kafka.delete_records_before(installation.topics["predictions"], end + 7)
    installation.send_records(installation.generator.generate_hours(10))
    worker = installation.start_worker()
    installation.assert_exact_counts(worker, lost=7)
    worker.wait_for_log(f"offsets {end} to {end + 6} were deleted before they were read")
    worker.wait_until(lambda: worker.read_metric("confusion_lost_records_total") == 7, "the metric")

    kafka.delete_topic(installation.topics["labels"])
    worker.wait_for_problem("no topic named")
    kafka.create_topic(2, name=installation.topics["labels"])
    kafka.add_partitions(installation.topics["predictions"], 4)
    installation.repartition(predictions=4, labels=2)
    installation.send_records(installation.generator.generate_hours(10))
    installation.assert_exact_counts(worker, lost=7)
    worker.wait_for_log("deleted and recreated")
    rejects_output = installation.start_command("rejects").assert_success()
    assert "were deleted before" in rejects_output
    assert "recreated" in rejects_output
