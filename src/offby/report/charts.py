"""Charts, drawn as SVG by Lets-Plot, and the points that the page's script shows the values of."""

import math
import re
import statistics
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from offby.words import printable

# Okabe and Ito's colours, then some of Paul Tol's: both sets are made for colour-blind readers.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
COLOURS += ["#332288", "#999933", "#882255", "#44AA99", "#117733", "#AA4499"]
INK, GREY = "#1B2430", "#6B7480"

WIDTH = 470  # pixels, as are the next
_PLOT_HEIGHT, _AXIS_HEIGHT, _LINE_HEIGHT = 200, 62, 18
_LEGEND_LETTERS, _TITLE_LETTERS, _ROW_LETTERS = 52, 28, 20  # in a line
_CORNER = "#010203"  # the colour by which the script finds the two unseen points at the corners of the data
_MOST_DOTS = 40  # in a line; a longer one has dots only where a point stands alone
_GAP = 3  # times the usual step: a line goes on over a weekend, and breaks at anything longer
_LARGEST = 1e150
_YEAR_SECONDS = 365 * 86_400
_FEW_TIMES = 4  # with no more than these, each is a tick


class Scale(Enum):
    NUMBER = auto()
    SHARE = auto()
    RATIO = auto()  # logarithmic
    TIME = auto()  # in seconds on the wall clock
    RUN = auto()  # the same, but of runs, so that a gap is no missing data
    STEP = auto()  # time that is counted


@dataclass(frozen=True)
class Axis:
    title: str = ""
    scale: Scale = Scale.NUMBER
    zero: bool = False  # whether zero must be in view
    rows: Sequence[str] = ()  # their names, for a vertical axis that is no number line; row k lies at −k

    def drawn(self, value: Any) -> Any:
        """In the units that Lets-Plot is given."""
        return value * {Scale.SHARE: 100, Scale.TIME: 1000, Scale.RUN: 1000}.get(self.scale, 1)

    def share_of_way(self, value: float, low: float, high: float) -> float:
        if self.scale is Scale.RATIO:
            value, low, high = map(math.log, (value, low, high))
        return round((value - low) / (high - low), 4) if high > low else 0


class Point(NamedTuple):
    x: Any  # a number as a stored table has it, so None where it is undefined
    y: Any
    place: str = ""  # what it is a value of, such as a day
    text: str = ""  # its value in words; without one, the reader cannot point at it


class Style(Enum):
    LINE = auto()
    OUTLINE = auto()  # a line without dots
    DASHED = auto()
    DOTS = auto()
    STROKE = auto()  # between each two points
    BAR = auto()  # the same, but thick


@dataclass(frozen=True)
class _Series:
    name: str
    colour: str
    style: Style
    stretches: list[list[Point]]  # each is joined up


