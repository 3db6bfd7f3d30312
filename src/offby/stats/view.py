"""Some slicings of the aggregates, one after the other, so that one array has an entry for every slice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Slicing
from offby.aggregates.plan import COUNTED, weighted_parts
from offby.aggregates.sums import ROWS, Aggregates, BlockSums
from offby.metrics.expression import ONE, Floats, Ints, Node

OVERALL = 0  # the position of all rows, in a view that starts with ALL_ROWS


@dataclass(frozen=True)
class Cells:
    """The runs of periods or clusters that have weight in a slice, in the order of slices and then of runs."""

    slices: Ints  # per cell
    run_length: Floats  # per slice, how many periods or clusters each of its runs stands for
    total: Callable[[Node], Floats]  # Σ weight × term, per cell


class SliceView:
    def __init__(self, aggregates: Aggregates, slicings: Sequence[Slicing] = (ALL_ROWS,)) -> None:
        self.aggregates, self.slicings, self.blocks = aggregates, list(slicings), aggregates.blocks
        self.parts = [aggregates.slicings[slicing] for slicing in slicings]
        self._weight, self._starts = aggregates.weight, np.cumsum([0, *map(len, self.parts)])
        self._sums = lru_cache(maxsize=None)(lambda name: _joined(part.totals[name] for part in self.parts))

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def spans(self) -> list[slice]:
        """Where the slices of each slicing lie."""
        return list(map(slice, self._starts[:-1].tolist(), self._starts[1:].tolist()))

    def position(self, slicing: Slicing, label: str) -> int:
        """Of the slice with this label, in a slicing by one key."""
        number = self.slicings.index(slicing)
        return int(self._starts[number]) + self.parts[number].labels[0].index(label).as_py()

    def slicing_at(self, position: int) -> int:
        """The number of the slicing that a slice belongs to."""
        return int(np.searchsorted(self._starts, position, "right")) - 1

    @cached_property
    def n(self) -> Ints:
        """The rows of each slice, whatever their weight."""
        return self._sums(ROWS).astype(np.int64)

    def total(self, term: Node, power: int = 1) -> Floats:
        """Σ weightᵖᵒʷᵉʳ × term in each slice."""
        return self._combined(term, power, self._sums)

    def overall(self, term: Node, power: int = 1) -> float:
        """The same over all rows, also for a term that was not summed per slice."""
        return self._combined(term, power, self.aggregates.slicings[ALL_ROWS].totals.__getitem__)[0]

    def maximum(self, term: Node) -> Floats:
        return _joined(part.maxima[term.name] for part in self.parts)

    def quantile(self, term: Node, level: float) -> Floats:
        return _joined(part.quantiles[term.name][level] for part in self.parts)

    def actual_variance(self) -> Floats:
        return _joined(part.actuals.variance for part in self.parts if part.actuals)

    def by_run(self, term: Node, slicing_number: int) -> Floats:
        """Σ weight × term in one slicing, with a row per slice and a column per run."""
        cells = self._block_sums[slicing_number]
        matrix = np.zeros((len(self.parts[slicing_number]), len(cells.run_starts)))
        matrix[cells.slices, cells.runs] = self._combined(term, 1, cells.totals.__getitem__)
        return matrix

    @cached_property
    def cells(self) -> Cells:
        assert self.blocks
        parts = self._block_sums
        weighed = _joined(self._combined(ONE, COUNTED, part.totals.__getitem__) for part in parts) > 0
        chosen = slice(None) if weighed.all() else np.flatnonzero(weighed)
        sums = lru_cache(maxsize=None)(lambda name: _joined(part.totals[name] for part in parts)[chosen])
        lengths = [np.diff(part.run_starts, append=self.blocks.count).max() for part in parts]
        return Cells(
            np.concatenate([start + part.slices for start, part in zip(self._starts, parts, strict=False)])[chosen],
            np.repeat(np.array(lengths, np.float64), np.diff(self._starts)),
            lambda term: self._combined(term, 1, sums),
        )

    @property
    def _block_sums(self) -> list[BlockSums]:
        found = [part.by_block for part in self.parts if part.by_block]
        assert len(found) == len(self.parts), "a slicing was not summed by period or cluster"
        return found

    def _combined(self, term: Node, power: int, sums: Callable[[str], Floats]) -> Floats:
        parts = weighted_parts(term, self._weight, power)
        if len(parts) == 1 and parts[0][0] == 1:
            return sums(parts[0][1].name)
        return sum((factor * sums(part.name) for factor, part in parts), np.zeros(len(sums(ROWS))))


def _joined(arrays: Iterable[Floats]) -> Floats:
    listed = list(arrays)
    return listed[0] if len(listed) == 1 else np.concatenate(listed)
