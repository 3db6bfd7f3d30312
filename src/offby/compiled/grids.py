"""Adding rows into a dense grid of groups by periods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import hot, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]
Ints = NDArray[Any]


def add_to_grid(
    grid: Floats, groups: Ints, steps: Ints, values: Floats, ends: Ints, shifts: Ints, width: int, columns: Ints
) -> None:
    """Add each value that is not NaN, and whose step lies before its group's end, into grid[group, column].

    The column is columns[(step + shifts[group]) // width]. A cell is NaN until it gets a value. Group -1 is none.
    """
    require_rows(len(values), groups, steps)
    require_rows(len(grid), ends, shifts)
    require_indexes(groups + 1, len(grid) + 1, "groups")
    require_indexes(columns, grid.shape[1], "columns")
    if steps.min(initial=0) < 0 or shifts.min(initial=0) < 0 or ((ends - 1 + shifts) // width >= len(columns)).any():
        raise IndexError("every step before an end must have a column")
    whole = (read_only(array.astype(np.int64, copy=False)) for array in (groups, steps, ends, shifts, columns))
    _add_to_grid(grid, read_only(values), width, *whole)


@hot
def _add_to_grid(
    grid: Any, values: Any, width: int, groups: Any, steps: Any, ends: Any, shifts: Any, columns: Any
) -> None:
    for i in range(len(values)):
        group, value = groups[i], values[i]
        if group >= 0 and steps[i] < ends[group] and value == value:
            column = columns[steps[i] + shifts[group] if width == 1 else (steps[i] + shifts[group]) // width]
            so_far = grid[group, column]
            grid[group, column] = so_far + value if so_far == so_far else value
