"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every value is kept. Above, a value falls into a bucket of a fixed logarithmic grid: its sign,
exponent and first seven bits, so that the bucket's middle is within 0.4% of it. Only pages in use take memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offby.compiled import compiled, hot, read_only
from offby.engine.index import Index, find
from offby.metrics.expression import Floats, Ints

EXACT_ROWS = 1_000_000
_DROPPED_BITS = 45
_PAGE = 8  # buckets
_PAGE_BITS = 16  # what is left of a float to name its page
_NONE = read_only(np.zeros(0))


@dataclass(frozen=True)
class Entries:
    """One column's distribution, in ascending order of value."""

    values: Floats
    weights: Floats
    carried: Floats  # the weighted sum of a second column over the entry's rows, where one was given
    groups: Ints  # one row per grouping: the group that each entry belongs to

    def quantile(self, level: float, groups: int) -> Floats:
        """Per group, NumPy's `averaged_inverted_cdf` extended to weights."""
        return _quantiles(self.values, self.weights, self.groups, level, groups)

    def pooled(self, level: float) -> float:
        """The quantile of all groups together, for entries with one grouping."""
        return float(_quantiles(self.values, self.weights, np.zeros((1, len(self.values)), np.int64), level, 1)[0])

    def only(self, rows: Any) -> "Entries":
        return Entries(
            self.values[rows], self.weights[rows], self.carried[rows], np.ascontiguousarray(self.groups[:, rows])
        )


class Distributions:
    """Of several columns of the same rows, for every group of several groupings."""

    def __init__(self, columns: int, total_rows: int, carries: bool = False) -> None:
        self.exact, self._sums = total_rows <= EXACT_ROWS, 3 if carries else 1
        self._kept: list[tuple[list[Floats], list[Floats], Floats, Ints]] = []
        self._grids = [_Grid(self._sums) for _ in range(0 if self.exact else columns)]

    def add(self, values: Sequence[Floats], carried: Sequence[Floats], weights: Floats | None, groups: Ints) -> None:
        """`groups` has one row per grouping, and its numbers are distinct across the groupings."""
        if self.exact:
            weights = np.ones(groups.shape[1]) if weights is None else weights.copy()
            self._kept.append(([each.copy() for each in values], [each.copy() for each in carried], weights, groups))
        for at, grid in enumerate(self._grids):
            grid.add(values[at], carried[at] if carried else _NONE, _NONE if weights is None else weights, groups)

    def merge(self, other: "Distributions", renumber: Ints | None = None) -> None:
        """`renumber` gives the number here of each of the other's groups."""
        self._kept += [(*kept, groups if renumber is None else renumber[groups]) for *kept, groups in other._kept]  # type: ignore[misc]
        for mine, theirs in zip(self._grids, other._grids, strict=True):
            mine.merge(theirs, renumber)

    def entries(self, column: int) -> Entries:
        if not self.exact:
            return self._grids[column].entries()
        values = np.concatenate([kept[0][column] for kept in self._kept])
        weights = np.concatenate([kept[2] for kept in self._kept])
        carried = np.concatenate([kept[1 if self._sums > 1 else 0][column] for kept in self._kept])
        rows = np.argsort(values)
        rows = rows[((weights > 0) & ~np.isnan(values))[rows]]
        groups = np.hstack([kept[3] for kept in self._kept]).take(rows, axis=1).astype(np.int64)
        with np.errstate(all="ignore"):
            return Entries(values[rows], weights[rows], (weights * carried)[rows], groups)


