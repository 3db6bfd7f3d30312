"""Per group of rows: the first and last time, the number of rows, and the smallest hashes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import hot, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]

FIRST, LAST, ROWS, SKETCH = range(4)  # the columns of a group; its sketch fills the rest, ascending
_DROPPED_BITS = 16  # so that a hash is exact as a float, and in JSON


def extend(extents: Floats, groups: NDArray[Any], times: Floats, hashes: NDArray[np.uint64] | None) -> None:
    require_rows(len(groups), times, *([] if hashes is None else [hashes]))
    require_indexes(groups, len(extents), "groups")
    if extents.shape[1] <= SKETCH:
        raise ValueError("there must be room for a sketch")
    hashes = np.zeros(0, np.uint64) if hashes is None else hashes
    _extend(extents, read_only(groups.astype(np.int32, copy=False)), read_only(times), read_only(hashes))


@hot
def _extend(extents: Any, groups: Any, times: Any, hashes: Any) -> None:
    for i in range(len(groups)):
        group, time = np.uint64(groups[i]), times[i]
        extents[group, FIRST] = min(extents[group, FIRST], time)
        extents[group, LAST] = max(extents[group, LAST], time)
        extents[group, ROWS] += 1
        if len(hashes):
            hashed, place = np.float64(np.int64(hashes[i] >> np.uint64(_DROPPED_BITS))), extents.shape[1] - 1
            if hashed < extents[group, place]:
                while place > SKETCH and extents[group, place - 1] > hashed:
                    extents[group, place] = extents[group, place - 1]
                    place -= 1
                extents[group, place] = hashed
