"""The values of each scored series before its first scored time, staged on disk by whole series."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.compiled.index import Index
from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.parallel import ordered_map
from offby.reading.backtests.steps import Elapsed, Gaps, Moments, Step, calendars, read_moments
from offby.reading.batch import Batch
from offby.reading.hashing import hash_rows
from offby.reading.problems import Problems, no_key, not_a_number, not_a_time, repeated_id
from offby.reading.shuffle import Partition, Shuffle
from offby.reading.source import Source, Task
from offby.reading.staging import Scratch, StagedFile
from offby.reading.values import OFFSET_TIME, Vocabulary, encode, to_text

T = TypeVar("T")

_COLUMNS = ["series", "wall", "instant", "actual"]
_ROW_BYTES = 28
_MOST_DISTINCT_TIMES = 2_000_000  # to look for opening hours in, and to sum by


@dataclass(frozen=True)
class History:
    """The rows of some whole series, in order of series and time."""

    series: Ints
    moments: Moments
    actual: Floats


def series_starts(series: Ints) -> Ints:
    """The first row of each, among rows in order of series."""
    return np.flatnonzero(np.diff(series, prepend=-1))


@dataclass(frozen=True)
class Roles:
    series: str
    time: str
    actual: str


class Training:
    def __init__(self, scored: Source, training: Source, roles: Roles, scratch: Scratch, threads: int) -> None:
        self._scored, self._training, self.roles, self.threads = scored, training, roles, threads
        self.numeric, self._names = roles.time in training.numeric, Vocabulary()
        if self.numeric != (roles.time in scored.numeric) and training.rows:
            raise self.refusal(
                f'"{roles.time}" holds times in one of it and {scored.label}, and step numbers in the other.'
            )
        kinds = [source.layout.types[roles.time] for source in (scored, training)]
        self._zoned = all(kind == OFFSET_TIME or getattr(kind, "tz", None) for kind in kinds)
        self.first_scored = self._first_scored()  # per series
        self.times: Moments | None = None  # the distinct ones, ascending; None if they are too many
        problems = Problems()
        self._files = list(ordered_map(partial(_in_order, scratch), self._shuffled(scratch, problems), threads))
        self.step = self._step(problems)

    @property
    def names(self) -> pa.Array:
        """Of the series, by their numbers."""
        return self._names.labels

    def map(self, function: Callable[[History], T]) -> Iterator[T]:
        """Over all the rows, some series at a time."""
        return ordered_map(lambda file: function(_history(file)), self._files, self.threads)

    def compared(self, moments: Moments) -> Ints:
        """On the clock that the scored and the training rows share."""
        return moments.instant if self._zoned else moments.wall

    def refusal(self, why: str) -> InputRefused:
        return InputRefused(f"Refused {self._training.label}: {why}")

    def _first_scored(self) -> Moments:
        never = np.iinfo(np.int64).max
        clocks = [np.zeros(0, np.int64)] * 2
        for batch in self._scored.batches([self.roles.series, self.roles.time]):
            codes, labels = encode(batch.column(self.roles.series))
            series, time = (
                self._names.numbers(to_text(labels))[codes],
                read_moments(batch, self.roles.time, self.numeric),
            )
            clocks = [np.pad(first, (0, len(self._names) - len(first)), constant_values=never) for first in clocks]
            for first, clock in zip(clocks, (time.moments.wall, time.moments.instant), strict=True):
                np.minimum.at(first, series[time.known], clock[time.known])
        return Moments(*clocks)

    def _shuffled(self, scratch: Scratch, problems: Problems) -> Iterator[Partition]:
        found: list[Problems] = []
        seen: list[list[Moments]] = []

        def rows(task: Task) -> Iterator[pa.RecordBatch]:
            found.append(own := Problems())
            seen.append(times := list[Moments]())
            for batch in task.batches([self.roles.series, self.roles.time, self.roles.actual]):
                yield (earlier := self._earlier_rows(batch, own))
                if not times or len(times[0].wall) <= _MOST_DISTINCT_TIMES:
                    times[:] = [_distinct([*times, Moments(earlier["wall"].to_numpy(), earlier["instant"].to_numpy())])]

        size = _ROW_BYTES * self._training.rows
        shuffle = Shuffle(scratch, lambda rows: hash_rows([rows["series"]]), size, self.threads)
        shuffle.add(0, map(rows, self._training.tasks()))
        for of_task in found:
            problems.merge(of_task)
        times = _distinct([moments for of_task in seen for moments in of_task])
        self.times = times if len(times.wall) <= _MOST_DISTINCT_TIMES else None
        return shuffle.partitions()

    def _earlier_rows(self, batch: Batch, problems: Problems) -> pa.RecordBatch:
        """Those of the series that are scored."""
        codes, labels = encode(batch.column(self.roles.series))
        series = pc.index_in(to_text(labels), self.names).fill_null(-1).to_numpy()[codes]
        time = read_moments(batch, self.roles.time, self.numeric)
        unreadable = None if self.numeric else batch.times(self.roles.time).unreadable
        problems.note(not_a_time(self.roles.time), batch, unreadable)
        problems.note(no_key(self.roles.time), batch, ~time.known if unreadable is None else ~time.known & ~unreadable)
        problems.note(not_a_number(self.roles.actual), batch, batch.read_numbers(self.roles.actual).unreadable)
        ends = np.append(self.compared(self.first_scored), np.iinfo(np.int64).min)  # the last is for other series
        wanted = time.known & (self.compared(time.moments) < ends[series])
        columns = {"series": series, "wall": time.moments.wall, "instant": time.moments.instant}
        rows = pa.record_batch(columns | {"actual": batch.numbers(self.roles.actual)})
        return rows if wanted.all() else rows.filter(wanted)

    def _step(self, problems: Problems) -> Step:
        gaps = Gaps([Elapsed()] if self.numeric else calendars(np.unique(self.times.wall) if self.times else None))
        for found in self.map(_neighbours):
            if found.repeats:
                problems.count(repeated_id([self.roles.series, self.roles.time]), self._training.label, found.repeats)
            gaps.add(found.earlier, found.later, found.rows)
        problems.refuse(self._training.rows)
        steps = [*gaps.steps(), *filter(None, [gaps.rough_step()])]
        if (step := max(steps, key=lambda step: step.regularity, default=None)) is None:
            raise self.refusal(
                f"no series of {self._scored.label} has two rows here before its first scored time. "
                "Scales come from the history alone, and the series must have the same names in both."
            )
        return step


def _in_order(scratch: Scratch, partition: Partition) -> StagedFile:
    """Most histories are saved in order of time, and then only the series need sorting."""
    rows = partition.read(0)
    partition.remove()
    series, instants = rows["series"].to_numpy(), rows["instant"].to_numpy()
    order = np.argsort(series, kind="stable")
    if ((np.diff(instants[order]) < 0) & (np.diff(series[order]) == 0)).any():
        order = np.lexsort((instants, series))
    return scratch.stage(pc.take(rows, order, boundscheck=False), "", None)


def _history(file: StagedFile) -> History:
    [rows] = file.read(_COLUMNS, (), file.rows)
    series, wall, instant, actual = (column.to_numpy() for column in rows.columns)
    return History(series, Moments(wall, instant), actual)


@dataclass(frozen=True)
class _Neighbours:
    """The distinct pairs of times that follow each other in a series."""

    earlier: Moments
    later: Moments
    rows: Ints  # how often each does
    repeats: int  # rows with the time of the one before


def _neighbours(history: History) -> _Neighbours:
    same_series, instants = np.diff(history.series) == 0, history.moments.instant
    pairs = Index().slots(hash_rows([instants[:-1], instants[1:]]).view(np.int64))
    rows = np.bincount(pairs, same_series).astype(np.int64)
    examples = _an_example_of_each(pairs)[rows > 0]
    earlier, later, rows = history.moments[examples], history.moments[examples + 1], rows[rows > 0]
    return _Neighbours(earlier, later, rows, int(rows[earlier.instant == later.instant].sum()))


def _distinct(parts: list[Moments]) -> Moments:
    """Ascending."""
    walls, instants = (
        [np.zeros(0, np.int64), *(getattr(part, clock) for part in parts)] for clock in ("wall", "instant")
    )
    every = Moments(np.concatenate(walls), np.concatenate(instants))
    distinct = every[_an_example_of_each(Index().slots(every.instant))]
    return distinct[np.argsort(distinct.instant)]


def _an_example_of_each(numbers: Ints) -> Ints:
    """A position of each number from 0 to the greatest, all of which occur."""
    examples = np.empty(numbers.max(initial=-1) + 1, np.int64)
    examples[numbers] = np.arange(len(numbers))
    return examples
