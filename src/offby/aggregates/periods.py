"""A pass's sums by piece of a period, and what tells whether two runs have the same rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from offby.aggregates.keys import GroupKey, Slicing
from offby.aggregates.sums import BlockSums

SKETCH_SIZE = 64
_TO_TELL_APART = 4  # hashes that two sets would share if one held the other
_SAME_ENDS = 5  # mean gaps between rows: a span that falls short of another by no more covers it
_MOST_ROWS = 0.8  # a run over the same times with fewer than this share of the rows is a part, not a correction


@dataclass(frozen=True)
class Extent:
    """Of some rows, with or without an outcome."""

    first: float  # a time in microseconds since 1970, or a step
    last: float
    rows: int
    scored: int
    sketch: tuple[int, ...]  # the smallest hashes of their ids, ascending; empty without ids

    @classmethod
    def of_all(cls, parts: Iterable["Extent"]) -> "Extent":
        parts = list(parts)
        return cls(
            min(part.first for part in parts),
            max(part.last for part in parts),
            sum(part.rows for part in parts),
            sum(part.scored for part in parts),
            tuple(sorted({hashed for part in parts for hashed in part.sketch})[:SKETCH_SIZE]),
        )

    def overlaps(self, other: "Extent") -> bool:
        """Whether the two may share rows: their times do, and their ids are not known to differ."""
        return self.first <= other.last and other.first <= self.last and not self._has_other_ids(other)

    def spans(self, other: "Extent") -> bool:
        slack = _SAME_ENDS * (other.last - other.first) / max(other.rows, 10 * _SAME_ENDS)
        return self.first <= other.first + slack and self.last >= other.last - slack

    def replaces(self, earlier: "Extent") -> bool:
        """Whether it is a later look at the same rows. A stale copy, with fewer of their outcomes, is none."""
        is_stale = self.rows == earlier.rows and self.scored < earlier.scored
        return (
            self.overlaps(earlier) and self.spans(earlier) and self.rows >= _MOST_ROWS * earlier.rows and not is_stale
        )

    def _has_other_ids(self, other: "Extent") -> bool:
        if not (self.sketch and other.sketch) or not set(self.sketch).isdisjoint(other.sketch):
            return False
        known_below = min(side.sketch[-1] if side.rows > SKETCH_SIZE else math.inf for side in (self, other))
        fewer = min(self, other, key=lambda side: side.rows)
        return sum(hashed <= known_below for hashed in fewer.sketch) >= min(_TO_TELL_APART, fewer.rows)


@dataclass(frozen=True)
class Piece:
    period: str
    extent: Extent


@dataclass(frozen=True)
class PieceSums:
    """A cell's run is the number of its piece. One past the last stands for the rows without a time."""

    periods: GroupKey
    pieces: Sequence[Piece]  # in the order of time
    slicings: Mapping[Slicing, BlockSums]
