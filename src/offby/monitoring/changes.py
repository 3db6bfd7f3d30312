"""How the recent periods of each slice differ from the reference."""

from dataclasses import astuple, dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby import periods
from offby.config.settings import Reference
from offby.metrics import point
from offby.metrics.definition import Best, Metric
from offby.metrics.expression import Floats, Ints, Truths
from offby.metrics.ratios import Form
from offby.monitoring.panel import OVERALL, DataHistory, Panel, Series
from offby.monitoring.windows import Windows, windows_of
from offby.stats.drift import ALARM, LONGEST_WINDOW, Deviations, Shift, shift_among, shift_of_each
from offby.stats.mix import MixSplit, split_change

WORSE, UNCLEAR, BETTER = 1, 0, -1

_LATELY = 7  # periods: those that a recent value is of, where no change has begun
_REACHES = [LONGEST_WINDOW * 2**doubling for doubling in range(5)]  # periods, to look for the start of a change in
_ABOVE_ZERO = 0.05  # of the reference's value, added before the logarithm so that a period without loss has one


@dataclass(frozen=True)
class Changes:
    """One entry per slice."""

    windows: Windows
    form: Form
    labels: pa.Array
    recent_rows: Floats  # in the periods that are tested
    undefined: Truths  # where some row of the last few periods has no value
    direction: Ints
    first: Ints  # among `windows.periods`, where the change began, or else where the last few periods do
    p_adjusted: Floats  # NaN where nothing could be tested
    reference_value: Floats
    recent_value: Floats

    def since(self, row: int) -> str:
        return self.windows.periods[self.first[row]].label


class Monitor:
    def __init__(self, history: DataHistory, reference: Reference | None) -> None:
        self.history = history
        self._windows = cache(partial(windows_of, chosen=reference, until=history.newest.bounds.stop))
        self.changes = cache(self._changes)

    def windows(self, series: Series, recent: int = LONGEST_WINDOW) -> Windows:
        with_empty = series.metric == point.OUTCOME_RATE.name
        return self._windows(self.history.ledger(series), recent=recent, with_empty=with_empty)

    def split(self, series: Series, overall: Changes, labels: pa.Array) -> MixSplit | None:
        """Of the overall change in the mean of the metric's numerator, among the slices with these labels.

        None where there is no change to split, or the slicing has a shorter history than all rows.
        """
        ledger, windows = self.history.ledger(series), overall.windows
        has_same_rows = ledger is self.history.ledger(replace(series, slicing=OVERALL))
        if windows.waiting or not (overall.form.per_row and has_same_rows):
            return None
        panel = self.history.panel(series, windows.periods)
        rows = pc.index_in(labels, panel.labels).fill_null(-1).to_numpy()
        sums = (
            np.append(matrix[:, window].sum(axis=1), 0)
            for window in (slice(len(windows.reference)), slice(overall.first[0], None))
            for matrix in (panel.numerator, panel.denominator)
        )
        return MixSplit(*(column[rows] for column in astuple(split_change(*sums))))

    def _changes(self, series: Series, metric: Metric, slack: float = 0.0) -> Changes:
        """`slack` is by which share a value may be worse. The history is read further back only to date a change.

        A slicing goes as far back as all rows do, so that it has every slice of the overall change.
        """
        ledger, reaches = self.history.ledger(series), _REACHES
        if series.slicing != OVERALL:
            overall = self.changes(replace(series, slicing=OVERALL), metric)
            reaches = [count for count in _REACHES if count >= min(len(overall.windows.recent), _REACHES[-1])]
        for count in reaches:
            windows = self.windows(series, count)
            found = _compared(windows, self.history.panel(series, windows.periods), metric, slack, ledger.by)
            began_early = found.first[found.direction != UNCLEAR] < len(windows.reference) + count / 4
            if len(windows.recent) < count * 3 / 4 or not began_early.any():
                break
        return found


