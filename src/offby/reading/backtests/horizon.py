"""The horizon: how many steps `ds` lies after `cutoff`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.metrics.expression import Floats, Ints
from offby.reading.backtests.steps import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    STEP_DIGITS,
    WEEK,
    Gaps,
    Moments,
    Months,
    OpeningHours,
    Step,
    are_whole,
    calendars,
    date_like,
    read_moments,
)
from offby.reading.batch import Batch, Derived
from offby.reading.hashing import hash_rows
from offby.reading.source import Source

TIME, CUTOFF = "ds", "cutoff"

_USUAL_STEPS = {
    *(count * MINUTE for count in (1, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 6, 12, 24)),
    *(count * WEEK for count in (1, 2, 4)),
    *(count * MONTH for count in (1, 3, 6, 12)),
}
_MOST_PAIRS = 5_000_000
_SAMPLED_CUTOFFS = 100_000  # of whole series, which show how far apart one series' cutoffs are
_TIMES = ["cutoff wall", "cutoff instant", "wall", "instant"]


def horizon(source: Source, series: str | None) -> Derived:
    if (TIME in source.numeric) != (CUTOFF in source.numeric):
        raise InputRefused(f'Refused {source.label}: `horizon` needs "ds" and "cutoff" both as times or both as steps.')
    numeric = TIME in source.numeric
    pairs, cutoffs = _distinct(source, series, numeric)
    if len(pairs):
        steps = _between_numbers(source.label, pairs) if numeric else _between_times(source.label, pairs, cutoffs)
    keys = hash_rows([pairs[name].to_numpy() for name in ("cutoff instant", "instant")])
    return Derived(
        (TIME, CUTOFF), _Lookup(numeric, pa.array(keys), pa.array(steps if len(pairs) else [], pa.float64()))
    )


@dataclass(frozen=True)
class _Lookup:
    numeric: bool
    keys: pa.Array  # a hash of each pair of cutoff and time
    steps: pa.Array

    def __call__(self, batch: Batch) -> pa.Array:
        cutoff, time = (read_moments(batch, name, self.numeric) for name in (CUTOFF, TIME))
        keys = pa.array(hash_rows([cutoff.moments.instant, time.moments.instant]), mask=~(cutoff.known & time.known))
        return self.steps.take(pc.index_in(keys, self.keys))


class _Distinct(NamedTuple):
    pairs: pd.DataFrame
    cutoffs: pd.DataFrame


def _distinct(source: Source, series: str | None, numeric: bool) -> _Distinct:
    """Every pair of cutoff and time, and some series' cutoffs, each in order."""
    pairs, cutoffs = pd.DataFrame(columns=_TIMES, dtype=np.int64), None
    for batch in source.batches([TIME, CUTOFF, *filter(None, [series])]):
        cutoff, time = (read_moments(batch, name, numeric) for name in (CUTOFF, TIME))
        columns = [cutoff.moments.wall, cutoff.moments.instant, time.moments.wall, time.moments.instant]
        rows = pd.DataFrame(dict(zip(_TIMES, columns, strict=True)))
        rows = rows.assign(series=hash_rows([batch.keys(series)]) if series else 0)[cutoff.known & time.known]
        pairs = pd.concat([pairs, rows[_TIMES]]).drop_duplicates(["cutoff instant", "instant"])
        cutoffs = pd.concat([cutoffs, rows[["series", *_TIMES[:2]]]]).drop_duplicates(["series", "cutoff instant"])
        cutoffs = cutoffs.sort_values(["series", "cutoff instant"])[:_SAMPLED_CUTOFFS]
        if len(pairs) > _MOST_PAIRS:
            raise _unknown(source.label, f"it has over {_MOST_PAIRS:,} pairs of cutoff and time, the limit")
    return _Distinct(pairs.sort_values(["cutoff instant", "instant"]), cutoffs)


def _moments(rows: pd.DataFrame, prefix: str = "") -> Moments:
    return Moments(rows[f"{prefix}wall"].to_numpy(), rows[f"{prefix}instant"].to_numpy())


