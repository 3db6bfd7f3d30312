"""`clearly: true`: a gate fails only where chance cannot explain the value."""

from dataclasses import replace
from typing import Any

import numpy as np

from offby.decision.bounds import Bound
from offby.decision.checks import GateCheck, Outcome
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedGate
from offby.metrics.definition import Best, Store, Unit, score
from offby.metrics.expression import ONE, Floats, Truths
from offby.metrics.rows import Model
from offby.stats.inference import Estimate, holm
from offby.stats.ranking import p_of_ratio
from offby.stats.scorer import FEWEST_ROWS
from offby.stats.view import OVERALL


class Clearly:
    """For one gate and model."""

    def __init__(self, evidence: Evidence, gate: ResolvedGate, model: Model) -> None:
        self._evidence, self._settings, self._scorer = evidence, evidence.settings, evidence.shown.scorer
        self._gate, self._metric, self._score = gate, gate.metric, score(gate.metric, model)
        self._slack = gate.settings.max_worse or 0

    def only_clear_failures(self, bound: Bound, checks: list[GateCheck]) -> list[GateCheck]:
        """By one-sided tests, adjusted over the slices judged. Where none can be tested, the values decide."""
        p_values = np.fmin.reduce([self._p_beyond(side) for side in bound.sides])
        p_values[self._is_far_beyond(bound)] = 0
        if self._gate.settings.against == "baseline" and not self._gate.slicing:
            baseline = score(self._metric, self._settings.baseline)
            p_values = np.fmin(p_values, p_of_ratio(self._evidence.overall, self._score, baseline, 1 + self._slack))
        judged = [check.outcome in (Outcome.WITHIN, Outcome.BEYOND) for check in checks]
        adjusted = holm(np.where(judged, p_values.take([check.position or 0 for check in checks]), np.nan))
        if np.isnan(adjusted).all():
            return checks
        return [
            replace(check, outcome=Outcome.UNTESTABLE if np.isnan(p) else Outcome.NOT_CLEARLY)
            if check.outcome is Outcome.BEYOND and not p < self._scorer.alpha
            else check
            for check, p in zip(checks, adjusted, strict=True)
        ]

    def _is_far_beyond(self, bound: Bound) -> Truths:
        """For a loss in a slice with too few clusters or periods for a test to see even a huge gap."""
        metric, baseline = self._metric, score(self._metric, self._settings.baseline)
        if metric.best is not Best.LOWEST or not self._score.has_interval or metric.per_series:
            return np.zeros(len(bound.limit), bool)

        def limit(sums: Store, slices: Any) -> Floats:
            if self._gate.settings.against == "baseline":
                return (1 + self._slack) * baseline.value(sums)
            return bound.limit[slices]

        is_far = self._scorer.dependence.is_far_above(self._score.value, limit, metric.unit is Unit.SQUARED)
        return is_far & (bound.limit > 0) & (self._scorer.sums.n >= FEWEST_ROWS)

    def _p_beyond(self, side: Estimate) -> Floats:
        """A slice that is wrong by the same amount on every row borrows the variance of all rows, if they have any."""
        weight = self._scorer.sums.total(ONE)
        borrowed = np.fmax(side.se[OVERALL] * np.sqrt(weight[OVERALL] / weight), np.finfo(float).eps * abs(side.value))
        models = [self._score.model, *[self._settings.baseline] * (self._gate.settings.against == "baseline")]
        widening = np.where(side.flat, 1, self._evidence.expectations.widening(self._scorer, *models))
        return side.with_se_of_at_least(np.where(side.flat, borrowed, 0)).p_of_excess(widening)
