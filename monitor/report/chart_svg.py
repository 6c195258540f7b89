"""Draws a `Chart` as inline SVG with leather. The page's stylesheet supplies every color."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
from leather import theme
from markupsafe import Markup

from monitor.report.chart import Axis, Chart, Layer, Point

theme.margin = 0.01
theme.background_color = "none"
theme.label_color, theme.tick_color, theme.zero_color = "var(--quiet)", *["var(--rule)"] * 2
theme.tick_font_family, theme.tick_font_size = "inherit", 11
theme.tick_font_char_width, theme.tick_font_char_height = 7, 11

_RIGHT_MARGIN = 12  # pixels, for half of the last tick label
_READING_Y = -10  # pixels above the plot, in the row that leather reserves for its legend


class _ExactScale(leather.Scale):  # type: ignore[misc]
    """A linear scale over exactly the axis. leather's own widens it to round ticks."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def contains(self, value: float) -> bool:
        return True

    def project(self, value: float, range_min: float, range_max: float) -> float:
        share = (value - self._axis.low) / (self._axis.high - self._axis.low or 1)
        return round(10 * (range_min + share * (range_max - range_min))) / 10


class _LayerShape(leather.Shape):  # type: ignore[misc]
    """Draws one layer as a group that has the layer's CSS class."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def validate_series(self, series: object) -> None:
        """Accept any series: `Chart` has clipped its points."""

    def legend_to_svg(self, series: object, palette: object) -> list[Element]:
        """Return no entry: the legend is HTML, so that it wraps."""
        return []

    def to_svg(self, width: float, height: float, x_scale: Any, y_scale: Any, *_: Any) -> Element:
        layer = self._layer
        points = [
            (x_scale.project(x, 0, width), y_scale.project(y, height, 0)) for x, y in layer.points
        ]
        group = Element("g", {"class": f"{layer.kind} {layer.css_class}".strip()})
        if layer.kind == "readings":
            _append_readings(group, points, layer.texts, width, height)
        elif layer.kind == "marks":
            for x, y in points:
                SubElement(group, "circle", cx=f"{x:g}", cy=f"{y:g}", r=f"{layer.radius:g}")
        else:
            SubElement(group, "path", d="M" + "L".join(f"{x:g} {y:g}" for x, y in points))
        return group


def _append_readings(
    group: Element, points: Sequence[Point], texts: Sequence[str], width: float, height: float
) -> None:
    """Append a column for each point, which shows a cursor and its text while it is hovered."""
    edges = [0, *((left + right) / 2 for (left, _), (right, _) in pairwise(points)), width]
    for (x, y), text, (left, right) in zip(points, texts, pairwise(edges), strict=True):
        reading = SubElement(group, "g")
        SubElement(
            reading, "rect", x=f"{left:.1f}", width=f"{right - left:.1f}", height=f"{height:.0f}"
        )
        SubElement(reading, "path", d=f"M{x:g} 0V{height:.0f}")
        SubElement(reading, "circle", cx=f"{x:g}", cy=f"{y:g}", r="3.5")
        SubElement(reading, "text", x=f"{width + 8:.0f}", y=str(_READING_Y)).text = text


def render_svg(chart: Chart) -> Markup:
    """Return the chart as an SVG element for inclusion in HTML."""
    drawing = leather.Chart()
    drawing.set_x_scale(_ExactScale(chart.x))
    drawing.set_y_scale(_ExactScale(chart.y._replace(high=chart.top)))
    for axis, add_axis in ((chart.x, drawing.add_x_axis), (chart.y, drawing.add_y_axis)):
        labels = axis.ticks or {axis.low: ""}
        add_axis(list(labels), lambda value, *_, labels=labels: labels[value])
    for layer in chart.list_layers():
        # leather scans a series several times, and the shape has the points itself.
        drawing.add_series(leather.Series(layer.points[:1]), _LayerShape(layer))
    width, height = chart.size
    attributes = {"class": "chart", "viewBox": f"0 0 {width} {height}", "tabindex": "0"}
    root = Element("svg", attributes | {"role": "img", "aria-label": chart.title})
    root.append(drawing.to_svg_group(width - _RIGHT_MARGIN, height))
    return Markup(tostring(root, encoding="unicode"))
