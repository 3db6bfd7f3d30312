"""One pass over the rows: what it is to find out, and the summary that it leaves."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offby.engine.distribution import Distributions
from offby.engine.keys import Blocks, GroupKey
from offby.engine.largest import Keep, Largest
from offby.engine.program import AggregationPlan, Machine, Program
from offby.engine.tables import Grouping, Tables
from offby.metrics.expression import ONE, Floats, Node
from offby.reading.batch import Batch


@dataclass(frozen=True)
class Job:
    wanted: AggregationPlan
    groupings: tuple[Grouping, ...]  # the first has no keys: all rows
    rows: int
    blocks: Blocks | None = None
    with_quantiles: tuple[int, ...] = ()  # the groupings that need the wanted quantiles
    shapes: tuple[tuple[Node, Node], ...] = ()  # terms whose overall distribution is kept, each with one to carry
    halves: GroupKey | None = None  # the shapes are kept apart for its two codes
    keep: Keep | None = None

    @cached_property
    def program(self) -> Program:
        shapes = (node for pair in self.shapes for node in pair)
        by_row = [*self.wanted.quantiles, *shapes, *(self.keep.errors if self.keep else ())]
        return self.wanted.program([node for node in by_row if not isinstance(node.op, str)])

    @cached_property
    def finest(self) -> dict[int, list[int]]:
        """The groupings whose distributions are kept, each with those that are read off it: itself and coarser ones."""
        served: dict[int, list[int]] = {}
        for at in sorted(self.with_quantiles, key=lambda at: -len(self.groupings[at].keys)):
            finer = (each for each in served if set(self.groupings[at].keys) <= set(self.groupings[each].keys))
            served.setdefault(next(finer, at), []).append(at)
        return served

    @property
    def columns(self) -> list[str]:
        keys = [*(key for grouping in self.groupings for key in grouping.keys), self.halves]
        keys += [self.blocks.key] if self.blocks else []
        nodes = [self.wanted.weight, *self.wanted.quantiles, *(node for pair in self.shapes for node in pair)]
        return [
            *self.program.columns,
            *(name for node in nodes for name in node.columns()),
            *(name for key in keys if key for name in key.columns),
            *(self.keep.columns if self.keep else ()),
        ]


class Summary:
    """Everything that a job keeps of the rows it has seen. Summaries of any two parts merge."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.tables = Tables(job.groupings, job.blocks, job.program)
        self.overall = np.zeros(len(job.program.overall))
        self.quantiles = Distributions(len(job.wanted.quantiles), job.rows, len(job.finest))
        self.shapes = Distributions(len(job.shapes), job.rows, carries=True)
        self.largest = Largest(job.keep) if job.keep else None
        self._machine: Machine | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.tables.flush()
        return vars(self) | {"_machine": None}  # it holds addresses

    def add(self, batch: Batch) -> None:
        job = self.job
        self._machine = self._machine or Machine(job.program)
        overall, outputs = self._machine.run(batch, *self.tables.locate(batch))
        with np.errstate(all="ignore"):
            self.overall += overall

        def values(nodes: Iterable[Node]) -> list[Floats]:
            return [batch.numbers(node.op) if isinstance(node.op, str) else outputs[node] for node in nodes]

        weights = None if job.wanted.weight == ONE else batch.numbers(job.wanted.weight.op)
        if job.wanted.quantiles:
            groups = [self.tables.slots(batch, self.tables.tables[at]) for at in job.finest]
            self.quantiles.add(values(job.wanted.quantiles), [], weights, groups)
        if job.shapes and job.halves:
            terms, carried = zip(*job.shapes, strict=True)
            self.shapes.add(values(terms), values(carried), weights, [job.halves.encode(batch)[0]])
        if self.largest:
            self.largest.add(batch, values(self.largest.keep.errors), weights)

    def merge(self, other: "Summary") -> None:
        moves = self.tables.merge(other.tables)
        with np.errstate(all="ignore"):
            self.overall += other.overall
        self.quantiles.merge(other.quantiles, [moves[at] for at in self.job.finest])
        self.shapes.merge(other.shapes, [np.arange(2, dtype=np.int32)])
        if self.largest and other.largest:
            self.largest.merge(other.largest)
