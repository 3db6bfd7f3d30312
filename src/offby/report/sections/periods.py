"""The history by period of the data: each metric with its reference, and the slices over time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.config.settings import Reference
from offby.metrics.definition import Best
from offby.metrics.expression import Floats
from offby.monitoring.filling import provisional
from offby.monitoring.ledger import Ledger, Period
from offby.monitoring.panel import OVERALL, DataHistory, Panel, Series
from offby.monitoring.tables import names_of, not_compared
from offby.monitoring.windows import windows_of
from offby.periods import bounds, in_words
from offby.report.charts import Chart, Point, Style
from offby.report.digest import Digest
from offby.report.grids import Cell, Grid, heads
from offby.report.sections.base import MOST_CHARTS, Section, time_axis
from offby.report.slice_order import labels_in_words, slice_keys
from offby.words import count, metric_heading, metric_value

_FEWEST_PERIODS, _MOST_PERIODS = 28, 180
_MOST_SUMS = 1_000_000  # models × slices × periods that are read
_SINGLE, _POOLED = 7, 5  # columns: of the last periods, and of longer spans before them
_MOST_CELLS, _FEWEST_SLICES, _MOST_SLICES = 4000, 5, 30
_WORSE_BY, _BETTER_BY = (0.1, 0.25, 0.5), (0.1, 0.25)  # for each darker shade, as a share of the reference


@dataclass(frozen=True)
class _Shown:
    """Some periods of one ledger, as the columns of a panel."""

    periods: list[Period]  # the reference and the last ones, in the order of time
    reference: list[int]
    last: list[int]
    provisional: set[str]
    waiting: bool  # whether the reference is still too short


@dataclass(frozen=True)
class ModelOverTime:
    model: str
    summary: str
    grids: list[Grid]


class Periods(Section):
    def __init__(self, digest: Digest, history: DataHistory) -> None:
        super().__init__(digest)
        self._history, self._outline, self._shown = history, history.newest.outline, cache(self._choose)
        self.by, self._metric = self._outline["period"], digest.followed or ""

    @property
    def metrics(self) -> list[str]:
        """The followed one first."""
        return sorted(self._outline["metrics"], key=lambda name: name != self._metric)

    @property
    def left_out(self) -> list[str]:
        series = self._series(self.plotted, self._metric)
        ledger, reasons = self._history.ledger(series[0]), (not_compared(self._history, one) for one in series)
        first = self._shown(ledger).periods[self._shown(ledger).last[0]]
        earlier = [f"the {self.by}s before {first.label}"] * bool(ledger.start < ledger.start_of(first))
        earlier += [f"{len(self.metrics) - MOST_CHARTS:,} of {len(self.metrics):,} metrics"] * bool(
            self.metrics[MOST_CHARTS:]
        )
        return [*earlier, *dict.fromkeys(why for some in reasons for why in some)]

    def _series(self, models: list[str], metric: str, slicing: str = OVERALL) -> list[Series]:
        return [Series(model, metric, slicing) for model in models if metric in self._outline["models"][model]]

    def _choose(self, ledger: Ledger) -> _Shown:
        most = min(max(_MOST_SUMS // len(self.digest.run.tables["bias"]), _FEWEST_PERIODS), _MOST_PERIODS)
        chosen = self.digest.config.get("reference")
        windows = windows_of(ledger, chosen and Reference(**chosen), ledger.stop, 1, with_empty=True)
        last = ledger.last(most, -np.inf, ledger.stop)[-2 * most :]
        periods = sorted({period.label: period for period in (*windows.reference, *last)}.values(), key=ledger.start_of)
        columns = {period.label: column for column, period in enumerate(periods)}
        reference, recent = ([columns[period.label] for period in some] for some in (windows.reference, last))
        filling = {period.label for period, is_filling in zip(last, provisional(last), strict=True) if is_filling}
        return _Shown(periods, reference, recent, filling, not windows.has_reference)

    def charts(self) -> Iterator[Chart]:
        return (
            self._chart(metric, series)
            for metric in self.metrics[:MOST_CHARTS]
            if (series := self._series(self.plotted, metric))
        )

    def _chart(self, metric: str, lines: list[Series]) -> Chart:
        drawn = (self._shown(self._history.ledger(series)) for series in lines)
        ends = [shown.periods[shown.last[end]].label for shown in drawn for end in (0, -1)]
        ends.sort(key=lambda label: bounds(self.by, label).start)
        x = time_axis(self._outline["time"], self.by, ends[0], ends[-1])
        chart = Chart(metric_heading(metric), x, self.axis(metric), about=self.digest.meaning(metric))
        for series in lines:
            shown = self._shown(ledger := self._history.ledger(series))
            panel, starts = self._history.panel(series, shown.periods), list(map(ledger.start_of, shown.periods))
            values, colour = panel.values[0].tolist(), self.colours[series.model]
            places = [
                period.label + ", still filling" * (period.label in shown.provisional) for period in shown.periods
            ]
            points = [
                Point(starts[k], values[k], places[k], self.value_in_words(metric, values[k])) for k in shown.last
            ]
            chart.add(series.model, colour, points)
            if not shown.waiting:
                [usual] = _pooled(panel, shown.reference).tolist()
                span = f"Reference, {' to '.join(shown.periods[shown.reference[end]].label for end in (0, -1))}"
                line = [
                    Point(end.x, usual, span, self.value_in_words(metric, usual)) for end in (points[0], points[-1])
                ]
                chart.add(series.model, colour, line, Style.DASHED)
                if (start := max(starts[shown.reference[0]], points[0].x)) < starts[shown.reference[-1]]:
                    chart.shaded = start, starts[shown.reference[-1]]
        return chart

    def slices(self) -> Iterator[ModelOverTime]:
        digest, slicings = self.digest, [slicing for slicing in self._outline["slicings"] if slicing != OVERALL]
        worse = digest.table("changes", metric=self._metric, direction="worse")
        worse = worse.filter(pc.greater(pc.list_value_length(worse["slice_values"]), 0))
        if not slicings:
            return
        rows = _MOST_CELLS // (len(self.plotted) * len(slicings) * (_SINGLE + _POOLED))
        for series in self._series(self.plotted, self._metric):
            own = worse.filter(pc.equal(worse["model"], series.model))
            since = dict(zip(slice_keys(own).to_pylist(), own["since"].to_pylist(), strict=True))
            most = min(max(rows, _FEWEST_SLICES), _MOST_SLICES)
            grids = [self._grid(Series(series.model, series.metric, slicing), since, most) for slicing in slicings]
            is_judged = pc.count(
                digest.table("changes", metric=series.metric, model=series.model)["p_adjusted"]
            ).as_py()
            summary = "no slice clearly got worse" if is_judged else "changes cannot be judged yet"
            yield ModelOverTime(series.model, f"{count(len(own), 'slice')} got worse" if len(own) else summary, grids)

    def _grid(self, series: Series, since: dict[str, str], most: int) -> Grid:
        """`since` has the slices that got worse. They come first, then those that lately add the most loss."""
        shown = self._shown(self._history.ledger(series))
        panel, spans = self._history.panel(series, shown.periods), _spans(shown.last)
        names, title = (
            names_of(self._history, series.slicing, panel.labels),
            self._outline["slicings"][series.slicing]["title"],
        )
        usual = _pooled(panel, [] if shown.waiting else shown.reference)
        values = np.stack([_pooled(panel, span) for span in spans], axis=1)
        began = [since.get(key) for key in slice_keys(pa.table(dict(names.columns))).to_pylist()]
        lately, got_worse = shown.last[-_SINGLE:], np.array([label is not None for label in began], bool)
        volume = panel.rows[:, lately].sum(axis=1)
        added = np.nan_to_num(self._badness(_pooled(panel, lately)) - np.nan_to_num(self._badness(usual))) * volume
        ranked = np.lexsort((-volume, -added, ~got_worse))[:most].tolist()
        ranked.sort(key=lambda row: -1 if got_worse[row] else row)
        shades = self._shades(values[ranked], usual[ranked, np.newaxis])

        def line(row: int, own_shades: list[str]) -> Iterator[Cell]:
            flag = f"worse since {in_words(self.by, label, self._outline['to'])}" if (label := began[row]) else ""
            yield Cell(labels_in_words(names.row(row)), flag=flag)
            yield Cell(self._short(usual[row]), tone="strong")
            yield from (
                Cell(self._short(value), tone=shade) for value, shade in zip(values[row], own_shades, strict=True)
            )

        hidden_worse = max(got_worse.sum() - most, 0) or "none"
        hidden = f"{len(names) - most:,} of {len(names):,} slices by {title} ({hidden_worse} of them worse)"
        header = [
            *heads(title, "Reference"),
            *(self._heading([shown.periods[k].label for k in span]) for span in spans),
        ]
        rows = [list(line(*pair)) for pair in zip(ranked, shades, strict=True)]
        return Grid(header, rows, numeric=range(1, len(header)), left_out=hidden if len(names) > most else "")

    def _badness(self, values: Floats) -> Floats:
        about = self.digest.about(self._metric)
        return Best(about["best"]).badness(values, about["nominal"])

    def _shades(self, values: Floats, usual: Floats) -> list[list[str]]:
        change = np.nan_to_num((self._badness(values) - self._badness(usual)) / np.abs(self._badness(usual)))
        depths = np.searchsorted(_WORSE_BY, change, "right") - np.searchsorted(_BETTER_BY, -change, "right")
        return [
            [f"{'worse' if depth > 0 else 'better'}-{abs(depth)}" * bool(depth) for depth in row]
            for row in depths.tolist()
        ]

    def _short(self, value: float) -> str:
        return metric_value(value, self.digest.about(self._metric)["unit"], digits=3, trim=False)

    def _heading(self, labels: list[str]) -> Cell:
        """Days go without their year, which the charts have."""
        first, last = (label[5:] if self.by in ("day", "hour") else label for label in (labels[0], labels[-1]))
        return Cell(first, f"to {last}" if len(labels) > 1 else "")


def _spans(columns: list[int]) -> list[list[int]]:
    earlier, last = columns[:-_SINGLE], columns[-_SINGLE:]
    length = math.ceil(len(earlier) / _POOLED) or 1
    pooled = [earlier[max(stop - length, 0) : stop] for stop in range(len(earlier), 0, -length)]
    return [*reversed(pooled), *([column] for column in last)]


def _pooled(panel: Panel, columns: list[int]) -> Floats:
    return panel.pooled(np.isin(np.arange(panel.rows.shape[1]), columns))
