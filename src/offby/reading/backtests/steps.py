"""What one step of a series is: an hour, a day, a business day or a month."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from offby.metrics.expression import Ints, Truths
from offby.reading.batch import Batch
from offby.reading.values import truths

_FIRST_YEAR, _LAST_YEAR = 1900, 2099  # of numbers that look like 202501 or 20250131
MINUTE = 60_000_000  # all times here are in microseconds
HOUR, DAY, WEEK = 60 * MINUTE, 1440 * MINUTE, 7 * 1440 * MINUTE
MONTH = 30 * DAY + 37_746_000_000  # on average

_MONTH_SLACK = 4 * DAY  # months differ in length, and a month's first business day moves
_JITTER = 0.2  # of a step: the 13 days from mid-February against the usual 15 or 16
_WEEKS_TO_TELL = 3  # before a weekday that never occurs counts as closed
STEP_DIGITS = 1_000_000  # step numbers may be fractions, such as 2024.25


@dataclass(frozen=True)
class Moments:
    """Times on the wall clock and as instants. Step numbers stand for both."""

    wall: Ints
    instant: Ints

    def __getitem__(self, rows: Ints | Truths | slice) -> "Moments":
        return Moments(self.wall[rows], self.instant[rows])


@dataclass(frozen=True)
class Read:
    moments: Moments  # zero where there is no time
    known: Truths


def read_moments(batch: Batch, column: str, numeric: bool) -> Read:
    if numeric:
        values = batch.numbers(column)
        known = np.isfinite(values)
        scale = np.where(np.abs(values) < 2.0**62 / STEP_DIGITS, STEP_DIGITS, 1)  # nanoseconds need no more digits
        steps = np.round(np.where(known, values, 0) * scale).astype(np.int64)
        return Read(Moments(steps, steps), known)
    times = batch.times(column)
    wall, instant = (clock.cast(pa.int64()).fill_null(0).to_numpy() for clock in (times.wall_clock, times.instants))
    return Read(Moments(wall, instant), truths(times.local.is_valid()))


def are_whole(steps: Ints) -> bool:
    return not (steps % STEP_DIGITS).any()


def date_like(steps: Ints) -> int | None:
    """One of the step numbers, if all could be dates such as 202501 or 20250131."""
    numbers = steps // STEP_DIGITS
    years = (numbers // place for place in (100, 10_000))
    return (
        int(numbers[0])
        if len(numbers) and any(((year >= _FIRST_YEAR) & (year <= _LAST_YEAR)).all() for year in years)
        else None
    )


class Calendar(Protocol):
    """A way to number times, so that the steps of some kind of series are equally far apart."""

    @property
    def unit(self) -> int:
        """About how long it is from one position to the next."""

    def positions(self, moments: Moments) -> Ints: ...


@dataclass(frozen=True)
class Elapsed:
    unit: int = 1

    def positions(self, moments: Moments) -> Ints:
        return moments.instant


@dataclass(frozen=True)
class WallClock:
    """Here a day has 24 hours even when the clocks change."""

    unit: int = 1

    def positions(self, moments: Moments) -> Ints:
        return moments.wall


@dataclass(frozen=True)
class Months:
    unit: int = MONTH

    def positions(self, moments: Moments) -> Ints:
        return moments.wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


@dataclass(frozen=True)
class OpeningHours:
    """Only some days of the week count, and on each of them only some times."""

    weekdays: tuple[bool, ...]  # from Monday
    times_of_day: tuple[int, ...]
    unit: int

    def positions(self, moments: Moments) -> Ints:
        days, time_of_day = np.divmod(moments.wall, DAY)
        open_days = np.busday_count("0001-01-01", days.astype("datetime64[D]"), self.weekdays)
        return open_days * len(self.times_of_day) + np.searchsorted(self.times_of_day, time_of_day)


def calendars(distinct_wall_times: Ints | None) -> list[Calendar]:
    """Those that could fit, the plainest first. None stands for too many times to tell opening hours."""
    plain: list[Calendar] = [Months(), Elapsed(), WallClock()]
    if distinct_wall_times is None or not len(distinct_wall_times):
        return plain
    days, times = (np.unique(part) for part in np.divmod(distinct_wall_times, DAY))
    spacings = np.unique(np.diff(times))
    if len(spacings) > 1 or 2 * len(distinct_wall_times) < len(days) * len(times):
        return plain
    seen = np.bincount((days + 3) % 7, minlength=7) > 0  # day 0 was a Thursday
    if not seen[5:].any():
        seen[:5] = True
    elif seen.sum() < 5 or days[-1] - days[0] < 7 * _WEEKS_TO_TELL:
        seen[:] = True
    return [
        *plain,
        OpeningHours(tuple(seen.tolist()), tuple(times.tolist()), int(spacings[0]) if len(spacings) else DAY),
    ]


@dataclass(frozen=True)
class Step:
    calendar: Calendar
    size: int  # in the calendar's positions
    regularity: float  # the share of neighbouring times that are one step apart

    @property
    def duration(self) -> int:
        return self.size * self.calendar.unit


class Gaps:
    """How far apart neighbouring times lie, in each of several calendars."""

    def __init__(self, candidates: Sequence[Calendar]) -> None:
        self._counts = {calendar: Counter[int]() for calendar in candidates}

    def add(self, earlier: Moments, later: Moments, rows: Ints | None = None) -> None:
        """`rows` says how often each pair occurs, if not once."""
        for calendar, counts in list(self._counts.items()):
            gaps = calendar.positions(later) - calendar.positions(earlier)
            off = isinstance(calendar, Months) and np.abs(later.wall - earlier.wall - gaps * MONTH) >= _MONTH_SLACK
            if (gaps <= 0).any() or np.any(off):
                del self._counts[calendar]
            else:
                distinct, which = np.unique_inverse(gaps)
                counts.update(dict(zip(distinct.tolist(), np.bincount(which, rows).astype(int).tolist(), strict=True)))

    def steps(self) -> list[Step]:
        """Per calendar, the longest step that divides every gap. The calendar where most gaps are one step is first."""
        steps = [
            Step(calendar, size := math.gcd(*counts), counts[size] / counts.total())
            for calendar, counts in self._counts.items()
            if counts
        ]
        return sorted(steps, key=lambda step: -step.regularity)

    def rough_step(self) -> Step | None:
        """The usual gap, if all are near a multiple of it, as with half months or a clock that jitters."""
        if not (counts := self._counts.get(Elapsed())):
            return None
        gaps, rows = np.array(list(counts.items())).T
        usual = int(np.quantile(gaps, 0.5, weights=rows, method="inverted_cdf"))
        steps = np.round(gaps / usual)
        fits = (steps > 0) & (np.abs(gaps / usual - steps) <= _JITTER)
        return Step(Elapsed(), usual, rows[steps == 1].sum() / rows.sum()) if fits.all() else None
