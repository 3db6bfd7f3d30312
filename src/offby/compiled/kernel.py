"""The one hot loop: compute every term for a tile of rows, and add each row into its cells.

The terms arrive as a list of instructions, so the loop is compiled once for all settings and metrics. It works on
raw addresses, which `program.py` and `tables.py` supply from arrays that they keep alive.

A cell is a row of float64: its sums, padded to whole vectors, and then the tail that `vectors.py` describes.
"""

from typing import Any

import numpy as np

from offby.compiled import hot, vectors
from offby.compiled.vectors import FIRST_MOMENT, LANES, MAXIMA, SECOND_MOMENT, SHIFT, TILE, WEIGHT, floats

_VECTOR_BYTES = 8 * LANES
_AHEAD = 6  # rows; their cells are fetched into the cache in advance


@hot
def run(
    inputs: Any,  # per column: its address, and its register's
    instructions: Any,  # opcode, then the addresses of the result and three operands
    outputs: Any,  # per term that is wanted row by row: its register's address, and its array's
    overall: Any,  # per term that is only summed over all rows: its register's address, and its partial sums'
    registers: int,  # the address of the first; they start with those that make up a cell
    sum_bytes: int,
    cell_bytes: int,
    scratch: int,  # the address of room for LANES cells
    tables: Any,  # per grouping, the address of its first cell
    cells: Any,  # per grouping and row, the row's cell
) -> None:
    rows = cells.shape[1]
    for start in range(0, rows, TILE):
        size = min(TILE, rows - start)
        for k in range(len(inputs)):
            _copy(inputs[k, 1], inputs[k, 0] + 8 * start, size)
        for k in range(len(instructions)):
            step = instructions[k]
            vectors.execute(step[0], step[1], step[2], step[3], step[4])
        for k in range(len(outputs)):
            _copy(outputs[k, 1] + 8 * start, outputs[k, 0], size)
        for k in range(len(overall)):
            if size == TILE:
                vectors.add_register(overall[k, 1], overall[k, 0])
            else:
                for i in range(size):
                    floats(overall[k, 1])[0] += floats(overall[k, 0])[i]
        for first in range(0, size, LANES):
            for at in range(0, cell_bytes, _VECTOR_BYTES):
                vectors.transpose(scratch + at, cell_bytes, registers + at * TILE + 8 * first)
            for i in range(start + first, start + min(first + LANES, size)):
                row, ahead = scratch + (i - start - first) * cell_bytes, np.uint64(min(i + _AHEAD, rows - 1))
                for g in range(len(tables)):
                    cell, coming = (
                        tables[g] + cells[g, np.uint64(i)] * cell_bytes,
                        tables[g] + cells[g, ahead] * cell_bytes,
                    )
                    _add_row(cell, row, coming, sum_bytes, cell_bytes)


@hot
def _copy(target: int, source: int, size: int) -> None:
    to, values = floats(target), floats(source)
    for i in range(size):
        to[i] = values[i]


@hot
def _add_row(cell: int, row: int, coming: int, sum_bytes: int, cell_bytes: int) -> None:
    at = 0
    while at < sum_bytes:
        vectors.add_vector(cell + at, row + at)
        vectors.prefetch(coming + at)
        at += _VECTOR_BYTES
    if at < cell_bytes and floats(row + at)[WEIGHT] > 0:
        is_first = floats(cell + at)[WEIGHT] == 0
        vectors.extend_tail(cell + at, row + at)
        vectors.prefetch(coming + at)
        while at + _VECTOR_BYTES < cell_bytes:
            at += _VECTOR_BYTES
            vectors.extend_maxima(cell + at, row + at, is_first)


@hot
def absorb(target: Any, cells: Any, source: Any, lane_count: int) -> None:
    """Merge each cell of `source` into its cell of `target`."""
    for i in range(len(cells)):
        to, cell = target[cells[i]], source[i]
        for k in range(lane_count):
            to[k] += cell[k]
        to, cell = to[lane_count:], cell[lane_count:]
        if len(cell) == 0 or cell[WEIGHT] == 0:
            continue
        is_first = to[WEIGHT] == 0
        if is_first:
            to[SHIFT] = cell[SHIFT]
        moved = cell[SHIFT] - to[SHIFT]
        to[WEIGHT] += cell[WEIGHT]
        to[FIRST_MOMENT] += cell[FIRST_MOMENT] + cell[WEIGHT] * moved
        to[SECOND_MOMENT] += cell[SECOND_MOMENT] + moved * (2 * cell[FIRST_MOMENT] + cell[WEIGHT] * moved)
        for k in range(MAXIMA, len(cell)):
            to[k] = cell[k] if is_first else np.maximum(to[k], cell[k])
