"""Counts of rows below, within and above a bracket of values for each slice, by which a quantile is narrowed down."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]

WEIGHT, LEAST, GREATEST = range(3)  # the parts of a bin


def empty_bins(brackets: int, bins: int) -> Floats:
    """Each bracket's first and last bin are for the rows outside it."""
    return np.tile([0, np.inf, -np.inf], (brackets, bins + 2, 1))


def count_in_bins(bins: Floats, ends: Floats, brackets: NDArray[Any], values: Floats, weights: Floats) -> None:
    """`ends` has each bracket's lowest and highest value. A row whose bracket is `len(ends)` has none."""
    require_rows(len(values), brackets, weights)
    require_rows(len(ends), bins[:, 0, GREATEST], ends[:, 1])
    require_indexes(brackets, len(ends) + 1, "brackets")
    _count(bins, read_only(ends), read_only(brackets), read_only(values), read_only(weights))


@compiled
def _count(bins: Any, ends: Any, brackets: Any, values: Any, weights: Any) -> None:
    inner = bins.shape[1] - 2
    for i in range(len(values)):
        bracket, value = brackets[i], values[i]
        if bracket == len(ends) or not weights[i] > 0 or value != value:
            continue
        low, high = ends[bracket, 0], ends[bracket, 1]
        place = (value > high) * (inner + 1)
        if (value >= low) & (value <= high):
            share = (value / 2 - low / 2) / (high / 2 - low / 2)  # halved, since the width may overflow
            place = inner if value == high else 1 + (min(int(share * inner), inner - 1) if share > 0 else 0)
        bins[bracket, place, WEIGHT] += weights[i]
        bins[bracket, place, LEAST] = min(bins[bracket, place, LEAST], value)
        bins[bracket, place, GREATEST] = max(bins[bracket, place, GREATEST], value)
