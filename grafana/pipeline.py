"""The Pipeline health dashboard: the workers' progress and the quality of their inputs."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import panels, queries
from grafana.panels import COUNT_UNIT, build_chart, build_stat
from grafana.queries import aggregate_max, build_instant_query, build_range_query, format_selector
from monitor.server import catalogue

MODEL_MATCHER = 'model=~"$model"'
PER_SECOND_UNIT = "cps"


def build_dashboard() -> Dashboard:
    variables = [
        queries.build_datasource_variable(queries.PROMETHEUS),
        queries.allow_multiple_values(
            queries.build_label_variable("model", format_selector(catalogue.VERDICT))
        ),
    ]
    description = "Whether the monitor keeps up, and whether its inputs are sound."
    dashboard_panels = [*_build_stats(), *_build_worker_charts(), *_build_input_charts()]
    return (
        panels.build_dashboard(
            "pipeline", "Pipeline health", description, "6h", variables, dashboard_panels
        )
        .refresh("30s")
        .build()
    )


def _build_stats() -> list[stat.Panel]:
    """Return the stat panels of worker state, lag, commit age and event-time lag."""
    up_selector = 'up{job="confusion-monitor"}'
    event_times = aggregate_max(format_selector(catalogue.CLOCK, MODEL_MATCHER), "model")
    state_query = (
        f"min({up_selector} + on (instance) {catalogue.READY.name} or on (instance) {up_selector})"
    )
    return [
        build_stat(
            "Workers",
            "The state of the least healthy worker. One that waits says why at /readyz.",
            "none",
            build_instant_query(state_query),
            value_styles={
                0: ("DOWN", "red"),
                1: ("Starting or waiting", "orange"),
                2: ("Consuming", "green"),
            },
        ),
        build_stat(
            "Unread records",
            "The lag of all workers.",
            COUNT_UNIT,
            build_instant_query(f"sum({catalogue.LAG.name})"),
        ),
        build_stat(
            "Since the last commit",
            "For the worker that stored a batch longest ago. It grows while the topics are quiet.",
            "s",
            build_instant_query(f"time() - min({catalogue.LAST_COMMIT.name})"),
        ),
        build_stat(
            "Event time behind",
            "How far the slowest model's clock is behind the wall clock. Its verdict is that old.",
            "s",
            build_instant_query(f"time() - min({event_times})"),
        ),
    ]


def _build_worker_charts() -> list[timeseries.Panel]:
    """Return the charts of lag, throughput and memory."""
    top_lag_query = f"topk(20, {aggregate_max(catalogue.PARTITION_LAG.name, 'topic, partition')})"
    return [
        build_chart(
            "Lag",
            "Unread records, for the 20 partitions that are furthest behind.",
            COUNT_UNIT,
            build_range_query(top_lag_query, "{{topic}}/{{partition}}"),
        ),
        build_chart(
            "Records read",
            "Messages that each worker takes from Kafka.",
            PER_SECOND_UNIT,
            build_range_query(
                f"rate({catalogue.RECORDS_READ.name}[$__rate_interval])", "{{instance}}"
            ),
        ),
        build_chart(
            "Join state in memory",
            "It grows up to `memory_mb`. Older state stays in the database, and is swept.",
            "bytes",
            build_range_query(catalogue.HOT_BYTES.name, "{{instance}}"),
        ),
    ]


def _build_input_charts() -> list[timeseries.Panel]:
    """Return the charts of each model's records, rejects and join state."""

    def build_totals_chart(title: str, description: str, *total_names: str) -> timeseries.Panel:
        """Chart keys of `catalogue.TOTALS`, all of one type: counters as rates, gauges as is."""
        is_counter = catalogue.TOTALS[total_names[0]].kind == "counter"
        expression_template = "rate({}[$__rate_interval])" if is_counter else "{}"
        range_queries = (
            build_range_query(
                aggregate_max(
                    expression_template.format(
                        format_selector(catalogue.TOTALS[name], MODEL_MATCHER)
                    ),
                    "model",
                ),
                "{{model}} " + name,
            )
            for name in total_names
        )
        return build_chart(
            title, description, PER_SECOND_UNIT if is_counter else COUNT_UNIT, *range_queries
        ).min(0)

    def build_feed_chart(
        title: str, description: str, unit: str, metric: catalogue.Metric
    ) -> timeseries.Panel:
        by_feed = aggregate_max(format_selector(metric, MODEL_MATCHER), "model, feed")
        return build_chart(
            title, description, unit, build_range_query(by_feed, "{{model}} {{feed}}")
        ).min(0)

    return [
        build_totals_chart(
            "Predictions and labels", "Records counted for each model.", "predictions", "labels"
        ),
        build_feed_chart(
            "Labels by feed",
            "Labels in the last 24 hours of event time.",
            COUNT_UNIT,
            catalogue.FEED_LABELS,
        ),
        build_feed_chart(
            "Label delay", "Their mean time since the prediction.", "s", catalogue.LABEL_DELAY
        ),
        build_totals_chart(
            "Rejected and lost",
            "Rejects could not be read: `monitor rejects` says why. Lost records were deleted "
            "by Kafka before they were read.",
            "rejects",
            "lost",
        ),
        build_totals_chart(
            "Repeats and corrections",
            "A duplicate counts once, a conflict reuses an id for other data, and a correction "
            "is a label that replaced another.",
            "duplicates",
            "conflicts",
            "corrections",
        ),
        build_totals_chart(
            "Unmatched labels", "Labels that found no prediction within the retention.", "unmatched"
        ),
        build_totals_chart("Held predictions", "Predictions within the retention.", "held").span(
            12
        ),
        build_totals_chart(
            "Waiting labels",
            "Labels whose prediction has not been found. If this only grows, the ids do not match.",
            "waiting",
        ).span(12),
    ]
