"""From cells, which are addressed by position, to sums that go by name and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.keys import ALL_ROWS, Blocks, Pieces, Slicing
from offby.aggregates.plan import AggregationPlan
from offby.aggregates.samples import Histogram
from offby.aggregates.sums import WITHOUT_OUTCOME, ActualMoments, BlockSums, SliceSums
from offby.compiled.histograms import weighted_quantiles
from offby.compiled.vectors import FIRST_MOMENT, MAXIMA, SECOND_MOMENT, SHIFT, WEIGHT
from offby.engine.cells import CellTable, fits_the_history
from offby.engine.distribution import Distributions
from offby.engine.program import Terms
from offby.engine.slicings import Slicings, Tables
from offby.errors import ConfigError
from offby.metrics.expression import Floats, Ints, Node, Truths
from offby.parallel import ordered_map

Quantiles = dict[Slicing, dict[str, dict[float, Floats]]]  # by slicing, term and level, for each slot

_CROWDED = 0.02  # of the weight
_SORTING_THREADS = 4


@dataclass(frozen=True)
class SlotQuantiles:
    by_slicing: Quantiles
    crowded: set[Node]  # the terms that have many of their rows in one bucket of the grid


def slot_quantiles(
    distributions: Distributions,
    plan: AggregationPlan,
    sources: Mapping[Slicing, list[Slicing]],
    slicings: Slicings,
    threads: int,
) -> SlotQuantiles:
    """All the levels and slicings of a term are read off one sorting of it. On the grid, so are its two ends."""
    found, indexes = SlotQuantiles({slicing: {} for slicing in plan.slicings}, set()), slicings.indexes
    slots = {slicing: indexes[slicing].slots_of(indexes[source]) for source in sources for slicing in sources[source]}

    def read(term: Node) -> None:
        for grouping, served in enumerate(sources.values()):
            histogram = distributions.histogram(term, grouping=grouping)
            levels = sorted(plan.quantiles[term] if histogram.exact else {0.0, *plan.quantiles[term], 1.0})
            if ALL_ROWS in served and not histogram.exact and _is_crowded(histogram):
                found.crowded.add(term)
            for slicing in served:
                entries = histogram.values, histogram.weights, histogram.groups
                values = weighted_quantiles(*entries, slots[slicing], levels, len(indexes[slicing]))
                found.by_slicing[slicing][term.name] = dict(zip(levels, values, strict=True))
        distributions.forget()

    for _ in ordered_map(read, plan.quantiles, min(threads, _SORTING_THREADS)):
        pass
    return found


def _is_crowded(histogram: Histogram) -> bool:
    """The bucket of zero holds nothing else."""
    values, weights, _ = histogram.by_value()
    return bool((weights[values != 0] > _CROWDED * weights.sum()).any())


@dataclass(frozen=True)
class NamedSums:
    slicings: dict[Slicing, SliceSums]
    by_piece: dict[Slicing, BlockSums]  # of the slicings that fit the history


@np.errstate(all="ignore")
def named_sums(
    slicings: Slicings, plan: AggregationPlan, terms: Terms, overall: Floats, quantiles: Quantiles
) -> NamedSums:
    """The cells of every slicing, with the slices in the natural order of their labels."""
    ranks = {key: key.ranks(vocabulary.labels) for key, vocabulary in slicings.vocabularies.items()}
    found, block_terms = NamedSums({}, {}), terms.sums[: len(plan.block_sums)]
    for slicing, tables in slicings.tables.items():
        index, layout = slicings.indexes[slicing], tables.totals.layout
        codes = list(zip(slicing, index.codes(), strict=True))
        order = np.lexsort([ranks[key][slots] for key, slots in reversed(codes)]) if codes else np.zeros(1, np.int64)
        if tables.without_outcome:
            order = order[~_only_lack_outcomes(slicings, slicing)[order]]
        pooled = np.ascontiguousarray(tables.totals.filled().cells[order].T)
        totals, tail = _by_name(terms.sums, pooled), pooled[layout.tail_start :]
        if slicing == ALL_ROWS:
            totals = _by_name([*terms.sums, *terms.overall], [*totals.values(), *overall[:, np.newaxis]])
        if counts := tables.without_outcome:
            totals[WITHOUT_OUTCOME] = counts.filled().cells[:, 0].reshape(len(index), counts.runs).sum(axis=1)[order]
        found.slicings[slicing] = SliceSums(
            tuple(slicings.vocabularies[key].labels.take(slots[order]) for key, slots in codes),
            totals,
            maxima=_by_name(terms.maxima, [np.where(tail[WEIGHT] > 0, row, -np.inf) for row in tail[MAXIMA:]]),
            quantiles={
                term: {level: values[order] for level, values in levels.items()}
                for term, levels in quantiles[slicing].items()
            },
            actuals=_moments(tail) if layout.has_tail else None,
            by_block={kind.key: _block_sums(_by(kind, tables), order, block_terms) for kind in plan.blocks_of(slicing)},
        )
        if tables.by_piece and fits_the_history(len(index), tables.by_piece.block_count):
            found.by_piece[slicing] = _block_sums(tables.by_piece, order, block_terms, tables.without_outcome)
    return found


def _only_lack_outcomes(slicings: Slicings, slicing: Slicing) -> Truths:
    """Per slot, whether it has a missing label and no scored row: so it is for a column that comes with the outcome."""
    index = slicings.indexes[slicing]
    has_no_label = np.zeros(len(index), bool)
    for key, codes in list(zip(slicing, index.codes(), strict=True))[: None if index.plan.by_block else -1]:
        has_no_label |= np.asarray(slicings.vocabularies[key].labels.is_null())[codes]  # a last key may be the series
    return has_no_label & (slicings.tables[slicing].totals.filled().cells[:, 0] == 0)


def _by(blocks: Blocks, tables: Tables) -> CellTable:
    """The table of these blocks. That of the history's own periods is joined from its pieces."""
    if own := next((table for table in tables.by_block if table.blocks == blocks), None):
        return own
    pieces = tables.by_piece
    assert pieces and pieces.blocks and pieces.blocks.labels
    periods = pa.array([label and Pieces.period_of(label) for label in pieces.blocks.labels], pa.string())
    numbers = pc.index_in(periods, blocks.label_array).fill_null(-1).to_numpy()
    # A period that is no block has no scored rows, but a run of pieces may start with it.
    following = np.minimum.accumulate(np.where(numbers < 0, blocks.count - 1, numbers)[::-1])[::-1]
    joined, filled = CellTable(pieces.slices, blocks, pieces.layout), pieces.filled()
    joined.absorb(replace(filled, first_blocks=following[filled.first_blocks]))
    return joined


