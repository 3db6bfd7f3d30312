"""Whether two sides say the same of an event."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offby.metrics.expression import Floats, Truths
from offby.reading.matching.feeds import comparable
from offby.reading.values import truths

_ROUNDING = 1e-12  # relative: above what arithmetic or 15 printed digits lose, and far below a cent in a billion
_EXACT = 2.0**53  # floats hold every whole number up to here


@dataclass(frozen=True)
class Reconciled:
    values: pa.Array  # the first side's, or the second's where the first has none or has it less precisely
    differs: Truths | None


def reconcile(first: pa.Array, second: pa.Array) -> Reconciled:
    if first.equals(second):
        return Reconciled(first, None)
    if pa.types.is_floating(first.type):
        return _reconcile_numbers(first, second)
    differs = truths(pc.not_equal(comparable(first), comparable(second)))
    return Reconciled(pc.coalesce(first, second) if first.null_count else first, differs if differs.any() else None)


@np.errstate(all="ignore")
def _reconcile_numbers(first: pa.Array, second: pa.Array) -> Reconciled:
    a, b = (values.cast(pa.float64()).to_numpy(zero_copy_only=False) for values in (first, second))
    values = np.where(np.isnan(a), b, a)
    rows = np.flatnonzero((values != b) & ~np.isnan(b))
    if not len(rows):
        return Reconciled(pa.array(values), None)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    typical = np.median(sizes) if len(sizes) else 1.0  # a sum that should be zero is off by a share of its terms
    a, b = a[rows], b[rows]
    counts = _is_whole(a) & _is_whole(b)
    near = np.abs(a - b) <= _ROUNDING * np.maximum(np.minimum(np.abs(a), np.abs(b)), typical)
    first_is_rounded = _is_float32_of(a, b, first.type)
    values[rows[first_is_rounded]] = b[first_is_rounded]
    differs = np.zeros(len(values), bool)
    differs[rows] = ~((near & ~counts) | first_is_rounded | _is_float32_of(b, a, second.type))
    return Reconciled(pa.array(values), differs if differs.any() else None)


def _is_whole(values: Floats) -> Truths:
    return (values == np.floor(values)) & (np.abs(values) <= _EXACT)


def _is_float32_of(rounded: Floats, exact: Floats, stored_as: pa.DataType) -> Truths:
    """A value may have been a float32 on its way, but a whole number such as 1e9 does not show it by being one."""
    single = exact.astype(np.float32)
    printed = pa.array(single).cast(pa.string()).cast(pa.float64()).to_numpy()  # as a CSV file has it
    return ((rounded == single) | (rounded == printed)) & ((stored_as == pa.float32()) | ~_is_whole(rounded))
