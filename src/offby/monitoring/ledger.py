"""Which pieces of which runs make up each period, so that every row counts once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from offby import periods
from offby.aggregates.periods import Extent
from offby.metrics.expression import Floats
from offby.monitoring.stored import RunSums

_EARLIER_PERIODS = 28


@dataclass(frozen=True)
class Chosen:
    run: RunSums
    number: int  # of the piece in its run
    extent: Extent


@dataclass(frozen=True, eq=False)
class Period:
    label: str
    pieces: tuple[Chosen, ...]
    is_whole: bool  # False where runs overlap in a way that leaves some rows or outcomes out

    @property
    def rows(self) -> int:
        return sum(piece.extent.rows for piece in self.pieces)

    @property
    def scored(self) -> int:
        return sum(piece.extent.scored for piece in self.pieces)


class Ledger:
    """It opens only the runs that have the periods asked for, so a night's work does not grow with the history."""

    def __init__(self, runs: Sequence[RunSums]) -> None:
        """The runs have one kind of period, and the newest comes first."""
        self._runs, self.by = runs, runs[0].period
        self._bounds = np.array([run.bounds for run in runs])
        self.start, self.stop = self._bounds[:, 0].min(), self._bounds[:, 1].max()
        first = periods.bounds(self.by, runs[0].outline["from"])
        self._length = first.stop - first.start or 1
        self.between = cache(self._between)

    def start_of(self, period: Period) -> float:
        return periods.bounds(self.by, period.label).start

    def first(self, count: int) -> list[Period]:
        """Of those that have scored rows."""
        reach = count * self._length
        while True:
            found = [period for period in self.between(self.start, self.start + reach) if period.scored]
            if len(found) >= count or self.start + reach >= self.stop:
                return found[:count]
            reach *= 2

    def last(self, count: int, after: float, until: float) -> list[Period]:
        """Of those that start within these bounds. Periods without scored rows are among them, but are not counted."""
        reach = count * self._length
        while True:
            found = [period for period in self.between(until - reach, until) if self.start_of(period) > after]
            scored = [position for position, period in enumerate(found) if period.scored]
            if len(scored) >= count:
                return found[scored[-count] :]
            if until - reach <= max(after, self.start):
                return found
            reach *= 2

    def around(self, bounds: periods.Bounds) -> list[Period]:
        """A run's own periods, after a few weeks of earlier ones."""
        earlier = self.last(_EARLIER_PERIODS, -np.inf, np.nextafter(bounds.start, -np.inf))
        return [*earlier, *self.between(*bounds)]

    def _between(self, start: float, stop: float) -> list[Period]:
        """The periods that start from `start` to `stop`, in the order of time."""
        found: dict[str, Period] = {}
        seen = _Seen()
        for number in np.flatnonzero((self._bounds[:, 0] <= stop) & (self._bounds[:, 1] >= start)).tolist():
            if seen.hold(run := self._runs[number]):
                continue
            seen.add(run)
            has_same_ids = run.outline["ids"] == self._runs[0].outline["ids"]
            for position, piece in enumerate(run.contents.pieces):
                if start <= periods.bounds(self.by, piece.period).start <= stop:
                    period = found.get(piece.period) or Period(piece.period, (), is_whole=True)
                    extent = piece.extent if has_same_ids else replace(piece.extent, sketch=())
                    found[piece.period] = _with(period, Chosen(run, position, extent))
        return sorted(found.values(), key=lambda period: period.pieces[0].extent.first)


def _with(period: Period, earlier: Chosen) -> Period:
    """A newer look at the same rows stays. Otherwise the side with more rows does, and then that with more outcomes."""
    rivals = [piece for piece in period.pieces if piece.extent.overlaps(earlier.extent)]
    if not rivals:
        return Period(period.label, (*period.pieces, earlier), period.is_whole)
    newer, older = Extent.of_all(piece.extent for piece in rivals), earlier.extent
    if newer.replaces(older):
        return period
    if (newer.rows, newer.scored) >= (older.rows, older.scored):
        return Period(period.label, period.pieces, period.is_whole and newer.has_all_of(older))
    others = (piece for piece in period.pieces if piece not in rivals)
    return Period(period.label, (*others, earlier), period.is_whole and older.has_all_of(newer))


class _Seen:
    """Spares opening a run whose rows a newer one has all of, as when every night evaluates everything so far."""

    def __init__(self) -> None:
        self._runs: list[tuple[Extent, Floats, set[int]]] = []

    def add(self, run: RunSums) -> None:
        extents = [piece.extent for piece in run.contents.pieces]
        table = np.array([(extent.first, extent.last, extent.rows, extent.scored) for extent in extents])
        self._runs.append((run.extent, table, {extent.sketch[0] for extent in extents if extent.sketch}))

    def hold(self, run: RunSums) -> bool:
        older = run.extent
        for newer, pieces, smallest_hashes in self._runs:
            if newer.first <= older.first and newer.last >= older.last:
                rows, scored = pieces[(pieces[:, 0] >= older.first) & (pieces[:, 1] <= older.last), 2:].sum(axis=0)
                has_its_ids = not older.sketch or older.sketch[0] in smallest_hashes
                if has_its_ids and rows == older.rows and scored >= older.scored:
                    return True
        return False
