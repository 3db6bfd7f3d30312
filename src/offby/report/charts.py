"""The page's charts, drawn as SVG by leather."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import leather

from offby.words import number, printable, round_step

WIDTH = 460
# Okabe and Ito's colours, then some of Paul Tol's: both sets are made for colour-blind readers.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
COLOURS += ["#332288", "#999933", "#882255", "#44AA99", "#000000", "#AA4499"]
GREY = "#8A939E"

Point = tuple[float | None, float | None]


class _Scale(leather.Scale):
    """Linear, and to a tenth of a pixel, which keeps the page small."""

    def __init__(self, low: float, high: float, ticks: Sequence[float]) -> None:
        self._low, self._span, self._ticks = low, high - low, ticks

    def contains(self, value: float) -> bool:
        return True

    def ticks(self) -> Sequence[float]:
        return self._ticks

    def project(self, value: float, start: float, stop: float) -> float:
        return round(start + (stop - start) * (value - self._low) / self._span, 1)


class _Line(leather.Line):
    def legend_to_svg(self, *_: Any) -> list[Any]:
        return []  # the page has one legend for all its charts


class _Dots(leather.Dots):
    legend_to_svg = _Line.legend_to_svg


@dataclass
class Axis:
    title: str = ""
    labels: dict[float, str] | None = None  # the ticks of an axis that is no number line
    share: bool = False
    zero: bool = False  # whether zero must be in view
    pad: float = 0.0

    def build(self, values: list[float]) -> tuple[_Scale, Any]:
        values = [*values, *(self.labels or ()), *([0.0] if self.zero else [])]
        low, high = min(values) - self.pad, max(values) + self.pad
        if high - low <= max(1e-12 * abs(high), 1e-290):
            low, high = low - max(abs(low) / 10, 0.5), high + max(abs(high) / 10, 0.5)
        words: Callable[[float], str]
        if self.labels:
            ticks, words = list(self.labels), self.labels.__getitem__
        else:
            step = round_step(high - low, 5)
            ticks = [step * multiple for multiple in range(math.floor(low / step), math.ceil(high / step) + 1)]
            low, high, digits = ticks[0], ticks[-1], 2 + math.ceil(math.log10(max(map(abs, ticks)) / step))
            words = lambda value: f"{value * 100:g}%" if self.share else _short(value, digits)  # noqa: E731
        axis = leather.Axis(ticks, lambda value, *_: printable(words(value), 18), printable(self.title, 48) or None)
        return _Scale(low, high, ticks), axis


def _short(value: float, digits: int) -> str:
    size, letter = next(
        ((s, x) for s, x in ((1e9, "bn"), (1e6, "M"), (1e3, "k")) if abs(value) >= max(s, 1e4)), (1, "")
    )
    return number(value / size, digits) + letter if abs(value) < 1e15 else number(value, 2)


@dataclass
class Plot:
    caption: str
    x: Axis
    y: Axis
    height: int = 280
    _layers: list[tuple[list[Point], Any]] = field(default_factory=list)

    def line(self, points: Sequence[Point], colour: str, width: float = 1.8, dashed: bool = False) -> None:
        """A gap is left wherever a point has no value."""
        self._add(points, _Line(colour, width, "4 4" if dashed else None))

    def spans(self, spans: Sequence[tuple[float | None, float | None, float]], colour: str, width: float = 2) -> None:
        """Horizontal strokes, each given as from, to and height."""
        self.line([point for low, high, y in spans for point in ((low, y), (high, y), (None, None))], colour, width)

    def dots(self, points: Sequence[Point], colour: str, radius: float = 3.5) -> None:
        self._add([point for point in points if None not in point], _Dots(colour, radius))

    def _add(self, points: Sequence[Point], shape: Any) -> None:
        drawable = [p if all(v is not None and abs(v) < 1e300 for v in p) else (None, None) for p in points]
        if any(None not in point for point in drawable):
            self._layers.append((drawable, shape))

    @property
    def filled(self) -> bool:
        return bool(self._layers)

    def svg(self) -> str:
        """Markup with all text escaped, or nothing if there is nothing to draw."""
        if not self._layers:
            return ""
        chart, points = leather.Chart(), [point for layer, _ in self._layers for point in layer]
        x_scale, x_axis = self.x.build([x for x, _ in points if x is not None])
        y_scale, y_axis = self.y.build([y for _, y in points if y is not None])
        chart.set_x_scale(x_scale)
        chart.set_y_scale(y_scale)
        chart.set_x_axis(x_axis)
        chart.set_y_axis(y_axis)
        for layer, shape in self._layers:
            chart.add_series(leather.Series(layer), shape)
        top = 26 if len(self._layers) > 1 else 10  # leather leaves room for a legend, and a wide margin
        box = f"14 {top} {WIDTH - 4} {self.height - 12 - top}"
        root = ET.Element("svg", {"viewBox": box, "role": "img", "aria-label": printable(self.caption)})
        root.extend(list(chart.to_svg_group(WIDTH, self.height))[1:])
        for text in root.iter("text"):  # the style sheet sets these
            text.attrib = {key: value for key, value in text.items() if value and not key.startswith(("font", "fill"))}
        return ET.tostring(root, "unicode")


def rows_plot(caption: str, x: Axis, labels: Sequence[str], row_height: int) -> Plot:
    """A plot with one row per label. Row k lies at the height `row(k)`."""
    y = Axis(labels={row(position): label for position, label in enumerate(labels)}, pad=0.5)
    return Plot(caption, x, y, 116 + row_height * len(labels))


def row(position: float) -> float:
    return -1.0 - position
