"""Metrics as a ratio of two sums. In that form a value can be found again from stored sums, without any code."""

import math
from dataclasses import dataclass

import numpy as np

from offby.metrics.definition import AlteredSums, Score
from offby.metrics.expression import ONE, Floats


@dataclass(frozen=True)
class Form:
    """value = offset + scale × (numerator ÷ denominator) ^ power"""

    offset: float = 0.0
    scale: float = 1.0
    power: float = 1.0
    per_row: bool = True  # whether the denominator counts the rows

    @property
    def is_mean(self) -> bool:
        return self.per_row and self.power == 1

    def value(self, numerator: Floats, denominator: Floats) -> Floats:
        ratio = numerator / denominator
        return self.offset + self.scale * (ratio if self.power == 1 else ratio**self.power)


@np.errstate(all="ignore")
def form_of(score: Score) -> Form | None:
    """Found by trying the metric on made-up sums. None for one that has no such form, such as R² or a quantile."""
    if not score.has_interval or score.metric.per_series or len(score.totals) != 2:
        return None
    sums = dict(zip(score.totals, np.array([[0, 1, 4, 3, 50], [1, 1, 1, 7, 0.3]]), strict=True))
    values = score.value(AlteredSums(sums.__getitem__))
    offset, scale = values[0], values[1] - values[0]
    power = np.round(np.log((values[2] - offset) / scale) / math.log(4), 9)
    per_row = score.totals[1] == ONE or bool(score.metric.domain and score.totals[1].is_boolean)
    form = Form(float(offset), float(scale), float(power), per_row)
    return form if np.allclose(form.value(*sums.values()), values, 1e-9, 0) and np.isfinite(values).all() else None
