"""Every slicing: as data for the page's explorer, and as tables for paper and for a page without scripts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offby.metrics.expression import Floats, Ints
from offby.report.grids import Cell, Grid, heads, model_heads
from offby.report.sections.base import Section
from offby.report.slice_order import Flag, SliceOrder, Slicing
from offby.stats.bias import BY_THE_ACTUAL
from offby.words import number, percent, printable

_MOST_NUMBERS = 36_000  # in the explorer, at about 9 bytes each
_FEWEST_EXPLORED, _MOST_PRINTED = 10, 24  # slices of a slicing
_PRINTED_CELLS = 900
_LONGEST_LABEL = 300
_BY_THE_ACTUAL = (
    "Even a perfect model predicts too much where the actual came out low, and too little where it came out high. "
    "That is regression to the mean, so no bias is claimed here. Slice by the prediction to judge that."
)


@dataclass(frozen=True)
class PrintedSlicing:
    title: str
    caution: str
    grid: Grid


class Slices(Section):
    @cached_property
    def order(self) -> SliceOrder:
        return SliceOrder(self.digest)

    @cached_property
    def _with_intervals(self) -> list[str]:
        """All metrics if there is room. Else more slices are worth more than the intervals of any but the first."""
        order = self.order
        numbers = 3 * len(order.metrics) * len(self.digest.models) * len(order.names)
        return order.metrics if numbers <= _MOST_NUMBERS else order.metrics[:1]

    @cached_property
    def _most_explored(self) -> int:
        numbers = (len(self.order.metrics) + 2 * len(self._with_intervals)) * len(self.digest.models) + 6
        return self.order.room(_MOST_NUMBERS // numbers, _FEWEST_EXPLORED)

    @property
    def left_out(self) -> list[str]:
        return list(filter(None, (slicing.left_out(self._most_explored) for slicing in self.order.slicings)))

    def explorer(self) -> dict[str, Any]:
        """Every number is already text, so that the script formats none."""
        digest = self.digest
        return {
            "metrics": [
                {"title": printable(digest.title(name)), "meaning": printable(digest.meaning(name))}
                for name in self.order.metrics
            ],
            "slicings": [self._explored(slicing) for slicing in self.order.slicings],
        }

    def _explored(self, slicing: Slicing) -> dict[str, Any]:
        """All rows come first."""
        order, positions = self.order, np.insert(slicing.shown(self._most_explored), 0, 0)
        volumes = order.volumes(positions)
        return {
            "title": printable(slicing.title),
            "leftOut": printable(slicing.left_out(self._most_explored)),
            "caution": self._caution(slicing),
            "labels": ["All rows", *(printable(label, _LONGEST_LABEL) for label in order.labels(positions[1:]))],
            "positions": positions.tolist(),
            "volumes": [{"title": title, "texts": _totals(values)} for title, values in volumes.items()],
            "shares": list(map(percent, volumes["Rows"] / volumes["Rows"][0])),
            "flags": [
                [Flag(flag).in_words() if flag else "" for flag in own] for own in order.flags[:, positions].tolist()
            ],
            "metrics": [
                {"texts": self._texts(name, positions), "details": self._details(name, positions)}
                | {"best": self._best(name, positions)}
                for name in order.metrics
            ],
        }

    def _texts(self, metric: str, positions: Ints) -> list[list[str]]:
        by_model = self.order.values(metric, positions).tolist()
        return [[self.digest.shown(metric, value) for value in own] for own in by_model]

    def _details(self, metric: str, positions: Ints) -> list[list[str]] | None:
        digest, has_intervals = self.digest, metric in self._with_intervals
        if not (has_intervals or digest.has_lean(metric)):
            return None
        columns = ("value", "ci_low", "ci_high")
        values = np.stack([self.order.values(metric, positions, column) for column in columns], axis=-1)
        is_unshown = np.isnan(values) | ~np.array([True, has_intervals, has_intervals])
        cells = np.ma.masked_array(values, is_unshown).tolist()
        return [[digest.small_print(metric, dict(zip(columns, cell, strict=True))) for cell in own] for own in cells]

    def _best(self, metric: str, positions: Ints) -> list[int]:
        """The model that alone has the best value in each slice, or −1."""
        badness = np.nan_to_num(self.order.badness(metric, positions), nan=np.inf)
        is_alone = (badness == badness.min(axis=0)).sum(axis=0) == 1
        return np.where(is_alone & (len(badness) > 1), badness.argmin(axis=0), -1).tolist()

    def printed(self) -> Iterator[PrintedSlicing]:
        most = min(self.order.room(_PRINTED_CELLS // len(self.plotted), _FEWEST_EXPLORED), _MOST_PRINTED)
        for slicing in self.order.slicings:
            yield PrintedSlicing(slicing.title, self._caution(slicing), self._grid(slicing, most))

    def _grid(self, slicing: Slicing, most: int) -> Grid:
        """The first metric, with the bias in small print."""
        digest, order, positions = self.digest, self.order, slicing.shown(most)
        metric, sizes = order.metrics[0], order.volumes(np.insert(positions, 0, 0))["Rows"]
        texts, best = self._texts(metric, positions), self._best(metric, positions)
        biases = order.values("bias", positions)

        def line(place: int, label: str) -> Iterator[Cell]:
            yield Cell(label)
            yield Cell(f"{sizes[place + 1]:,}", percent(sizes[place + 1] / sizes[0]))
            for model in map(digest.chosen_first.index, self.plotted):
                bias = biases[model, place]
                lean = f"{number(abs(bias), 3)} {digest.lean('bias', bias)}" if abs(bias) > 0 else ""
                flag = Flag(int(order.flags[model, positions[place]])).in_words()
                yield Cell(texts[model][place], lean, tone="strong" * (best[place] == model), flag=flag)

        header = [*heads(slicing.title, "Rows"), *model_heads(self.plotted)]
        rows = [list(line(place, label)) for place, label in enumerate(order.labels(positions))]
        return Grid(header, rows, numeric=range(1, len(header)), left_out=slicing.left_out(most))

    def _caution(self, slicing: Slicing) -> str:
        return _BY_THE_ACTUAL if self.order.names["note"][slicing.ranked[0]].as_py() == BY_THE_ACTUAL else ""


def _totals(values: Floats) -> list[str]:
    return list(map(number, values.tolist()))
