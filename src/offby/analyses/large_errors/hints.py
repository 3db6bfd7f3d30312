"""Whether a large error looks like a data error, a changed process or a valid extreme, and on what evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offby.analyses.large_errors.bunches import Bunch, Occupancy
from offby.analyses.large_errors.suspects import Usual
from offby.metrics.expression import Floats, Ints

DATA_ERROR, CHANGED_PROCESS, VALID_EXTREME = "data_error", "changed_process", "valid_extreme"

_RAISED = 1.5  # times the other periods' error, after allowing for the size of the values


@dataclass(frozen=True)
class Hint:
    kind: str
    evidence: str


ORDINARY = Hint(VALID_EXTREME, "no sentinel, slip of unit or bunching found")


@dataclass(frozen=True)
class PeriodTotals:
    """Of one model, per period."""

    weight: Floats
    absolute_error: Floats
    size: Floats  # of the actuals or of the predictions, whichever is less

    def have_changed(self, periods: slice) -> bool:
        """Whether these periods' errors are larger than the others', and not just as their values are."""
        weight, error, size = (
            column[periods].sum() / (column.sum() - column[periods].sum())
            for column in (self.weight, self.absolute_error, self.size)
        )
        return bool(error > _RAISED * np.fmax(weight, size))


def suspects(usual: Usual, actuals: Floats, predictions: Floats, model: int, among: Ints) -> dict[int, Hint]:
    """Among these kept rows. `predictions` has one row per model."""
    found = {}
    cells = zip(among.tolist(), actuals[among].tolist(), predictions[:, among].T.tolist(), strict=True)
    for row, actual, predicted in cells:
        if math.isfinite(actual - predicted[model]) and (words := usual.suspicion(actual, predicted[model], predicted)):
            found[row] = Hint(DATA_ERROR, words)
    return found


def bunched(among: Ints, slicings: Sequence[Occupancy], periods: PeriodTotals | None) -> dict[int, Hint]:
    """For those of these kept rows that lie in a bunch. Only a bunch in time can be a change."""

    def hint(slicing: Occupancy, bunch: Bunch) -> Hint:
        changed = slicing.title is None and periods and periods.have_changed(bunch.slices)
        return Hint(CHANGED_PROCESS if changed else VALID_EXTREME, bunch.evidence)

    hinted = [(hint(slicing, bunch), bunch) for slicing in slicings for bunch in slicing.bunches(among, len(slicings))]
    hinted.sort(key=lambda pair: (pair[0].kind == CHANGED_PROCESS, -pair[1].p_value))
    return {row: found for found, bunch in hinted for row in bunch.rows.tolist()}
