"""The one hot loop: compute every term for a tile of rows, and add each row into its cells.

The terms arrive as a list of instructions, so the loop is compiled once for all settings and metrics. It works on
raw addresses, which only `Kernel` takes, from arrays whose types and bounds it has checked.

A cell is a row of float64: its sums, padded to whole vectors, and then the tail that `vectors.py` describes. A table
with narrower cells gets only the first sums.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled import vectors
from offby.compiled.jit import hot, require_indexes
from offby.compiled.vectors import (
    ADDRESSES,
    FIRST_MOMENT,
    LANES,
    MAXIMA,
    SECOND_MOMENT,
    SHIFT,
    SUM_OVERALL,
    TILE,
    WEIGHT,
    floats,
)

Floats = NDArray[np.float64]
Ints = NDArray[Any]

_VECTOR_BYTES = 8 * LANES


@dataclass(frozen=True)
class CellLayout:
    sums: int
    maxima: int = 0
    has_tail: bool = False

    @property
    def tail_start(self) -> int:
        return _padded(self.sums)

    @property
    def width(self) -> int:
        return self.tail_start + (_padded(MAXIMA + self.maxima) if self.has_tail else 0)


@dataclass(frozen=True)
class Instructions:
    """Registers go by number. The first ones make up a cell, in its order."""

    layout: CellLayout
    register_count: int
    steps: Sequence[Sequence[int]]  # an opcode, then the registers of the result and three operands
    constants: Mapping[int, float]
    inputs: Sequence[int]  # filled from columns
    outputs: Sequence[int]  # wanted row by row
    overall_sums: int = 0  # how many there are for `SUM_OVERALL` to add to


@dataclass(frozen=True)
class KernelResult:
    overall: Floats
    outputs: Floats  # a row for each; it lasts until the next run


class Kernel:
    """One thread's memory for running the instructions."""

    def __init__(self, code: Instructions) -> None:
        steps = np.array(code.steps, np.int64).reshape(-1, 5)
        require_indexes(steps[:, 0].copy(), SUM_OVERALL + 1, "opcodes")
        if code.register_count < code.layout.width:
            raise ValueError("there must be a register for each part of a cell")
        self._layout = code.layout
        self._registers = aligned_zeros(code.register_count, TILE)
        self._scratch = aligned_zeros(LANES + 1, code.layout.width)
        self._overall = aligned_zeros(code.overall_sums, LANES)
        self._outputs = np.empty((len(code.outputs), 0))
        for register, value in code.constants.items():
            self._registers[register] = value
        sums, results = steps[:, 0] == SUM_OVERALL, np.empty(len(steps), np.int64)
        require_indexes(steps[sums, 1], code.overall_sums, "overall sums")
        results[sums], results[~sums] = _row_addresses(self._overall)[steps[sums, 1]], self._addresses(steps[~sums, 1])
        self._steps = np.column_stack([steps[:, 0], results, self._addresses(steps[:, 2:])])
        self._input_registers, self._output_registers = self._addresses(code.inputs), self._addresses(code.outputs)

    def run(self, columns: Sequence[Floats], tables: Sequence[Floats], cells: Ints) -> KernelResult:
        """Add each row into one cell of every table. `cells` has a row for each table, and a column for each row."""
        if cells.dtype != np.int32 or cells.ndim != 2 or not cells.flags.c_contiguous:
            raise TypeError("cells must be a contiguous matrix of int32")
        rows = cells.shape[1]
        for column, _ in zip(columns, self._input_registers, strict=True):
            _require_floats(column, (rows,))
        for table, numbers in zip(tables, cells, strict=True):
            narrower = CellLayout(min(table.shape[-1], self._layout.tail_start))
            _require_cells(table, self._layout if table.shape[-1] == self._layout.width else narrower, numbers)
        if self._outputs.shape[1] < rows:
            self._outputs = np.empty((len(self._outputs), rows + TILE + LANES))  # off a power of two, for the cache
        self._overall[:] = 0
        places = np.array([(table.ctypes.data, 8 * table.shape[1], g) for g, table in enumerate(tables)], np.int64)
        places = places.reshape(-1, 3)[np.argsort([-table.shape[1] for table in tables])]
        _run(
            np.column_stack([np.array([column.ctypes.data for column in columns], np.int64), self._input_registers]),
            self._steps,
            np.column_stack([self._output_registers, _row_addresses(self._outputs)]),
            self._registers.ctypes.data,
            8 * self._layout.tail_start,
            8 * self._layout.width,
            self._scratch.ctypes.data,
            places,
            (places[:, 1] > np.arange(0, 8 * self._layout.width, _VECTOR_BYTES)[:, np.newaxis]).sum(axis=1),
            cells,
            np.empty((len(tables), ADDRESSES), np.int64),
        )
        with np.errstate(all="ignore"):
            return KernelResult(self._overall.sum(axis=1), self._outputs[:, :rows])

    def _addresses(self, registers: Any) -> Ints:
        numbers = np.array(registers, np.int64)
        require_indexes(numbers, len(self._registers), "registers")
        return self._registers.ctypes.data + 8 * TILE * numbers


