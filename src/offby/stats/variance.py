"""The sampling variance of a metric, or of a combination of two models' metrics, under each kind of dependence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.plan import COUNTED
from offby.aggregates.sums import SliceSums
from offby.compiled.cosines import energy_in_cosines
from offby.metrics.definition import Score
from offby.metrics.expression import ONE, Floats, Ints, Node, apply
from offby.stats.inference import skewness
from offby.stats.view import OVERALL, SliceView

Combination = Sequence[tuple[Any, Score]]  # one or two scores, each times a number or one number per slice

_CANCELLED = 1e-10  # of a variance's largest piece: what is left below this is rounding alone
_EQUAL_WEIGHTS = 1e-9  # Kish's count is within this share of the rows
_STEP = 1e-5  # of a sum's size, for central differences: near the cube root of a float's precision
# Lazarus, Lewis, Stock and Watson (2018) advise 0.4 T^⅔ cosines for T periods.
_COSINES_FACTOR, _COSINES_POWER = 0.4, 2 / 3
_FEWEST_DF = 3  # with fewer, a t interval is too wide to be of use
_CACHED_INFLUENCES = 20_000_000  # floats
_PAIRED_SHARE = 0.8  # of the blocks: a slice that has fewer is not compared with the other rows block by block
_NO_SE = 1e-9  # of a log ratio


@dataclass(frozen=True)
class SamplingVariance:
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


@dataclass(frozen=True)
class _Product:
    """Two terms, and the term whose sum gives their covariance.

    For twins, the two models' versions of one term, that is their squared difference, which stays exact for models
    that barely differ.
    """

    x: Node
    y: Node
    summed: Node
    twins: bool


@lru_cache(maxsize=65536)
def _products(a: Score, b: Score) -> list[_Product]:
    twins: dict[Node, Node] = {}
    for x, y in zip(a.totals, b.totals, strict=False):
        if x != y and x not in twins and y not in twins:
            twins |= {x: y, y: x}
    return [
        _Product(x, y, apply(np.square, apply(np.subtract, x, y)), twins=True)
        if twins.get(x) == y
        else _Product(x, y, apply(np.multiply, *sorted((x, y), key=str)), twins=False)
        for x, y in combinations_with_replacement(dict.fromkeys([*a.totals, *b.totals]), 2)
    ]


def second_moments(a: Score, b: Score) -> Iterator[Node]:
    """The terms that `Independent` needs summed with squared weights."""
    return (product.summed for product in _products(a, b))


def effective_rows(sums: SliceView) -> Floats:
    """Kish's count: the number of rows where weights are equal, fewer where they are not."""
    rows, effective = sums.total(ONE, COUNTED), sums.total(ONE) ** 2 / sums.total(ONE, 2)
    return np.where(np.abs(effective - rows) <= _EQUAL_WEIGHTS * rows, rows, effective)


class Independent:
    """Independent rows: the delta method, in closed form from second moments."""

    def __init__(self, sums: SliceView) -> None:
        self._sums, self._gradient = sums, lru_cache(maxsize=None)(self._differentiate)
        self._rows, self.units = sums.total(ONE, COUNTED), effective_rows(sums)

    def of(self, combination: Combination) -> SamplingVariance:
        slope: dict[Node, Any] = {}
        for factor, score in combination:
            for term, gradient in self._gradient(score).items():
                slope[term] = slope.get(term, 0) + factor * gradient
        scores = [score for _, score in combination]
        pieces = np.array(self._pieces(slope, _products(scores[0], scores[-1])))
        variance = pieces.sum(axis=0)
        variance[(variance <= _CANCELLED * np.abs(pieces).max(axis=0)) & np.isfinite(variance)] = 0
        return SamplingVariance(variance * self.units / (self.units - 1), self.units - 1, self.units)

    def _pieces(self, slope: dict[Node, Any], products: list[_Product]) -> list[Floats]:
        """Those whose sum is Σ weight² × (Σ slope × term)², less what its mean accounts for."""
        sums = self._sums
        squares = {product.x: sums.total(product.summed, 2) for product in products if product.x == product.y}
        pieces = [-(sum(slope[term] * sums.total(term) for term in slope) ** 2) / self._rows]
        for product in products:
            x, y = product.x, product.y
            if product.twins:
                pieces.append(-slope[x] * slope[y] * sums.total(product.summed, 2))
                pieces.append((slope[x] + slope[y]) * (slope[x] * squares.pop(x) + slope[y] * squares.pop(y)))
            elif x != y:
                pieces.append(2 * slope[x] * slope[y] * sums.total(product.summed, 2))
        return pieces + [slope[term] ** 2 * square for term, square in squares.items()]

    def _differentiate(self, score: Score) -> dict[Node, Floats]:
        """Central differences, so that a metric's author need not supply derivatives."""
        totals, gradient = {term: self._sums.total(term) for term in score.totals}, {}
        for term, total in totals.items():
            step = _STEP * np.maximum(np.abs(total), np.sqrt(self._sums.total(apply(np.square, term), 2)))
            moved = totals | {term: total + step * np.array([[1], [-1]])}
            up, down = score.value(_Altered(moved.__getitem__, self._sums.actual_variance))
            gradient[term] = np.where(step > 0, (up - down) / (2 * step), 0)
        return gradient


