"""The Drift review dashboard: history by prediction time, from the `review_` SQL views."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import panels, queries
from grafana.panels import COUNT_UNIT, RATIO_UNIT, build_line_style, override_field
from grafana.queries import POSTGRES, SqlQuery
from monitor.server.catalogue import ALL_VERSIONS

MODEL_FILTER = "model = ${model:sqlstring}"
SHADOW_FILTER = (
    "(start / 86400 * 86400, version) NOT IN "
    f"(SELECT day, version FROM review_shadows WHERE {MODEL_FILTER})"
)
VERSION_FILTER = (
    "(version = ${version:sqlstring} "
    f"OR ${{version:sqlstring}} = '{ALL_VERSIONS}' AND {SHADOW_FILTER})"
)
TIME_FILTER = "$__unixEpochFilter(start)"

RATE_EXPRESSIONS = {
    "Precision": "sum(tp) / nullif(sum(tp + fp), 0)",
    "Recall": "sum(tp) / nullif(sum(tp + fn), 0)",
    "FPR": "sum(fp) / nullif(sum(fp + tn), 0)",
    "Prevalence": "sum(tp + fn) / nullif(sum(tp + fp + fn + tn), 0)",
    "Recall by amount": "sum(tp_amount) / nullif(sum(tp_amount + fn_amount), 0)",
    "Precision by amount": "sum(tp_amount) / nullif(sum(tp_amount + fp_amount), 0)",
    "Labelled": "1 - sum(unlabelled) / nullif(sum(predictions), 0)",
}
COUNT_EXPRESSIONS = {
    "False negatives": "sum(fn)",
    "Missed amount": "sum(fn_amount)",
    # Until a period settles, the amount of its unflagged negatives may not be known.
    "Loss rate, bps": "CASE WHEN min(settled) = 1 "
    "THEN 10000 * sum(fn_amount) / nullif(sum(fn_amount + tn_amount), 0) END",
    "Predictions": "sum(predictions)",
}
STATISTIC_COLUMNS = ", ".join(
    f'{sql} AS "{name}"' for name, sql in (RATE_EXPRESSIONS | COUNT_EXPRESSIONS).items()
)

FINAL_BASIS, PARTLY_LABELLED_BASIS, PROVISIONAL_BASIS = (
    "final",
    "settled, partly labelled",
    "labels so far, NOT final",
)
BASIS_EXPRESSION = (
    f"CASE WHEN min(settled) = 0 THEN '{PROVISIONAL_BASIS}' "
    f"WHEN sum(unlabelled) > 1e-6 THEN '{PARTLY_LABELLED_BASIS}' ELSE '{FINAL_BASIS}' END"
)
BIAS_NOTE = (
    "Before a period settles, misses are still to be reported, so recall looks too good. If only "
    "some items ever get a label, the rates are of those. `monitor report` has the estimates."
)


def build_dashboard() -> Dashboard:
    named_versions_query = (
        f"SELECT version FROM review_windows WHERE {MODEL_FILTER} AND version <> ''"
    )
    versions_query = f"SELECT '{ALL_VERSIONS}' UNION {named_versions_query}"
    variables = [
        queries.build_datasource_variable(POSTGRES),
        queries.build_query_variable("model", POSTGRES, "SELECT model FROM review_models"),
        queries.build_query_variable("version", POSTGRES, versions_query, ALL_VERSIONS).description(
            f"`{ALL_VERSIONS}` adds up the versions, except on the days that one ran as a shadow."
        ),
        queries.build_custom_variable("span", "1h", "24h", "7d", default="24h"),
    ]
    dashboard_panels = [
        *map(
            _build_history_chart,
            ("Precision", "False negatives", "Prevalence", "Recall", "FPR", "Labelled"),
        ),
        *map(_build_history_chart, ("Recall by amount", "Missed amount", "Loss rate, bps")),
        _build_weekly_table(),
        _build_grouped_table(
            "Actions",
            "Each action",
            "action",
            "review_windows",
            f"{MODEL_FILTER} AND {VERSION_FILTER}",
        ),
        _build_grouped_table("Versions", "Each version", "version", "review_windows", MODEL_FILTER),
        _build_grouped_table(
            "Segments",
            "Each segment",
            "field, value",
            "review_segments",
            f"{MODEL_FILTER} AND {VERSION_FILTER}",
        ),
        _build_alert_table(),
    ]
    description = "The counts by the time of the prediction, with every label that has come since."
    builder = panels.build_dashboard(
        "drift-review", "Drift review", description, "120d", variables, dashboard_panels
    )
    return (
        builder.annotation(_build_alert_annotation()).annotation(_build_note_annotation()).build()
    )


def _format_date_bin(interval: str) -> str:
    """Return SQL that truncates `start` to a multiple of `interval`, a quoted SQL string."""
    return f"date_bin({interval}::interval, to_timestamp(start), '2024-01-01 00:00+00')"  # a Monday


def _build_history_chart(name: str) -> timeseries.Panel:
    """Return the chart of the statistic `name`, with one series for each basis."""
    query = f"""
        SELECT {_format_date_bin("${span:sqlstring}")} AS time, {BASIS_EXPRESSION} AS metric,
          {(RATE_EXPRESSIONS | COUNT_EXPRESSIONS)[name]} AS value
        FROM review_windows
        WHERE {MODEL_FILTER} AND {VERSION_FILTER} AND {TIME_FILTER}
        GROUP BY 1 ORDER BY 1
    """
    panel = panels.build_chart(
        name,
        f"For the predictions made in each span. {BIAS_NOTE}",
        RATIO_UNIT if name in RATE_EXPRESSIONS else COUNT_UNIT,
        SqlQuery(query, "time_series"),
    )
    override_field(panel, FINAL_BASIS, build_line_style("blue"))
    override_field(panel, PARTLY_LABELLED_BASIS, build_line_style("purple"))
    return override_field(panel, PROVISIONAL_BASIS, build_line_style("orange", dashed=True))


def _build_weekly_table() -> table.Panel:
    """Return the table of ISO weeks, with the change of each rate from the week before."""
    change_columns = ", ".join(
        f"100 * ({RATE_EXPRESSIONS[name]} - lag({RATE_EXPRESSIONS[name]}) "
        f'OVER (ORDER BY min(start))) AS "{name} change"'
        for name in ("Precision", "Recall", "FPR")
    )
    query = f"""
        SELECT to_char({_format_date_bin("'7d'")} AT TIME ZONE 'UTC', 'IYYY-"W"IW') AS "Week",
          {BASIS_EXPRESSION} AS "Basis", {STATISTIC_COLUMNS}, {change_columns}
        FROM review_windows
        WHERE {MODEL_FILTER} AND {VERSION_FILTER} AND {TIME_FILTER}
        GROUP BY 1 ORDER BY 1 DESC
    """
    description = (
        f"Each week, and its change from the week before in percentage points. {BIAS_NOTE}"
    )
    panel = _build_statistics_table("Week against week", description, query)
    for name in ("Precision", "Recall", "FPR"):
        override_field(panel, f"{name} change", {"unit": "suffix: pt", "decimals": 2})
    return panel


def _build_grouped_table(
    title: str, row_description: str, group_columns: str, view: str, condition: str
) -> table.Panel:
    """Return a table of `view` by `group_columns`, with settled and unsettled rows apart."""
    query = f"""
        SELECT {group_columns}, {BASIS_EXPRESSION} AS "Basis", {STATISTIC_COLUMNS}
        FROM {view}
        WHERE {condition} AND {TIME_FILTER}
        GROUP BY {group_columns}, settled ORDER BY settled DESC, sum(fn) DESC LIMIT 500
    """
    description = (
        f"{row_description} in the time shown, "
        "its settled part apart from the rest; most misses first."
    )
    return _build_statistics_table(title, f"{description} {BIAS_NOTE}", query).no_value("none")


def _build_statistics_table(title: str, description: str, query: str) -> table.Panel:
    """Return a table of `query`, which selects STATISTIC_COLUMNS and a "Basis" column."""
    panel = panels.build_table(title, description, "string", SqlQuery(query))
    for name in RATE_EXPRESSIONS:
        override_field(panel, name, {"unit": RATIO_UNIT, "decimals": 2})
    for name in COUNT_EXPRESSIONS:
        override_field(panel, name, {"unit": "locale", "decimals": 0})
    return override_field(panel, "Basis", {"custom.width": 200}).height(9)


_ALERTS_IN_TIME_RANGE = (
    f"FROM review_alerts WHERE {MODEL_FILTER} AND started_at <= $__unixEpochTo() "
    "AND coalesce(ended_at, $__unixEpochTo()) >= $__unixEpochFrom()"
)


def _build_alert_table() -> table.Panel:
    """Return the table of the alerts that overlap the time range."""
    query = f"""
        SELECT kind AS "Kind", to_timestamp(onset) AS "Onset", to_timestamp(started_at) AS "Fired",
          to_timestamp(ended_at) AS "Resolved", summary AS "Summary"
        {_ALERTS_IN_TIME_RANGE}
        ORDER BY started_at DESC
    """
    panel = panels.build_table(
        "Alerts", "The alerts that fired in the time shown.", "none", SqlQuery(query)
    )
    for name in ("Kind", "Onset", "Fired", "Resolved"):
        override_field(panel, name, {"custom.width": 170})
    return override_field(panel, "Summary", panels.WRAP_TEXT_OVERRIDES).height(10)


def _build_alert_annotation() -> dashboard.AnnotationQuery:
    """Return the annotation that marks each alert from its onset to its end."""
    query = f"""
        SELECT to_timestamp(onset) AS time,
          to_timestamp(coalesce(ended_at, $__unixEpochTo())) AS "timeEnd", kind AS text
        {_ALERTS_IN_TIME_RANGE}
    """
    annotation = (
        dashboard.AnnotationQuery().name("Alerts").datasource(POSTGRES).target(SqlQuery(query))
    )
    return panels.show_in_toolbar(annotation.icon_color("red").enable(True))


def _build_note_annotation() -> dashboard.AnnotationQuery:
    """Return the marks of the model's annotations. Grafana renders `text` as HTML."""
    query = f"""
        SELECT to_timestamp(start_time) AS time,
          to_timestamp(coalesce(end_time, start_time)) AS "timeEnd",
          replace(replace(text, '&', '&amp;'), '<', '&lt;') AS text, kind AS tags
        FROM review_annotations
        WHERE {MODEL_FILTER} AND start_time <= $__unixEpochTo()
          AND coalesce(end_time, start_time) >= $__unixEpochFrom()
    """
    annotation = dashboard.AnnotationQuery().name("Annotations").datasource(POSTGRES)
    annotation.target(SqlQuery(query))
    return panels.show_in_toolbar(annotation.icon_color("purple").enable(True))