def absorb(target: Floats, cells: Ints, source: Floats, layout: CellLayout) -> None:
    """Merge the first cells of `source`, each into its cell of `target`."""
    _require_cells(target, layout, cells)
    _require_floats(source, (max(len(source), len(cells)), layout.width))
    _absorb(target, cells.astype(np.int64), source, layout.tail_start)


def aligned_zeros(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * width + LANES)
    start = -room.ctypes.data // 8 % LANES
    return room[start : start + rows * width].reshape(rows, width)


def _require_floats(array: Floats, shape: tuple[int, ...]) -> None:
    if array.dtype != np.float64 or not array.flags.c_contiguous:
        raise TypeError(f"the kernel takes contiguous float64, not {array.dtype} with strides {array.strides}")
    if array.shape != shape:
        raise ValueError(f"the kernel needs the shape {shape}, not {array.shape}")


def _require_cells(table: Floats, layout: CellLayout, numbers: Ints) -> None:
    _require_floats(table, (len(table), layout.width))
    if not table.flags.writeable:
        raise ValueError("the kernel cannot add into a read-only table")
    require_indexes(numbers, len(table), "cells")


def _padded(lanes: int) -> int:
    return math.ceil(lanes / LANES) * LANES


def _row_addresses(array: Floats) -> Ints:
    return array.ctypes.data + 8 * array.shape[1] * np.arange(len(array), dtype=np.int64)


@hot
def _run(
    inputs: Any,  # per column: its address, and its register's
    instructions: Any,  # opcode, then the addresses of the result and three operands
    outputs: Any,  # per term that is wanted row by row: its register's address, and its array's
    registers: int,  # the address of the first; they start with those that make up a cell
    sum_bytes: int,
    cell_bytes: int,
    scratch: int,  # the address of room for LANES cells and a spare one
    tables: Any,  # the widest first: the address of its first cell, the bytes of each, and its row in `cells`
    reaching: Any,  # per vector of a cell, how many tables have it
    cells: Any,  # per table and row, the row's cell
    addresses: Any,  # room for those of a tile's cells
) -> None:
    rows = cells.shape[1]
    for start in range(0, rows, TILE):
        size = min(TILE, rows - start)
        for k in range(len(inputs)):
            _copy(inputs[k, 1], inputs[k, 0] + 8 * start, size)
        for k in range(len(instructions)):
            step = instructions[k]
            if step[0] != SUM_OVERALL:
                vectors.execute(step[0], step[1], step[2], step[3], step[4])
            elif size == TILE:
                vectors.add_products(step[1], step[2], step[3])
            else:
                for i in range(size):
                    floats(step[1])[0] += floats(step[2])[i] * floats(step[3])[i]
        for k in range(len(outputs)):
            _copy(outputs[k, 1] + 8 * start, outputs[k, 0], size)
        _address_cells(addresses, tables, cells, start, scratch + LANES * cell_bytes)
        for first in range(0, size, LANES):
            for k in range(len(inputs)):  # the next tile's, a line at a time, so that they come while this one is added
                vectors.prefetch(inputs[k, 0] + 8 * (start + TILE + first))
            for k in range(len(outputs)):
                vectors.prefetch(outputs[k, 1] + 8 * (start + TILE + first))
            of_rows = addresses.ctypes.data + 8 * first
            for part in range(sum_bytes // _VECTOR_BYTES):
                offset = part * _VECTOR_BYTES
                vectors.add_to_cells(of_rows, reaching[part], offset, registers + offset * TILE + 8 * first)
            for offset in range(sum_bytes, cell_bytes, _VECTOR_BYTES):
                vectors.transpose(scratch + offset, cell_bytes, registers + offset * TILE + 8 * first)
            for k in range(min(LANES, size - first) if sum_bytes < cell_bytes else 0):
                tail = scratch + k * cell_bytes + sum_bytes
                for g in range(reaching[-1] if floats(tail)[WEIGHT] > 0 else 0):
                    _extend_tail(addresses[g, first + k] + sum_bytes, tail, cell_bytes - sum_bytes)
                    vectors.prefetch(addresses[g, first + k + LANES] + sum_bytes)


@hot
def _copy(target: int, source: int, size: int) -> None:
    to, values = floats(target), floats(source)
    for i in range(size):
        to[i] = values[i]


@hot
def _address_cells(addresses: Any, tables: Any, cells: Any, start: int, spare: int) -> None:
    """Rows are added eight at a time. Those past the end go to the `spare` cell."""
    known = min(ADDRESSES, cells.shape[1] - start)
    for g in range(len(tables)):
        table, width, numbers, out = tables[g, 0], tables[g, 1], cells[tables[g, 2], start:], addresses[g]
        for i in range(known):
            out[i] = table + numbers[i] * width
        for i in range(known, ADDRESSES):
            out[i] = spare


@hot
def _extend_tail(cell: int, row: int, tail_bytes: int) -> None:
    is_first = floats(cell)[WEIGHT] == 0
    vectors.extend_tail(cell, row)
    for offset in range(_VECTOR_BYTES, tail_bytes, _VECTOR_BYTES):
        vectors.extend_maxima(cell + offset, row + offset, is_first)


@hot
def _absorb(target: Any, cells: Any, source: Any, lane_count: int) -> None:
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
