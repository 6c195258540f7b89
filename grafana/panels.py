"""Builders for dashboards and for the panel types that they use, with one shared style."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, stat, statetimeline, timeseries
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models

from grafana.queries import PROVISIONED_UIDS, build_variable_option
from monitor.domain.alerts import AlertKind
from monitor.domain.states import STATE_KINDS
from monitor.server.catalogue import VERDICTS

DASHBOARD_TAG = "confusion-monitor"
RATIO_UNIT, COUNT_UNIT = "percentunit", "short"

GRAY = "#6e7b8b"

_TONE_COLORS = {"good": "green", "info": GRAY, "warning": "orange", "critical": "dark-red"}
_VERDICT_STYLES = {
    **{
        name: (title.upper() if tone == "critical" else title, _TONE_COLORS[tone])
        for name, (tone, _, title) in STATE_KINDS.items()
    },
    **{kind.value: (kind.display_name, kind.color) for kind in AlertKind},
}
ValueStyles = Mapping[int, tuple[str, str]]  # the text and the color, by value
VERDICT_VALUE_STYLES: ValueStyles = {
    code: _VERDICT_STYLES[verdict] for verdict, code in VERDICTS.items()
}

# Links pass on only the variables that a dashboard has, so each one has all of these, with these
# defaults. Those that it does not use are hidden.
LINKED_VARIABLES = {"model": "", **PROVISIONED_UIDS}

WRAP_TEXT_OVERRIDES = {
    "custom.wrapText": True,
    "custom.cellOptions": {"type": "auto", "wrapText": True},
}

PanelT = TypeVar("PanelT", timeseries.Panel, tables.Panel, stat.Panel, statetimeline.Panel)
ControlT = TypeVar("ControlT", dashboard.DashboardLink, dashboard.AnnotationQuery)


def build_dashboard(
    name: str,
    title: str,
    description: str,
    time_range: str,
    variables: Sequence[Any],
    panels: Sequence[Any],
) -> dashboard.Dashboard:
    """Return a dashboard with the uid `confusion-{name}`, linked to all the others.

    `time_range` is a Grafana duration such as "24h". Panel ids count from 1, in the order of
    `panels`.
    """
    dashboard_link = (
        dashboard.DashboardLink("").type(models.DashboardLinkType.DASHBOARDS).tags([DASHBOARD_TAG])
    )
    builder = (
        dashboard.Dashboard(title)
        .uid(f"confusion-{name}")
        .description(description)
        .tags([DASHBOARD_TAG])
    )
    builder.time(f"now-{time_range}", "now").timezone("utc").link(
        show_in_toolbar(dashboard_link.include_vars(True))
    )
    used_names = {item.build().name for item in variables}
    hidden_variables = [
        dashboard.TextBoxVariable(variable_name)
        .default_value(default)
        .current(build_variable_option(default))
        .hide(models.VariableHide.HIDE_VARIABLE)
        for variable_name, default in LINKED_VARIABLES.items()
        if variable_name not in used_names
    ]
    builder.variables([*variables, *hidden_variables])
    builder.tooltip(models.DashboardCursorSync.CROSSHAIR)
    for panel_id, panel in enumerate(panels, start=1):
        builder.with_panel(panel.id(panel_id))
    return builder


def show_in_toolbar(control: ControlT) -> ControlT:
    """Show a link or annotation toggle directly; the SDK puts it in a menu by default."""
    control.build().placement = None  # type: ignore[assignment]
    return control


def _configure_panel(
    panel: PanelT, title: str, description: str, unit: str, queries: Sequence[Any]
) -> PanelT:
    """Set the options common to all panel types. `queries` get the reference ids A, B, C..."""
    for ref_id, query in zip(ascii_uppercase, queries, strict=False):
        query.build().ref_id = ref_id
    panel.title(title).description(description).unit(unit).targets(list(queries))
    return panel.datasource(queries[0].build().datasource).height(8)


def build_chart(title: str, description: str, unit: str, *queries: Any) -> timeseries.Panel:
    """Return a time series panel that is a third of the dashboard wide."""
    legend = (
        common.VizLegendOptions().show_legend(True).placement(common_models.LegendPlacement.BOTTOM)
    )
    tooltip = common.VizTooltipOptions().mode(common_models.TooltipDisplayMode.MULTI)
    panel = _configure_panel(timeseries.Panel(), title, description, unit, queries)
    return panel.legend(legend).tooltip(tooltip).line_width(2).span(8)


def build_table(title: str, description: str, unit: str, *queries: Any) -> tables.Panel:
    """Return a full-width table panel."""
    return _configure_panel(tables.Panel(), title, description, unit, queries).span(24)


def build_stat(
    title: str, description: str, unit: str, query: Any, *, value_styles: ValueStyles | None = None
) -> stat.Panel:
    """Return a stat panel with the last value of `query`, mapped through `value_styles`."""
    panel = _configure_panel(stat.Panel(), title, description, unit, [query]).span(6).height(4)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    panel.graph_mode(common_models.BigValueGraphMode.NONE).color_scheme(_build_fixed_color(GRAY))
    return panel.color_mode(common_models.BigValueColorMode.BACKGROUND_SOLID).mappings(
        build_value_mappings(value_styles)
    )


def build_timeline(
    title: str, description: str, query: Any, value_styles: ValueStyles
) -> statetimeline.Panel:
    """Return a full-width state timeline of `query`, mapped through `value_styles`."""
    panel = _configure_panel(statetimeline.Panel(), title, description, "none", [query]).span(24)
    return (
        panel.color_scheme(_build_fixed_color(GRAY))
        .mappings(build_value_mappings(value_styles))
        .merge_values(True)
    )


def _build_fixed_color(color: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color(color)


def build_value_mappings(value_styles: ValueStyles | None) -> list[models.ValueMapping]:
    """Return the Grafana value mappings for `value_styles`, or [] if there are none."""
    if not value_styles:
        return []
    results = {str(value): models.ValueMappingResult(*pair) for value, pair in value_styles.items()}
    return [models.ValueMap(results)]


def override_field(panel: PanelT, name: str, properties: Mapping[str, object]) -> PanelT:
    """Set `properties` on the one column or series called `name`."""
    return panel.override_by_name(
        name, [models.DynamicConfigValue(*pair) for pair in properties.items()]
    )


def build_line_style(color: str, *, dashed: bool = False) -> dict[str, object]:
    """Return the override properties for a line of a fixed color."""
    line_style = {"custom.lineStyle": {"fill": "dash", "dash": [6, 6]}} if dashed else {}
    return {"color": {"mode": "fixed", "fixedColor": color}, **line_style}


def add_transformation(panel: tables.Panel, name: str, **options: object) -> tables.Panel:
    """Append the Grafana transformation `name` with `options`."""
    return panel.with_transformation(models.DataTransformerConfig(name, options=options))


def select_columns(panel: tables.Panel, headings: Mapping[str, str]) -> tables.Panel:
    """Keep only the columns in the keys of `headings`, in that order, renamed to the values."""
    add_transformation(panel, "filterFieldsByName", include={"names": list(headings)})
    order = {name: index for index, name in enumerate(headings)}
    return add_transformation(panel, "organize", indexByName=order, renameByName=dict(headings))
