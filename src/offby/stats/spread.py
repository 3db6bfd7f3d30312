"""How widely a slice's errors may really spread, where its own rows may lack the rare large ones."""

from dataclasses import dataclass

import numpy as np

from offby.metrics import point
from offby.metrics.definition import score
from offby.metrics.expression import ONE, Floats
from offby.metrics.rows import Model
from offby.stats.plan import Plan
from offby.stats.scorer import Scorer
from offby.stats.sizes import SizeCurve
from offby.stats.view import OVERALL

_ONE_SIDED = 0.1  # of the rows: with fewer on one side, the slice may have drawn none of its long tail
_MOST_RAISED = 4  # times its own variance, where both sides show: such a slice may simply be a quiet one


@dataclass(frozen=True)
class Spread:
    least_se: Floats  # of the mean error
    widening: Floats  # for any other standard error; infinite where the slice's errors do not vary

    @classmethod
    def as_seen(cls, slices: int) -> "Spread":
        return cls(np.zeros(slices), np.ones(slices))


def plan_spread(plan: Plan, model: Model) -> None:
    plan.estimate(score(point.BIAS, model), tested=True)
    for metric in (point.MSE, point.UNDER_RATE, point.OVER_RATE):
        plan.value(score(metric, model))


def spread_of(scorer: Scorer, model: Model, squared_errors: SizeCurve) -> Spread:
    """The variance that the slicing's slices have for predictions of this size is a floor for each one's own."""
    bias, mse, under, over = (
        scorer.value(score(metric, model)).value
        for metric in (point.BIAS, point.MSE, point.UNDER_RATE, point.OVER_RATE)
    )
    sums, rows, own = scorer.sums, scorer.effective_rows, np.maximum(mse - bias**2, 0)
    expected, weight = squared_errors.expected(sums), sums.total(ONE)
    known = np.isfinite(own / expected)
    within = sums.per_slicing(np.where(known, weight * own / expected, 0))
    usual = expected * within / sums.per_slicing(np.where(known, weight * (1 - 1 / rows), 0))
    usual[OVERALL] = 0
    one_sided = np.minimum(under, over) < _ONE_SIDED
    # A missing tail can only fake a bias towards the other side. Without skew it can fake none.
    skew = scorer.row_skew(score(point.BIAS, model))
    raised = np.where(bias * skew < 0, min(1 + skew**2, _MOST_RAISED), 1)
    floor = np.where(one_sided, usual, np.minimum(usual, raised * own))
    return Spread(np.nan_to_num(np.sqrt(floor / rows)), np.where(one_sided & (usual > own), np.sqrt(usual / own), 1))
