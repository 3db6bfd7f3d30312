"""The ways to give a row a label: by value, by numeric bin, by calendar period."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.expression import Ints
from offby.reading.batch import Batch
from offby.reading.hashing import hash_rows
from offby.reading.values import encode, to_text, truths, used
from offby.words import natural_key

_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_FORMATS = {
    "second": "%Y-%m-%d %H:%M:%S",
    "minute": "%Y-%m-%d %H:%M",
    "hour": "%Y-%m-%d %H:00",
    "day": "%Y-%m-%d",
    "week": "%G-W%V",
    "month": "%Y-%m",
    "year": "%Y",
    "hour_of_day": "%H:00",
}


@dataclass(frozen=True)
class GroupKey:
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        """A code per row, and the label of each code. A missing value has the label null."""
        return batch.once(self, lambda: self._encode(batch))

    def observed(self, batch: Batch) -> pa.Array:
        return used(*self.encode(batch)).unique()

    def ranks(self, labels: pa.Array) -> Ints:
        """The place of each distinct label in its natural order, null last."""
        texts = labels.to_pylist()
        present = [at for at, text in enumerate(texts) if text is not None]
        keys = self._sort_keys([texts[at] for at in present])
        ranks = np.full(len(texts), len(present))
        ranks[np.array(present, np.int64)[sorted(range(len(keys)), key=keys.__getitem__)]] = np.arange(len(present))
        return ranks

    def _encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        raise NotImplementedError

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        return labels


@dataclass(frozen=True)
class Values(GroupKey):
    order: tuple[str, ...] = ()

    def _encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        codes, values = encode(batch.column(self.column))
        return codes, to_text(values)

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        if self.order:
            place = {label: at for at, label in enumerate(self.order)}
            return [(place.get(label, len(place)), natural_key(label)) for label in labels]
        if all(re.fullmatch(r"-?([0-9]+\.?[0-9]*(e[-+]?[0-9]{1,3})?|inf)", label) for label in labels):
            return [(Decimal(label), label) for label in labels]
        return list(map(natural_key, labels))


@dataclass(frozen=True)
class Bins(GroupKey):
    edges: tuple[float, ...]

    @cached_property
    def labels(self) -> list[str]:
        ends = ["-inf", *(np.format_float_positional(edge + 0.0, trim="-") for edge in self.edges), "inf"]
        return [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(ends)]

    def _encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        values, edges = batch.numbers(self.column), np.array(self.edges)
        if pa.types.is_float32(batch.column(self.column).type):  # a float32 0.7 lies below the float64 edge 0.7
            edges = edges.astype(np.float32).astype(np.float64)
        codes = np.searchsorted(np.append(edges, np.nan), values, side="right")
        return codes.astype(np.int32), pa.array([*self.labels, None])

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        return list(map(self.labels.index, labels))


@dataclass(frozen=True)
class Periods(GroupKey):
    """Calendar periods in the column's own time zone."""

    by: str

    def observed(self, batch: Batch) -> pa.Array:
        codes, moments = self._ticks(batch)
        return self.of(used(codes, moments))[1].unique()

    def _encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        codes, moments = self._ticks(batch)
        periods, labels = self.of(moments)
        return periods.take(codes), labels

    def _ticks(self, batch: Batch) -> tuple[Ints, pa.Array]:
        """Every zone is a whole number of quarter hours from UTC, so only distinct quarters need converting."""
        times = batch.times(self.column).local
        whole_days = times.type.tz in (None, "UTC") and not self.by.startswith("hour")
        seconds = {"second": 1, "minute": 60}.get(self.by, 86_400 if whole_days else 900)
        return batch.once((self.column, seconds), lambda: _ticks(times, seconds))

    def of(self, moments: pa.Array) -> tuple[Ints, pa.Array]:
        """A code per moment, and the label of each code."""
        local = pc.local_timestamp(moments)
        if self.by in ("second", "minute", "hour"):
            instants = np.asarray(moments.cast(local.type))
            starts = instants - (np.asarray(local) - np.asarray(pc.floor_temporal(local, unit=self.by)))
            starts = pa.array(starts, from_pandas=True).cast(moments.type)
        else:
            starts = pc.floor_temporal(local, unit="hour" if self.by == "hour_of_day" else "day")
        periods, distinct = encode(starts)
        return periods, self._labels(distinct)

    def _labels(self, starts: pa.Array) -> pa.Array:
        if self.by == "weekday":
            return pa.array(_WEEKDAYS).take(pc.day_of_week(starts))
        if self.by == "quarter":
            return pc.binary_join_element_wise(pc.strftime(starts, "%Y"), pc.quarter(starts).cast(pa.string()), "-Q")
        # The offset keeps the two hours apart that share a name when the clocks go back.
        offset = "%Ez" if starts.type.tz not in (None, "UTC") else ""
        return pc.strftime(starts, _FORMATS[self.by] + offset).cast(pa.string())

    def _sort_keys(self, labels: list[str]) -> Sequence[Any]:
        if self.by == "weekday":
            return list(map(_WEEKDAYS.index, labels))
        return list(map(datetime.fromisoformat, labels)) if self.by in ("second", "minute", "hour") else labels


