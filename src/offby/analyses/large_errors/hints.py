"""Whether a large error looks like a data error, a changed process or a valid extreme, and on what evidence."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offby.aggregates.samples import Histogram
from offby.analyses.large_errors.bunches import Occupancy
from offby.metrics.expression import Floats, Ints
from offby.words import number

DATA_ERROR, CHANGED_PROCESS, VALID_EXTREME = "data_error", "changed_process", "valid_extreme"

_SENTINELS = {*(10.0**digits - 1 for digits in range(2, 16)), 999.9, 9999.9, 999.99, 9999.99, 99999.99}
_SENTINELS |= {2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)}
_SLIPS = {100: "100", 1000: "1,000", 1e6: "1,000,000", 0.01: "1/100", 0.001: "1/1,000"}

# The quantiles of size that count as small, usual and large.
_SMALL, _USUAL, _LARGE = 0.02, 0.5, 0.95
_FAR = 3  # times a large value or error: nothing nearer is suspect
_FAR_BEYOND = 20  # times a large value: suspect even where predictions are not of the actual's size
_PROPORTIONAL = 0.5  # of the usual actual: with smaller errors, the ratio of actual to prediction means something
_ORDINARY_RATIOS = 0.4, 2.5  # of actual to prediction, once a slip is undone


@dataclass(frozen=True)
class Hint:
    kind: str
    evidence: str


class Usual:
    """What the bulk of the rows looks like."""

    def __init__(self, actuals: Histogram, errors: Histogram) -> None:
        actuals, errors = _sizes(actuals), _sizes(errors)
        self._small, self._usual, self._large = (_quantile(actuals, level) for level in (_SMALL, _USUAL, _LARGE))
        self._usual_error, self._large_error = _quantile(errors, _USUAL), _quantile(errors, _LARGE)

    def data_error(self, actual: float, prediction: float, all_predictions: Sequence[float]) -> str | None:
        """The evidence that the actual or the prediction was recorded wrongly, if there is any."""
        closest = min(all_predictions, key=lambda other: abs(other - actual))
        for what, value, partner in (("actual", actual, closest), ("prediction", prediction, actual)):
            if abs(value - partner) <= _FAR * self._large_error:
                continue
            is_far = abs(value) > _FAR * self._large
            has_wrong_sign = value * partner < 0 and abs(value) > self._large
            if abs(value) in _SENTINELS and (is_far or has_wrong_sign):
                return f"the {what} is {number(value, 7)}, a common stand-in for a missing value"
            suspect = what == "actual" or is_far  # a model may well predict next to nothing
            expected = statistics.median(all_predictions) if what == "actual" else actual
            if suspect and (slip := self._slip(value, expected)):
                return f"the {what} is {slip}, as after a slip of unit"
        return None

    def _slip(self, value: float, expected: float) -> str | None:
        lowest, highest = _ORDINARY_RATIOS
        if expected and self._usual_error < _PROPORTIONAL * self._usual:
            for factor, words in _SLIPS.items():
                unusual = abs(value) > self._large if factor > 1 else abs(value) < self._small / 2
                if unusual and lowest < value / factor / expected < highest:
                    return f"about {words} times what was expected"
        # Where most actuals are zero, as with claims, a huge value is the nature of the data.
        if self._usual and abs(value) > _FAR_BEYOND * self._large:
            for factor, words in _SLIPS.items():
                if factor < max(_SLIPS) and abs(value / factor - expected) <= 2 * self._large_error:
                    return f"far beyond all usual values, and ordinary if divided by {words}"
        return None


def _sizes(histogram: Histogram) -> Histogram:
    sizes = np.abs(histogram.values)
    return replace(histogram, values=sizes).take(np.argsort(sizes, kind="stable"))


def _quantile(histogram: Histogram, level: float) -> float:
    """One that, in a handful of rows, is not the suspect itself."""
    return histogram.quantile(min(level, 1 - 1.5 / max(len(histogram.values), 3)))


def hints(
    usual: Usual, actuals: Floats, predictions: Floats, model: int, among: Ints, slicings: Sequence[Occupancy]
) -> dict[int, Hint]:
    """For each of the kept rows `among`. `predictions` has one row per model."""
    found = {}
    cells = zip(among.tolist(), actuals[among].tolist(), predictions[:, among].T.tolist(), strict=True)
    for row, actual, predicted in cells:
        if math.isfinite(actual - predicted[model]) and (
            evidence := usual.data_error(actual, predicted[model], predicted)
        ):
            found[row] = Hint(DATA_ERROR, evidence)
    rest = np.array([row for row in among.tolist() if row not in found], np.int64)
    bunches = [bunch for slicing in slicings for bunch in slicing.bunches(rest, len(slicings))]
    for bunch in sorted(bunches, key=lambda bunch: bunch.p_value):
        found = dict.fromkeys(bunch.rows.tolist(), Hint(CHANGED_PROCESS, bunch.evidence)) | found
    return dict.fromkeys(among.tolist(), Hint(VALID_EXTREME, "no sentinel, slip of unit or bunching found")) | found
