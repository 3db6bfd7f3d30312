"""Slices whose outcomes have stopped arriving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from offby.aggregates.keys import Slicing
from offby.aggregates.labels import joined_labels
from offby.aggregates.sums import ROWS, WITHOUT_OUTCOME, SliceSums
from offby.evaluation.evidence import Evidence
from offby.metrics.expression import Floats, Ints
from offby.monitoring import meaning
from offby.monitoring.panel import DataHistory

# A slice has stopped once it has at most this share of the outcomes that the other rows' rate would give it,
_FEW = 0.1
_FEWEST_DUE = 20  # and that is at least this many, so that chance is out of the question.


@dataclass(frozen=True)
class Stopped:
    position: int  # among the shown slices
    without_outcome: int  # rows
    predictions: int
    since: str | None  # the period, where it had outcomes before


@dataclass(frozen=True)
class _Counts:
    """A row per slice and a column per period."""

    scored: Floats
    missing: Floats
    periods: Sequence[str | None]
    rows: Ints  # of each of the run's own slices; -1 for one that is not here


def stopped_slices(evidence: Evidence, history: DataHistory | None) -> list[Stopped]:
    """Among those that lack outcomes in this run. Those that lack the most come first."""
    sums, found = evidence.shown.sums, dict[int, Stopped]()
    for slicing, part, span in zip(sums.slicings, sums.parts, sums.spans, strict=True):
        lacks = sums.without_outcome[span] > 0
        if not (slicing and lacks.any() and evidence.settings.can_follow(slicing)):
            continue
        # A column that is only known with the outcome leaves all the other rows in its slice of missing values.
        lacks &= ~np.any([np.asarray(column.is_null()) for column in part.labels], axis=0)
        for counts in _counts(slicing, part, history):
            found |= {stopped.position: stopped for stopped in _stopped(counts, np.flatnonzero(lacks), span.start)}
    return sorted(found.values(), key=lambda stopped: (-stopped.without_outcome, stopped.position))


def _counts(slicing: Slicing, part: SliceSums, history: DataHistory | None) -> Iterator[_Counts]:
    """The run as one period, and then the history, in which a small slice's missing outcomes add up."""
    scored, missing = (part.totals[name][:, np.newaxis] for name in (ROWS, WITHOUT_OUTCOME))
    yield _Counts(scored, missing, [None], np.arange(len(part)))
    key = meaning.of_slicing(slicing)
    if history and (series := next((series for series in history.series() if series.slicing == key), None)):
        periods = history.ledger(series).around(history.newest.bounds)
        panel = history.panel(series, periods)
        rows = pc.index_in(joined_labels(part.labels), panel.labels).fill_null(-1).to_numpy()
        yield _Counts(panel.rows, panel.without_outcome, [period.label for period in periods], rows)


def _stopped(counts: _Counts, among: Ints, first_position: int) -> Iterator[Stopped]:
    scored, rows = counts.scored, counts.scored + counts.missing
    rate_elsewhere = np.nan_to_num((scored.sum(axis=0) - scored) / (rows.sum(axis=0) - rows))
    due, came, predictions = map(_from_each_on, (rows * rate_elsewhere, scored, rows))
    has_stopped = (due >= _FEWEST_DUE) & (came <= _FEW * due) & (rows > 0)
    for own, row in zip(among.tolist(), counts.rows[among].tolist(), strict=True):
        if row >= 0 and has_stopped[row].any():
            first = int(np.argmax(np.where(has_stopped[row], due[row] - came[row] / _FEW / 2, -np.inf)))
            since, made = counts.periods[first] if scored[row, :first].any() else None, int(predictions[row, first])
            yield Stopped(first_position + own, made - int(came[row, first]), made, since)


def _from_each_on(counts: Floats) -> Floats:
    return np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
