"""Whether a run keeps the bounds that the settings give it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.plan import COUNTED
from offby.decision.bounds import Bound, Bounds, EarlierRun
from offby.decision.checks import GateCheck, OtherSlice, Outcome
from offby.decision.clearly import Clearly
from offby.decision.reference import against_reference
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedGate, ResolvedSettings
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import Model
from offby.monitoring.changes import Monitor
from offby.monitoring.outcomes import Stopped
from offby.stats.plan import Plan
from offby.stats.view import OVERALL

_FEW_OUTCOMES = 0.5  # of the overall rate: a slice that is too small only for that is not skipped
_ON_THE_LIMIT = 1e-12  # of the value's size: a margin below this is rounding, and passes


Previous = Callable[[str, str | None], EarlierRun | None]  # for a metric and any level, the last run that passed


@dataclass(frozen=True)
class Past:
    """What gates know beyond this run's values."""

    previous: Previous
    monitor: Monitor | None
    stopped: Mapping[int, Stopped]  # by position


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for gate in settings.gates:
        for model in [*gate.models, *[settings.baseline] * (gate.settings.against == "baseline")]:
            plan.exact_value(score(gate.metric, model))
        for model in gate.models:
            plan.estimate(score(gate.metric, model), tested=gate.settings.clearly)
            if gate.settings.against == "baseline":
                plan.contrast(
                    score(gate.metric, model), score(gate.metric, settings.baseline), tested=gate.settings.clearly
                )


def judge(evidence: Evidence, past: Past) -> list[GateCheck]:
    """In the order of the gates, whichever level each judges."""
    checks = [
        check
        for gate in evidence.settings.gates
        for model in gate.models
        for check in _Judge(evidence, gate, model).checks(past)
    ]
    lacking = {
        _identity(check, evidence): check
        for gate in evidence.settings.outcome_gates
        for model in gate.models
        for check in _Judge(evidence, gate, model).missing_outcomes(past.stopped)
    }
    for level in evidence.levels.values():
        found = judge(level, Past(past.previous, None, {}))
        checks += (_with_its_slice(check, level) for check in found if _identity(check, level) not in lacking)
    return sorted([*checks, *lacking.values()], key=lambda check: check.gate.number)


def _identity(check: GateCheck, evidence: Evidence) -> tuple[object, ...]:
    labels = evidence.shown.names.row(check.position)["slice_values"] if check.position else ()
    return check.gate.number, check.model.name, *labels


def _with_its_slice(check: GateCheck, level: Evidence) -> GateCheck:
    """A level's slices have no position among those of the rows."""
    if not (position := check.position):
        return check
    return replace(
        check,
        position=None,
        other_slice=OtherSlice(level.shown.names.row(position), level.shown.names.describe(position)),
    )


