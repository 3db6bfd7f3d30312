"""From cells, which are addressed by position, to sums that go by name and label."""

from collections.abc import Mapping, Sequence

import numpy as np

from offby.aggregates.keys import ALL_ROWS, Slicing
from offby.aggregates.plan import AggregationPlan
from offby.aggregates.sums import ActualMoments, BlockSums, SliceSums
from offby.compiled.histograms import weighted_quantiles
from offby.compiled.kernel import absorb
from offby.compiled.vectors import FIRST_MOMENT, MAXIMA, SECOND_MOMENT, SHIFT, WEIGHT
from offby.engine.cells import CellTable
from offby.engine.distribution import Distributions
from offby.engine.program import Terms
from offby.engine.slicings import Slicings
from offby.errors import ConfigError
from offby.metrics.expression import Floats, Ints, Node

Quantiles = dict[Slicing, dict[str, dict[float, Floats]]]  # by slicing, term and level, for each slot


def slot_quantiles(
    distributions: Distributions, plan: AggregationPlan, sources: Mapping[Slicing, list[Slicing]], slicings: Slicings
) -> Quantiles:
    """All the levels and slicings of a term are read off one sorting of it."""
    found: Quantiles = {slicing: {} for slicing in plan.slicings}
    for column, (term, levels) in enumerate(plan.quantiles.items()):
        for (source, served), histogram in zip(sources.items(), distributions.histograms(column), strict=True):
            for table in (slicings.tables[slicing] for slicing in served):
                slots = table.slots_of(slicings.tables[source])[histogram.groups]
                found[table.slicing][term.name] = {
                    level: weighted_quantiles(histogram.values, histogram.weights, slots, level, len(table))
                    for level in levels
                }
    return found


@np.errstate(all="ignore")
def slice_sums(
    slicings: Slicings, terms: Terms, overall: Floats, quantiles: Quantiles, has_blocks: bool
) -> dict[Slicing, SliceSums]:
    """The cells of every slicing as named sums, with the slices in the natural order of their labels."""
    ranks = {key: key.ranks(vocabulary.labels) for key, vocabulary in slicings.vocabularies.items()}
    found = {}
    for slicing, table in slicings.tables.items():
        codes = list(zip(slicing, table.codes(), strict=True))
        order = np.lexsort([ranks[key][slots] for key, slots in reversed(codes)]) if codes else np.zeros(1, np.int64)
        pooled = _pooled(table, order)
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
            by_block=_block_sums(table, order, terms) if has_blocks and table.plan.by_block else None,
        )
    return found


def _by_name(terms: Sequence[Node], rows: Sequence[Floats] | Floats) -> dict[str, Floats]:
    named = {term.name: row for term, row in zip(terms, rows, strict=False)}
    if len(named) < len(terms):
        raise ConfigError("Your metrics call two different NumPy ufuncs that have one name. Rename one of them.")
    return named


def _pooled(table: CellTable, order: Ints) -> Floats:
    """A row for each part of a cell, and a column for each slice, in `order`, over all its runs."""
    positions, filled = np.empty(len(order), np.int64), table.filled()
    positions[order] = np.arange(len(order))
    pooled = np.zeros((len(order), table.layout.width))
    absorb(pooled, positions[filled.slots], filled.cells, table.layout)
    return np.ascontiguousarray(pooled.T)


def _moments(tail: Floats) -> ActualMoments:
    distance = tail[FIRST_MOMENT] / tail[WEIGHT]
    return ActualMoments(
        tail[WEIGHT], tail[SHIFT] + distance, np.maximum(tail[SECOND_MOMENT] / tail[WEIGHT] - distance**2, 0)
    )


def _block_sums(table: CellTable, order: Ints, terms: Terms) -> BlockSums:
    cells = (order[:, np.newaxis] * table.runs + np.arange(table.runs)).ravel()
    with_rows = np.flatnonzero(table.cells[cells, 0])
    slices, runs = np.divmod(with_rows, table.runs)
    totals = np.ascontiguousarray(table.cells[cells[with_rows], : len(terms.sums)].T)
    return BlockSums(np.arange(table.runs) << table.shift, slices, runs, _by_name(terms.sums, totals))
