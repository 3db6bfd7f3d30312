"""Each series' scale: the error of a seasonal naive forecast on its history before the scored rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.reading.backtests.steps import Elapsed, Gaps, Moments, Step, calendars, date_like, read_moments
from offby.reading.batch import Batch, Derived
from offby.reading.hashing import hash_rows
from offby.reading.problems import Problems, no_key, not_a_number, not_a_time, repeated_id
from offby.reading.shuffle import Partition, Shuffle
from offby.reading.source import Source
from offby.reading.staging import Scratch
from offby.reading.values import OFFSET_TIME, Vocabulary, encode, to_text

_ROW_BYTES = 28
_MOST_DISTINCT_TIMES = 2_000_000  # to look for opening hours in
_FEWEST_PAIRS = 0.25  # of those that a history without gaps would have; with fewer, its times have no steady step
_OWN_SCALE = "Fill the gaps, with zeros where nothing was sold, or give each row its scale in `columns.scale`."


@dataclass(frozen=True)
class Scales:
    mean_absolute: Derived
    root_mean_square: Derived


@dataclass(frozen=True)
class _Lookup:
    series: str
    names: pa.Array
    values: Floats

    def __call__(self, batch: Batch) -> pa.Array:
        codes, labels = encode(batch.column(self.series))
        return pa.array(self.values).take(pc.index_in(to_text(labels), self.names)).take(codes)


@dataclass(frozen=True)
class _History:
    """The rows of some whole series, in order of series and time."""

    series: Ints
    moments: Moments
    actual: Floats

    @classmethod
    def of(cls, partition: Partition) -> "_History":
        series, wall, instant, actual = (column.to_numpy() for column in partition.read(0).columns)
        order = np.lexsort((instant, series))
        return cls(series[order], Moments(wall, instant)[order], actual[order])


class ScaleFinder:
    def __init__(self, scored: Source, training: Source, series: str, time: str, actual: str) -> None:
        self._scored, self._training = scored, training
        self._series, self._time, self._actual = series, time, actual
        self._numeric, self._names = time in training.numeric, Vocabulary()
        self._distinct_times: Ints | None = np.zeros(0, np.int64)
        if self._numeric != (time in scored.numeric) and training.rows:
            raise self._refusal(f'"{time}" holds times in one of it and {scored.label}, and step numbers in the other.')
        kinds = [source.layout.types[time] for source in (scored, training)]
        self._zoned = all(kind == OFFSET_TIME or getattr(kind, "tz", None) for kind in kinds)

    def scales(self, season: int, scratch: Scratch) -> Scales:
        """From the changes between values that lie `season` steps apart. A pair with a gap at one end is left out."""
        problems = Problems()
        shuffle = Shuffle(scratch, lambda rows: hash_rows([rows["series"]]), _ROW_BYTES * self._training.rows, 1)
        shuffle.add(0, [self._earlier_rows(self._first_scored(), problems)])
        partitions = list(shuffle.partitions())
        step = self._step(partitions, problems)
        rows, pairs, absolute, squared = np.zeros((4, len(self._names)))
        for history in map(_History.of, partitions):
            known = np.isfinite(history.actual)
            series, change = _changes(history, step, season)
            rows += np.bincount(history.series[known], minlength=len(rows))
            pairs += np.bincount(series, minlength=len(rows))
            absolute += np.bincount(series, np.abs(change), len(rows))
            squared += np.bincount(series, change**2, len(rows))
        self._refuse_gaps(rows, pairs, season, step)
        with np.errstate(invalid="ignore"):
            return Scales(self._by_series(absolute / pairs), self._by_series(np.sqrt(squared / pairs)))

    def _by_series(self, values: Floats) -> Derived:
        return Derived((self._series,), _Lookup(self._series, self._names.labels, values))

    def _compared(self, moments: Moments) -> Ints:
        return moments.instant if self._zoned else moments.wall

    def _first_scored(self) -> Ints:
        """Per series, the earliest time that is predicted."""
        first, never = np.zeros(0, np.int64), np.iinfo(np.int64).max
        for batch in self._scored.batches([self._series, self._time]):
            codes, labels = encode(batch.column(self._series))
            series, time = self._names.numbers(to_text(labels))[codes], read_moments(batch, self._time, self._numeric)
            first = np.pad(first, (0, len(self._names) - len(first)), constant_values=never)
            np.minimum.at(first, series[time.known], self._compared(time.moments)[time.known])
        return first

    def _earlier_rows(self, first_scored: Ints, problems: Problems) -> Iterator[pa.RecordBatch]:
        """Those of the series that are scored."""
        for batch in self._training.batches([self._series, self._time, self._actual]):
            codes, labels = encode(batch.column(self._series))
            series = pc.index_in(to_text(labels), self._names.labels).fill_null(-1).to_numpy()[codes]
            time = read_moments(batch, self._time, self._numeric)
            unreadable = None if self._numeric else batch.times(self._time).unreadable
            problems.note(not_a_time(self._time), batch, unreadable)
            problems.note(no_key(self._time), batch, ~time.known if unreadable is None else ~time.known & ~unreadable)
            problems.note(not_a_number(self._actual), batch, batch.read_numbers(self._actual).unreadable)
            rows = np.flatnonzero((series >= 0) & time.known)
            rows = rows[self._compared(time.moments)[rows] < first_scored[series[rows]]]
            moments = time.moments[rows]
            if self._distinct_times is not None:
                distinct = np.union1d(self._distinct_times, moments.wall)
                self._distinct_times = distinct if len(distinct) <= _MOST_DISTINCT_TIMES else None
            columns = {"series": series[rows], "wall": moments.wall, "instant": moments.instant}
            yield pa.record_batch(columns | {"actual": batch.numbers(self._actual)[rows]})

    def _step(self, partitions: list[Partition], problems: Problems) -> Step:
        gaps = Gaps([Elapsed()] if self._numeric else calendars(self._distinct_times))
        for history in map(_History.of, partitions):
            same_series, moments = np.diff(history.series) == 0, history.moments
            if repeats := int((same_series & (np.diff(moments.instant) == 0)).sum()):
                problems.count(repeated_id([self._series, self._time]), self._training.label, repeats)
            gaps.add(moments[:-1][same_series], moments[1:][same_series])
        problems.refuse(self._training.rows)
        steps = [*gaps.steps(), *filter(None, [gaps.rough_step()])]
        if (step := max(steps, key=lambda step: step.regularity, default=None)) is None:
            raise self._refusal(
                f"no series of {self._scored.label} has two rows here before its first scored time. "
                "Scales come from the history alone, and the series must have the same names in both."
            )
        return step

    def _refuse_gaps(self, rows: Floats, pairs: Floats, season: int, step: Step) -> None:
        if (
            self._numeric
            and step.regularity < 1
            and self._distinct_times is not None
            and (example := date_like(self._distinct_times))
        ):
            raise self._refusal(
                f'"{self._time}" has gaps as step numbers, but looks like dates, such as {example}. Set `time_format` '
                '(--time-format), such as "%Y%m" or "%Y%m%d", or save it as dates.'
            )
        possible = np.maximum(rows - season, 0)
        if len(unpaired := np.flatnonzero((possible > 0) & (pairs == 0))):
            name = min(map(str, self._names.labels.take(unpaired).to_pylist()))
            raise self._refusal(f'its gaps leave the series "{name}" no two values one season apart. {_OWN_SCALE}')
        if pairs.sum() < _FEWEST_PAIRS * possible.sum():
            raise self._refusal(f'"{self._time}" has so many gaps that few values lie one season apart. {_OWN_SCALE}')

    def _refusal(self, why: str) -> InputRefused:
        return InputRefused(f"Refused {self._training.label}: {why}")


class _Changes(NamedTuple):
    series: Ints
    change: Floats


def _changes(history: _History, step: Step, season: int) -> _Changes:
    """The series of each pair of known values that lie a season apart, and the change between them."""
    within = np.round(np.diff(step.calendar.positions(history.moments)) / step.size)
    # One ascending count of steps, in which no season reaches across a long gap or from one series to the next.
    advance = np.where(np.diff(history.series) == 0, np.minimum(within, season + 1), season + 1)
    steps = np.append(0, np.cumsum(advance))
    earlier = np.searchsorted(steps, steps - season)
    change = history.actual - history.actual[earlier]
    paired = (steps[earlier] == steps - season) & np.isfinite(change)
    return _Changes(history.series[paired], change[paired])
