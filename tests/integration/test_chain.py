"""Kafka, `monitor run`, Prometheus, Alertmanager and a receiver, with the shipped configuration."""

import json
from contextlib import closing
from urllib.request import Request, urlopen

import pytest

from monitor.config.load import load_config
from monitor.demo.kafka_output import TopicProducer
from monitor.demo.traffic import ScheduledChange, SimulationConfig, TrafficGenerator
from monitor.util.times import DAY, HOUR
from tests.integration.stack import run_stack, write_shipped_config
from tests.server.webhook_receiver import run_webhook_receiver
from tests.servers import wait_until

WORLD = SimulationConfig(
    seed=3,
    daily_volume=2_000,
    prevalence=0.08,
    segments={"country": ("US",)},
    changes=(
        ScheduledChange(18 * DAY, 22 * DAY, prevalence=3),
        ScheduledChange(29 * DAY, 32 * DAY, recall=-0.35),
    ),
)


@pytest.fixture(scope="module")
def chain(kafka, postgres, tmp_path_factory):
    path = write_shipped_config(tmp_path_factory.mktemp("chain"), kafka)
    url_file = path.with_name("url")
    path.write_text(f'{path.read_text()}\n[[serve.webhooks]]\nurl_file = "{url_file}"\n')
    config = load_config(path)
    with (
        run_webhook_receiver() as webhook,
        closing(TopicProducer(config.kafka, config.select_model(None))) as topics,
    ):
        url_file.write_text(webhook.url)
        with run_stack(path, postgres.create_database()) as stack:
            stack.topics, stack.webhook = topics, webhook
            yield stack


def test_a_mix_shift_warns_and_a_recall_drop_pages_and_both_resolve(chain):
    traffic = TrafficGenerator(WORLD)

    def produce_until_notified(day, alert, status):
        """Produce traffic up to `day`, and return the first notification of `alert` in `status`."""
        kind = {"ClassMixShift": "class_mix_shift", "ModelDegraded": "model_degraded"}[alert]
        for batch, _ in traffic.generate_batches(day * DAY, HOUR):
            chain.topics.send_batch(WORLD, batch)

        def find_notifications():
            return [
                notification
                for notification in chain.receiver.read_notifications()
                if (notification["alert"], notification["status"]) == (alert, status)
            ]

        def is_webhook_notified():
            return (kind, status) in [
                (message["kind"], message["status"]) for message in chain.webhook.messages
            ]

        wait_until(
            is_webhook_notified,
            f"the monitor's own webhook to receive {kind} {status}",
            timeout_seconds=60,
        )
        return wait_until(find_notifications, f"{alert} to be {status}", timeout_seconds=60)[0]

    mix_shift = produce_until_notified(22, "ClassMixShift", "firing")
    assert mix_shift["receiver"] == "warning"
    assert mix_shift["summary"].startswith("fraud: ") and "%" in mix_shift["summary"]
    produce_until_notified(29, "ClassMixShift", "resolved")
    assert "critical" not in {
        notification["receiver"] for notification in chain.receiver.read_notifications()
    }

    degradation = produce_until_notified(32, "ModelDegraded", "firing")
    assert degradation["receiver"] == "critical"
    assert "recall" in degradation["summary"].lower() and "%" in degradation["summary"]
    assert degradation["description"] and degradation["runbook_url"]
    produce_until_notified(39, "ModelDegraded", "resolved")
    assert "s3cret" not in chain.monitor.log.read_text() + chain.monitor.fetch_text("/metrics")


def test_a_diagnosis_inhibits_the_unconfirmed_shift_of_its_own_model(chain):
    firing = [("a", "class_mix_shift"), ("a", "shift_unconfirmed"), ("b", "shift_unconfirmed")]
    alerts = [
        {"labels": {"alertname": "Test", "model": model, "kind": kind}} for model, kind in firing
    ]
    url = f"http://{chain.alertmanager.address}/api/v2/alerts"
    urlopen(Request(url, json.dumps(alerts).encode(), {"Content-Type": "application/json"})).close()

    def list_inhibited_alerts():
        listed_alerts = json.loads(
            chain.alertmanager.fetch_text("/api/v2/alerts?filter=alertname%3DTest")
        )
        return [
            (alert["labels"]["model"], alert["labels"]["kind"])
            for alert in listed_alerts
            if alert["status"]["inhibitedBy"]
        ]

    assert wait_until(list_inhibited_alerts) == [("a", "shift_unconfirmed")]
