"""Whether the recent periods differ from a fixed reference, and since when, for many series at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offby.metrics.expression import Floats, Ints, Truths
from offby.stats.inference import special

ALARM = 0.003  # an adjusted p-value below this is a clear change: it is looked for anew every night
LONGEST_WINDOW = 28  # periods
FEWEST_REFERENCE_PERIODS = 5

_WINDOWS_WORTH = 5  # the windows overlap, and err as often as this many independent ones
_PER_SEASON = 3  # reference periods, before a weekday gets a usual value of its own
_STILL_OFF = 2.6  # standard errors: a change that was once clear stands while it is this far off
_BACK = 3.5  # it has ended once the later periods look like the reference instead, by this log likelihood ratio
_CLEARLY_OFF = 3.3
_ITSELF_OFF = 2.0  # standard errors, for a slice that is judged with the help of the others
_STANDS_OUT = 0.05  # a slice with a lower adjusted p-value against the others is no part of what they share
# A few weeks say little of the correlation from one period to the next. This guess counts for this many periods.
_USUAL_CORRELATION, _ITS_WORTH = 0.4, 40
_HIGHEST_CORRELATION = 0.9
_STEP_WORTH = 0.7  # degrees of freedom, since neighbouring steps share a period
_JUMP = 10  # times the reference's variance: a larger squared step is the change itself, not noise
_LUMPY = 2  # times the usual sampling variance, from which on a period's own counts
_LEAST_NOISE = 1e-5  # of a value's size, for a reference that never varies
_NO_OTHERS = 1e-12  # of the total share


@dataclass(frozen=True)
class Deviations:
    """A row per series and a column per period, the reference first: how far each value lies from the usual one."""

    values: Floats  # 0 where there is none
    weights: Floats  # 1 for a period with the usual number of rows or more, and less with fewer
    usual: Floats  # per series, the reference's mean
    reference: int  # periods
    seasons: Ints  # per series, how many usual values were fitted

    @classmethod
    def of(cls, values: Floats, rows: Floats, reference: int, season: Ints) -> "Deviations":
        """`season` has a number for each period, such as its weekday."""
        known = np.isfinite(values) & (rows > 0)
        rows, values = np.where(known, rows, 0), np.where(known, values, 0)
        weights = np.fmin(rows / (rows[:, :reference].sum(axis=1) / known[:, :reference].sum(axis=1))[:, None], known)
        in_season = season[:reference, None] == np.arange(season.max() + 1)
        totals, weight = (weights * values)[:, :reference] @ in_season, weights[:, :reference] @ in_season
        usual, seen = totals.sum(axis=1) / weight.sum(axis=1), known[:, :reference].astype(float) @ in_season
        is_seasonal = (seen[:, in_season.any(axis=0)] >= _PER_SEASON).all(axis=1)
        by_season = np.where(is_seasonal[:, None] & (weight > 0), totals / weight, usual[:, None])
        deviations = np.nan_to_num(np.where(known, values - by_season[:, season], 0))
        return cls(deviations, weights, usual, reference, np.where(is_seasonal, in_season.any(axis=0).sum(), 1))

    def allowing_for(self, sampling_variance: Floats) -> "Deviations":
        """With less weight on a recent period whose value hangs on a few of its rows, as after one huge error."""
        scaled = np.nan_to_num(sampling_variance * self.weights)
        usual = scaled[:, : self.reference].sum(axis=1) / self.noise.periods
        extra = np.nan_to_num(np.maximum(scaled - _LUMPY * usual[:, None], 0) / self.noise.variance[:, None])
        extra[:, : self.reference] = 0
        return replace(self, weights=self.weights / (1 + extra))

    def shared(self, shares: Floats) -> "Deviations":
        """One series: the mean deviation at these fixed shares, which no change of mix moves."""
        weights = (shares @ self.weights / shares.sum())[None]
        values = np.nan_to_num((shares @ (self.weights * self.values) / shares.sum()) / weights)
        return Deviations(values, weights, np.zeros(1), self.reference, self.seasons.max(keepdims=True))

    def against_others(self, shares: Floats) -> "Deviations":
        """Each series less the mean of the others, which cancels what a bad day does to all."""
        weights = shares[:, None] * self.weights
        others = weights.sum(axis=0) - weights
        common = ((weights * self.values).sum(axis=0) - weights * self.values) / others
        has_both = (self.weights > 0) & (others > _NO_OTHERS * shares.sum())
        return replace(self, values=np.where(has_both, self.values - common, 0), weights=self.weights * has_both)

    @cached_property
    def noise(self) -> "Noise":
        scaled = (np.sqrt(self.weights) * self.values)[:, : self.reference]
        periods = np.count_nonzero(self.weights[:, : self.reference], axis=1)
        energy = (scaled**2).sum(axis=1)
        tells = (periods >= FEWEST_REFERENCE_PERIODS) & (energy > 0)
        lagged = (scaled[:, 1:] * scaled[:, :-1]).sum(axis=1) / energy
        seen = np.mean((lagged + (1 + 3 * lagged) / periods)[tells]) if tells.any() else 0.0
        correlation = (self.reference * seen + _ITS_WORTH * _USUAL_CORRELATION) / (self.reference + _ITS_WORTH)
        correlation = float(np.clip(correlation, 0, _HIGHEST_CORRELATION))
        df = np.maximum(periods - self.seasons - 2 * correlation / (1 - correlation), 1)
        steps = self._squared_steps(correlation, periods)
        is_noise = steps < _JUMP * (energy / df)[:, None]
        energy, df = energy + _STEP_WORTH * steps.sum(axis=1, where=is_noise), df + _STEP_WORTH * is_noise.sum(axis=1)
        size = np.abs(self.usual) + np.abs(self.values).max(axis=1)
        variance = np.maximum(energy / df, (_LEAST_NOISE * size) ** 2 + np.finfo(float).tiny)
        return Noise(np.where(periods >= FEWEST_REFERENCE_PERIODS, variance, np.nan), df, correlation, periods)

    def _squared_steps(self, correlation: float, periods: Ints) -> Floats:
        """From one recent period to the next, scaled to a period's variance. They show it whatever their level."""
        recent = slice(max(self.reference, self.values.shape[1] - LONGEST_WINDOW), None)
        variances = np.where(self.weights[:, recent] > 0, 1 / self.weights[:, recent], np.nan)
        of_usual = np.where(self.seasons > 1, self.seasons / periods, 0)[:, None]
        of_step = (variances[:, 1:] + variances[:, :-1]) * (1 - correlation) + 2 * of_usual
        return np.diff(self.values[:, recent]) ** 2 / of_step


