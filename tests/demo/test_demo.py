import json
import os
import re
import subprocess
import sys
from urllib.request import urlopen

import pytest

from monitor.cli import main
from monitor.demo import scenario
from monitor.demo.traffic import TrafficGenerator
from monitor.util.times import MICROS_PER_SECOND, parse_time

DEFAULT_PATH_ENVIRONMENT = os.environ | {"PATH": os.defpath}  # as in a clean clone


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Start `demo --serve` among existing files; yield its working directory and its output."""
    working_directory = tmp_path_factory.mktemp("home")
    for name in ("monitor.toml", "monitor.db", "review.html"):
        (working_directory / name).write_text("mine")
    (working_directory / "any-port.toml").write_text('serve.listen = "127.0.0.1:0"')
    command = ["demo", "--serve", "--config", "any-port.toml", "--output", "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "monitor", *command],
        cwd=working_directory,
        stdout=subprocess.PIPE,
        text=True,
        env=DEFAULT_PATH_ENVIRONMENT,
    ) as process:
        output = ""
        while "/metrics" not in output and (line := process.stdout.readline()):
            output += line
        yield working_directory, output
        process.terminate()
    assert process.returncode == 0


def test_each_phase_raises_expected_alert(demo):
    _, baseline, surge, degradation, _ = demo[1].strip().split("\n\n")
    assert "No alert" in baseline
    assert "class_mix_shift" in surge and "model_degraded" not in surge
    assert "model_degraded" in degradation


def test_printed_precision_matches_ground_truth(demo):
    truth = (
        TrafficGenerator(scenario.DEMO_SCENARIO)
        .generate_until(scenario.DEGRADATION_START_SECONDS)
        .truth
    )
    is_surge = (
        truth["ts"]
        >= (scenario.DEMO_SCENARIO.start + scenario.SURGE_START_SECONDS) * MICROS_PER_SECOND
    )
    expected = [
        truth.filter(condition, predicted=1)["actual"].mean() for condition in (~is_surge, is_surge)
    ]
    printed_values = re.findall(r"fraud \S+ +precision ([\d.]+)%", demo[1])
    assert printed_values[:2] == [f"{100 * precision:.1f}" for precision in expected]
    assert expected == pytest.approx([0.44, 0.9], abs=0.02)


def test_printed_urls_and_command_work(demo):
    _, output = demo
    page, metrics = re.findall(r"http://\S+", output)
    for url in (page, re.search(r"file://\S+", output)[0]):
        with urlopen(url) as response:
            assert b"<svg" in response.read()
    with urlopen(metrics) as response:
        assert re.search(rb'confusion_alert_firing\{.*"model_degraded".*\} 1', response.read())
    command = re.search(r"The alerts in full: +(.+)", output)[1]
    first_alert = json.loads(
        subprocess.check_output(f"{command} --json", shell=True, env=DEFAULT_PATH_ENVIRONMENT)
    )[0]
    assert (
        parse_time(first_alert["started_at"])
        >= scenario.DEMO_SCENARIO.start + scenario.SURGE_START_SECONDS
    )


def test_demo_does_not_modify_existing_files_or_databases(demo, tmp_path, capsys):
    working_directory, _ = demo
    for name in ("monitor.toml", "monitor.db", "review.html"):
        assert (working_directory / name).read_text() == "mine"
    used_url = f"sqlite:///{working_directory}/out/monitor.db"
    assert main(["demo", "--database", used_url, "--output", str(tmp_path)]) == 1
    assert "is in use" in capsys.readouterr().err
