"""The horizon: how many steps `ds` lies after `cutoff`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from offby.errors import InputRefused
from offby.metrics.expression import Floats
from offby.reading.backtests.steps import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    WEEK,
    Gaps,
    Moments,
    Months,
    Step,
    calendars,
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
    if TIME in source.numeric:
        return Derived((TIME, CUTOFF), _difference)
    pairs, cutoffs = _distinct(source, series)
    steps = _steps(source.label, pairs, cutoffs) if len(pairs) else np.zeros(0)
    keys = hash_rows([pairs[name].to_numpy() for name in ("cutoff instant", "instant")])
    return Derived((TIME, CUTOFF), _Lookup(pa.array(keys), pa.array(steps, pa.float64())))


def _difference(batch: Batch) -> pa.Array:
    return pa.array(np.round(batch.numbers(TIME) - batch.numbers(CUTOFF)), from_pandas=True)


@dataclass(frozen=True)
class _Lookup:
    keys: pa.Array  # a hash of each pair of cutoff and time
    steps: pa.Array

    def __call__(self, batch: Batch) -> pa.Array:
        cutoff, time = (read_moments(batch, name, numeric=False) for name in (CUTOFF, TIME))
        keys = pa.array(hash_rows([cutoff.moments.instant, time.moments.instant]), mask=~(cutoff.known & time.known))
        return self.steps.take(pc.index_in(keys, self.keys))


def _distinct(source: Source, series: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every pair of cutoff and time, and some series' cutoffs, each in order."""
    pairs, cutoffs = pd.DataFrame(columns=_TIMES, dtype=np.int64), None
    for batch in source.batches([TIME, CUTOFF, *filter(None, [series])]):
        cutoff, time = (read_moments(batch, name, numeric=False) for name in (CUTOFF, TIME))
        columns = [cutoff.moments.wall, cutoff.moments.instant, time.moments.wall, time.moments.instant]
        rows = pd.DataFrame(dict(zip(_TIMES, columns, strict=True)))
        rows = rows.assign(series=hash_rows([batch.keys(series)]) if series else 0)[cutoff.known & time.known]
        pairs = pd.concat([pairs, rows[_TIMES]]).drop_duplicates(["cutoff instant", "instant"])
        cutoffs = pd.concat([cutoffs, rows[["series", *_TIMES[:2]]]]).drop_duplicates(["series", "cutoff instant"])
        cutoffs = cutoffs.sort_values(["series", "cutoff instant"])[:_SAMPLED_CUTOFFS]
        if len(pairs) > _MOST_PAIRS:
            raise _unknown(source.label, f"it has over {_MOST_PAIRS:,} pairs of cutoff and time, the limit")
    return pairs.sort_values(["cutoff instant", "instant"]), cutoffs


def _moments(rows: pd.DataFrame, prefix: str = "") -> Moments:
    return Moments(rows[f"{prefix}wall"].to_numpy(), rows[f"{prefix}instant"].to_numpy())


def _steps(label: str, pairs: pd.DataFrame, cutoffs: pd.DataFrame) -> Floats:
    """Per pair. The step shows in the gaps within each window, and between one series' cutoffs."""
    cutoff, time, origins = _moments(pairs, "cutoff "), _moments(pairs), _moments(cutoffs, "cutoff ")
    gaps = Gaps(calendars(np.unique(np.concatenate([cutoff.wall, time.wall]))))
    same_window, same_series = np.diff(cutoff.instant) == 0, np.diff(cutoffs["series"]) == 0
    first = np.append(True, ~same_window) & (time.instant > cutoff.instant)
    gaps.add(cutoff[first], time[first])
    gaps.add(time[:-1][same_window], time[1:][same_window])
    gaps.add(origins[:-1][same_series], origins[1:][same_series])
    if (step := gaps.step()) is None:
        raise _unknown(label, 'no "ds" lies after its cutoff')
    steps = (step.calendar.positions(time) - step.calendar.positions(cutoff)) / step.size
    steps = _without_holidays(steps, np.flatnonzero(np.append(True, ~same_window)))
    if not _is_certain(step, np.unique(steps), cutoff, time):
        raise _unknown(label, "its times do not show how long a step is")
    return steps


def _without_holidays(steps: Floats, window_starts: np.ndarray) -> Floats:
    """Where all windows have k times, and most are the steps 1 to k, the rest have skipped a day that was closed."""
    sizes = np.diff(window_starts, append=len(steps))
    if len(set(sizes.tolist())) > 1:
        return steps
    counted = np.arange(1.0, sizes[0] + 1)
    plain = Counter((steps.reshape(-1, sizes[0]) == counted).all(axis=1).tolist())
    return np.tile(counted, len(sizes)) if plain[True] >= plain[False] and steps.min() > 0 else steps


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
