"""Hashes of 64-bit words and of text, and rows in order of their hash."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, hot, read_only, require_indexes, require_rows
from offby.compiled.vectors import floats

_MOST_DIGITS = 18  # any more might not fit an int64
Hashes = NDArray[np.uint64]

_ZERO = ord("0")
_RUN = 512  # rows whose hashes stay in the processor's cache


def stir(hashes: Hashes, words: NDArray[Any], onto: bool) -> None:
    """Set each hash from its row's word or, with `onto`, mix the word into it."""
    require_rows(len(hashes), words := words.view(np.uint64))
    _stir(hashes, read_only(words), onto)


def hashed_halves(columns: Sequence[NDArray[np.float64]]) -> NDArray[np.int32]:
    """The last bit of each row's hash, as `stir` would give it column by column, in one pass."""
    halves, words = (
        np.empty(len(columns[0]), np.int32),
        [read_only(np.asarray(column, np.float64)) for column in columns],
    )
    require_rows(len(halves), *words)
    _halves(halves, np.array([column.ctypes.data for column in words], np.int64))
    return halves


def text_words(bounds: NDArray[np.int32], text: NDArray[np.uint8]) -> Hashes:
    """One word for each text between neighbouring bounds. A whole number is its own word."""
    require_indexes(bounds, len(text) + 1, "the bounds of texts")
    return _hash_text(read_only(bounds), read_only(text))


@dataclass(frozen=True)
class Partitioned:
    rows: NDArray[np.int32]  # in order of their partition
    bounds: NDArray[np.int64]  # where each partition starts among them, and where the last one ends


def by_partition(hashes: Hashes, shift: int, count: int) -> Partitioned:
    """The 16 bits from `shift` on choose a row's partition."""
    order, starts = np.empty(len(hashes), np.int32), np.zeros(count + 2, np.int64)
    _counting_sort(read_only(hashes), shift, order, starts)
    return Partitioned(order, starts[:-1])


@hot
def _mixed(word: Any) -> Any:
    """A bijection of the word, so that two different integer ids never share a hash."""
    h = word + np.uint64(0x9E3779B97F4A7C15)
    h = (h ^ (h >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    h = (h ^ (h >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return h ^ (h >> np.uint64(32))


@compiled
def _stir(hashes: Any, words: Any, onto: bool) -> None:
    for i in range(len(hashes)):
        hashes[i] = _mixed(hashes[i] ^ words[i] if onto else words[i])


@compiled
def _halves(halves: Any, addresses: Any) -> None:
    hashes = np.empty(_RUN, np.uint64)
    for start in range(0, len(halves), _RUN):
        run = halves[start : start + _RUN]
        hashes[:] = 0
        for address in addresses:
            values = floats(address + 8 * start)
            for i in range(len(run)):
                hashes[i] = _mixed(hashes[i] ^ np.float64(values[i]).view(np.uint64))
        for i in range(len(run)):
            run[i] = hashes[i] & np.uint64(1)


@hot
def _whole_number(text: Any, start: Any, end: Any) -> Any:
    """The number that these bytes spell without a sign or a leading zero, or -1."""
    if end == start or end - start > _MOST_DIGITS or (text[start] == _ZERO and end - start > 1):
        return -1
    value = np.int64(0)
    for position in range(start, end):
        digit = np.int64(text[position]) - _ZERO
        if digit < 0 or digit > 9:
            return -1
        value = 10 * value + digit
    return value


@compiled
def _hash_text(bounds: Any, text: Any) -> Any:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        position, end = np.uint64(bounds[i]), np.uint64(bounds[i + 1])
        whole = _whole_number(text, position, end)
        if whole >= 0:
            hashes[i] = whole
            continue
        h = end - position
        while position < end:
            word = np.uint64(0)
            for k in range(8 if position + np.uint64(8) <= end else np.int64(end - position)):
                word |= np.uint64(text[position + np.uint64(k)]) << np.uint64(8 * k)
            h = (h ^ (h >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            h = (h ^ (h >> np.uint64(32)) ^ word) * np.uint64(0xD6E8FEB86659FD93)
            position += np.uint64(8)
        hashes[i] = h
    return hashes


@hot
def _counting_sort(hashes: Any, shift: int, order: Any, starts: Any) -> None:
    count = np.uint64(len(starts) - 2)
    for value in hashes:
        starts[((value >> np.uint64(shift) & np.uint64(0xFFFF)) * count >> np.uint64(16)) + np.uint64(2)] += 1
    for position in range(2, len(starts)):
        starts[position] += starts[position - 1]
    for row in range(len(hashes)):
        place = ((hashes[row] >> np.uint64(shift) & np.uint64(0xFFFF)) * count >> np.uint64(16)) + np.uint64(1)
        order[np.uint64(starts[place])] = row
        starts[place] += 1
