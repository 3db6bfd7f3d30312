"""What needs a second pass: the best constant, each model's best offset, and the ranking without the large errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from offby.analysis.scorer import Plan, Scorer
from offby.analysis.scores import compare
from offby.analysis.shapes import Shapes
from offby.analysis.study import ResolvedSettings
from offby.analysis.sums import Measured
from offby.engine.distribution import Histogram
from offby.engine.keys import Blocks, HoldoutSplit
from offby.engine.program import AggregationPlan
from offby.engine.tables import Grouping
from offby.metrics.cost import cost_metric
from offby.metrics.definition import Score, Statistic, score
from offby.metrics.expression import ONE, ZERO, Node
from offby.metrics.rows import Model

_ALL, _FITTED, _HELD_OUT = range(3)  # places in a view of all rows and the two halves
_LEVELS = [0.002, 0.01, 0.025, *np.linspace(0.05, 0.95, 13), 0.975, 0.99, 0.998]

Measure = Callable[[AggregationPlan, Sequence[Grouping], Blocks | None], Measured]


@dataclass(frozen=True)
class Constant:
    prediction: float
    value: float  # of the deciding metric
    beaten: bool  # whether the best model is better
    several: bool  # whether it has one constant per quantile level, of which `prediction` is the middle one
    clearly: bool | None  # whether that is beyond noise; None without an interval


@dataclass
class _Fit:
    """One number to choose: the candidates, the score that each leads to, and the rows that judge them."""

    candidates: list[float]
    scored: Callable[[float], Score]
    place: int

    def narrow(self, scorer: Scorer, last: bool) -> None:
        values = [each.metric.badness(scorer.value(each)[0][self.place]) for each in map(self.scored, self.candidates)]
        at = int(np.argmin(np.nan_to_num(values, nan=np.inf)))
        best, around = self.candidates[at], self.candidates[max(at - 1, 0) : at + 2]
        self.candidates = [best] if last else sorted({best, *np.linspace(around[0], around[-1], 13).tolist()})


class Hindsight:
    def __init__(
        self,
        study: ResolvedSettings,
        shapes: Shapes,
        best: Model | None,
        bars: Sequence[float],
        halves: HoldoutSplit,
        measure: Measure,
    ) -> None:
        """`bars` are, per model, the size above which its errors count as large; none to leave that question out."""
        self._study, self._halves, self._measure = study, halves, measure
        self._exact = shapes.exact
        self._best = score(study.deciding, best) if best else None
        self._constant = self._constant_fit(shapes.actuals)
        self._offsets = {m: fit for m in study.models if study.costs and (fit := self._offset_fit(m, shapes.errors(m)))}
        small = [
            Node(np.less_equal, Node(np.absolute, m.error), Node(bar))
            for m, bar in zip(study.models, bars, strict=False)
        ]
        self._small = reduce(lambda a, b: Node(np.logical_and, a, b), small) if small else None

    def run(self, blocks: Blocks | None) -> None:
        fits = [fit for fit in (self._constant, *self._offsets.values()) if fit]
        for last in (False, False, True):
            if open_fits := [fit for fit in fits if len(fit.candidates) > 1]:
                plan = self._plan(None)
                for each in (fit.scored(candidate) for fit in open_fits for candidate in fit.candidates):
                    plan.value(each)
                scorer = self._scorer(plan, None)
                for fit in open_fits:
                    fit.narrow(scorer, last)
        if fits or self._small:
            self._final = self._scorer(self._final_plan(blocks), blocks)

    def constant(self) -> Constant | None:
        if not (self._constant and self._best):
            return None
        [prediction], scorer, metric = self._constant.candidates, self._final, self._best.metric
        constant = self._constant.scored(prediction)
        value, best = scorer.value(constant)[0][_ALL], scorer.value(self._best)[0][_ALL]
        p = compare(scorer, constant, self._best)[2][_ALL]
        beaten = metric.badness(value) - metric.badness(best) > 1e-9 * abs(value)
        several = len(constant.model.quantiles) > 1
        clearly = None if np.isnan(p) else bool(p < 1 - scorer.level)
        return Constant(prediction, float(value), bool(beaten), several, clearly) if np.isfinite(value) else None

    def offsets(self) -> list[dict[str, Any]]:
        rows = []
        for model, fit in self._offsets.items():
            scorer, before, after = self._final, self._cost(model), fit.scored(fit.candidates[0])
            gain = scorer.contrast(before, after)
            low, high = gain.interval(scorer.level)
            columns = {"cost_before": scorer.value(before)[0], "cost_after": scorer.value(after)[0], "gain": gain.value}
            columns |= {"ci_low": low, "ci_high": high, "n": scorer.sums.n, "note": gain.notes}  # type: ignore[dict-item]
            later = self._halves.blocks and self._halves.blocks.in_time
            about = {
                "model": model.name,
                "offset": fit.candidates[0],
                "measured_on": "later rows" if later else "other rows",
            }
            rows.append(about | {name: values[_HELD_OUT] for name, values in columns.items()})
        return rows

    def without_large_errors(self) -> tuple[int, list[float]] | None:
        """How many rows are large errors of some model, and each model's mean loss on all the others."""
        if not self._small:
            return None
        sums = self._final.sums
        means = [sums.overall(loss) / sums.overall(weight) for loss, weight in map(self._on_small, self._study.models)]
        return int(sums.overall(ONE, 0) - sums.overall(self._small, 0)), means

    def _constant_fit(self, actuals: Histogram) -> _Fit | None:
        metric, best = self._study.deciding, self._best
        if not best or not (metric.loss or best.quantiles):  # any constant can meet a bias or a rate
            return None
        plain = replace(best.model, name="", quantiles=(), baseline=self._study.baseline)
        if score(metric, plain).absent:  # a metric of quantile predictions: each level gets its own constant
            quantiles = tuple((level, Node(actuals.pooled(level))) for level, _ in best.model.quantiles)
            constant = replace(plain, prediction=Node(actuals.pooled(best.model.level or 0.5)), quantiles=quantiles)
            return _Fit([constant.prediction.op], lambda _: score(metric, constant), _ALL)

        def scored(value: float) -> Score:
            return score(metric, replace(plain, prediction=Node(value)))

        mean = float(np.average(actuals.values, weights=actuals.weights))
        if best.quantiles:
            return _Fit([actuals.pooled(0.5)], scored, _ALL)
        reads_more = metric.per_series or len({name for node in scored(1.0).totals for name in node.columns()}) > 1
        if metric.rewards is Statistic.MEAN and not reads_more:
            return _Fit([mean], scored, _ALL)
        if metric.rewarded_level is None or reads_more:
            return _Fit(sorted({mean, *map(actuals.pooled, _LEVELS)}), scored, _ALL)
        return _Fit(self._around(actuals, metric.rewarded_level), scored, _ALL)

    def _around(self, entries: Histogram, level: float) -> list[float]:
        """The quantile alone or, where its bucket of the grid holds too many rows to pin it down, a search of that."""
        value = entries.pooled(level)
        if self._exact or entries.weights[entries.values == value].sum() < 0.02 * entries.weights.sum():
            return [value]
        return sorted({value, *(value * (1 + np.linspace(-1, 1, 21) / 128)).tolist()})

    def _offset_fit(self, model: Model, errors: Histogram) -> _Fit | None:
        cost, fitted = self._study.costs["base"], errors.only(errors.groups == 0)
        if not 0 < len(fitted.values) < len(errors.values):
            return None

        def scored(offset: float) -> Score:
            return self._cost(replace(model, prediction=Node(np.add, model.prediction, Node(offset))))

        if cost.level is not None and cost.capacity is None and cost.floor is None:
            return _Fit([0.0 - each for each in reversed(self._around(fitted, 1 - cost.level))], scored, _FITTED)
        return _Fit(sorted({0.0, *(0.0 - fitted.pooled(level) for level in _LEVELS)}), scored, _FITTED)

    def _cost(self, model: Model) -> Score:
        return score(cost_metric(self._study.costs["base"]), model)

    def _on_small(self, model: Model) -> list[Node]:
        assert self._small
        return [Node(np.where, self._small, node, ZERO) for node in self._study.loss_terms(model)]

    def _plan(self, blocks: Blocks | None) -> Plan:
        return Plan(AggregationPlan(self._study.actual, self._study.weight), blocks is not None)

    def _final_plan(self, blocks: Blocks | None) -> Plan:
        plan = self._plan(blocks)
        if self._constant and self._best:
            plan.interval(self._constant.scored(self._constant.candidates[0]), self._best, tested=True)
        for model, fit in self._offsets.items():
            plan.interval(self._cost(model), fit.scored(fit.candidates[0]))
        if self._small:
            plan.wanted.sum(self._small, 0, sliced=False)
            for node in (node for model in self._study.models for node in self._on_small(model)):
                plan.wanted.sum(node, sliced=False)
        return plan

    def _scorer(self, plan: Plan, blocks: Blocks | None) -> Scorer:
        groupings = [Grouping(), *([Grouping((self._halves,))] if self._offsets else [])]
        count, series = len(groupings), self._study.config.columns.series
        if series and self._study.deciding.per_series:
            groupings += [each.by_series(series) for each in groupings]
        measured = self._measure(plan.wanted, groupings, blocks)
        by_series = measured.view(range(count, len(groupings))) if len(groupings) > count else None
        return Scorer(measured.view(range(count)), self._study.config.intervals.level, by_series)
