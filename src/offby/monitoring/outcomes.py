"""Slices whose outcomes have stopped arriving, and periods whose outcomes are still on their way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offby.aggregates.keys import Slicing
from offby.aggregates.sums import ROWS, WITHOUT_OUTCOME
from offby.evaluation.evidence import Evidence
from offby.metrics.expression import Floats, Truths
from offby.monitoring.ledger import Period

# A slice has stopped once it has at most this share of the outcomes that the other rows' rate would give it,
_FEW = 0.1
_FEWEST_DUE = 20  # and that is at least this many, so that chance is out of the question.
_FILLING = 0.9  # of the usual outcome rate
_USUAL = 0.75  # the quantile of the periods' rates; the newest ones hold it down
_PART_OF_A_PERIOD, _PERIODS_TO_COMPARE = 0.8, 7  # of the rows of the emptiest of so many periods before it


@dataclass(frozen=True)
class Stopped:
    position: int  # among the shown slices
    without_outcome: int  # rows
    predictions: int
    since: str | None  # the period, where it had outcomes before


def stopped_slices(evidence: Evidence) -> list[Stopped]:
    """Those that lack the most outcomes first."""
    sums, found = evidence.shown.sums, []
    for slicing, part, span in zip(sums.slicings, sums.parts, sums.spans, strict=True):
        if not sums.without_outcome[span].any() or any(map(evidence.settings.follows_the_time, slicing)):
            continue
        scored, missing, labels = _by_piece(evidence, slicing)
        rows = scored + missing
        rate_elsewhere = np.nan_to_num((scored.sum(axis=0) - scored) / (rows.sum(axis=0) - rows))
        due, came, lacking, predictions = (
            _from_each_on(counts) for counts in (rows * rate_elsewhere, scored, missing, rows)
        )
        has_stopped = (due >= _FEWEST_DUE) & (came <= _FEW * due)
        # A column that is only known with the outcome leaves all the other rows in its slice of missing values.
        unlabelled = np.any([np.asarray(column.is_null()) for column in part.labels], axis=0) & (came[:, 0] == 0)
        for row in np.flatnonzero(has_stopped.any(axis=1) & ~unlabelled).tolist():
            first = int(
                np.argmax(np.where(has_stopped[row] & (rows[row] > 0), due[row] - came[row] / _FEW / 2, -np.inf))
            )
            since = labels[first] if scored[row, :first].any() else None
            found.append(Stopped(span.start + row, int(lacking[row, first]), int(predictions[row, first]), since))
    return sorted(found, key=lambda stopped: -stopped.without_outcome)


def outcome_shares(periods: Sequence[Period]) -> Floats:
    """Each period's outcome rate as a share of the usual one."""
    rates = np.array([period.scored / period.rows for period in periods])
    return rates / (np.quantile(rates[rates > 0], _USUAL) if np.count_nonzero(rates) > 2 else 1)


def provisional(periods: Sequence[Period]) -> Truths:
    """The last periods, for as far back as they lack outcomes, and the very last if it is short of rows."""
    lacking = outcome_shares(periods) < _FILLING
    earlier = [period.rows for period in periods[-1 - _PERIODS_TO_COMPARE : -1]]
    lacking[-1] |= periods[-1].rows < _PART_OF_A_PERIOD * min(earlier, default=0)
    return np.logical_and.accumulate(lacking[::-1])[::-1]


def _by_piece(evidence: Evidence, slicing: Slicing) -> tuple[Floats, Floats, list[str | None]]:
    """The rows with and without an outcome, a row per slice and a column per piece, and the period of each piece."""
    totals, summed = evidence.aggregates.slicings[slicing].totals, evidence.by_piece
    if not (summed and slicing in summed.slicings):
        return totals[ROWS][:, np.newaxis], totals[WITHOUT_OUTCOME][:, np.newaxis], [None]
    cells, labels = summed.slicings[slicing], [None, *(piece.period for piece in summed.pieces)]
    counts = np.zeros((2, len(totals[ROWS]), len(labels)))
    columns = (cells.runs + 1) % len(labels)  # rows without a time come first
    counts[:, cells.slices, columns] = cells.totals[ROWS], cells.totals[WITHOUT_OUTCOME]
    return counts[0], counts[1], labels


def _from_each_on(counts: Floats) -> Floats:
    return np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
