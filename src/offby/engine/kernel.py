"""The one hot loop: compute every term for a tile of rows, and add each row into its cells.

The terms arrive as a list of instructions, so the loop is compiled once for all settings and metrics. It works on
raw addresses, which `program.py` and `tables.py` supply from arrays that they keep alive.

A cell is a row of float64: its sums, padded to a multiple of eight, and then the tail that `SHIFT` to `MAXIMA` name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from offby.compiled import compiled

TILE = 64
LANES = 8

# The actuals are summed as distances from the first that the cell saw, which keeps their variance exact at any offset.
SHIFT, WEIGHT, FIRST_MOMENT, SECOND_MOMENT, MAXIMA = range(5)

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS, _ONES = (ir.Constant(_VECTOR, [value] * LANES) for value in (0.0, 1.0))


def _true(b: Any, x: Any) -> Any:
    return b.fcmp_unordered("!=", x, _ZEROS)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda b, x, y, z: b.select(
        (b.fcmp_unordered if sign == "!=" else b.fcmp_ordered)(sign, x, y), _ONES, _ZEROS
    )


def _extreme(sign: str) -> Callable[..., Any]:
    """NumPy's maximum or minimum, which is NaN if either side is."""
    return lambda b, x, y, z: b.select(b.or_(b.fcmp_ordered(sign, x, y), b.fcmp_unordered("uno", x, x)), x, y)


_EMITTERS: dict[Any, Callable[..., Any]] = {
    np.add: lambda b, x, y, z: b.fadd(x, y),
    np.subtract: lambda b, x, y, z: b.fsub(x, y),
    np.multiply: lambda b, x, y, z: b.fmul(x, y),
    np.divide: lambda b, x, y, z: b.fdiv(x, y),
    np.negative: lambda b, x, y, z: b.fneg(x),
    np.absolute: lambda b, x, y, z: b.select(b.fcmp_ordered("<=", x, _ZEROS), b.fsub(_ZEROS, x), x),
    np.maximum: _extreme(">"),
    np.minimum: _extreme("<"),
    np.less: _comparison("<"),
    np.less_equal: _comparison("<="),
    np.greater: _comparison(">"),
    np.greater_equal: _comparison(">="),
    np.equal: _comparison("=="),
    np.not_equal: _comparison("!="),
    np.logical_and: lambda b, x, y, z: b.select(b.and_(_true(b, x), _true(b, y)), _ONES, _ZEROS),
    np.logical_or: lambda b, x, y, z: b.select(b.or_(_true(b, x), _true(b, y)), _ONES, _ZEROS),
    np.logical_not: lambda b, x, y, z: b.select(_true(b, x), _ZEROS, _ONES),
    np.where: lambda b, x, y, z: b.select(_true(b, x), y, z),
}
OPCODES = {op: code for code, op in enumerate(_EMITTERS)}  # NumPy itself computes whatever is not among them


def _at(builder: Any, address: Any, vectors: int = 0) -> Any:
    return builder.gep(builder.inttoptr(address, _VECTOR.as_pointer()), [ir.Constant(ir.IntType(64), vectors)])


def _load(builder: Any, address: Any, vectors: int = 0) -> Any:
    return builder.load(_at(builder, address, vectors), align=8)


