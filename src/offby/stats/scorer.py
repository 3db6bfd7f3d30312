"""Values and their uncertainty for every slice, with the reason wherever there is none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from offby.aggregates.plan import COUNTED
from offby.metrics.definition import Best, Score
from offby.metrics.expression import ONE, Floats, Truths
from offby.stats.dependence import FEWEST_BLOCKS, Dependence, Method
from offby.stats.inference import Estimate, Interval, Notes, skewness
from offby.stats.plan import powers
from offby.stats.variance import AcrossSeries, Combination, Rest, SamplingVariance, effective_rows
from offby.stats.view import OVERALL, SliceView
from offby.words import count

FEWEST_ROWS = 10  # below this, simulated intervals cover far less than they claim
_FEWEST_EFFECTIVE_ROWS = 2
_ROUNDING = 1e-11  # of a value's size: a standard error below this is no variance
NO_INTERVAL = "no interval: "

Widening = Callable[[SamplingVariance, Sequence[Score]], SamplingVariance]  # that of one score, or of two's difference


@dataclass(frozen=True)
class Values:
    """One entry per slice. NaN stands for undefined, and `notes` say why."""

    value: Floats
    notes: Notes


class Scorer:
    def __init__(
        self, sums: SliceView, level: float, by_series: SliceView | None = None, widening: Widening | None = None
    ) -> None:
        """`by_series` has the same slicings, each with the series as a last key, for `per_series` metrics.

        `widening` allows for a dependence that these sums no longer show.
        """
        self.sums, self.level, self._by_series, self._widening = sums, level, by_series, widening
        self.value = lru_cache(maxsize=None)(self._value)
        self._blank = np.full(len(sums), np.nan)

    @property
    def alpha(self) -> float:
        """A p-value below this is a clear result."""
        return 1 - self.level

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence(self.sums, self.sums.aggregates.blocks)

    @cached_property
    def by_rows(self) -> "Scorer":
        """The same, as if the rows were independent."""
        scorer = Scorer(self.sums, self.level, self._by_series)
        scorer.dependence = Dependence(self.sums, ())
        return scorer

    @cached_property
    def effective_rows(self) -> Floats:
        return effective_rows(self.sums)

    def method(self, score: Score) -> Method:
        return Method.SERIES if score.metric.per_series else Method.of(self.sums.aggregates.blocks)

    def overall_value(self, score: Score) -> float:
        return self.value(score).value[OVERALL]

    def estimate(self, score: Score, *, tested: bool | Truths = False) -> Estimate:
        """The value with its standard error. `tested` gives it, or some slices, the rows' skewness for a p-value."""
        found = self.value(score)
        if not score.has_interval:
            return self._without_se(found)
        return self._estimate([(1, score)], found, tested * self.row_skew(score) if np.any(tested) else 0)

    def contrast(self, a: Score, b: Score, times_a: Any = 1, times_b: Any = 1, *, tested: bool = False) -> Estimate:
        """times_a × a − times_b × b, paired row by row. A factor is a number, or one for each slice."""
        first, second = self.value(a), self.value(b)
        left, right = times_a * first.value, times_b * second.value
        found = Values(left - right, np.where(np.isnan(second.value), second.notes, first.notes))
        if not (a.comparable and b.comparable):
            found.notes[~np.isnan(found.value)] = f"{NO_INTERVAL}{a.metric.name} has no known variance"
            return self._without_se(found)
        if a.is_root:
            # As (left² − right²) ÷ (left + right): a root hides how little one huge error says.
            middle = np.abs(left + right) / 2
            times_a, times_b = np.nan_to_num([times_a * np.abs(left) / middle, times_b * np.abs(right) / middle])
        skew = np.sign(times_a) * self.row_skew(a, b) if tested else 0
        return self._estimate([(times_a, a), (-times_b, b)], found, skew)

    def against_rest(self, score: Score, rest: Rest, times: Any = 1) -> Estimate:
        """times × score, less `rest` of the same where there are other rows."""
        found = self.value(score)
        value = times * found.value
        return self._estimate(
            [(times, score)], Values(value - np.nan_to_num(rest.factor * rest.mean(value)), found.notes), 0, rest
        )

    def widened_by_periods(self, sampling: SamplingVariance, scores: Sequence[Score]) -> SamplingVariance:
        """By as much as shared periods raise the variance of this score, or of these two's difference, on all rows."""
        blocks = self.sums.aggregates.blocks
        if not all(score.of_sums_alone for score in scores) or (scores[0].metric.per_series and len(blocks) < 2):
            return sampling
        combination = list(zip((1, -1), scores, strict=False))
        with_time, without = self.dependence.of(combination), self._timeless.of(combination)
        factor = with_time.variance[OVERALL] / without.variance[OVERALL]
        if not 1 < factor < np.inf:
            return sampling
        return SamplingVariance(sampling.variance * factor, np.fmin(sampling.df, with_time.df[OVERALL]), sampling.skew)

    @cached_property
    def _timeless(self) -> Dependence:
        return Dependence(self.sums, [blocks for blocks in self.sums.aggregates.blocks if not blocks.in_time])

    @cached_property
    def _series(self) -> AcrossSeries:
        assert self._by_series
        return AcrossSeries(self.sums, self._by_series)

    def _value(self, score: Score) -> Values:
        sums, metric = self.sums, score.metric
        notes = np.full(len(sums), score.absent, object)
        if score.absent:
            return Values(self._blank, notes)
        value = np.array(
            np.broadcast_to(self._series.mean(score) if metric.per_series else score.value(sums), len(sums))
        )

        def undefined(where: Any, why: str | None = None) -> None:
            value[where], notes[where] = np.nan, why

        undefined(~np.isfinite(value), metric.undefined)
        if inputs := [*map(sums.total, score.totals), *([sums.actual_variance()] if score.reads_variance else [])]:
            undefined(~np.isfinite(inputs).all(axis=0), "the numbers are too large to sum")
            undefined(np.isnan(inputs).any(axis=0), "some row has no value, or the numbers are too large to sum")
        if domain := metric.domain:
            outside = sums.total(score.outside, COUNTED)
            undefined(outside == sums.total(ONE, COUNTED) if domain.skipped else outside > 0)
            ending = " left out" if domain.skipped else ""
            _add_notes(notes, outside, lambda rows: f"{count(rows, 'row')} with {domain.outside}{ending}")
        if score.orders:
            undefined(np.arange(len(sums)) != OVERALL, "it is taken over all rows only")
        if metric.per_series:
            unrated = self._series.without_value(score) * ~np.isnan(value)
            _add_notes(notes, unrated, lambda series: f"{series:,.0f} series without a value left out")
        if any(term.name in sums.aggregates.approximate for term, _ in score.quantiles):
            _add_notes(notes, ~np.isnan(value), lambda _: "approximate, within 0.5%")
        if not score.reads_outcomes:
            undefined(sums.total(ONE) == 0, "the slice has zero weight")
            undefined(sums.n == 0, "no row has an outcome")
        return Values(value, notes)

    def row_skew(self, a: Score, b: Score | None = None) -> float:
        """Over all rows, of a score's leading term or of the difference of two. It needs `tested` in the plan."""
        if a.metric.per_series:
            return 0.0
        skew = skewness(self.sums.overall(ONE), *map(self.sums.overall, powers(a, b)))
        return -skew if a.metric.best is Best.HIGHEST else skew

    def _without_se(self, found: Values) -> Estimate:
        return Estimate(found.value, self._blank, self._blank, self._blank, found.notes, np.zeros(len(self.sums), bool))

    def _estimate(self, combination: Combination, found: Values, row_skew: Any, rest: Rest | None = None) -> Estimate:
        [(_, score), *_] = combination
        if score.metric.per_series:
            sampling = self._across_series(combination)
            too_few = {f"fewer than {FEWEST_BLOCKS} series": self._series.counts(score) < FEWEST_BLOCKS}
        else:
            sampling, too_few = self.dependence.of(combination, rest), self.dependence.obstacles
        sampling = self._widening(sampling, [part for _, part in combination]) if self._widening else sampling
        se = np.sqrt(sampling.variance)
        size = sum(np.abs(factor * self.value(part).value) for factor, part in combination)
        rows = self.sums.total(ONE, COUNTED) - self.sums.total(score.outside, COUNTED)
        obstacles = {
            f"fewer than {FEWEST_ROWS} rows": rows < FEWEST_ROWS,
            "one row has nearly all the weight": self.effective_rows < _FEWEST_EFFECTIVE_ROWS,
            **too_few,
            "the variance is not finite": ~np.isfinite(se),
            "no variance": se <= _ROUNDING * size,
        }
        obstacle = np.select(list(obstacles.values()), range(1, len(obstacles) + 1)) * ~np.isnan(found.value)
        notes = found.notes.copy()
        _add_notes(notes, obstacle, lambda number: NO_INTERVAL + list(obstacles)[int(number) - 1])
        skew = row_skew / np.sqrt(self.effective_rows)
        skew = np.where(np.abs(sampling.skew) > np.abs(skew), sampling.skew, skew)
        known, flat = (obstacle == 0) & ~np.isnan(found.value), obstacle == len(obstacles)
        df = np.where(known | flat, sampling.df, np.nan)
        return Estimate(found.value, np.where(known, se, np.nan), df, skew, notes, flat)

    def _across_series(self, combination: Combination) -> SamplingVariance:
        """Series that share good and bad days raise the variance by as much as they do that of the pooled metric."""
        [(_, score), *_] = combination
        own = self._series.of(combination)
        if len(self.dependence.jackknives) < 2 or not score.of_sums_alone:
            return own
        pooled, by_cluster = self.dependence.of(combination), self.dependence.jackknives[0].of(combination)
        factor = np.nan_to_num(pooled.variance / by_cluster.variance, nan=1, posinf=1)
        return SamplingVariance(own.variance * factor, np.fmin(own.df, pooled.df), own.skew)


def interval_of(estimate: Estimate, score: Score, level: float, times_skew: float = 1) -> Interval:
    """Of a score's own value. That of a loss allows for its long tail."""
    metric = score.metric
    if metric.loss and metric.best is Best.LOWEST and metric.range[0] == 0:
        return estimate.loss_interval(level, metric.range[1], score.is_root, times_skew)
    plain = estimate.interval(level, metric.range)
    if metric.long_tailed:
        return Interval(
            *np.where(estimate.value > 0, estimate.loss_interval(level, metric.range[1], False, times_skew), plain)
        )
    return plain


def _add_notes(notes: Notes, amounts: Any, words: Callable[[float], str]) -> None:
    """To the note of each slice whose amount is not zero."""
    if len(slices := np.flatnonzero(amounts)):
        distinct, which = np.unique_inverse(amounts[slices])
        new, old = np.array(list(map(words, distinct)), object)[which], notes[slices]
        has_both = old.astype(bool)
        new[has_both] = old[has_both] + "; " + new[has_both]
        notes[slices] = new
