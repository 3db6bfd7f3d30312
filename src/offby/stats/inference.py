"""From a value and its standard error to intervals, p-values and corrections for multiple testing."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offby.metrics.expression import Floats, Truths

Notes = NDArray[np.object_]


_SMALLEST_P = 1e-300  # a p-value of zero would claim certainty
_ROUNDING = 1e-6  # of a df that is computed from sums, and so changes with their order
_DF_STEPS = 1000  # per factor of e
_MOST_SKEW = 0.75  # of an estimate: Hall's interval is widest about here, and would narrow again
_MOST_SKEW_PER_VARIATION = 4
_NO_SPREAD = 1e-8  # of the squared mean: a variance below this is rounding, and its skewness noise


class Interval(NamedTuple):
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Estimate:
    """One entry per slice. NaN stands for undefined, and `notes` say why."""

    value: Floats
    se: Floats
    df: Floats
    skew: Floats  # of the estimate's own sampling distribution
    notes: Notes
    flat: Truths  # where it lacks a standard error only because the rows do not vary

    def with_se_of_at_least(self, least: Floats) -> "Estimate":
        """This also gives one to the slices that are `flat`."""
        usable = (self.flat & (least > 0)) | ~np.isnan(self.se)
        return replace(self, se=np.where(usable, np.fmax(self.se, least), np.nan))

    def interval(self, level: float, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Interval:
        """A t interval, on the log or logit scale where the value is bounded, so that it stays inside its range."""
        low, high = bounds
        half = _critical(self.df, level) * self.se * np.array([[-1], [1]])
        above, below = self.value - low, high - self.value
        if math.isfinite(low) and math.isfinite(high):
            ends = low + (high - low) * special().expit(np.log(above / below) + half * (high - low) / (above * below))
        elif math.isfinite(low):
            ends = low + above * np.exp(half / above)
        elif math.isfinite(high):
            ends = high - below * np.exp(-half / below)
        else:
            ends = self.value + half
        ends[:, ~np.isfinite(ends).all(axis=0)] = np.nan
        return Interval(*ends)

    def loss_interval(self, level: float, highest: float, is_root: bool, times_skew: float = 1) -> Interval:
        """For a mean of losses that are not negative, or its root: `interval`, with the upper end from Hall's.

        A sample that lacks the rare huge loss also understates its own skewness. So the losses' skewness is taken
        from their coefficient of variation c instead: c², and at most 4c.
        """
        low, high = self.interval(level, (0, highest))
        relative_se = self.se / self.value * (2 if is_root else 1)  # of the mean
        skew = times_skew * relative_se * np.minimum(relative_se * np.sqrt(self.df + 1), _MOST_SKEW_PER_VARIATION)
        a = np.minimum(skew, _MOST_SKEW) / 3
        reach = (1 - np.cbrt(1 - 3 * a * (_critical(self.df, level) + a / 2))) / a
        upper = self.value * (1 + reach * relative_se / 2) ** (1 if is_root else 2)
        return Interval(low, np.maximum(high, np.minimum(upper, highest)))

    def p_value(self) -> Floats:
        """Two-sided, for a value of zero."""
        return _two_sided(self.value / self.se, self.df)

    def cautious_p_value(self, plain: Floats | None = None, widening: Floats | None = None) -> Floats:
        """The larger of the plain p-value and that of Hall's skewness-corrected statistic.

        Skewed errors make the plain one far too small in the tail, which is where corrected tests decide.
        `widening` is a factor on the standard error.
        """
        t, a = self.value / self.se, self.skew / 3
        wary = t if widening is None else t / widening
        corrected = wary + a * wary**2 + a**2 * wary**3 / 3 + a / 2
        corrected = np.where(corrected * np.sign(t) < np.abs(wary), corrected, wary)
        p = np.array(self.p_value() if plain is None else plain)
        weaker = np.flatnonzero(corrected * np.sign(t) < np.abs(t))
        p[weaker] = _two_sided(np.maximum(corrected * np.sign(t), 0)[weaker], self.df[weaker])
        return p

    def p_of_excess(self, widening: Floats | None = None) -> Floats:
        """`cautious_p_value`, one-sided for a value above zero."""
        half = self.cautious_p_value(widening=widening) / 2
        return np.where(self.value > 0, half, 1 - half)


def _two_sided(t: Floats, df: Floats) -> Floats:
    return np.maximum(2 * special().stdtr(df, -np.abs(t)), _SMALLEST_P)


def _critical(df: Floats, level: float) -> Floats:
    """The inverse is slow, so it is taken once per distinct df, and fractional ones are cut to 4 digits or so."""
    is_whole = np.abs(df - np.round(df)) < _ROUNDING
    coarse = np.where(is_whole, np.round(df), np.exp(np.floor(np.log(df) * _DF_STEPS) / _DF_STEPS))
    distinct, places = np.unique(coarse, return_inverse=True)
    return special().stdtrit(distinct, (1 + level) / 2)[places]


def holm(p: Any) -> Floats:
    """Holm's adjustment over all the p-values that are not NaN, in the shape given."""
    p = np.asarray(p, np.float64)
    flat, adjusted = p.ravel(), np.where(np.isnan(p.ravel()), np.nan, 1.0)
    tests = np.count_nonzero(~np.isnan(flat))
    order = np.argsort(flat)[:tests]
    adjusted[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(tests, 0, -1)), 1)
    return adjusted.reshape(p.shape)


def skewness(weight: float, first: float, second: float, third: float) -> float:
    """From the sums of a variable's first three powers. Zero where it cannot be told."""
    mean = first / weight
    variance = second / weight - mean**2
    skew = (third / weight - 3 * mean * variance - mean**3) / variance**1.5
    return float(skew) if np.isfinite(skew) and variance > _NO_SPREAD * mean**2 else 0.0


def special() -> ModuleType:
    """SciPy's special functions, imported on first use so that they can load while the input is read."""
    return import_module("scipy.special")