@dataclass
class Chart:
    caption: str
    x: Axis
    y: Axis
    about: str = ""
    shaded: tuple[float, float] | None = None  # from and to, along x
    _series: list[_Series] = field(default_factory=list)

    def add(self, name: str, colour: str, points: Sequence[Point], style: Style = Style.LINE) -> None:
        """A line breaks at a point without a value, and at a gap in time. A series without a name has no legend."""
        if style in (Style.STROKE, Style.BAR):
            pairs = ([*pair] for pair in zip(points[::2], points[1::2], strict=True))
            stretches = [pair for pair in pairs if all(map(_is_drawable, pair))]
        else:
            in_time = self.x.scale in (Scale.TIME, Scale.STEP) and style is Style.LINE
            stretches = list(_stretches(points, in_time))
        if stretches:
            self._series.append(_Series(name, colour, style, stretches))

    @property
    def filled(self) -> bool:
        return any(point.text for point in self._points)

    @property
    def height(self) -> int:
        if self.y.rows:
            return _AXIS_HEIGHT + len(self.y.rows) * (10 + _LINE_HEIGHT * _most_lines(self.y.rows, _ROW_LETTERS))
        legend_rows = math.ceil(len(self._legend) / self._legend_columns)
        lines = legend_rows * _most_lines(list(self._legend), _LEGEND_LETTERS)
        return _PLOT_HEIGHT + _AXIS_HEIGHT + (6 + _LINE_HEIGHT) * lines

    def tips(self) -> dict[str, Any]:
        """Each point as its share of the way between the corners, across and up, its place's number, and its text."""
        low, high = self._corners()
        places: dict[str, int] = {}
        series = []
        for one in self._series:
            points = [
                [
                    self.x.share_of_way(point.x, low.x, high.x),
                    self.y.share_of_way(point.y, low.y, high.y),
                    places.setdefault(printable(point.place), len(places)),
                    point.text,
                ]
                for stretch in one.stretches
                for point in stretch
                if point.text
            ]
            series += [{"name": printable(one.name), "points": points}] if points else []
        return {"corner": _CORNER, "places": list(places), "series": series}

    def svg(self) -> str:
        import lets_plot as lp  # only a run with a report waits for it

        plot = lp.ggplot() + lp.ggsize(WIDTH, self.height)
        if self.shaded:
            start, stop = map(self.x.drawn, self.shaded)
            plot += lp.geom_band(xmin=start, xmax=stop, fill="#DDE3EA", alpha=0.6, size=0)
        for layer in self._layers(lp):
            plot += layer
        corners = self._columns([(_CORNER, [*self._corners()])])
        plot += lp.geom_point(lp.aes("x", "y"), data=corners, color=_CORNER, alpha=0, show_legend=False)
        drawn = (plot + self._scales(lp) + _theme(lp, bool(self._legend))).to_svg()
        return _with_steady_ids(re.sub(r"<path [^>]*", _to_hundredths, drawn))

    @property
    def _points(self) -> list[Point]:
        return [point for one in self._series for stretch in one.stretches for point in stretch]

    @property
    def _legend(self) -> dict[str, str]:
        """The colour of each name. Rows have theirs on the axis."""
        named = (one for one in self._series if one.name and one.style is not Style.DASHED)
        return {} if self.y.rows else {one.name: one.colour for one in named}

    @property
    def _legend_columns(self) -> int:
        return max(1, min(4, _LEGEND_LETTERS // (max(map(len, self._legend), default=0) + 5)))

    def _corners(self) -> tuple[Point, Point]:
        xs = [point.x for point in self._points] + [0.0] * self.x.zero
        ys = [point.y for point in self._points] + [0.0] * self.y.zero
        ys += [0.4, 0.6 - len(self.y.rows)] if self.y.rows else []
        return Point(min(xs), min(ys)), Point(max(xs), max(ys))

    def _columns(self, stretches: Sequence[tuple[str, list[Point]]]) -> dict[str, Any]:
        """From stretches with their colours. Lets-Plot reads an array many times as fast as a list."""
        colours, sizes = [colour for colour, _ in stretches], [len(points) for _, points in stretches]
        x, y = np.array([point[:2] for _, points in stretches for point in points], float).T
        return {
            "x": self.x.drawn(x),
            "y": self.y.drawn(y),
            "colour": np.repeat(colours, sizes),
            "stretch": np.repeat(np.arange(len(sizes)), sizes),
        }

    def _layers(self, lp: Any) -> Iterator[Any]:
        """One for each style, since layers take the time. The first series lies on top."""
        by_style: dict[Style, list[tuple[str, list[Point]]]] = {style: [] for style in Style}
        for one in reversed(self._series):
            # Of a line without length, Lets-Plot would complain on standard output.
            seen = (some for some in one.stretches if one.style is Style.DOTS or len({point[:2] for point in some}) > 1)
            by_style[one.style] += [(one.colour, stretch) for stretch in seen]
            if one.style is Style.LINE:
                is_short = sum(map(len, one.stretches)) <= _MOST_DOTS
                by_style[Style.DOTS] += [(one.colour, some) for some in one.stretches if is_short or len(some) == 1]
        geoms: dict[Style, tuple[Any, dict[str, Any]]] = {
            Style.DASHED: (lp.geom_path, {"size": 0.6, "linetype": "dashed"}),
            Style.BAR: (lp.geom_path, {"size": 7}),
            Style.STROKE: (lp.geom_path, {"size": 1}),
            Style.OUTLINE: (lp.geom_path, {"size": 0.8}),
            Style.LINE: (lp.geom_path, {"size": 0.8}),
            Style.DOTS: (lp.geom_point, {"size": 3.5 if self.y.rows else 2.2}),
        }
        for style, (geom, look) in geoms.items():
            if by_style[style]:
                mapping = lp.aes("x", "y", color="colour", group="stretch")
                in_legend = style in (Style.LINE, Style.OUTLINE)
                yield geom(mapping, data=self._columns(by_style[style]), show_legend=in_legend, sampling="none", **look)

    def _scales(self, lp: Any) -> Any:
        colours = lp.scale_color_identity(
            breaks=list(self._legend.values()) or None,
            labels=[_label(name, _LEGEND_LETTERS) for name in self._legend] or None,
            guide=lp.guide_legend("", ncol=self._legend_columns, byrow=True),
        )
        across, up = (
            _label(f"{axis.title} (%)" if axis.scale is Scale.SHARE else axis.title, letters)
            for axis, letters in ((self.x, _LEGEND_LETTERS), (self.y, _TITLE_LETTERS))
        )
        rows = {_label(name, _ROW_LETTERS): -row for row, name in enumerate(self.y.rows)}
        y = lp.scale_y_continuous(up, breaks=list(rows.values()) or None, labels=list(rows) or None)
        return colours + self._x_scale(lp, across) + y

    def _x_scale(self, lp: Any, title: str) -> Any:
        if self.x.scale is Scale.RATIO:
            return lp.scale_x_log10(title)
        times = {point.x: point.place for point in self._points if point.text}
        if self.x.scale in (Scale.TIME, Scale.STEP) and len(times) <= _FEW_TIMES:
            return lp.scale_x_continuous(
                title, breaks=list(map(self.x.drawn, times)), labels=list(times.values()), expand=[0.15]
            )
        if self.x.scale in (Scale.TIME, Scale.RUN):
            return lp.scale_x_datetime(title, format="%b %Y" if max(times) - min(times) > _YEAR_SECONDS / 2 else None)
        return lp.scale_x_continuous(title, format=".12~g" if self.x.scale is Scale.STEP else None)


def _theme(lp: Any, has_legend: bool) -> Any:
    return lp.theme(
        text=lp.element_text(color="#4A5460"),
        axis_title=lp.element_text(size=13),
        legend_position="bottom" if has_legend else "none",
        legend_box_spacing=0,
        plot_background="blank",
    )


def _to_hundredths(path: re.Match[str]) -> str:
    """Of a pixel. The other digits would be a third of a long chart's size."""
    return re.sub(r"(?<=\.[0-9]{2})[0-9]{6,}", "", path[0])


def _with_steady_ids(svg: str) -> str:
    """Lets-Plot draws its ids at random, but the same tables should give the same page."""
    found = re.findall(r'<(?:g|clipPath) id="(\w+)"|^#(\w+) \.', svg, re.MULTILINE)
    for number, name in enumerate(dict.fromkeys(element or rule for element, rule in found)):
        svg = svg.replace(name, f"\0{number}")
    return svg.replace("\0", f"chart-{zlib.crc32(svg.encode()):x}-")


def _is_drawable(point: Point) -> bool:
    return all(value is not None and abs(value) < _LARGEST for value in (point.x, point.y))


def _stretches(points: Sequence[Point], in_time: bool) -> Iterator[list[Point]]:
    steps = [after.x - before.x for before, after in pairwise(points)] if in_time else []
    longest = _GAP * statistics.median_low(steps) if steps else math.inf
    stretch: list[Point] = []
    for point in points:
        if stretch and (not _is_drawable(point) or point.x - stretch[-1].x > longest):
            yield stretch
            stretch = []
        if _is_drawable(point):
            stretch.append(point)
    if stretch:
        yield stretch


def _label(text: str, letters: int) -> str:
    """Wrapped, never cut. A word joiner keeps Lets-Plot from reading a link or a formula in users' text."""
    lines = textwrap.wrap(printable(text).replace("_", "_\v"), letters, replace_whitespace=False)
    return re.sub(r"[<\\]", "\\g<0>\u2060", "\n".join(lines).replace("\v", ""))


def _most_lines(texts: Sequence[str], letters: int) -> int:
    return max((_label(text, letters).count("\n") + 1 for text in texts), default=0)
