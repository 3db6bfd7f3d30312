"""A gate's limit in every slice, and by what margin the value keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.evaluation.evidence import Evidence
from offby.evaluation.settings import ResolvedGate
from offby.evaluation.slices import ALL
from offby.metrics.definition import Best, score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model
from offby.stats.inference import Estimate, Interval, special
from offby.stats.scorer import interval_of
from offby.tables import Row

_SURE_SKEW = 2  # times the usual allowance for a long tail, so that `sure` errs on the safe side


@dataclass(frozen=True)
class EarlierRun:
    run_id: str
    values: pa.Table  # its rows of `metrics` for one metric, or of `levels` for one metric and level


@dataclass(frozen=True)
class Bound:
    """A gate in every slice. Its margin is positive where the value is on the wrong side of the limit."""

    limit: Floats
    margin: Floats
    margin_interval: Interval
    sides: Sequence[Estimate]  # of the margin against each limit
    either_way: bool = False
    reference: Floats | None = None
    earlier_run: str | None = None


class Bounds:
    """For one gate and model."""

    def __init__(self, evidence: Evidence, gate: ResolvedGate, model: Model) -> None:
        self._settings, self._scorer, self._names = evidence.settings, evidence.shown.scorer, evidence.shown.names
        self._gate, self._metric, self._score = gate, gate.metric, score(gate.metric, model)
        self._values, self._slack = self._scorer.value(self._score), gate.settings.max_worse or 0

    def _between(self, low: Any, high: Any, limit: Any) -> Bound:
        """For a value that must lie from `low` to `high`. `limit` is the one that a message names."""
        settings = self._gate.settings
        found = self._scorer.estimate(self._score, tested=settings.clearly)
        ends = interval_of(found, self._score, self._scorer.level, _SURE_SKEW if settings.sure else 1)
        margin = np.maximum(low - found.value, found.value - high)
        interval = Interval(np.maximum(low - ends.high, ends.low - high), np.maximum(low - ends.low, ends.high - high))
        sides = [replace(found, value=found.value - high), replace(found, value=low - found.value, skew=-found.skew)]
        return Bound(np.broadcast_to(limit, len(margin)), margin, interval, sides)

    def fixed(self) -> Bound:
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

    def against_baseline(self) -> Bound:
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
        return Bound(limit, excess, Interval(*ends), sides, metric.best is Best.ZERO, reference)

    def against_earlier(self, earlier: EarlierRun | None, positions: list[int]) -> Bound:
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
    return row.get("slice_by", ALL), *row.get("slice_values", ())