def _ticks(times: pa.Array, seconds: int) -> tuple[Ints, pa.Array]:
    """A code per row for its tick of that many seconds, and the start of each tick."""
    counts = times.cast(pa.int64())
    ticks = (counts.fill_null(0) if counts.null_count else counts).to_numpy() // (seconds * 1_000_000)
    low = ticks.min()
    span = ticks.max() - low + 1
    if span <= len(ticks) and not times.null_count:
        codes, distinct = (
            np.subtract(ticks, low, dtype=np.int32, casting="unsafe"),
            pa.array(np.arange(low, low + span)),
        )
    else:
        codes, distinct = encode(pa.array(ticks, mask=truths(times.is_null())))
    return codes, pc.multiply(distinct, seconds).cast(pa.timestamp("s", times.type.tz))


@dataclass(frozen=True)
class Blocks:
    """Rows that may depend on each other, numbered: clusters, or periods in the order of time."""

    key: GroupKey
    labels: tuple[str | None, ...] | None  # None where there are so many that they are hashed into `count` groups
    count: int
    in_time: bool = False
    days: int | None = None  # that the periods cover, where they are dates

    @property
    def named(self) -> int:
        """How many there are, without the one that rows with a missing value form."""
        return self.count - (None in (self.labels or ()))

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.labels, pa.string())

    def of(self, batch: Batch) -> Ints:
        return batch.once(("blocks", self.key), lambda: self._of(batch))

    def _of(self, batch: Batch) -> Ints:
        if self.labels is None and isinstance(self.key, Values):
            return _groups([batch.keys(self.key.column)], self.count)
        codes, labels = self.key.encode(batch)
        if self.labels is None:
            return _groups([labels], self.count)[codes]
        return np.asarray(pc.index_in(labels, self._known).fill_null(0)).take(codes)


def _groups(columns: list[Any], count: int) -> Ints:
    return hash_rows(columns).view(np.int32)[::2] & (count - 1)


@dataclass(frozen=True)
class HoldoutSplit(GroupKey):
    """Splits the rows into those to fit on and those to measure on: by their blocks, or else by their content."""

    others: tuple[str, ...] = ()
    blocks: Blocks | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.blocks.key.columns if self.blocks else (self.column, *self.others)

    def _encode(self, batch: Batch) -> tuple[Ints, pa.Array]:
        if self.blocks is None:
            half = _groups([batch.numbers(name) for name in self.columns], 2)
        elif self.blocks.in_time:
            dated, blocks = self.blocks.named, self.blocks.of(batch)
            half = ((blocks >= dated // 2) & (blocks < dated)).astype(np.int32)  # rows without a time are not later
        else:
            half = self.blocks.of(batch) & 1
        return half, pa.array(["fitted", "held out"])
