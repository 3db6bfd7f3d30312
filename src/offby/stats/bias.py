"""Whether a model is biased, judged by the statistic that it aims at."""

from dataclasses import dataclass, replace

import numpy as np

from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model
from offby.stats.inference import Estimate
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer


@dataclass(frozen=True)
class Bias:
    mean_error: Estimate
    size: Floats  # negative for under. For a quantile, by how much the share on one side exceeds what its level allows
    p_value: Floats


def plan_bias(plan: Plan, model: Model) -> None:
    plan.estimate(score(point.BIAS, model), tested=True)
    for rate in (point.UNDER_RATE, point.OVER_RATE) if model.level else ():
        plan.estimate(score(rate, model), tested=True)


def bias_of(scorer: Scorer, model: Model) -> Bias:
    mean = scorer.estimate(score(point.BIAS, model), tested=True)
    if not model.level:
        return Bias(mean, mean.value, mean.cautious_p_value())
    # A slice that is wrong on every row has a share without variance, so the variance under the null is the floor.
    floor = np.sqrt(model.level * (1 - model.level) / scorer.effective_rows)
    without_variance = np.sqrt(model.level * (1 - model.level) / scorer.variances.units)
    size, p_value = np.zeros(len(mean.value)), np.where(np.isnan(mean.se), np.nan, 1.0)
    for metric, allowed, sign in ((point.UNDER_RATE, 1 - model.level, -1), (point.OVER_RATE, model.level, 1)):
        rate = scorer.estimate(score(metric, model), tested=True)
        se = np.where(np.isnan(rate.se), without_variance, np.maximum(rate.se, floor))
        excess = replace(rate, value=rate.value - allowed, se=se, df=mean.df)
        size = np.where(excess.value > 0, sign * excess.value, size)
        p_value = np.where(excess.value > 0, excess.cautious_p_value(), p_value)
    return Bias(mean, size, p_value)
