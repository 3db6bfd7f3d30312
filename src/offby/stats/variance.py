"""The sampling variance of a metric, or of a combination of two models' metrics, for independent rows or series."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.plan import COUNTED
from offby.aggregates.sums import SliceSums
from offby.metrics.definition import AlteredSums, Score, Store
from offby.metrics.expression import ONE, Floats, Ints, Node, apply
from offby.stats.inference import skewness
from offby.stats.view import OVERALL, SliceView

Combination = Sequence[tuple[Any, Score]]  # one or two scores, each times a number or one number per slice
Formula = Callable[[Store], Floats]
Reference = Callable[[Store, Any], Floats]  # also given the slice of each of the store's entries

FEWEST_DF = 3  # where there are enough blocks: with fewer, a t interval is too wide to be of use

_CANCELLED = 1e-10  # of a variance's largest piece: what is left below this is rounding alone
_EQUAL_WEIGHTS = 1e-9  # Kish's count is within this share of the rows
_NO_OTHER_ROWS = 1e-9  # of the total weight
_STEP = 1e-5  # of a sum's size, for central differences: near the cube root of a float's precision


@dataclass(frozen=True)
class SamplingVariance:
    variance: Floats
    df: Floats
    skew: Floats | float = 0.0


@dataclass(frozen=True)
class Rest:
    """Stands for taking, off each slice's value, `factor` times the weighted mean of its slicing's other values."""

    sums: SliceView
    weights: Floats
    factor: Floats | float = 1.0

    @cached_property
    def other_weights(self) -> Floats:
        """NaN where there are no other rows."""
        in_all = self.sums.per_slicing(self.weights)
        return np.where(in_all - self.weights > _NO_OTHER_ROWS * in_all, in_all - self.weights, np.nan)

    def mean(self, values: Floats) -> Floats:
        return self._sum_of_others(self.weights * values) / self.other_weights

    def added_to(self, own: SamplingVariance) -> SamplingVariance:
        """For slices that are independent of each other."""
        others = np.maximum(self._sum_of_others(self.weights**2 * own.variance), 0) / self.other_weights**2
        return replace(own, variance=own.variance + self.factor**2 * np.nan_to_num(others))

    def _sum_of_others(self, values: Floats) -> Floats:
        known = np.where(np.isfinite(values), values, 0)
        return self.sums.per_slicing(known) - known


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
        return SamplingVariance(variance * self.units / (self.units - 1), self.units - 1)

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
            up, down = score.value(AlteredSums(moved.__getitem__, self._sums.actual_variance))
            gradient[term] = np.where(step > 0, (up - down) / (2 * step), 0)
        return gradient


class AcrossSeries:
    """Each series' own value as one observation, whose weight is the mean weight of its rows."""

    def __init__(self, sums: SliceView, by_series: SliceView) -> None:
        self._slice_count, self._by_series = len(sums), by_series
        parents = (span.start + _parents(part) for span, part in zip(sums.spans, by_series.parts, strict=True))
        self._parents: Ints = np.concatenate(list(parents))
        self._weights = np.nan_to_num(by_series.total(ONE) / by_series.total(ONE, COUNTED))
        self._values = lru_cache(maxsize=None)(self._value_of_each)

    def mean(self, score: Score) -> Floats:
        """Over the series that have a value."""
        return self._mean(self._values(score))

    def counts(self, score: Score) -> Floats:
        """How many series have a value."""
        return self._sum(np.isfinite(self._values(score)))

    def without_value(self, score: Score) -> Floats:
        """How many series have weight but no value."""
        return self._sum((self._weights > 0) & ~np.isfinite(self._values(score)))

    def of(self, combination: Combination) -> SamplingVariance:
        """Under unequal weights, each series is left out in turn, since a heavy one pulls the mean towards itself."""
        parents = self._parents
        values: Any = sum(per_entry(factor, parents) * self._values(score) for factor, score in combination)
        known = np.isfinite(values)
        series, weights = self._sum(known), np.where(known, self._weights, 0)
        shares = weights / self._sum(weights)[parents]
        influence = np.where(known, (values - self._mean(values)[parents]) * shares / (1 - shares), 0)
        overall = influence[parents == OVERALL]
        skew = skewness(series[OVERALL], overall.sum(), overall @ overall, overall**2 @ overall)
        variance = self._sum(influence**2) * (series - 1) / series
        df = np.minimum(series - 1, np.maximum(np.round(1 / self._sum(shares**2)) - 1, FEWEST_DF))
        return SamplingVariance(variance, df, skew / np.sqrt(series))

    def _value_of_each(self, score: Score) -> Floats:
        return np.where(self._weights > 0, score.value(self._by_series), np.nan)

    def _mean(self, values: Floats) -> Floats:
        known = np.isfinite(values)
        return self._sum(np.where(known, self._weights * values, 0)) / self._sum(known * self._weights)

    def _sum(self, values: Any) -> Floats:
        return np.bincount(self._parents, values, self._slice_count).astype(np.float64)


def _parents(by_series: SliceSums) -> Ints:
    """The slice, without the last key, that each lies in. Both are in the order of their labels."""
    starts_another = np.zeros(len(by_series), bool)
    for labels in by_series.labels[:-1]:
        codes = pc.dictionary_encode(labels, null_encoding="encode").indices.to_numpy()
        starts_another[1:] |= codes[1:] != codes[:-1]
    return np.cumsum(starts_another)


def per_entry(factor: Any, slices: Ints) -> Any:
    """A number as it is, and one per slice as one for each entry of `slices`."""
    return factor[slices] if np.ndim(factor) else factor
