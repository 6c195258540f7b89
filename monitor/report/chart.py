"""A small XY chart as data: its axes, and layers that are named by CSS class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

# Sizes in pixels. Each fits a phone, so text has about the same size on any screen.
WIDE_SIZE, SQUARE_SIZE = (360, 215), (275, 235)
_LANE_HEIGHT = 0.045  # the height of one alert lane, as a fraction of the y range
_MAX_READING_COUNT = 100  # more hover columns would each be narrower than three pixels

Point = tuple[float, float]


class Axis(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]


class Layer(NamedTuple):
    kind: Literal["stroke", "area", "marks", "readings"]
    css_class: str
    points: Sequence[Point]
    radius: float = 0  # of "marks", in pixels
    texts: Sequence[str] = ()  # of "readings", one for each point


def build_axis(
    values: Sequence[float], format_tick: Callable[[float], str], ceiling: float = math.inf
) -> Axis:
    """Return an axis that covers `values`, with about four round ticks of at most `ceiling`."""
    low, high = min(values, default=0.0), max(values, default=1.0)
    if high - low <= 1e-9 * max(abs(high), 1):
        low, high = min(low, 0.0), high or 1.0
        high = max(high, 0.0)
    magnitude = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(
        magnitude * multiplier
        for multiplier in (1, 2, 5, 10, 20)
        if (high - low) / (magnitude * multiplier) <= 5.001
    )
    tick_indexes = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [min(round(index * step, 12), ceiling) for index in tick_indexes]
    return Axis(ticks[0], ticks[-1], {tick: format_tick(tick) for tick in ticks})


@dataclass
class Chart:
    """An XY chart. Points are in axis units, and are clipped to the axes."""

    title: str
    x: Axis
    y: Axis
    note: str = ""  # the caption, which names the axes
    size: tuple[int, int] = WIDE_SIZE
    legend: dict[str, str] = field(default_factory=dict)  # legend text by CSS class
    _layers: list[Layer] = field(default_factory=list)
    _readings: list[tuple[Point, str]] = field(default_factory=list)
    _lane_count: int = 0

    @property
    def top(self) -> float:
        """The y value of the upper edge of the highest lane."""
        return self._get_lane_y(self._lane_count)

    def add_line(self, css_class: str, points: Sequence[Point | None]) -> None:
        """Add a line through `points`. None leaves a gap."""
        for is_present, segment in groupby(points, key=lambda point: point is not None):
            if is_present:
                values = [self._clip_point(point) for point in segment if point]
                self._layers.append(Layer("stroke", css_class, values))

    def add_area(self, css_class: str, lower: Sequence[Point], upper: Sequence[Point]) -> None:
        """Add the filled region between two polylines that run from left to right."""
        outline = [self._clip_point(point) for point in (*lower, *reversed(upper))]
        self._layers.append(Layer("area", css_class, outline))

    def add_ribbon(self, css_class: str, start: float, end: float, lane: int) -> None:
        """Mark the x range from `start` to `end` in lane index `lane`, above the plot area."""
        self._lane_count = max(self._lane_count, lane + 1)
        left, right = (self._clip_point((x, 0))[0] for x in (start, end))
        low, high = self._get_lane_y(lane + 0.45), self._get_lane_y(lane + 1)
        outline = [(left, low), (right, low), (right, high), (left, high)]
        self._layers.append(Layer("area", css_class, outline))

    def add_dots(self, css_class: str, points: Sequence[Point], radius: float = 2) -> None:
        """Add a marker of `radius` pixels at each point."""
        if points:
            clipped_points = list(map(self._clip_point, points))
            self._layers.append(Layer("marks", css_class, clipped_points, radius))

    def add_readings(self, readings: Sequence[tuple[Point, str]]) -> None:
        """Add texts, of which a viewer sees the one that is nearest to the pointer along x."""
        stride = math.ceil(len(readings) / _MAX_READING_COUNT) or 1
        self._readings += [(self._clip_point(point), text) for point, text in readings[::stride]]

    def list_layers(self) -> list[Layer]:
        """Return the layers from bottom to top. Of readings at one x, the last added is kept."""
        by_x = {point[0]: (point, text) for point, text in self._readings}
        if not by_x:
            return self._layers
        points, texts = zip(*sorted(by_x.values()), strict=True)
        return [*self._layers, Layer("readings", "", points, texts=texts)]

    def _get_lane_y(self, lane_offset: float) -> float:
        return self.y.high + lane_offset * _LANE_HEIGHT * (self.y.high - self.y.low)

    def _clip_point(self, point: Point) -> Point:
        x, y = (
            float(min(max(value, axis.low), axis.high))
            for value, axis in zip(point, (self.x, self.y), strict=True)
        )
        return x, y