def _compared(windows: Windows, panel: Panel, metric: Metric, slack: float, by: str) -> Changes:
    reference, slices = len(windows.reference), len(panel.labels)
    if metric is point.OUTCOME_RATE:
        panel = replace(panel, rows=panel.denominator)  # it rests on the rows without an outcome too
    columns, recent_rows = np.arange(len(windows.periods)), panel.rows[:, reference:][:, -LONGEST_WINDOW:].sum(axis=1)
    undefined = np.isnan(panel.numerator[:, reference:][:, -_LATELY:].sum(axis=1))
    changes = partial(Changes, windows, panel.form, panel.labels, recent_rows, undefined)

    usual, lately = panel.pooled(columns < reference), np.full(slices, max(reference, len(columns) - _LATELY))
    if windows.waiting:
        unknown = np.full(slices, np.nan)
        return changes(np.zeros(slices, np.int64), lately, unknown, usual, unknown)
    seasons = np.array([periods.season(by, period.label) for period in windows.periods])
    shifts = (_on_log_scale if _is_loss(panel, metric) else _on_own_scale)(
        panel, metric, usual, slack, reference, seasons
    )
    allowed = metric.badness(usual) + slack * np.abs(metric.badness(usual))
    direction, first, p_values = np.zeros(slices, np.int64), lately, []
    for sign, shift in zip((BETTER, WORSE), shifts, strict=True):
        beyond = sign * (metric.badness(panel.pooled(columns >= shift.first[:, np.newaxis])) - allowed) > 0
        p_values.append(np.where(beyond | np.isnan(shift.p_value), shift.p_value, 1))
        direction, first = (
            np.where(p_values[-1] < ALARM, new, old) for new, old in ((sign, direction), (shift.first, first))
        )
    p_adjusted = np.where(direction == WORSE, p_values[1], np.minimum(*p_values))
    return changes(direction, first, p_adjusted, usual, panel.pooled(columns >= first[:, np.newaxis]))


def _is_loss(panel: Panel, metric: Metric) -> bool:
    return metric.best is Best.LOWEST and not (panel.values < 0).any()


def _on_log_scale(
    panel: Panel, metric: Metric, usual: Floats, slack: float, reference: int, seasons: Ints
) -> list[Shift]:
    """For the better, and for the worse. Bad days multiply a loss, in every slice alike."""
    [of_all] = panel.form.value(np.array([np.nansum(panel.numerator)]), np.array([panel.denominator.sum()]))
    size = np.where(usual > 0, usual, of_all or 1)
    values = np.log(panel.values + _ABOVE_ZERO * size[:, np.newaxis])
    deviations = Deviations.of(values, panel.rows, reference, seasons)
    deviations = deviations.allowing_for(panel.form.power**2 * panel.squares / panel.numerator**2)
    allowed, ones = np.full(len(usual), np.log1p(slack / (1 + _ABOVE_ZERO))), np.ones(len(usual))
    shares = panel.rows[:, :reference].sum(axis=1)
    apart = deviations.against_others(shares)
    return [shift_among(deviations, apart, shares, sign * ones, sign * allowed) for sign in (BETTER, WORSE)]


def _on_own_scale(
    panel: Panel, metric: Metric, usual: Floats, slack: float, reference: int, seasons: Ints
) -> list[Shift]:
    """For the better, and for the worse."""
    deviations, size = Deviations.of(panel.values, panel.rows, reference, seasons), np.abs(metric.badness(usual))
    upwards = usual >= metric.nominal if metric.best is Best.ZERO else np.full(len(usual), metric.best is Best.LOWEST)
    away = np.where(upwards, 1.0, -1.0)
    better, worse = (shift_of_each(deviations, sign * away, sign * slack * size) for sign in (BETTER, WORSE))
    if metric.best is not Best.ZERO:
        return [better, worse]
    past = shift_of_each(deviations, -away, (2 + slack) * size)  # the nominal value, and as far again
    first = np.where(past.p_value < worse.p_value, past.first, worse.first)
    return [better, Shift(np.minimum(2 * np.minimum(past.p_value, worse.p_value), 1), first)]
