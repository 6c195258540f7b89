"""The Helm chart passes Helm's checks, and its commands, ports and paths are the product's."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from grafana.render import OUTPUT_DIRECTORY
from monitor.join.rows import SHARD_COUNT
from tests.integration.stack import ROOT
from tests.servers import find_program, wait_until
from tests.servers.process import find_free_port

CHART = ROOT / "deploy/helm/confusion-monitor"
CONFIG = '# Größe {{ .Values }}\nsource_directory = "."\n[models.fraud]\nhorizon = "14d"\n'
MINIMAL_VALUES = {"image": {"repository": "registry.example.com/monitor"}, "config": CONFIG}
FULL_VALUES = {
    "replicaCount": SHARD_COUNT,
    "database": {"existingSecret": "postgres"},
    "secrets": {"env": ["kafka-login"], "files": ["kafka-tls"]},
    "consoleUrl": "https://monitor.example.com/",
    "grafanaUrl": "https://grafana.example.com",
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
    "nodeSelector": {"disk": "ssd"},
}
POD_IP = "192.0.2.7"  # only ever sent as a Host header
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def run_helm(*arguments, values):
    return subprocess.run(
        [find_program("helm", "kubernetes-helm"), *arguments, "--values", "-"],
        input=json.dumps(MINIMAL_VALUES | values),
        env=os.environ | {"KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
    )


def render_chart(values):
    """Return the list of manifests of each kind."""
    result = run_helm("template", "risk", CHART, "--namespace", "ml", values=values)
    assert result.returncode == 0, result.stderr
    manifests = {}
    for manifest in filter(None, yaml.safe_load_all(result.stdout)):
        manifests.setdefault(manifest["kind"], []).append(manifest)
    return manifests


@pytest.fixture(scope="module")
def minimal():
    return render_chart({"consoleUrl": FULL_VALUES["consoleUrl"]})


@pytest.fixture(scope="module")
def full():
    return render_chart(FULL_VALUES)


def get_pod_spec(manifests):
    return manifests["Deployment"][0]["spec"]["template"]["spec"]


def replace_links(text):
    text = text.replace("http://localhost:3000", "https://grafana.example.com")
    return text.replace("http://localhost:9464", "https://monitor.example.com")


@pytest.mark.parametrize("values", [{}, FULL_VALUES], ids=["minimal", "full"])
def test_helm_lint_passes(values):
    result = run_helm("lint", "--strict", CHART, values=values)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicaCount": 2}, "needs PostgreSQL"),
        (FULL_VALUES | {"replicaCount": SHARD_COUNT + 1}, f"at most {SHARD_COUNT}"),
        ({"config": ""}, "--set-file config="),
        ({"config": 'database = "postgresql://db/monitor"'}, "remove `database` from config"),
        ({"image": {}}, "set image.repository"),
        ({"consoleUrl": "monitor.example.com"}, "consoleUrl must be a URL"),
    ],
    ids=range(6),
)
def test_invalid_values_are_refused(values, message):
    result = run_helm("template", CHART, values=values)
    assert result.returncode != 0 and message in result.stderr


@contextmanager
def run_container(manifests, root):
    """Run the container's command on loopback, with its volumes under `root`; yield a client."""
    pod, port = get_pod_spec(manifests), find_free_port()
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    config_maps = {one["metadata"]["name"]: one["data"] for one in manifests["ConfigMap"]}
    for mount in container["volumeMounts"]:
        directory = root / Path(mount["mountPath"]).relative_to("/")
        directory.mkdir(parents=True)
        if config_map := volumes[mount["name"]].get("configMap"):
            for name, text in config_maps[config_map["name"]].items():
                (directory / name).write_text(text, encoding="utf-8")
    for topic in ("predictions", "labels"):
        (root / "data" / topic).mkdir()
    environment = {
        variable["name"]: re.sub("^(sqlite:///)?/", rf"\1{root}/", variable.get("value", POD_IP))
        for variable in container["env"]
    }
    listen = f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert f"--listen={listen}" in container["args"]
    arguments = [
        argument.replace("$(POD_IP)", environment["POD_IP"]).replace(listen, f"127.0.0.1:{port}")
        for argument in container["args"]
    ]
    command = [sys.executable, "-m", "monitor", *arguments]
    with (
        subprocess.Popen(command, cwd=root / "data", env=os.environ | environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client,
    ):
        try:
            yield client
        finally:
            process.terminate()
    assert process.returncode == 0


def test_container_serves_probes_and_scrapes_by_pod_address(minimal, full, tmp_path):
    (container,) = get_pod_spec(minimal)["containers"]
    paths = [container[f"{name}Probe"]["httpGet"]["path"] for name in ("startup", "liveness")]
    paths += [full["ServiceMonitor"][0]["spec"]["endpoints"][0]["path"]]
    service_name = minimal["Service"][0]["metadata"]["name"]
    with run_container(minimal, tmp_path) as client:

        def get_status(path, host):
            with suppress(httpx.ConnectError):
                return client.get(path, headers={"Host": f"{host}:9464"}).status_code

        ready_path = container["readinessProbe"]["httpGet"]["path"]
        wait_until(lambda: get_status(ready_path, POD_IP) == 200, "the readiness probe")
        assert [get_status(path, POD_IP) for path in paths] == [200] * 3
        for host in (service_name, f"{service_name}.ml.svc.cluster.local", "monitor.example.com"):
            assert get_status("/metrics", host) == 200
        assert get_status("/metrics", "other.example.com") == 403
    assert (tmp_path / "etc/monitor/monitor.toml").read_text(encoding="utf-8") == CONFIG
    assert (tmp_path / "data/monitor.db").exists()


def test_container_matches_the_image_and_is_unprivileged(full):
    pod = get_pod_spec(full)
    (container,) = pod["containers"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"] == f"registry.example.com/monitor:{version}"
    assert 'ENTRYPOINT ["monitor"]' in DOCKERFILE and "command" not in container
    assert f"USER {pod['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert f"EXPOSE {container['ports'][0]['containerPort']}\n" in DOCKERFILE
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    mounts = container["volumeMounts"]
    assert {mount["name"] for mount in mounts} == {volume["name"] for volume in pod["volumes"]}
    writable_paths = {mount["mountPath"] for mount in mounts if not mount.get("readOnly")}
    assert writable_paths == {"/tmp", re.findall(r"^WORKDIR (.*)", DOCKERFILE, re.M)[-1]}


def test_database_is_a_kept_volume_or_a_secret_and_upgrades_stop_all_workers(minimal, full):
    (claim,) = minimal["PersistentVolumeClaim"]
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
    assert volume in get_pod_spec(minimal)["volumes"]
    assert "PersistentVolumeClaim" not in full
    (container,) = get_pod_spec(full)["containers"]
    secret = {"secretKeyRef": {"name": "postgres", "key": "url"}}
    assert {"name": "MONITOR_DATABASE", "valueFrom": secret} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "kafka-login"}}]
    for manifests in (minimal, full):
        assert manifests["Deployment"][0]["spec"]["strategy"] == {"type": "Recreate"}


