"""The passes after the main one, which score what was fitted on it."""

from collections.abc import Sequence

import numpy as np

from offby.aggregates.keys import ALL_ROWS, FITTED, Blocks, Slicing
from offby.aggregates.plan import SlicingPlan
from offby.engine.passes import Passes
from offby.evaluation.analysis import Answer, Fit, FollowUp
from offby.evaluation.evidence import Evidence
from offby.evaluation.measuring import slice_by_series
from offby.stats.plan import Plan
from offby.stats.view import OVERALL

_SEARCH_PASSES = 3
_CANDIDATES = 13  # between the best one's neighbours, so that each pass narrows the search sixfold


class FollowUpPasses:
    def __init__(self, follow_ups: Sequence[FollowUp], evidence: Evidence, passes: Passes) -> None:
        self._follow_ups, self._evidence, self._passes = follow_ups, evidence, passes
        self._fits = [fit for follow_up in follow_ups for fit in follow_up.fits]
        self._halves = (evidence.holdout,)
        self._slicings = self._slicings_for(self._fits)

    def answers(self) -> list[Answer]:
        if not self._follow_ups:
            return []
        for number in range(1, _SEARCH_PASSES + 1):
            if open_fits := [fit for fit in self._fits if len(fit.candidates) > 1]:
                self._search(open_fits, is_last=number == _SEARCH_PASSES)
        plan = self._plan(self._evidence.aggregates.blocks)
        for follow_up in self._follow_ups:
            follow_up.needs(plan)
        found = self._passes.aggregate(plan)
        return [
            follow_up.answer(
                self._evidence.scorer(found.aggregates, found.histogram, self._slicings_for(follow_up.fits))
            )
            for follow_up in self._follow_ups
        ]

    def _slicings_for(self, fits: Sequence[Fit]) -> list[Slicing]:
        return [ALL_ROWS, *([self._halves] if any(fit.on_fitted_half for fit in fits) else [])]

    def _search(self, fits: list[Fit], is_last: bool) -> None:
        plan = self._plan(blocks=())
        for fit in fits:
            for candidate in fit.candidates:
                plan.value(fit.scored(candidate))
        found = self._passes.aggregate(plan)
        scorer = self._evidence.scorer(found.aggregates, found.histogram, self._slicings)
        for fit in fits:
            judged_on = scorer.sums.position(self._halves, FITTED) if fit.on_fitted_half else OVERALL
            scores = map(fit.scored, fit.candidates)
            badness = [score.metric.badness(scorer.value(score).value[judged_on]) for score in scores]
            best = int(np.argmin(np.nan_to_num(badness, nan=np.inf)))
            chosen, around = fit.candidates[best], fit.candidates[max(best - 1, 0) : best + 2]
            finer = [] if is_last else np.linspace(around[0], around[-1], _CANDIDATES).tolist()
            fit.candidates = sorted({chosen, *finer})

    def _plan(self, blocks: Sequence[Blocks]) -> Plan:
        settings = self._evidence.settings
        plan = Plan(settings.actual, settings.weight, blocks)
        for slicing in self._slicings:
            plan.slice_by(slicing, SlicingPlan())
        if settings.deciding.per_series:
            slice_by_series(plan, self._evidence.slicings.by_series(self._slicings), settings)
        return plan
