"""64-bit hashes of key columns, the same in every process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from offby.compiled import compiled, hot, read_only

Hashes = NDArray[np.uint64]

_ZERO = ord("0")
_NULL = 2**59 + 2**33 + 2**20  # stands in for a missing key


def hash_rows(columns: Sequence[pa.Array | NDArray[Any]]) -> Hashes:
    """One hash per row of Arrow keys (see `Batch.keys`) or of 64-bit NumPy arrays."""
    hashes = np.empty(len(columns[0]), np.uint64)
    for at, column in enumerate(columns):
        _stir(hashes, read_only(_words(column)).view(np.uint64), at > 0)
    return hashes


def _words(column: Any) -> NDArray[Any]:
    """A whole number is its own word, whether a file has it as an integer, a float or text."""
    if isinstance(column, np.ndarray):
        return column
    if pa.types.is_string(column.type):
        column = column.fill_null(str(_NULL)) if column.null_count else column
        _, offsets, text = column.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        return _hash_text(read_only(bounds), read_only(np.frombuffer(text or b"", np.uint8)))
    if pa.types.is_floating(column.type):
        values = column.cast(pa.float64()).fill_null(float(_NULL)).to_numpy()
        whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
        return np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
    column = column.cast(pa.int32()) if pa.types.is_date32(column.type) else column
    column = column.cast(pa.int64(), safe=False)
    return (column.fill_null(_NULL) if column.null_count else column).to_numpy()


@compiled
def _stir(hashes: Any, words: Any, onto: bool) -> None:
    """A bijection of the word, so that two different integer ids never share a hash."""
    for i in range(len(hashes)):
        h = (hashes[i] ^ words[i] if onto else words[i]) + np.uint64(0x9E3779B97F4A7C15)
        h = (h ^ (h >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        h = (h ^ (h >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        hashes[i] = h ^ (h >> np.uint64(32))


@hot
def _whole_number(text: Any, start: Any, end: Any) -> Any:
    """The number that these bytes spell without a sign or a leading zero, or -1."""
    if end == start or end - start > 18 or (text[start] == _ZERO and end - start > 1):
        return -1
    value = np.int64(0)
    for at in range(start, end):
        digit = np.int64(text[at]) - _ZERO
        if digit < 0 or digit > 9:
            return -1
        value = 10 * value + digit
    return value


@compiled
def _hash_text(bounds: Any, text: Any) -> Any:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        at, end = np.uint64(bounds[i]), np.uint64(bounds[i + 1])
        whole = _whole_number(text, at, end)
        if whole >= 0:
            hashes[i] = whole
            continue
        h = end - at
        while at < end:
            word = np.uint64(0)
            for k in range(8 if at + np.uint64(8) <= end else np.int64(end - at)):
                word |= np.uint64(text[at + np.uint64(k)]) << np.uint64(8 * k)
            h = (h ^ (h >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            h = (h ^ (h >> np.uint64(32)) ^ word) * np.uint64(0xD6E8FEB86659FD93)
            at += np.uint64(8)
        hashes[i] = h
    return hashes


def by_partition(hashes: Hashes, shift: int, count: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The rows in order of their partition, which 16 bits from `shift` on choose, and where each partition starts."""
    order, starts = np.empty(len(hashes), np.int32), np.zeros(count + 2, np.int64)
    _counting_sort(read_only(hashes), shift, order, starts)
    return order, starts[:-1]


@hot
def _counting_sort(hashes: Any, shift: int, order: Any, starts: Any) -> None:
    count = np.uint64(len(starts) - 2)
    for value in hashes:
        starts[((value >> np.uint64(shift) & np.uint64(0xFFFF)) * count >> np.uint64(16)) + np.uint64(2)] += 1
    for at in range(2, len(starts)):
        starts[at] += starts[at - 1]
    for row in range(len(hashes)):
        place = ((hashes[row] >> np.uint64(shift) & np.uint64(0xFFFF)) * count >> np.uint64(16)) + np.uint64(1)
        order[np.uint64(starts[place])] = row
        starts[place] += 1
