"""The sampling variance of a metric, or of a combination of two models' metrics, under each kind of dependence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from offby.analysis.inference import skewness
from offby.analysis.sums import SliceSums
from offby.compiled.cosines import energy_in_cosines
from offby.metrics.definition import Score
from offby.metrics.expression import ONE, Floats, Ints, Node, apply

Combination = Sequence[tuple[Any, Score]]  # one or two scores, each times a number or one number per slice


@dataclass(frozen=True)
class Spread:
    variance: Floats
    df: Floats
    units: Floats  # how many independent things the slice holds: rows, clusters, periods or series
    skew: Floats | float = 0.0


@dataclass(frozen=True)
class _Altered:
    """The sums with other totals. The actuals' variance is held fixed."""

    total: Callable[[Node], Floats]
    actual_variance: Callable[[], Floats]
    maximum: Any = None
    quantile: Any = None


@lru_cache(maxsize=65536)
def _products(a: Score, b: Score) -> list[tuple[Node, Node, Node, bool]]:
    """Each pair of the scores' terms, with the term whose sum gives their covariance.

    For twins, the two models' versions of one term, that is their squared difference, which stays exact for models
    that barely differ.
    """
    twins: dict[Node, Node] = {}
    for x, y in zip(a.totals, b.totals, strict=False):
        if x != y and x not in twins and y not in twins:
            twins |= {x: y, y: x}
    return [
        (x, y, apply(np.square, apply(np.subtract, x, y)), True)
        if twins.get(x) == y
        else (x, y, apply(np.multiply, *sorted((x, y), key=hash)), False)
        for x, y in combinations_with_replacement(dict.fromkeys([*a.totals, *b.totals]), 2)
    ]


def second_moments(a: Score, b: Score) -> Iterator[Node]:
    """The terms that `Independent` needs summed with squared weights."""
    return (node for _, _, node, _ in _products(a, b))


class Independent:
    """Independent rows: the delta method, in closed form from second moments."""

    def __init__(self, sums: SliceSums) -> None:
        self._sums, self._gradient = sums, lru_cache(maxsize=None)(self._differentiate)
        self._rows, self.units = sums.total(ONE, 0), effective_rows(sums)

    def spread(self, combination: Combination) -> Spread:
        sums, slope = self._sums, dict[Node, Any]()
        for factor, each in combination:
            for node, gradient in self._gradient(each).items():
                slope[node] = slope.get(node, 0) + factor * gradient
        products = _products(combination[0][1], combination[-1][1])
        squares = {x: sums.total(node, 2) for x, y, node, _ in products if x == y}
        pieces = [-(sum(slope[node] * sums.total(node) for node in slope) ** 2) / self._rows]
        for x, y, node, twins in products:
            if twins:
                pieces.append(-slope[x] * slope[y] * sums.total(node, 2))
                pieces.append((slope[x] + slope[y]) * (slope[x] * squares.pop(x) + slope[y] * squares.pop(y)))
            elif x != y:
                pieces.append(2 * slope[x] * slope[y] * sums.total(node, 2))
        stacked = np.array([*pieces, *(slope[x] ** 2 * square for x, square in squares.items())])
        variance = stacked.sum(axis=0)
        variance[(variance <= 1e-10 * np.abs(stacked).max(axis=0)) & np.isfinite(variance)] = 0  # rounding alone
        return Spread(variance * self.units / (self.units - 1), self.units - 1, self.units)

    def _differentiate(self, score: Score) -> dict[Node, Floats]:
        """Central differences, so that a metric's author need not supply derivatives."""
        totals, gradient = {node: self._sums.total(node) for node in score.totals}, {}
        for node, total in totals.items():
            step = 1e-5 * np.maximum(np.abs(total), np.sqrt(self._sums.total(apply(np.square, node), 2)))
            moved = totals | {node: total + step * np.array([[1], [-1]])}
            up, down = score.value(_Altered(moved.__getitem__, self._sums.actual_variance))
            gradient[node] = np.where(step > 0, (up - down) / (2 * step), 0)
        return gradient


def effective_rows(sums: SliceSums) -> Floats:
    """Kish's count: the number of rows where weights are equal, fewer where they are not."""
    rows, effective = sums.total(ONE, 0), sums.total(ONE) ** 2 / sums.total(ONE, 2)
    return np.where(np.abs(effective - rows) <= 1e-9 * rows, rows, effective)


