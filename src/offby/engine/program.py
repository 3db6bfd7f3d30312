"""From the sums that an analysis wants to the instructions that the kernel runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from offby.compiled import kernel
from offby.compiled.vectors import LANES, MAXIMA, OPCODES, SHIFT, TILE, WEIGHT
from offby.metrics.expression import ONE, ZERO, Floats, Ints, Node, additive_parts, apply
from offby.reading.batch import Batch


@lru_cache(maxsize=65536)
def weighted_parts(node: Node, weight: Node, power: int | None) -> list[tuple[float, Node]]:
    """The per-row terms, with their factors, whose sums make up Σ weightᵖᵒʷᵉʳ × node.

    Rows of zero weight add nothing, unless `power` is None.
    """
    if weight == ONE or power is None:
        return additive_parts(node)
    factor, counts = [ONE, weight, apply(np.square, weight)][power], Node(np.greater, weight, ZERO)
    return [
        (share, Node(np.where, counts, apply(np.multiply, factor, part), ZERO)) for share, part in additive_parts(node)
    ]


@dataclass
class AggregationPlan:
    """What one pass over the rows must find out. The dicts are ordered sets."""

    actual: Node
    weight: Node = ONE
    sliced: dict[Node, None] = field(default_factory=lambda: {ONE: None})  # the first lane counts the rows
    overall: dict[Node, None] = field(default_factory=dict)
    maxima: dict[Node, None] = field(default_factory=dict)
    quantiles: dict[Node, set[float]] = field(default_factory=dict)  # with their levels
    variance: bool = False

    def sum(self, node: Node, power: int | None = 1, *, sliced: bool = True) -> None:
        for _, part in weighted_parts(node, self.weight, power):
            (self.sliced if sliced else self.overall)[part] = None

    def program(self, outputs: Sequence[Node] = ()) -> "Program":
        tail = (self.weight, self.actual, *self.maxima) if self.maxima or self.variance else ()
        overall = tuple(node for node in self.overall if node not in self.sliced)
        return _program(tuple(self.sliced), overall, tail, tuple(dict.fromkeys(outputs)))


def aligned_zeros(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * width + LANES)
    start = -room.ctypes.data // 8 % LANES
    return room[start : start + rows * width].reshape(rows, width)


class Program:
    """Every distinct term gets a register of TILE rows. Those that make up a cell come first, in its order."""

    def __init__(
        self, sliced: tuple[Node, ...], overall: tuple[Node, ...], tail: tuple[Node, ...], outputs: tuple[Node, ...]
    ) -> None:
        self.lanes = {node: at for at, node in enumerate(sliced)}
        self.overall, self.tail, self.outputs = overall, tail, outputs
        self.lane_count = _padded(len(sliced))
        self.width = self.lane_count + (_padded(MAXIMA + len(tail) - 2) if tail else 0)
        self.registers: dict[Node, int] = {}
        self.inputs: list[Node] = []
        self.instructions: list[list[int]] = []
        self.register_count = self.width
        for node in (*sliced, *overall, *outputs):
            self._place(node)
        for at, node in zip([WEIGHT, SHIFT, *range(MAXIMA, self.width)], tail, strict=False):
            self.instructions.append([OPCODES[np.positive], self.lane_count + at, *[self._place(node)] * 3])
        self.columns = list(dict.fromkeys(name for node in self.inputs for name in node.columns()))

    def _place(self, node: Node) -> int:
        if node not in self.registers:
            operands = [self._place(arg) for arg in node.args] if node.op in OPCODES else []
            self.registers[node] = register = self.lanes.get(node, self.register_count)
            self.register_count += node not in self.lanes
            if operands:
                self.instructions.append([OPCODES[node.op], register, *(operands * 3)[:3]])
            elif not node.is_constant:
                self.inputs.append(node)
        return self.registers[node]


_program = lru_cache(maxsize=32)(Program)


def _padded(lanes: int) -> int:
    return math.ceil(lanes / LANES) * LANES


class Machine:
    """One thread's memory for running a program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._registers = aligned_zeros(program.register_count, TILE)
        self._scratch = aligned_zeros(LANES, program.width)
        self._overall = aligned_zeros(len(program.overall), LANES)
        self._outputs = np.empty((len(program.outputs), 0))
        for node, register in program.registers.items():
            if node.is_constant:
                self._registers[register] = node.op
        self._instructions = np.array(program.instructions, np.int64).reshape(-1, 5)
        self._instructions[:, 1:] = self._registers.ctypes.data + 8 * TILE * self._instructions[:, 1:]
        self._from, self._to = self._addresses(program.outputs), self._addresses(program.inputs)
        self._summed = np.column_stack([self._addresses(program.overall), _row_addresses(self._overall)])

    def run(self, batch: Batch, tables: Sequence[Floats], cells: Ints) -> tuple[Floats, dict[Node, Floats]]:
        """Add the rows into their `cells`. Gives the overall sums, and outputs that last until the next run."""
        program, rows, known = self.program, len(batch), dict[Node, Floats]()
        inputs = [np.ascontiguousarray(np.broadcast_to(n.evaluate(batch.numbers, known), rows)) for n in program.inputs]
        if self._outputs.shape[1] < rows:
            self._outputs = np.empty((len(program.outputs), rows + TILE + LANES))  # off a power of two, for the cache
        self._overall[:] = 0
        kernel.run(
            np.column_stack([np.array([each.ctypes.data for each in inputs], np.int64), self._to]),
            self._instructions,
            np.column_stack([self._from, _row_addresses(self._outputs)]),
            self._summed,
            self._registers.ctypes.data,
            8 * program.lane_count,
            8 * program.width,
            self._scratch.ctypes.data,
            np.array([table.ctypes.data for table in tables], np.int64),
            cells,
        )
        with np.errstate(all="ignore"):
            return self._overall.sum(axis=1), dict(zip(program.outputs, self._outputs[:, :rows], strict=True))

    def _addresses(self, nodes: Sequence[Node]) -> Ints:
        return self._registers.ctypes.data + 8 * TILE * np.array([self.program.registers[n] for n in nodes], np.int64)


def _row_addresses(array: Floats) -> Ints:
    return array.ctypes.data + 8 * array.shape[1] * np.arange(len(array), dtype=np.int64)
