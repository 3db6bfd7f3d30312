"""From the terms of a plan to the instructions that the kernel runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import numpy as np

from offby.aggregates.plan import AggregationPlan
from offby.compiled.kernel import CellLayout, Instructions, Kernel
from offby.compiled.vectors import MAXIMA, OPCODES, SHIFT, SUM_OVERALL, WEIGHT
from offby.metrics.expression import ONE, Floats, Ints, Node
from offby.reading.batch import Batch

_OPERANDS = 3  # of every instruction; one that needs fewer repeats them


@dataclass(frozen=True)
class Terms:
    sums: tuple[Node, ...]  # in every slice; those that are also wanted by block come first
    overall: tuple[Node, ...]  # summed only over all rows
    maxima: tuple[Node, ...]
    outputs: tuple[Node, ...]  # wanted row by row
    weight: Node
    actual: Node | None  # set where cells have a tail, which holds the actuals' moments and the maxima


def program_for(plan: AggregationPlan, outputs: Sequence[Node]) -> "Program":
    overall = tuple(term for term in plan.overall_sums if term not in plan.sliced_sums)
    actual = plan.actual if plan.maxima or plan.actual_variance else None
    distinct_outputs = tuple(dict.fromkeys(outputs))
    sums = tuple(plan.block_sums | plan.sliced_sums)
    return _program(Terms(sums, overall, tuple(plan.maxima), distinct_outputs, plan.weight, actual))


@dataclass(frozen=True)
class _Step:
    opcode: int
    result: Node | int  # a term, or else a part of the cell's tail or the number of an overall sum
    operands: tuple[Node, ...]


class Program:
    """The registers that make up a cell come first, in its order. Others are reused, so as to stay in the cache."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.layout = CellLayout(len(terms.sums), len(terms.maxima), has_tail=terms.actual is not None)
        self._leaves: dict[Node, None] = {}  # constants, columns, and whatever the kernel has no instruction for
        self.computed: set[Node] = set()
        self._steps: list[_Step] = []
        for term in (*terms.sums, *terms.outputs):
            self._compute(term)
        for number, term in enumerate(terms.overall):
            self._add(_Step(SUM_OVERALL, number, term.args if term.op is np.multiply else (term, ONE)))
        if terms.actual is not None:
            for part, term in ((WEIGHT, terms.weight), (SHIFT, terms.actual), *enumerate(terms.maxima, MAXIMA)):
                self._add(_Step(OPCODES[np.positive], self.layout.tail_start + part, (term,)))
        self.inputs = [term for term in self._leaves if not term.is_constant]
        self.columns = list(dict.fromkeys(name for term in self.inputs for name in term.columns()))

    @cached_property
    def instructions(self) -> Instructions:
        registers = {term: register for register, term in enumerate(self.terms.sums)}
        fresh, free = count(self.layout.width), list[int]()
        lasting = {**dict.fromkeys(self.terms.sums), **self._leaves, **dict.fromkeys(self.terms.outputs)}
        registers |= {term: next(fresh) for term in lasting if term not in registers}
        last_use = {term: step for step in self._steps for term in step.operands if term not in lasting}
        steps = []
        for step in self._steps:
            operands = [registers[term] for term in step.operands]
            free += [registers[term] for term in dict.fromkeys(step.operands) if last_use.get(term) is step]
            if isinstance(step.result, Node) and step.result not in registers:
                registers[step.result] = free.pop() if free else next(fresh)
            result = registers[step.result] if isinstance(step.result, Node) else step.result
            steps.append([step.opcode, result, *(operands * _OPERANDS)[:_OPERANDS]])
        return Instructions(
            self.layout,
            next(fresh),
            steps,
            constants={registers[term]: term.op for term in self._leaves if term.is_constant},
            inputs=[registers[term] for term in self.inputs],
            outputs=[registers[term] for term in self.terms.outputs],
            overall_sums=len(self.terms.overall),
        )

    def _compute(self, term: Node) -> None:
        if term.op not in OPCODES:
            self._leaves[term] = None
        elif term not in self.computed:
            self.computed.add(term)
            self._add(_Step(OPCODES[term.op], term, term.args))

    def _add(self, step: _Step) -> None:
        """After the steps that compute its operands."""
        for term in step.operands:
            self._compute(term)
        self._steps.append(step)


_program = lru_cache(maxsize=32)(Program)


@dataclass(frozen=True)
class Computed:
    overall: Floats  # the batch's sum of each overall term
    outputs: dict[Node, Floats]  # these last until the next batch


class Machine:
    """Runs a program on one thread's batches."""

    def __init__(self, program: Program) -> None:
        self._program, self._kernel = program, Kernel(program.instructions)

    def run(self, batch: Batch, tables: Sequence[Floats], cells: Ints) -> Computed:
        """Add each row into one cell of every table."""
        known: dict[Node, Floats] = {}
        inputs = (np.broadcast_to(term.evaluate(batch.numbers, known), len(batch)) for term in self._program.inputs)
        result = self._kernel.run(list(map(np.ascontiguousarray, inputs)), tables, cells)
        return Computed(result.overall, dict(zip(self._program.terms.outputs, result.outputs, strict=True)))
