"""Adding rows into a dense grid of groups by periods."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from offby.compiled.jit import hot, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]
Ints = NDArray[Any]


class Dated(NamedTuple):
    series: Ints
    steps: Ints
    values: Floats


def add_to_grid(grid: Floats, rows: Dated, groups: Ints, ends: Ints, shifts: Ints, width: int, columns: Ints) -> None:
    """Add each value that is not NaN, and whose step lies before its group's end, into grid[group, column].

    `groups` is by series, and -1 for none. The column is columns[(step + shifts[group]) // width]. A cell is NaN
    until it gets a value.
    """
    require_rows(len(rows.values), rows.series, rows.steps)
    require_rows(len(grid), ends, shifts)
    require_indexes(rows.series, len(groups), "series")
    require_indexes(groups + 1, len(grid) + 1, "groups")
    require_indexes(columns, grid.shape[1], "columns")
    if shifts.min(initial=0) < 0 or ((ends - 1 + shifts) // width >= len(columns)).any():
        raise IndexError("every step before an end must have a column")
    whole = [read_only(array.astype(np.int64, copy=False)) for array in (rows.steps, groups, ends, shifts, columns)]
    _add_to_grid(grid, read_only(rows.series.astype(np.int32, copy=False)), read_only(rows.values), width, *whole)


@hot
def _add_to_grid(
    grid: Any, series: Any, values: Any, width: int, steps: Any, groups: Any, ends: Any, shifts: Any, columns: Any
) -> None:
    for i in range(len(values)):
        group, value = groups[uint64(series[i])], values[i]
        if group >= 0 and 0 <= steps[i] < ends[uint64(group)] and value == value:
            step = uint64(steps[i] + shifts[uint64(group)])
            cell = uint64(group), uint64(columns[step // uint64(width) if width > 1 else step])
            grid[cell] = grid[cell] + value if grid[cell] == grid[cell] else value
