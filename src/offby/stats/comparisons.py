"""Whether one model is better than another, in every slice."""

from dataclasses import dataclass, replace

import numpy as np

from offby.metrics.definition import Best, Score
from offby.metrics.expression import Floats
from offby.stats.inference import Estimate, holm
from offby.stats.scorer import Scorer
from offby.stats.view import OVERALL


@dataclass(frozen=True)
class Comparison:
    difference: Estimate
    p_value: Floats
    cautious_p_value: Floats  # of the claim that one is the better


def compare(scorer: Scorer, a: Score, b: Score, widening: Floats | None = None) -> Comparison:
    """a − b. It needs `Plan.contrast` with `tested`. `widening` is a factor on the standard error, for the claim."""
    difference = scorer.contrast(a, b, tested=True)
    plain = difference.p_value()
    cautious = difference.cautious_p_value(plain, widening)
    if a.metric.best is Best.ZERO:  # one is nearer to the nominal value only if their middle is clearly off it too
        total = scorer.contrast(a, b, times_b=-1)
        cautious = np.maximum(cautious, replace(total, value=total.value - 2 * a.metric.nominal).p_value())
    cautious[scorer.dependence.within_one_period] = np.nan
    return Comparison(difference, plain, cautious)


def holm_in_two_families(p_values: Floats) -> Floats:
    """With a row per model and a column per slice: the overall claims are one family, and those on slices another."""
    return np.hstack([holm(family) for family in np.hsplit(p_values, [OVERALL + 1])])
