"""The history's slices over time, as tables that are shaded against each slice's reference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.definition import Best
from offby.metrics.expression import Floats, Truths
from offby.monitoring.panel import OVERALL, Panel, Series
from offby.monitoring.tables import names_of
from offby.periods import in_words
from offby.report.grids import Cell, Grid, heads
from offby.report.sections.periods import Periods, Shown, pooled
from offby.report.slice_order import labels_in_words, slice_keys
from offby.words import count, metric_value

_SINGLE, _POOLED = 7, 5  # columns: of the last periods, and of longer spans before them
_MOST_CELLS, _FEWEST_SLICES, _MOST_SLICES = 4000, 5, 30
_WORSE_BY, _BETTER_BY = (0.1, 0.25, 0.5), (0.1, 0.25)  # for each darker shade, as a share of the reference


@dataclass(frozen=True)
class ModelOverTime:
    model: str
    summary: str
    grids: list[Grid]


class SlicesOverTime:
    def __init__(self, periods: Periods) -> None:
        self._periods, self._metric = periods, periods.digest.followed or ""
        self._about = periods.digest.about(self._metric)
        self._slicings = [slicing for slicing in periods.outline["slicings"] if slicing != OVERALL]
        tables = len(periods.plotted) * len(self._slicings) or 1
        self._most = min(max(_MOST_CELLS // (tables * (_SINGLE + _POOLED)), _FEWEST_SLICES), _MOST_SLICES)

    def by_model(self) -> Iterator[ModelOverTime]:
        for series in self._periods.series(self._metric) if self._slicings else ():
            changes = self._periods.digest.table("changes", metric=series.metric, model=series.model)
            in_a_slice = pc.greater(pc.list_value_length(changes["slice_values"]), 0)
            worse = changes.filter(pc.and_(in_a_slice, pc.equal(changes["direction"], "worse")))
            since = dict(zip(slice_keys(worse).to_pylist(), worse["since"].to_pylist(), strict=True))
            summary = f"{count(len(worse), 'slice')} got worse" if len(worse) else "no slice clearly got worse"
            if changes["p_adjusted"].null_count == len(changes):
                summary = "changes cannot be judged yet"
            grids = [self._grid(replace(series, slicing=slicing), since) for slicing in self._slicings]
            yield ModelOverTime(series.model, summary, grids)

    def _grid(self, series: Series, since: Mapping[str, str]) -> Grid:
        """`since` has the slices that got worse, by their keys."""
        periods, shown = self._periods, self._periods.shown(series)
        panel, spans = periods.history.panel(series, shown.periods), _spans(shown.last)
        names = names_of(periods.history, series.slicing, panel.labels)
        usual, values = pooled(panel, shown.reference), np.stack([pooled(panel, span) for span in spans], axis=1)
        began = [since.get(key) for key in slice_keys(pa.table(dict(names.columns))).to_pylist()]
        got_worse = np.array([label is not None for label in began], bool)

        def line(row: int) -> list[Cell]:
            label = began[row]
            flag = f"worse since {in_words(periods.by, label, periods.outline['to'])}" if label else ""
            shades = self._shades(values[row], usual[row])
            return [
                Cell(labels_in_words(names.row(row)), flag=flag),
                Cell(self._short(usual[row]), tone="strong"),
                *(Cell(self._short(value), tone=shade) for value, shade in zip(values[row], shades, strict=True)),
            ]

        [title], hidden = names.titles, len(names) - self._most
        hidden_worse = max(got_worse.sum() - self._most, 0) or "none"
        left_out = f"{hidden:,} of {len(names):,} slices by {title} ({hidden_worse} of them worse)" * (hidden > 0)
        header = [*heads(title, "Reference"), *(self._heading(shown.labels(span)) for span in spans)]
        rows = list(map(line, self._chosen(panel, shown, got_worse)))
        return Grid(header, rows, numeric=range(1, len(header)), left_out=left_out)

    def _chosen(self, panel: Panel, shown: Shown, got_worse: Truths) -> list[int]:
        """Those that got worse come first. Of the others it keeps those that lately add the most loss."""
        lately = shown.last[-_SINGLE:]
        volume = panel.rows[:, lately].sum(axis=1)
        now, before = (self._badness(pooled(panel, columns)) for columns in (lately, shown.reference))
        added = np.nan_to_num(now - np.nan_to_num(before)) * volume
        kept = np.lexsort((-volume, -added, ~got_worse))[: self._most].tolist()
        return sorted(kept, key=lambda row: -1 if got_worse[row] else row)

    def _badness(self, values: Floats) -> Floats:
        return Best(self._about["best"]).badness(values, self._about["nominal"])

    def _shades(self, values: Floats, usual: Floats) -> list[str]:
        change = np.nan_to_num((self._badness(values) - self._badness(usual)) / np.abs(self._badness(usual)))
        depths = np.searchsorted(_WORSE_BY, change, "right") - np.searchsorted(_BETTER_BY, -change, "right")
        return [f"{'worse' if depth > 0 else 'better'}-{abs(depth)}" if depth else "" for depth in depths.tolist()]

    def _short(self, value: float) -> str:
        return metric_value(value, self._about["unit"], digits=3, trim=False)

    def _heading(self, labels: list[str]) -> Cell:
        """Days go without their year, which the charts have."""
        start = len("2000-") if self._periods.by in ("day", "hour") else 0
        return Cell(labels[0][start:], f"to {labels[-1][start:]}" if len(labels) > 1 else "")


def _spans(columns: list[int]) -> list[list[int]]:
    earlier, last = columns[:-_SINGLE], columns[-_SINGLE:]
    length = math.ceil(len(earlier) / _POOLED) or 1
    longer = [earlier[max(stop - length, 0) : stop] for stop in range(len(earlier), 0, -length)]
    return [*reversed(longer), *([column] for column in last)]
