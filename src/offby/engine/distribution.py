"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every value is kept. Above, values are counted on a fixed logarithmic grid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.samples import Histogram
from offby.compiled.histograms import LogHistogram
from offby.metrics.expression import Floats, Ints

EXACT_ROWS = 1_000_000


@dataclass(frozen=True)
class _Rows:
    values: list[Floats]  # per column
    carried: list[Floats]
    weights: Floats
    groups: list[Ints]  # per grouping


class Distributions:
    """Of several columns of the same rows, for every group of several groupings."""

    def __init__(self, columns: int, total_rows: int, groupings: int = 1, carries: bool = False) -> None:
        self.exact = total_rows <= EXACT_ROWS
        self._kept: list[_Rows] = []
        self._counted = [[LogHistogram(carries) for _ in range(groupings)] for _ in range(0 if self.exact else columns)]

    def add(
        self, values: Sequence[Floats], carried: Sequence[Floats], weights: Floats | None, groups: Sequence[Ints]
    ) -> None:
        if self.exact:
            copied_weights = np.ones(len(groups[0])) if weights is None else weights.copy()
            self._kept.append(_Rows(list(map(np.copy, values)), list(map(np.copy, carried)), copied_weights, [*groups]))
        for column, histograms in enumerate(self._counted):
            for histogram, row_groups in zip(histograms, groups, strict=True):
                histogram.add(values[column], carried[column] if carried else None, weights, row_groups)

    def merge(self, other: "Distributions", groups_here: Sequence[Ints]) -> None:
        """`groups_here` has, per grouping, the number here of each of the other's groups."""
        for rows in other._kept:
            renumbered = [here[groups] for here, groups in zip(groups_here, rows.groups, strict=True)]
            self._kept.append(replace(rows, groups=renumbered))
        for mine, theirs in zip(self._counted, other._counted, strict=True):
            for histogram, their_histogram, here in zip(mine, theirs, groups_here, strict=True):
                histogram.merge(their_histogram, here)

    def histograms(self, column: int) -> Iterator[Histogram]:
        """One for each grouping."""
        if not self.exact:
            yield from (Histogram(**vars(counted.buckets()), exact=False) for counted in self._counted[column])
            return
        values = np.concatenate([rows.values[column] for rows in self._kept])
        weights = np.concatenate([rows.weights for rows in self._kept])
        order = np.argsort(values)
        order = order[((weights > 0) & ~np.isnan(values))[order]]
        values, weights = values[order], weights[order]
        carried = weights
        if self._kept[0].carried:
            carried = weights * np.concatenate([rows.carried[column] for rows in self._kept])[order]
        for groups in zip(*(rows.groups for rows in self._kept), strict=True):
            yield Histogram(values, weights, carried, np.concatenate(groups, dtype=np.int32)[order], exact=True)