@dataclass(frozen=True)
class Noise:
    """Of one period's deviation, as the reference shows it."""

    variance: Floats
    df: Floats
    correlation: float  # between neighbouring periods, pooled over the series
    periods: Ints  # of the reference, that have a value

    def inflation(self, periods: Any) -> Floats:
        """By which that correlation multiplies the variance of a mean over so many periods."""
        r = self.correlation
        return (1 + r) / (1 - r) - 2 * r * (1 - r**periods) / (periods * (1 - r) ** 2)


@dataclass(frozen=True)
class Shift:
    """Per series, the evidence for a shift in one direction."""

    p_value: Floats  # allowing for all the windows; NaN where the reference is too short
    first: Ints  # the period in which it most likely began


class Scan:
    """Looks at every run of the last periods for a rise of more than `allowed`."""

    def __init__(self, deviations: Deviations, sign: Floats, allowed: Floats) -> None:
        self._deviations, self._noise = deviations, deviations.noise
        after = slice(deviations.reference, None)
        self._weights = _running(deviations.weights[:, after])
        excess = sign[:, None] * deviations.values[:, after] - allowed[:, None]
        self._totals = _running(deviations.weights[:, after] * excess)
        self._periods = self._weights.shape[1] - 1
        self._starts = np.arange(max(self._periods - LONGEST_WINDOW, 0), self._periods)

    def z_since(self, first: Ints) -> Floats:
        """Per series, from that period to the last."""
        series = np.arange(len(self._weights))
        return self._z(series, np.broadcast_to(first - self._deviations.reference, len(series)), self._periods)

    def shift(self) -> Shift:
        """A change that was clear on an earlier night still is, unless it has faded or ended since."""
        series = np.arange(len(self._weights))
        to_now = self._z(series[:, None], self._starts, self._periods)
        z, earliest = np.fmax.reduce(to_now, axis=1), np.zeros(len(series), np.int64)
        if len(off := np.flatnonzero(z > _STILL_OFF)):
            rows, starts, stops = off[:, None, None], self._starts[:, None], self._starts + 1
            ever = np.where(stops > starts, self._z(rows, starts, stops), np.nan)
            # The end of a spike on top of an earlier change is not the end of that change.
            was_off = np.logical_or.accumulate((ever > _CLEARLY_OFF).any(axis=1), axis=1)
            is_first = ~np.column_stack([np.zeros(len(off), bool), was_off[:, :-1]])[:, :, None]
            ended = (ever > _STILL_OFF) & is_first & self._has_ended(rows, starts, stops)
            earliest[off] = np.where(ended, stops, 0).max(axis=(1, 2))
            stands = (to_now[off, :, None] > _STILL_OFF) | (stops == self._periods)
            z[off] = np.where(stands & (starts >= earliest[rows]) & ~np.isnan(ever), ever, 0).max(axis=(1, 2))
        z[np.isnan(z) & ~np.isnan(self._noise.variance)] = 0  # it has no recent rows
        totals, weights = (sums[:, -1:] - sums[:, :-1] for sums in (self._totals, self._weights))
        fit = np.where(
            (weights > 0) & (np.arange(self._periods) >= earliest[:, None]), totals / np.sqrt(weights), -np.inf
        )
        # Of equally good starts the last, since those before it are periods without rows.
        first = self._periods - 1 - np.argmax(fit[:, ::-1], axis=1)
        return Shift(np.minimum(_WINDOWS_WORTH * special().ndtr(-z), 1), self._deviations.reference + first)

    def _mean_and_se(self, series: Ints, start: Any, stop: Any) -> tuple[Floats, Floats]:
        deviations, noise = self._deviations, self._noise
        weight, length = self._weights[series, stop] - self._weights[series, start], np.maximum(stop - start, 1)
        of_reference = noise.inflation(deviations.reference)
        usual = np.maximum(of_reference, deviations.seasons[series] / length) / noise.periods[series]
        variance = noise.variance[series] * (noise.inflation(length) / weight + usual)
        return (self._totals[series, stop] - self._totals[series, start]) / weight, np.sqrt(variance)

    def _z(self, series: Ints, start: Ints | int, stop: Ints | int) -> Floats:
        """The t statistic as a normal deviate, by Wallace's formula."""
        mean, se = self._mean_and_se(series, start, stop)
        df = self._noise.df[series]
        return np.sign(mean) * (8 * df + 1) / (8 * df + 3) * np.sqrt(df * np.log1p((mean / se) ** 2 / df))

    def _has_ended(self, series: Ints, start: Ints, stop: Ints) -> Truths:
        during, during_se = self._mean_and_se(series, start, stop)
        since, se = self._mean_and_se(series, stop, self._periods)
        at_least = during - 2 * during_se
        return (since < _STILL_OFF * se) & (at_least * (at_least / 2 - since) > _BACK * se**2)


