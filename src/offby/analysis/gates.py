"""Bounds that a run must keep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.analysis.scorer import Scorer
from offby.analysis.slices import SliceNames
from offby.analysis.study import ResolvedSettings
from offby.config.settings import Gate
from offby.metrics.definition import Best, Metric, score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model
from offby.words import count, metric_title, metric_value

Row = dict[str, Any]
Previous = Callable[[str], tuple[str, pa.Table] | None]  # for a metric: the last run that passed, and its metrics


@dataclass(frozen=True)
class _Bound:
    """A gate in every slice. Its margin is positive where the value is on the wrong side of the limit."""

    limit: Floats
    margin: Floats
    least: Floats  # the ends of the margin's interval
    most: Floats
    source: Callable[[int], str]  # where the limit comes from


def gates(study: ResolvedSettings, scorer: Scorer, names: SliceNames, previous: Previous) -> list[Row]:
    return [
        {"gate": number, "model": model.name, "metric": metric.name} | row
        for number, (gate, metric, models) in enumerate(study.gates, 1)
        for model in models
        for row in _Judge(study, scorer, names, gate, metric, model).rows(previous)
    ]


@dataclass(frozen=True)
class _Judge:
    study: ResolvedSettings
    scorer: Scorer
    names: SliceNames
    gate: Gate
    metric: Metric
    model: Model

    def rows(self, previous: Previous) -> Iterator[Row]:
        gate, n = self.gate, self.scorer.sums.n
        fewest = self.study.config.min_rows if gate.min_rows is None else gate.min_rows
        subject = f"{metric_title(self.metric.name)} of {self.model.name}"
        places = self._places()
        bound = (
            self._absolute()
            if not gate.against
            else self._paired()
            if gate.against == "baseline"
            else self._since(previous)
        )
        for place in places:
            about = self.names.at(place) | {"n": n[place], "value": self._value[place], "limit": bound.limit[place]}
            where = f" where {self.names.describe(place)}" if place else ""
            if gate.per and n[place] < fewest:
                passed, words = None, f"is skipped: {count(n[place], 'row')}, fewer than {fewest}"
            else:
                passed, words = self._judged(bound, place)
            yield about | {"passed": passed, "message": f"{subject}{where} {words}."}
        if not places or (gate.per and n[places].max() < fewest):
            columns = [cut.column for cut in self.study.gate_slicing(gate)]
            wanted = [gate.where[name] for name in columns] if gate.where else []
            named = {
                "slice_by": ", ".join(columns),
                "slice_value": ", ".join(wanted) or "(any)",
                "slice_values": wanted,
            }
            why = (
                f"no row has {named['slice_by']} = {named['slice_value']}" if wanted else f"no slice has {fewest} rows"
            )
            yield named | {"n": 0, "passed": False, "message": f"{subject} cannot be judged: {why}."}

    @property
    def _value(self) -> Floats:
        return self.scorer.value(score(self.metric, self.model))[0]

    def _places(self) -> list[int]:
        if not (slicing := self.study.gate_slicing(self.gate)):
            return [0]
        span = self.scorer.sums.span(1 + self.study.slicings.index(slicing))
        places = list(range(span.start, span.stop))
        if self.gate.where:
            label = ", ".join(self.gate.where[cut.column] for cut in slicing)
            return [
                places[at]
                for at in pc.indices_nonzero(pc.equal(self.names.columns["slice_value"][span], label)).to_pylist()
            ]
        return places

    def _shown(self, value: float) -> str:
        return metric_value(value, self.metric.unit, self.study.config.unit)

    def _judged(self, bound: _Bound, at: int) -> tuple[bool, str]:
        value, limit, margin = self._value[at], bound.limit[at], bound.margin[at]
        if np.isnan(value):
            return False, f"is undefined: {self.scorer.value(score(self.metric, self.model))[1][at]}"
        if np.isnan(limit):
            return self.gate.against == "previous", f"is {self._shown(value)}, and {bound.source(at)}"
        within = bool(margin <= 1e-12 * max(abs(value), abs(limit)))
        side = "within" if within else "beyond"
        words = f"is {self._shown(value)}, {side} the limit of {self._shown(limit)}{bound.source(at)}"
        if within and self.gate.sure and not bound.most[at] <= 0:
            return (
                False,
                f"{words}, but {'there is no interval' if np.isnan(bound.most[at]) else 'its interval is not'}",
            )
        return within, words + ("; the margin is within noise" if bound.least[at] < 0 < bound.most[at] else "")

    def _between(self, low: Any, high: Any, limit: Any, source: Callable[[int], str]) -> _Bound:
        found = self.scorer.estimate(score(self.metric, self.model))
        first, last = found.interval(self.scorer.level, self.metric.range)
        margin = np.maximum(low - found.value, found.value - high)
        limit = np.broadcast_to(limit, len(margin))
        return _Bound(limit, margin, np.maximum(low - last, first - high), np.maximum(low - first, last - high), source)

    def _absolute(self) -> _Bound:
        gate = self.gate
        low, high = -np.inf if gate.min is None else gate.min, np.inf if gate.max is None else gate.max
        if self.metric.best is Best.ZERO and not self.metric.nominal and gate.min is None and high >= 0:
            return self._between(-high, high, high, lambda _: " either way")
        return self._between(low, high, np.where(low - self._value > self._value - high, low, high), lambda _: "")

    def _allowed(self, reference: Floats) -> Floats:
        """The greatest badness that passes."""
        badness = self.metric.badness(reference)
        return badness + (self.gate.max_worse or 0) * np.abs(badness)

    def _relative(self, whose: str, reference: float) -> str:
        slack, size = self.gate.max_worse or 0, "" if self.metric.best is not Best.ZERO else " either way"
        size += f" from {self._shown(self.metric.nominal)}" if self.metric.nominal else ""
        allowance = (
            f", and {abs(slack) * 100:g}% {'worse is allowed' if slack > 0 else 'better is needed'}" if slack else ""
        )
        return f"{size} ({whose} has {self._shown(reference)}{allowance})"

    def _paired(self) -> _Bound:
        metric, scorer, baseline = self.metric, self.scorer, self.study.baseline
        own, base = score(metric, self.model), score(metric, baseline)
        reference = scorer.value(base)[0]
        allowed, slack = self._allowed(reference), self.gate.max_worse or 0
        if metric.best is Best.ZERO:  # the model must stay inside the limit on both sides
            factor = (1 + slack) * np.where(reference < metric.nominal, -1, 1)
            margins = [(scorer.contrast(own, base, sign, factor), (factor - sign) * metric.nominal) for sign in (1, -1)]
        else:
            sign = 1 if metric.best is Best.LOWEST else -1
            margins = [(scorer.contrast(own, base, sign, sign + slack * np.sign(reference)), 0.0)]
        ends = np.max([np.add(each.interval(scorer.level), shift) for each, shift in margins], axis=0)

        def source(at: int) -> str:
            return (
                f"that of {baseline.name} is undefined"
                if np.isnan(reference[at])
                else self._relative(baseline.name, reference[at])
            )

        limit = -allowed if metric.best is Best.HIGHEST else allowed
        return _Bound(limit, metric.badness(self._value) - allowed, ends[0], ends[1], source)

    def _since(self, previous: Previous) -> _Bound:
        metric, reference = self.metric, np.full(len(self.names), np.nan)
        run_id, table = previous(metric.name) or (None, None)
        if table is not None:
            if len(self.study.models) > 1 or len(table["model"].unique()) > 1:  # a lone model may change its name
                table = table.filter(pc.equal(table["model"], self.model.name))
            known = {(r["slice_by"], *r["slice_values"]): r["value"] for r in table.to_pylist()}
            for place in self._places():
                named = self.names.at(place)
                reference[place] = np.float64(known.get((named["slice_by"], *named["slice_values"])))
        allowed = self._allowed(reference)

        def source(at: int) -> str:
            if np.isnan(reference[at]):
                return (
                    f"run {run_id} has no such value to compare with"
                    if run_id
                    else "no earlier run has passed to compare with"
                )
            return self._relative(f"run {run_id}", reference[at])

        if metric.best is Best.ZERO:
            return self._between(metric.nominal - allowed, metric.nominal + allowed, allowed, source)
        if metric.best is Best.HIGHEST:
            return self._between(-allowed, np.inf, -allowed, source)
        return self._between(-np.inf, allowed, allowed, source)
