"""Which way each model leans, judged by the statistic that it aims at."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from offby.analysis.inference import Estimate, holm
from offby.analysis.scorer import Plan, Scorer
from offby.analysis.slices import SliceNames
from offby.analysis.study import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model, Term, trace
from offby.words import statistic

_DIRECTIONS = np.array(["unclear", "over", "under"], object)  # by sign


def plan(sums: Plan, study: ResolvedSettings) -> None:
    for model in study.models:
        sums.interval(score(point.BIAS, model), tested=True)
        for rate in (score(point.UNDER_RATE, model), score(point.OVER_RATE, model)):
            sums.value(rate)
            if model.level:
                sums.interval(rate, tested=True)
        for term in (point.shortfall, point.surplus):
            sums.wanted.sum(trace(term, model))


def lean(scorer: Scorer, model: Model) -> tuple[Estimate, Floats, Floats]:
    """The mean error; how far the model leans, negative for under; and the p-value of that lean.

    For a quantile, the lean is by how much the share of rows on one side exceeds what the level allows.
    """
    mean = scorer.estimate(score(point.BIAS, model), tested=True)
    if not model.level:
        return mean, mean.value, mean.cautious_p_value()
    # A slice that is wrong on every row has a share without variance, so the variance under the null is the floor.
    floor = np.sqrt(model.level * (1 - model.level) / scorer.effective_rows)
    alone = np.sqrt(model.level * (1 - model.level) / scorer.method.units)
    size, p = np.zeros(len(mean.value)), np.where(np.isnan(mean.se), np.nan, 1.0)
    for metric, allowed, sign in ((point.UNDER_RATE, 1 - model.level, -1), (point.OVER_RATE, model.level, 1)):
        rate = scorer.estimate(score(metric, model), tested=True)
        se = np.where(np.isnan(rate.se), alone, np.maximum(rate.se, floor))
        excess = replace(rate, value=rate.value - allowed, se=se, df=mean.df)
        size = np.where(excess.value > 0, sign * excess.value, size)
        p = np.where(excess.value > 0, excess.cautious_p_value(), p)
    return mean, size, p


def bias_table(study: ResolvedSettings, scorer: Scorer, names: SliceNames) -> pa.Table:
    leans, sums = [lean(scorer, model) for model in study.models], scorer.sums
    p = np.array([each[2] for each in leans])
    # All rows and the slices each get half of the error rate, so that many slices cannot drown the overall claim.
    families = 2 if np.isfinite(p[:, 1:]).any() else 1
    adjusted = np.minimum(families * np.hstack([holm(p[:, :1]), holm(p[:, 1:])]), 1)

    def mean_over(model: Model, size: Term, rows: Term) -> Floats:
        return sums.total(trace(size, model)) / sums.total(trace(rows, model))

    blocks = []
    for model, (mean, size, _), p_adjusted in zip(study.models, leans, adjusted, strict=True):
        low, high = mean.interval(scorer.level)
        blocks.append(
            {
                "n": sums.n,
                "bias": mean.value,
                "ci_low": low,
                "ci_high": high,
                "under_rate": scorer.value(score(point.UNDER_RATE, model))[0],
                "over_rate": scorer.value(score(point.OVER_RATE, model))[0],
                "mean_under": mean_over(model, point.shortfall, point.is_under),
                "mean_over": mean_over(model, point.surplus, point.is_over),
                "p_adjusted": p_adjusted,
                "direction": _DIRECTIONS[np.where(p_adjusted < 1 - scorer.level, np.sign(size), 0).astype(int)],
                "estimates": statistic(model.level),
                "note": mean.notes,
            }
        )
    return names.table([model.name for model in study.models], blocks)