class _Judge:
    def __init__(self, evidence: Evidence, gate: ResolvedGate, model: Model) -> None:
        self._settings, self._scorer, self._names = evidence.settings, evidence.shown.scorer, evidence.shown.names
        self._evidence = evidence
        self._gate, self._metric, self._score = gate, gate.metric, score(gate.metric, model)
        self._values, self._check = self._scorer.value(self._score), partial(GateCheck, gate, model)

    def checks(self, past: Past) -> Iterator[GateCheck]:
        settings, positions = self._gate.settings, self._positions()
        if settings.against == "reference":
            checks = against_reference(self._evidence, past.monitor, self._check(Outcome.NO_WORSE), positions)
        else:
            checks = self._against_a_bound(past.previous, positions)
        checks = [self._with_outcomes(check, past.stopped) for check in checks]
        yield from checks
        if settings.where and not checks:
            yield self._check(Outcome.NO_SUCH_SLICE)
        elif all(check.outcome is Outcome.TOO_SMALL for check in checks):
            yield self._check(Outcome.NO_SLICE_LARGE_ENOUGH)

    def missing_outcomes(self, stopped: Mapping[int, Stopped]) -> Iterator[GateCheck]:
        """Only the slices that fail for that."""
        for position in self._positions():
            rows = int(self._rows[position])
            unjudged = self._check(Outcome.WITHIN if rows else Outcome.TOO_SMALL, position, rows=rows)
            if (check := self._with_outcomes(unjudged, stopped)).outcome is Outcome.OUTCOMES_MISSING:
                yield check

    def _against_a_bound(self, previous: Previous, positions: list[int]) -> list[GateCheck]:
        settings, subject = self._gate.settings, (self._evidence, self._gate, self._score.model)
        bounds = Bounds(*subject)
        if settings.against == "previous":
            bound = bounds.against_earlier(previous(self._metric.name, settings.level), positions)
        else:
            bound = bounds.against_baseline() if settings.against else bounds.fixed()
        checks = [self._judged(bound, position) for position in positions]
        return Clearly(*subject).only_clear_failures(bound, checks) if settings.clearly and checks else checks

    def _with_outcomes(self, check: GateCheck, stopped: Mapping[int, Stopped]) -> GateCheck:
        """A slice cannot pass, or be skipped, on the few outcomes that it has left."""
        sums, position = self._scorer.sums, check.position
        if not position or self._score.reads_outcomes or not sums.without_outcome[position]:
            return check
        if found := stopped.get(position):
            lacking, since = found.without_outcome, found.since
            return replace(check, outcome=Outcome.OUTCOMES_MISSING, without_outcome=lacking, since=since)
        if not sums.n[position] and self._is_not_due(position) and self._gate.settings.per:
            return replace(check, outcome=Outcome.TOO_SMALL)
        rates, lacking = self._outcome_rates, int(sums.without_outcome[position])
        is_thinned = check.rows + lacking >= self._gate.min_rows and rates[position] < _FEW_OUTCOMES * rates[OVERALL]
        if check.outcome is Outcome.TOO_SMALL and is_thinned and not self._is_not_due(position):
            return replace(check, outcome=Outcome.OUTCOMES_MISSING, without_outcome=lacking)
        return check

    def _is_not_due(self, position: int) -> bool:
        """A slice of the time column may lie ahead, and a missing label may be one that comes with the outcome."""
        by_time = any(map(self._settings.follows_the_time, self._gate.slicing))
        return by_time or None in self._names.row(position)["slice_values"]

    @cached_property
    def _rows(self) -> Floats:
        """Those that the value rests on."""
        sums = self._scorer.sums
        return sums.n + sums.without_outcome if self._score.reads_outcomes else sums.total(ONE, COUNTED)

    @cached_property
    def _outcome_rates(self) -> Floats:
        return self._scorer.sums.outcome_rate()

    def _positions(self) -> list[int]:
        if not (slicing := self._gate.slicing):
            return [OVERALL]
        spans = dict(zip([(), *self._settings.slicings], self._scorer.sums.spans, strict=True))
        span = spans[slicing]
        if not self._gate.settings.where:
            return list(range(span.start, span.stop))
        label = ", ".join(self._gate.wanted_labels)
        found = np.flatnonzero(pc.equal(self._names.columns["slice_value"][span], label))
        return (span.start + found).tolist()

    def _judged(self, bound: Bound, position: int) -> GateCheck:
        low, high = (end[position] for end in bound.margin_interval)
        return self._check(
            self._outcome(bound, position),
            position,
            rows=int(self._rows[position]),
            value=self._values.value[position],
            note=self._values.notes[position],
            limit=bound.limit[position],
            either_way=bound.either_way,
            reference=math.nan if bound.reference is None else bound.reference[position],
            earlier_run=bound.earlier_run,
            has_interval=not np.isnan(high),
            within_noise=bool(low < 0 < high),
        )

    def _outcome(self, bound: Bound, position: int) -> Outcome:
        settings, value, limit = self._gate.settings, self._values.value[position], bound.limit[position]
        if self._rows[position] < self._gate.min_rows:
            return Outcome.TOO_SMALL if settings.per else Outcome.TOO_FEW_ROWS
        if np.isnan(value):
            return Outcome.UNDEFINED
        if np.isnan(limit):
            return Outcome.NOTHING_EARLIER if settings.against == "previous" else Outcome.BASELINE_UNDEFINED
        if not bound.margin[position] <= _ON_THE_LIMIT * max(abs(value), abs(limit)):
            return Outcome.BEYOND
        return Outcome.NOT_SURE if settings.sure and not bound.margin_interval.high[position] <= 0 else Outcome.WITHIN
