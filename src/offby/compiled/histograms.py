"""Histograms on a fixed logarithmic grid, and weighted quantiles.

A value's bucket is its sign, exponent and first seven bits, so that the bucket's middle is within 0.4% of it.
Buckets come in pages, and only the pages in use take memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from offby.compiled.index import Index, find
from offby.compiled.jit import compiled, hot, read_only, require_indexes, require_rows
from offby.compiled.kernel import aligned_zeros
from offby.compiled.vectors import HALF_VECTOR, add_weighted, prefetch

Floats = NDArray[np.float64]
Ints = NDArray[Any]

_DROPPED_BITS, _PAGE_BITS, _BUCKET_BITS = 45, 15, 4  # a float's 64: those ignored, its page, its bucket in the page
BUCKET_WIDTH = 1 / 128  # of its values, at most
_PAGE = 1 << _BUCKET_BITS
_CACHED_GROUPS, _CACHED_PAGES = 4096, 256
_RUN = 256
_HALVES = 2
_NONE = read_only(np.zeros(0))
_DENORMAL = 1e-309  # the middle of zero's bucket is below this
TIE = 1e-10  # of the total weight: closer than this, a running sum has met a level exactly


@dataclass(frozen=True)
class Buckets:
    """Those in use, in ascending order of value."""

    values: Floats
    weights: Floats
    carried: Floats  # a row for each
    groups: Ints


class _Rows(NamedTuple):
    values: Floats
    weights: Floats  # empty where every row counts once
    groups: Ints


class LogHistogram:
    """The weight in each bucket, for one column and any number of groups."""

    def __init__(self, sums_per_bucket: int = 1) -> None:
        self._index = Index()  # numbers the pages in use, by their group and name
        self._pages = np.zeros((0, _PAGE, sums_per_bucket))
        self._cache = np.zeros(0, uint64)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": self._cache[:0], "_pages": self._pages[: len(self._index)]}

    @property
    def nbytes(self) -> int:
        """Pages that are not in use yet take no memory."""
        return self._pages[: len(self._index)].nbytes + self._cache.nbytes + self._index.nbytes

    @property
    def most_buckets(self) -> int:
        return _PAGE * len(self._index)

    def add(self, values: Floats, carried: Sequence[Floats], weights: Floats | None, groups: Ints) -> None:
        rows = _checked_rows(values, weights, groups)
        self._widen_cache(_CACHED_PAGES * min(1 << int(groups.max()).bit_length(), _CACHED_GROUPS))
        self._index.fill(len(groups), lambda *state: _count(*rows, self._room().reshape(-1), self._cache, *state))

    def merge(self, other: "LogHistogram", groups_here: Ints) -> None:
        """`groups_here` has the number here of each of the other's groups."""
        groups, pages = np.divmod(other._index.keys, 1 << _PAGE_BITS)
        slots = self._index.slots(groups_here[groups].astype(np.int64) << _PAGE_BITS | pages)
        _add_pages(self._room(), slots, other._pages)

    def buckets(self) -> Buckets:
        groups, pages = np.divmod(self._index.keys, 1 << _PAGE_BITS)
        slots, buckets, sums = _used_buckets(self._pages, pages)
        buckets <<= uint64(_DROPPED_BITS)
        buckets |= uint64(1 << _DROPPED_BITS - 1)
        middles = buckets.view(np.float64)
        middles[np.isnan(middles)] = np.copysign(np.inf, middles[np.isnan(middles)])
        middles[(middles < _DENORMAL) & (middles > -_DENORMAL)] = 0
        return Buckets(middles, np.ascontiguousarray(sums[:, 0]), sums[:, 1:].T, groups.astype(np.int32)[slots])

    def _widen_cache(self, size: int) -> None:
        if size > len(self._cache):
            self._cache = np.zeros(size, uint64)

    def _room(self) -> Floats:
        if len(self._pages) < self._index.capacity:
            old, shape = self._pages, (self._index.capacity, *self._pages.shape[1:])
            self._pages = aligned_zeros(shape[0], shape[1] * shape[2]).reshape(shape)
            self._pages[: len(old)] = old
        return self._pages


