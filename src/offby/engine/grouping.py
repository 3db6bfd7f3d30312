"""Each row's label under a group key, and its block."""

from functools import singledispatch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.aggregates.keys import (
    FITTED,
    HELD_OUT,
    WEEKDAYS,
    WITHIN_A_DAY,
    Bins,
    Blocks,
    GroupKey,
    HoldoutSplit,
    Periods,
    Pieces,
    Values,
)
from offby.compiled.hashes import hashed_halves
from offby.compiled.scans import bin_numbers
from offby.metrics.expression import Floats, Ints
from offby.reading.batch import Batch
from offby.reading.hashing import hash_rows
from offby.reading.values import Encoded, encode, to_text, truths, used

_DAY_SECONDS = 86_400
_QUARTER_HOUR_SECONDS = 900  # every zone is a whole number of these from UTC
_HALVES = pa.array([FITTED, HELD_OUT])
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


def labels_of(key: GroupKey, batch: Batch) -> Encoded:
    """A code per row, and the label of each code. A missing value has the label null."""
    return batch.once(key, lambda: _encode(key, batch))


def observed_labels(key: GroupKey, batch: Batch) -> pa.Array:
    """The distinct labels that some row has."""
    if isinstance(key, Periods):  # without a code for every row
        return period_labels(key, used(*_ticks(key, batch))).values.unique()
    if isinstance(key, Pieces) and not key.cuts:
        return pc.binary_join_element_wise(observed_labels(key.periods, batch), "0", "|")
    return used(*labels_of(key, batch)).unique()


def block_numbers(blocks: Blocks, batch: Batch) -> Ints:
    """Each row's position among the blocks."""

    def compute() -> Ints:
        if blocks.labels is None and isinstance(blocks.key, Values):
            return _hashed_into(blocks.count, [batch.keys(blocks.key.column)])
        codes, labels = labels_of(blocks.key, batch)
        if blocks.labels is None:
            return _hashed_into(blocks.count, [labels])[codes]
        return np.asarray(pc.index_in(labels, blocks.label_array).fill_null(0)).take(codes)

    return batch.once(("blocks", blocks.key), compute)


def instants(periods: GroupKey, batch: Batch) -> Floats:
    """Each row's time in microseconds since 1970, or its step. NaN where it has none."""

    def compute() -> Floats:
        if not isinstance(periods, Periods):
            return batch.numbers(periods.column)
        microseconds = batch.times(periods.column).local.cast(pa.int64())
        return microseconds.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    return batch.once(("instants", periods.column), compute)


def period_labels(key: Periods, moments: pa.Array) -> Encoded:
    """A code per moment, and the label of each code."""
    local = pc.local_timestamp(moments)
    if key.by in WITHIN_A_DAY:
        instants = np.asarray(moments.cast(local.type))
        starts = instants - (np.asarray(local) - np.asarray(pc.floor_temporal(local, unit=key.by)))
        starts = pa.array(starts, from_pandas=True).cast(moments.type)
    else:
        starts = pc.floor_temporal(local, unit="hour" if key.by == "hour_of_day" else "day")
    codes, distinct = encode(starts)
    return Encoded(codes, _period_names(key.by, distinct))


@singledispatch
def _encode(key: GroupKey, batch: Batch) -> Encoded:
    raise NotImplementedError


@_encode.register
def _by_value(key: Values, batch: Batch) -> Encoded:
    codes, values = encode(batch.column(key.column))
    return Encoded(codes, to_text(values))


@_encode.register
def _by_bin(key: Bins, batch: Batch) -> Encoded:
    values, edges = batch.numbers(key.column), np.array(key.edges)
    if pa.types.is_float32(batch.column(key.column).type):  # a float32 0.7 lies below the float64 edge 0.7
        edges = edges.astype(np.float32).astype(np.float64)
    return Encoded(bin_numbers(values, edges), pa.array([*key.labels, None]))


@_encode.register
def _by_period(key: Periods, batch: Batch) -> Encoded:
    ticks = _ticks(key, batch)
    periods = period_labels(key, ticks.values)
    return Encoded(periods.codes.take(ticks.codes), periods.values)


@_encode.register
def _by_piece(key: Pieces, batch: Batch) -> Encoded:
    codes, periods = labels_of(key.periods, batch)
    numbers = np.zeros(len(periods), np.int64)
    if key.cuts:
        times = instants(key.periods, batch)
        first, last = np.searchsorted(key.cuts, [np.fmin.reduce(times), np.fmax.reduce(times)], "right")
        numbers += first
        if first < last:
            inside = np.searchsorted(key.cuts[first:last], times, "right")
            codes, pairs = encode(pa.array(codes * (last - first + 1) + inside))
            period_codes, numbers = np.divmod(pairs.to_numpy(), last - first + 1)
            periods, numbers = periods.take(period_codes), numbers + first
    return Encoded(codes, pc.binary_join_element_wise(periods, pa.array(numbers).cast(pa.string()), "|"))


@_encode.register
def _by_half(key: HoldoutSplit, batch: Batch) -> Encoded:
    if key.blocks is None:
        half = hashed_halves([batch.numbers(name) for name in key.columns])
    elif key.blocks.in_time:
        dated, blocks = key.blocks.named, block_numbers(key.blocks, batch)
        half = ((blocks >= dated // 2) & (blocks < dated)).astype(np.int32)  # rows without a time are not later
    else:
        half = block_numbers(key.blocks, batch) & 1
    return Encoded(half, _HALVES)


def _period_names(by: str, starts: pa.Array) -> pa.Array:
    if by == "weekday":
        return pa.array(WEEKDAYS).take(pc.day_of_week(starts))
    if by == "quarter":
        return pc.binary_join_element_wise(pc.strftime(starts, "%Y"), pc.quarter(starts).cast(pa.string()), "-Q")
    # The offset keeps the two hours apart that share a name when the clocks go back.
    offset = "%Ez" if starts.type.tz not in (None, "UTC") else ""
    return pc.strftime(starts, _FORMATS[by] + offset).cast(pa.string())


def _ticks(key: Periods, batch: Batch) -> Encoded:
    """The times cut to the longest span that lies within one period, so that few need converting to the calendar."""
    times = batch.times(key.column).local
    whole_days = times.type.tz in (None, "UTC") and not key.by.startswith("hour")
    seconds = {"second": 1, "minute": 60}.get(key.by, _DAY_SECONDS if whole_days else _QUARTER_HOUR_SECONDS)
    return batch.once((key.column, seconds), lambda: _floored(times, seconds))


def _floored(times: pa.Array, seconds: int) -> Encoded:
    counts = times.cast(pa.int64())
    ticks = (counts.fill_null(0) if counts.null_count else counts).to_numpy() // (seconds * 1_000_000)
    first = ticks.min()
    span = ticks.max() - first + 1
    if span <= len(ticks) and not times.null_count:
        codes = np.subtract(ticks, first, dtype=np.int32, casting="unsafe")
        distinct = pa.array(np.arange(first, first + span))
    else:
        codes, distinct = encode(pa.array(ticks, mask=truths(times.is_null())))
    return Encoded(codes, pc.multiply(distinct, seconds).cast(pa.timestamp("s", times.type.tz)))


def _hashed_into(count: int, columns: list[pa.Array]) -> Ints:
    """`count` is a power of two."""
    return hash_rows(columns).view(np.int32)[::2] & (count - 1)
