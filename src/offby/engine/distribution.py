"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every value is kept. Above, values are counted on a fixed logarithmic grid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.samples import Histogram
from offby.compiled.histograms import CarryingHistogram, LogHistogram
from offby.metrics.expression import Floats, Ints

EXACT_ROWS = 1_000_000


def is_exact(total_rows: int) -> bool:
    return total_rows <= EXACT_ROWS


@dataclass(frozen=True)
class _Rows:
    values: list[Floats]  # per column
    carried: list[list[Floats]]  # per column
    weights: Floats
    groups: list[Ints]  # per grouping


class Distributions:
    """Of several columns of the same rows, for every group of several groupings."""

    def __init__(self, carries: Sequence[int], total_rows: int, groupings: int = 1) -> None:
        """`carries` has, per column, how many others are summed along with it."""
        self.exact = is_exact(total_rows)
        self._kept: list[_Rows] = []
        self._counted = [
            [CarryingHistogram(count) if count else LogHistogram() for _ in range(groupings)]
            for count in carries
            if not self.exact
        ]

    def add(
        self,
        values: Sequence[Floats],
        carried: Sequence[Sequence[Floats]],
        weights: Floats | None,
        groups: Sequence[Ints],
    ) -> None:
        if self.exact:
            copied_weights = np.ones(len(groups[0])) if weights is None else weights.copy()
            distinct = {id(column): column for columns in (values, *carried) for column in columns}
            copies = {identity: column.copy() for identity, column in distinct.items()}
            own, *others = ([copies[id(column)] for column in columns] for columns in (values, *carried))
            self._kept.append(_Rows(own, others, copied_weights, [*groups]))
        for column, histograms in enumerate(self._counted):
            for histogram, row_groups in zip(histograms, groups, strict=True):
                histogram.add(values[column], carried[column], weights, row_groups)

    def merge(self, other: "Distributions", groups_here: Sequence[Ints]) -> None:
        """`groups_here` has, per grouping, the number here of each of the other's groups."""
        for rows in other._kept:
            renumbered = [here[groups] for here, groups in zip(groups_here, rows.groups, strict=True)]
            self._kept.append(replace(rows, groups=renumbered))
        for mine, theirs in zip(self._counted, other._counted, strict=True):
            for histogram, their_histogram, here in zip(mine, theirs, groups_here, strict=True):
                histogram.merge(their_histogram, here)

    def histograms(self, column: int) -> Iterator[list[Histogram]]:
        """For each grouping, one for each column that it carries or, without any, one that carries its weights."""
        if not self.exact:
            for found in (counted.buckets() for counted in self._counted[column]):
                sums = list(found.carried) or [found.weights]
                yield [Histogram(found.values, found.weights, carried, found.groups, exact=False) for carried in sums]
            return
        values = np.concatenate([rows.values[column] for rows in self._kept])
        weights = np.concatenate([rows.weights for rows in self._kept])
        order = np.argsort(values)
        order = order[((weights > 0) & ~np.isnan(values))[order]]
        values, weights = values[order], weights[order]
        parts = zip(*(rows.carried[column] for rows in self._kept), strict=True)
        sums = [weights * np.concatenate(part)[order] for part in parts] or [weights]
        for groups in zip(*(rows.groups for rows in self._kept), strict=True):
            in_order = np.concatenate(groups, dtype=np.int32)[order]
            yield [Histogram(values, weights, carried, in_order, exact=True) for carried in sums]
