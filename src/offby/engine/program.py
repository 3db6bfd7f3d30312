"""From the sums that an analysis wants to the instructions that the kernel runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from offby.compiled.kernel import CellLayout, Instructions, Kernel
from offby.compiled.vectors import MAXIMA, OPCODES, SHIFT, WEIGHT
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


class Program:
    """Every distinct term gets a register. Those that make up a cell come first, in its order."""

    def __init__(
        self, sliced: tuple[Node, ...], overall: tuple[Node, ...], tail: tuple[Node, ...], outputs: tuple[Node, ...]
    ) -> None:
        self.lanes = {node: at for at, node in enumerate(sliced)}
        self.overall, self.tail, self.outputs = overall, tail, outputs
        self.layout = CellLayout(len(sliced), max(len(tail) - 2, 0), bool(tail))
        self.lane_count, self.width = self.layout.tail_start, self.layout.width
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


class Machine:
    def __init__(self, program: Program) -> None:
        self.program, registers = program, program.registers
        constants = {register: node.op for node, register in registers.items() if node.is_constant}
        ends = ([registers[node] for node in nodes] for nodes in (program.inputs, program.outputs, program.overall))
        self._kernel = Kernel(
            Instructions(program.layout, program.register_count, program.instructions, constants, *ends)
        )

    def run(self, batch: Batch, tables: Sequence[Floats], cells: Ints) -> tuple[Floats, dict[Node, Floats]]:
        program, rows, known = self.program, len(batch), dict[Node, Floats]()
        inputs = [np.ascontiguousarray(np.broadcast_to(n.evaluate(batch.numbers, known), rows)) for n in program.inputs]
        result = self._kernel.run(inputs, tables, cells)
        return result.overall, dict(zip(program.outputs, result.outputs, strict=True))