@intrinsic
def _execute(typing: Any, opcode: Any, target: Any, x: Any, y: Any, z: Any) -> Any:
    """One instruction on a whole tile."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        done = builder.append_basic_block("done")
        switch = builder.switch(args[0], done)
        for code, emitter in enumerate(_EMITTERS.values()):
            block = builder.append_basic_block("op")
            switch.add_case(code, block)
            builder.position_at_end(block)
            for at in range(TILE // LANES):
                result = emitter(builder, *(_load(builder, operand, at) for operand in args[2:]))
                builder.store(result, _at(builder, args[1], at), align=8)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 5), emit


@intrinsic
def _transpose(typing: Any, target: Any, target_stride: Any, source: Any) -> Any:
    """Eight rows of eight consecutive registers, from one vector per register to one per row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = [_load(builder, args[2], at * TILE // LANES) for at in range(LANES)]
        for _ in range(3):
            halves = [[half + k // 2 + LANES * (k % 2) for k in range(LANES)] for half in (0, LANES // 2)]
            masks = [ir.Constant(ir.VectorType(ir.IntType(32), LANES), half) for half in halves]
            vectors = [builder.shuffle_vector(vectors[k], vectors[k + 4], mask) for k in range(4) for mask in masks]
        for row, vector in enumerate(vectors):
            address = builder.add(args[0], builder.mul(args[1], ir.Constant(ir.IntType(64), row)))
            builder.store(vector, _at(builder, address), align=8)

    return types.void(*[types.int64] * 3), emit


@intrinsic
def _add_vector(typing: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(builder.fadd(_load(builder, args[0]), _load(builder, args[1])), _at(builder, args[0]), align=8)

    return types.void(types.int64, types.int64), emit


@intrinsic
def _floats(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), emit


@compiled
def run(
    inputs: Any,  # per column: its address, and its register's
    instructions: Any,  # opcode, then the addresses of the result and three operands
    outputs: Any,  # per term that is wanted row by row: its register's address, and its array's
    overall: Any,  # per term that is only summed over all rows: its register's address, and its TILE partial sums'
    lanes: int,  # the address of the first of the registers that are summed per cell
    lane_count: int,
    tail: Any,  # the addresses of the registers of the weight, the actual and each term whose maximum is kept
    scratch: int,  # the address of room for TILE cells
    tables: Any,  # per grouping, the address of its first cell
    cells: Any,  # per grouping and row, the row's cell
    cell_bytes: int,
) -> None:
    rows, sum_bytes = cells.shape[1], 8 * lane_count
    for start in range(0, rows, TILE):
        size = min(TILE, rows - start)
        for k in range(len(inputs)):
            _copy(inputs[k, 1], inputs[k, 0] + 8 * start, size)
        for k in range(len(instructions)):
            _execute(instructions[k, 0], instructions[k, 1], instructions[k, 2], instructions[k, 3], instructions[k, 4])
        for k in range(len(outputs)):
            _copy(outputs[k, 1] + 8 * start, outputs[k, 0], size)
        for k in range(len(overall)):
            if size == TILE:
                for at in range(0, 8 * TILE, 8 * LANES):
                    _add_vector(overall[k, 1], overall[k, 0] + at)
            else:
                for i in range(size):
                    _floats(overall[k, 1])[0] += _floats(overall[k, 0])[i]
        if len(tables) == 0:
            continue
        for lane in range(0, lane_count, LANES):
            for i in range(0, TILE, LANES):
                _transpose(scratch + i * sum_bytes + 8 * lane, sum_bytes, lanes + 8 * (lane * TILE + i))
        for g in range(len(tables)):
            for i in range(size):
                cell, row = tables[g] + cells[g, np.uint64(start + i)] * cell_bytes, scratch + i * sum_bytes
                at = 0
                while at < sum_bytes:
                    _add_vector(cell + at, row + at)
                    at += 8 * LANES
                if len(tail):
                    _extend_tail(_floats(cell + sum_bytes), tail, i)


@compiled
def _copy(target: int, source: int, size: int) -> None:
    to, values = _floats(target), _floats(source)
    for i in range(size):
        to[i] = values[i]


@compiled
def _extend_tail(cell: Any, tail: Any, i: int) -> None:
    weight = _floats(tail[0])[i]
    if weight > 0:
        actual, first = _floats(tail[1])[i], cell[WEIGHT] == 0
        if first:
            cell[SHIFT] = actual
        distance = actual - cell[SHIFT]
        cell[WEIGHT] += weight
        cell[FIRST_MOMENT] += weight * distance
        cell[SECOND_MOMENT] += weight * distance * distance
        for k in range(len(tail) - 2):
            value = _floats(tail[2 + k])[i]
            if first or not value <= cell[MAXIMA + k]:
                cell[MAXIMA + k] = value


@compiled
def absorb(target: Any, cells: Any, source: Any, lane_count: int) -> None:
    """Merge each cell of `source` into its cell of `target`."""
    for i in range(len(cells)):
        to, cell = target[cells[i]], source[i]
        for k in range(lane_count):
            to[k] += cell[k]
        to, cell = to[lane_count:], cell[lane_count:]
        if len(cell) == 0 or cell[WEIGHT] == 0:
            continue
        first = to[WEIGHT] == 0
        if first:
            to[SHIFT] = cell[SHIFT]
        moved = cell[SHIFT] - to[SHIFT]
        to[WEIGHT] += cell[WEIGHT]
        to[FIRST_MOMENT] += cell[FIRST_MOMENT] + cell[WEIGHT] * moved
        to[SECOND_MOMENT] += cell[SECOND_MOMENT] + moved * (2 * cell[FIRST_MOMENT] + cell[WEIGHT] * moved)
        for k in range(MAXIMA, len(cell)):
            if first or not cell[k] <= to[k]:
                to[k] = cell[k]
