"""The sampling variance where rows depend on each other within clusters, or within and between periods."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from offby.aggregates.keys import Blocks
from offby.compiled.cosines import Energies, energies
from offby.metrics.definition import AlteredSums, Score
from offby.metrics.expression import ONE, Floats, Node, Truths
from offby.stats.inference import skewness
from offby.stats.variance import FEWEST_DF, Combination, Formula, Reference, Rest, SamplingVariance, per_entry
from offby.stats.view import OVERALL, SliceView

# Lazarus, Lewis, Stock and Watson (2018) advise 0.4 T^⅔ cosines for T periods.
_COSINES_FACTOR, _COSINES_POWER = 0.4, 2 / 3
_SLICES_FOR_ONE_COSINE = 10  # with this many, the slowest cosine alone is steady enough to show a slow drift
_FEWEST_FOR_SKEW = 10  # blocks: the skewness of fewer is noise
_CACHED_INFLUENCES = 20_000_000  # floats
_STRAY = 0.02  # of the usual block's weight
_PAIRED_SHARE = 0.8  # of the blocks: a slice that has fewer is not compared with the other rows block by block


@dataclass(frozen=True)
class _Persistence:
    factor: Floats  # by which the dependence between periods multiplies the variance
    df: Floats


class Jackknife:
    """Leaves out each block of one kind in turn."""

    def __init__(self, sums: SliceView, blocks: Blocks) -> None:
        self.blocks, self._sums, self._cells = blocks, sums, sums.cells(blocks)
        self.units = np.bincount(self._cells.slices, minlength=len(sums)).astype(np.float64)
        self._starts = np.append(0, np.cumsum(self.units)).astype(np.int64)
        self._cosines = np.maximum(self.units - 1, 0)
        if blocks.in_time:
            periods = np.minimum(self.units * self._cells.run_length, blocks.count)
            periods = np.minimum(periods, blocks.days or np.inf)  # the hours of one day may well move together
            advised = np.floor(_COSINES_FACTOR * periods**_COSINES_POWER)
            self._cosines = np.minimum(self._cosines, np.maximum(advised, FEWEST_DF))
        # A few large blocks among many small ones leave as little to go by as a few blocks.
        self.effective = sums.total(ONE) ** 2 / np.bincount(self._cells.slices, self._cells.total(ONE) ** 2, len(sums))
        self._df = np.minimum(np.maximum(self.units - 1, 0), np.maximum(np.round(self.effective) - 1, FEWEST_DF))
        self._influence = lru_cache(max(2, _CACHED_INFLUENCES // (len(self._cells.slices) + 1)))(self._leave_out)

    @cached_property
    def applies(self) -> Truths:
        """False in a slicing whose slices each lie within one block. Those speak for that block, and for no other."""
        applies = self._sums.per_slicing(self.units > 1) > 0
        applies[OVERALL] = True
        return applies

    def of(self, combination: Combination, rest: Rest | None = None) -> SamplingVariance:
        slices = self._cells.slices
        influence: Any = sum(per_entry(factor, slices) * self._influence(score) for factor, score in combination)
        alone = self._variance(influence)
        if rest is None:
            return alone
        paired, apart = self._variance(influence - self._influence_on(rest, influence)), rest.added_to(alone)
        is_paired = self.units >= _PAIRED_SHARE * self._per_slicing(np.bincount(self._cells.runs) > 0)
        return SamplingVariance(
            np.where(is_paired, paired.variance, apart.variance), np.where(is_paired, paired.df, apart.df), apart.skew
        )

    def values_by_block(self, score: Score) -> Floats:
        """Over all rows."""
        return score.value(AlteredSums(lambda term: self._cells.total(term)[: self._starts[OVERALL + 1]]))

    def least_ratio(self, upper: Formula, lower: Reference) -> Floats:
        """Per slice, the lowest upper ÷ lower among its blocks, other than stray ones. Infinite without any."""
        cells, least = self._cells, np.full(len(self._sums), np.inf)
        usual_weight = (self._sums.total(ONE) / self.effective)[cells.slices]
        ratios = np.nan_to_num(upper(AlteredSums(cells.total)) / lower(AlteredSums(cells.total), cells.slices))
        np.minimum.at(least, cells.slices, np.where(cells.total(ONE) < _STRAY * usual_weight, np.inf, ratios))
        return least

    def _variance(self, influence: Floats) -> SamplingVariance:
        energy, units = energies(influence, self._starts, self._cosines), self.units
        variance, df = energy.total * (units - 1) / units, self._df
        if self.blocks.in_time:
            persistence = self._persistence(influence, energy)
            variance, df = variance * persistence.factor, np.minimum(df, persistence.df)
        overall, skew = influence[: self._starts[OVERALL + 1]], 0.0
        if len(overall) >= _FEWEST_FOR_SKEW:
            skew = skewness(np.float64(len(overall)), *(np.sum(overall**power) for power in (1, 2, 3)))
        return SamplingVariance(variance, df, skew / np.sqrt(units))

    def _persistence(self, influence: Floats, energy: Energies) -> _Persistence:
        """How much more energy the slowest cosines have than the average one, pooled over a slicing's slices.

        A slice has too few slow cosines to tell that by itself. For a lone one this is the cosine estimator.
        """
        per_slicing, periods, cosines = self._sums.per_slicing, self.units, self._cosines
        tells = (cosines < periods - 1) & (energy.total > 0) & np.isfinite(energy.total)

        def pooled(values: Floats) -> Floats:
            return np.nan_to_num(per_slicing(np.where(tells, cosines * values, 0)) / per_slicing(tells * cosines))

        own_correlation, highest = energy.lagged / energy.total, np.maximum(1 - 3 / periods, 0)
        correlation = np.clip(pooled(own_correlation + (1 + 3 * own_correlation) / periods), 0, highest)  # unbiased
        # Even the slowest cosines miss part of an AR(1) spectrum's peak at zero.
        frequency_squared = (np.pi / periods) ** 2 * (cosines + 1) * (2 * cosines + 1) / 6
        missed = 1 + frequency_squared * correlation / (1 - correlation) ** 2
        average, independent = energy.total / (periods - 1), self._independent_slices(influence, energy, tells)
        slowest = np.where(independent >= _SLICES_FOR_ONE_COSINE, pooled(energy.slowest / average), 0)
        factor = np.maximum(pooled(energy.slow / cosines / average), slowest) * missed
        # One slice may be more persistent than its neighbours, such as a large one among small ones.
        own_correlation = np.minimum(own_correlation, highest)
        slices = per_slicing(tells)
        factor = np.where(slices > 1, np.maximum(factor, (1 + own_correlation) / (1 - own_correlation)), factor)
        plain_df = np.maximum((periods - 1) * (1 - correlation**2) / (1 + correlation**2), cosines)
        df = independent / (1 / cosines + (independent - 1) / plain_df)
        return _Persistence(np.where(tells, factor, 1), np.where(tells, df, cosines))

    def _independent_slices(self, influence: Floats, energy: Energies, counted: Truths) -> Floats:
        """What a slicing's slices are worth: as many as they are, or one if all have the same good and bad days."""
        cells, slices = self._cells, self._sums.per_slicing(counted)
        scaled = np.where(counted[cells.slices], influence * (energy.total**-0.5)[cells.slices], 0)
        together = self._per_slicing(np.bincount(cells.runs, scaled) ** 2)
        correlation = np.where(slices > 1, np.minimum(np.abs(together - slices) / (slices * (slices - 1)), 1), 1)
        return slices / (1 + (slices - 1) * correlation)

    def _influence_on(self, rest: Rest, influence: Floats) -> Floats:
        """Per cell, that of its block on the other slices. Taking it off cancels what a bad day does to them all."""
        cells = self._cells
        own = np.nan_to_num(rest.weights[cells.slices] * influence, posinf=0, neginf=0)
        return (np.bincount(cells.runs, own)[cells.runs] - own) * np.nan_to_num(rest.factor / rest.other_weights)[
            cells.slices
        ]

    def _per_slicing(self, by_run: Any) -> Floats:
        """For each slice, the sum over its slicing's runs."""
        totals = np.bincount(self._cells.run_slicings[: len(by_run)], by_run, len(self._sums.slicings))
        return np.asarray(totals[self._sums.slicing_numbers], np.float64)

    def _leave_out(self, score: Score) -> Floats:
        """Per cell, by how much its slice's value differs from that without the cell."""
        sums, slices = self._sums, self._cells.slices

        def without(term: Node) -> Floats:
            return sums.total(term)[slices] - self._cells.total(term)

        return score.value(sums)[slices] - score.value(AlteredSums(without, lambda: sums.actual_variance()[slices]))