def _between_numbers(label: str, pairs: pd.DataFrame) -> Floats:
    """Whole numbers count steps themselves. Fractions, such as quarters of a year, have the step that divides them."""
    times = pairs["wall"].to_numpy()
    leads = times - pairs["cutoff wall"].to_numpy()
    steps = leads / (STEP_DIGITS if are_whole(leads) else np.gcd.reduce(np.append(leads, times - times[0])))
    if (example := date_like(times)) and (np.diff(np.unique(steps)) > 1).any():
        raise _unknown(label, f'"ds" looks like dates, such as {example}, and `time_format` does not say how')
    return steps


def _between_times(label: str, pairs: pd.DataFrame, cutoffs: pd.DataFrame) -> Floats:
    """Per pair. The step shows in the gaps within each window, and between one series' cutoffs."""
    cutoff, time, origins = _moments(pairs, "cutoff "), _moments(pairs), _moments(cutoffs, "cutoff ")
    candidates = calendars(np.unique(np.concatenate([cutoff.wall, time.wall])))
    if len(np.unique(cutoff.wall % DAY)) == 1:  # the hours that are missing may just be steps that were left out
        candidates = [
            candidate for candidate in candidates if not (isinstance(candidate, OpeningHours) and candidate.unit < DAY)
        ]
    gaps, same_window = Gaps(candidates), np.diff(cutoff.instant) == 0
    first, same_series = np.append(True, ~same_window), np.diff(cutoffs["series"]) == 0
    gaps.add(cutoff[first & (time.instant > cutoff.instant)], time[first & (time.instant > cutoff.instant)])
    gaps.add(time[:-1][same_window], time[1:][same_window])
    gaps.add(origins[:-1][same_series], origins[1:][same_series])
    if not (readings := gaps.steps()):
        raise _unknown(label, 'no "ds" lies after its cutoff')

    def counted(step: Step) -> Floats:
        return (step.calendar.positions(time) - step.calendar.positions(cutoff)) / step.size

    best, steps = readings[0], counted(readings[0])
    if isinstance(best.calendar, OpeningHours):
        steps = _without_holidays(steps, np.flatnonzero(first), best, cutoff, time)
    # From Friday to Monday is one business day or three days, and only another weekday's cutoff tells which.
    lone_leads = {
        counted(reading)[0] for reading in readings if reading.duration == DAY and len(np.unique(counted(reading))) == 1
    }
    if len(lone_leads) > 1 or not _is_certain(best, np.unique(steps), cutoff, time):
        raise _unknown(label, "its times do not show how long a step is")
    return steps


def _without_holidays(steps: Floats, window_starts: Ints, step: Step, cutoff: Moments, time: Moments) -> Floats:
    """Counts only the times that occur, if that makes all windows the steps 1 to k, as most already are."""
    sizes = np.diff(window_starts, append=len(steps))
    counted = np.tile(np.arange(1.0, sizes[0] + 1), len(sizes))
    starts, ends = step.calendar.positions(cutoff), step.calendar.positions(time)
    occurring = np.union1d(starts, ends)
    among_those = np.searchsorted(occurring, ends) - np.searchsorted(occurring, starts)
    return counted if np.array_equal(among_those, counted) and (steps == counted).mean() >= 0.5 else steps


def _is_certain(step: Step, horizons: Floats, cutoff: Moments, time: Moments) -> bool:
    """A lone lead of three months is the third step of a monthly series, or the first of a quarterly one."""
    if horizons.tolist() == [1]:
        if isinstance(step.calendar, Months):  # four weeks are no month
            days = np.concatenate([cutoff.wall, time.wall]).astype("datetime64[us]").astype("datetime64[D]")
            at_an_edge = (days - 3).astype("datetime64[M]") != (days + 3).astype("datetime64[M]")
            return step.size == 1 and (at_an_edge.all() or ((time.wall - cutoff.wall) != 4 * WEEK).any())
        return step.duration in (MINUTE, HOUR) or (step.duration == DAY and not (time.wall % DAY).any())
    if step.duration in _USUAL_STEPS:
        return step.regularity > 0 or len(horizons) == 1
    return len(horizons) > 2 and bool((np.diff(horizons) == 1).all())


def _unknown(label: str, why: str) -> InputRefused:
    return InputRefused(f"Refused {label}: `horizon` cannot be counted, since {why}. Add a column named horizon.")
