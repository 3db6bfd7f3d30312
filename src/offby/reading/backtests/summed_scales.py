"""The scales of series that are sums of other series, or sums over several steps: the history summed likewise."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from offby.compiled.grids import Dated, add_to_grid
from offby.compiled.index import Index
from offby.config.settings import Training as TrainingSettings
from offby.metrics.expression import Floats, Ints
from offby.reading.backtests.scales import Scales
from offby.reading.backtests.steps import DAY, HOUR, Moments, Months
from offby.reading.backtests.training import History, Training, series_starts

MOST_SUMS = 250_000_000  # of one level's history, at 8 bytes each
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_CELLS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Summing:
    groups: Ints  # per series of the training, the summed series that it belongs to, or -1
    by: str | None = None  # the calendar period that one sum covers
    steps: int = 1  # or else how many steps it does


@dataclass(frozen=True)
class _Axis:
    """Which column of a grid each step of each group is added into, as `add_to_grid` takes that."""

    ends: Ints
    shifts: Ints
    width: int
    columns: Ints
    steps_per_column: float
    incomplete: list[int]  # columns


def summed_scales(
    training: Training, own: Scales, summings: Mapping[str, Summing], settings: TrainingSettings
) -> dict[str, Scales]:
    """By name, from one more reading of the history. One that would have over `MOST_SUMS` sums is left out."""
    if not (times := training.times):
        return {}
    between = np.round(np.diff(training.step.calendar.positions(times)) / training.step.size)
    steps = np.append(0, np.cumsum(between)).astype(np.int64)  # of each distinct time
    found, axes = {}, {}
    for name, summing in summings.items() if steps[-1] < MOST_SUMS else ():
        axis, members = _axis(training, times, steps, summing), np.flatnonzero(summing.groups >= 0)
        if axis.steps_per_column == 1 and len(members) == len(axis.ends):  # nothing is summed
            found[name] = Scales(*(scales[members[np.argsort(summing.groups[members])]] for scales in own))
        elif len(axis.ends) * (axis.columns[-1] + 1) <= MOST_SUMS:
            axes[name] = axis
    grids = {name: np.full((len(axis.ends), axis.columns[-1] + 1), np.nan) for name, axis in axes.items()}
    first_steps = np.full(len(training.names), steps[-1])
    known = Index()
    known.slots(times.instant)  # so that a time's slot is its position

    def with_steps(history: History) -> Dated:
        return Dated(history.series, steps[known.slots(history.moments.instant)], history.actual)

    for rows in training.map(with_steps) if axes else ():
        starts = series_starts(rows.series)
        first_steps[rows.series[starts]] = rows.steps[starts]
        for name, axis in axes.items():
            add_to_grid(grids[name], rows, summings[name].groups, axis.ends, axis.shifts, axis.width, axis.columns)
    for name, grid in grids.items():
        _drop_incomplete(grid, axes[name], _least(summings[name].groups, first_steps))
        lag = max(round(settings.season / axes[name].steps_per_column), 1)
        found[name] = _scales(grid, lag, settings.from_first_sale)
    return found


def _axis(training: Training, times: Moments, steps: Ints, summing: Summing) -> _Axis:
    """A group's history ends where the first of its series is scored, and spans of steps count back from there."""
    first = training.first_scored
    first_scored = Moments(_least(summing.groups, first.wall), _least(summing.groups, first.instant))
    ends = np.append(0, steps + 1)[np.searchsorted(training.compared(times), training.compared(first_scored))]
    periods = _periods(times, summing.by) if summing.by else steps
    if not summing.by or (np.diff(periods) > 0).all():
        width = summing.steps
        return _Axis(ends, -ends % width, width, np.arange(steps[-1] // width + 2), width, [])
    columns = (periods - periods[0])[np.searchsorted(steps, np.arange(steps[-1] + 1))]
    ends = np.minimum(ends, np.searchsorted(columns, _periods(first_scored, summing.by) - periods[0]))
    counts = np.bincount(periods - periods[0])
    inner = counts[1:-1][counts[1:-1] > 0] if counts[1:-1].any() else counts.max(keepdims=True)
    incomplete = [edge for edge in (0, -1) if counts[edge] < inner.min()]
    return _Axis(ends, np.zeros_like(ends), 1, columns, float(np.median(inner)), incomplete)


def _periods(moments: Moments, by: str) -> Ints:
    if by in _MONTHS:
        return Months().positions(moments) // _MONTHS[by]
    if by == "hour":
        return (moments.instant - moments.wall % HOUR) // HOUR
    return moments.wall // DAY if by == "day" else (moments.wall // DAY + 3) // 7  # day 0 was a Thursday


def _least(groups: Ints, values: Ints) -> Ints:
    least = np.full(groups.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(least, groups[groups >= 0], values[groups >= 0])
    return least


def _drop_incomplete(grid: Floats, axis: _Axis, first_steps: Ints) -> None:
    """Part of a week, set against a whole one, would count as a huge change."""
    grid[:, axis.incomplete] = np.nan
    columns, within = np.divmod(first_steps + axis.shifts, axis.width)
    grid[np.flatnonzero(within), columns[within > 0]] = np.nan


@np.errstate(invalid="ignore")
def _scales(grid: Floats, lag: int, from_first_sale: bool) -> Scales:
    parts = []
    for sums in np.array_split(grid, grid.size // _CELLS_AT_ONCE + 1):
        if from_first_sale:
            sums = np.where(np.logical_or.accumulate(np.abs(sums) > 0, axis=1), sums, np.nan)
        changes = sums[:, lag:] - sums[:, :-lag]
        paired = np.isfinite(changes)
        parts.append(
            np.array([np.sum(part, axis=1, where=paired) for part in (np.abs(changes), changes**2)])
            / paired.sum(axis=1)
        )
    absolute, squared = np.hstack(parts)
    return Scales(absolute, np.sqrt(squared))
