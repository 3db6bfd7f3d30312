"""Whether the best model beats always predicting one number, chosen in hindsight."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offby.aggregates.samples import Histogram
from offby.evaluation.analysis import Analysis, Answer, Fit, FollowUp
from offby.evaluation.evidence import Evidence
from offby.evaluation.fitting import across
from offby.evaluation.settings import ResolvedSettings, columns_in
from offby.metrics.definition import Score, Statistic, score
from offby.metrics.expression import Node
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.ranking import pair_test, plan_pair
from offby.stats.scorer import Scorer

SAME_VALUE = 1e-9  # two values within this share of each other differ by rounding alone
_NOISE = 1e-12  # an R² this near to zero is zero


@dataclass(frozen=True)
class Constant:
    prediction: float
    value: float  # of the deciding metric
    beaten: bool  # whether the best model is better
    per_level: bool  # whether it has one constant per quantile level, of which `prediction` is the middle one
    clearly: bool | None  # whether the difference is beyond noise; None without an interval


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    plan.histogram(settings.actuals_histogram)


def answer(evidence: Evidence) -> Answer | FollowUp:
    if not evidence.ranking:
        return Answer()
    best = score(evidence.settings.deciding, evidence.ranking[0].model)
    if not (best.metric.loss or best.quantiles):  # any constant can meet a bias or a rate
        return Answer()
    fit = _fit(best, evidence.settings.baseline, evidence.histogram(evidence.settings.actuals_histogram))

    def needs_again(plan: Plan) -> None:
        plan_pair(plan, fit.scored(fit.chosen), best)

    return FollowUp(needs_again, partial(_compared, fit, best), [fit])


def _fit(best: Score, baseline: Model, actuals: Histogram) -> Fit:
    metric, plain = best.metric, replace(best.model, name="", quantiles=(), baseline=baseline)
    if score(metric, plain).absent:  # a metric of quantile predictions: each level gets its own constant
        middle = actuals.quantile(best.model.level or 0.5)
        levels = tuple((level, Node(actuals.quantile(level))) for level, _ in best.model.quantiles)
        return Fit([middle], lambda _: score(metric, replace(plain, prediction=Node(middle), quantiles=levels)))

    def scored(prediction: float) -> Score:
        return score(metric, replace(plain, prediction=Node(prediction)))

    if best.quantiles:
        return Fit([actuals.quantile(0.5)], scored)
    mean = float(np.average(actuals.values, weights=actuals.weights))
    # With a scale, a rate or a series in the loss, rows count unequally, and no plain statistic is the optimum.
    rows_count_equally = not metric.per_series and len(columns_in(scored(1.0).totals)) <= 1
    if rows_count_equally and metric.rewards is Statistic.MEAN:
        return Fit([mean], scored)
    if rows_count_equally and metric.rewarded_level is not None:
        return Fit([actuals.quantile(metric.rewarded_level)], scored)
    return Fit(sorted({mean, *across(actuals)}), scored)


def _compared(fit: Fit, best: Score, scorer: Scorer) -> Answer:
    constant, metric = fit.scored(fit.chosen), best.metric
    if not np.isfinite(value := scorer.overall_value(constant)):
        return Answer()
    test = pair_test(scorer, constant, best)
    found = Constant(
        fit.chosen,
        float(value) if abs(value) > _NOISE or not best.reads_variance else 0.0,
        beaten=bool(metric.badness(value) - metric.badness(scorer.overall_value(best)) > SAME_VALUE * abs(value)),
        per_level=len(constant.model.quantiles) > 1,
        clearly=None if np.isnan(test.p_value) else test.is_clear(scorer.alpha),
    )
    return Answer(for_verdict=found)


ANALYSIS = Analysis({}, needs, answer)
