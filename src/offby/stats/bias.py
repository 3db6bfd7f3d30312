"""Whether a model is biased, judged by the statistic that it aims at."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import Model
from offby.stats.inference import Estimate
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.spread import Spread
from offby.stats.variance import Rest
from offby.stats.view import OVERALL

BY_THE_ACTUAL = "untested: slices by the actual always show regression to the mean, so slice by the prediction"
IN_ONE_PERIOD = "untested: it lies within one period, which may just have been a bad one"


@dataclass(frozen=True)
class Bias:
    mean_error: Estimate
    size: Floats  # negative for under. For a quantile, by how much the share on one side exceeds what its level allows
    p_value: Floats


def plan_bias(plan: Plan, model: Model) -> None:
    plan.estimate(score(point.BIAS, model), tested=True)
    for rate in (point.UNDER_RATE, point.OVER_RATE) if model.level else ():
        plan.estimate(score(rate, model), tested=True)


def bias_of(
    scorer: Scorer, model: Model, spread: Spread, judged: Callable[[Estimate], Estimate] = lambda estimate: estimate
) -> Bias:
    """`judged` may widen each estimate before it is tested."""
    bound = score(point.BIAS, model)
    mean = scorer.estimate(bound, tested=np.arange(len(scorer.sums)) == OVERALL)  # slices have their floor instead
    if model.level:
        found = _of_quantile(scorer, model, model.level, mean, judged)
    else:
        found = _of_mean(scorer, model, mean, spread, judged)
    return replace(found, p_value=np.where(scorer.dependence.within_one_period, np.nan, found.p_value))


def _of_mean(
    scorer: Scorer, model: Model, mean: Estimate, spread: Spread, judged: Callable[[Estimate], Estimate]
) -> Bias:
    bound = score(point.BIAS, model)
    p_value = judged(mean.with_se_of_at_least(spread.least_se)).cautious_p_value()
    if scorer.sums.aggregates.blocks and len(scorer.sums) > 1:
        # Days on which all slices are off hide a bias from that test, but not from one against the other slices.
        rest = Rest(scorer.sums, scorer.sums.total(ONE))
        apart = scorer.against_rest(bound, rest).with_se_of_at_least(spread.least_se)
        further = np.sign(mean.value) * np.maximum(np.abs(mean.value) - np.abs(rest.mean(mean.value)), 0)
        beyond_rest = judged(replace(apart, value=further)).cautious_p_value()
        either = 2 * np.fmin(p_value, np.where(p_value < 2 * scorer.alpha, beyond_rest, np.nan))
        p_value = np.where(np.isnan(rest.other_weights), p_value, np.minimum(either, 1))
    return Bias(mean, mean.value, p_value)


def _of_quantile(
    scorer: Scorer, model: Model, level: float, mean: Estimate, judged: Callable[[Estimate], Estimate]
) -> Bias:
    # A slice that is wrong on every row has a share without variance, so the variance under the null is the floor.
    floor = np.sqrt(level * (1 - level) / scorer.effective_rows)
    without_variance = np.sqrt(level * (1 - level) / scorer.dependence.units)
    size, p_value = np.zeros(len(mean.value)), np.where(np.isnan(mean.df), np.nan, 1.0)
    for metric, allowed, sign in ((point.UNDER_RATE, 1 - level, -1), (point.OVER_RATE, level, 1)):
        rate = scorer.estimate(score(metric, model), tested=True)
        se = np.where(np.isnan(rate.se), without_variance, np.maximum(rate.se, floor))
        excess = judged(replace(rate, value=rate.value - allowed, se=se, df=mean.df))
        size = np.where(excess.value > 0, sign * excess.value, size)
        p_value = np.where(excess.value > 0, excess.cautious_p_value(), p_value)
    return Bias(mean, size, p_value)
