"""The sums behind the equal-weighted cosine estimator, for many short series at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]


class Energies(NamedTuple):
    """Per series, around its mean."""

    total: Floats  # the sum of squares
    slow: Floats  # the part of it that lies in the slowest cosines
    slowest: Floats  # and in the slowest alone
    lagged: Floats  # the sum of the products of neighbours


def energies(values: Floats, starts: NDArray[Any], cosines: Floats) -> Energies:
    """Series s has the values from `starts[s]` to `starts[s + 1]`, and `cosines[s]` cosines count as slow."""
    require_rows(len(cosines) + 1, starts)
    require_indexes(starts, len(values) + 1, "the starts of series")
    return Energies(*_energies(read_only(values), read_only(starts), read_only(cosines)))


@compiled
def _energies(values: Any, starts: Any, counts: Any) -> Any:
    found = np.zeros((4, len(counts)))
    cosines, known = np.empty((0, 0)), -1
    for s in range(len(counts)):
        u, terms = values[starts[s] : starts[s + 1]], int(counts[s])
        if terms == 0:
            continue
        mean, before, total, lagged = u.mean(), 0.0, 0.0, 0.0
        for value in u:
            total += (value - mean) ** 2
            lagged += (value - mean) * before
            before = value - mean
        found[0, s], found[3, s] = total, lagged
        if terms == len(u) - 1:
            found[1, s] = total
            continue
        if known != len(u) or cosines.shape[1] != terms:
            cosines, known = np.empty((len(u), terms)), len(u)
            for t in range(len(u)):
                first = np.cos(np.pi * (t + 0.5) / len(u))
                before, now = 1.0, first
                for j in range(terms):
                    cosines[t, j] = now
                    before, now = now, 2 * first * now - before
        projections = np.zeros(terms)
        for t in range(len(u)):
            for j in range(terms):
                projections[j] += u[t] * cosines[t, j]
        for value in projections:
            found[1, s] += value**2 * 2 / len(u)
        found[2, s] = projections[0] ** 2 * 2 / len(u)
    return found
