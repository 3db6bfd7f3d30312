"""Makes quantiles from the logarithmic grid exact, by further passes that narrow down on each in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from offby.aggregates.keys import Slicing
from offby.aggregates.plan import SlicingPlan
from offby.compiled.brackets import GREATEST, LEAST, WEIGHT, count_in_bins, empty_bins
from offby.compiled.histograms import BUCKET_WIDTH, TIE
from offby.engine.cells import SliceIndex
from offby.engine.grouping import labels_of
from offby.metrics.expression import Floats, Ints, Node, Truths
from offby.reading.batch import Batch
from offby.reading.values import Vocabulary

_BINS_IN_ALL, _FEWEST_BINS, _MOST_BINS = 1 << 21, 8, 1 << 16


@dataclass(frozen=True)
class Search:
    """For one quantile, in those slices of a slicing where it is still open."""

    term: Node
    level: float
    slicing: Slicing
    labels: tuple[pa.Array, ...]  # of all its slices
    values: Floats  # per slice; the search writes here
    slices: Ints
    ends: Floats  # per open slice, the lowest and highest value to look between

    @classmethod
    def near(
        cls, term: Node, level: float, slicing: Slicing, labels: tuple[pa.Array, ...], values: Floats, wanted: Truths
    ) -> "Search":
        slices = np.flatnonzero(wanted & np.isfinite(values))
        ends = values[slices, np.newaxis] + np.abs(values[slices, np.newaxis]) * [-BUCKET_WIDTH, BUCKET_WIDTH]
        return cls(term, level, slicing, labels, values, slices, ends)

    def narrowed(self, bins: Floats) -> "Search":
        """Where the weight passed meets the level exactly, the quantile lies between that value and the next."""
        passed, rows = np.cumsum(bins[..., WEIGHT], axis=1), np.arange(len(bins))
        first = np.argmax((passed >= (self.level - TIE) * passed[:, -1:]) & (passed > 0), axis=1)
        last = np.argmax(passed > min(self.level + TIE, 1 - TIE) * passed[:, -1:], axis=1)
        low, high = bins[rows, first, GREATEST], bins[rows, last, LEAST]
        found = (first != last) | (low == high)
        self.values[self.slices[found]] = np.where(low == high, low, high - (high - low) / 2)[found]
        return replace(self, slices=self.slices[~found], ends=np.column_stack([high, low])[~found])


class _Positions:
    """Finds each row's position among the slices of a slicing."""

    def __init__(self, slicing: Slicing, labels: Sequence[pa.Array], most: int) -> None:
        self._index = SliceIndex(slicing, SlicingPlan(most_slices=most))
        self._vocabularies = {key: Vocabulary() for key in slicing}
        distinct = [column.dictionary_encode(null_encoding="encode") for column in labels]
        numbered = zip(self._vocabularies.values(), distinct, strict=True)
        self._index.slots([known.numbers(column.dictionary)[column.indices] for known, column in numbered], most)

    def of(self, batch: Batch) -> Ints:
        encoded = ((known, labels_of(key, batch)) for key, known in self._vocabularies.items())
        return self._index.slots([known.numbers(labels)[codes] for known, (codes, labels) in encoded], len(batch))


class Narrowing:
    """One pass of all the searches."""

    def __init__(self, searches: Sequence[Search], weight: Node) -> None:
        each = int(np.clip(_BINS_IN_ALL // sum(len(search.slices) for search in searches), _FEWEST_BINS, _MOST_BINS))
        self.bins, self._searches, self._weight = [empty_bins(len(s.slices), each) for s in searches], searches, weight
        by_slicing = {search.slicing: search for search in searches}
        self._positions = {keys: _Positions(keys, s.labels, len(s.values)) for keys, s in by_slicing.items()}
        self._brackets = [np.full(len(search.values), len(search.slices), np.int32) for search in searches]
        for search, brackets in zip(searches, self._brackets, strict=True):
            brackets[search.slices] = np.arange(len(search.slices))

    def add(self, batch: Batch) -> None:
        known: dict[Node, Floats] = {}

        def by_row(term: Node) -> Floats:
            return np.ascontiguousarray(np.broadcast_to(term.evaluate(batch.numbers, known), len(batch)))

        weights, positions = by_row(self._weight), {keys: of.of(batch) for keys, of in self._positions.items()}
        for search, bins, brackets in zip(self._searches, self.bins, self._brackets, strict=True):
            count_in_bins(bins, search.ends, brackets.take(positions[search.slicing]), by_row(search.term), weights)

    def merge(self, other: "Narrowing") -> None:
        for mine, theirs in zip(self.bins, other.bins, strict=True):
            for part, combine in ((WEIGHT, np.add), (LEAST, np.minimum), (GREATEST, np.maximum)):
                combine(mine[..., part], theirs[..., part], out=mine[..., part])


Again = Callable[[Sequence[str], Callable[[], Narrowing]], Narrowing]  # a pass that reads these columns


def settle(searches: Sequence[Search], weight: Node, again: Again) -> None:
    """Each pass leaves at most an eighth of a bracket, and never all of its values."""
    while searches := [search for search in searches if len(search.slices)]:
        fitting = np.searchsorted(np.cumsum([len(search.slices) for search in searches]), _BINS_IN_ALL // _FEWEST_BINS)
        now, later = searches[: max(int(fitting), 1)], searches[max(int(fitting), 1) :]
        found = again(list(_columns(now, weight)), partial(Narrowing, now, weight))
        searches = [*(search.narrowed(bins) for search, bins in zip(now, found.bins, strict=True)), *later]


def _columns(searches: Sequence[Search], weight: Node) -> Iterator[str]:
    yield from weight.columns()
    for search in searches:
        yield from (*search.term.columns(), *(name for key in search.slicing for name in key.columns))
