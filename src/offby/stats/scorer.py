"""Values and their uncertainty for every slice, with the reason wherever there is none."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from offby.aggregates.plan import COUNTED
from offby.metrics.definition import Best, Score
from offby.metrics.expression import ONE, Floats, Truths
from offby.stats.inference import Estimate, Notes, skewness
from offby.stats.plan import powers
from offby.stats.variance import AcrossSeries, Combination, Independent, Jackknife, effective_rows
from offby.stats.view import OVERALL, SliceView
from offby.words import count

# Below these, simulated intervals cover far less than they claim.
FEWEST_ROWS, FEWEST_BLOCKS = 10, 5
_FEWEST_EFFECTIVE_ROWS = 2
_ROUNDING = 1e-11  # of a value's size: a standard error below this is no variance
NO_INTERVAL = "no interval: "


class Method(StrEnum):
    """What is taken to be independent."""

    ROWS = "rows"
    CLUSTERS = "clusters"
    TIME = "time"
    SERIES = "series"


@dataclass(frozen=True)
class Values:
    """One entry per slice. NaN stands for undefined, and `notes` say why."""

    value: Floats
    notes: Notes


class Scorer:
    def __init__(self, sums: SliceView, level: float, by_series: SliceView | None = None) -> None:
        """`by_series` has the same slicings, each with the series as a last key, for `per_series` metrics."""
        self.sums, self.level, self._by_series = sums, level, by_series
        self.value = lru_cache(maxsize=None)(self._value)
        self._blank = np.full(len(sums), np.nan)

    @property
    def alpha(self) -> float:
        """A p-value below this is a clear result."""
        return 1 - self.level

    @cached_property
    def variances(self) -> Independent | Jackknife:
        return Jackknife(self.sums) if self.sums.blocks else Independent(self.sums)

    @cached_property
    def effective_rows(self) -> Floats:
        return effective_rows(self.sums)

    def has_enough(self) -> Truths:
        """The slices that are large enough for an interval."""
        return (self.sums.total(ONE, COUNTED) >= FEWEST_ROWS) & (self.variances.units >= FEWEST_BLOCKS)

    def method(self, score: Score) -> Method:
        if score.metric.per_series:
            return Method.SERIES
        if not self.sums.blocks:
            return Method.ROWS
        return Method.TIME if self.sums.blocks.in_time else Method.CLUSTERS

    def overall_value(self, score: Score) -> float:
        return self.value(score).value[OVERALL]

    def estimate(self, score: Score, *, tested: bool = False) -> Estimate:
        """The value with its standard error. `tested` prepares it for a p-value."""
        found = self.value(score)
        if not score.has_interval:
            return Estimate(found.value, self._blank, self._blank, self._blank, found.notes)
        return self._estimate([(1, score)], found, self._row_skew(score, None) if tested else 0)

    def contrast(self, a: Score, b: Score, times_a: Any = 1, times_b: Any = 1, *, tested: bool = False) -> Estimate:
        """times_a × a − times_b × b, paired row by row. A factor is a number, or one for each slice."""
        first, second = self.value(a), self.value(b)
        value = times_a * first.value - times_b * second.value
        notes = np.where(np.isnan(second.value), second.notes, first.notes)
        if not (a.comparable and b.comparable):
            notes[~np.isnan(value)] = f"{NO_INTERVAL}{a.metric.name} is no function of sums"
            return Estimate(value, self._blank, self._blank, self._blank, notes)
        return self._estimate(
            [(times_a, a), (-times_b, b)], Values(value, notes), self._row_skew(a, b) if tested else 0
        )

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
        if metric.per_series:
            unrated = self._series.without_value(score) * ~np.isnan(value)
            _add_notes(notes, unrated, lambda series: f"{series:,.0f} series without a value left out")
        if score.quantiles and not sums.aggregates.exact_quantiles:
            _add_notes(notes, ~np.isnan(value), lambda _: "approximate, within 0.5%")
        undefined(sums.total(ONE) == 0, "the slice has zero weight")
        return Values(value, notes)

    def _row_skew(self, a: Score, b: Score | None) -> float:
        if a.metric.per_series:
            return 0.0
        skew = skewness(self.sums.overall(ONE), *map(self.sums.overall, powers(a, b)))
        return -skew if a.metric.best is Best.HIGHEST else skew

    def _estimate(self, combination: Combination, found: Values, row_skew: float) -> Estimate:
        [(_, score), *_] = combination
        method = self.method(score)
        sampling = (self._series if method is Method.SERIES else self.variances).of(combination)
        se = np.sqrt(sampling.variance)
        size = sum(np.abs(factor * self.value(part).value) for factor, part in combination)
        rows = self.sums.total(ONE, COUNTED) - self.sums.total(score.outside, COUNTED)
        units = "periods" if method is Method.TIME else method.value
        obstacles = {
            f"fewer than {FEWEST_ROWS} rows": rows < FEWEST_ROWS,
            "one row has nearly all the weight": self.effective_rows < _FEWEST_EFFECTIVE_ROWS,
            f"fewer than {FEWEST_BLOCKS} {units}": (sampling.units < FEWEST_BLOCKS) & (method is not Method.ROWS),
            "no variance": se <= _ROUNDING * size,
            "the variance is not finite": ~np.isfinite(se),
        }
        obstacle = np.select(list(obstacles.values()), range(1, len(obstacles) + 1)) * ~np.isnan(found.value)
        notes = found.notes.copy()
        _add_notes(notes, obstacle, lambda number: NO_INTERVAL + list(obstacles)[int(number) - 1])
        skew = row_skew / np.sqrt(self.effective_rows)
        skew = np.where(np.abs(sampling.skew) > np.abs(skew), sampling.skew, skew)
        known = (obstacle == 0) & ~np.isnan(found.value)
        return Estimate(found.value, np.where(known, se, np.nan), np.where(known, sampling.df, np.nan), skew, notes)


def _add_notes(notes: Notes, amounts: Any, words: Callable[[float], str]) -> None:
    """To the note of each slice whose amount is not zero."""
    if len(slices := np.flatnonzero(amounts)):
        distinct, which = np.unique_inverse(amounts[slices])
        new, old = np.array(list(map(words, distinct)), object)[which], notes[slices]
        has_both = old.astype(bool)
        new[has_both] = old[has_both] + "; " + new[has_both]
        notes[slices] = new
