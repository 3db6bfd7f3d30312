"""Where to look for the number that minimises a loss."""

import numpy as np

from offby.aggregates.samples import Histogram

# Dense in the tails, where lopsided costs put their optimum.
_LEVELS = [0.002, 0.01, 0.025, *np.linspace(0.05, 0.95, 13), 0.975, 0.99, 0.998]


def across(histogram: Histogram) -> list[float]:
    """Candidates over the whole distribution."""
    return list(map(histogram.quantile, _LEVELS))
