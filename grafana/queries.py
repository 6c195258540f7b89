"""Queries and variables, for Prometheus and for PostgreSQL."""

from dataclasses import dataclass
from textwrap import dedent

from grafana_foundation_sdk.builders import dashboard, prometheus
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh, VariableSort
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from monitor.server import catalogue

PROMETHEUS = DataSourceRef("prometheus", "${prometheus}")
POSTGRES = DataSourceRef("grafana-postgresql-datasource", "${postgres}")
PROVISIONED_UIDS = {"prometheus": "confusion-prometheus", "postgres": "confusion-postgres"}
# False negatives are the rarest and slowest labels. Fewer leave their count uncertain by over 30%.
MIN_REPORTED_MISSES = 10


def format_selector(metric: catalogue.Metric, *matchers: str) -> str:
    """Return the PromQL selector of `metric` with label `matchers`, such as `model="a"`."""
    return f"{metric.name}{{{', '.join(matchers)}}}"


def aggregate_max(expression: str, group_labels: str = "") -> str:
    """Wrap `expression` in max. A sum would double a model during a leader handover."""
    return f"max by ({group_labels}) ({expression})" if group_labels else f"max({expression})"


def build_range_query(expression: str, legend: str) -> prometheus.Dataquery:
    return _build_promql_query(expression).range().legend_format(legend)


def build_instant_query(expression: str) -> prometheus.Dataquery:
    """Return a table query of the current value, so that a stopped monitor shows no stale one."""
    return _build_promql_query(expression).instant().format(PromQueryFormat.TABLE)


def _build_promql_query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).expr(expression)


@dataclass
class SqlQuery(Dataquery, Builder[Dataquery]):
    """A PostgreSQL query and its own builder. The SDK has no SQL query type."""

    text: str
    format: str = "table"
    ref_id: str = "A"
    datasource = POSTGRES

    def build(self) -> "SqlQuery":
        return self

    def to_json(self) -> dict[str, object]:
        return {
            "datasource": self.datasource,
            "editorMode": "code",
            "format": self.format,
            "rawQuery": True,
            "rawSql": dedent(self.text).strip(),
            "refId": self.ref_id,
        }


def build_variable_option(value: str) -> VariableOption:
    return VariableOption(text=value, value=value)


def build_datasource_variable(datasource: DataSourceRef) -> dashboard.DatasourceVariable:
    """Return the variable that `datasource` refers to, set to the provisioned data source."""
    name = str(datasource.uid).strip("${}")
    builder = dashboard.DatasourceVariable(name).label("Source").type(str(datasource.type_val))
    return builder.current(build_variable_option(PROVISIONED_UIDS[name]))


def build_query_variable(
    name: str, datasource: DataSourceRef, query: str, default: str = ""
) -> dashboard.QueryVariable:
    """Return a variable whose options are the results of `query`, refreshed on each load."""
    builder = (
        dashboard.QueryVariable(name).label(name.capitalize()).datasource(datasource).query(query)
    )
    builder.refresh(VariableRefresh.ON_DASHBOARD_LOAD).sort(VariableSort.NATURAL_ASC)
    return builder.current(build_variable_option(default)) if default else builder


def build_label_variable(label: str, selector: str, default: str = "") -> dashboard.QueryVariable:
    """Return a variable with the values of `label` in the series that match `selector`."""
    return build_query_variable(label, PROMETHEUS, f"label_values({selector}, {label})", default)


def allow_multiple_values(builder: dashboard.QueryVariable) -> dashboard.QueryVariable:
    """Make a variable multi-valued, with "All" as its default."""
    all_option = VariableOption(text=["All"], value=["$__all"])
    return builder.multi(True).include_all(True).all_value(".+").current(all_option)


def build_custom_variable(name: str, *values: str, default: str) -> dashboard.CustomVariable:
    """Return a variable with the fixed options `values`."""
    builder = dashboard.CustomVariable(name).label(name.capitalize())
    return builder.values(",".join(values)).current(build_variable_option(default))


def build_version_variable(model_matcher: str) -> dashboard.QueryVariable:
    """Return the `version` variable of the models that `model_matcher` selects."""
    selector = format_selector(catalogue.PREDICTIONS, model_matcher)
    return build_label_variable("version", selector, catalogue.ALL_VERSIONS)


def build_span_variable(model_matcher: str) -> dashboard.QueryVariable:
    """Return the `span` variable. Grafana selects its first option, unless the URL names one.

    That is the shortest span in which each selected model has MIN_REPORTED_MISSES, or else the
    longest. A longer span has more predictions, so their count gives the order.
    """
    matchers = model_matcher, f'version="{catalogue.ALL_VERSIONS}"', 'ending="now"'
    predictions = aggregate_max(format_selector(catalogue.PREDICTIONS, *matchers), "span")
    misses = format_selector(catalogue.FIGURES_SO_FAR["false_negatives"], *matchers)
    fewest_misses = f"min by (span) ({aggregate_max(misses, 'model, span')})"
    ranks = f"({predictions} and {fewest_misses} >= {MIN_REPORTED_MISSES}) or 1e15 - {predictions}"
    builder = build_query_variable("span", PROMETHEUS, f"query_result(sort({ranks}))")
    builder.description(
        f"By default, the shortest span with {MIN_REPORTED_MISSES} reported false negatives."
    )
    return builder.regex('/span="([^"]+)"/').sort(VariableSort.DISABLED)
