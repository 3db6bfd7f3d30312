"""Whether one model is better than another, and a slice worse than the other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from offby.metrics.definition import Best, Metric, Score, score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model
from offby.stats.inference import Estimate, holm
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.variance import Jackknife
from offby.stats.view import OVERALL

_TIED_DIGITS = 11  # values that agree this far differ by the order of summing alone
_NO_OTHER_ROWS = 1e-9  # of the total weight


@dataclass(frozen=True)
class Comparison:
    difference: Estimate
    p_value: Floats
    cautious_p_value: Floats  # of the claim that one is the better


def compare(scorer: Scorer, a: Score, b: Score) -> Comparison:
    """a − b. It needs `Plan.contrast` with `tested`."""
    difference = scorer.contrast(a, b, tested=True)
    plain = difference.p_value()
    cautious = difference.cautious_p_value(plain)
    if a.metric.best is Best.ZERO:  # one is nearer to the nominal value only if their middle is clearly off it too
        total = scorer.contrast(a, b, times_b=-1)
        cautious = np.maximum(cautious, replace(total, value=total.value - 2 * a.metric.nominal).p_value())
    return Comparison(difference, plain, cautious)


@dataclass(frozen=True)
class Ranked:
    model: Model
    value: float


def ranking(overall: Scorer, metric: Metric, models: Sequence[Model]) -> list[Ranked]:
    """The models that have a value, best first. Equals keep their order."""
    found = (Ranked(model, float(overall.overall_value(score(metric, model)))) for model in models)
    defined = (ranked for ranked in found if not np.isnan(ranked.value))
    return sorted(defined, key=lambda ranked: float(f"{metric.badness(ranked.value):.{_TIED_DIGITS}e}"))


@dataclass(frozen=True)
class PairTest:
    p_adjusted: float  # NaN where no test was possible
    note: str | None


class PairwiseTests:
    """Every pair of models over all rows, adjusted over all pairs since the best is picked afterwards."""

    def __init__(self, overall: Scorer, scores: Sequence[Score]) -> None:
        pairs = list(combinations(scores, 2))
        found = [compare(overall, a, b) for a, b in pairs]
        adjusted = holm([comparison.cautious_p_value[OVERALL] for comparison in found])
        self._tests = {
            frozenset((a.model.name, b.model.name)): PairTest(float(p), comparison.difference.notes[OVERALL])
            for (a, b), p, comparison in zip(pairs, adjusted, found, strict=True)
        }

    @staticmethod
    def needs(plan: Plan, scores: Sequence[Score]) -> None:
        for a, b in combinations(scores, 2):
            plan.contrast(a, b, tested=True, sliced=False)

    def between(self, one: Model, other: Model) -> PairTest:
        return self._tests[frozenset((one.name, other.name))]


@dataclass(frozen=True)
class AgainstRest:
    rest: Floats  # the mean loss of the other rows
    gap: Estimate  # by how much the slice's own exceeds it


def against_rest(scorer: Scorer, mean_loss: Score) -> AgainstRest:
    """It needs `Plan.estimate` with `tested`."""
    loss, terms = scorer.estimate(mean_loss, tested=True), mean_loss.mean_terms
    weight = scorer.sums.total(terms.counts)
    all_weight, overall_se = weight[OVERALL], loss.se[OVERALL]
    others = all_weight - weight
    rest = (all_weight * loss.value[OVERALL] - weight * loss.value) / others
    rest[~(others > _NO_OTHER_ROWS * all_weight)] = np.nan
    se = np.hypot(loss.se, overall_se * np.sqrt(all_weight / others))
    if isinstance(scorer.variances, Jackknife):
        paired = (loss.value - rest) / scorer.variances.t_against_rest(terms.loss, terms.counts)
        se = np.where((paired > 0) & np.isfinite(se), paired, se)
    # A slice that is wrong by the same amount on every row has no variance of its own, and borrows that of all rows.
    flat = np.isnan(loss.se) & scorer.has_enough()
    se = np.where(flat, overall_se * np.sqrt(all_weight / weight + all_weight / others), se)
    df = np.where(flat, np.minimum(scorer.variances.units - 1, loss.df[OVERALL]), loss.df)
    skew = np.where(flat, -np.abs(loss.skew), loss.skew)  # with a borrowed variance, the long tail misleads
    return AgainstRest(rest, Estimate(loss.value - rest, se, df, skew, loss.notes))


def holm_in_two_families(p_values: Floats) -> Floats:
    """With a row per model and a column per slice: the overall claims are one family, and those on slices another."""
    return np.hstack([holm(family) for family in np.hsplit(p_values, [OVERALL + 1])])
