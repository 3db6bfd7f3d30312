"""The ways to give a row a label, and the order of each one's labels. `engine/grouping.py` applies them to rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby import periods
from offby.metrics.expression import Ints
from offby.words import natural_key

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_HOURS = [f"{hour:02d}:00" for hour in range(24)]
WITHIN_A_DAY = ("second", "minute", "hour")
FITTED, HELD_OUT = "fitted", "held out"

Label = str | None  # None for a missing value


@dataclass(frozen=True)
class GroupKey:
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it reads."""
        return (self.column,)

    def ranks(self, labels: pa.Array) -> Ints:
        """The place of each of these distinct labels in their natural order, null last."""
        texts = labels.to_pylist()
        present = [position for position, text in enumerate(texts) if text is not None]
        keys = self._sort_keys([texts[position] for position in present])
        ranks = np.full(len(texts), len(present))
        ranks[np.array(present, np.int64)[sorted(range(len(keys)), key=keys.__getitem__)]] = np.arange(len(present))
        return ranks

    def in_order(self, labels: Iterable[Label]) -> tuple[Label, ...]:
        """The distinct labels in their natural order."""
        distinct = pa.array(list(set(labels)), pa.string())
        return tuple(distinct.take(np.argsort(self.ranks(distinct))).to_pylist())

    def is_next(self, label: str, following: str) -> bool:
        """Whether the labels lie on a scale, and side by side."""
        return False

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        return labels


Slicing = tuple[GroupKey, ...]
ALL_ROWS: Slicing = ()


@dataclass(frozen=True)
class Values(GroupKey):
    """Each value is its own label."""

    order: tuple[str, ...] = ()  # of an ordered category

    def is_next(self, label: str, following: str) -> bool:
        if self.order:
            return (label, following) in pairwise(self.order)
        return bool(re.fullmatch(r"-?[0-9]{1,18}", label)) and following == str(int(label) + 1)

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        if self.order:
            place = {label: position for position, label in enumerate(self.order)}
            return [(place.get(label, len(place)), natural_key(label)) for label in labels]
        if all(re.fullmatch(r"-?([0-9]+\.?[0-9]*(e[-+]?[0-9]{1,3})?|inf)", label) for label in labels):
            return [(Decimal(label), label) for label in labels]
        return list(map(natural_key, labels))


@dataclass(frozen=True)
class Names(Values):
    """Values whose order nobody sees, so that the quickest one serves."""

    def ranks(self, labels: pa.Array) -> Ints:
        return pc.rank(labels, tiebreaker="first").to_numpy().astype(np.int64) - 1


@dataclass(frozen=True)
class Bins(GroupKey):
    """Ranges of a number, closed on the left."""

    edges: tuple[float, ...]

    @cached_property
    def labels(self) -> list[str]:
        ends = ["-inf", *(np.format_float_positional(edge + 0.0, trim="-") for edge in self.edges), "inf"]
        return [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(ends)]

    def is_next(self, label: str, following: str) -> bool:
        return (label, following) in pairwise(self.labels)

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        return list(map(self.labels.index, labels))


@dataclass(frozen=True)
class Periods(GroupKey):
    """Calendar periods in the column's own time zone."""

    by: str

    def is_next(self, label: str, following: str) -> bool:
        if cycle := {"weekday": WEEKDAYS, "hour_of_day": _HOURS}.get(self.by):
            return (label, following) in pairwise(cycle)
        return periods.bounds(self.by, label).stop == periods.bounds(self.by, following).start

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        if self.by == "weekday":
            return list(map(WEEKDAYS.index, labels))
        return list(map(datetime.fromisoformat, labels)) if self.by in WITHIN_A_DAY else labels


@dataclass(frozen=True)
class Pieces(GroupKey):
    """The history's periods, cut again where an earlier run began or ended. A label is `PERIOD|NUMBER`.

    Every piece then lies inside or outside each of those runs, so the runs can be joined without counting a row twice.
    """

    periods: GroupKey
    cuts: tuple[float, ...] = ()  # ascending instants, each the first of the piece after it

    @staticmethod
    def period_of(label: str) -> str:
        return label.rpartition("|")[0]

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        numbers = (int(label.rpartition("|")[2]) for label in labels)
        return list(zip(self.periods._sort_keys(list(map(self.period_of, labels))), numbers, strict=True))


@dataclass(frozen=True)
class Blocks:
    """The groups within which rows may depend on each other: clusters, or periods in the order of time."""

    key: GroupKey
    labels: tuple[Label, ...] | None  # None where there are so many that they are hashed into `count` groups
    count: int
    in_time: bool = False

    @classmethod
    def of(cls, key: GroupKey, labels: Iterable[Label], in_time: bool = False) -> "Blocks":
        ordered = key.in_order(labels)
        return cls(key, ordered, len(ordered) or 1, in_time)

    @property
    def named(self) -> int:
        """How many there are, without the one that rows with a missing value form."""
        return self.count - (None in (self.labels or ()))

    @property
    def days(self) -> int | None:
        """How many days they lie in, where they are parts of a day."""
        if not (isinstance(self.key, Periods) and self.key.by in WITHIN_A_DAY):
            return None
        return len({label and label[: len("2000-01-01")] for label in self.labels or ()})

    @cached_property
    def label_array(self) -> pa.Array:
        return pa.array(self.labels, pa.string())


@dataclass(frozen=True)
class HoldoutSplit(GroupKey):
    """Splits the rows into FITTED and HELD_OUT: by their blocks, or else by a hash of these columns' values."""

    others: tuple[str, ...] = ()
    blocks: Blocks | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.blocks.key.columns if self.blocks else (self.column, *self.others)
