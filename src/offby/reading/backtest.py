"""The columns that a backtest implies: each series' scale from its training data, and the horizon."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.expression import Floats
from offby.reading.batch import Batch, Derived
from offby.reading.problems import Problems, no_key, not_a_number, not_a_time, repeated_id
from offby.reading.sorting import sorted_batches
from offby.reading.source import Source
from offby.reading.values import Vocabulary, encode, to_text, truths

_DAY = 86_400e6
_MONTH = 30.436875 * _DAY


def _position(batch: Batch, column: str, numeric: bool) -> Floats:
    """Steps or microseconds on the wall clock, on which a day has 24 hours even when the clocks change."""
    if numeric:
        return batch.numbers(column)
    return batch.times(column).wall_clock.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(False)


@dataclass(frozen=True)
class _Horizon:
    numeric: bool
    unit: float = 1.0
    step: int = 1

    def lead(self, batch: Batch) -> Floats:
        return _position(batch, "ds", self.numeric) - _position(batch, "cutoff", self.numeric)

    def __call__(self, batch: Batch) -> pa.Array:
        return pa.array(np.round(self.lead(batch) / self.unit) / self.step, from_pandas=True)


def horizon(source: Source) -> Derived:
    """Steps from `cutoff` to `ds`. A step is the longest time that divides every lead, in months where they fit."""
    plain = _Horizon("ds" in source.numeric)
    if plain.numeric:
        return Derived(("ds", "cutoff"), plain)
    leads = np.unique(np.concatenate([[], *(np.unique(plain.lead(b)) for b in source.batches(["ds", "cutoff"]))]))
    leads = leads[np.isfinite(leads) & (leads != 0)]
    monthly = (np.abs(leads) >= 28 * _DAY).all() and (
        np.abs(leads - np.round(leads / _MONTH) * _MONTH) < 4 * _DAY
    ).all()
    unit = _MONTH if monthly else 1.0
    return Derived(("ds", "cutoff"), _Horizon(False, unit, math.gcd(*(round(each / unit) for each in leads)) or 1))


@dataclass(frozen=True)
class _Lookup:
    series: str
    names: pa.Array
    values: Floats

    def __call__(self, batch: Batch) -> pa.Array:
        codes, labels = encode(batch.column(self.series))
        return pa.array(self.values).take(pc.index_in(to_text(labels), self.names)).take(codes)


def scales(
    training: Source, series: str, time: str, actual: str, season: int, scratch: Path, threads: int
) -> tuple[Derived, Derived]:
    """Per series, the mean absolute and the root mean square change between rows that lie `season` apart."""
    names, problems = Vocabulary(), Problems()
    schema = pa.schema([("series", pa.int32()), ("time", pa.float64()), ("actual", pa.float64())])

    def rows() -> Iterator[pa.RecordBatch]:
        for batch in training.batches([series, time, actual]):
            codes, labels = encode(batch.column(series))
            if time in training.numeric:
                position = batch.numbers(time)
            else:
                problems.note(not_a_time(time), batch, batch.times(time).unreadable)
                position = batch.times(time).instants.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(False)
            problems.note(no_key(time), batch, truths(batch.column(time).is_null(nan_is_null=True)))
            problems.note(not_a_number(actual), batch, batch.read_numbers(actual)[1])
            yield pa.record_batch([names.numbers(to_text(labels))[codes], position, batch.numbers(actual)], schema)

    sums, held, repeats = np.zeros((3, 0)), np.zeros((3, 0)), 0
    for batch in sorted_batches(schema, rows(), [0, 1], scratch, threads):
        fresh = held.shape[1]
        which, position, value = held = np.hstack([held, [column.to_numpy() for column in batch.columns]])
        repeats += int(((np.diff(which) == 0) & (np.diff(position) == 0))[max(fresh - 1, 0) :].sum())
        change = value[season:] - value[:-season]
        valid = (which[season:] == which[:-season]) & np.isfinite(change)
        slots, change = which[season:][valid].astype(np.int64), change[valid]
        sums = np.pad(sums, [(0, 0), (0, len(names) - sums.shape[1])])
        sums += [np.bincount(slots, weights, len(names)) for weights in (None, np.abs(change), change**2)]
        held = held[:, -season:]
    if repeats:
        problems.count(repeated_id([series, time]), training.label, repeats)
    problems.refuse(training.rows)
    with np.errstate(invalid="ignore"):
        mean, rms = sums[1] / sums[0], np.sqrt(sums[2] / sums[0])
    return Derived((series,), _Lookup(series, names.labels, mean)), Derived(
        (series,), _Lookup(series, names.labels, rms)
    )
