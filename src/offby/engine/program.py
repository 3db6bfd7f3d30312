"""From the terms of a plan to the instructions that the kernel runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from offby.aggregates.plan import AggregationPlan
from offby.compiled.kernel import CellLayout, Instructions, Kernel
from offby.compiled.vectors import MAXIMA, OPCODES, SHIFT, WEIGHT
from offby.metrics.expression import Floats, Ints, Node
from offby.reading.batch import Batch

_OPERANDS = 3  # of every instruction; one that needs fewer repeats them


@dataclass(frozen=True)
class Terms:
    sums: tuple[Node, ...]  # in every cell
    overall: tuple[Node, ...]  # summed only over all rows
    maxima: tuple[Node, ...]
    outputs: tuple[Node, ...]  # wanted row by row
    weight: Node
    actual: Node | None  # set where cells have a tail, which holds the actuals' moments and the maxima


def program_for(plan: AggregationPlan, outputs: Sequence[Node]) -> "Program":
    overall = tuple(term for term in plan.overall_sums if term not in plan.sliced_sums)
    actual = plan.actual if plan.maxima or plan.actual_variance else None
    distinct_outputs = tuple(dict.fromkeys(outputs))
    return _program(Terms(tuple(plan.sliced_sums), overall, tuple(plan.maxima), distinct_outputs, plan.weight, actual))


class Program:
    """Every distinct term gets a register. Those that make up a cell come first, in its order."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.layout = CellLayout(len(terms.sums), len(terms.maxima), has_tail=terms.actual is not None)
        self.registers: dict[Node, int] = {}
        self.inputs: list[Node] = []  # columns, and whatever the kernel has no instruction for
        self._in_cell = {term: register for register, term in enumerate(terms.sums)}
        self._steps: list[list[int]] = []
        self._register_count = self.layout.width
        for term in (*terms.sums, *terms.overall, *terms.outputs):
            self._register(term)
        if terms.actual is not None:
            for part, term in ((WEIGHT, terms.weight), (SHIFT, terms.actual), *enumerate(terms.maxima, MAXIMA)):
                source = self._register(term)
                self._steps.append([OPCODES[np.positive], self.layout.tail_start + part, *[source] * _OPERANDS])
        self.columns = list(dict.fromkeys(name for term in self.inputs for name in term.columns()))

    def instructions(self) -> Instructions:
        return Instructions(
            self.layout,
            self._register_count,
            self._steps,
            constants={register: term.op for term, register in self.registers.items() if term.is_constant},
            inputs=[self.registers[term] for term in self.inputs],
            outputs=[self.registers[term] for term in self.terms.outputs],
            overall=[self.registers[term] for term in self.terms.overall],
        )

    def _register(self, term: Node) -> int:
        """The term's register, with the steps that fill it added on first use."""
        if term not in self.registers:
            operands = [self._register(arg) for arg in term.args] if term.op in OPCODES else []
            self.registers[term] = register = self._in_cell.get(term, self._register_count)
            self._register_count += term not in self._in_cell
            if operands:
                self._steps.append([OPCODES[term.op], register, *(operands * _OPERANDS)[:_OPERANDS]])
            elif not term.is_constant:
                self.inputs.append(term)
        return self.registers[term]


_program = lru_cache(maxsize=32)(Program)


@dataclass(frozen=True)
class Computed:
    overall: Floats  # the batch's sum of each overall term
    outputs: dict[Node, Floats]  # these last until the next batch


class Machine:
    """Runs a program on one thread's batches."""

    def __init__(self, program: Program) -> None:
        self._program, self._kernel = program, Kernel(program.instructions())

    def run(self, batch: Batch, tables: Sequence[Floats], cells: Ints) -> Computed:
        """Add each row into one cell of every table."""
        known: dict[Node, Floats] = {}
        inputs = (np.broadcast_to(term.evaluate(batch.numbers, known), len(batch)) for term in self._program.inputs)
        result = self._kernel.run(list(map(np.ascontiguousarray, inputs)), tables, cells)
        return Computed(result.overall, dict(zip(self._program.terms.outputs, result.outputs, strict=True)))
