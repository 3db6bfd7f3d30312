"""Above a million rows, distributions lie on a logarithmic grid. This finds where that is too coarse."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from offby.aggregates.keys import ALL_ROWS
from offby.aggregates.plan import COUNTED, AggregationPlan, HistogramOf, is_round, weighted_parts
from offby.aggregates.samples import Histogram
from offby.aggregates.sums import ROWS, Aggregates
from offby.engine.exact import Search
from offby.engine.job import PassResult
from offby.metrics.expression import Node

_REPEATING = 0.01  # of the rows: where so many are round numbers, values repeat
_NARROW = 0.25  # of the median: a histogram whose middle 80% spans less has too few buckets


def exact_terms(plan: AggregationPlan, result: PassResult) -> set[Node]:
    """Those whose quantiles are asked for exactly, and those with repeated values, which the grid would blur."""
    totals = result.aggregates.slicings[ALL_ROWS].totals

    def round_rows(term: Node) -> float:
        return sum(totals[part.name][0] for _, part in weighted_parts(is_round(term), plan.weight, COUNTED))

    repeating = {term for term in plan.quantiles if round_rows(term) >= _REPEATING * totals[ROWS][0]}
    return repeating | result.crowded | (plan.exact_quantiles & set(plan.quantiles))


def searches(plan: AggregationPlan, aggregates: Aggregates, exact: set[Node]) -> Iterator[Search]:
    """For the `exact` terms, and for a quantile in a slice's first or last bucket, whose middle may lie outside it."""
    for slicing, sums in aggregates.slicings.items():
        for term in (term for term in plan.quantiles if term.name in sums.quantiles):
            by_level = sums.quantiles[term.name]
            least, greatest = by_level[0.0], by_level[1.0]
            for level in plan.quantiles[term]:
                values = by_level[level]
                wanted = ((term in exact) | (values == least) | (values == greatest)) & (values != 0)
                yield Search.near(term, level, slicing, sums.labels, values, wanted)


def recentred(
    plan: AggregationPlan, result: PassResult, aggregate: Callable[[AggregationPlan], PassResult]
) -> Callable[[HistogramOf], Histogram]:
    """The histograms, with any that is narrow for its distance from zero measured again from its median."""
    centres = {}
    for wanted in plan.histograms:
        if not len((found := result.histogram(wanted)).values):
            continue
        low, median, high = map(found.quantile, (0.1, 0.5, 0.9))
        if high - low < _NARROW * abs(median) < np.inf:
            centres[wanted] = float(f"{median:.9g}")  # without the noise that the order of summing leaves
    if not centres:
        return result.histogram
    shifted = {
        wanted: replace(wanted, term=Node(np.subtract, wanted.term, Node(centres[wanted]))) for wanted in centres
    }
    again = AggregationPlan(plan.actual, plan.weight, holdout=plan.holdout, histograms=dict.fromkeys(shifted.values()))
    finer = aggregate(again).histogram

    def histogram(wanted: HistogramOf) -> Histogram:
        if wanted not in centres:
            return result.histogram(wanted)
        found = finer(shifted[wanted])
        return replace(found, values=found.values + centres[wanted])

    return histogram
