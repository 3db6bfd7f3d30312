"""What one pass over the rows must find out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Bins, Blocks, GroupKey, HoldoutSplit, Slicing
from offby.metrics.expression import ONE, ZERO, Node, additive_parts, apply

MAX_SLICES = 500_000
HISTORY_SUMS, HISTORY_SLICES = 1_000_000, 20_000  # slices × periods in a run; slices in one of its slicings
COUNTED = 0  # as a power of the weight: each row counts once, unless its weight is zero


@lru_cache(maxsize=65536)
def weighted_parts(term: Node, weight: Node, power: int) -> list[tuple[float, Node]]:
    """The per-row terms, with their factors, whose sums make up Σ weightᵖᵒʷᵉʳ × term over rows of positive weight."""
    if weight == ONE:
        return additive_parts(term)
    factor, counts = [ONE, weight, apply(np.square, weight)][power], Node(np.greater, weight, ZERO)
    return [
        (share, Node(np.where, counts, apply(np.multiply, factor, part), ZERO)) for share, part in additive_parts(term)
    ]


def is_round(term: Node) -> Node:
    """1 where the term is a whole number of hundredths, other than zero."""
    hundredths, shift = Node(np.multiply, term, Node(100.0)), Node(1.5 * 2**52)  # a float this large has no fraction
    nearest = Node(np.subtract, Node(np.add, hundredths, shift), shift)
    distance = Node(np.absolute, Node(np.subtract, hundredths, nearest))
    return Node(np.logical_and, Node(np.less, distance, Node(1e-6)), nearest)


@dataclass(frozen=True)
class SlicingPlan:
    by_block: bool = True  # whether it needs intervals, and so its sums per period or cluster
    quantiles: bool = True
    most_slices: int = MAX_SLICES
    in_history: bool = False  # whether to sum it by the pieces of `AggregationPlan.history`
    without_outcome: bool = False  # whether to count those rows too, so that a slice of nothing else does not vanish


@dataclass(frozen=True)
class HistoryPlan:
    pieces: Blocks
    periods: GroupKey
    ids: Sequence[str]  # they tell whether two runs over the same times have the same rows
    zone: str
    frontier: float | None  # the cut after which no row has an outcome yet, if there are such rows
    earlier_periods: int = 0  # of other runs, whose sums will be read beside these


@dataclass(frozen=True)
class HistogramOf:
    """A term's distribution over all rows, with the sum of a second term in each of its buckets."""

    term: Node
    carried: Node
    by: Bins | None = None  # its groups, in place of the holdout's halves; it then carries nothing but the weights


@dataclass(frozen=True)
class RowsToKeep:
    """The `top` rows by the size of each of `errors`, or of any other term, in
    each direction and in both, and what to keep of them."""

    top: int
    errors: Sequence[Node]
    ids: Sequence[str]
    numbers: Sequence[str]
    context: Sequence[str]


@dataclass
class AggregationPlan:
    """Each dict without values is an ordered set."""

    actual: Node
    weight: Node = ONE
    blocks: Sequence[Blocks] = ()  # one for each way in which rows may depend on each other
    holdout: HoldoutSplit | None = None  # histograms are kept apart for its two halves
    history: HistoryPlan | None = None
    keeps_every_value: bool = False  # whether the rows are few enough for a histogram to have an entry for each
    slicings: dict[Slicing, SlicingPlan] = field(default_factory=lambda: {ALL_ROWS: SlicingPlan()})
    sliced_sums: dict[Node, None] = field(default_factory=lambda: {ONE: None})  # the first counts the rows
    block_sums: dict[Node, None] = field(default_factory=lambda: {ONE: None})  # those of them wanted by block too
    overall_sums: dict[Node, None] = field(default_factory=dict)
    maxima: dict[Node, None] = field(default_factory=dict)
    quantiles: dict[Node, set[float]] = field(default_factory=dict)  # with their levels
    exact_quantiles: set[Node] = field(default_factory=set)  # the terms that are worth more passes for that
    actual_variance: bool = False
    histograms: dict[HistogramOf, None] = field(default_factory=dict)
    rows_to_keep: RowsToKeep | None = None
    slice_bytes: int = 0  # what will be made of each slice that has intervals

    def sum(self, term: Node, power: int = 1, *, sliced: bool = True) -> None:
        """Ask for Σ weightᵖᵒʷᵉʳ × term in every slice or, which costs less, only over all rows."""
        for _, part in weighted_parts(term, self.weight, power):
            (self.sliced_sums if sliced else self.overall_sums)[part] = None

    def sum_by_block(self, term: Node, power: int = 1) -> None:
        """Ask for it in every slice, and also in each of the slice's periods and clusters."""
        self.sum(term, power)
        if self.blocks or self.history:
            self.block_sums |= {part: None for _, part in weighted_parts(term, self.weight, power)}

    def blocks_of(self, slicing: Slicing) -> list[Blocks]:
        """Those to sum it by. A slicing by the blocks themselves has nothing to gain from that."""
        return [blocks for blocks in self.blocks if self.slicings[slicing].by_block and blocks.key not in slicing]

    def quantile(self, term: Node, level: float) -> None:
        self.quantiles.setdefault(term, set()).add(level)
        self.sum(is_round(term), COUNTED, sliced=False)

    def histogram(self, wanted: HistogramOf) -> None:
        self.histograms[wanted] = None

    def slice_by(self, slicing: Slicing, wanted: SlicingPlan) -> None:
        """A slicing that is asked for twice serves both purposes."""
        earlier = self.slicings.get(slicing, wanted)
        self.slicings[slicing] = SlicingPlan(
            earlier.by_block or wanted.by_block,
            earlier.quantiles or wanted.quantiles,
            min(earlier.most_slices, wanted.most_slices),
            earlier.in_history or wanted.in_history,
            earlier.without_outcome or wanted.without_outcome,
        )
