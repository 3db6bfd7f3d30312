"""Isotonic regression, by pooling adjacent violators. SciPy's takes longer to import than a small run takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, read_only, require_rows

Floats = NDArray[np.float64]


class Steps(NamedTuple):
    means: Floats  # ascending
    weights: Floats


def isotonic_steps(totals: Floats, weights: Floats) -> Steps:
    """Of the closest ascending fit to totals ÷ weights, by least squares. The weights are positive."""
    require_rows(len(totals), weights)
    pooled_totals, pooled_weights = _pool(read_only(totals), read_only(weights))
    return Steps(pooled_totals / pooled_weights, pooled_weights)


@compiled
def _pool(totals: Any, weights: Any) -> Any:
    pooled_totals, pooled_weights, count = np.empty(len(totals)), np.empty(len(totals)), 0
    for i in range(len(totals)):
        total, weight = totals[i], weights[i]
        while count and pooled_totals[count - 1] / pooled_weights[count - 1] >= total / weight:
            count -= 1
            total, weight = total + pooled_totals[count], weight + pooled_weights[count]
        pooled_totals[count], pooled_weights[count] = total, weight
        count += 1
    return pooled_totals[:count], pooled_weights[:count]
