"""The aggregates of two sets of rows as those of both, matched by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.keys import Blocks, GroupKey, Slicing
from offby.aggregates.sums import ActualMoments, Aggregates, BlockSums, SliceSums
from offby.metrics.expression import Floats, Ints


@dataclass(frozen=True)
class _Union:
    """Two lists of things as one, with the position there of each entry of the two."""

    size: int
    positions: Sequence[Ints]

    def added(self, parts: Sequence[Floats]) -> Floats:
        return np.asarray(np.bincount(np.concatenate(self.positions), np.concatenate(parts), self.size), np.float64)

    def spread(self, side: int, values: Floats, elsewhere: float) -> Floats:
        """One side's values in their new positions."""
        spread = np.full(self.size, elsewhere, np.float64)
        spread[self.positions[side]] = values
        return spread


def merge(first: Aggregates, second: Aggregates) -> Aggregates:
    """Quantiles do not add up, so they are NaN in a slice that has rows in both. Raises if the two are not alike."""
    if _outline(first) != _outline(second):
        raise ValueError("These aggregates differ in their weight, slicings, terms, or kind of period or cluster.")
    blocks, block_unions = [], {}
    for mine, theirs in zip(first.blocks, second.blocks, strict=True):
        merged, block_unions[mine.key] = _merged_blocks(mine, theirs)
        blocks.append(merged)
    slicings = {
        slicing: _merged_slicing(slicing, [sums, second.slicings[slicing]], block_unions)
        for slicing, sums in first.slicings.items()
    }
    return Aggregates(slicings, first.weight_column, blocks, tuple(sorted({*first.approximate, *second.approximate})))


def _outline(aggregates: Aggregates) -> object:
    terms = {
        slicing: (
            set(sums.totals),
            set(sums.maxima),
            {term: set(levels) for term, levels in sums.quantiles.items()},
            sums.actuals is None,
            {key: set(cells.totals) for key, cells in sums.by_block.items()},
        )
        for slicing, sums in aggregates.slicings.items()
    }
    kinds = [(blocks.key, blocks.in_time, blocks.labels is None and blocks.count) for blocks in aggregates.blocks]
    return aggregates.weight_column, kinds, terms


def _merged_blocks(first: Blocks, second: Blocks) -> tuple[Blocks, _Union]:
    if not (first.labels and second.labels):
        return first, _Union(first.count, [np.arange(first.count)] * 2)
    blocks = Blocks.of(first.key, first.labels + second.labels, first.in_time)
    positions = [pc.index_in(side.label_array, blocks.label_array).to_numpy() for side in (first, second)]
    return blocks, _Union(blocks.count, positions)


def _merged_slicing(slicing: Slicing, sides: Sequence[SliceSums], blocks: Mapping[GroupKey, _Union]) -> SliceSums:
    labels, slices = _merged_labels(slicing, sides)
    first, second = sides
    in_both = slices.added([np.ones(len(side)) for side in sides]) > 1

    def greatest(term: str) -> Floats:
        return np.maximum(slices.spread(0, first.maxima[term], -np.inf), slices.spread(1, second.maxima[term], -np.inf))

    def quantile(term: str, level: float) -> Floats:
        return np.where(in_both, np.nan, slices.added([side.quantiles[term][level] for side in sides]))

    return SliceSums(
        labels,
        _added(slices, [side.totals for side in sides]),
        maxima={term: greatest(term) for term in first.maxima},
        quantiles={term: {level: quantile(term, level) for level in found} for term, found in first.quantiles.items()},
        actuals=first.actuals and second.actuals and _merged_moments(slices, [first.actuals, second.actuals]),
        by_block={
            key: _merged_cells(slices, blocks[key], [side.by_block[key] for side in sides]) for key in first.by_block
        },
    )


def _merged_labels(slicing: Slicing, sides: Sequence[SliceSums]) -> tuple[tuple[pa.Array, ...], _Union]:
    if not slicing:
        return (), _Union(1, [np.zeros(1, np.int64)] * 2)
    labels = [pa.concat_arrays(columns) for columns in zip(*(side.labels for side in sides), strict=True)]
    ranks = []
    for key, column in zip(slicing, labels, strict=True):
        distinct = column.unique()
        ranks.append(key.ranks(distinct)[pc.index_in(column, distinct).to_numpy()])
    _, examples, positions = np.unique(np.column_stack(ranks), axis=0, return_index=True, return_inverse=True)
    return tuple(column.take(examples) for column in labels), _Union(
        len(examples), np.split(positions, [len(sides[0])])
    )


def _added(union: _Union, totals: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {term: union.added([side[term] for side in totals]) for term in totals[0]}


@np.errstate(all="ignore")
def _merged_moments(slices: _Union, sides: Sequence[ActualMoments]) -> ActualMoments:
    """Chan's formula."""
    weights = [slices.spread(side, moments.weight, 0) for side, moments in enumerate(sides)]
    means = [slices.spread(side, moments.mean, 0) for side, moments in enumerate(sides)]
    weight = weights[0] + weights[1]
    distance = np.where((weights[0] > 0) & (weights[1] > 0), means[1] - means[0], 0)
    within = slices.added([np.where(moments.weight > 0, moments.weight * moments.variance, 0) for moments in sides])
    mean = np.where(weights[0] > 0, means[0] + distance * weights[1] / weight, means[1])
    return ActualMoments(weight, mean, (within + distance**2 * weights[0] * weights[1] / weight) / weight)


def _merged_cells(slices: _Union, blocks: _Union, sides: Sequence[BlockSums]) -> BlockSums:
    """Runs that overlap become one, since neither can be split."""
    inside_a_run = np.zeros(blocks.size, bool)
    for side, positions in zip(sides, blocks.positions, strict=True):
        run_ends = np.append(side.run_starts[1:], len(positions)) - 1
        for start, end in zip(positions[side.run_starts], positions[run_ends], strict=True):
            inside_a_run[start + 1 : end + 1] = True
    run_starts = np.flatnonzero(~inside_a_run)
    cells = []
    for number, side in enumerate(sides):
        runs = np.searchsorted(run_starts, blocks.positions[number][side.run_starts], "right") - 1
        cells.append(slices.positions[number][side.slices].astype(np.int64) * len(run_starts) + runs[side.runs])
    distinct, positions = np.unique_inverse(np.concatenate(cells))
    union = _Union(len(distinct), np.split(positions, [len(cells[0])]))
    cell_slices, cell_runs = np.divmod(distinct, len(run_starts))
    return BlockSums(run_starts, cell_slices, cell_runs, _added(union, [side.totals for side in sides]))
