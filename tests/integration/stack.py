"""The Compose stack's commands and files, run on loopback with shorter intervals."""

import json
import re
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.servers import find_free_port, find_program
from tests.servers.process import Server

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]

_INTERVAL_SETTINGS = r"(scrape_interval|evaluation_interval|group_wait|group_interval): \w+"


class Service(Server):
    """A child process that is ready once a GET of `ready_path` succeeds."""

    def __init__(self, ready_path):
        super().__init__()
        self.address = f"127.0.0.1:{find_free_port()}"
        self.ready_path = ready_path
        self.arguments = []

    def prepare_directory(self):
        pass

    def build_command(self):
        return self.arguments

    def fetch_text(self, path):
        with urlopen(f"http://{self.address}{path}", timeout=30) as response:
            return response.read().decode()

    def is_responding(self):
        try:
            self.fetch_text(self.ready_path)
        except OSError:
            return False
        return True

    def install_config(self, name, addresses):
        """Copy deploy/`name`/, replacing the keys of `addresses`. Return the flags to start it."""
        for source in (ROOT / "deploy" / name).iterdir():
            text = re.sub(_INTERVAL_SETTINGS, r"\1: 500ms", source.read_text())
            for shipped_address, actual_address in addresses.items():
                text = text.replace(shipped_address, actual_address)
            (self.directory / source.name).write_text(text)
        flags = [
            re.sub(rf"=(/etc)?/{name}", f"={self.directory}", flag)
            for flag in SERVICES[name]["command"]
        ]
        return [*flags, f"--web.listen-address={self.address}"]


class Prometheus(Service):
    def query(self, expression):
        """Return the result of an instant query. Raises AssertionError if it is invalid."""
        try:
            response_text = self.fetch_text("/api/v1/query?" + urlencode({"query": expression}))
        except HTTPError as error:
            raise AssertionError(f"{expression}: {error.read().decode()}") from None
        return json.loads(response_text)["data"]["result"]


class Receiver(Service):
    def read_notifications(self):
        """Return the notifications that the receiver has logged completely."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]


@contextmanager
def run_stack(config_path, database_url):
    """Run the monitor, Prometheus, Alertmanager and the receiver. Print their logs at exit."""
    programs = [find_program(name, name) for name in ("prometheus", "prometheus-alertmanager")]
    monitor, receiver = Service("/readyz"), Receiver("/")
    prometheus, alertmanager = Prometheus("/-/ready"), Service("/-/ready")
    addresses = {
        "monitor:9464": monitor.address,
        "alertmanager:9093": alertmanager.address,
        "receiver:9095": receiver.address,
    }
    run_arguments = [
        argument.replace("0.0.0.0:9464", monitor.address)
        for argument in SERVICES["monitor"]["command"]
    ]
    monitor.arguments = [
        sys.executable,
        "-m",
        "monitor",
        *run_arguments,
        "--config",
        config_path,
        "--database",
        database_url,
    ]
    receiver.arguments = [sys.executable, ROOT / "deploy" / "receiver.py", receiver.address]
    prometheus.arguments = [programs[0], *prometheus.install_config("prometheus", addresses)]
    alertmanager.arguments = [programs[1], *alertmanager.install_config("alertmanager", addresses)]
    with ExitStack() as services:
        for service in (receiver, alertmanager, prometheus, monitor):
            services.enter_context(service)
        try:
            yield SimpleNamespace(
                monitor=monitor, prometheus=prometheus, alertmanager=alertmanager, receiver=receiver
            )
        finally:
            print(monitor.log.read_text()[-5000:], receiver.log.read_text()[-5000:])


def write_shipped_config(directory, kafka):
    """Write deploy/monitor.toml for the broker `kafka` and new topics. Return its path."""
    text = (ROOT / "deploy" / "monitor.toml").read_text().replace("kafka:29092", kafka.brokers)
    for role in ("predictions", "labels"):
        text += f'\n[models.fraud.{role}]\ntopic = "{kafka.create_topic()}"\n'
    path = directory / "monitor.toml"
    path.write_text(text)
    return path
