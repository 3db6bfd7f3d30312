"""From cells, which are addressed by position, to sums that go by name and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Slicing
from offby.aggregates.plan import AggregationPlan
from offby.aggregates.samples import Histogram
from offby.aggregates.sums import ActualMoments, BlockSums, SliceSums
from offby.compiled.histograms import weighted_quantiles
from offby.compiled.vectors import FIRST_MOMENT, MAXIMA, SECOND_MOMENT, SHIFT, WEIGHT
from offby.engine.cells import CellTable
from offby.engine.distribution import Distributions
from offby.engine.program import Terms
from offby.engine.slicings import Slicings
from offby.errors import ConfigError
from offby.metrics.expression import Floats, Ints, Node

Quantiles = dict[Slicing, dict[str, dict[float, Floats]]]  # by slicing, term and level, for each slot

_CROWDED = 0.02  # of the weight


@dataclass(frozen=True)
class SlotQuantiles:
    by_slicing: Quantiles
    crowded: set[Node]  # the terms that have many of their rows in one bucket of the grid


def slot_quantiles(
    distributions: Distributions, plan: AggregationPlan, sources: Mapping[Slicing, list[Slicing]], slicings: Slicings
) -> SlotQuantiles:
    """All the levels and slicings of a term are read off one sorting of it. On the grid, so are its two ends."""
    found = SlotQuantiles({slicing: {} for slicing in plan.slicings}, set())
    for column, (term, levels) in enumerate(plan.quantiles.items()):
        for (source, served), [histogram] in zip(sources.items(), distributions.histograms(column), strict=True):
            if ALL_ROWS in served and not histogram.exact and _is_crowded(histogram):
                found.crowded.add(term)
            for index in (slicings.indexes[slicing] for slicing in served):
                slots = index.slots_of(slicings.indexes[source])[histogram.groups]
                found.by_slicing[index.slicing][term.name] = {
                    level: weighted_quantiles(histogram.values, histogram.weights, slots, level, len(index))
                    for level in (levels if histogram.exact else {0.0, *levels, 1.0})
                }
    return found


def _is_crowded(histogram: Histogram) -> bool:
    """The bucket of zero holds nothing else."""
    values, weights = histogram.by_value()
    return bool((weights[values != 0] > _CROWDED * weights.sum()).any())


@np.errstate(all="ignore")
def slice_sums(
    slicings: Slicings, terms: Terms, overall: Floats, quantiles: Quantiles, block_sums: int
) -> dict[Slicing, SliceSums]:
    """The cells of every slicing as named sums, with the slices in the natural order of their labels."""
    ranks = {key: key.ranks(vocabulary.labels) for key, vocabulary in slicings.vocabularies.items()}
    found = {}
    for slicing, table in slicings.totals.items():
        codes = list(zip(slicing, table.slices.codes(), strict=True))
        order = np.lexsort([ranks[key][slots] for key, slots in reversed(codes)]) if codes else np.zeros(1, np.int64)
        pooled = np.ascontiguousarray(table.filled().cells[order].T)
        totals, tail = _by_name(terms.sums, pooled), pooled[table.layout.tail_start :]
        if slicing == ALL_ROWS:
            totals = _by_name([*terms.sums, *terms.overall], [*totals.values(), *overall[:, np.newaxis]])
        found[slicing] = SliceSums(
            tuple(slicings.vocabularies[key].labels.take(slots[order]) for key, slots in codes),
            totals,
            maxima=_by_name(terms.maxima, [np.where(tail[WEIGHT] > 0, row, -np.inf) for row in tail[MAXIMA:]]),
            quantiles={
                term: {level: values[order] for level, values in levels.items()}
                for term, levels in quantiles[slicing].items()
            },
            actuals=_moments(tail) if table.layout.has_tail else None,
            by_block={
                by_block.blocks.key: _block_sums(by_block, order, terms.sums[:block_sums])
                for by_block in slicings.by_block[slicing]
                if by_block.blocks
            },
        )
    return found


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


def _block_sums(table: CellTable, order: Ints, terms: Sequence[Node]) -> BlockSums:
    cells = table.filled().cells
    in_order = (order[:, np.newaxis] * table.runs + np.arange(table.runs)).ravel()
    with_rows = np.flatnonzero(cells[in_order, 0])
    slices, runs = np.divmod(with_rows, table.runs)
    totals = np.ascontiguousarray(cells[in_order[with_rows], : len(terms)].T)
    return BlockSums(np.arange(table.runs) << table.shift, slices, runs, _by_name(terms, totals))
