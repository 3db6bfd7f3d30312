"""Distributions that merge, and do not depend on the order of the rows.

Up to `EXACT_ROWS` every value is kept. Above, a value falls into a bucket of a fixed logarithmic grid: its sign,
exponent and first seven bits, so that the bucket's middle is within 0.4% of it. Only pages in use take memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offby.compiled.histograms import LogHistogram, weighted_quantiles
from offby.metrics.expression import Floats, Ints

EXACT_ROWS = 1_000_000


@dataclass(frozen=True)
class Histogram:
    """One column's distribution, in ascending order of value."""

    values: Floats
    weights: Floats
    carried: Floats  # the weighted sum of a second column over the entry's rows, where one was given
    groups: Ints

    def quantiles(self, level: float, groups: int) -> Floats:
        """Per group, NumPy's `averaged_inverted_cdf` extended to weights."""
        return weighted_quantiles(self.values, self.weights, self.groups, level, groups)

    def pooled(self, level: float) -> float:
        """The quantile of all groups together."""
        return float(weighted_quantiles(self.values, self.weights, np.zeros_like(self.groups), level, 1)[0])

    def only(self, rows: Any) -> "Histogram":
        return Histogram(self.values[rows], self.weights[rows], self.carried[rows], self.groups[rows])


class _Rows(NamedTuple):
    values: list[Floats]
    carried: list[Floats]
    weights: Floats
    groups: list[Ints]


class Distributions:
    """Of several columns of the same rows, for every group of several groupings."""

    def __init__(self, columns: int, total_rows: int, groupings: int = 1, carries: bool = False) -> None:
        self.exact = total_rows <= EXACT_ROWS
        self._kept: list[_Rows] = []
        self._grids = [[LogHistogram(carries) for _ in range(groupings)] for _ in range(0 if self.exact else columns)]

    def add(
        self, values: Sequence[Floats], carried: Sequence[Floats], weights: Floats | None, groups: Sequence[Ints]
    ) -> None:
        if self.exact:
            weights = np.ones(len(groups[0])) if weights is None else weights.copy()
            self._kept.append(
                _Rows([each.copy() for each in values], [each.copy() for each in carried], weights, [*groups])
            )
        for at, grids in enumerate(self._grids):
            for grid, each in zip(grids, groups, strict=True):
                grid.add(values[at], carried[at] if carried else None, weights, each)

    def merge(self, other: "Distributions", moves: Sequence[Ints]) -> None:
        """`moves` give, per grouping, the number here of each of the other's groups."""
        for rows in other._kept:
            self._kept.append(rows._replace(groups=[move[each] for move, each in zip(moves, rows.groups, strict=True)]))
        for mine, theirs in zip(self._grids, other._grids, strict=True):
            for grid, others, move in zip(mine, theirs, moves, strict=True):
                grid.merge(others, move)

    def entries(self, column: int) -> Iterator[Histogram]:
        """One for each grouping."""
        if not self.exact:
            yield from (Histogram(**vars(grid.buckets())) for grid in self._grids[column])
            return
        values = np.concatenate([rows.values[column] for rows in self._kept])
        weights = np.concatenate([rows.weights for rows in self._kept])
        order = np.argsort(values)
        order = order[((weights > 0) & ~np.isnan(values))[order]]
        values, weights = values[order], weights[order]
        carries = self._kept[0].carried
        carried = weights * np.concatenate([rows.carried[column] for rows in self._kept])[order] if carries else weights
        for groups in zip(*(rows.groups for rows in self._kept), strict=True):
            yield Histogram(values, weights, carried, np.concatenate(groups, dtype=np.int32)[order])
