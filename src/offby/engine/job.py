"""One pass over the rows: a plan made ready to run, and what each worker holds while it does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Bins, GroupKey, Slicing
from offby.aggregates.periods import PieceSums
from offby.aggregates.plan import AggregationPlan, HistogramOf
from offby.aggregates.samples import Histogram, KeptRows
from offby.aggregates.sums import ROWS, Aggregates
from offby.budget import Allowance
from offby.engine.distribution import distributions
from offby.engine.export import named_sums, slot_quantiles
from offby.engine.extents import Extents
from offby.engine.grouping import labels_of
from offby.engine.largest import LargestRows
from offby.engine.program import Machine, Program, program_for
from offby.engine.runner import CountsWithoutOutcome
from offby.engine.slicings import Slicings
from offby.metrics.expression import ONE, Floats, Node
from offby.reading.batch import Batch

_WORTH_A_PASS = 0.5  # of the cells' size: from here on, counting the quantiles apart makes room


class Excess(Enum):
    """What does not fit in memory."""

    QUANTILES = "the distributions behind the error quantiles"
    SUMS = "the sums"
    RESULTS = "the results"


class Outgrown(Exception):
    def __init__(self, excess: Excess, of_what: str) -> None:
        super().__init__(excess, of_what)
        self.excess, self.of_what = excess, of_what


@dataclass(frozen=True)
class PassResult:
    aggregates: Aggregates
    histogram: Callable[[HistogramOf], Histogram]
    largest_rows: KeptRows | None
    crowded: set[Node]
    by_piece: PieceSums | None

    def with_quantiles_of(self, other: "PassResult") -> "PassResult":
        """Of another pass over the same rows, by some of the same slicings."""
        slicings = dict(self.aggregates.slicings)
        for slicing, theirs in other.aggregates.slicings.items():
            slicings[slicing] = replace(
                slicings[slicing], quantiles={**slicings[slicing].quantiles, **theirs.quantiles}
            )
        return replace(
            self, aggregates=replace(self.aggregates, slicings=slicings), crowded=self.crowded | other.crowded
        )


@dataclass(frozen=True)
class Job:
    plan: AggregationPlan
    keeps_every_value: bool
    numeric: frozenset[str]  # the columns that hold numbers in every file

    @cached_property
    def histogram_terms(self) -> list[Node]:
        return [
            term
            for wanted in self.plan.histograms
            for term in ([wanted.term] if wanted.by else [wanted.term, wanted.carried])
        ]

    @cached_property
    def carried(self) -> dict[Node, list[Node]]:
        """The histograms of one term are counted together."""
        by_term: dict[Node, list[Node]] = {}
        for wanted in (wanted for wanted in self.plan.histograms if not wanted.by):
            by_term.setdefault(wanted.term, []).append(wanted.carried)
        return by_term

    @cached_property
    def binned(self) -> dict[HistogramOf, Bins]:
        return {wanted: wanted.by for wanted in self.plan.histograms if wanted.by}

    @cached_property
    def program(self) -> Program:
        errors = self.plan.rows_to_keep.errors if self.plan.rows_to_keep else ()
        by_row = errors if self.keeps_every_value else [*self.plan.quantiles, *self.histogram_terms, *errors]
        return program_for(self.plan, [term for term in by_row if not term.is_column])

    @cached_property
    def quantile_sources(self) -> dict[Slicing, list[Slicing]]:
        """The slicings whose distributions are kept, each with those that are read off it: itself and coarser ones."""
        served: dict[Slicing, list[Slicing]] = {}
        wanting = (slicing for slicing, wanted in self.plan.slicings.items() if wanted.quantiles)
        for slicing in sorted(wanting, key=lambda slicing: -len(slicing)):
            finer = (source for source in served if set(slicing) <= set(source))
            served.setdefault(next(finer, slicing), []).append(slicing)
        return served

    @cached_property
    def keys(self) -> list[GroupKey]:
        return list(dict.fromkeys(key for slicing in self.plan.slicings for key in slicing))

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        plan, keep = self.plan, self.plan.rows_to_keep
        keys = [
            *self.keys,
            plan.holdout if plan.histograms else None,
            *(blocks.key for blocks in plan.blocks),
            *self.binned.values(),
        ]
        return [
            *self.program.columns,
            *(name for term in [plan.weight, *plan.quantiles, *self.histogram_terms] for name in term.columns()),
            *(name for key in keys if key for name in key.columns),
            *([plan.history.periods.column, *plan.history.ids] if plan.history else ()),
            *([*keep.ids, *keep.numbers, *keep.context] if keep else ()),
        ]


class Accumulator(CountsWithoutOutcome):
    """Everything that a job keeps of the rows it has seen. Those of any two workers merge."""

    def __init__(self, job: Job, allowance: Allowance) -> None:
        self._job, self._allowance, plan = job, allowance, job.plan
        self._slicings = Slicings(plan, job.program.layout)
        self._overall = np.zeros(len(job.program.terms.overall))
        start = partial(distributions, weight=plan.weight, exact=job.keeps_every_value)
        self._quantiles = start(dict.fromkeys(plan.quantiles, ()), groupings=len(job.quantile_sources))
        self._histograms = start(job.carried)
        self._binned = {wanted: start({wanted.term: ()}) for wanted in job.binned}
        self._largest = LargestRows(plan.rows_to_keep, job.keys, job.numeric) if plan.rows_to_keep else None
        self._extents = Extents(plan.history) if plan.history else None
        self._machine: Machine | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._slicings.roll_up()
        return vars(self) | {"_machine": None}  # it holds addresses

    def add(self, batch: Batch) -> None:
        plan = self._job.plan
        self._machine = self._machine or Machine(self._job.program)
        destinations = self._slicings.locate(batch)
        self._check_size()  # new cells take no memory until they are written to
        computed = self._machine.run(batch, destinations.tables, destinations.cells)
        with np.errstate(all="ignore"):
            self._overall += computed.overall

        def by_row(term: Node) -> Floats:
            if not term.is_column:
                return computed.outputs[term]
            values = batch.numbers(term.op)
            # What is kept must not hold on to the reader's buffer, which may be twice as large.
            return batch.once(("kept", term), values.copy) if self._job.keeps_every_value else values

        if plan.quantiles:
            self._quantiles.add(by_row, [self._slicings.slots(batch, source) for source in self._job.quantile_sources])
        for wanted, bins in self._job.binned.items():
            self._binned[wanted].add(by_row, [labels_of(bins, batch).codes])
        if self._job.carried:
            halves = labels_of(plan.holdout, batch).codes if plan.holdout else np.zeros(len(batch), np.int32)
            self._histograms.add(by_row, [halves])
        if self._extents:
            self._extents.add(batch)
        if self._largest and plan.rows_to_keep:
            weights = None if plan.weight == ONE else by_row(plan.weight)
            self._largest.add(batch, list(map(by_row, plan.rows_to_keep.errors)), weights)
        self._check_size()

    def _check_size(self) -> None:
        cells, quantiles = self._slicings.nbytes, self._quantiles.nbytes
        others = self._histograms.nbytes + sum(binned.nbytes for binned in self._binned.values())
        self._check_results()
        if cells + quantiles + others > self._allowance.sums:
            raise self._outgrown(Excess.QUANTILES if quantiles > _WORTH_A_PASS * cells else Excess.SUMS)

    def _check_results(self) -> None:
        """These are as large however many workers share the rows."""
        if self._slicings.result_bytes(self._job.plan) > self._allowance.results:
            raise self._outgrown(Excess.RESULTS)
        quantiles = self._quantiles.nbytes + self._quantiles.sorting_bytes
        if quantiles and self._slicings.nbytes + quantiles > self._allowance.results:
            raise self._outgrown(Excess.QUANTILES)

    def _outgrown(self, excess: Excess) -> Outgrown:
        largest = max(self._slicings.indexes.values(), key=len)
        slices = f"{len(largest):,} or more slices by {largest.columns_in_words}"
        return Outgrown(excess, slices if largest.slicing else "all rows")

    def add_without_outcome(self, batch: Batch) -> None:
        self._slicings.count_without_outcome(batch)
        if self._extents:
            self._extents.add(batch)

    def merge(self, other: "Accumulator") -> None:
        slots_here = self._slicings.merge(other._slicings)
        with np.errstate(all="ignore"):
            self._overall += other._overall
        self._quantiles.merge(other._quantiles, [slots_here[slicing] for slicing in self._job.quantile_sources])
        self._histograms.merge(other._histograms, [np.arange(2, dtype=np.int32)])
        for wanted, bins in self._job.binned.items():
            self._binned[wanted].merge(other._binned[wanted], [np.arange(len(bins.labels) + 1, dtype=np.int32)])
        if self._extents and other._extents:
            self._extents.merge(other._extents)
        if self._largest and other._largest:
            self._largest.merge(other._largest)
        self._check_results()

    def result(self, threads: int) -> PassResult:
        self._slicings.roll_up()
        plan, histograms, binned = self._job.plan, self._histograms, self._binned
        threads = threads if self._job.keeps_every_value else 1  # on the grid, sorting is either quick or large
        quantiles = slot_quantiles(self._quantiles, plan, self._job.quantile_sources, self._slicings, threads)
        sums = named_sums(self._slicings, plan, self._job.program.terms, self._overall, quantiles.by_slicing)

        def histogram(which: HistogramOf) -> Histogram:
            """It must not refer to the accumulator, whose cells are no longer needed."""
            return binned[which].histogram(which.term) if which.by else histograms.histogram(which.term, which.carried)

        weight = None if plan.weight == ONE else plan.weight.op
        kept = self._largest.rows() if self._largest else None
        by_piece = None
        if self._extents and plan.history:
            overall = sums.by_piece[ALL_ROWS]
            scored = np.bincount(overall.runs, overall.totals[ROWS], plan.history.pieces.count)
            by_piece = PieceSums(plan.history, self._extents.pieces(scored), sums.by_piece)
        aggregates = Aggregates(sums.slicings, weight, plan.blocks)
        return PassResult(aggregates, histogram, kept, quantiles.crowded, by_piece)
