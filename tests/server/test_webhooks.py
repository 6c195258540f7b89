import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest

from monitor.config.load import parse_config
from monitor.config.serve import WebhookSettings
from monitor.domain.alerts import Alert
from monitor.server import catalogue, webhook_sender
from monitor.server.webhook_client import parse_retry_after
from monitor.server.webhook_messages import build_slack_message, select_messages
from monitor.server.webhook_sender import WebhookSender
from monitor.store import tables
from monitor.store.database import Database
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR
from tests.server.webhook_receiver import run_webhook_receiver
from tests.servers import find_free_port, wait_until

NOW = 1_000 * DAY
DEGRADATION = Alert("fraud", "model_degraded", NOW - 9 * DAY, NOW - 10 * DAY, "Recall fell to 50%.")
MIX_SHIFT = replace(DEGRADATION, kind="class_mix_shift")
RECENTLY_RESOLVED = replace(DEGRADATION, ended_at=NOW - HOUR)
LONG_RESOLVED = replace(DEGRADATION, ended_at=NOW - 5 * DAY)


@pytest.fixture
def receiver(monkeypatch):
    with run_webhook_receiver() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server


@pytest.fixture
def database(database_url):
    with Database(database_url) as open_database:
        yield open_database


def enqueue_alerts(database, *alerts):
    with database.write() as connection:
        connection.execute(tables.outbox.insert(), [{"alert": alert.to_json()} for alert in alerts])


def create_sender(database, models=("fraud",), **settings):
    return WebhookSender(
        WebhookSettings(url_env="HOOK", **settings),
        database,
        lambda: models,
        lambda: "https://monitor.test/console",
    )


def list_received(receiver):
    """Return the (model, kind, status) of each accepted message, in order."""
    return [(message["model"], message["kind"], message["status"]) for message in receiver.messages]


def test_messages_are_delivered_once_and_in_order_across_restarts(database, receiver):
    enqueue_alerts(database, DEGRADATION, MIX_SHIFT)
    receiver.response_statuses = [200, 503]
    with pytest.raises(MonitorError, match="503"):
        create_sender(database).send_pending(NOW)
    enqueue_alerts(database, RECENTLY_RESOLVED)
    for _ in range(2):
        create_sender(database).send_pending(NOW)
    assert list_received(receiver) == [
        ("fraud", "model_degraded", "firing"),
        ("fraud", "class_mix_shift", "firing"),
        ("fraud", "model_degraded", "resolved"),
    ]
    assert (
        receiver.messages[0]["severity"] == "critical"
        and receiver.messages[0]["summary"] == DEGRADATION.summary
    )
    page_url = f"https://monitor.test/console/alert?model=fraud&id={DEGRADATION.id}"
    assert receiver.messages[0]["url"] == page_url
    assert receiver.authorization == "Basic bWU6czNjcmV0"


def test_the_sender_thread_retries_and_never_logs_the_url(database, receiver, monkeypatch, caplog):
    monkeypatch.setattr(webhook_sender, "POLL_INTERVAL_SECONDS", 0.01)
    caplog.set_level(logging.DEBUG)
    receiver.response_statuses = [
        500,
        302,
        429,
    ]  # a redirect that was followed would lose the message
    enqueue_alerts(database, DEGRADATION)
    running_sender = create_sender(database, format="slack")
    running_sender.start()
    wait_until(
        lambda: [value for *_, value in running_sender.build_samples()] == [False, 1, 0, None]
    )
    running_sender.close()
    assert [message["text"] for message in receiver.messages] == [
        "[CRITICAL] model_degraded: fraud"
    ]
    assert (
        "(fraud model_degraded firing): it answered 302" in caplog.text
        and "s3cret" not in caplog.text
    )


def get_sample_values(webhook_sender):
    return {metric: value for metric, _, value in webhook_sender.build_samples()}


@pytest.mark.parametrize("status", [400, 413, 415, 422])
def test_a_rejected_message_is_counted_and_blocks_nothing(database, receiver, status):
    enqueue_alerts(database, MIX_SHIFT, DEGRADATION, replace(DEGRADATION, model="spam"))
    receiver.response_statuses = [status]
    first_sender = create_sender(database, ["fraud", "spam"])
    first_sender.send_pending(NOW)
    create_sender(database, ["fraud", "spam"]).send_pending(NOW + HOUR)
    assert list_received(receiver) == [
        (model, "model_degraded", "firing") for model in ("fraud", "spam")
    ]
    assert get_sample_values(first_sender) == {
        catalogue.WEBHOOK_FAILING: False,
        catalogue.WEBHOOK_SENT: 2,
        catalogue.WEBHOOK_REJECTED: 1,
        catalogue.WEBHOOK_LAST_REJECTED: NOW,
    }


