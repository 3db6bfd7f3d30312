"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every value is kept. Above, a value falls into a bucket of a fixed logarithmic grid: its sign,
exponent and first seven bits, so that the bucket's middle is within 0.4% of it. Only pages in use take memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from offby.compiled import compiled, hot, read_only
from offby.compiled.index import Index, find
from offby.compiled.vectors import prefetch
from offby.metrics.expression import Floats, Ints

EXACT_ROWS = 1_000_000
_DROPPED_BITS, _PAGE_BITS, _BUCKET_BITS = 45, 15, 4  # a float's 64: those ignored, its page, its bucket in the page
_PAGE = 1 << _BUCKET_BITS
_CACHED_GROUPS, _CACHED_PAGES = 4096, 256
_RUN = 256
_NONE = read_only(np.zeros(0))


@dataclass(frozen=True)
class Histogram:
    """One column's distribution, in ascending order of value."""

    values: Floats
    weights: Floats
    carried: Floats  # the weighted sum of a second column over the entry's rows, where one was given
    groups: Ints

    def quantiles(self, level: float, groups: int) -> Floats:
        """Per group, NumPy's `averaged_inverted_cdf` extended to weights."""
        return _quantiles(self.values, self.weights, self.groups, level, groups)

    def pooled(self, level: float) -> float:
        """The quantile of all groups together."""
        return float(_quantiles(self.values, self.weights, np.zeros_like(self.groups), level, 1)[0])

    def only(self, rows: Any) -> "Histogram":
        return Histogram(self.values[rows], self.weights[rows], self.carried[rows], self.groups[rows])


class _Rows(NamedTuple):
    values: list[Floats]
    carried: list[Floats]
    weights: Floats
    groups: list[Ints]


class Distributions:
    """Of several columns of the same rows, for every group of several groupings."""

    def __init__(self, columns: int, total_rows: int, groupings: int = 1, carries: bool = False) -> None:
        self.exact = total_rows <= EXACT_ROWS
        self._kept: list[_Rows] = []
        self._grids = [[_Grid(carries) for _ in range(groupings)] for _ in range(0 if self.exact else columns)]

    def add(
        self, values: Sequence[Floats], carried: Sequence[Floats], weights: Floats | None, groups: Sequence[Ints]
    ) -> None:
        if self.exact:
            weights = np.ones(len(groups[0])) if weights is None else weights.copy()
            self._kept.append(
                _Rows([each.copy() for each in values], [each.copy() for each in carried], weights, [*groups])
            )
        for at, grids in enumerate(self._grids):
            for grid, each in zip(grids, groups, strict=True):
                grid.add(values[at], carried[at] if carried else _NONE, _NONE if weights is None else weights, each)

    def merge(self, other: "Distributions", moves: Sequence[Ints]) -> None:
        """`moves` give, per grouping, the number here of each of the other's groups."""
        for rows in other._kept:
            self._kept.append(rows._replace(groups=[move[each] for move, each in zip(moves, rows.groups, strict=True)]))
        for mine, theirs in zip(self._grids, other._grids, strict=True):
            for grid, others, move in zip(mine, theirs, moves, strict=True):
                grid.merge(others, move)

    def entries(self, column: int) -> Iterator[Histogram]:
        """One for each grouping."""
        if not self.exact:
            yield from (grid.entries() for grid in self._grids[column])
            return
        values = np.concatenate([rows.values[column] for rows in self._kept])
        weights = np.concatenate([rows.weights for rows in self._kept])
        order = np.argsort(values)
        order = order[((weights > 0) & ~np.isnan(values))[order]]
        values, weights = values[order], weights[order]
        carries = self._kept[0].carried
        carried = weights * np.concatenate([rows.carried[column] for rows in self._kept])[order] if carries else weights
        for groups in zip(*(rows.groups for rows in self._kept), strict=True):
            yield Histogram(values, weights, carried, np.concatenate(groups, dtype=np.int32)[order])


class _Grid:
    def __init__(self, carries: bool) -> None:
        self._index = Index()
        self._pages = np.zeros((0, _PAGE, 3 if carries else 1))  # Σ weight, then Σ weight × value and × carried
        self._cache = np.zeros(0, uint64)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": self._cache[:0], "_pages": self._pages[: len(self._index)]}

    def add(self, values: Floats, carried: Floats, weights: Floats, groups: Ints) -> None:
        size = _CACHED_PAGES * min(1 << int(groups.max()).bit_length(), _CACHED_GROUPS)
        if size > len(self._cache):
            self._cache = np.zeros(size, uint64)
        rows = read_only(values), read_only(carried), read_only(weights), read_only(groups)
        self._index.fill(len(groups), lambda *state: _count(*rows, self._room().reshape(-1), self._cache, *state))

    def merge(self, other: "_Grid", moves: Ints) -> None:
        groups, pages = np.divmod(other._index.keys, 1 << _PAGE_BITS)
        slots = self._index.slots(moves[groups].astype(np.int64) << _PAGE_BITS | pages)
        _add_pages(self._room(), slots, other._pages)

    def entries(self) -> Histogram:
        groups, pages = np.divmod(self._index.keys, 1 << _PAGE_BITS)
        slots, buckets, sums = _used_buckets(self._pages, pages)
        middles = (buckets << uint64(_DROPPED_BITS) | uint64(1 << _DROPPED_BITS - 1)).view(np.float64)
        middles[np.isnan(middles)] = np.copysign(np.inf, middles[np.isnan(middles)])
        middles[np.abs(middles) < 1e-309] = 0
        if sums.shape[1] > 1:  # the mean of the bucket's rows, whatever their group
            same = np.unique(middles, return_inverse=True)[1]
            middles = (np.bincount(same, sums[:, 1]) / np.bincount(same, sums[:, 0]))[same]
        return Histogram(middles, np.ascontiguousarray(sums[:, 0]), sums[:, -1], groups.astype(np.int32)[slots])

    def _room(self) -> Floats:
        if len(self._pages) < self._index.capacity:
            old, self._pages = self._pages, np.zeros((self._index.capacity, *self._pages.shape[1:]))
            self._pages[: len(old)] = old
        return self._pages


