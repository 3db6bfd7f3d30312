"""The equal-weighted cosine estimator's inner loop."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from offby.compiled.jit import compiled, read_only, require_indexes, require_rows

Floats = NDArray[np.float64]


def energy_in_cosines(influence: Floats, starts: NDArray[Any], df: Floats) -> Floats:
    """Per slice, the squared projections of the influences on the `df` slowest cosines.

    All the cosines together give the plain sum of squares around the mean, and so the plain jackknife.
    Slice s has the influences from `starts[s]` to `starts[s + 1]`.
    """
    require_rows(len(df) + 1, starts)
    require_indexes(starts, len(influence) + 1, "the starts of slices")
    return _energy(read_only(influence), read_only(starts), read_only(df))


@compiled
def _energy(influence: Any, starts: Any, df: Any) -> Any:
    energy = np.zeros(len(df))
    cosines, known = np.empty((0, 0)), -1
    for s in range(len(df)):
        u, terms = influence[starts[s] : starts[s + 1]], int(df[s])
        if terms == 0:
            continue
        if terms == len(u) - 1:
            mean = u.mean()
            for value in u:
                energy[s] += (value - mean) ** 2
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
            energy[s] += value**2 * 2 / len(u)
    return energy
