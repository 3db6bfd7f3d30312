"""A hash table that numbers 64-bit keys in the order in which they first appear."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import hot, read_only
from offby.compiled.vectors import prefetch

Ints = NDArray[Any]

_AHEAD = 16  # keys; their places in the table are fetched into the cache in advance


class Index:
    def __init__(self, capacity: int = 256) -> None:
        self._table = np.full(4 * capacity, -1, np.int32)
        self._keys = np.empty(capacity, np.int64)
        self._size = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return int(self._size[0])

    @property
    def keys(self) -> Ints:
        return self._keys[: len(self)]

    @property
    def capacity(self) -> int:
        return len(self._keys)

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._keys.nbytes

    def slots(self, keys: Ints) -> Ints:
        keys, slots = read_only(keys.astype(np.int64, copy=False)), np.empty(len(keys), np.int32)
        self.fill(len(keys), lambda start, *state: _look_up(keys, slots, start, *state))
        return slots

    def fill(self, rows: int, loop: Callable[..., int]) -> None:
        """Run a compiled loop over `find` that gives the row at which it ran out of room, until all rows are done."""
        done = 0
        while (done := loop(done, self._table, self._keys, self._size)) < rows:
            keys = self.keys
            Index.__init__(self, 2 * self.capacity)
            self.slots(keys)


@hot
def _home(key: Any, table: Any) -> Any:
    return ((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32)


@hot
def find(key: Any, table: Any, keys: Any, size: Any) -> int:
    """The key's slot, which is added if it is new, or -1 if there is no room."""
    mask = np.uint64(len(table) - 1)
    probe = _home(key, table)
    while table[probe] >= 0:
        if keys[np.uint64(table[probe])] == key:
            return table[probe]
        probe = (probe + np.uint64(1)) & mask
    if size[0] == len(keys):
        return -1
    table[probe], keys[size[0]] = size[0], key
    size[0] += 1
    return table[probe]


@hot
def _look_up(wanted: Any, slots: Any, start: int, table: Any, keys: Any, size: Any) -> int:
    for i in range(start, len(wanted)):
        prefetch(table.ctypes.data + np.uint64(4) * _home(wanted[min(i + _AHEAD, len(wanted) - 1)], table))
        slots[i] = find(wanted[i], table, keys, size)
        if slots[i] < 0:
            return i
    return len(wanted)
