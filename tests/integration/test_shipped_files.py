"""The files in deploy/ and grafana/, and the Compose file, against their tools and the product."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from deploy.generate import render_files
from grafana.queries import POSTGRES
from grafana.render import OUTPUT_DIRECTORY
from monitor.cli import build_parser
from monitor.config.load import load_config, parse_config
from monitor.demo import scenario
from monitor.domain.alerts import SEVERITIES, AlertKind
from monitor.server.catalogue import CATALOGUE
from tests.integration.stack import ROOT, SERVICES
from tests.servers import find_program

RULES_TEXT = (ROOT / "deploy/prometheus/rules.yml").read_text()
ALERT_RULES = [
    rule
    for group in yaml.safe_load(RULES_TEXT)["groups"]
    for rule in group["rules"]
    if "alert" in rule
]
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in OUTPUT_DIRECTORY.iterdir()}


def run_command(*command):
    """Run `command` in the repository's root, assert that it succeeds and return its output."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def compose():
    compose_program = find_program("docker-compose", "docker-compose 2 or later")
    return json.loads(
        run_command(compose_program, "--profile", "demo", "config", "--format", "json")
    )["services"]


def get_bind_mounts(name):
    """Return the host path of each bind mount of the service `name`, by container path."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[name].get("volumes", []))
    return {
        Path(container_path): ROOT / host_path
        for host_path, container_path in pairs
        if host_path.startswith(".")
    }


def resolve_host_path(name, path):
    """Return the host path of `path` in the container of the service `name`."""
    (resolved_path,) = (
        host_path / Path(path).relative_to(container_path)
        for container_path, host_path in get_bind_mounts(name).items()
        if Path(path).is_relative_to(container_path)
    )
    return resolved_path


@pytest.mark.parametrize(
    "arguments",
    ["check config prometheus.yml", "check rules rules.yml", "test rules rules.test.yml"],
)
def test_promtool_passes(arguments):
    *command, name = arguments.split()
    run_command(find_program("promtool", "prometheus"), *command, f"deploy/prometheus/{name}")


@pytest.mark.parametrize("severity", sorted(set(SEVERITIES.values())))
def test_alertmanager_routes_by_severity(severity):
    amtool, path = (
        find_program("amtool", "prometheus-alertmanager"),
        "deploy/alertmanager/alertmanager.yml",
    )
    run_command(amtool, "check-config", path)
    route = run_command(
        amtool, "config", "routes", "test", f"--config.file={path}", f"severity={severity}"
    )
    assert route.strip() == severity


def test_each_kind_of_alert_has_a_rule_of_its_severity():
    severities = {
        kind: rule["labels"]["severity"]
        for rule in ALERT_RULES
        for kind in re.findall(r'kind="(\w+)"', rule["expr"])
    }
    assert severities == SEVERITIES


def test_each_rule_links_to_its_own_section_of_the_runbook():
    sections = {panel["id"]: panel["title"] for panel in DASHBOARDS["runbook"]["panels"]}
    link = rf"/d/{DASHBOARDS['runbook']['uid']}\?viewPanel=(\d+)$"
    linked = [
        sections[int(re.search(link, rule["annotations"]["runbook_url"])[1])]
        for rule in ALERT_RULES
    ]
    assert linked == [rule["alert"] for rule in ALERT_RULES]
    assert sorted(linked) == sorted(sections.values())


def test_the_commands_in_the_runbook_exist():
    commands = re.findall(r"`monitor ([^`]+)`", (ROOT / "docs/runbook.md").read_text())
    assert commands
    for command in commands:
        arguments = command.replace("ONSET", "2026-03-02").split()
        build_parser(arguments[0]).parse_args(arguments)


def test_the_rules_read_only_metrics_that_exist():
    metric_names = set(re.findall(r"(?<![:\w])confusion_\w+", RULES_TEXT))
    assert metric_names and metric_names <= {metric.name for metric in CATALOGUE}


def test_the_generated_files_are_current():
    expected = render_files()
    stale_paths = [path for path, text in expected.items() if path.read_text() != text]
    assert not stale_paths, "run `python -m deploy.generate`"
    assert set(OUTPUT_DIRECTORY.iterdir()) <= set(expected)


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_dashboard_links_keep_the_model_and_the_data_sources(name):
    assert [link["includeVars"] for link in DASHBOARDS[name]["links"]] == [True]
    variable_names = {variable["name"] for variable in DASHBOARDS[name]["templating"]["list"]}
    assert {"model", "prometheus", "postgres"} <= variable_names


def test_the_fleet_table_links_to_the_model_on_the_same_data_sources():
    (url,) = re.findall(r'"(/d/confusion-on-call[^"]*)"', json.dumps(DASHBOARDS["fleet"]))
    assert "var-model=${__value" in url
    assert "&${prometheus:queryparam}&${postgres:queryparam}" in url


def test_the_verdict_tile_maps_the_code_of_each_alert_kind():
    (mapping,) = DASHBOARDS["on-call"]["panels"][0]["fieldConfig"]["defaults"]["mappings"]
    for kind in AlertKind:
        assert mapping["options"][str(kind.metric_code)]["text"] == kind.display_name


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_panels_are_described_and_fit_the_grid(name):
    occupied_cells = []
    for panel in DASHBOARDS[name]["panels"]:
        assert panel["description"]
        assert panel["type"] == "text" or panel["fieldConfig"]["defaults"]["unit"]
        ref_ids = [target["refId"] for target in panel.get("targets", [])]
        assert len(set(ref_ids)) == len(ref_ids)
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        assert x + w <= 24
        occupied_cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(set(occupied_cells)) == len(occupied_cells)


@pytest.mark.parametrize("name", ["fleet", "on-call", "pipeline"])
def test_three_dashboards_need_only_prometheus(name):
    assert POSTGRES.type_val not in json.dumps(DASHBOARDS[name])


def test_compose_pins_images_checks_health_and_stays_on_loopback(compose):
    for name, service in compose.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert "healthcheck" in service or name in ("simulator", "reader-role")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))


def test_every_path_in_the_compose_file_exists():
    for name, service in SERVICES.items():
        assert all(path.exists() for path in get_bind_mounts(name).values())
        settings_text = json.dumps(
            [service.get(key) for key in ("command", "entrypoint", "environment")]
        )
        for path in re.findall(r'["=](/[\w/]+\.\w+)', settings_text):
            assert resolve_host_path(name, path).is_file()


@pytest.mark.parametrize("name", ["monitor", "simulator"])
def test_the_commands_and_settings_in_the_compose_file_exist(name, monkeypatch):
    arguments, settings = SERVICES[name]["command"], SERVICES[name]["environment"]
    build_parser(arguments[0]).parse_args(arguments)
    assert set(settings) <= {"MONITOR_CONFIG", "MONITOR_DATABASE", "PGPASSWORD"}  # libpq's own
    monkeypatch.setenv("MONITOR_CONFIG", str(resolve_host_path(name, settings["MONITOR_CONFIG"])))
    monkeypatch.setenv("MONITOR_DATABASE", SERVICES["monitor"]["environment"]["MONITOR_DATABASE"])
    config = load_config()
    assert "@postgres:" in config.database
    assert (
        f"//{config.kafka.brokers},"
        in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    assert config.models == parse_config(scenario.CONFIG).models


def test_grafana_is_provisioned_with_what_the_dashboards_use():
    def load_provisioning(kind):
        return yaml.safe_load(
            resolve_host_path("grafana", f"/etc/grafana/provisioning/{kind}/{kind}.yml").read_text()
        )

    assert (
        resolve_host_path(
            "grafana", load_provisioning("dashboards")["providers"][0]["options"]["path"]
        )
        == OUTPUT_DIRECTORY
    )
    provisioned_sources = {
        (source["type"], source["uid"])
        for source in load_provisioning("datasources")["datasources"]
    }
    variables = [
        variable
        for dashboard in DASHBOARDS.values()
        for variable in dashboard["templating"].get("list", [])
    ]
    used_sources = {
        (variable["query"], variable["current"]["value"])
        for variable in variables
        if variable["type"] == "datasource"
    }
    assert used_sources == provisioned_sources


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    text = (ROOT / "Dockerfile").read_text()
    context_paths = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    copied = [
        name for names in re.findall(r"^COPY (\w.*) \S+$", text, re.M) for name in names.split()
    ]
    assert sorted(copied) == sorted(context_paths)
    assert all((ROOT / name).exists() for name in copied)
    assert int(re.findall(r"^USER (\d+)", text, re.M)[-1]) > 0
    assert json.loads(re.search(r"^CMD (.*)", text, re.M)[1]) == SERVICES["monitor"]["command"]


def test_the_image_installs_every_runtime_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (installed,) = re.findall(r'pip install .*"\.\[(.*)\]"', (ROOT / "Dockerfile").read_text())
    assert set(installed.split(",")) == set(extras) - {"dev", "bench"}


def test_the_compose_monitor_accepts_the_host_that_prometheus_scrapes():
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())[
        "scrape_configs"
    ]
    (target,) = job["static_configs"][0]["targets"]
    assert target.partition(":")[0] in load_config(ROOT / "deploy/monitor.toml").serve.allowed_hosts
