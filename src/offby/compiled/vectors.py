"""The kernel's vector operations, as Numba intrinsics on raw addresses.

Numba's own loops would check for overlap and a ragged end on every call. These are unrolled, and LLVM lowers them
to whatever vectors the processor has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 128  # rows in a register
LANES = 8  # floats in a vector
HALF_VECTOR = 4
ADDRESSES = TILE + LANES  # of cells, for a tile's rows and for those that are fetched in advance

# A cell's tail. The actuals are summed as distances from the first that the cell saw, its SHIFT, which keeps their
# variance exact at any offset. A row's tail has its actual at SHIFT and its weight at WEIGHT.
SHIFT, WEIGHT, FIRST_MOMENT, SECOND_MOMENT, MAXIMA = range(5)

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS, _ONES = (ir.Constant(_VECTOR, [value] * LANES) for value in (0.0, 1.0))


def _true(b: Any, x: Any) -> Any:
    return b.fcmp_unordered("!=", x, _ZEROS)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda b, x, y, z: b.select(
        (b.fcmp_unordered if sign == "!=" else b.fcmp_ordered)(sign, x, y), _ONES, _ZEROS
    )


def _square_root(b: Any, x: Any) -> Any:
    kind = ir.FunctionType(x.type, [x.type])
    return b.call(cgutils.get_or_insert_function(b.module, kind, f"llvm.sqrt.v{LANES}f64"), [x])


def _extreme(sign: str) -> Callable[..., Any]:
    """NumPy's maximum or minimum, which is NaN if either side is."""
    return lambda b, x, y, z=None: b.select(b.or_(b.fcmp_ordered(sign, x, y), b.fcmp_unordered("uno", x, x)), x, y)


_EMITTERS: dict[Any, Callable[..., Any]] = {
    np.positive: lambda b, x, y, z: x,
    np.add: lambda b, x, y, z: b.fadd(x, y),
    np.subtract: lambda b, x, y, z: b.fsub(x, y),
    np.multiply: lambda b, x, y, z: b.fmul(x, y),
    np.divide: lambda b, x, y, z: b.fdiv(x, y),
    np.negative: lambda b, x, y, z: b.fneg(x),
    np.absolute: lambda b, x, y, z: b.select(b.fcmp_ordered("<=", x, _ZEROS), b.fsub(_ZEROS, x), x),
    np.sqrt: lambda b, x, y, z: _square_root(b, x),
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
SUM_OVERALL = len(OPCODES)  # its "result" is the number of an overall sum, to which it adds its operands' products


def _integer(value: int, bits: int = 64) -> Any:
    return ir.Constant(ir.IntType(bits), value)


def _load(b: Any, address: Any, vector_number: int = 0) -> Any:
    return b.load(b.gep(b.inttoptr(address, _VECTOR.as_pointer()), [_integer(vector_number)]), align=8)


def _store(b: Any, vector: Any, address: Any, vector_number: int = 0) -> None:
    b.store(vector, b.gep(b.inttoptr(address, _VECTOR.as_pointer()), [_integer(vector_number)]), align=8)


def _pick(b: Any, x: Any, y: Any, lanes: list[int]) -> Any:
    """Lanes of x, numbered from 0, and of y, numbered from LANES."""
    return b.shuffle_vector(x, y, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))


def _broadcast(b: Any, x: Any, lane: int) -> Any:
    return _pick(b, x, x, [lane] * LANES)


def _with(b: Any, x: Any, y: Any, *lanes: int) -> Any:
    """x, with these lanes taken from y."""
    return _pick(b, x, y, [lane + LANES * (lane in lanes) for lane in range(LANES)])


def _void(arguments: int, emit: Callable[..., None]) -> Any:
    return types.void(*[types.int64] * arguments), lambda context, b, signature, args: emit(b, *args)


