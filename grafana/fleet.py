"""The Fleet dashboard: one row for each model, the most urgent verdict first."""

from grafana_foundation_sdk.builders.table import Panel
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import panels, queries
from grafana.panels import COUNT_UNIT, RATIO_UNIT, VERDICT_VALUE_STYLES, override_field
from grafana.queries import aggregate_max, build_instant_query, build_range_query, format_selector
from monitor.server import catalogue

MODEL_MATCHER = 'model=~"$model"'
SPAN_MATCHERS = (MODEL_MATCHER, 'version="$version"', 'span="$span"', 'ending="now"')
VERDICT_QUERY = aggregate_max(format_selector(catalogue.VERDICT, MODEL_MATCHER), "model")


def build_dashboard() -> Dashboard:
    variables = [
        queries.build_datasource_variable(queries.PROMETHEUS),
        queries.allow_multiple_values(
            queries.build_label_variable("model", format_selector(catalogue.VERDICT))
        ),
        queries.build_version_variable(MODEL_MATCHER),
        queries.build_span_variable(MODEL_MATCHER),
    ]
    verdict_timeline = panels.build_timeline(
        "Verdicts over time",
        "What the monitor said at each moment. A gap is a time when it was not answering.",
        build_range_query(VERDICT_QUERY, "{{model}}"),
        VERDICT_VALUE_STYLES,
    )
    description = "Every model's verdict. Click a model for its on-call view."
    builder = panels.build_dashboard(
        "fleet",
        "Fleet",
        description,
        "24h",
        variables,
        [_build_model_table(), verdict_timeline.height(10)],
    )
    return builder.refresh("30s").build()


def _build_model_table() -> Panel:
    """Return the table of each model's verdict, estimated rates and traffic."""

    def aggregate_span_min(metric: catalogue.Metric) -> str:
        return f"min by (model) ({format_selector(metric, *SPAN_MATCHERS)})"

    def aggregate_span_max(metric: catalogue.Metric) -> str:
        return aggregate_max(format_selector(metric, *SPAN_MATCHERS), "model")

    feed_labels = aggregate_max(
        format_selector(catalogue.FEED_LABELS, MODEL_MATCHER), "model, feed"
    )
    summaries = aggregate_max(
        format_selector(catalogue.VERDICT_INFO, MODEL_MATCHER), "model, summary"
    )
    column_queries = {
        "Verdict": VERDICT_QUERY,
        "Precision": aggregate_span_min(catalogue.FIGURES["precision"]),
        "Recall": aggregate_span_min(catalogue.FIGURES["recall"]),
        "FPR": aggregate_span_max(catalogue.FIGURES["fpr"]),
        "Predictions": aggregate_span_max(catalogue.PREDICTIONS),
        "Labels, 24h": f"sum by (model) ({feed_labels})",
    }
    summary_query = f"topk by (model) (1, {summaries})"
    # The codes are not in order of urgency, so the rows are sorted by each verdict's rank.
    rank_query = " or ".join(
        f"({VERDICT_QUERY} == {code}) * 0 + {index}"
        for index, code in enumerate(catalogue.VERDICTS.values())
    )
    panel = panels.build_table(
        "Models (rates are estimates for the last $span)",
        "The rates are estimated as they will stand when every label is in, and are blank where "
        "that cannot be known. With more than two classes, each is that of the worst class.",
        RATIO_UNIT,
        *map(build_instant_query, [*column_queries.values(), summary_query, rank_query]),
    )
    value_headings = {
        f"Value #{ref_id}": heading
        for ref_id, heading in zip("ABCDEF", column_queries, strict=True)
    }
    panels.add_transformation(panel, "merge")
    panels.add_transformation(panel, "sortBy", sort=[{"field": "Value #H", "desc": True}])
    panels.select_columns(panel, {"model": "Model", **value_headings, "summary": "Summary"})
    for heading in column_queries:
        override_field(panel, heading, {"custom.width": 105})
    parameters = "".join(
        f"&${{{name}:queryparam}}" for name in (*queries.PROVISIONED_UIDS, "version", "span")
    )
    link = {
        "title": "On call",
        "url": "/d/confusion-on-call?var-model=${__value.raw:percentencode}" + parameters,
    }
    override_field(panel, "Model", {"links": [link], "custom.width": 160, "unit": "string"})
    for heading in ("Predictions", "Labels, 24h"):
        override_field(panel, heading, {"unit": COUNT_UNIT})
    override_field(panel, "Summary", panels.WRAP_TEXT_OVERRIDES)
    verdict_overrides = {
        "mappings": panels.build_value_mappings(VERDICT_VALUE_STYLES),
        "custom.cellOptions": {"type": "color-background", "mode": "basic"},
        "custom.align": "left",
        "custom.width": 190,
    }
    override_field(panel, "Verdict", verdict_overrides)
    return panel.height(14)
