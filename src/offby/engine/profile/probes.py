"""Small summaries of one column, and a pass that fills several at once."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from offby.aggregates.keys import GroupKey
from offby.engine.distribution import distributions
from offby.engine.grouping import observed_labels
from offby.engine.passes import Passes
from offby.metrics.expression import ONE, Node
from offby.reading.batch import Batch

_CENTRED = Node("(centred)")


@dataclass
class Labels:
    """A key's labels, until there are more than `most`."""

    key: GroupKey
    most: int
    seen: set[str | None] = field(default_factory=set)

    @property
    def complete(self) -> bool:
        return len(self.seen) <= self.most

    def add(self, batch: Batch) -> None:
        if self.complete:
            self.seen.update(observed_labels(self.key, batch)[: self.most + 1].to_pylist())

    def merge(self, other: "Labels") -> None:
        if self.complete:
            self.seen |= other.seen


class ColumnProfile:
    """A column's distribution, measured from `centre`. Near that the logarithmic grid is fine, even for years."""

    def __init__(self, column: str, exact: bool, centre: float = 0.0) -> None:
        self.column, self.centre, self.exact = column, centre, exact
        self.distribution = distributions({_CENTRED: [_CENTRED]}, ONE, exact)
        self.least, self.greatest, self.whole = math.inf, -math.inf, True

    def add(self, batch: Batch) -> None:
        values = batch.numbers(self.column)
        if len(values := values[np.isfinite(values)]):
            self._extend(values.min(), values.max(), bool((values == np.floor(values)).all()))
            centred = values - self.centre
            self.distribution.add(lambda _: centred, [np.zeros(len(values), np.int32)])

    def merge(self, other: "ColumnProfile") -> None:
        self._extend(other.least, other.greatest, other.whole)
        self.distribution.merge(other.distribution, [np.zeros(1, np.int32)])

    def _extend(self, least: float, greatest: float, whole: bool) -> None:
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        self.whole = self.whole and whole

    def quantiles(self, levels: Iterable[float]) -> list[float]:
        histogram = self.distribution.histogram(_CENTRED)
        return [self.centre + histogram.quantile(level) for level in levels]

    def edges(self, bins: int) -> tuple[float, ...]:
        """Edges that share the rows evenly, each rounded as far as its distance from its neighbours allows."""
        if self.least > self.greatest:
            return ()
        marks = np.unique(self.quantiles(np.linspace(0, 1, bins + 1)))
        inner = marks[1:-1] if len(marks) > 2 else marks[1:]
        gaps = np.minimum(np.diff(marks), np.append(np.diff(marks)[1:], np.inf))
        digits = (-math.floor(math.log10(gap / 2)) for gap in gaps)
        rounded = map(round, inner.tolist(), digits)
        return tuple(sorted({float(math.ceil(edge) if self.whole else edge) for edge in rounded}))


class _PerColumn:
    def __init__(self, recipes: Mapping[str, Callable[[], Any]]) -> None:
        self.probes = {column: make() for column, make in recipes.items()}

    def add(self, batch: Batch) -> None:
        for probe in self.probes.values():
            probe.add(batch)

    def merge(self, other: "_PerColumn") -> None:
        for column, probe in self.probes.items():
            probe.merge(other.probes[column])


def _look(passes: Passes, recipes: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    return passes.again("Profiling", list(recipes), partial(_PerColumn, recipes)).probes if recipes else {}


def find_labels(passes: Passes, keys: Iterable[GroupKey], most: int) -> dict[str, Labels]:
    """By column."""
    return _look(passes, {key.column: partial(Labels, key, most) for key in keys})


def profile_columns(passes: Passes, columns: Iterable[str]) -> dict[str, ColumnProfile]:
    return _look(passes, {column: partial(ColumnProfile, column, passes.keeps_every_value) for column in columns})


def refined(passes: Passes, profiles: Mapping[str, ColumnProfile]) -> dict[str, ColumnProfile]:
    """The profiles, with those that are on the grid measured again from their median."""
    again = {}
    for column, profile in profiles.items():
        if not profile.exact and profile.least < profile.greatest:
            [median] = profile.quantiles([0.5])
            again[column] = partial(ColumnProfile, column, False, float(f"{median:.9g}"))  # without noise
    return {**profiles, **_look(passes, again)}
