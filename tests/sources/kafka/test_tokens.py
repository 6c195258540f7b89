"""OAUTHBEARER on the real broker, the token cache, and the signing of AWS MSK IAM tokens."""

import base64
import logging
import os
import socket
import sys
from contextlib import closing, suppress
from urllib.parse import parse_qsl, urlsplit

import pytest

from monitor.config.kafka import KafkaSettings
from monitor.config.load import parse_config
from monitor.config.oauth import OAuthSettings
from monitor.sources.kafka import connection, create_producer, sample_topic, token_provider
from monitor.sources.kafka.token_provider import TokenProvider
from monitor.sources.kafka.token_requests import AccessToken, request_oauth_token, sign_msk_token
from monitor.util.errors import MonitorError, UnavailableError
from tests.servers import wait_until
from tests.sources.kafka.helpers import SHORT_INTERVALS, PositionStore, produce_values
from tests.sources.kafka.token_endpoint import CLIENT_ID, CLIENT_SECRET, run_token_endpoint

OAUTH_TOML = (
    "security_protocol = 'SASL_SSL'\nsasl_mechanism = 'OAUTHBEARER'\n"
    "oauth.client_id = 'a'\noauth.client_secret_env = 'B'\n"
)
MSK_TOML = "security_protocol = 'SASL_SSL'\nsasl_mechanism = 'AWS_MSK_IAM'\n"


