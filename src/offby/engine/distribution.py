"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every row is kept. Above, values are counted on a fixed logarithmic grid.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from offby.aggregates.samples import Histogram
from offby.compiled.histograms import Buckets, CarryingHistogram, LogHistogram
from offby.metrics.expression import ONE, Floats, Ints, Node
from offby.parallel import SharedCache

EXACT_ROWS = 1_000_000

_TERMS_AT_HAND = 8  # each is sorted when it is asked for, and may have a million entries
_BUCKET_BYTES = 28  # once they are put in order

ByRow = Callable[[Node], Floats]  # a term's values in one batch
Carried = Mapping[Node, Sequence[Node]]  # per term, the others that are summed along with it


def is_exact(total_rows: int) -> bool:
    return total_rows <= EXACT_ROWS


class Distributions(Protocol):
    """Of several terms of the same rows, for every group of several groupings."""

    @property
    def nbytes(self) -> int:
        """Of what grows with the groups."""

    @property
    def sorting_bytes(self) -> int:
        """What the histograms of one term take on top of that."""

    def add(self, by_row: ByRow, groups: Sequence[Ints]) -> None: ...

    def merge(self, other: Self, groups_here: Sequence[Ints]) -> None:
        """`groups_here` has, per grouping, the number here of each of the other's groups."""

    def histogram(self, term: Node, carried: Node = ONE, grouping: int = 0) -> Histogram: ...

    def forget(self) -> None:
        """Free what was put in order for `histogram`."""


def distributions(carried: Carried, weight: Node, exact: bool, groupings: int = 1) -> Distributions:
    return _Kept(carried, weight) if exact else _Counted(carried, weight, groupings)


@dataclass(frozen=True)
class _Rows:
    columns: Mapping[str, Floats]
    groups: Sequence[Ints]  # per grouping


@dataclass(frozen=True)
class _Sorted:
    """The rows that have a value and a weight."""

    rows: Ints
    values: Floats
    weights: Floats
    groups: dict[int, Ints] = field(default_factory=dict)  # these two are filled as they are asked for
    histograms: dict[tuple[Node, int], Histogram] = field(default_factory=dict)


class _Kept:
    """It keeps the columns alone, which are a fifth of the terms, and evaluates a term when that is asked for."""

    nbytes = sorting_bytes = 0  # these follow the rows, and are set aside beforehand

    def __init__(self, carried: Carried, weight: Node) -> None:
        terms = [weight, *carried, *(other for others in carried.values() for other in others)]
        self._columns = list(dict.fromkeys(name for term in terms for name in term.columns()))
        self._weight, self._batches, self._sorted = weight, list[_Rows](), SharedCache[Node, _Sorted](_TERMS_AT_HAND)

    def add(self, by_row: ByRow, groups: Sequence[Ints]) -> None:
        self._batches.append(_Rows({name: by_row(Node(name)) for name in self._columns}, groups))

    def merge(self, other: "_Kept", groups_here: Sequence[Ints]) -> None:
        for rows in other._batches:
            renumbered = [here[groups] for here, groups in zip(groups_here, rows.groups, strict=True)]
            self._batches.append(replace(rows, groups=renumbered))

    def histogram(self, term: Node, carried: Node = ONE, grouping: int = 0) -> Histogram:
        found = self._sorted.get(term, self._sort)
        if grouping not in found.groups:
            groups = np.concatenate([rows.groups[grouping] for rows in self._batches], dtype=np.int32)
            found.groups[grouping] = groups.take(found.rows)
        if (carried, grouping) not in found.histograms:
            sums = found.weights if carried == ONE else self._evaluated(carried).take(found.rows)
            sums = sums if ONE in (carried, self._weight) else sums * found.weights
            histogram = Histogram(found.values, found.weights, sums, found.groups[grouping], exact=True)
            found.histograms[carried, grouping] = histogram
        return found.histograms[carried, grouping]

    def forget(self) -> None:
        self._sorted.clear()

    @cached_property
    def _weights(self) -> Floats:
        return self._evaluated(self._weight)

    def _evaluated(self, term: Node) -> Floats:
        return np.concatenate(
            [np.broadcast_to(term.evaluate(rows.columns.__getitem__), len(rows.groups[0])) for rows in self._batches]
        )

    def _sort(self, term: Node) -> _Sorted:
        values = self._evaluated(term)
        counts, rows = (self._weights > 0) & ~np.isnan(values), np.argsort(values)
        rows = rows if counts.all() else rows[counts[rows]]
        weights = self._weights[: len(rows)] if self._weight == ONE else self._weights.take(rows)
        return _Sorted(rows, values.take(rows), weights)


class _Counted:
    def __init__(self, carried: Carried, weight: Node, groupings: int) -> None:
        self._carried, self._weight, self._rows = carried, weight, 0
        self._buckets = SharedCache[LogHistogram, Buckets](_TERMS_AT_HAND)
        self._histograms = {
            term: [CarryingHistogram(len(others)) if others else LogHistogram() for _ in range(groupings)]
            for term, others in carried.items()
        }

    @property
    def nbytes(self) -> int:
        return sum(histogram.nbytes for histograms in self._histograms.values() for histogram in histograms)

    @property
    def sorting_bytes(self) -> int:
        of_terms = (sum(min(one.most_buckets, self._rows) for one in some) for some in self._histograms.values())
        return _BUCKET_BYTES * max(of_terms, default=0)

    def add(self, by_row: ByRow, groups: Sequence[Ints]) -> None:
        weights = None if self._weight == ONE else by_row(self._weight)
        self._rows += len(groups[0])
        for term, histograms in self._histograms.items():
            for histogram, row_groups in zip(histograms, groups, strict=True):
                histogram.add(by_row(term), list(map(by_row, self._carried[term])), weights, row_groups)

    def merge(self, other: "_Counted", groups_here: Sequence[Ints]) -> None:
        self._rows += other._rows
        for mine, theirs in zip(self._histograms.values(), other._histograms.values(), strict=True):
            for histogram, their_histogram, here in zip(mine, theirs, groups_here, strict=True):
                histogram.merge(their_histogram, here)

    def histogram(self, term: Node, carried: Node = ONE, grouping: int = 0) -> Histogram:
        found, others = self._buckets.get(self._histograms[term][grouping], _buckets), self._carried[term]
        sums = found.carried[others.index(carried)] if carried in others else found.weights
        return Histogram(found.values, found.weights, sums, found.groups, exact=False)

    def forget(self) -> None:
        self._buckets.clear()


def _buckets(histogram: LogHistogram) -> Buckets:
    return histogram.buckets()
