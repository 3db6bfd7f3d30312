"""The ways in which a model may fail in a slice, each tested in every slice."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from offby.evaluation.evidence import Evidence
from offby.metrics import catalogue, point
from offby.metrics.definition import Score, Unit, score
from offby.metrics.expression import ONE, Floats, Truths
from offby.metrics.rows import Model
from offby.stats.bias import Bias, bias_of
from offby.stats.sizes import FLAT
from offby.stats.slices import AgainstExpected, against_expected, among_peers
from offby.words import metric_title, metric_value, percent

BIASED = "biased"
PINBALL = catalogue.find("pinball", {})
_MORE_MISSES = 1.2  # times what a band allows itself: fewer are not worth a finding
_SAME_SIZES = 0.05  # where the expected loss is within this share of the other rows', a message names theirs


@dataclass(frozen=True, eq=False)
class Test:
    model: Model
    kind: str
    excess_loss: Floats
    p_value: Floats
    words: Callable[[list[int]], str]  # for some slices with the same fault
    is_under: Truths | None = None  # for a test with two sides

    def fault(self, position: int) -> Hashable:
        """Equal for slices that fail in the same way."""
        return self, self.is_under is not None and bool(self.is_under[position])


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

        def words(positions: list[int]) -> str:
            sizes, is_under = np.abs(bias.size[positions]), bias.size[positions[0]] < 0
            side = "underpredicts" if is_under else "overpredicts"
            if not model.level:
                return f"{side} by {self._span(sizes, Unit.TARGET)} on average"
            due = 1 - model.level if is_under else model.level
            return f"{side} {self._span(due + sizes, Unit.SHARE)} of rows, where it aims at {percent(due)}"

        excess_loss = self.weight * self.loss * self._share_due_to(bias)
        return Test(model, BIASED, excess_loss, bias.p_value, words, bias.size < 0)

    def _share_due_to(self, bias: Bias) -> Floats:
        """Of the loss. It is exact for squared error; the others are estimates."""
        if self._model.level:
            return np.minimum((2 * bias.size) ** 2, 1)  # all of it, once half of the rows are on the wrong side
        mse = self._scorer.value(score(point.MSE, self._model)).value
        of_squares = np.minimum(bias.mean_error.value**2 / mse, 1)
        return of_squares if self._settings.loss is point.MSE else 1 - np.sqrt(1 - of_squares)

    def _worse_than_rest(self) -> Test:
        found = self.against_expected

        def words(positions: list[int]) -> str:
            if np.allclose(found.expected[positions], found.rest[positions], _SAME_SIZES, 0):
                return self._against(found.rest, "on the other rows", positions)
            return self._against(found.expected, "for predictions of that size elsewhere", positions)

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

        def words(positions: list[int]) -> str:
            covered = self._span(found.value[positions], Unit.SHARE)
            return f"is too narrow in its {nominal * 100:g}% band, which covers {covered}"

        return Test(self._model, "band_fails", self.weight * loss * (nominal - found.value), p_value, words)

    def _against(self, others: Floats, whose: str, positions: list[int]) -> str:
        loss = self._settings.loss
        own, other = (self._span(values[positions], loss.unit) for values in (self.loss, others))
        return f"has {metric_title(loss.name)} {own}, against {other} {whose}"

    def _span(self, values: Floats, kind: Unit) -> str:
        """From the least to the greatest, so that the worst of some neighbours is not lost in their mean."""
        least, greatest = (metric_value(value, kind, digits=3) for value in (values.min(), values.max()))
        with_unit = metric_value(values.max(), kind, self._settings.config.unit, 3)
        return with_unit if least == greatest else f"{least} to {with_unit}"
