"""What each model's errors look like at each size of prediction, as the yardstick for its slices."""

from collections.abc import Callable
from functools import cache

import numpy as np

from offby.aggregates.plan import HistogramOf
from offby.aggregates.samples import Histogram
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import Metric, Unit, score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.sizes import FLAT, GROWING, SHRINKING, Powers, SizeCurve, fit_size_curve, follow_the_actuals
from offby.stats.spread import Spread, plan_spread, spread_of


class Expectations:
    def __init__(self, settings: ResolvedSettings, histogram: Callable[[HistogramOf], Histogram]) -> None:
        self._settings, self._histogram = settings, histogram
        self.curve, self.spread = cache(self._curve), cache(self._spread)

    @staticmethod
    def needs(settings: ResolvedSettings, plan: Plan) -> None:
        if not settings.slice_specs:
            return
        plan.histogram(settings.actuals_histogram)
        for model in settings.point_models:
            plan_spread(plan, model)
        for model in settings.models:
            for metric in (metric for metric in (settings.loss, point.MSE) if not score(metric, model).absent):
                for term in _powers(metric).terms(model.prediction):
                    plan.sum(term)
                for term in score(metric, model).totals:
                    if term != ONE:
                        plan.histogram(HistogramOf(model.prediction, term))

    def widening(self, scorer: Scorer, *models: Model) -> Floats:
        """For the standard error of a claim about these models. Rows that a slice lacks, it lacks for all of them."""
        return np.min([self.spread(scorer, model).widening for model in models], axis=0)

    def _curve(self, metric: Metric, model: Model) -> SizeCurve:
        """Of the settings' `loss` or of MSE."""
        terms = score(metric, model).mean_terms
        losses = self._histogram(HistogramOf(model.prediction, terms.loss))
        if not follow_the_actuals(losses, self._histogram(self._settings.actuals_histogram)):
            return FLAT
        skips = terms.counts != ONE
        counted = self._histogram(HistogramOf(model.prediction, terms.counts)).carried if skips else losses.weights
        return fit_size_curve(model.prediction, _powers(metric), losses, counted)

    def _spread(self, scorer: Scorer, model: Model) -> Spread:
        if len(scorer.sums) == 1 or not model.has_point:
            return Spread.as_seen(len(scorer.sums))
        return spread_of(scorer, model, self.curve(point.MSE, model))


def _powers(metric: Metric) -> Powers:
    return SHRINKING if metric.unit is Unit.SHARE else GROWING