def test_service_monitor_reaches_the_pods_under_the_job_of_the_rules(full):
    (service,), (service_monitor,) = full["Service"], full["ServiceMonitor"]
    pod = full["Deployment"][0]["spec"]["template"]
    service_labels, (port,) = service["metadata"]["labels"], service["spec"]["ports"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert service_monitor["spec"]["selector"]["matchLabels"].items() <= service_labels.items()
    assert service_monitor["spec"]["endpoints"][0]["port"] == port["name"]
    assert port["targetPort"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    jobs = re.findall(r'job="([^"]+)"', (ROOT / "deploy/prometheus/rules.yml").read_text())
    assert set(jobs) == {service_labels[service_monitor["spec"]["jobLabel"]]}


def test_rules_and_dashboards_are_those_of_compose(full):
    rules_text = (ROOT / "deploy/prometheus/rules.yml").read_text()
    assert full["PrometheusRule"][0]["spec"] == yaml.safe_load(replace_links(rules_text))
    dashboards = {
        name: text
        for config_map in full["ConfigMap"]
        if config_map["metadata"]["labels"].get("grafana_dashboard") == "1"
        for name, text in config_map["data"].items()
    }
    assert dashboards == {
        f"confusion-{path.name}": replace_links(path.read_text())
        for path in OUTPUT_DIRECTORY.iterdir()
    }
