"""A pass's sums by piece of a period, and what tells whether two runs have the same rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from offby.aggregates.keys import Slicing
from offby.aggregates.plan import HistoryPlan
from offby.aggregates.sums import BlockSums

SKETCH_SIZE = 64
_TO_TELL_APART = 4  # hashes that two sets would share if one held the other
_SAME_ENDS = 5  # mean gaps between rows: a span that falls short of another by no more covers it
_MOST_IDS = 0.75  # of the sketched ones
_SAME_RATE = 0.1  # of outcomes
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

    def replaces(self, earlier: "Extent") -> bool:
        """Whether it is a later look at the same rows. A stale copy, with fewer of their outcomes, is none."""
        is_stale = self.rows == earlier.rows and self.scored < earlier.scored
        return self._holds(earlier) and self.rows >= _MOST_ROWS * earlier.rows and not is_stale

    def has_all_of(self, other: "Extent") -> bool:
        """Whether nothing is lost by taking it in the other's place, as far as can be told."""
        may_be_others = (
            not (self.sketch and other.sketch) and other._spans(self) and other.rows < _MOST_ROWS * self.rows
        )
        has_more_outcomes = other.scored / other.rows > self.scored / self.rows + _SAME_RATE
        return self._holds(other) and not may_be_others and not has_more_outcomes

    def _spans(self, other: "Extent") -> bool:
        slack = _SAME_ENDS * (other.last - other.first) / max(other.rows, 10 * _SAME_ENDS)
        return self.first <= other.first + slack and self.last >= other.last - slack

    def _holds(self, other: "Extent") -> bool:
        wanted = other._comparable_with(self)
        return self._spans(other) and len(wanted & set(self.sketch)) >= _MOST_IDS * len(wanted)

    def _has_other_ids(self, other: "Extent") -> bool:
        fewer, more = sorted((self, other), key=lambda side: side.rows)
        told = len(fewer._comparable_with(more)) >= min(_TO_TELL_APART, fewer.rows)
        return told and set(self.sketch).isdisjoint(other.sketch)

    def _comparable_with(self, other: "Extent") -> set[int]:
        """Those of its hashes that the other's sketch would have, if the other had their rows."""
        if not other.sketch:
            return set()
        return {hashed for hashed in self.sketch if other.rows <= SKETCH_SIZE or hashed <= other.sketch[-1]}


@dataclass(frozen=True)
class Piece:
    period: str
    extent: Extent


@dataclass(frozen=True)
class PieceSums:
    """A cell's run is the number of its piece. One past the last stands for the rows without a time."""

    plan: HistoryPlan
    pieces: Sequence[Piece]  # in the order of time
    slicings: Mapping[Slicing, BlockSums]
