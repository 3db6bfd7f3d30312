"""Whether a run keeps the bounds that the settings give it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.plan import COUNTED
from offby.decision.checks import GateCheck, Outcome
from offby.decision.reference import against_reference
from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedGate, ResolvedSettings
from offby.metrics.definition import Best, Store, Unit, score
from offby.metrics.expression import ONE, Floats, Truths
from offby.metrics.rows import Model
from offby.monitoring.changes import Monitor
from offby.monitoring.outcomes import Stopped
from offby.stats.inference import Estimate, Interval, holm, special
from offby.stats.plan import Plan
from offby.stats.ranking import p_of_ratio
from offby.stats.scorer import FEWEST_ROWS, interval_of
from offby.stats.view import OVERALL
from offby.tables import Row

_SURE_SKEW = 2  # times the usual allowance for a long tail, so that `sure` errs on the safe side
_FEW_OUTCOMES = 0.5  # of the overall rate: a slice that is too small only for that is not skipped
_ON_THE_LIMIT = 1e-12  # of the value's size: a margin below this is rounding, and passes


@dataclass(frozen=True)
class EarlierRun:
    run_id: str
    values: pa.Table  # its rows of `metrics` for one metric


Previous = Callable[[str], EarlierRun | None]  # for a metric, the last run that passed


@dataclass(frozen=True)
class Past:
    """What gates know beyond this run's values."""

    previous: Previous
    monitor: Monitor | None
    stopped: Mapping[int, Stopped]  # by position


@dataclass(frozen=True)
class _Bound:
    """A gate in every slice. Its margin is positive where the value is on the wrong side of the limit."""

    limit: Floats
    margin: Floats
    margin_interval: Interval
    sides: Sequence[Estimate]  # of the margin against each limit
    either_way: bool = False
    reference: Floats | None = None
    earlier_run: str | None = None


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
    return [
        check
        for number, gate in enumerate(evidence.settings.gates, 1)
        for model in gate.models
        for check in _Judge(evidence, number, gate, model).checks(past)
    ]


