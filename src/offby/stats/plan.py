"""The sums that values, intervals and tests need."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from offby.aggregates.plan import COUNTED, AggregationPlan
from offby.metrics.definition import Score
from offby.metrics.expression import ONE, Node, apply
from offby.stats.variance import second_moments


@dataclass
class Plan(AggregationPlan):
    """Each method asks for what the `Scorer`'s method of the same name will read."""

    def __post_init__(self) -> None:
        for power in (COUNTED, 1, 2):
            self.sum(ONE, power)

    def value(self, score: Score) -> None:
        for term in score.totals:
            self.sum(term)
        self.sum(score.outside, COUNTED)
        self.maxima |= dict.fromkeys(score.maxima)
        for term, level in score.quantiles:
            self.quantiles.setdefault(term, set()).add(level)
        self.actual_variance |= score.reads_variance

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
        if a.metric.per_series:
            return
        for term in () if self.blocks else second_moments(a, b or a):
            self.sum(term, 2, sliced=sliced)
        for term in powers(a, b) if tested else ():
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