def _by_name(terms: Sequence[Node], rows: Sequence[Floats] | Floats) -> dict[str, Floats]:
    named = {term.name: row for term, row in zip(terms, rows, strict=False)}
    if len(named) < len(terms):
        raise ConfigError("Your metrics call two different NumPy ufuncs that have one name. Rename one of them.")
    return named


def _moments(tail: Floats) -> ActualMoments:
    distance = tail[FIRST_MOMENT] / tail[WEIGHT]
    return ActualMoments(
        tail[WEIGHT], tail[SHIFT] + distance, np.maximum(tail[SECOND_MOMENT] / tail[WEIGHT] - distance**2, 0)
    )


def _block_sums(table: CellTable, order: Ints, terms: Sequence[Node], counts: CellTable | None = None) -> BlockSums:
    """`counts` are those of the rows without an outcome."""
    cells = table.filled().cells
    in_order = (order[:, np.newaxis] * table.runs + np.arange(table.runs)).ravel()
    without_outcome = counts.filled().cells[in_order, 0] if counts else np.zeros(len(in_order))
    with_rows = np.flatnonzero(cells[in_order, 0] + without_outcome)
    slices, runs = np.divmod(with_rows, table.runs)
    totals = _by_name(terms, np.ascontiguousarray(cells[in_order[with_rows], : len(terms)].T))
    totals |= {WITHOUT_OUTCOME: without_outcome[with_rows]} if counts else {}
    return BlockSums(np.arange(table.runs) << table.shift, slices, runs, totals)
