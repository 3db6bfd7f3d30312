"""Single passes over one column, for which NumPy would need several and a temporary array each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, hot, read_only, require_rows

Floats = NDArray[np.float64]
Ints = NDArray[Any]

_SMALLEST = 5e-324  # above zero
_RUN = 256  # rows that are first only counted, which is vectorised and nearly always the end of it


def codes_in_use(codes: Ints, count: int) -> NDArray[np.bool_]:
    """For each code up to `count`, whether some row has it."""
    present = np.zeros(count, bool)
    if count:
        _mark(present, read_only(codes))
    return present


def all_within(values: Floats, low: float, high: float, allow_missing: bool) -> bool:
    return not _count_outside(read_only(values), float(low), float(high), allow_missing)


def rows_beyond(errors: Floats, under: float, over: float, with_zeros: bool) -> Ints:
    """The rows whose error is at least `under` below zero or `over` above it."""
    low, high = -max(under, _SMALLEST), 0.0 if with_zeros and over == 0 else max(over, _SMALLEST)
    return _rows_beyond(read_only(errors), float(low), float(high))


def bin_numbers(values: Floats, edges: Floats) -> Ints:
    """How many of the ascending edges each value has reached. NaN gets one more than any number can."""
    padded = np.full((1 << len(edges).bit_length()) - 1, np.nan)  # which no value reaches
    padded[: len(edges)] = edges
    return _bin_numbers(read_only(values), padded, len(edges) + 1)


def cell_numbers(slices: Ints, blocks: Ints, per_slice: int, shift: int, out: Ints) -> None:
    """out = slices × per_slice + (blocks >> shift), where a slice has more than one cell."""
    require_rows(len(out), slices, blocks)
    _cell_numbers(
        out,
        read_only(slices.astype(np.int32, copy=False)),
        read_only(blocks.astype(np.int32, copy=False)),
        per_slice,
        shift,
    )


def add_by_code(codes: Ints, addends: Ints, out: Ints) -> None:
    """out += addends[codes]. A damaged file can hold a code beyond its dictionary, which gets the last."""
    require_rows(len(out), codes)
    if len(addends):
        _add_by_code(out, read_only(codes), addends)


@hot
def _mark(present: Any, codes: Any) -> None:
    for code in codes:
        present[min(np.uint64(code), np.uint64(len(present) - 1))] = True


@hot
def _count_outside(values: Any, low: float, high: float, allow_missing: bool) -> int:
    count = 0
    for i in range(len(values)):
        count += (values[i] < low) | (values[i] > high) | ((values[i] != values[i]) & (not allow_missing))
    return count


@compiled
def _rows_beyond(errors: Any, low: float, high: float) -> Any:
    rows, found = np.empty(len(errors), np.int64), 0
    for start in range(0, len(errors), _RUN):
        run, hits = errors[start : start + _RUN], 0
        for i in range(len(run)):
            hits += (run[i] <= low) | (run[i] >= high)
        for i in range(len(run) if hits else 0):
            if run[i] <= low or run[i] >= high:
                rows[found] = start + i
                found += 1
    return rows[:found].copy()


@compiled
def _bin_numbers(values: Any, edges: Any, missing: int) -> Any:
    """A binary search without branches, one halving at a time for a run of rows, so that no row waits for another."""
    bins = np.zeros(len(values), np.int32)
    for start in range(0, len(values), _RUN):
        run, found, half = values[start : start + _RUN], bins[start : start + _RUN], (len(edges) + 1) // 2
        while half:
            for i in range(len(run)):
                found[i] += half * (run[i] >= edges[np.uint64(found[i] + half - 1)])
            half //= 2
        for i in range(len(run)):
            found[i] = found[i] if run[i] == run[i] else missing
    return bins


@hot
def _cell_numbers(cells: Any, slices: Any, blocks: Any, per_slice: int, shift: int) -> None:
    for i in range(len(cells)):
        cells[i] = slices[i] * per_slice + (blocks[i] >> shift if per_slice > 1 else 0)


@hot
def _add_by_code(cells: Any, codes: Any, addends: Any) -> None:
    last = np.uint32(len(addends) - 1)
    for i in range(len(cells)):
        cells[i] += addends[min(np.uint32(codes[i]), last)]
