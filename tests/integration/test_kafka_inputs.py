"""Avro from a real broker through `monitor run`, during and after a registry outage."""

import json

from monitor.cli import main
from tests.decode.helpers import EVENT_TIME_ISO, write_file
from tests.decode.registry import make_avro_schema
from tests.faults.installation import SHORT_TIMERS, Worker
from tests.sources.kafka.helpers import produce_values


def test_run_counts_all_records_after_registry_outage(kafka, registry, tmp_path, capsys):
    prediction_topic, label_topic = kafka.create_topic(), kafka.create_topic()
    config = f"""database = "sqlite:///{tmp_path}/monitor.db"
    kafka.brokers = "{kafka.brokers}"
    [models.m]
    predictions.topic = "{prediction_topic}"
    labels = {{ topic = "{label_topic}", constant = 1 }}
    {registry.settings}"""
    options = ["--config", str(write_file(tmp_path / "monitor.toml", config))]
    encode_message = registry.register_avro(make_avro_schema(id="long", ts="string", score="float"))
    produce_values(
        kafka,
        prediction_topic,
        [encode_message({"id": i, "ts": EVENT_TIME_ISO, "score": i % 2}) for i in range(300)],
    )
    produce_values(
        kafka,
        label_topic,
        [json.dumps({"id": i, "ts": EVENT_TIME_ISO}).encode() for i in (1, 2, 3)],
    )

    def run_query(command):
        assert main([command, "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    def get_counts():
        return [(row["predictions"], row["tp"], row["fn"]) for row in run_query("matrix")]

    registry.failure_status = 503
    worker = Worker(["run", *options], SHORT_TIMERS)
    try:
        worker.wait_for_problem("schema registry")
        assert get_counts() == []
        registry.failure_status = None
        worker.wait_until(lambda: get_counts() == [(300, 2, 1)], "every record to be counted")
        assert run_query("rejects") == []
        worker.stop()
    finally:
        worker.process.kill()
