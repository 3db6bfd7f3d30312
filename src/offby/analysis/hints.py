"""Whether a large error looks like a data error, a changed process or a valid extreme, and on what evidence."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from offby.engine.distribution import Histogram
from offby.metrics.expression import Floats, Ints
from offby.words import number, percent

DATA_ERROR, CHANGED_PROCESS, VALID_EXTREME = "data_error", "changed_process", "valid_extreme"

_SENTINELS = {*(10.0**digits - 1 for digits in range(2, 16)), 999.9, 9999.9, 999.99, 9999.99, 99999.99}
_SENTINELS |= {2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)}
_SLIPS = {100: "100", 1000: "1,000", 1e6: "1,000,000", 0.01: "1/100", 0.001: "1/1,000"}
_LONGEST_RUN = 14  # periods
_LIFT, _FEWEST, _SURPRISE = 3, 5, 1e-3


class Usual:
    """What the bulk of the rows looks like."""

    def __init__(self, actuals: Histogram, errors: Histogram) -> None:
        actuals, errors = _sizes(actuals), _sizes(errors)
        self._small, self._middle, self._large = (_lower(actuals, level) for level in (0.02, 0.5, 0.95))
        self._error, self._large_error = _lower(errors, 0.5), _lower(errors, 0.95)

    def data_error(self, actual: float, prediction: float, others: Sequence[float]) -> str | None:
        """The evidence that a value was recorded wrongly, if there is any. `others` are all models' predictions."""
        closest = min(others, key=lambda each: abs(each - actual))
        for what, value, partner in (("actual", actual, closest), ("prediction", prediction, actual)):
            if abs(value - partner) <= 3 * self._large_error:
                continue
            if abs(value) in _SENTINELS and (
                abs(value) > 3 * self._large or value * partner < 0 < abs(value) - self._large
            ):
                return f"the {what} is {number(value, 7)}, a common stand-in for a missing value"
            suspect = what == "actual" or abs(value) > 3 * self._large  # a model may well predict next to nothing
            if suspect and (slip := self._slip(value, others if what == "actual" else [actual])):
                return f"the {what} is {slip}, as after a slip of unit"
        return None

    def _slip(self, value: float, partners: Sequence[float]) -> str | None:
        # A ratio means something only where predictions are usually of the actual's size.
        proportional = self._error < 0.5 * self._middle
        partner = statistics.median(partners)
        for factor, words in _SLIPS.items():
            unusual = abs(value) > self._large if factor > 1 else abs(value) < 0.5 * self._small
            if proportional and unusual and partner and 0.4 < value / factor / partner < 2.5:
                return f"about {words} times what was expected"
        for factor, words in _SLIPS.items():
            # Where most actuals are zero, as with claims, a huge value is the nature of the data.
            if (
                self._middle
                and factor < 1e6
                and abs(value) > 20 * self._large
                and abs(value / factor - partner) <= 2 * self._large_error
            ):
                return f"far beyond all usual values, and ordinary if divided by {words}"
        return None


def _sizes(entries: Histogram) -> Histogram:
    return replace(entries, values=np.abs(entries.values)).only(np.argsort(np.abs(entries.values), kind="stable"))


def _lower(entries: Histogram, level: float) -> float:
    """A quantile that, in a handful of rows, is not the suspect itself."""
    return entries.pooled(min(level, 1 - 1.5 / max(len(entries.values), 3)))


@dataclass(frozen=True)
class Occupancy:
    """How all rows are spread over the slices of one slicing, and the slice of each large error."""

    title: str
    labels: Mapping[int, str]  # of the slices that hold a large error
    rows: Floats
    places: Ints
    in_time: bool = False

    def bunches(self, among: Ints, searched: int) -> list[tuple[float, Ints, str]]:
        """Slices or runs of periods that hold far more of these large errors than of the rows."""
        if len(self.rows) < 2 or len(among) < _FEWEST:
            return []
        found, left = list[tuple[float, Ints, str]](), among
        while len(left) >= _FEWEST and len(found) < 5 and (bunch := self._densest(left, len(among), searched)):
            p, first, last, share = bunch
            inside = (self.places[left] >= first) & (self.places[left] <= last)
            last = int(self.places[left[inside]].max())
            name = self.labels[first] + (f" to {self.labels[last]}" if last > first else "")
            where = f"fall in {name}" if self.in_time else f"have {self.title} = {name}"
            words = f"{inside.sum()} of the {len(among)} largest errors {where}, against {percent(share)} of all rows"
            found.append((p, left[inside], words))
            left = left[~inside]
        return found

    def _densest(self, among: Ints, total: int, searched: int) -> tuple[float, int, int, float] | None:
        hits = np.append(0, np.cumsum(np.bincount(self.places[among], minlength=len(self.rows))))
        rows = np.append(0, np.cumsum(self.rows)) / self.rows.sum()
        longest = min(max(_LONGEST_RUN, len(self.rows) // 10), len(self.rows)) if self.in_time else 1
        first, length = (each.ravel() for each in np.meshgrid(np.unique(self.places[among]), np.arange(1, longest + 1)))
        stop = np.minimum(first + length, len(self.rows))
        count, share = hits[stop] - hits[first], rows[stop] - rows[first]
        dense = np.flatnonzero((count >= max(_FEWEST, total / 10)) & (count >= _LIFT * share * total))
        if not len(dense):
            return None
        p = special.bdtrc(count[dense] - 1, total, share[dense]) * len(self.rows) * longest * searched
        at = dense[np.argmin(p)]
        return (float(p.min()), int(first[at]), int(stop[at] - 1), float(share[at])) if p.min() < _SURPRISE else None


def hints(
    usual: Usual, actual: Floats, predictions: Floats, model: int, among: Ints, slicings: Sequence[Occupancy]
) -> dict[int, tuple[str, str]]:
    """The hint and its evidence for each of the kept rows `among`. `predictions` has one row per model."""
    found = {}
    for row, y, others in zip(among.tolist(), actual[among].tolist(), predictions[:, among].T.tolist(), strict=True):
        if math.isfinite(y - others[model]) and (evidence := usual.data_error(y, others[model], others)):
            found[row] = DATA_ERROR, evidence
    rest = np.array([row for row in among.tolist() if row not in found], np.int64)
    bunches = [bunch for each in slicings for bunch in each.bunches(rest, len(slicings))]
    for _, rows, evidence in sorted(bunches, key=lambda bunch: bunch[0]):
        found = dict.fromkeys(rows.tolist(), (CHANGED_PROCESS, evidence)) | found
    return dict.fromkeys(among.tolist(), (VALID_EXTREME, "no sentinel, slip of unit or bunching found")) | found
