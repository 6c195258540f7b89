"""`monitor run` as a measured child process."""

from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import MONITOR_COMMAND, MeasuredProcess
from monitor.config.load import load_config
from tests.servers import find_free_port


class MonitorProcess(MeasuredProcess):
    """`config_text` starts at the top level. The default database is SQLite, in `directory`."""

    def __init__(self, directory, brokers, config_text):
        self._address = f"127.0.0.1:{find_free_port()}"
        servers = f'[kafka]\nbrokers = "{brokers}"\n[serve]\nlisten = "{self._address}"\n'
        (directory / "monitor.toml").write_text(f"{config_text}\n{servers}")
        self.config = load_config(directory / "monitor.toml")
        super().__init__([*MONITOR_COMMAND, "run"], directory)

    def fetch_text(self, path):
        with build_opener(ProxyHandler({})).open(f"http://{self._address}{path}") as response:
            return response.read().decode()

    def is_ready(self):
        try:
            return bool(self.fetch_text("/readyz"))
        except OSError:
            return False


def get_sample_value(metrics, name, **labels):
    """Return the first sample of `name` with `labels` in the scraped text, or 0 if absent."""
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(name))
    samples = (
        sample for family in text_string_to_metric_families(lines) for sample in family.samples
    )
    matching = (
        sample
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
    return next((sample.value for sample in matching), 0)
