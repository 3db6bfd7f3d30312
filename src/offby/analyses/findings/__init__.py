"""The slices where a model fails, ranked by the loss that they add."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from offby.analyses.findings.overlaps import Overlaps
from offby.evaluation.analysis import Analysis, Answer
from offby.evaluation.evidence import Evidence, Sliced
from offby.evaluation.settings import ResolvedSettings
from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import Floats
from offby.metrics.rows import Model
from offby.stats.bias import Bias, bias_of, plan_bias
from offby.stats.comparisons import against_rest
from offby.stats.inference import holm
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.tables import (
    COUNT,
    MODEL,
    NUMBER,
    ROWS,
    SLICE,
    TEXT,
    Row,
    optional,
    required,
    schema,
)
from offby.words import amount, metric_title, metric_value, percent, statistic

FINDINGS = schema(
    MODEL,
    required("rank", COUNT),
    *SLICE,
    required("kind", TEXT),
    ROWS,
    optional("excess_loss", NUMBER),
    required("p_adjusted", NUMBER),
    required("message", TEXT),
)

MOST_FINDINGS = 50  # per model
_BIASED = "biased"
_BIAS_PREFERENCE = 2  # bias names a finding if it explains half as much as another kind, since it says what to fix


@dataclass(frozen=True)
class _Test:
    """One kind of failure of one model, tested in every slice."""

    model: Model
    kind: str
    excess_loss: Floats
    p_value: Floats
    words: Callable[[int], str]  # for one slice


@dataclass(frozen=True)
class _Failure:
    """A test that one slice clearly fails."""

    test: _Test
    p_adjusted: float


def needs(settings: ResolvedSettings, plan: Plan) -> None:
    for model in settings.models:
        plan_bias(plan, model)
        plan.estimate(score(settings.loss, model), tested=True)
        plan.value(score(point.MSE, model))
    for model in settings.challengers:
        plan.contrast(score(settings.loss, model), score(settings.loss, settings.baseline), tested=True)


def answer(evidence: Evidence) -> Answer:
    """All kinds, models and slices form one family, so that the chance of any false finding is held to the level."""
    settings, searched = evidence.settings, evidence.searched
    if len(searched.names) == 1:
        return Answer()
    tests = [test for model in settings.models for test in _Tests(settings, searched.scorer, model)]
    too_small = searched.sums.n < settings.config.min_rows
    adjusted = holm([np.where(too_small, np.nan, test.p_value) for test in tests])
    overlaps = Overlaps(searched.sums)
    failures: dict[Model, dict[int, list[_Failure]]] = {model: {} for model in settings.models}
    for test, p_adjusted in zip(tests, adjusted, strict=True):
        clear = (p_adjusted < searched.scorer.alpha) & (test.excess_loss > 0)
        for position in overlaps.distinct(test.excess_loss, clear):
            failures[test.model].setdefault(position, []).append(_Failure(test, p_adjusted[position]))
    rows = []
    for by_slice in failures.values():
        found = [_finding(position, by_slice[position], searched) for position in sorted(by_slice)]
        found.sort(key=lambda row: -row["excess_loss"])
        rows += [row | {"rank": rank} for rank, row in enumerate(found[:MOST_FINDINGS], 1)]
    return Answer({"findings": rows})


def _finding(position: int, failures: list[_Failure], searched: Sliced) -> Row:
    """One row for all the ways in which a model fails in one slice."""

    def importance(failure: _Failure) -> float:
        return failure.test.excess_loss[position] * (_BIAS_PREFERENCE if failure.test.kind == _BIASED else 1)

    failures = sorted(failures, key=lambda failure: -importance(failure))
    leading, words = failures[0], "; it ".join(failure.test.words(position) for failure in failures)
    return searched.names.row(position) | {
        "model": leading.test.model.name,
        "kind": leading.test.kind,
        "n": searched.sums.n[position],
        "excess_loss": max(failure.test.excess_loss[position] for failure in failures),
        "p_adjusted": leading.p_adjusted,
        "message": f"Where {searched.names.describe(position)}, {leading.test.model.name} {words}.",
    }


class _Tests:
    """Those of one model."""

    def __init__(self, settings: ResolvedSettings, scorer: Scorer, model: Model) -> None:
        self._settings, self._scorer, self._model = settings, scorer, model
        self._score = score(settings.loss, model)
        self._loss, self._weight = scorer.value(self._score).value, scorer.sums.total(self._score.mean_terms.counts)

    def __iter__(self) -> Iterator[_Test]:
        yield self._biased()
        yield self._worse_than_rest()
        if self._model is not self._settings.baseline:
            yield self._worse_than_baseline()

    def _biased(self) -> _Test:
        model, bias = self._model, bias_of(self._scorer, self._model)

        def words(position: int) -> str:
            size = bias.size[position]
            side = "underpredicts" if size < 0 else "overpredicts"
            if not model.level:
                return f"{side} by {amount(abs(size), self._settings.config.unit)} on average"
            due = 1 - model.level if size < 0 else model.level
            return (
                f"{side} {percent(due + abs(size))} of rows, against {percent(due)} for a true {statistic(model.level)}"
            )

        return _Test(model, _BIASED, self._weight * self._loss * self._share_due_to(bias), bias.p_value, words)

    def _share_due_to(self, bias: Bias) -> Floats:
        """Of the loss. It is exact for squared error; the others are estimates."""
        if self._model.level:
            return np.minimum((2 * bias.size) ** 2, 1)  # all of it, once half of the rows are on the wrong side
        mse = self._scorer.value(score(point.MSE, self._model)).value
        of_squares = np.minimum(bias.mean_error.value**2 / mse, 1)
        return of_squares if self._settings.loss is point.MSE else 1 - np.sqrt(1 - of_squares)

    def _worse_than_rest(self) -> _Test:
        found = against_rest(self._scorer, self._score)
        words = partial(self._against, found.rest, "on the other rows")
        return _Test(
            self._model, "worse_than_rest", self._weight * found.gap.value, found.gap.cautious_p_value(), words
        )

    def _worse_than_baseline(self) -> _Test:
        baseline = self._settings.baseline
        behind = self._scorer.contrast(self._score, score(self._settings.loss, baseline), tested=True)
        words = partial(self._against, self._loss - behind.value, f"for {baseline.name}")
        return _Test(self._model, "worse_than_baseline", self._weight * behind.value, behind.cautious_p_value(), words)

    def _against(self, others: Floats, whose: str, position: int) -> str:
        loss, unit = self._settings.loss, self._settings.config.unit
        own, other = (metric_value(values[position], loss.unit, unit, 3) for values in (self._loss, others))
        return f"has {metric_title(loss.name)} {own}, against {other} {whose}"


ANALYSIS = Analysis({"findings": FINDINGS}, needs, answer)
