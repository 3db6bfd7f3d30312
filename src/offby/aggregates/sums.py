"""Sums by slicing, slice, period or cluster, and term. Terms go by `Node.name`, and everything else by its label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from offby.aggregates.keys import Blocks, GroupKey, Slicing
from offby.metrics.expression import ONE, Floats, Ints, Node

ROWS = ONE.name  # the term whose sum counts the rows, whatever their weight
WITHOUT_OUTCOME = "rows without an outcome"  # counted beside the terms, where a `SlicingPlan` asks for it


@dataclass(frozen=True)
class ActualMoments:
    """Per slice, over the rows of positive weight. In this form the variance is exact far from zero too."""

    weight: Floats
    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class BlockSums:
    """A slicing's sums in cells: one for each slice and run of blocks that has rows, in that order.

    A run is a single period or cluster, unless there are so many slices that neighbours were joined.
    """

    run_starts: Ints  # the position, among the blocks, of each run's first
    slices: Ints
    runs: Ints
    totals: Mapping[str, Floats]


@dataclass(frozen=True)
class SliceSums:
    """One slicing. Every array has an entry per slice, and the slices are in the natural order of their labels."""

    labels: tuple[pa.Array, ...]  # per key
    totals: Mapping[str, Floats]
    maxima: Mapping[str, Floats] = field(default_factory=dict)  # -inf in a slice without weight
    quantiles: Mapping[str, Mapping[float, Floats]] = field(default_factory=dict)  # by term and level
    actuals: ActualMoments | None = None
    by_block: Mapping[GroupKey, BlockSums] = field(default_factory=dict)  # by the key of the blocks

    def __len__(self) -> int:
        return len(self.totals[ROWS])


@dataclass(frozen=True)
class Aggregates:
    """All that one pass summed. `merging.py` adds two, and `arrow.py` turns one into a table and back."""

    slicings: Mapping[Slicing, SliceSums]
    weight_column: str | None = None
    blocks: Sequence[Blocks] = ()
    approximate: tuple[str, ...] = ()  # the terms whose quantiles may be up to 0.5% off

    @property
    def weight(self) -> Node:
        return Node(self.weight_column) if self.weight_column else ONE
