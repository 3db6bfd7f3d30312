"""Metrics for targets with a long tail or many zeros: demand, prices, claims."""

import numpy as np

from offby.errors import ConfigError
from offby.metrics.definition import Best, Domain, Metric, Statistic, Unit
from offby.metrics.expression import Floats
from offby.metrics.point import NON_NEGATIVE, absolute_actual, error
from offby.metrics.rows import Rows


def squared_log_error(rows: Rows) -> Floats:
    return (np.log1p(rows.prediction) - np.log1p(rows.actual)) ** 2


def _deviance(name: str, power: float, summary: str, formula: str) -> Metric:
    def loss(rows: Rows) -> Floats:
        y, p = rows.actual, rows.prediction
        if power == 1:
            half = np.where(y > 0, y * np.log(y / p), 0) + rows.error
        elif power == 2:
            half = np.log(p / y) + y / p - 1
        else:
            a, b = 1 - power, 2 - power
            half = y**b / (a * b) - y * p**a / a + p**b / b
        return 2 * np.maximum(half, 0)  # rounding can leave a perfect row just below zero

    if power < 2:
        domain = Domain(lambda r: (r.actual >= 0) & (r.prediction > 0), "an actual below 0 or a prediction not above 0")
    else:
        domain = Domain(lambda r: (r.actual > 0) & (r.prediction > 0), "an actual or a prediction not above 0")
    return Metric(
        name=name,
        summary=summary,
        formula=formula,
        loss=loss,
        rewards=Statistic.MEAN,
        range=NON_NEGATIVE,
        domain=domain,
    )


RMSLE = Metric(
    name="rmsle",
    summary="RMSE on the log scale. Choose it when ratios matter more than differences.",
    formula="sqrt(mean((log(1 + p) − log(1 + y))²))",
    loss=squared_log_error,
    value=lambda sums: np.sqrt(sums.mean(squared_log_error)),
    range=NON_NEGATIVE,
    domain=Domain(lambda rows: (rows.actual > -1) & (rows.prediction > -1), "an actual or a prediction of -1 or less"),
)
RELATIVE_BIAS = Metric(
    name="relative_bias",
    summary="Bias as a share of volume. Choose it to compare bias between slices of different size.",
    formula="sum(e) / sum(abs(y))",
    value=lambda sums: sums.total(error) / sums.total(absolute_actual),
    best=Best.ZERO,
    rewards=Statistic.MEAN,
    unit=Unit.SHARE,
    undefined="every actual is zero",
)
POISSON_DEVIANCE = _deviance(
    "poisson_deviance", 1, "Mean Poisson deviance. Choose it for counts.", "mean(2 (y log(y / p) − y + p))"
)
GAMMA_DEVIANCE = _deviance(
    "gamma_deviance",
    2,
    "Mean gamma deviance. Choose it for positive amounts whose spread grows with their size.",
    "mean(2 (log(p / y) + y / p − 1))",
)


def tweedie_deviance(power: float = 1.5) -> Metric:
    if power < 1:
        raise ConfigError("The power of tweedie_deviance must be at least 1. Power 0 is mse.")
    return _deviance(
        "tweedie_deviance",
        power,
        "Mean Tweedie deviance of power k (1.5 by default). Choose it for amounts with many exact zeros.",
        "mean(2 (y^(2−k) / ((1−k)(2−k)) − y p^(1−k) / (1−k) + p^(2−k) / (2−k)))",
    )


def huber(delta: float = 1.0) -> Metric:
    if delta <= 0:
        raise ConfigError("The delta of huber must be above 0.")

    def loss(rows: Rows) -> Floats:
        size = np.abs(rows.error)
        return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))

    return Metric(
        name="huber",
        summary="Squared up to k (1 by default), linear beyond. Choose it to limit the pull of outliers.",
        formula="mean(e² / 2 if abs(e) ≤ k else k (abs(e) − k / 2))",
        loss=loss,
        range=NON_NEGATIVE,
        unit=Unit.SQUARED,
    )


def _share_within(name: str, tolerance: float, relative: bool, summary: str, formula: str) -> Metric:
    def miss(rows: Rows) -> object:
        # 1.1 − 1.0 is a hair above 0.1 in binary; a user who typed those numbers means that it is within.
        slack = 4e-16 * (np.abs(rows.actual) + np.abs(rows.prediction))
        return np.abs(rows.error) > (tolerance * np.abs(rows.actual) if relative else tolerance) + slack

    return Metric(
        name=name,
        summary=summary,
        formula=formula,
        loss=miss,
        value=lambda sums: 1 - sums.mean(miss),
        best=Best.HIGHEST,
        range=(0.0, 1.0),
        unit=Unit.SHARE,
    )


def within(tolerance: float) -> Metric:
    summary = "Share of rows within k units. Choose it when a small miss is as good as none."
    return _share_within("within", tolerance, False, summary, "mean(abs(e) ≤ k)")


def within_share(tolerance: float) -> Metric:
    summary = "Share of rows within the share k of the actual. Choose it for a promise such as ±10%."
    return _share_within("within_share", tolerance, True, summary, "mean(abs(e) ≤ k abs(y))")
