"""How large a value may plausibly be, given how the large values below it thin out."""

import numpy as np

from offby.metrics.expression import Floats

_FIRST_RANK, _STEP = 10, 10  # the tail is measured between the 10th largest value and the 100th, and so on
_FEWEST = 20  # values, to measure it at all


def plausible_limit(sizes: Floats, counts: Floats, chance: float) -> float:
    """The size that the largest of these exceeds with this chance, if they end in a Pareto tail.

    `sizes` descend, and `counts` are their rows. Lighter tails stay below the limit. Wrong values among the very
    largest would raise it, so it is the lowest of those that each stretch of ranks gives. 0 with too few values.
    """
    ranks = np.cumsum(counts)
    if not len(ranks) or ranks[-1] < _FEWEST:
        return 0.0
    uppers = [min(_FIRST_RANK, ranks[-1] / _STEP)]
    while uppers[-1] * _STEP <= ranks[-1] / 4:
        uppers.append(uppers[-1] * _STEP)
    marks = np.array([*uppers, min(uppers[-1] * _STEP, ranks[-1] / 2)])
    at_marks, steps = sizes[np.searchsorted(ranks, marks - 0.5)], np.diff(np.log(marks))
    index = -np.diff(np.log(at_marks)) / steps
    # A tail that grows lighter from stretch to stretch goes on doing so, as that of delays does.
    lightening = np.sqrt(np.fmin(index / np.append(index[1:], 0), 1))
    index *= np.where(marks[:-1] > _FIRST_RANK, lightening, 1)
    # The index is itself uncertain, and an error in it grows all the way out.
    index *= 1 + np.sqrt(-np.diff(1 / marks)) / steps
    return float(np.min(at_marks[:-1] * (marks[:-1] / chance) ** index))
