"""What a pass keeps that is no sum: whole distributions, and the rows with the largest errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from offby.aggregates.keys import GroupKey
from offby.compiled.histograms import TIE
from offby.metrics.expression import Floats, Ints, Node


class Atoms(NamedTuple):
    values: Floats
    weights: Floats
    carried: Floats


@dataclass(frozen=True)
class Histogram:
    """One term's distribution, in ascending order of value. An entry is a row or, above a million rows, a bucket."""

    values: Floats
    weights: Floats
    carried: Floats  # the weighted sum of a second term over the entry's rows
    groups: Ints
    exact: bool

    def quantile(self, level: float) -> float:
        """Of all groups together: NumPy's `averaged_inverted_cdf`, extended to weights."""
        passed = self.passed
        if not len(passed):
            return math.nan
        # Where the weight passed meets the level exactly, the quantile lies between this value and the next.
        low = float(self.lower_quantiles(np.array([level]))[0])
        high = float(self.values[np.searchsorted(passed, min(level + TIE, 1 - TIE) * passed[-1], "right")])
        return low if low == high else high - (high - low) * 0.5

    def lower_quantiles(self, levels: Floats) -> Floats:
        """Values that occur: the first at which the weight passed reaches each level."""
        passed = self.passed
        return self.values[np.minimum(np.searchsorted(passed, (levels - TIE) * passed[-1]), len(passed) - 1)]

    @cached_property
    def passed(self) -> Floats:
        """The weight up to and with each entry."""
        return np.cumsum(self.weights)

    def by_value(self) -> "Atoms":
        """The distinct values, each with its weight in all groups together."""
        starts = np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))[: len(self.values)]
        return Atoms(self.values[starts], *(np.add.reduceat(sums, starts) for sums in (self.weights, self.carried)))

    def gini(self) -> float:
        """1 − 2 × the area under the Lorenz curve of what it carries, which runs straight through equal values."""
        _, weights, carried = self.by_value()
        passed = np.cumsum(carried)
        return float(1 - weights @ (2 * passed - carried) / (weights.sum() * passed[-1]))

    def take(self, entries: Ints | slice) -> "Histogram":
        columns = {name: getattr(self, name)[entries] for name in ("values", "weights", "carried", "groups")}
        return replace(self, **columns)

    @property
    def fitted_half(self) -> "Histogram":
        """Where the groups are those of a `HoldoutSplit`."""
        return self.take(np.flatnonzero(self.groups == 0))


@dataclass(frozen=True)
class KeptRows:
    """Whole rows, in the order of their id and then their content, which settles ties the same way every time."""

    count: int
    ids: Sequence[pa.Array]
    numbers: Mapping[str, Floats]
    context: Mapping[str, pa.Array]  # as text
    labels: Mapping[GroupKey, pa.Array]  # under every key of the pass's slicings

    def evaluate(self, term: Node) -> Floats:
        return np.broadcast_to(term.evaluate(self.numbers.__getitem__), self.count)


def largest(sizes: Floats, top: int) -> Ints:
    """The rows of greatest size, earlier rows first among equals, without those of negative size."""
    rows = np.argsort(-sizes, kind="stable")[:top]
    return rows[sizes[rows] >= 0]
