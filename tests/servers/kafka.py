"""One Apache Kafka broker, run from the jars that Maven fetches."""

import base64
import hashlib
import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError

from tests.servers.process import Server, find_free_port, find_program, wait_until

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "confusion-monitor"
STDERR = 2  # by number, since pytest replaces sys.stderr
USER, PASSWORD = "reader", "test-only-password"

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "log.dirs": "data",
    "log.retention.ms": -1,  # tests write records with old times
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1_000,
    "broker.session.timeout.ms": 4_000,  # a killed broker may not return before this has passed
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "num.network.threads": 2,
}


def fetch_jars(pom=POM):
    """Return the directory of the runtime jars of `pom`, which Maven fetches on first use."""
    directory = CACHE / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            partial_directory = directory.with_suffix(".partial")
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
            options = [
                "-B",
                "-q",
                "-DincludeScope=runtime",
                f"-DoutputDirectory={partial_directory}",
            ]
            # Maven prints colour codes even when quiet, and a benchmark's stdout goes in the docs.
            subprocess.run(
                [find_program("mvn", "maven"), "-f", pom, *options, goal], stdout=STDERR, check=True
            )
            partial_directory.rename(directory)
    return directory


class Kafka(Server):
    """One broker. `secure` adds TLS and SASL listeners; `tuned` starts slower and runs faster."""

    def __init__(self, secure=False, tuned=False):
        self._java = [
            find_program("java", "default-jdk-headless (Java 17 or later)"),
            *(["-Xmx1g"] if tuned else ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *["-cp", str(fetch_jars() / "*")],
        ]
        super().__init__()
        protocols = ["PLAINTEXT", *(["SSL", "SASL_SSL", "SASL_PLAINTEXT"] if secure else [])]
        self.listeners = {name: f"127.0.0.1:{find_free_port()}" for name in protocols}
        self.brokers = self.listeners["PLAINTEXT"]
        self._secure = secure

    def prepare_directory(self):
        controller = f"127.0.0.1:{find_free_port()}"
        listeners = ",".join(f"{name}://{address}" for name, address in self.listeners.items())
        protocols = "".join(f"{name}:{name}," for name in self.listeners)
        settings = SETTINGS | {
            "listener.security.protocol.map": f"{protocols}CONTROLLER:PLAINTEXT",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
        }
        users = []
        if self._secure:
            settings |= self._configure_security()
            for bits in (256, 512):
                users += ["--add-scram", f"SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"]
        lines = [f"{key}={value}\n" for key, value in settings.items()]
        (self.directory / "server.properties").write_text("".join(lines))
        cluster = base64.b32encode(os.urandom(15)).decode()[:21] + "A"
        self.run_command(
            *self._java, "kafka.tools.StorageTool", "format", "-t", cluster,
            "-c", "server.properties", *users,
        )  # fmt: skip

    def _configure_security(self):
        """Create the CA, broker and client certificates, and return the security settings."""
        request = [
            find_program("openssl", "openssl"),
            "req",
            "-x509",
            "-days",
            "2",
            "-newkey",
            "ec",
        ]
        request += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
        for name, options in {
            "ca": ["-nodes", "-addext", "keyUsage=keyCertSign"],
            "broker": ["-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1"],
            "client": ["-passout", f"pass:{PASSWORD}", *signed],
        }.items():
            files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
            self.run_command(*request, "-subj", f"/CN={name}", *files, *options)
        parts = [(self.directory / name).read_text() for name in ("broker.key", "broker.pem")]
        (self.directory / "keystore.pem").write_text("".join(parts))
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            # A session then ends when its token expires.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
        }
        security = "org.apache.kafka.common.security"
        scram = f"{security}.scram.ScramLoginModule required;"
        plain = f'{security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        # Kafka's default validator takes unsigned JWTs, and checks their expiry and scope.
        oauth = (
            f"{security}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
        )
        logins = {
            "plain": plain,
            "scram-sha-256": scram,
            "scram-sha-512": scram,
            "oauthbearer": oauth,
        }
        return settings | {
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        }

    def build_command(self):
        return [*self._java, "kafka.Kafka", "server.properties"]

    def is_responding(self):
        try:
            with self.open_admin_client():
                return True
        except KafkaError:
            return False

    @contextmanager
    def open_admin_client(self):
        with KafkaAdminClient(
            bootstrap_servers=self.brokers, bootstrap_timeout_ms=5_000, reconnect_backoff_max_ms=200
        ) as admin:
            yield admin

    def create_topic(self, partitions=1, config=None, name=None):
        """Create a topic, wait until its partitions have leaders, and return its name."""
        name = name or f"topic-{uuid.uuid4().hex[:10]}"
        settings = {"num_partitions": partitions, "replication_factor": 1, "configs": config or {}}
        with self.open_admin_client() as admin:
            admin.create_topics({name: settings})
            wait_until(
                lambda: _has_leaders(admin, name, partitions),
                f"the leaders of {name}",
                interval_seconds=0.02,
            )
        return name

    def add_partitions(self, topic, partitions):
        """Increase the partition count of `topic` to `partitions`."""
        with self.open_admin_client() as admin:
            admin.create_partitions({topic: partitions})
            wait_until(lambda: _has_leaders(admin, topic, partitions), f"the leaders of {topic}")

    def delete_records_before(self, topic, offset, partition=0):
        """Delete the records below `offset`, as retention does."""
        with self.open_admin_client() as admin:
            admin.delete_records({TopicPartition(topic, partition): offset})

    def delete_topic(self, topic):
        with self.open_admin_client() as admin:
            admin.delete_topics([topic])
            wait_until(lambda: topic not in admin.list_topics(), f"{topic} to be deleted")


def _has_leaders(admin, topic, partitions):
    offset_specs = {
        TopicPartition(topic, number): OffsetSpec.LATEST for number in range(partitions)
    }
    try:
        return len(admin.list_partition_offsets(offset_specs)) == partitions
    except KafkaError:
        return False
