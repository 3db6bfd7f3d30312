"""Histograms on a fixed logarithmic grid, and weighted quantiles.

A value's bucket is its sign, exponent and first seven bits, so that the bucket's middle is within 0.4% of it.
Buckets come in pages, and only the pages in use take memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from offby.compiled.index import Index, find
from offby.compiled.jit import compiled, hot, read_only, require_indexes, require_rows
from offby.compiled.vectors import floats, prefetch

Floats = NDArray[np.float64]
Ints = NDArray[Any]

_DROPPED_BITS, _PAGE_BITS, _BUCKET_BITS = 45, 15, 4  # a float's 64: those ignored, its page, its bucket in the page
BUCKET_WIDTH = 1 / 128  # of its values, at most
_PAGE = 1 << _BUCKET_BITS
_CACHED_GROUPS, _CACHED_PAGES = 4096, 256
_RUN = 256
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


class LogHistogram:
    """Of one column, per group. If it `carries` some other columns, a bucket's value is the mean of its rows."""

    def __init__(self, carries: int) -> None:
        self._index, self._carries = Index(), carries
        self._pages = np.zeros((0, _PAGE, 2 + carries if carries else 1))  # Σ weight, Σ weight × value, × each carried
        self._cache = np.zeros(0, uint64)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": self._cache[:0], "_pages": self._pages[: len(self._index)]}

    def add(self, values: Floats, carried: Sequence[Floats], weights: Floats | None, groups: Ints) -> None:
        summed = [np.ascontiguousarray(column, np.float64) for column in ([values, *carried] if carried else [])]
        if len(carried) != self._carries or values.dtype != np.float64:
            raise TypeError(f"this histogram takes float64 values and {self._carries} other columns")
        require_rows(len(groups), *(column for column in (values, *summed, weights) if column is not None))
        size = _CACHED_PAGES * min(1 << int(groups.max()).bit_length(), _CACHED_GROUPS)
        if size > len(self._cache):
            self._cache = np.zeros(size, uint64)
        addresses = np.array([column.ctypes.data for column in summed], np.int64)
        rows = read_only(values), addresses, _NONE if weights is None else read_only(weights), read_only(groups)
        self._index.fill(len(groups), lambda *state: _count(*rows, self._room().reshape(-1), self._cache, *state))

    def merge(self, other: "LogHistogram", groups_here: Ints) -> None:
        """`groups_here` has the number here of each of the other's groups."""
        groups, pages = np.divmod(other._index.keys, 1 << _PAGE_BITS)
        slots = self._index.slots(groups_here[groups].astype(np.int64) << _PAGE_BITS | pages)
        _add_pages(self._room(), slots, other._pages)

    def buckets(self) -> Buckets:
        groups, pages = np.divmod(self._index.keys, 1 << _PAGE_BITS)
        slots, buckets, sums = _used_buckets(self._pages, pages)
        middles = (buckets << uint64(_DROPPED_BITS) | uint64(1 << _DROPPED_BITS - 1)).view(np.float64)
        middles[np.isnan(middles)] = np.copysign(np.inf, middles[np.isnan(middles)])
        middles[np.abs(middles) < _DENORMAL] = 0
        if self._carries:  # the mean of the bucket's rows, whatever their group
            same = np.unique_inverse(middles).inverse_indices
            middles = (np.bincount(same, sums[:, 1]) / np.bincount(same, sums[:, 0]))[same]
        return Buckets(middles, np.ascontiguousarray(sums[:, 0]), sums[:, 2:].T, groups.astype(np.int32)[slots])

    def _room(self) -> Floats:
        if len(self._pages) < self._index.capacity:
            old, self._pages = self._pages, np.zeros((self._index.capacity, *self._pages.shape[1:]))
            self._pages[: len(old)] = old
        return self._pages


def weighted_quantiles(values: Floats, weights: Floats, groups: Ints, level: float, group_count: int) -> Floats:
    """Per group, NumPy's `averaged_inverted_cdf` extended to weights. The values ascend."""
    require_rows(len(values), weights, groups)
    require_indexes(groups, group_count, "groups")
    groups = groups.astype(np.int32, copy=False)
    return _quantiles(read_only(values), read_only(weights), read_only(groups), float(level), group_count)


@compiled
def _count(
    values: Any,
    summed: Any,  # the addresses of the columns to sum in each bucket, after the weight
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
    width, bits = uint64(1 + len(summed)), values.view(uint64)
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
            i, bucket = uint64(first) + k, places[k]
            weight = weights[i] if len(weights) else 1.0
            if weight > 0 and values[i] == values[i]:
                sums[bucket] += weight
                for column in range(len(summed)):
                    sums[bucket + uint64(1 + column)] += weight * floats(summed[column])[i]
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
        if np.isnan(low[g]) and passed[g] >= (level - TIE) * totals[g]:
            low[g] = values[i]
        if np.isnan(high[g]) and passed[g] > min(level + TIE, 1 - TIE) * totals[g]:
            high[g] = values[i]
    for g in range(count):
        if low[g] != high[g]:
            low[g] = high[g] - (high[g] - low[g]) * 0.5
    return low