@pytest.mark.parametrize("status", [403, 500])
def test_a_failing_message_is_retried_without_blocking_other_alerts(database, receiver, status):
    enqueue_alerts(database, MIX_SHIFT, DEGRADATION)
    receiver.response_statuses = [status]
    first_sender = create_sender(database)
    first_sender.send_pending(NOW)
    enqueue_alerts(database, RECENTLY_RESOLVED)
    first_sender.send_pending(NOW + 1)  # before the failed message's backoff ends
    expected = [("fraud", "model_degraded", "firing"), ("fraud", "model_degraded", "resolved")]
    assert list_received(receiver) == expected
    assert get_sample_values(first_sender)[catalogue.WEBHOOK_FAILING]
    for _ in range(2):
        create_sender(database).send_pending(NOW + HOUR)
    assert list_received(receiver) == [*expected, ("fraud", "class_mix_shift", "firing")]
    enqueue_alerts(database, replace(MIX_SHIFT, ended_at=NOW))
    create_sender(database).send_pending(NOW + HOUR)
    with database.read() as connection:  # the model's cursor has replaced those of its alerts
        assert [row.delivered for row in connection.execute(tables.deliveries.select())] == [4]


def test_retry_after_delays_the_next_attempt(database, receiver):
    enqueue_alerts(database, DEGRADATION, MIX_SHIFT)
    receiver.response_statuses, receiver.retry_after = [429], "600"
    sender, delays = create_sender(database), []
    sender._stopping = SimpleNamespace(
        wait=lambda seconds: delays.append(seconds) or len(delays) == 3, is_set=lambda: False
    )
    sender._poll_outbox()
    assert delays == [
        webhook_sender.POLL_INTERVAL_SECONDS,
        600,
        webhook_sender.POLL_INTERVAL_SECONDS,
    ]
    assert [kind for _, kind, _ in list_received(receiver)] == ["model_degraded", "class_mix_shift"]


@pytest.mark.parametrize(
    ("header", "expected_seconds"),
    [
        ("30", 30),
        ("Thu, 01 Jan 1970 00:03:00 GMT", 120),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("9" * 400, HOUR),
        ("soon", 0),
        ("", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, expected_seconds):
    assert parse_retry_after(header, now=60) == expected_seconds


def test_a_model_with_a_backlog_delays_only_its_own_messages(database, receiver):
    enqueue_alerts(database, DEGRADATION, replace(MIX_SHIFT, model="spam"))
    create_sender(database, ["spam"]).send_pending(NOW)
    assert [model for model, *_ in list_received(receiver)] == ["spam"]
    create_sender(database, ["spam", "fraud"]).send_pending(NOW)
    assert [model for model, *_ in list_received(receiver)] == ["spam", "fraud"]


@pytest.mark.parametrize("port", [None, "s3cret"])
def test_a_connection_error_omits_the_url(tmp_path, monkeypatch, port):
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{port or find_free_port()}/s3cret")
    with Database(f"sqlite:///{tmp_path}/db") as database:
        enqueue_alerts(database, DEGRADATION)
        with pytest.raises(MonitorError, match="could not be reached") as failure:
            create_sender(database).send_pending(NOW)
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize(
    ("pending", "min_severity", "expected_ids"),
    [
        pytest.param([DEGRADATION], "info", [0], id="an old alert that still fires is sent"),
        pytest.param(
            [DEGRADATION, LONG_RESOLVED], "info", [], id="one that resolved days ago is dropped"
        ),
        pytest.param(
            [DEGRADATION, RECENTLY_RESOLVED],
            "info",
            [1],
            id="one that just resolved sends only its resolution",
        ),
        pytest.param(
            [LONG_RESOLVED], "info", [0], id="a delivered alert always gets its resolution"
        ),
        pytest.param(
            [MIX_SHIFT, DEGRADATION], "critical", [1], id="lower severities are filtered out"
        ),
    ],
)
def test_messages_are_filtered_by_age_and_severity(pending, min_severity, expected_ids):
    messages_by_id = {message_id: alert.to_json() for message_id, alert in enumerate(pending)}
    assert list(select_messages(messages_by_id, min_severity, NOW)) == expected_ids


def test_text_from_records_cannot_mention_or_overflow_in_slack():
    message = build_slack_message(
        replace(DEGRADATION, subject="<!channel>", summary="<!here> " * 999).to_json()
    )
    assert "<" not in message["text"] + message["attachments"][0]["fallback"]
    (block,) = message["attachments"][0]["blocks"]
    assert block["text"]["type"] == "plain_text" and len(block["text"]["text"]) == 3_000


@pytest.mark.parametrize("url", ["", "s3cret", "hooks.test/s3cret", "https://a b/s3cret"])
def test_an_invalid_url_fails_startup_and_is_not_shown(monkeypatch, url):
    monkeypatch.setenv("HOOK", url)
    with pytest.raises(MonitorError, match="webhooks") as failure:
        create_sender(None)
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('listen = "9464"', "HOST:PORT"),
        ('allowed_hosts = ["https://monitor.test"]', "host names"),
        ('public_url = "monitor.test"', "`public_url`"),
        ("spans = []", "`spans`"),
        ('spans = ["1y"]', "not a duration"),
        ('spans = ["400d"]', "90d at most"),
        ("webhooks = [{}]", "url_env"),
        ('webhooks = [{url = "https://hooks.test/s3cret"}]', "url_env"),
        ('webhooks = [{url_env = "https://hooks.test/s3cret"}]', "not the URL"),
    ],
)
def test_the_error_names_an_invalid_setting(text, expected_error):
    with pytest.raises(MonitorError, match=expected_error) as failure:
        parse_config(f"[serve]\n{text}")
    assert "s3cret" not in str(failure.value)