class _Judge:
    def __init__(self, evidence: Evidence, number: int, gate: ResolvedGate, model: Model) -> None:
        self._settings, self._scorer, self._names = evidence.settings, evidence.shown.scorer, evidence.shown.names
        self._evidence = evidence
        self._gate, self._metric, self._score = gate, gate.metric, score(gate.metric, model)
        self._values, self._check = self._scorer.value(self._score), partial(GateCheck, number, gate, model)
        self._slack = gate.settings.max_worse or 0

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

    def _against_a_bound(self, previous: Previous, positions: list[int]) -> list[GateCheck]:
        settings = self._gate.settings
        if settings.against == "previous":
            bound = self._against_earlier(previous(self._metric.name), positions)
        else:
            bound = self._against_baseline() if settings.against else self._fixed()
        checks = [self._judged(bound, position) for position in positions]
        return self._only_clear_failures(bound, checks) if settings.clearly and checks else checks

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
        found = pc.indices_nonzero(pc.equal(self._names.columns["slice_value"][span], label))
        return [span.start + position for position in found.to_pylist()]

    def _judged(self, bound: _Bound, position: int) -> GateCheck:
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

    def _outcome(self, bound: _Bound, position: int) -> Outcome:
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

    def _only_clear_failures(self, bound: _Bound, checks: list[GateCheck]) -> list[GateCheck]:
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

    def _is_far_beyond(self, bound: _Bound) -> Truths:
        """For a loss in a slice with too few clusters or periods for a test to see even a huge gap."""
        metric, baseline = self._metric, score(self._metric, self._settings.baseline)
        if metric.best is not Best.LOWEST or not self._score.has_interval or metric.per_series:
            return np.zeros(len(bound.limit), bool)

        def limit(sums: Store, slices: Any) -> Floats:
            if self._gate.settings.against == "baseline":
                return self._allowed(baseline.value(sums))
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

    def _between(self, low: Any, high: Any, limit: Any) -> _Bound:
        """For a value that must lie from `low` to `high`. `limit` is the one that a message names."""
        settings = self._gate.settings
        found = self._scorer.estimate(self._score, tested=settings.clearly)
        ends = interval_of(found, self._score, self._scorer.level, _SURE_SKEW if settings.sure else 1)
        margin = np.maximum(low - found.value, found.value - high)
        interval = Interval(np.maximum(low - ends.high, ends.low - high), np.maximum(low - ends.low, ends.high - high))
        sides = [replace(found, value=found.value - high), replace(found, value=low - found.value, skew=-found.skew)]
        return _Bound(np.broadcast_to(limit, len(margin)), margin, interval, sides)

    def _fixed(self) -> _Bound:
        settings, metric, value = self._gate.settings, self._metric, self._values.value
        low = -np.inf if settings.min is None else settings.min
        high = np.inf if settings.max is None else settings.max
        if metric.best is Best.ZERO and not metric.nominal and settings.min is None and high >= 0:
            return replace(self._between(-high, high, high), either_way=True)
        return self._between(low, high, np.where(low - value > value - high, low, high))

    def _allowed(self, reference: Floats) -> Floats:
        """The greatest badness that passes."""
        badness = self._metric.badness(reference)
        return badness + self._slack * np.abs(badness)

    def _against_baseline(self) -> _Bound:
        metric, baseline = self._metric, score(self._metric, self._settings.baseline)
        reference = self._scorer.value(baseline).value

        def margin(sign: int, times_baseline: Any, shift: Any = 0.0) -> Estimate:
            tested = self._gate.settings.clearly
            found = self._scorer.contrast(self._score, baseline, sign, times_baseline, tested=tested)
            return replace(found, value=found.value + shift)

        if metric.best is Best.ZERO:  # the model must stay inside the limit on both sides
            factor = (1 + self._slack) * np.where(reference < metric.nominal, -1, 1)
            sides = [margin(sign, factor, (factor - sign) * metric.nominal) for sign in (1, -1)]
        else:
            sign = 1 if metric.best is Best.LOWEST else -1
            sides = [margin(sign, sign + self._slack * np.sign(reference))]
        ends = np.max([side.interval(self._scorer.level) for side in sides], axis=0)
        allowed = self._allowed(reference)
        limit = -allowed if metric.best is Best.HIGHEST else allowed
        excess = metric.badness(self._values.value) - allowed
        return _Bound(limit, excess, Interval(*ends), sides, metric.best is Best.ZERO, reference)

    def _against_earlier(self, earlier: EarlierRun | None, positions: list[int]) -> _Bound:
        metric, (reference, low, high) = self._metric, np.full((3, len(self._names)), np.nan)
        known = self._earlier_values(earlier.values) if earlier else {}
        for position in positions:
            row = known.get(_slice_key(self._names.row(position)), {})
            reference[position], low[position], high[position] = (
                np.float64(row.get(name)) for name in ("value", "ci_low", "ci_high")
            )
        allowed = self._allowed(reference)
        if metric.best is Best.ZERO:
            bound = self._between(metric.nominal - allowed, metric.nominal + allowed, allowed)
        elif metric.best is Best.HIGHEST:
            bound = self._between(-allowed, np.inf, -allowed)
        else:
            bound = self._between(-np.inf, allowed, allowed)
        earlier_se = np.nan_to_num(high - low) / (2 * special().ndtri((1 + self._scorer.level) / 2))
        sides = [replace(side, se=np.hypot(side.se, (1 + self._slack) * earlier_se)) for side in bound.sides]
        run_id = earlier.run_id if earlier else None
        return replace(bound, sides=sides, either_way=metric.best is Best.ZERO, reference=reference, earlier_run=run_id)

    def _earlier_values(self, table: pa.Table) -> dict[tuple[str, ...], Row]:
        if len(self._settings.models) > 1 or len(table["model"].unique()) > 1:  # a lone model may change its name
            table = table.filter(pc.equal(table["model"], self._score.model.name))
        return {_slice_key(row): row for row in table.to_pylist()}


def _slice_key(row: Row) -> tuple[str, ...]:
    return row["slice_by"], *row["slice_values"]