@compiled
def _count(
    values: Any,
    carried: Any,
    weights: Any,
    groups: Any,
    sums: Any,
    cache: Any,
    start: int,
    table: Any,
    keys: Any,
    size: Any,
) -> Any:
    """In short runs and three steps, so that the first is vectorised and the others wait for memory in parallel.

    A direct-mapped cache from page to slot stands before the hash table, and spares most rows its mispredictions.
    """
    width, bits = uint64(3 if len(carried) else 1), values.view(uint64)
    lines, tags, places = np.empty(_RUN, uint64), np.empty(_RUN, uint64), np.empty(_RUN, uint64)
    for first in range(start, len(values), _RUN):
        rows = uint64(min(_RUN, len(values) - first))
        for k in range(rows):
            page, group = bits[uint64(first) + k] >> uint64(64 - _PAGE_BITS), uint64(groups[uint64(first) + k])
            folded = (page ^ (page >> uint64(_PAGE_BITS - 1) << uint64(7))) % uint64(_CACHED_PAGES)  # with its sign
            lines[k] = (group * uint64(_CACHED_PAGES) + folded) & uint64(len(cache) - 1)
            tags[k] = (group // uint64(_CACHED_GROUPS) << uint64(_PAGE_BITS) | page) + uint64(1)
        for k in range(rows):
            places[k] = cache[lines[k]]
        for k in range(rows):
            i, entry = uint64(first) + k, places[k]
            if entry >> uint64(32) != tags[k]:
                slot = find(
                    np.int64(uint64(groups[i]) << uint64(_PAGE_BITS) | bits[i] >> uint64(64 - _PAGE_BITS)),
                    table,
                    keys,
                    size,
                )
                if slot < 0:
                    return first
                entry = cache[lines[k]] = tags[k] << uint64(32) | uint64(slot)
            places[k] = width * (
                (entry & uint64(0xFFFFFFFF)) * uint64(_PAGE) + (bits[i] >> uint64(_DROPPED_BITS)) % uint64(_PAGE)
            )
            prefetch(sums.ctypes.data + uint64(8) * places[k])
        for k in range(rows):
            i, at = uint64(first) + k, places[k]
            weight = weights[i] if len(weights) else 1.0
            if weight > 0 and values[i] == values[i]:
                sums[at] += weight
                if len(carried):
                    sums[at + uint64(1)] += weight * values[i]
                    sums[at + uint64(2)] += weight * carried[i]
    return len(values)


@hot
def _add_pages(pages: Any, slots: Any, others: Any) -> None:
    for i in range(len(slots)):
        for bucket in range(_PAGE):
            for k in range(pages.shape[2]):
                pages[slots[i], bucket, k] += others[i, bucket, k]


@compiled
def _used_buckets(pages: Any, names: Any) -> Any:
    """The slot, bucket and sums of every bucket in use, by a counting sort into ascending order of value."""
    negative = 1 << (_PAGE_BITS + _BUCKET_BITS - 1)
    starts = np.zeros(2 * negative + 1, np.int64)
    slots, buckets, sums = np.empty(0, np.int32), np.empty(0, uint64), np.empty((0, pages.shape[2]))
    for placing in (False, True):
        for slot in range(len(names)):
            for place in range(_PAGE):
                if pages[slot, place, 0] > 0:
                    bucket = names[slot] * _PAGE + place
                    rank = 2 * negative - 1 - bucket if bucket >= negative else negative + bucket
                    if placing:
                        slots[starts[rank]], buckets[starts[rank]] = slot, bucket
                        for k in range(pages.shape[2]):
                            sums[starts[rank], k] = pages[slot, place, k]
                    starts[rank + (not placing)] += 1
        if not placing:
            for rank in range(1, len(starts)):
                starts[rank] += starts[rank - 1]
            slots, buckets, sums = (
                np.empty(starts[-1], np.int32),
                np.empty(starts[-1], uint64),
                np.empty((starts[-1], pages.shape[2])),
            )
    return slots, buckets, sums


@compiled
def _quantiles(values: Any, weights: Any, groups: Any, level: float, count: int) -> Any:
    totals, passed = np.zeros(count), np.zeros(count)
    low, high = np.full(count, np.nan), np.full(count, np.nan)
    for i in range(len(values)):
        totals[groups[i]] += weights[i]
    for i in range(len(values)):
        g = groups[i]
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