class CarryingHistogram(LogHistogram):
    """For two groups. It also sums some other columns in each bucket, whose value is then the mean of its rows.

    A bucket has half a vector for each pair of them: Σ weight, and Σ weight × the value, the first and the second.
    """

    def __init__(self, carries: int) -> None:
        super().__init__(HALF_VECTOR * math.ceil(carries / 2))
        self._carries = carries

    def add(self, values: Floats, carried: Sequence[Floats], weights: Floats | None, groups: Ints) -> None:
        if len(carried) != self._carries:
            raise TypeError(f"this histogram carries {self._carries} columns, not {len(carried)}")
        rows, columns = (
            _checked_rows(values, weights, groups),
            [read_only(np.asarray(column, np.float64)) for column in carried],
        )
        require_rows(len(groups), *columns)
        require_indexes(groups, _HALVES, "groups")
        self._widen_cache(_HALVES << _PAGE_BITS)
        for part, pair in enumerate(zip_longest(columns[::2], columns[1::2], fillvalue=columns[-1])):
            self._index.fill(len(groups), partial(self._add_pair, rows, pair, part))

    def buckets(self) -> Buckets:
        found = super().buckets()
        same = np.unique_inverse(found.values).inverse_indices  # the mean is of all rows, whatever their group
        means = np.bincount(same, found.carried[0]) / np.bincount(same, found.weights)
        lanes = [HALF_VECTOR * (column // 2) + column % 2 + 1 for column in range(self._carries)]
        return replace(found, values=means[same], carried=found.carried[lanes])

    def _add_pair(self, rows: _Rows, pair: Sequence[Floats], part: int, *state: Any) -> int:
        return _carry(*rows, pair[0], pair[1], self._room(), part, self._cache, *state)


def _checked_rows(values: Floats, weights: Floats | None, groups: Ints) -> _Rows:
    if values.dtype != np.float64:
        raise TypeError(f"a histogram takes float64, not {values.dtype}")
    require_rows(len(groups), values, values if weights is None else weights)
    return _Rows(read_only(values), _NONE if weights is None else read_only(weights), read_only(groups))


def weighted_quantiles(
    values: Floats, weights: Floats, groups: Ints, slots: Ints, levels: Sequence[float], slot_count: int
) -> Floats:
    """By level and slot, NumPy's `averaged_inverted_cdf` extended to weights.

    The values ascend. `slots` has that of each group.
    """
    require_rows(len(values), weights, groups)
    require_indexes(groups, len(slots), "groups")
    require_indexes(slots, slot_count, "slots")
    groups, slots = (read_only(indexes.astype(np.int32, copy=False)) for indexes in (groups, slots))
    return _quantiles(read_only(values), read_only(weights), groups, slots, np.array(levels, np.float64), slot_count)


@compiled
def _count(
    values: Any,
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
    bits = values.view(uint64)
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
                slot = find(np.int64(_page_key(groups[i], bits[i])), table, keys, size)
                if slot < 0:
                    return first
                entry = cache[lines[k]] = tags[k] << uint64(32) | uint64(slot)
            places[k] = _bucket(entry & uint64(0xFFFFFFFF), bits[i])
            prefetch(sums.ctypes.data + uint64(8) * places[k])
        for k in range(rows):
            i, bucket = uint64(first) + k, places[k]
            weight = weights[i] if len(weights) else 1.0
            if weight > 0 and values[i] == values[i]:
                sums[bucket] += weight
    return len(values)


@hot
def _carry(
    values: Any,
    weights: Any,
    groups: Any,
    first: Any,
    second: Any,
    pages: Any,
    part: int,
    cache: Any,  # by every possible key of a page, its slot plus one
    start: int,
    table: Any,
    keys: Any,
    size: Any,
) -> Any:
    """Row by row, since the few pages of two groups stay in the processor's cache."""
    bits = values.view(uint64)
    while True:
        start = _carry_in_known_pages(values, weights, groups, first, second, pages, part, cache, start)
        if start == len(values):
            return start
        key = _page_key(groups[start], bits[start])
        slot = find(np.int64(key), table, keys, size)
        if slot < 0:
            return start
        cache[key] = slot + 1


@hot
def _carry_in_known_pages(
    values: Any, weights: Any, groups: Any, first: Any, second: Any, pages: Any, part: int, cache: Any, start: int
) -> Any:
    """Gives the first row whose page is not in the cache."""
    bits, bucket_bytes = values.view(uint64), uint64(pages.strides[1])
    origin = pages.ctypes.data + uint64(8 * HALF_VECTOR * part)
    for i in range(uint64(start), uint64(len(values))):
        key, weight = _page_key(groups[i], bits[i]), weights[i] if len(weights) else 1.0
        if not cache[key]:
            return np.int64(i)
        if weight > 0 and values[i] == values[i]:
            bucket = origin + bucket_bytes * _bucket(cache[key] - uint64(1), bits[i])
            add_weighted(bucket, weight, 1.0, values[i], first[i], second[i])
    return len(values)


@hot
def _page_key(group: Any, bits: Any) -> Any:
    return uint64(group) << uint64(_PAGE_BITS) | bits >> uint64(64 - _PAGE_BITS)


@hot
def _bucket(slot: Any, bits: Any) -> Any:
    return slot * uint64(_PAGE) + (bits >> uint64(_DROPPED_BITS)) % uint64(_PAGE)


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
def _quantiles(values: Any, weights: Any, groups: Any, slots: Any, levels: Any, count: int) -> Any:
    totals, passed, next_mark = np.zeros(count), np.zeros(count), np.zeros(count)
    low, high = np.full((len(levels), count), np.nan), np.full((len(levels), count), np.nan)
    for i in range(len(values)):
        totals[slots[groups[i]]] += weights[i]
    for i in range(len(values)):
        slot = slots[groups[i]]
        passed[slot] += weights[i]
        if passed[slot] < next_mark[slot]:
            continue
        next_mark[slot] = np.inf
        for k in range(len(levels)):
            # Where the weight passed meets the level exactly, the quantile lies between this value and the next.
            if np.isnan(low[k, slot]) and passed[slot] >= (levels[k] - TIE) * totals[slot]:
                low[k, slot] = values[i]
            if np.isnan(high[k, slot]) and passed[slot] > min(levels[k] + TIE, 1 - TIE) * totals[slot]:
                high[k, slot] = values[i]
            if np.isnan(high[k, slot]):
                next_mark[slot] = min(next_mark[slot], (levels[k] - TIE) * totals[slot])
    for k in range(len(levels)):
        for slot in range(count):
            if low[k, slot] != high[k, slot]:
                low[k, slot] = high[k, slot] - (high[k, slot] - low[k, slot]) * 0.5
    return low
