"""Whether an actual or a prediction looks wrongly recorded."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offby.aggregates.samples import Histogram
from offby.analyses.large_errors.tails import plausible_limit
from offby.metrics.expression import Floats
from offby.words import number

_SENTINELS = {*(10.0**digits - 1 for digits in range(2, 16)), 999.9, 9999.9, 999.99, 9999.99, 99999.99}
_SENTINELS |= {2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)}
_SLIPS = {100: "100", 1000: "1,000", 1e6: "1,000,000", 0.01: "1/100", 0.001: "1/1,000"}

# The quantiles of size that count as small, usual and large.
_SMALL, _USUAL, _LARGE = 0.02, 0.5, 0.95
_FAR = 3  # times a large value or error: nothing nearer is suspect
_FAR_BEYOND = 20  # times a large value: suspect even where predictions are not of the actual's size
_PROPORTIONAL = 0.5  # of the usual actual: with smaller errors, the ratio of actual to prediction means something
_ORDINARY_RATIOS = 0.4, 2.5  # of actual to prediction, once a slip is undone
_CHANCE = 0.03  # that clean data with a Pareto tail has a value beyond the plausible
_MOST_ABOVE_QUARTILE = 100
_NEAR = 0.2  # of a value's size
_RARE = 0.25  # of the rows: so few values of the other sign, all the same, are no part of the data


class Usual:
    """What the bulk of the rows looks like, and how far its tail may reach."""

    def __init__(self, actuals: Histogram, errors: Histogram, rows: int, ratios: Floats) -> None:
        """`ratios` are those of actual to prediction among the largest errors."""
        self._actuals, sizes, errors = actuals, _sizes(actuals), _sizes(errors)
        self._small, self._usual, self._large = (_quantile(sizes, level) for level in (_SMALL, _USUAL, _LARGE))
        self._usual_error, self._large_error = _quantile(errors, _USUAL), _quantile(errors, _LARGE)
        above_zero = sizes.take(slice(np.searchsorted(sizes.values, 0, "right"), None))
        self._large_above_zero = _quantile(above_zero, _LARGE) if len(above_zero.values) > 1 else np.inf
        counts = np.ones(len(above_zero.values)) if sizes.exact else above_zero.weights * rows / sizes.weights.sum()
        self._plausible = plausible_limit(above_zero.values[::-1], counts[::-1], _CHANCE)
        if len(above_zero.values) > 1:  # many wrong values pass for a tail, but for none with a finite mean
            self._plausible = min(self._plausible, above_zero.quantile(0.75) * counts.sum() / _CHANCE)
        ratios = np.sort(ratios[np.isfinite(ratios) & (ratios > 0)])[::-1]
        self._plausible_ratio = plausible_limit(ratios, np.ones(len(ratios)), _CHANCE)

    def suspicion(self, actual: float, prediction: float, all_predictions: Sequence[float]) -> str | None:
        """The evidence that the actual or the prediction was recorded wrongly, if there is any."""
        closest = min(all_predictions, key=lambda other: abs(other - actual))
        if actual < 0 < closest and (actual == -1 or -actual in _SENTINELS) and self._is_the_only_negative(actual):
            return _stand_in("actual", actual)
        for what, value, partner in (("actual", actual, closest), ("prediction", prediction, actual)):
            if abs(value - partner) <= _FAR * self._large_error:
                continue
            is_far = abs(value) > _FAR * self._large
            has_wrong_sign = value * partner < 0 and abs(value) > self._large
            if abs(value) in _SENTINELS and (is_far or has_wrong_sign) and not self._is_one_of_many(value):
                return _stand_in(what, value)
            may_be_wrong = what == "actual" or is_far  # a model may well predict next to nothing
            expected = statistics.median(all_predictions) if what == "actual" else actual
            if may_be_wrong and (words := self._slip(value, expected) or self._beyond_the_tail(value, expected)):
                return f"the {what} is suspect: {words}"
        return None

    def _slip(self, value: float, expected: float) -> str | None:
        if not (expected and self._usual_error < _PROPORTIONAL * self._usual):
            return None
        lowest, highest = _ORDINARY_RATIOS
        is_high = abs(value) > self._large and (
            abs(value) > self._plausible or value / expected > self._plausible_ratio
        )
        for factor, words in _SLIPS.items():
            if (
                is_high if factor > 1 else abs(value) < self._small / 2
            ) and lowest < value / factor / expected < highest:
                return f"about {words} times what was expected, as after a slip of unit"
        return None

    def _beyond_the_tail(self, value: float, expected: float) -> str | None:
        if abs(value) <= max(_FAR_BEYOND * self._large_above_zero, self._plausible):
            return None
        words = f"{number(abs(value) / self._large_above_zero, 2)} times a large value, and far beyond the data's tail"
        for factor, divisor in _SLIPS.items():
            if 1 < factor < max(_SLIPS) and abs(value / factor - expected) <= 2 * self._large_error:
                return f"{words}; divided by {divisor} it is ordinary, as after a slip of unit"
        return words

    def _is_the_only_negative(self, value: float) -> bool:
        negative = self._actuals.take(slice(np.searchsorted(self._actuals.values, 0)))
        others = set(np.unique(-negative.values.round(6)).tolist()) - _SENTINELS - {1.0}
        return not others and negative.weights.sum() < _RARE * self._actuals.weights.sum()

    def _is_one_of_many(self, value: float) -> bool:
        """Whole numbers with a long tail reach 99 or 999 now and then, as they do the numbers around it."""
        values, weights = self._actuals.values, self._actuals.weights
        is_same = np.isclose(values, value, rtol=1e-9)
        around = (np.abs(values - value) < _NEAR * abs(value)) & ~is_same & (values == np.round(values))
        return bool(weights[around].sum() >= weights[is_same].sum() > 0)


def _stand_in(what: str, value: float) -> str:
    return f"the {what} is suspect: {number(value, 7)} is a common stand-in for a missing value"


def _sizes(histogram: Histogram) -> Histogram:
    if not (histogram.values[:1] < 0).any():
        return histogram
    sizes = np.abs(histogram.values)
    return replace(histogram, values=sizes).take(np.argsort(sizes, kind="stable"))


def _quantile(histogram: Histogram, level: float) -> float:
    """One that is no suspect itself, in a handful of rows or among many suspects."""
    found = histogram.quantile(min(level, 1 - 1.5 / max(len(histogram.values), 3)))
    return min(found, _MOST_ABOVE_QUARTILE * histogram.quantile(0.75) or found)
