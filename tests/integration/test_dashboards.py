"""Every query of the dashboards, run on the Compose demo's traffic as Grafana would send it."""

import json
import os
import re
import subprocess
import sys
import time

import psycopg
import pytest

from grafana.queries import MIN_REPORTED_MISSES
from grafana.render import OUTPUT_DIRECTORY
from monitor.cli import main
from monitor.util.formatting import format_percent
from monitor.util.times import DAY, HOUR, format_time
from tests.integration.stack import ROOT, SERVICES, run_stack, write_shipped_config
from tests.servers import find_program, wait_until

DASHBOARDS = {
    path.stem: json.loads(path.read_text()) for path in sorted(OUTPUT_DIRECTORY.iterdir())
}
SELECTED_VALUES = {"model": "fraud", "class": "1", "span": "7d"}  # the variables with no default


@pytest.fixture(scope="module")
def demo(kafka, postgres, tmp_path_factory):
    config, database = (
        write_shipped_config(tmp_path_factory.mktemp("demo"), kafka),
        postgres.create_database(),
    )
    arguments = [argument for argument in SERVICES["simulator"]["command"] if argument != "--live"]
    simulate = [
        sys.executable,
        "-m",
        "monitor",
        *arguments,
        "--per-day",
        "1000",
        "--config",
        config,
    ]
    subprocess.run(simulate, check=True)
    with run_stack(config, database) as stack:
        caught_up_query = f"time() - confusion_clock_timestamp_seconds < {HOUR}"
        wait_until(lambda: stack.prometheus.query(caught_up_query), "the history to be consumed")
        evaluated_query = "confusion_alert_firing == 1"  # absent while evaluation is behind
        wait_until(lambda: stack.prometheus.query(evaluated_query), "the history to be evaluated")
        note = ["annotate", "<b>Release</b>", "--at", format_time(time.time() - DAY)]
        assert main([*note, "--config", str(config), "--database", database]) == 0
        for _ in range(2):  # Compose runs it at every start
            subprocess.run(
                [
                    find_program("psql", "postgresql"),
                    "--file",
                    ROOT / "deploy/postgres/reader.sql",
                    database,
                ],
                env=os.environ | {"READER_PASSWORD": "it's secret"},
                check=True,
            )
        with psycopg.connect(database, user="monitor_reader", autocommit=True) as stack.reader:
            yield stack


def interpolate_variables(query, dashboard):
    """Apply Grafana's substitutions for the variables and macros that the dashboards use."""
    variables = dashboard["templating"]["list"]
    values = {
        variable["name"]: variable.get("allValue") or variable.get("current", {}).get("value")
        for variable in variables
    }
    values = {name: value or SELECTED_VALUES[name] for name, value in values.items()}
    start, end = int(time.time()) - 120 * DAY, int(time.time())
    query = re.sub(r"\$__unixEpochFilter\((\w+)\)", rf"\1 >= {start} AND \1 <= {end}", query)
    query = query.replace("$__unixEpochFrom()", str(start)).replace("$__unixEpochTo()", str(end))
    query = query.replace("$__rate_interval", "1m")
    query = re.sub(r"\$\{(\w+):sqlstring\}", lambda match: f"'{values[match[1]]}'", query)
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], query)


def run_query(demo, datasource, query):
    """Return the rows or series that `query` selects from `datasource`."""
    if datasource["type"] != "prometheus":
        return demo.reader.execute(query).fetchall()
    if match := re.fullmatch(r"label_values\((.*), (\w+)\)", query):
        return [(series["metric"][match[2]],) for series in demo.prometheus.query(match[1])]
    if match := re.fullmatch(r"query_result\((.*)\)", query):
        return [tuple(series["metric"].values()) for series in demo.prometheus.query(match[1])]
    # A fallback series is empty while an estimate exists, so test it without its `unless`.
    return demo.prometheus.query(query) or demo.prometheus.query(query.partition(" unless ")[0])


@pytest.mark.parametrize("name", sorted(set(DASHBOARDS) - {"runbook"}))
def test_every_query_returns_data(demo, name):
    dashboard = DASHBOARDS[name]
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    targets += [
        annotation.get("target", annotation)
        for annotation in dashboard["annotations"].get("list", [])
    ]
    queries = [
        (
            target["datasource"],
            interpolate_variables(target.get("expr") or target["rawSql"], dashboard),
        )
        for target in targets
    ]
    for datasource, query in queries:
        wait_until(
            lambda s=datasource, q=query: run_query(demo, s, q),
            f"data from {query}",
            timeout_seconds=20,
        )

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            options = run_query(
                demo, variable["datasource"], interpolate_variables(variable["query"], dashboard)
            )
            selected_value = interpolate_variables(f"${variable['name']}", dashboard)
            assert any(re.fullmatch(selected_value, value) for (value,) in options)


def query_on_call(demo, expression):
    query = interpolate_variables(expression, DASHBOARDS["on-call"])
    return wait_until(lambda: run_query(demo, {"type": "prometheus"}, query), query, 20)


def test_recall_chart_draws_the_figure_that_the_alert_quotes(demo):
    (panel,) = [
        one for one in DASHBOARDS["on-call"]["panels"] if one["title"].startswith("Recall:")
    ]
    expressions = {target["legendFormat"]: target["expr"] for target in panel["targets"]}
    low, value, high, normal_low = (
        float(query_on_call(demo, expressions[legend])[0]["value"][1])
        for legend in ("alert 95% low", "since the alert's onset", "alert 95% high", "normal low")
    )
    (alert,) = query_on_call(
        demo, 'confusion_alert_info{kind="model_degraded", subject="", summary=~"Recall fell.*"}'
    )
    assert format_percent(value) in alert["metric"]["summary"]
    assert low < value < high and value < normal_low


def test_first_span_is_the_shortest_with_enough_reported_misses(demo):
    (variable,) = [
        one for one in DASHBOARDS["on-call"]["templating"]["list"] if one["name"] == "span"
    ]
    assert "current" not in variable and variable["sort"] == 0
    misses = {
        series["metric"]["span"]: float(series["value"][1])
        for series in query_on_call(demo, 'confusion_false_negatives_so_far{version="all"}')
    }
    spans = ["1h", "24h", "7d", "28d"]
    sufficient = [span for span in spans if misses.get(span, 0) >= MIN_REPORTED_MISSES]
    assert sufficient and "24h" not in sufficient
    expected = sufficient + [span for span in reversed(spans) if span not in sufficient]
    assert [span for (span,) in query_on_call(demo, variable["query"])] == expected


def test_a_backlog_pages_only_for_alerts_that_still_fire(demo):
    wait_until(
        lambda: (
            "ModelDegraded"
            in {notification["alert"] for notification in demo.receiver.read_notifications()}
        )
    )
    stored = demo.reader.execute("SELECT kind, ended_at IS NULL FROM review_alerts").fetchall()
    ever_fired = demo.prometheus.query('max_over_time(ALERTS{kind!=""}[1h])')
    firing_kinds = {kind for kind, is_firing in stored if is_firing}
    assert {series["metric"]["kind"] for series in ever_fired} == firing_kinds
    assert {kind for kind, _ in stored} > firing_kinds


@pytest.mark.parametrize(
    "statement",
    ["SELECT * FROM rejects", "DELETE FROM cells", "DROP VIEW review_cells", "CREATE TABLE t ()"],
)
def test_the_reader_role_can_only_select_from_the_views(demo, statement):
    demo.reader.execute("SET default_transaction_read_only = off")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        demo.reader.execute(statement)
