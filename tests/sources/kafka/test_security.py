"""TLS, client certificates and SASL on the real broker, and the checks on `[kafka]`."""

import logging
from contextlib import closing

import pytest
from kafka import KafkaConsumer
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from monitor.config.kafka import FIXED_OPTIONS, TUNABLE_OPTIONS, KafkaSettings
from monitor.config.load import parse_config
from monitor.sources.kafka import create_producer, sample_topic
from monitor.util.errors import MonitorError, UnavailableError
from tests.servers import wait_until
from tests.servers.kafka import PASSWORD, USER
from tests.sources.kafka.helpers import SHORT_INTERVALS, PositionStore, produce_values


@pytest.fixture
def create_settings(kafka, monkeypatch, tmp_path):
    monkeypatch.setenv("RIGHT", PASSWORD)
    monkeypatch.setenv("WRONG", f"not-{PASSWORD}")
    monkeypatch.chdir(kafka.directory)
    (kafka.directory / "password.txt").write_text(PASSWORD + "\n")

    def create(protocol, listener=None, **changes):
        fields = {"brokers": kafka.listeners[listener or protocol], "client": SHORT_INTERVALS}
        if protocol.endswith("SSL"):
            fields["ca_file"] = "ca.pem"
        if protocol == "SSL":
            fields |= {"certificate_file": "client.pem", "key_file": "client.key"}
            fields["key_password_env"] = "RIGHT"
        if protocol.startswith("SASL"):
            fields |= {"sasl_mechanism": "PLAIN", "username": USER, "password_env": "RIGHT"}
        return KafkaSettings(security_protocol=protocol, **fields | changes)

    return create


@pytest.mark.parametrize(
    ("protocol", "changes"),
    [
        ("SSL", {}),
        ("SASL_SSL", {}),
        ("SASL_SSL", {"sasl_mechanism": "SCRAM-SHA-256"}),
        ("SASL_SSL", {"sasl_mechanism": "SCRAM-SHA-512"}),
        ("SASL_PLAINTEXT", {"password_env": None, "password_file": "password.txt"}),
    ],
    ids=str,
)
def test_a_secured_broker_is_read_and_no_secret_is_logged(
    kafka, create_settings, caplog, protocol, changes
):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    store.settings = create_settings(protocol, **changes)
    caplog.set_level(logging.DEBUG)
    with closing(create_producer(store.settings)) as producer:
        producer.send(topic, b"hello").get(30)
    with store.open_source() as source:
        store.read_all(source)
    assert store.values == [b"hello"]
    assert PASSWORD not in caplog.text + repr(store.settings)


NO_CERTIFICATE = {"certificate_file": None, "key_file": None, "key_password_env": None}


@pytest.mark.parametrize(
    ("protocol", "changes", "message"),
    [
        ("SASL_SSL", {"password_env": "WRONG"}, "refused the password of 'reader'"),
        ("SASL_SSL", {"password_env": "WRONG", "sasl_mechanism": "SCRAM-SHA-512"}, "refused"),
        ("SASL_SSL", {"password_env": PASSWORD}, "`kafka.password_env` names is not set"),
        ("SASL_SSL", {"password_env": None, "password_file": "none"}, "No such file"),
        ("SASL_SSL", {"ca_file": None}, "certificate verify failed"),
        ("SASL_SSL", {"ca_file": "none.pem"}, "`kafka.ca_file`: none.pem: No such file"),
        ("SASL_PLAINTEXT", {"listener": "PLAINTEXT"}, "takes no PLAIN login"),
        ("SSL", {"key_password_env": "WRONG"}, "cannot load `kafka.certificate_file`"),
        ("SSL", {"key_password_env": None}, "an encrypted key needs"),
        ("SSL", NO_CERTIFICATE, "check the certificates"),
    ],
    ids=str,
)
def test_credential_error_is_permanent_and_names_its_cause(
    create_settings, protocol, changes, message
):
    with pytest.raises(MonitorError, match=message) as caught:
        sample_topic(create_settings(protocol, **changes), "any", 1)
    assert not isinstance(caught.value, UnavailableError)
    assert PASSWORD not in str(caught.value)


def test_the_brokers_name_must_be_in_its_certificate(kafka, create_settings):
    address = kafka.listeners["SSL"].replace("127.0.0.1", "localhost")
    with pytest.raises(MonitorError, match="Hostname mismatch"):
        sample_topic(create_settings("SSL", brokers=address), "any", 1)
    unchecked = create_settings("SSL", brokers=address, client={"ssl_check_hostname": False})
    assert sample_topic(unchecked, kafka.create_topic(), 1) == []


def allow_reading(kafka, user, kind, name):
    """Add a read ACL for `user`. A resource with any ACL denies all other users."""
    resource = ResourcePattern(kind, name)
    rule = ACL(f"User:{user}", "*", ACLOperation.READ, ACLPermissionType.ALLOW, resource)
    with kafka.open_admin_client() as admin:
        admin.create_acls([rule])
        wait_until(lambda: admin.describe_acls(rule)[0])


def test_topic_permission_is_required_and_group_permission_is_not(kafka, create_settings, caplog):
    topic = kafka.create_topic()
    produce_values(kafka, topic, [b"hello"])
    store = PositionStore(kafka, topic)
    store.settings = create_settings("SASL_PLAINTEXT")
    allow_reading(kafka, "someone-else", ResourceType.TOPIC, topic)
    allow_reading(kafka, "someone-else", ResourceType.GROUP, store.group)
    with (
        pytest.raises(MonitorError, match=f"does not let this user .*{topic}"),
        store.open_source(),
    ):
        pass
    allow_reading(kafka, USER, ResourceType.TOPIC, topic)
    with store.open_source() as source:
        store.read_all(source)
        warning = f"cannot commit offsets to group {store.group!r}"
        store.read_until(lambda: warning in caplog.text, source)
    assert store.values == [b"hello"]


@pytest.mark.parametrize("listener", ["SSL", "SASL_PLAINTEXT"])
def test_protocol_mismatch_suggests_security_protocol(create_settings, listener):
    with pytest.raises(MonitorError, match=r"check `kafka\.security_protocol`"):
        sample_topic(
            create_settings("PLAINTEXT", listener, client={"bootstrap_timeout_ms": 1_500}), "any", 1
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("client.enable_auto_commit = true", "exact counts depend on it"),
        ("client.isolation.level = 'read_uncommitted'", "exact counts depend on it"),
        ("client.'auto.offset.reset' = 'latest'", "exact counts depend on it"),
        ("client.sesion_timeout_ms = 1", "did you mean `session_timeout_ms`"),
        ("client.session_timeout_ms = '6s'", "must be a whole number"),
        ("client.sasl_plain_password = 'hunter2'", "cannot be set"),
        ("password = 'hunter2'", "did you mean `password_env`"),
        ("brokers = 'reader:hunter2@localhost:9092'", "`brokers` must be addresses"),
        ("brokers = []", "`brokers` must be addresses"),
        ("username = 'reader'", "a login needs `security_protocol"),
        ("security_protocol = 'SASL_SSL'", "SASL needs"),
        ("ca_file = 'ca.pem'", "certificates need"),
    ],
)
def test_invalid_setting_names_its_key_and_not_its_value(text, message):
    with pytest.raises(MonitorError, match=message) as caught:
        parse_config(f"[kafka]\n{text}")
    assert "hunter2" not in str(caught.value)


def test_every_setting_that_is_passed_on_exists_in_the_client():
    assert TUNABLE_OPTIONS.keys() | FIXED_OPTIONS.keys() <= KafkaConsumer.DEFAULT_CONFIG.keys()
