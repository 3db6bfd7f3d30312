"""The cost of acting on a prediction."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from offby.metrics.definition import Metric
from offby.metrics.expression import Floats
from offby.metrics.point import NON_NEGATIVE
from offby.metrics.rows import Rows

Amount = float | str  # a number, or the name of a column


@dataclass(frozen=True)
class Cost:
    """One scenario's costs. Each public method is a per-row term."""

    over: Amount = 1.0
    under: Amount = 1.0
    capacity: Amount | None = None
    floor: Amount | None = None
    tolerance: Amount = 0.0
    penalty: Amount = 0.0
    penalty_beyond: Amount = 0.0
    penalty_sides: tuple[str, ...] = ("under", "over")
    loss: Callable[[Floats, Floats], Floats] | None = None

    def total(self, rows: Rows) -> Floats:
        return self.under_part(rows) + self.over_part(rows)

    def under_part(self, rows: Rows) -> Floats:
        return self._part(rows, self._decision(rows), "under")

    def over_part(self, rows: Rows) -> Floats:
        return self._part(rows, self._decision(rows), "over")

    def unavoidable(self, rows: Rows) -> Any:
        """The under part that would remain at full capacity."""
        if self.capacity is None:
            return 0
        at_capacity = self._part(rows, _read(rows, self.capacity) + 0 * rows.actual, "under")
        return np.minimum(at_capacity, self.under_part(rows))

    def clipped(self, rows: Rows) -> Any:
        return 0 if self.capacity is None and self.floor is None else self._decision(rows) != rows.prediction

    @property
    def level(self) -> float | None:
        """The quantile that is cheapest to predict, where two plain rates settle that."""
        if self.loss or self.penalty or self.tolerance or isinstance(self.over, str) or isinstance(self.under, str):
            return None
        return self.under / (self.under + self.over) if self.under + self.over else None

    def _decision(self, rows: Rows) -> Floats:
        decision = rows.prediction
        if self.floor is not None:
            decision = np.maximum(decision, _read(rows, self.floor))
        if self.capacity is not None:
            decision = np.minimum(decision, _read(rows, self.capacity))
        return decision

    def _part(self, rows: Rows, decision: Floats, side: str) -> Floats:
        error = decision - rows.actual
        if self.loss:
            return np.where(error < 0 if side == "under" else error >= 0, self.loss(rows.actual, decision), 0)
        miss = -error if side == "under" else error
        part = _read(rows, getattr(self, side)) * np.maximum(miss - _read(rows, self.tolerance), 0)
        if self.penalty and side in self.penalty_sides:
            part = part + _read(rows, self.penalty) * (miss > _read(rows, self.penalty_beyond))
        return part


def _read(rows: Rows, amount: Amount) -> Any:
    return rows.column(amount) if isinstance(amount, str) else amount


@lru_cache(maxsize=256)
def cost_metric(cost: Cost) -> Metric:
    return Metric(
        name="cost",
        summary="Mean decision cost per row, as `cost` sets it. Choose it whenever you can put a price on errors.",
        formula="mean(under × max(−e, 0) + over × max(e, 0))",
        loss=cost.total,
        rewards=cost.level,
        range=(-math.inf, math.inf) if cost.loss else NON_NEGATIVE,
    )