class Jackknife:
    """Clusters or periods, each left out in turn. Periods may also depend on their neighbours."""

    def __init__(self, sums: SliceSums) -> None:
        self._sums, self._cells = sums, sums.cells
        self.units = np.bincount(self._cells.slices, minlength=len(sums)).astype(np.float64)
        self._starts = np.append(0, np.cumsum(self.units)).astype(np.int64)
        self._df = np.maximum(self.units - 1, 0)
        if sums.blocks and sums.blocks.in_time:  # the number of cosines that Lazarus, Lewis, Stock and Watson advise
            periods = np.minimum(self.units * self._cells.span, sums.blocks.count)
            periods = np.minimum(periods, sums.blocks.days or np.inf)  # the hours of one day may well move together
            self._df = np.minimum(self._df, np.maximum(np.floor(0.4 * periods ** (2 / 3)), 3))
        # A few large blocks among many small ones leave as little to go by as a few blocks.
        squared = np.bincount(self._cells.slices, sums.total(ONE, lanes=self._cells.lanes) ** 2, len(sums))
        self._usable_df = np.minimum(self._df, np.maximum(np.round(sums.total(ONE) ** 2 / squared) - 1, 3))
        self._influence = lru_cache(maxsize=max(2, 20_000_000 // (len(self._cells.slices) + 1)))(self._leave_out)

    def spread(self, combination: Combination) -> Spread:
        slices = self._cells.slices
        influence: Any = sum((k[slices] if np.ndim(k) else k) * self._influence(each) for k, each in combination)
        energy = energy_in_cosines(influence, self._starts, self._df)
        overall = influence[: self._starts[1]]
        skew = skewness(np.float64(len(overall)), *(np.sum(overall**power) for power in (1, 2, 3)))
        variance = energy * (self.units - 1) ** 2 / (self.units * self._df)
        return Spread(variance, self._usable_df, self.units, skew / np.sqrt(self.units))

    def against_rest(self, loss: Node, weight: Node) -> Floats:
        """The t statistic of each slice's mean loss against that of the other rows, block by block.

        Pairing on the log scale cancels what a bad day does to every slice. NaN for a slice that misses many blocks.
        """

        def log_ratio(sums: Floats) -> Floats:
            own, rest = sums, sums.sum(axis=1, keepdims=True) - sums
            return np.log(own[0] / own[1] * rest[1] / rest[0])

        t = np.full(len(self._sums), np.nan)
        for at in range(1, len(self._sums.tables)):
            span, cells = self._sums.span(at), np.array([self._sums.by_block(node, at) for node in (loss, weight)])
            cells = cells[:, :, cells[1].any(axis=0)]
            blocks, df, totals = cells.shape[2], self._df[span], cells.sum(axis=2, keepdims=True)
            influence = log_ratio(totals) - log_ratio(totals - cells)
            energy = energy_in_cosines(influence.ravel(), blocks * np.arange(len(df) + 1), df)
            se = np.sqrt(energy * (blocks - 1) ** 2 / (blocks * df))
            t[span] = np.where((self.units[span] >= 0.8 * blocks) & (se > 1e-9), log_ratio(totals)[:, 0] / se, np.nan)
        return t

    def _leave_out(self, score: Score) -> Floats:
        sums, cells = self._sums, self._cells

        def without(node: Node) -> Floats:
            return sums.total(node)[cells.slices] - sums.total(node, lanes=cells.lanes)

        return score.value(sums)[cells.slices] - score.value(
            _Altered(without, lambda: sums.actual_variance()[cells.slices])
        )


class AcrossSeries:
    """Each series' own value as one observation."""

    def __init__(self, sums: SliceSums, by_series: SliceSums) -> None:
        self._slices, self._by_series = len(sums), by_series
        parents = []
        for at, (table, finer) in enumerate(zip(sums.tables, by_series.tables, strict=True)):
            parents.append(sums.places(at)[table.slots_of(finer)[by_series.orders[at]]])
        self._parents: Ints = np.concatenate(parents)
        self._weighed = by_series.total(ONE) > 0

    def value(self, score: Score) -> tuple[Floats, Floats]:
        """The mean over the series that have a value, and the number of those that have none."""
        values = self._values(score)
        known = np.isfinite(values)
        return self._sum(np.where(known, values, 0)) / self._sum(known), self._sum(self._weighed & ~known)

    def spread(self, combination: Combination) -> Spread:
        parents = self._parents
        values = sum((k[parents] if np.ndim(k) else k) * self._values(each) for k, each in combination)
        known = np.isfinite(values)
        count = self._sum(known)
        centred = np.where(known, values - (self._sum(np.where(known, values, 0)) / count)[parents], 0)
        skew = skewness(count[0], *(np.sum(centred[parents == 0] ** power) for power in (1, 2, 3)))
        return Spread(self._sum(centred**2) / (count * (count - 1)), count - 1, count, skew / np.sqrt(count))

    def _values(self, score: Score) -> Floats:
        return np.where(self._weighed, score.value(self._by_series), np.nan)

    def _sum(self, values: Any) -> Floats:
        return np.bincount(self._parents, values, self._slices).astype(np.float64)
