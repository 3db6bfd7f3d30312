"""The models in order over all rows, and whether each pair of them clearly differs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from offby.aggregates.plan import COUNTED
from offby.metrics.definition import Best, Metric, Score, score
from offby.metrics.expression import ONE, ZERO, Node, apply, in_halves
from offby.metrics.rows import Model, trace
from offby.stats.comparisons import compare
from offby.stats.inference import holm
from offby.stats.plan import Plan
from offby.stats.scorer import FEWEST_ROWS, Scorer
from offby.stats.view import OVERALL

_TIED_DIGITS = 11  # values that agree this far differ by the order of summing alone
_RATIO_SHARE = 0.2  # of the error rate, for the test of the ratio


@dataclass(frozen=True)
class Ranked:
    model: Model
    value: float


def ranking(overall: Scorer, metric: Metric, models: Sequence[Model]) -> list[Ranked]:
    """The models that have a value, best first. Equals keep their order."""
    found = (Ranked(model, float(overall.overall_value(score(metric, model)))) for model in models)
    defined = (ranked for ranked in found if not np.isnan(ranked.value))
    return sorted(defined, key=lambda ranked: _rounded_badness(metric, ranked.value))


@dataclass(frozen=True)
class PairTest:
    p_value: float  # NaN where no test was possible
    note: str | None  # why that is
    identical: bool  # whether the two predict the same on every row
    on_every_row: bool  # whether the better one is so on every row, which needs no test

    def is_clear(self, alpha: float) -> bool:
        return self.on_every_row or self.p_value < alpha


def plan_pair(plan: Plan, a: Score, b: Score) -> None:
    plan.contrast(a, b, tested=True, sliced=False)
    for term in (_differs(a.model, b.model), _loses(a, b)):
        plan.sum(term, COUNTED, sliced=False)


def pair_test(overall: Scorer, a: Score, b: Score) -> PairTest:
    comparison, sums = compare(overall, a, b), overall.sums
    badness = [_rounded_badness(bound.metric, overall.overall_value(bound)) for bound in (a, b)]
    rows = sums.overall(ONE, COUNTED) - sums.overall(a.outside, COUNTED)
    rows_lost = sums.overall(_loses(a, b), COUNTED) * np.sign(badness[0] - badness[1])
    p_value = comparison.cautious_p_value[OVERALL]
    if _is_far_behind(overall, *((a, b) if badness[0] > badness[1] else (b, a))):
        p_value = np.fmin(p_value, compare(overall.by_rows, a, b).cautious_p_value[OVERALL])
    return PairTest(
        float(np.fmin(p_value, p_of_ratio(overall, a, b))),
        comparison.difference.notes[OVERALL],
        identical=not sums.overall(_differs(a.model, b.model), COUNTED),
        on_every_row=bool(rows_lost == rows >= (FEWEST_ROWS if a.model.summed else 1)),
    )


class PairwiseTests:
    """Every pair of models, with p-values adjusted over all pairs since the best is picked afterwards."""

    def __init__(self, overall: Scorer, scores: Sequence[Score]) -> None:
        found = {frozenset((a.model.name, b.model.name)): pair_test(overall, a, b) for a, b in combinations(scores, 2)}
        adjusted = holm([test.p_value for test in found.values()])
        self._tests = {pair: replace(found[pair], p_value=float(p)) for pair, p in zip(found, adjusted, strict=True)}

    @staticmethod
    def needs(plan: Plan, scores: Sequence[Score]) -> None:
        for a, b in combinations(scores, 2):
            plan_pair(plan, a, b)

    def between(self, one: Model, other: Model) -> PairTest:
        return self._tests[frozenset((one.name, other.name))]


def p_of_ratio(overall: Scorer, a: Score, b: Score, ratio: float = 1) -> float:
    """For a ÷ b = `ratio`, as a second test beside that of the difference. NaN where it does not apply.

    A few days or series of different size blur a difference, even where one model is ten times as good on each. They
    do not blur the ratio. One huge error could fake that, so it counts only for a lead in every one of them.
    """
    first, second, jackknives = overall.overall_value(a), overall.overall_value(b), overall.dependence.jackknives
    is_loss = a.metric.best is Best.LOWEST and first > 0 and second > 0
    if not (jackknives and is_loss and a.has_interval and not a.metric.per_series):
        return np.nan
    fewest_blocks = min(jackknives, key=lambda jackknife: jackknife.blocks.count)
    gaps = fewest_blocks.values_by_block(a) - ratio * fewest_blocks.values_by_block(b)
    if not ((gaps > 0).all() or (gaps < 0).all()):
        return np.nan
    log_ratio = replace(overall.contrast(a, b, 1 / first, 1 / second), value=np.log([first / second / ratio]))
    least = np.full(1, np.finfo(float).eps)  # for the same ratio in every block
    return min(log_ratio.with_se_of_at_least(least).p_value()[OVERALL] / _RATIO_SHARE, 1)


def _is_far_behind(overall: Scorer, worse: Score, better: Score) -> bool:
    if not (worse.metric.loss and worse.of_sums_alone and better.of_sums_alone) or worse.metric.per_series:
        return False
    losses = worse.totals[0], better.totals[0]
    return overall.dependence.is_far_above(
        lambda sums: sums.total(losses[0]), lambda sums, _: sums.total(losses[1]), worse.has_squared_loss
    )[OVERALL]


def _rounded_badness(metric: Metric, value: float) -> float:
    return float(f"{metric.badness(value):.{_TIED_DIGITS}e}")


def _differs(a: Model, b: Model) -> Node:
    if list(dict(a.quantiles)) != list(dict(b.quantiles)) and max(len(a.quantiles), len(b.quantiles)) > 1:
        return ONE
    pairs = {(a.prediction, b.prediction), *zip(dict(a.quantiles).values(), dict(b.quantiles).values(), strict=False)}
    return in_halves(lambda x, y: Node(np.logical_or, x, y), sorted((Node(np.not_equal, *p) for p in pairs), key=str))


def _loses(a: Score, b: Score) -> Node:
    """1 on the rows where a's loss is higher than b's, and -1 where it is lower."""
    first, second = _row_loss(a), _row_loss(b)
    if first is None or second is None:
        return ZERO
    sign = apply(np.subtract, Node(np.greater, first, second), Node(np.less, first, second))
    return sign if a.outside == ZERO else Node(np.where, a.outside, ZERO, sign)


def _row_loss(bound: Score) -> Node | None:
    """The metric's loss, or else the one term that it takes a maximum or a quantile of."""
    if bound.absent:
        return None
    if bound.metric.loss:
        return trace(bound.metric.loss, bound.model)
    terms = {*bound.maxima, *dict(bound.quantiles)}
    return terms.pop() if len(terms) == 1 and not bound.totals and bound.metric.best is Best.LOWEST else None
