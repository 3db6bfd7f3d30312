"""The sums that values, intervals and tests need."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from offby.aggregates.plan import COUNTED, AggregationPlan, HistogramOf
from offby.metrics.definition import Score
from offby.metrics.expression import ONE, Node, apply
from offby.stats.variance import second_moments


@dataclass
class Plan(AggregationPlan):
    """Each method asks for what the `Scorer`'s method of the same name will read."""

    def __post_init__(self) -> None:
        self.sum_by_block(ONE, COUNTED)
        self.sum_by_block(ONE)
        self.sum(ONE, 2)

    def value(self, score: Score) -> None:
        for term in score.totals:
            self.sum(term)
        self.sum(score.outside, COUNTED)
        self.maxima |= dict.fromkeys(score.maxima)
        for term, level in score.quantiles:
            self.quantile(term, level)
        for prediction in score.orders:
            self.histogram(HistogramOf(prediction, self.actual))
        self.actual_variance |= score.reads_variance

    def exact_value(self, score: Score) -> None:
        """For a value that something is decided by: its quantiles are exact however many rows there are."""
        self.value(score)
        self.exact_quantiles |= {term for term, _ in score.quantiles}

    def estimate(self, score: Score, *, tested: bool = False) -> None:
        """`tested` is for a p-value, which also needs the skewness of all rows."""
        self.value(score)
        if score.has_interval:
            self._variance(score, None, tested, sliced=True)

    def contrast(self, a: Score, b: Score, *, tested: bool = False, sliced: bool = True) -> None:
        self.value(a)
        self.value(b)
        if a.comparable and b.comparable:
            self._variance(a, b, tested, sliced)

    def _variance(self, a: Score, b: Score | None, tested: bool, sliced: bool) -> None:
        if a.metric.per_series and not (a.of_sums_alone and len(self.blocks) > 1):
            return
        for term in (*a.totals, *(b.totals if b else ())):
            self.sum_by_block(term)
        for term in second_moments(a, b or a):
            self.sum(term, 2, sliced=sliced)
        for term in powers(a, b) if tested and not a.metric.per_series else ():
            self.sum(term, sliced=False)


class Powers(NamedTuple):
    first: Node
    second: Node
    third: Node


@lru_cache(maxsize=65536)
def powers(a: Score, b: Score | None) -> Powers:
    """Of a score's leading term, or of the difference between two scores'."""
    term = apply(np.subtract, a.totals[0], b.totals[0]) if b else a.totals[0]
    return Powers(term, apply(np.square, term), apply(np.multiply, apply(np.square, term), term))
