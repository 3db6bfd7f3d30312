"""The ways in which a model may fail in a slice, each tested in every slice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from offby.evaluation.evidence import Evidence
from offby.metrics import catalogue, point
from offby.metrics.definition import Score, score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import Model
from offby.stats.bias import Bias, bias_of
from offby.stats.sizes import FLAT
from offby.stats.slices import AgainstExpected, against_expected, among_peers
from offby.words import amount, metric_title, metric_value, percent

BIASED = "biased"
PINBALL = catalogue.find("pinball", {})
_MORE_MISSES = 1.2  # times what a band allows itself: fewer are not worth a finding
_SAME_SIZES = 0.05  # where the expected loss is within this share of the other rows', a message names theirs


@dataclass(frozen=True)
class Test:
    model: Model
    kind: str
    excess_loss: Floats
    p_value: Floats
    words: Callable[[int], str]  # for one slice


def bands_to_test(model: Model) -> list[Score]:
    """The coverage of each."""
    sizes = catalogue.bands_of([level for level, _ in model.quantiles])
    return [score(catalogue.find(f"coverage({size:.11g})", {}), model) for size in sizes]


class Tests:
    """Those of one model."""

    def __init__(self, evidence: Evidence, model: Model) -> None:
        self._settings, self._scorer, self._model = evidence.settings, evidence.searched.scorer, model
        self._expectations, self._score = evidence.expectations, score(evidence.settings.loss, model)
        self._curve = FLAT if self._score.absent else self._expectations.curve(self._settings.loss, model)
        self.loss = self._scorer.value(self._score).value
        self.weight = self._scorer.sums.total(ONE if self._score.absent else self._score.mean_terms.counts)

    def __iter__(self) -> Iterator[Test]:
        if self._model.has_point:
            yield self._biased()
        if not self._score.absent:
            yield self._worse_than_rest()
            if self._model is not self._settings.baseline:
                yield self._worse_than_baseline()
        yield from map(self._band_fails, bands_to_test(self._model))

    @cached_property
    def against_expected(self) -> AgainstExpected:
        if self._score.absent:
            return AgainstExpected(self.loss, self.loss, self._scorer.estimate(self._score))
        return against_expected(self._scorer, self._score, self._curve)

    def _biased(self) -> Test:
        model, scorer = self._model, self._scorer
        bias = bias_of(scorer, model, self._expectations.spread(scorer, model), partial(among_peers, scorer))

        def words(position: int) -> str:
            size = bias.size[position]
            side = "underpredicts" if size < 0 else "overpredicts"
            if not model.level:
                return f"{side} by {amount(abs(size), self._settings.config.unit)} on average"
            due = 1 - model.level if size < 0 else model.level
            return f"{side} {percent(due + abs(size))} of rows, where it aims at {percent(due)}"

        return Test(model, BIASED, self.weight * self.loss * self._share_due_to(bias), bias.p_value, words)

    def _share_due_to(self, bias: Bias) -> Floats:
        """Of the loss. It is exact for squared error; the others are estimates."""
        if self._model.level:
            return np.minimum((2 * bias.size) ** 2, 1)  # all of it, once half of the rows are on the wrong side
        mse = self._scorer.value(score(point.MSE, self._model)).value
        of_squares = np.minimum(bias.mean_error.value**2 / mse, 1)
        return of_squares if self._settings.loss is point.MSE else 1 - np.sqrt(1 - of_squares)

    def _worse_than_rest(self) -> Test:
        found = self.against_expected

        def words(position: int) -> str:
            if np.isclose(found.expected[position], found.rest[position], _SAME_SIZES, 0):
                return self._against(found.rest, "on the other rows", position)
            return self._against(found.expected, "for predictions of that size elsewhere", position)

        excess_loss = np.where(found.excess.value > 0, self.weight * (self.loss - found.expected), 0)
        dependence, bound = self._scorer.dependence, self._score
        p_value = np.where(dependence.within_one_period, np.nan, among_peers(self._scorer, found.excess).p_of_excess())
        is_far = dependence.is_far_above(bound.value, lambda _, slices: found.expected[slices], bound.has_squared_loss)
        if is_far.any():
            by_rows = against_expected(self._scorer.by_rows, bound, self._curve).excess.p_of_excess()
            p_value = np.where(is_far, np.fmin(p_value, by_rows), p_value)
        return Test(self._model, "worse_than_rest", excess_loss, p_value, words)

    def _worse_than_baseline(self) -> Test:
        scorer, baseline = self._scorer, self._settings.baseline
        behind = scorer.contrast(self._score, score(self._settings.loss, baseline), tested=True)
        widening = self._expectations.widening(scorer, self._model, baseline)
        p_value = among_peers(scorer, behind).cautious_p_value(widening=widening)
        p_value[scorer.dependence.within_one_period] = np.nan
        words = partial(self._against, self.loss - behind.value, f"for {baseline.name}")
        return Test(self._model, "worse_than_baseline", self.weight * behind.value, p_value, words)

    def _band_fails(self, coverage: Score) -> Test:
        """Only by being too narrow: a band around counts or zeros cannot help covering more than it claims."""
        scorer, nominal = self._scorer, coverage.metric.nominal
        found, allowed = scorer.estimate(coverage, tested=True), min(_MORE_MISSES * (1 - nominal), 1 - nominal / 2)
        variance = allowed * (1 - allowed)  # of one row under the null, as the floor for a slice that misses always
        floor = np.sqrt(variance / np.where(found.flat, scorer.dependence.units, scorer.effective_rows))
        skew = (1 - 2 * allowed) / np.sqrt(variance * scorer.effective_rows)
        misses = replace(found, value=1 - found.value - allowed, skew=-np.abs(skew)).with_se_of_at_least(floor)
        p_value = np.where(scorer.dependence.within_one_period, np.nan, among_peers(scorer, misses).p_of_excess())
        loss = scorer.value(score(PINBALL, self._model)).value if self._score.absent else self.loss

        def words(position: int) -> str:
            return f"is too narrow in its {nominal * 100:g}% band, which covers {percent(found.value[position])}"

        return Test(self._model, "band_fails", self.weight * loss * (nominal - found.value), p_value, words)

    def _against(self, others: Floats, whose: str, position: int) -> str:
        loss, unit = self._settings.loss, self._settings.config.unit
        own, other = (metric_value(values[position], loss.unit, unit, 3) for values in (self.loss, others))
        return f"has {metric_title(loss.name)} {own}, against {other} {whose}"
