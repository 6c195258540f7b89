"""The On call dashboard: one model's verdict, the four statistics behind it, and context."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries
from grafana_foundation_sdk.models.common import TableCellHeight
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import panels, queries
from grafana.panels import COUNT_UNIT, RATIO_UNIT, build_chart, build_line_style, override_field
from grafana.queries import aggregate_max, build_instant_query, build_range_query, format_selector
from monitor.server import catalogue

MODEL_MATCHER, CLASS_MATCHER = 'model="$model"', 'class="$class"'
SPAN_MATCHERS = (MODEL_MATCHER, 'version="$version"', 'span="$span"', 'ending="$ending"')
PROVISIONAL_LEGEND = "labels so far, NOT final"
ALERT_LEGEND = "since the alert's onset"
CONSOLE_URL = "http://localhost:9464"
MODEL_PARAMETER = "model=${model:percentencode}"


def build_dashboard() -> Dashboard:
    class_selector = format_selector(catalogue.FIGURES_SO_FAR["false_negatives"], MODEL_MATCHER)
    variables = [
        queries.build_datasource_variable(queries.PROMETHEUS),
        queries.build_label_variable("model", format_selector(catalogue.VERDICT)),
        queries.build_version_variable(MODEL_MATCHER),
        queries.build_span_variable(MODEL_MATCHER),
        queries.build_custom_variable("ending", "now", "settled", default="now"),
        queries.build_label_variable("class", class_selector).label("Positive class"),
        dashboard.TextBoxVariable("console")
        .label("Console URL")
        .default_value(CONSOLE_URL)
        .current(queries.build_variable_option(CONSOLE_URL)),
    ]
    verdict_stat = panels.build_stat(
        "$model",
        "The most urgent of the alerts that are firing. It is about the whole model, whichever "
        "version and span are chosen.",
        "none",
        build_instant_query(aggregate_max(format_selector(catalogue.VERDICT, MODEL_MATCHER))),
        value_styles=panels.VERDICT_VALUE_STYLES,
    )
    console_url = "${console:raw}/?" + MODEL_PARAMETER
    verdict_stat.links([dashboard.DashboardLink("Console").url(console_url).target_blank(True)])
    dashboard_panels = [
        verdict_stat.no_value("No verdict: see Pipeline health").height(8),
        _build_alert_table(),
        *_build_rate_charts(),
        _build_matrix_table(),
        *_build_mix_and_label_charts(),
        *_build_input_charts(),
        *_build_money_charts(),
        _build_limit_chart(),
    ]
    description = "Did the model break, did the mix move, or did the labels stop?"
    builder = panels.build_dashboard(
        "on-call", "On call", description, "7d", variables, dashboard_panels
    )
    builder.annotation(_build_alert_annotation()).annotation(_build_note_annotation())
    return builder.refresh("30s").build()


def _build_limit_chart() -> timeseries.Panel:
    """Return the chart of each monthly limit, with the month so far and its projection."""
    legends = {
        catalogue.LIMIT_MAX: "limit",
        catalogue.LIMIT_PROJECTED: "projected",
        catalogue.LIMIT_INTERVAL: "95% {{bound}}",
        catalogue.LIMIT_SO_FAR: "so far",
    }
    limit_queries = [
        queries.build_range_query(
            aggregate_max(format_selector(metric, MODEL_MATCHER), "limit, bound"),
            f"{{{{limit}}}}: {legend}",
        )
        for metric, legend in legends.items()
    ]
    description = "Each rate in `limits`, for the calendar month and the whole model."
    panel = panels.build_chart("Monthly limits", description, panels.RATIO_UNIT, *limit_queries)
    return panel.no_value("No limits are configured").span(24)


def _build_alert_table() -> table.Panel:
    """Return the table of firing alerts, or of the verdict summary if none fires."""
    alert_selector = format_selector(catalogue.ALERT_INFO, MODEL_MATCHER)
    info_query = (
        f"{alert_selector} or on (model) {format_selector(catalogue.VERDICT_INFO, MODEL_MATCHER)}"
    )
    rows_query = aggregate_max(info_query, "kind, version, summary, explanation")
    degradation_query = aggregate_max(
        format_selector(catalogue.ALERT_INFO, MODEL_MATCHER, 'kind="model_degraded"'), "kind"
    )
    panel = panels.build_table(
        "What happened, and what to do",
        "One row for each alert that is firing, with its summary and explanation.",
        "string",
        build_instant_query(
            f"2 * {rows_query} and on (kind) {degradation_query} or {rows_query}"
        ),  # 2 sorts a degradation to the top
    )
    panels.add_transformation(panel, "sortBy", sort=[{"field": "Value", "desc": True}])
    headings = {"summary": "What happened", "explanation": "Why, and what to do"}
    panels.select_columns(panel, {"kind": "Alert", "version": "Version"} | headings)
    alert_url = "${console:raw}/alert?kind=${__value.raw}&" + MODEL_PARAMETER
    links = [{"title": "Evidence", "url": alert_url, "targetBlank": True}]
    override_field(panel, "Alert", {"custom.width": 150, "links": links})
    override_field(panel, "Version", {"custom.width": 90})
    for heading in headings.values():
        override_field(panel, heading, panels.WRAP_TEXT_OVERRIDES)
    return panel.span(18).height(8)


def _build_rate_charts() -> list[timeseries.Panel]:
    """Return the two charts that depend on the class mix, then the two that do not."""
    mix_dependent_note = (
        "It moves with the class mix too, so alone it says nothing about the model."
    )
    mix_independent_note = (
        "A change of class mix leaves it flat. An interval that overlaps the band does not show "
        "that the model is well: the verdict weighs all the evidence since the onset."
    )
    charts = [
        _build_baseline_chart("precision", "Precision: moves with the mix", mix_dependent_note),
        _build_baseline_chart(
            "false_negatives", "False negatives: move with the mix", mix_dependent_note
        ),
        _build_baseline_chart("recall", "Recall: the model alone", mix_independent_note),
        _build_baseline_chart("fpr", "FPR: the model alone", mix_independent_note),
    ]
    return [panel.span(6) for panel in charts]


def _build_baseline_chart(statistic: str, title: str, description: str) -> timeseries.Panel:
    """Return a chart of `statistic` with its 95% interval and the baseline band.

    The baseline of false negatives is a rate, so it is scaled by the predictions in the span.
    """
    is_count = statistic == "false_negatives"
    rate_matcher = 'rate="misses"' if is_count else f'rate="{statistic}"'
    scale = (
        f" * {aggregate_max(format_selector(catalogue.PREDICTIONS, *SPAN_MATCHERS))}"
        if is_count
        else ""
    )
    estimate = aggregate_max(
        format_selector(catalogue.FIGURES[statistic], *SPAN_MATCHERS, CLASS_MATCHER)
    )
    observed = aggregate_max(
        format_selector(catalogue.FIGURES_SO_FAR[statistic], *SPAN_MATCHERS, CLASS_MATCHER)
    )
    expressions_by_legend = {
        "estimate": estimate,
        PROVISIONAL_LEGEND: f"{observed} unless {estimate}",
    }
    for bound in catalogue.BOUNDS:
        bound_matcher = f'bound="{bound}"'
        expressions_by_legend[f"95% {bound}"] = aggregate_max(
            format_selector(
                catalogue.INTERVAL,
                *SPAN_MATCHERS,
                CLASS_MATCHER,
                f'figure="{statistic}"',
                bound_matcher,
            )
        )
        expressions_by_legend[f"normal {bound}"] = (
            aggregate_max(
                format_selector(
                    catalogue.BASELINE_BAND,
                    MODEL_MATCHER,
                    CLASS_MATCHER,
                    rate_matcher,
                    bound_matcher,
                )
            )
            + scale
        )
    bands = {"95%": "blue", "normal": "green"}
    if is_quoted := statistic in catalogue.ALERT_RATES:
        expressions_by_legend |= _build_alert_rate_expressions(rate_matcher)
        bands["alert 95%"] = "red"
        description += (
            " Red is the figure that the alert above quotes, with its interval. If the alert is "
            "about one slice or version, so is that figure."
        )
    panel = build_chart(
        title,
        f"{description} Blue is the estimate for the span with its 95% interval, and green is the "
        "baseline's normal band. Where no estimate can be made, the dashed line is the raw figure.",
        COUNT_UNIT if is_count else RATIO_UNIT,
        *(
            build_range_query(expression, legend)
            for legend, expression in expressions_by_legend.items()
        ),
    )
    override_field(panel, "estimate", build_line_style("blue"))
    override_field(panel, PROVISIONAL_LEGEND, build_line_style("orange", dashed=True))
    if is_quoted:
        override_field(panel, ALERT_LEGEND, build_line_style("red") | {"custom.lineWidth": 3})
    for name, color in bands.items():
        hide_from_legend = {"legend": True, "tooltip": False, "viz": False}
        invisible_line = build_line_style(color) | {
            "custom.lineWidth": 0,
            "custom.showPoints": "never",
        }
        override_field(panel, f"{name} low", invisible_line | {"custom.hideFrom": hide_from_legend})
        fill = {"custom.fillBelowTo": f"{name} low", "custom.fillOpacity": 18}
        override_field(panel, f"{name} high", invisible_line | fill)
    return panel


def _build_alert_rate_expressions(rate_matcher: str) -> dict[str, str]:
    """Return, by legend, the rate that the firing alert quotes and the bounds of its interval.

    A span may have few labels, or reach back before the onset, and so hide what the alert found.
    """
    is_firing = f"{format_selector(catalogue.ALERT_FIRING, MODEL_MATCHER)} == 1"

    def format_expression(metric: catalogue.Metric, *matchers: str) -> str:
        selector = format_selector(metric, MODEL_MATCHER, CLASS_MATCHER, rate_matcher, *matchers)
        return f"{aggregate_max(selector)} and on () {is_firing}"

    return {ALERT_LEGEND: format_expression(catalogue.ALERT_RATE)} | {
        f"alert 95% {bound}": format_expression(catalogue.ALERT_RATE_INTERVAL, f'bound="{bound}"')
        for bound in catalogue.BOUNDS
    }


def _build_matrix_table() -> table.Panel:
    """Return the estimated confusion matrix, or the counts so far if there is no estimate."""

    def format_cell_query(metric: catalogue.Metric, basis: str) -> str:
        cells = aggregate_max(format_selector(metric, *SPAN_MATCHERS), "actual, predicted")
        rows = f'label_replace({cells}, "actual", "Actual $1 ({basis})", "actual", "(.*)")'
        return f'label_replace({rows}, "predicted", "Predicted $1", "predicted", "(.*)")'

    panel = panels.build_table(
        "Matrix for $span (the positive class is $class)",
        "Rows are the actual class and columns the predicted one. The cells are estimates of how "
        "they will stand when every label is in, or else the counts so far; each row says which.",
        "locale",
        build_instant_query(
            f"{format_cell_query(catalogue.CELL, 'estimate')} or on () "
            f"{format_cell_query(catalogue.CELL_SO_FAR, 'so far')}"
        ),
    )
    for label in ("predicted", "actual"):
        panels.add_transformation(panel, "sortBy", sort=[{"field": label}])
    panels.add_transformation(
        panel, "groupingToMatrix", rowField="actual", columnField="predicted", valueField="Value"
    )
    return panel.decimals(0).cell_height(TableCellHeight.LG).span(8)


def _build_mix_and_label_charts() -> list[timeseries.Panel]:
    """Return the charts of prevalence and of label completeness."""
    prevalence = _build_baseline_chart(
        "prevalence",
        "Prevalence: the mix itself",
        "The purple line is what the last day's scores suggest, before any label.",
    )
    scores = build_range_query(
        aggregate_max(format_selector(catalogue.SCORE_PREVALENCE, MODEL_MATCHER)), "from scores"
    ).ref_id("Scores")
    override_field(prevalence.with_target(scores), "from scores", build_line_style("purple"))
    completeness = build_chart(
        "Label completeness",
        "The share of the expected labels that have arrived, in the least complete cell. It is low "
        "in a recent span even without an incident: the estimates then rely on past delays.",
        RATIO_UNIT,
        build_range_query(
            aggregate_max(
                format_selector(catalogue.COMPLETENESS, *SPAN_MATCHERS[:2], SPAN_MATCHERS[3]),
                "span",
            ),
            "{{span}}",
        ),
    )
    return [prevalence, completeness.min(0).max(1)]


def _build_input_charts() -> list[timeseries.Panel]:
    """Return the charts of label volume, traffic, score misfit and actions."""
    action_matchers = [matcher for matcher in SPAN_MATCHERS if not matcher.startswith("version")]
    by_action = aggregate_max(
        format_selector(catalogue.ACTION_PREDICTIONS, *action_matchers), "action"
    )
    total = aggregate_max(format_selector(catalogue.PREDICTIONS, *SPAN_MATCHERS))
    charts = [
        build_chart(
            "Are labels coming?",
            "Labels that each feed sent in the last 24 hours. It falls when a feed stops.",
            COUNT_UNIT,
            build_range_query(
                aggregate_max(format_selector(catalogue.FEED_LABELS, MODEL_MATCHER), "feed"),
                "{{feed}}",
            ),
        ),
        build_chart(
            "Traffic",
            "Predictions in the span. More traffic means more false negatives at the same rates.",
            COUNT_UNIT,
            build_range_query(
                aggregate_max(format_selector(catalogue.PREDICTIONS, *SPAN_MATCHERS)), "predictions"
            ),
            build_range_query(
                aggregate_max(format_selector(catalogue.UNLABELLED, *SPAN_MATCHERS)),
                "without a label",
            ),
        ),
        build_chart(
            "Do the scores fit a mix shift?",
            "How far the last day's scores are from any pure change of class mix. About 1 is "
            "usual. Far above it, suspect the model. A good fit does not prove recall flat.",
            "none",
            build_range_query(
                aggregate_max(format_selector(catalogue.SCORE_MISFIT, MODEL_MATCHER)), "misfit"
            ),
        ),
        build_chart(
            "Actions",
            "Predictions in the span by action, of all versions. Without `actions`, their total.",
            COUNT_UNIT,
            build_range_query(f"{by_action} or on () {total}", "{{action}}"),
        ),
    ]
    return [panel.axis_soft_min(0).span(6) for panel in charts]


def _build_money_charts() -> list[timeseries.Panel]:
    """Return the charts of recall by amount, the loss rate and the cost, with their intervals."""

    def build_money_chart(name: str, title: str, unit: str, setting: str) -> timeseries.Panel:
        is_cost = name == "cost"
        metric = catalogue.COST if is_cost else catalogue.AMOUNT_FIGURES[name]
        interval = catalogue.COST_INTERVAL if is_cost else catalogue.INTERVAL
        matchers = [*SPAN_MATCHERS, *([] if is_cost else [f'figure="{name}"'])]
        estimate = aggregate_max(format_selector(metric, *SPAN_MATCHERS), "currency" * is_cost)
        bounds = [
            build_range_query(
                aggregate_max(format_selector(interval, *matchers, f'bound="{bound}"')),
                f"95% {bound}",
            )
            for bound in catalogue.BOUNDS
        ]
        legend = "estimate" + " {{currency}}" * is_cost
        panel = build_chart(title, metric.help, unit, build_range_query(estimate, legend), *bounds)
        for bound in catalogue.BOUNDS:
            override_field(panel, f"95% {bound}", build_line_style(panels.GRAY, dashed=True))
        return panel.axis_soft_min(0).no_value(f"No {setting}, or no estimate can be made")

    return [
        build_money_chart("amount_recall", "Recall by amount", RATIO_UNIT, "amount is logged"),
        build_money_chart("loss_bps", "Loss rate", "suffix: bps", "amount is logged"),
        build_money_chart("cost", "Cost", COUNT_UNIT, "cost is configured"),
    ]


def _build_alert_annotation() -> dashboard.AnnotationQuery:
    """Return the annotation that marks the times at which an alert was firing."""
    annotation = dashboard.AnnotationQuery().name("Alerts").datasource(queries.PROMETHEUS)
    annotation.expr(
        f"{aggregate_max(format_selector(catalogue.ALERT_FIRING, MODEL_MATCHER), 'kind')} == 1"
    ).title_format("{{kind}}")
    return panels.show_in_toolbar(annotation.icon_color("red").enable(True))


def _build_note_annotation() -> dashboard.AnnotationQuery:
    """Return the marks of the annotations that exist at the end of the time range.

    Their text is a tag, because Grafana renders a title or a text as HTML.
    """
    selector = format_selector(catalogue.ANNOTATION, MODEL_MATCHER)
    annotation = dashboard.AnnotationQuery().name("Annotations").datasource(queries.PROMETHEUS)
    annotation.expr(f"1000 * {aggregate_max(f'{selector} @ end()', 'text, edge')}")
    annotation.use_value_for_time(True).title_format("{{edge}}").tag_keys("text")
    return panels.show_in_toolbar(annotation.icon_color("purple").enable(True))