class Jackknife:
    """Clusters or periods, each left out in turn. Periods may also depend on their neighbours."""

    def __init__(self, sums: SliceView) -> None:
        self._sums, self._cells, blocks = sums, sums.cells, sums.blocks
        self.units = np.bincount(self._cells.slices, minlength=len(sums)).astype(np.float64)
        self._starts = np.append(0, np.cumsum(self.units)).astype(np.int64)
        self._df = np.maximum(self.units - 1, 0)
        if blocks and blocks.in_time:
            periods = np.minimum(self.units * self._cells.run_length, blocks.count)
            periods = np.minimum(periods, blocks.days or np.inf)  # the hours of one day may well move together
            cosines = np.floor(_COSINES_FACTOR * periods**_COSINES_POWER)
            self._df = np.minimum(self._df, np.maximum(cosines, _FEWEST_DF))
        # A few large blocks among many small ones leave as little to go by as a few blocks.
        effective_blocks = sums.total(ONE) ** 2 / np.bincount(
            self._cells.slices, self._cells.total(ONE) ** 2, len(sums)
        )
        self._usable_df = np.minimum(self._df, np.maximum(np.round(effective_blocks) - 1, _FEWEST_DF))
        self._influence = lru_cache(max(2, _CACHED_INFLUENCES // (len(self._cells.slices) + 1)))(self._leave_out)

    def of(self, combination: Combination) -> SamplingVariance:
        slices = self._cells.slices
        influence: Any = sum(_per_entry(factor, slices) * self._influence(score) for factor, score in combination)
        energy = energy_in_cosines(influence, self._starts, self._df)
        overall = influence[: self._starts[OVERALL + 1]]
        skew = skewness(np.float64(len(overall)), *(np.sum(overall**power) for power in (1, 2, 3)))
        variance = energy * (self.units - 1) ** 2 / (self.units * self._df)
        return SamplingVariance(variance, self._usable_df, self.units, skew / np.sqrt(self.units))

    def t_against_rest(self, loss: Node, counts: Node) -> Floats:
        """The t statistic of each slice's mean loss against that of the other rows, block by block.

        Pairing on the log scale cancels what a bad day does to every slice. NaN for a slice that misses many blocks.
        """

        def log_ratio(losses: Floats, weights: Floats) -> Floats:
            other_losses, other_weights = (sums.sum(axis=0) - sums for sums in (losses, weights))
            return np.log(losses / weights * other_weights / other_losses)

        t = np.full(len(self._sums), np.nan)
        for number, span in list(enumerate(self._sums.spans))[OVERALL + 1 :]:
            losses, weights = (self._sums.by_run(term, number) for term in (loss, counts))
            losses, weights = losses[:, weights.any(axis=0)], weights[:, weights.any(axis=0)]
            all_losses, all_weights = losses.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True)
            ratio, runs, df = log_ratio(all_losses, all_weights), losses.shape[1], self._df[span]
            influence = ratio - log_ratio(all_losses - losses, all_weights - weights)
            energy = energy_in_cosines(influence.ravel(), runs * np.arange(len(df) + 1), df)
            se = np.sqrt(energy * (runs - 1) ** 2 / (runs * df))
            t[span] = np.where((self.units[span] >= _PAIRED_SHARE * runs) & (se > _NO_SE), ratio.ravel() / se, np.nan)
        return t

    def _leave_out(self, score: Score) -> Floats:
        """Per cell, by how much its slice's value differs from that without the cell."""
        sums, slices = self._sums, self._cells.slices

        def without(term: Node) -> Floats:
            return sums.total(term)[slices] - self._cells.total(term)

        return score.value(sums)[slices] - score.value(_Altered(without, lambda: sums.actual_variance()[slices]))


class AcrossSeries:
    """Each series' own value as one observation."""

    def __init__(self, sums: SliceView, by_series: SliceView) -> None:
        self._slice_count, self._by_series = len(sums), by_series
        parents = (span.start + _parents(part) for span, part in zip(sums.spans, by_series.parts, strict=True))
        self._parents: Ints = np.concatenate(list(parents))
        self._weighed = by_series.total(ONE) > 0

    def mean(self, score: Score) -> Floats:
        """Over the series that have a value."""
        return self._mean(self._values(score))

    def without_value(self, score: Score) -> Floats:
        """How many series have weight but no value."""
        return self._sum(self._weighed & ~np.isfinite(self._values(score)))

    def of(self, combination: Combination) -> SamplingVariance:
        parents = self._parents
        values: Any = sum(_per_entry(factor, parents) * self._values(score) for factor, score in combination)
        known = np.isfinite(values)
        series, centred = self._sum(known), np.where(known, values - self._mean(values)[parents], 0)
        skew = skewness(series[OVERALL], *(np.sum(centred[parents == OVERALL] ** power) for power in (1, 2, 3)))
        variance = self._sum(centred**2) / (series * (series - 1))
        return SamplingVariance(variance, series - 1, series, skew / np.sqrt(series))

    def _values(self, score: Score) -> Floats:
        return np.where(self._weighed, score.value(self._by_series), np.nan)

    def _mean(self, values: Floats) -> Floats:
        known = np.isfinite(values)
        return self._sum(np.where(known, values, 0)) / self._sum(known)

    def _sum(self, values: Any) -> Floats:
        return np.bincount(self._parents, values, self._slice_count).astype(np.float64)


def _parents(by_series: SliceSums) -> Ints:
    """The slice, without the last key, that each lies in. Both are in the order of their labels."""
    starts_another = np.zeros(len(by_series), bool)
    for labels in by_series.labels[:-1]:
        codes = pc.dictionary_encode(labels, null_encoding="encode").indices.to_numpy()
        starts_another[1:] |= codes[1:] != codes[:-1]
    return np.cumsum(starts_another)


def _per_entry(factor: Any, slices: Ints) -> Any:
    return factor[slices] if np.ndim(factor) else factor
