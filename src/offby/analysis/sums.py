"""The engine's summary laid flat: one entry per slice, slices in their natural order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from offby.compiled import kernel, vectors
from offby.engine.job import Summary
from offby.engine.keys import GroupKey
from offby.engine.program import weighted_parts
from offby.engine.tables import Table
from offby.metrics.expression import ONE, Floats, Ints, Node


class Measured:
    """One pass's summary, with the work that all views of it share done once."""

    def __init__(self, summary: Summary) -> None:
        summary.tables.flush()
        self.summary, self.job = summary, summary.job
        self._ranks = {key: key.ranks(each.labels) for key, each in summary.tables.vocabularies.items()}
        self._quantiles: dict[tuple[Node, float], dict[int, Floats]] = {}

    def order(self, table: Table) -> Ints:
        """The table's slots in the natural order of their labels."""
        ranks = [self._ranks[key][codes] for key, codes in zip(table.grouping.keys, table.codes(), strict=True)]
        return np.lexsort(ranks[::-1]) if ranks else np.zeros(1, np.int64)

    def quantiles(self, node: Node, level: float) -> dict[int, Floats]:
        """Per grouping, the quantile of each slot. All the levels of a term are read off one sorting of it."""
        if (node, level) not in self._quantiles:
            wanted, found = self.job.wanted.quantiles, dict[tuple[Node, float], dict[int, Floats]]()
            distributions = self.summary.quantiles.entries(list(wanted).index(node))
            for (finest, served), entries in zip(self.job.finest.items(), distributions, strict=True):
                for at in served:
                    table = self.summary.tables.tables[at]
                    regrouped = replace(
                        entries, groups=table.slots_of(self.summary.tables.tables[finest])[entries.groups]
                    )
                    for each in wanted[node]:
                        found.setdefault((node, each), {})[at] = regrouped.quantiles(each, len(table))
            self._quantiles |= found
        return self._quantiles[node, level]

    def view(self, groupings: Sequence[int]) -> "SliceSums":
        return SliceSums(self, list(groupings))

    @cached_property
    def overall(self) -> "SliceSums":
        """All rows as one slice, which also has the terms that were not summed per slice."""
        return SliceSums(self, [0], unsliced=True)


@dataclass(frozen=True)
class Cells:
    """The sums of each block that has rows in a slice, in the order of slices and then of blocks."""

    slices: Ints
    lanes: Floats
    span: Floats  # per slice, how many of the original blocks each of its cells stands for


class SliceSums:
    """The slices of some groupings, one after the other."""

    def __init__(self, measured: Measured, groupings: list[int], unsliced: bool = False) -> None:
        self._measured, self._program, self._weight = measured, measured.job.program, measured.job.wanted.weight
        self.groupings, self.blocks = groupings, measured.job.blocks
        self.tables = [measured.summary.tables.tables[at] for at in groupings]
        self.orders = [measured.order(table) for table in self.tables]
        self.starts = np.cumsum([0, *map(len, self.orders)])
        pooled = np.zeros((len(self), self._program.width))
        for at, table in enumerate(self.tables):
            slots, _, cells = table.filled()
            kernel.absorb(pooled, self.places(at)[slots], cells, self._program.layout)
        self._lanes = np.ascontiguousarray(pooled.T)
        self._tail, self._lane_of = self._lanes[self._program.lane_count :], self._program.lanes
        if unsliced:
            self._lane_of = self._lane_of | {n: at for at, n in enumerate(self._program.overall, len(self._lanes))}
            self._lanes = np.vstack([self._lanes, measured.summary.overall[:, np.newaxis]])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def span(self, at: int) -> slice:
        """Where the slices of one grouping lie."""
        return slice(int(self.starts[at]), int(self.starts[at + 1]))

    def places(self, at: int) -> Ints:
        """The place here of each slot of one grouping."""
        places = np.empty(len(self.orders[at]), np.int64)
        places[self.orders[at]] = np.arange(self.starts[at], self.starts[at + 1])
        return places

    def labels(self, at: int) -> dict[GroupKey, pa.Array]:
        """Per key of one grouping, the label of each slice."""
        table, vocabularies = self.tables[at], self._measured.summary.tables.vocabularies
        pairs = zip(table.grouping.keys, table.codes(), strict=True)
        return {key: vocabularies[key].labels.take(codes[self.orders[at]]) for key, codes in pairs}

    @cached_property
    def n(self) -> Ints:
        return self._lanes[0].astype(np.int64)

    @property
    def exact_quantiles(self) -> bool:
        return self._measured.summary.quantiles.exact

    def total(self, node: Node, power: int | None = 1, lanes: Floats | None = None) -> Floats:
        """Σ weightᵖᵒʷᵉʳ × node, per slice or else per column of `lanes`."""
        lanes = self._lanes if lanes is None else lanes
        parts = weighted_parts(node, self._weight, power)
        if len(parts) == 1 and parts[0][0] == 1:
            return lanes[self._lane_of[parts[0][1]]]
        return sum((share * lanes[self._lane_of[part]] for share, part in parts), np.zeros(lanes.shape[1]))

    def overall(self, node: Node, power: int | None = 1) -> float:
        """The same over all rows, also for a term that was not summed per slice."""
        return self._measured.overall.total(node, power)[0]

    def maximum(self, node: Node) -> Floats:
        return self._tail[vectors.MAXIMA + self._program.tail[2:].index(node)]

    def quantile(self, node: Node, level: float) -> Floats:
        values = self._measured.quantiles(node, level)
        return np.concatenate([values[at][order] for at, order in zip(self.groupings, self.orders, strict=True)])

    def actual_variance(self) -> Floats:
        weight = self._tail[vectors.WEIGHT]
        variance = self._tail[vectors.SECOND_MOMENT] / weight - (self._tail[vectors.FIRST_MOMENT] / weight) ** 2
        return np.maximum(variance, 0)

    def by_block(self, node: Node, at: int) -> Floats:
        """One grouping's totals with a row per slice and a column per block."""
        table = self.tables[at]
        return self.total(node, lanes=table.filled()[2].T).reshape(len(table), table.blocks)[self.orders[at]]

    @cached_property
    def cells(self) -> Cells:
        slices, lanes, spans = [], [], []
        for at, table in enumerate(self.tables):
            cells = table.filled()[2][:, : self._program.lane_count]
            rows = (self.orders[at][:, np.newaxis] * table.blocks + np.arange(table.blocks)).ravel()
            used = np.flatnonzero(self.total(ONE, 0, cells.T)[rows])
            slices.append(self.starts[at] + used // table.blocks)
            lanes.append(cells[rows[used]].T)
            spans.append(np.full(len(table), 2.0**table.shift))
        return Cells(np.concatenate(slices), np.ascontiguousarray(np.hstack(lanes)), np.concatenate(spans))