@pytest.fixture(autouse=True)
def isolate_providers(monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(token_provider, "_providers", {})


@pytest.fixture
def endpoint(kafka):
    with run_token_endpoint(kafka.directory / "keystore.pem") as server:
        yield server


def build_oauth_settings(endpoint, **changes):
    fields = {"token_url": endpoint.url, "client_id": CLIENT_ID, "scope": "kafka"}
    return OAuthSettings(**fields | {"client_secret_env": "CLIENT_SECRET"} | changes)


def build_settings(kafka, endpoint, **changes):
    ca_file = str(kafka.directory / "ca.pem")
    return KafkaSettings(
        brokers=kafka.listeners["SASL_SSL"],
        security_protocol="SASL_SSL",
        sasl_mechanism="OAUTHBEARER",
        ca_file=ca_file,
        oauth=build_oauth_settings(endpoint, **{"ca_file": ca_file} | changes),
        client=SHORT_INTERVALS,
    )


def assert_no_secrets(text, endpoint):
    for secret in ("s3cret", *(token.split(".")[1] for token in endpoint.tokens)):
        assert secret not in text


def test_all_clients_log_in_with_one_token(kafka, endpoint, caplog):
    topic = kafka.create_topic()
    store = PositionStore(kafka, topic)
    store.settings = build_settings(
        kafka, endpoint, audience="cluster", extensions={"logicalCluster": "lkc-1"}
    )
    caplog.set_level(logging.DEBUG)
    with closing(create_producer(store.settings)) as producer:
        producer.send(topic, b"hello").get(30)
    with store.open_source() as source:
        store.read_all(source)
    assert store.values == [b"hello"]
    assert endpoint.forms == [
        {"grant_type": "client_credentials", "scope": "kafka", "audience": "cluster"}
    ]
    assert_no_secrets(caplog.text + repr(store.settings), endpoint)


def test_reading_survives_token_expiry_an_outage_and_a_new_secret(
    kafka, endpoint, caplog, monkeypatch
):
    monkeypatch.setattr(token_provider, "MIN_REQUEST_INTERVAL_SECONDS", 0.1)
    topic, endpoint.lifetime_seconds = kafka.create_topic(), 2
    store, errors = PositionStore(kafka, topic), []
    store.settings = build_settings(kafka, endpoint)
    produce_values(kafka, topic, [b"before"])
    caplog.set_level(logging.DEBUG)

    def poll_until(condition):
        def poll_and_check():
            try:
                store.poll_and_store(source)
            except UnavailableError as error:
                errors.append(str(error))
            return condition()

        wait_until(poll_and_check, timeout_seconds=60, interval_seconds=0.01)

    with store.open_source() as source:
        poll_until(lambda: store.values and len(endpoint.tokens) >= 3)
        endpoint.forced_response = 503, CLIENT_SECRET
        poll_until(lambda: any("token endpoint" in error and "503" in error for error in errors))
        produce_values(kafka, topic, [b"after"])
        endpoint.client_secret, endpoint.lifetime_seconds = "another s3cret", 3_600
        monkeypatch.setenv("CLIENT_SECRET", endpoint.client_secret)
        endpoint.forced_response = None
        poll_until(lambda: len(store.values) == 2)
    assert store.values == [b"before", b"after"]
    assert_no_secrets(caplog.text + str(errors), endpoint)


def test_token_that_the_broker_refuses_is_reported_and_replaced(kafka, endpoint, monkeypatch):
    monkeypatch.setattr(token_provider, "MIN_REQUEST_INTERVAL_SECONDS", 0)
    settings = build_settings(kafka, endpoint, scope="another")
    for _ in range(2):
        with pytest.raises(MonitorError, match="refused the access token; check `scope`") as caught:
            sample_topic(settings, "any", 1)
        assert_no_secrets(str(caught.value), endpoint)
    assert len(endpoint.tokens) >= 2


def test_endpoint_certificate_is_verified(kafka, endpoint):
    with pytest.raises(MonitorError, match=r"token endpoint .* certificate verify failed"):
        sample_topic(build_settings(kafka, endpoint, ca_file=None), "any", 1)
    assert endpoint.forms == []


@pytest.mark.parametrize(
    ("response", "error_class", "message"),
    [
        (None, MonitorError, r"answered 401 \(invalid_client\) to client 'monitor'"),
        ((500, CLIENT_SECRET), UnavailableError, "answered 500"),
        ((429, ""), UnavailableError, "answered 429"),
        ((307, ""), MonitorError, "answered 307"),
        ((200, f"<html>{CLIENT_SECRET}"), MonitorError, "no valid `access_token`"),
        ((200, '{"access_token": "s3cret\\u0001x=y"}'), MonitorError, "no valid `access_token`"),
        ((200, " " * (2 << 20)), MonitorError, "sent over 1,048,576 bytes"),
    ],
    ids=range(7),
)
def test_failed_request_names_its_cause_and_no_secret(response, error_class, message):
    with run_token_endpoint() as endpoint, pytest.raises(error_class, match=message) as caught:
        endpoint.forced_response, endpoint.client_secret = response, "another"
        request_oauth_token(build_oauth_settings(endpoint))
    assert type(caught.value) is error_class and len(endpoint.forms) == 1
    assert_no_secrets(str(caught.value), endpoint)


@pytest.mark.parametrize(("field", "expected"), [(', "expires_in": "90"', 90), ("", 60)])
def test_lifetime_may_be_a_string_or_missing(field, expected):
    with run_token_endpoint() as endpoint:
        endpoint.forced_response = 200, f'{{"access_token": "t"{field}}}'
        assert request_oauth_token(build_oauth_settings(endpoint)) == ("t", expected)


def test_token_is_refreshed_at_half_its_lifetime_and_kept_until_it_expires():
    now, request_times = 1_000, []

    def request_token():
        request_times.append(now)
        if 1_100 <= now < 1_200:
            raise UnavailableError("down")
        return AccessToken(f"token {now}", 100)

    provider, results = TokenProvider(request_token, {}, lambda: now), []
    for now in (1_000, 1_049, 1_050, 1_100, 1_101, 1_149, 1_150, 1_200):
        with suppress(UnavailableError):
            results.append((now, int(provider.get_token()[6:])))
    assert request_times == [1_000, 1_050, 1_100, 1_149, 1_200]
    assert dict(results) == {
        1_000: 1_000, 1_049: 1_000, 1_050: 1_050, 1_100: 1_050, 1_101: 1_050, 1_149: 1_050,
        1_200: 1_200,
    }  # fmt: skip


@pytest.fixture
def dummy_aws_credentials(monkeypatch, tmp_path):
    """Static credentials, with every other source of them and all networking disabled."""

    def refuse_network(*arguments):
        pytest.fail(f"signing must not use the network: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse_network)
    monkeypatch.setattr(socket.socket, "connect", refuse_network)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYKEYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-s3cret")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy-session")


def test_msk_token_is_a_signed_request_for_the_region(dummy_aws_credentials, caplog):
    caplog.set_level(logging.DEBUG)
    settings = parse_config(f"[kafka]\n{MSK_TOML}aws_region = 'eu-west-1'").kafka
    options = connection._build_client_options(settings)
    assert options["sasl_mechanism"] == "OAUTHBEARER"
    token = options["sasl_oauth_token_provider"].token()
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert query["Action"] == "kafka-cluster:Connect"
    key_id, _, *scope = query["X-Amz-Credential"].split("/")
    assert (key_id, scope) == ("DUMMYKEYID", ["eu-west-1", "kafka-cluster", "aws4_request"])
    assert 0 < sign_msk_token("eu-west-1").lifetime_seconds <= int(query["X-Amz-Expires"])
    for secret in ("s3cret", "dummy-session", query["X-Amz-Signature"]):
        assert secret not in caplog.text


def test_missing_aws_extra_is_named(dummy_aws_credentials, monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(MonitorError, match=r"confusion-monitor\[aws\]"):
        sign_msk_token("eu-west-1")


def test_missing_aws_credentials_are_reported(dummy_aws_credentials, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    with pytest.raises(MonitorError, match="found no AWS credentials"):
        sign_msk_token("eu-west-1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OAUTH_TOML + "oauth.token_url = 'http://login.invalid/token'", "must be an https:// URL"),
        (OAUTH_TOML + "oauth.token_url = 'https://a:hunter2@login.invalid'", "without a user"),
        (OAUTH_TOML + "oauth.client_secret = 'hunter2'", "did you mean `client_secret_env`"),
        (OAUTH_TOML + "oauth.token_url = 'https://a.invalid'\nusername = 'a'", "takes no `user"),
        (
            OAUTH_TOML + "oauth.token_url = 'https://a.invalid'\noauth.extensions.auth = 'hunter2'",
            "other than `auth`",
        ),
        ("security_protocol = 'SASL_SSL'\nsasl_mechanism = 'OAUTHBEARER'", "need each other"),
        (MSK_TOML, "`aws_region` need each other"),
        (MSK_TOML + "aws_region = 'a.invalid/'", "must be a region"),
        ("sasl_mechanism = 'AWS_MSK_IAM'\naws_region = 'eu-west-1'", "SASL_SSL"),
    ],
    ids=range(9),
)
def test_invalid_token_setting_is_refused(text, message):
    with pytest.raises(MonitorError, match=message) as caught:
        parse_config(f"[kafka]\n{text}")
    assert "hunter2" not in str(caught.value)
