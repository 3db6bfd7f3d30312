"""Metrics of quantile predictions."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from offby.metrics.definition import Best, Domain, Metric, Unit
from offby.metrics.expression import Floats, Truths, in_halves
from offby.metrics.point import NON_NEGATIVE, absolute_actual
from offby.metrics.rows import Rows

_PREDICTED = Domain(lambda rows: rows.has_quantiles, "a missing bound")


def _pinball(rows: Rows, level: float) -> Floats:
    error = rows.quantile(level) - rows.actual
    return (1 - level) * np.maximum(error, 0) + level * np.maximum(-error, 0)


class _Band(NamedTuple):
    low: Floats
    high: Floats


def _band(rows: Rows, nominal: float) -> _Band:
    return _Band(rows.quantile((1 - nominal) / 2), rows.quantile((1 + nominal) / 2))


def is_crossed(rows: Rows) -> Any:
    crossings = [rows.quantile(low) > rows.quantile(high) for low, high in pairwise(rows.levels)]
    return in_halves(np.logical_or, crossings) if crossings else 0


def _mean_pinball(rows: Rows) -> Floats:
    return in_halves(np.add, [_pinball(rows, level) for level in rows.levels]) * (1 / len(rows.levels))


def pinball(level: float | None = None) -> Metric:
    def loss(rows: Rows) -> Floats:
        return _mean_pinball(rows) if level is None else _pinball(rows, level)

    return Metric(
        name="pinball",
        summary="Pinball loss at level k, or without k its mean over the levels. Choose it to rank quantile models.",
        formula="mean(max((1 − k) e, −k e))",
        loss=loss,
        rewards=level,
        range=NON_NEGATIVE,
        unit=Unit.TARGET,
        domain=_PREDICTED,
    )


def observed_level(level: float) -> Metric:
    def at_or_below(rows: Rows) -> Truths:
        return rows.actual <= rows.quantile(level)

    return Metric(
        name="observed_level",
        summary="Share of actuals at or below the k quantile. Choose it to check one level's calibration.",
        formula="mean(y ≤ q(k))",
        value=lambda sums: sums.mean(at_or_below),
        best=Best.ZERO,
        nominal=level,
        rewards=level,
        range=(0.0, 1.0),
        unit=Unit.SHARE,
        domain=_PREDICTED,
    )


def coverage(nominal: float) -> Metric:
    def covered(rows: Rows) -> Truths:
        low, high = _band(rows, nominal)
        return (low <= rows.actual) & (rows.actual <= high)

    return Metric(
        name="coverage",
        summary="Share of actuals inside the central band of size k. Choose it to check that the band is honest.",
        formula="mean(low ≤ y ≤ high)",
        value=lambda sums: sums.mean(covered),
        best=Best.ZERO,
        nominal=nominal,
        range=(0.0, 1.0),
        unit=Unit.SHARE,
        domain=_PREDICTED,
    )


def interval_width(nominal: float) -> Metric:
    def width(rows: Rows) -> Floats:
        low, high = _band(rows, nominal)
        return high - low

    return Metric(
        name="interval_width",
        summary="Mean width of the central band of size k. Choose it between models of equal coverage.",
        formula="mean(high − low)",
        value=lambda sums: sums.mean(width),
        unit=Unit.TARGET,
        domain=_PREDICTED,
    )


def interval_score(nominal: float) -> Metric:
    tail = (1 - nominal) / 2
    return Metric(
        name="interval_score",
        summary="Width plus a charge for misses. Choose it to weigh a band's coverage against its width.",
        formula="mean(high − low + 2 (max(low − y, 0) + max(y − high, 0)) / (1 − k))",
        loss=lambda rows: (_pinball(rows, tail) + _pinball(rows, 1 - tail)) * (1 / tail),
        range=NON_NEGATIVE,
        unit=Unit.TARGET,
        domain=_PREDICTED,
    )


SCALED_CRPS = Metric(
    name="scaled_crps",
    summary="Twice the mean pinball loss, as a share of volume. Choose it to rank whole bands across scales.",
    formula="2 sum(mean pinball over the levels) / sum(abs(y))",
    loss=_mean_pinball,
    value=lambda sums: 2 * sums.total(_mean_pinball) / sums.total(absolute_actual),
    range=NON_NEGATIVE,
    unit=Unit.SHARE,
    domain=_PREDICTED,
    undefined="every actual is zero",
)
CROSSED_RATE = Metric(
    name="crossed_rate",
    summary="Share of rows where a lower quantile exceeds a higher one. Choose it to gate on consistency.",
    formula="mean(any q(a) > q(b) for a < b)",
    value=lambda sums: sums.mean(is_crossed),
    range=(0.0, 1.0),
    unit=Unit.SHARE,
    domain=_PREDICTED,
)
