"""The periods whose outcomes are still on their way."""

from collections.abc import Sequence

import numpy as np

from offby.metrics.expression import Floats, Truths
from offby.monitoring.ledger import Period

MOST_FILLING = 3  # late periods that tests wait for, since the first outcomes to arrive are seldom typical

_FILLING, _LATE = 0.9, 0.5  # of the usual outcome rate
_USUAL = 0.75  # the quantile of the periods' rates; the newest ones hold it down
_PART_OF_A_PERIOD, _PERIODS_TO_COMPARE = 0.8, 7  # of the rows of the emptiest of so many periods before it


def provisional(periods: Sequence[Period]) -> Truths:
    """The last periods, for as far back as they lack outcomes, and the very last if it is short of rows."""
    lacking = _outcome_shares(periods) < _FILLING
    earlier = [period.rows for period in periods[-1 - _PERIODS_TO_COMPARE : -1]]
    lacking[-1] |= periods[-1].rows < _PART_OF_A_PERIOD * min(earlier, default=0)
    return np.logical_and.accumulate(lacking[::-1])[::-1]


def late_periods(periods: Sequence[Period]) -> int:
    """How many of the last ones lack most of their outcomes."""
    return int(np.logical_and.accumulate(_outcome_shares(periods)[::-1] < _LATE).sum())


def _outcome_shares(periods: Sequence[Period]) -> Floats:
    """Each period's outcome rate as a share of the usual one."""
    rates = np.array([period.scored / period.rows for period in periods])
    return rates / (np.quantile(rates[rates > 0], _USUAL) if np.count_nonzero(rates) > 2 else 1)