def shift_of_each(deviations: Deviations, sign: Floats, allowed: Floats) -> Shift:
    """Adjusted over the slices."""
    found = Scan(deviations, sign, allowed).shift()
    return replace(found, p_value=np.minimum(np.count_nonzero(~np.isnan(found.p_value)) * found.p_value, 1))


def shift_among(deviations: Deviations, apart: Deviations, shares: Floats, sign: Floats, allowed: Floats) -> Shift:
    """The same for slices on a common scale, which tell of each other. `apart` is `against_others` at these shares.

    Against the others, one slice stands out even on a bad day. That is blind when all worsen together, which their
    mean shows sooner than any one of them does.
    """
    own = Scan(deviations, sign, allowed)
    alone = own.shift()
    slices = np.count_nonzero(~np.isnan(alone.p_value))
    if slices < 2:
        return alone
    against = Scan(apart, sign, allowed)
    relative = against.shift()
    ordinary = np.where(slices * relative.p_value < _STANDS_OUT, 0, shares)
    together = Scan(deviations.shared(ordinary), sign[:1], allowed[:1]).shift()
    goes_along = (own.z_since(together.first) > _ITSELF_OFF) & ~(against.z_since(together.first) < -_ITSELF_OFF)
    p_values = np.array(  # the three get a quarter, a quarter and a half of the error rate
        [
            4 * slices * alone.p_value,
            np.where(own.z_since(relative.first) > _ITSELF_OFF, 4 * slices * relative.p_value, np.inf),
            np.where(goes_along, 2 * together.p_value, np.inf),
        ]
    )
    best = np.argmin(np.nan_to_num(p_values, nan=np.inf), axis=0)
    first = np.choose(best, [alone.first, relative.first, together.first])
    return Shift(np.where(np.isnan(alone.p_value), np.nan, np.minimum(np.fmin.reduce(p_values), 1)), first)


def _running(values: Floats) -> Floats:
    return np.cumsum(np.column_stack([np.zeros(len(values)), values]), axis=1)
