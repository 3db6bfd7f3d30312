"""Where to look for the number that minimises a loss."""

import numpy as np

from offby.aggregates.samples import Histogram

# Dense in the tails, where lopsided costs put their optimum.
_LEVELS = [0.002, 0.01, 0.025, *np.linspace(0.05, 0.95, 13), 0.975, 0.99, 0.998]
_CROWDED = 0.02  # of the weight: a bucket with more does not pin its quantile down
_BUCKET_WIDTH = 1 / 128  # of its value


def across(histogram: Histogram) -> list[float]:
    """Candidates over the whole distribution."""
    return list(map(histogram.quantile, _LEVELS))


def around_quantile(histogram: Histogram, level: float) -> list[float]:
    """The quantile alone or, where its bucket holds too many rows to pin it down, candidates across that bucket."""
    value = histogram.quantile(level)
    if histogram.exact or histogram.weights[histogram.values == value].sum() < _CROWDED * histogram.weights.sum():
        return [value]
    return sorted({value, *(value * (1 + np.linspace(-1, 1, 21) * _BUCKET_WIDTH)).tolist()})