class _Grid:
    def __init__(self, sums: int) -> None:
        self._index = Index(1024)
        self._direct = np.zeros(2 << _PAGE_BITS, np.int32)  # the first two groups' slots, plus one, without hashing
        self._pages = np.zeros((0, _PAGE, sums))  # per bucket: Σ weight, then Σ weight × value and × carried

    def add(self, values: Floats, carried: Floats, weights: Floats, groups: Ints) -> None:
        arrays = read_only(values), read_only(carried), read_only(weights)
        for row in groups:
            self._index.fill(
                len(row), lambda *state, row=read_only(row): _count(*arrays, row, self._room(), self._direct, *state)
            )  # type: ignore[misc]

    def merge(self, other: "_Grid", renumber: Ints | None) -> None:
        groups, pages = np.divmod(other._index.keys, 1 << _PAGE_BITS)
        slots = self._index.slots(
            (groups if renumber is None else renumber[groups].astype(np.int64)) << _PAGE_BITS | pages
        )
        self._room()[slots] += other._pages[: len(slots)]

    def entries(self) -> Entries:
        groups, pages = np.divmod(self._index.keys, 1 << _PAGE_BITS)
        slots, places = np.nonzero(self._pages[: len(pages), :, 0])
        buckets = (pages[slots] * _PAGE + places).astype(np.uint64)
        middles = (buckets << np.uint64(_DROPPED_BITS) | np.uint64(1 << _DROPPED_BITS - 1)).view(np.float64)
        middles = np.where(
            np.abs(middles) < 1e-309, 0, np.where(np.isnan(middles), np.copysign(np.inf, middles), middles)
        )
        order = np.argsort(middles)
        sums = self._pages[slots[order], places[order]]
        values = middles[order]
        if sums.shape[1] > 1:  # the mean of the bucket's rows, whatever their group
            same = np.unique(values, return_inverse=True)[1]
            values = (np.bincount(same, sums[:, 1]) / np.bincount(same, sums[:, 0]))[same]
        return Entries(values, sums[:, 0].copy(), sums[:, -1], groups[slots[order]][np.newaxis])

    def _room(self) -> Floats:
        if len(self._pages) < self._index.capacity:
            old, self._pages = self._pages, np.zeros((self._index.capacity, *self._pages.shape[1:]))
            self._pages[: len(old)] = old
        return self._pages


@hot
def _count(
    values: Any,
    carried: Any,
    weights: Any,
    groups: Any,
    pages: Any,
    direct: Any,
    start: int,
    table: Any,
    keys: Any,
    size: Any,
) -> int:
    for i in range(np.uint64(start), np.uint64(len(values))):
        value, weight = values[i], weights[i] if len(weights) else 1.0
        if weight > 0 and value == value:
            bucket = np.float64(value).view(np.uint64) >> np.uint64(_DROPPED_BITS)
            key = np.uint64(groups[i]) << np.uint64(_PAGE_BITS) | bucket // np.uint64(_PAGE)
            slot = np.int64(direct[key]) - 1 if key < np.uint64(len(direct)) else -1
            if slot < 0:
                slot = find(np.int64(key), table, keys, size)
                if slot < 0:
                    return np.int64(i)
                if key < np.uint64(len(direct)):
                    direct[key] = slot + 1
            page, place = np.uint64(slot), bucket % np.uint64(_PAGE)
            pages[page, place, 0] += weight
            if len(carried):
                pages[page, place, 1] += weight * value
                pages[page, place, 2] += weight * carried[i]
    return len(values)


@compiled
def _quantiles(values: Any, weights: Any, groups: Any, level: float, count: int) -> Any:
    totals, passed = np.zeros(count), np.zeros(count)
    low, high = np.full(count, np.nan), np.full(count, np.nan)
    for row in groups:
        for i in range(len(values)):
            totals[row[i]] += weights[i]
        for i in range(len(values)):
            g = row[i]
            passed[g] += weights[i]
            # Where the weight passed meets the level exactly, the quantile lies between this value and the next.
            if np.isnan(low[g]) and passed[g] >= (level - 1e-10) * totals[g]:
                low[g] = values[i]
            if np.isnan(high[g]) and passed[g] > min(level + 1e-10, 1 - 1e-10) * totals[g]:
                high[g] = values[i]
    for g in range(count):
        if low[g] != high[g]:
            low[g] = high[g] - (high[g] - low[g]) * 0.5
    return low