@intrinsic
def execute(typing: Any, opcode: Any, target: Any, x: Any, y: Any, z: Any) -> Any:
    """One instruction on whole registers."""

    def emit(b: Any, opcode: Any, target: Any, *operands: Any) -> None:
        done = b.append_basic_block("done")
        switch = b.switch(opcode, done)
        for code, emitter in enumerate(_EMITTERS.values()):
            switch.add_case(code, block := b.append_basic_block("op"))
            b.position_at_end(block)
            for vector_number in range(TILE // LANES):
                _store(
                    b, emitter(b, *(_load(b, operand, vector_number) for operand in operands)), target, vector_number
                )
            b.branch(done)
        b.position_at_end(done)

    return _void(5, emit)


def _transposed(b: Any, source: Any) -> list[Any]:
    """Eight rows of eight consecutive registers, from one vector per register to one per row."""
    vectors = [_load(b, source, lane * TILE // LANES) for lane in range(LANES)]
    # Swap ever larger blocks across the diagonal. On processors with shorter vectors, the last swaps are free.
    for size in (1, 2, 4):
        upper = [LANES + lane - size if lane & size else lane for lane in range(LANES)]
        lower = [lane + size for lane in upper]
        for first in (number for number in range(LANES) if not number & size):
            x, y = vectors[first], vectors[first + size]
            vectors[first], vectors[first + size] = _pick(b, x, y, upper), _pick(b, x, y, lower)
    return vectors


@intrinsic
def transpose(typing: Any, target: Any, stride: Any, source: Any) -> Any:
    """Store `_transposed` rows, `stride` bytes apart."""

    def emit(b: Any, target: Any, stride: Any, source: Any) -> None:
        for row, vector in enumerate(_transposed(b, source)):
            _store(b, vector, b.add(target, b.mul(stride, _integer(row))))

    return _void(3, emit)


@intrinsic
def add_to_cells(typing: Any, cells: Any, tables: Any, offset: Any, source: Any) -> Any:
    """Add `_transposed` rows at `offset` into their cells of each table, and fetch those of the next eight rows.

    `cells` points into a matrix of addresses, with `ADDRESSES` of them for each table.
    """

    def emit(b: Any, cells: Any, tables: Any, offset: Any, source: Any) -> None:
        vectors, addresses = _transposed(b, source), b.inttoptr(cells, ir.IntType(64).as_pointer())
        with cgutils.for_range(b, tables) as loop:
            of_table = b.gep(addresses, [b.mul(loop.index, _integer(ADDRESSES))])
            for row, vector in enumerate(vectors):
                cell, coming = (b.add(b.load(b.gep(of_table, [_integer(row + k)])), offset) for k in (0, LANES))
                _store(b, b.fadd(_load(b, cell), vector), cell)
                _prefetch(b, coming)

    return _void(4, emit)


@intrinsic
def add_products(typing: Any, target: Any, x: Any, y: Any) -> Any:
    """Of two whole registers, into one vector."""

    def emit(b: Any, target: Any, x: Any, y: Any) -> None:
        vectors = [b.fmul(_load(b, x, number), _load(b, y, number)) for number in range(TILE // LANES)]
        while len(vectors) > 1:
            vectors = [b.fadd(x, y) for x, y in zip(vectors[::2], vectors[1::2], strict=True)]
        _store(b, b.fadd(_load(b, target), vectors[0]), target)

    return _void(3, emit)


@intrinsic
def add_weighted(typing: Any, target: Any, weight: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Four numbers, each times the weight, into half a vector."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        target, weight, *numbers = args
        kind = ir.VectorType(ir.DoubleType(), HALF_VECTOR)
        terms = weights = ir.Constant(kind, None)
        for lane, number in enumerate(numbers):
            terms = b.insert_element(terms, number, _integer(lane, 32))
            weights = b.insert_element(weights, weight, _integer(lane, 32))
        sums = b.inttoptr(target, kind.as_pointer())
        b.store(b.fadd(b.load(sums, align=8), b.fmul(weights, terms)), sums, align=8)

    return types.void(types.uint64, *[types.float64] * (1 + HALF_VECTOR)), emit


@intrinsic
def extend_tail(typing: Any, cell: Any, row: Any) -> Any:
    """The first vector of a cell's tail, by a row of positive weight."""

    def emit(b: Any, cell: Any, row: Any) -> None:
        old, new, moments = _load(b, cell), _load(b, row), (WEIGHT, FIRST_MOMENT, SECOND_MOMENT)
        old = b.select(_true(b, _broadcast(b, old, WEIGHT)), old, _with(b, new, _ZEROS, *moments))
        distance = _broadcast(b, b.fsub(new, old), SHIFT)
        terms = b.fmul(_broadcast(b, new, WEIGHT), _with(b, _ONES, distance, FIRST_MOMENT, SECOND_MOMENT))
        sums = b.fadd(old, b.fmul(terms, _with(b, _ONES, distance, SECOND_MOMENT)))
        _store(b, _with(b, _with(b, old, sums, *moments), _extreme(">")(b, old, new), *range(MAXIMA, LANES)), cell)

    return _void(2, emit)


@intrinsic
def extend_maxima(typing: Any, cell: Any, row: Any, is_first: Any) -> Any:
    """A later vector of a cell's tail, which holds only maxima."""

    def emit(b: Any, cell: Any, row: Any, is_first: Any) -> None:
        new = _load(b, row)
        _store(
            b, b.select(b.icmp_signed("!=", is_first, _integer(0)), new, _extreme(">")(b, _load(b, cell), new)), cell
        )

    return _void(3, emit)


def _prefetch(b: Any, address: Any) -> None:
    pointer, options = ir.IntType(8).as_pointer(), [_integer(count, 32) for count in (1, 3, 1)]  # write, keep, data
    kind = ir.FunctionType(ir.VoidType(), [pointer, *[ir.IntType(32)] * 3])
    b.call(cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0"), [b.inttoptr(address, pointer), *options])


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    return _void(1, _prefetch)


@intrinsic
def floats(typing: Any, address: Any) -> Any:
    pointer = ir.DoubleType().as_pointer()
    return types.CPointer(types.float64)(types.int64), lambda context, b, signature, args: b.inttoptr(args[0], pointer)
