"""Each series' scale: the error of a seasonal naive forecast on its history before the scored rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.config.settings import Training as TrainingSettings
from offby.metrics.expression import Floats
from offby.reading.backtests.steps import Step, date_like
from offby.reading.backtests.training import History, Training, series_starts
from offby.reading.batch import Batch, Derived
from offby.reading.values import encode, to_text

_FEWEST_PAIRS = 0.25  # of those that a history without gaps would have; with fewer, its times have no steady step
_OWN_SCALE = "Fill the gaps, with zeros where nothing was sold, or give each row its scale in `columns.scale`."


class Scales(NamedTuple):
    """Per series. NaN where it has no history."""

    mean_absolute: Floats
    root_mean_square: Floats


def scales_of(training: Training, settings: TrainingSettings) -> Scales:
    """From the changes between values that lie a season apart. A pair with a gap at one end is left out."""
    count = len(training.names)

    def sums(history: History) -> Floats:
        history = _from_first_sale(history) if settings.from_first_sale else history
        changes = _changes(history, training.step, settings.season)
        paired, starts = np.isfinite(changes), series_starts(history.series)
        sizes = np.where(paired, np.abs(changes), 0)
        found = np.zeros((4, count))
        for total, term in zip(found, (np.isfinite(history.actual), paired, sizes, sizes**2), strict=True):
            total[history.series[starts]] = np.add.reduceat(term, starts, dtype=np.float64)
        return found

    rows, pairs, absolute, squared = sum(training.map(sums), np.zeros((4, count)))
    _refuse_gaps(training, np.maximum(rows - settings.season, 0), pairs)
    with np.errstate(invalid="ignore"):
        return Scales(absolute / pairs, np.sqrt(squared / pairs))


def by_series(training: Training, values: Floats) -> Derived:
    """As a column of the scored rows."""
    return Derived((training.roles.series,), _Lookup(training.roles.series, training.names, values))


@dataclass(frozen=True)
class _Lookup:
    series: str
    names: pa.Array
    values: Floats

    def __call__(self, batch: Batch) -> pa.Array:
        codes, labels = encode(batch.column(self.series))
        return pa.array(self.values).take(pc.index_in(to_text(labels), self.names)).take(codes)


def _from_first_sale(history: History) -> History:
    """With no value in place of each series' leading zeros."""
    sales = np.append(0, np.cumsum(np.abs(history.actual) > 0))  # before each row
    starts = series_starts(history.series)
    has_sold = sales[1:] > np.repeat(sales[starts], np.diff(starts, append=len(history.series)))
    return History(history.series, history.moments, np.where(has_sold, history.actual, np.nan))


def _refuse_gaps(training: Training, possible: Floats, pairs: Floats) -> None:
    time, has_gaps = training.roles.time, training.step.regularity < 1
    if training.numeric and has_gaps and training.times and (example := date_like(training.times.wall)):
        raise training.refusal(
            f'"{time}" has gaps as step numbers, but looks like dates, such as {example}. Set `time_format` '
            '(--time-format), such as "%Y%m" or "%Y%m%d", or save it as dates.'
        )
    if len(unpaired := np.flatnonzero((possible > 0) & (pairs == 0))):
        name = min(map(str, training.names.take(unpaired).to_pylist()))
        raise training.refusal(f'its gaps leave the series "{name}" no two values one season apart. {_OWN_SCALE}')
    if pairs.sum() < _FEWEST_PAIRS * possible.sum():
        raise training.refusal(f'"{time}" has so many gaps that few values lie one season apart. {_OWN_SCALE}')


def _changes(history: History, step: Step, season: int) -> Floats:
    """Each value less that of a season before, or NaN."""
    within = np.round(np.diff(step.calendar.positions(history.moments)) / step.size)
    # One ascending count of steps, in which no season reaches across a long gap or from one series to the next.
    advance = np.where(np.diff(history.series) == 0, np.minimum(within, season + 1), season + 1)
    steps = np.append(0, np.cumsum(advance))
    earlier = np.maximum(np.arange(len(steps)) - season, 0)  # where there is no gap
    unsure = np.flatnonzero(steps[earlier] != steps - season)
    earlier[unsure] = np.searchsorted(steps, steps[unsure] - season)
    changes = history.actual - history.actual[earlier]
    changes[unsure[steps[earlier[unsure]] != steps[unsure] - season]] = np.nan
    return changes
