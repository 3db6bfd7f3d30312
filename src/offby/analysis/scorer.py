"""Values and their uncertainty for every slice, with the reason wherever there is none."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from offby.analysis.inference import Estimate, Notes, skewness
from offby.analysis.sums import SliceSums
from offby.analysis.variance import (
    AcrossSeries,
    Combination,
    Independent,
    Jackknife,
    effective_rows,
    second_moments,
)
from offby.engine.program import AggregationPlan
from offby.metrics.definition import Best, Score
from offby.metrics.expression import ONE, Floats, Node, apply
from offby.words import count

FEWEST_ROWS, FEWEST_BLOCKS = 10, 5


class Plan:
    """Collects the sums that a `Scorer` will be asked for."""

    def __init__(self, wanted: AggregationPlan, blocked: bool) -> None:
        self.wanted, self._blocked = wanted, blocked
        for power in (0, 1, 2):
            wanted.sum(ONE, power)

    def value(self, score: Score) -> None:
        for node in score.totals:
            self.wanted.sum(node)
        self.wanted.sum(score.outside, 0)
        self.wanted.maxima |= dict.fromkeys(score.maxima)
        for node, level in score.quantiles:
            self.wanted.quantiles.setdefault(node, set()).add(level)
        self.wanted.variance |= score.reads_variance

    def interval(self, a: Score, b: Score | None = None, *, tested: bool = False, sliced: bool = True) -> None:
        """For one score, or for its difference from another. A p-value also needs the skewness of all rows."""
        self.value(a)
        self.value(b or a)
        if a.metric.per_series or not (a.comparable and b.comparable if b else a.has_interval):
            return
        for node in () if self._blocked else second_moments(a, b or a):
            self.wanted.sum(node, 2, sliced=sliced)
        for node in _powers(a, b) if tested else ():
            self.wanted.sum(node, sliced=False)


@lru_cache(maxsize=65536)
def _powers(a: Score, b: Score | None) -> tuple[Node, Node, Node]:
    term = apply(np.subtract, a.totals[0], b.totals[0]) if b else a.totals[0]
    return term, apply(np.square, term), apply(np.multiply, apply(np.square, term), term)


class Scorer:
    def __init__(self, sums: SliceSums, level: float, by_series: SliceSums | None = None) -> None:
        self.sums, self.level, self._by_series = sums, level, by_series
        self.value = lru_cache(maxsize=None)(self._value)
        self._blank = np.full(len(sums), np.nan)

    @cached_property
    def method(self) -> Independent | Jackknife:
        return Jackknife(self.sums) if self.sums.blocks else Independent(self.sums)

    @cached_property
    def _series(self) -> AcrossSeries:
        assert self._by_series
        return AcrossSeries(self.sums, self._by_series)

    @cached_property
    def effective_rows(self) -> Floats:
        return effective_rows(self.sums)

    def has_enough(self) -> Any:
        """The slices that are large enough for an interval."""
        return (self.sums.total(ONE, 0) >= FEWEST_ROWS) & (self.method.units >= FEWEST_BLOCKS)

    def method_name(self, score: Score) -> str:
        blocks = self.sums.blocks
        return (
            "series" if score.metric.per_series else "rows" if not blocks else "time" if blocks.in_time else "clusters"
        )

    def estimate(self, score: Score, *, tested: bool = False) -> Estimate:
        value, notes = self.value(score)
        if not score.has_interval:
            return Estimate(value, self._blank, self._blank, self._blank, notes)
        return self._estimate([(1, score)], value, notes, self._row_skew(score, None) if tested else 0)

    def contrast(self, a: Score, b: Score, ka: Any = 1, kb: Any = 1, *, tested: bool = False) -> Estimate:
        """ka × a − kb × b, paired row by row."""
        (first, notes), (second, other_notes) = self.value(a), self.value(b)
        value, notes = ka * first - kb * second, np.where(np.isnan(second), other_notes, notes)
        if not (a.comparable and b.comparable):
            notes[~np.isnan(value)] = f"no interval: {a.metric.name} is no function of sums"
            return Estimate(value, self._blank, self._blank, self._blank, notes)
        return self._estimate([(ka, a), (-kb, b)], value, notes, self._row_skew(a, b) if tested else 0)

    def _value(self, score: Score) -> tuple[Floats, Notes]:
        sums, metric = self.sums, score.metric
        notes = np.full(len(sums), score.absent, object)
        if score.absent:
            return self._blank, notes
        value, unrated = self._series.value(score) if metric.per_series else (score.value(sums), None)
        value = np.array(np.broadcast_to(value, len(sums)))

        def undefined(where: Any, why: str | None = None) -> None:
            value[where], notes[where] = np.nan, why

        undefined(~np.isfinite(value), metric.undefined)
        inputs = [*map(sums.total, score.totals), *([sums.actual_variance()] if score.reads_variance else [])]
        undefined(~np.isfinite(inputs).all(axis=0) if inputs else np.isinf(value), "the numbers are too large to sum")
        if inputs:
            undefined(np.isnan(inputs).any(axis=0), "some row has no value, or the numbers are too large to sum")
        if metric.domain:
            outside, skipped = sums.total(score.outside, 0), metric.domain.skipped
            undefined(outside == sums.total(ONE, 0) if skipped else outside > 0)
            rest = f"with {metric.domain.outside}"
            _remark(
                notes,
                outside,
                lambda n: f"{count(n, 'row')} {rest} left out" if skipped else f"{count(n, 'row')} {rest}",
            )
        if unrated is not None:
            _remark(notes, unrated * ~np.isnan(value), lambda n: f"{n:,.0f} series without a value left out")
        if score.quantiles and not sums.exact_quantiles:
            _remark(notes, ~np.isnan(value), lambda _: "approximate, within 0.5%")
        undefined(sums.total(ONE) == 0, "the slice has zero weight")
        return value, notes

    def _row_skew(self, a: Score, b: Score | None) -> float:
        if a.metric.per_series:
            return 0.0
        skew = skewness(self.sums.overall(ONE), *map(self.sums.overall, _powers(a, b)))
        return -skew if a.metric.best is Best.HIGHEST else skew

    def _estimate(self, combination: Combination, value: Floats, notes: Notes, row_skew: float) -> Estimate:
        score, name = combination[0][1], self.method_name(combination[0][1])
        spread = (self._series if name == "series" else self.method).spread(combination)
        se, size = np.sqrt(spread.variance), sum(np.abs(k * self.value(each)[0]) for k, each in combination)
        rows, units = self.sums.total(ONE, 0) - self.sums.total(score.outside, 0), {"time": "periods"}.get(name, name)
        reasons = {
            f"fewer than {FEWEST_ROWS} rows": rows < FEWEST_ROWS,
            "one row has nearly all the weight": self.effective_rows < 2,
            f"fewer than {FEWEST_BLOCKS} {units}": (spread.units < FEWEST_BLOCKS) & (name != "rows"),
            "no variance": se <= 1e-11 * size,
            "the variance is not finite": ~np.isfinite(se),
        }
        why = np.select(list(reasons.values()), range(1, len(reasons) + 1)) * ~np.isnan(value)
        notes = notes.copy()
        _remark(notes, why, lambda at: f"no interval: {list(reasons)[int(at) - 1]}")
        skew = row_skew / np.sqrt(self.effective_rows)
        skew = np.where(np.abs(spread.skew) > np.abs(skew), spread.skew, skew)
        known = (why == 0) & ~np.isnan(value)
        return Estimate(value, np.where(known, se, np.nan), np.where(known, spread.df, np.nan), skew, notes)


def _remark(notes: Notes, amounts: Any, words: Callable[[float], str]) -> None:
    """Add to the note of each slice whose amount is not zero."""
    at = np.flatnonzero(amounts)
    if len(at):
        distinct, places = np.unique(amounts[at], return_inverse=True)
        new, old = np.array([words(each) for each in distinct], object)[places], notes[at]
        both = old.astype(bool)
        new[both] = old[both] + "; " + new[both]
        notes[at] = new
