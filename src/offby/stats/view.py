"""Some slicings of the aggregates, one after the other, so that one array has an entry for every slice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Blocks, Slicing
from offby.aggregates.plan import COUNTED, HistogramOf, weighted_parts
from offby.aggregates.samples import Histogram
from offby.aggregates.sums import ROWS, WITHOUT_OUTCOME, Aggregates
from offby.metrics.expression import ONE, Floats, Ints, Node, Truths

OVERALL = 0  # the position of all rows, in a view that starts with ALL_ROWS


Histograms = Callable[[HistogramOf], Histogram]


def _no_histogram(wanted: HistogramOf) -> Histogram:
    raise KeyError(wanted)


@dataclass(frozen=True)
class Cells:
    """The runs of periods or clusters that have weight in a slice, in the order of slices and then of runs."""

    slices: Ints  # per cell
    runs: Ints  # per cell; each slicing's runs have numbers of their own
    run_slicings: Ints  # per run
    run_length: Floats  # per slice, how many periods or clusters each of its runs stands for
    total: Callable[[Node], Floats]  # Σ weight × term, per cell


class SliceView:
    def __init__(
        self, aggregates: Aggregates, slicings: Sequence[Slicing] = (ALL_ROWS,), histogram: Histograms = _no_histogram
    ) -> None:
        self.histogram = histogram  # of the same pass, over all rows
        self.aggregates, self.slicings = aggregates, list(slicings)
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

    @cached_property
    def slicing_numbers(self) -> Ints:
        """The slicing that each slice belongs to."""
        return np.repeat(np.arange(len(self.parts)), np.diff(self._starts))

    def per_slicing(self, values: Floats | Truths) -> Floats:
        """For each slice, the sum of these values over its slicing."""
        return np.repeat(np.add.reduceat(values, self._starts[:-1], dtype=np.float64), np.diff(self._starts))

    def cut_by(self, column: str) -> Truths:
        """The slices whose slicing cuts this column."""
        return np.array([any(key.column == column for key in keys) for keys in self.slicings])[self.slicing_numbers]

    @cached_property
    def n(self) -> Ints:
        """The rows of each slice, whatever their weight."""
        return self._sums(ROWS).astype(np.int64)

    @cached_property
    def without_outcome(self) -> Floats:
        """The rows of each slice that are not among its `n`, since they have no outcome."""
        return _joined(part.totals.get(WITHOUT_OUTCOME, np.zeros(len(part))) for part in self.parts)

    def outcome_rate(self) -> Floats:
        return self.n / (self.n + self.without_outcome)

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

    def gini(self, prediction: Node, actual: Node) -> Floats:
        return np.where(np.arange(len(self)) == OVERALL, self.histogram(HistogramOf(prediction, actual)).gini(), np.nan)

    def cells(self, blocks: Blocks) -> Cells:
        """A slicing that was not summed by these blocks has none."""
        parts = {
            number: part.by_block[blocks.key] for number, part in enumerate(self.parts) if blocks.key in part.by_block
        }
        weighed = _joined(self._combined(ONE, COUNTED, part.totals.__getitem__) for part in parts.values()) > 0
        chosen = slice(None) if weighed.all() else np.flatnonzero(weighed)
        sums = lru_cache(maxsize=None)(lambda name: _joined(part.totals[name] for part in parts.values())[chosen])
        run_counts, run_lengths = np.zeros(len(self.parts), np.int64), np.ones(len(self.parts))
        for number, part in parts.items():
            run_counts[number] = len(part.run_starts)
            run_lengths[number] = np.diff(part.run_starts, append=blocks.count).max()
        first_runs = np.cumsum(run_counts) - run_counts
        return Cells(
            slices=np.concatenate([self._starts[number] + part.slices for number, part in parts.items()])[chosen],
            runs=np.concatenate([first_runs[number] + part.runs for number, part in parts.items()])[chosen],
            run_slicings=np.repeat(np.arange(len(self.parts)), run_counts),
            run_length=run_lengths[self.slicing_numbers],
            total=lambda term: self._combined(term, 1, sums),
        )

    def _combined(self, term: Node, power: int, sums: Callable[[str], Floats]) -> Floats:
        parts = weighted_parts(term, self._weight, power)
        if len(parts) == 1 and parts[0][0] == 1:
            return sums(parts[0][1].name)
        return sum((factor * sums(part.name) for factor, part in parts), np.zeros(len(sums(ROWS))))


def _joined(arrays: Iterable[Floats]) -> Floats:
    listed = list(arrays)
    return listed[0] if len(listed) == 1 else np.concatenate(listed)
