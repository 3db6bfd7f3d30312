"""Metrics of a point prediction."""

import math

import numpy as np

from offby.metrics.definition import Best, Domain, Metric, Statistic, Unit
from offby.metrics.expression import Floats, Truths
from offby.metrics.rows import Rows

NON_NEGATIVE = (0.0, math.inf)


def error(rows: Rows) -> Floats:
    return rows.error


def absolute_error(rows: Rows) -> Floats:
    return np.abs(rows.error)


def squared_error(rows: Rows) -> Floats:
    return rows.error**2


def absolute_actual(rows: Rows) -> Floats:
    return np.abs(rows.actual)


def shortfall(rows: Rows) -> Floats:
    return np.maximum(-rows.error, 0)


def surplus(rows: Rows) -> Floats:
    return np.maximum(rows.error, 0)


def is_under(rows: Rows) -> Truths:
    return rows.error < 0


def is_over(rows: Rows) -> Truths:
    return rows.error > 0


def symmetric_relative_error(rows: Rows) -> Floats:
    size = np.abs(rows.actual) + np.abs(rows.prediction)
    return np.where(size > 0, 2 * np.abs(rows.error) / size, 0)


MAE = Metric(
    name="mae",
    summary="Mean absolute error. Choose it when every unit of error costs the same.",
    formula="mean(abs(e))",
    loss=absolute_error,
    rewards=Statistic.MEDIAN,
    range=NON_NEGATIVE,
    unit=Unit.TARGET,
)
MSE = Metric(
    name="mse",
    summary="Mean squared error. Choose it when losses must add up across slices.",
    formula="mean(e²)",
    loss=squared_error,
    rewards=Statistic.MEAN,
    range=NON_NEGATIVE,
    unit=Unit.SQUARED,
)
RMSE = Metric(
    name="rmse",
    summary="Root mean squared error. Choose it when large misses hurt most, or predictions get added up.",
    formula="sqrt(mean(e²))",
    loss=squared_error,
    value=lambda sums: np.sqrt(sums.mean(squared_error)),
    rewards=Statistic.MEAN,
    range=NON_NEGATIVE,
    unit=Unit.TARGET,
)
R2 = Metric(
    name="r2",
    summary="Share of the actuals' variance that is explained. Choose it to compare with predicting the mean.",
    formula="1 − mean(e²) / var(y)",
    loss=squared_error,
    value=lambda sums: 1 - sums.mean(squared_error) / sums.actual_variance(),
    best=Best.HIGHEST,
    rewards=Statistic.MEAN,
    range=(-math.inf, 1.0),
    undefined="the actuals do not vary",
)
BIAS = Metric(
    name="bias",
    summary="Mean error; negative is underprediction. Choose it to see whether totals come out right.",
    formula="mean(e)",
    value=lambda sums: sums.mean(error),
    best=Best.ZERO,
    rewards=Statistic.MEAN,
    unit=Unit.TARGET,
)
UNDER_RATE = Metric(
    name="under_rate",
    summary="Share of rows underpredicted. Choose it to bound how often you run short.",
    formula="mean(e < 0)",
    value=lambda sums: sums.mean(is_under),
    range=(0.0, 1.0),
    unit=Unit.SHARE,
)
OVER_RATE = Metric(
    name="over_rate",
    summary="Share of rows overpredicted. Choose it to bound how often you are left with too much.",
    formula="mean(e > 0)",
    value=lambda sums: sums.mean(is_over),
    range=(0.0, 1.0),
    unit=Unit.SHARE,
)
MAX_ERROR = Metric(
    name="max_error",
    summary="Largest absolute error. Choose it for a hard limit on any one row.",
    formula="max(abs(e))",
    value=lambda sums: sums.max(absolute_error),
    range=NON_NEGATIVE,
    unit=Unit.TARGET,
)
MEDIAN_AE = Metric(
    name="median_ae",
    summary="Median absolute error. Choose it to describe the typical row, whatever the outliers.",
    formula="median(abs(e))",
    value=lambda sums: sums.quantile(absolute_error, 0.5),
    range=NON_NEGATIVE,
    unit=Unit.TARGET,
)
P90_AE = Metric(
    name="p90_ae",
    summary="The absolute error that nine rows in ten stay within. Choose it for a service level.",
    formula="quantile(abs(e), 0.9)",
    value=lambda sums: sums.quantile(absolute_error, 0.9),
    range=NON_NEGATIVE,
    unit=Unit.TARGET,
)
WAPE = Metric(
    name="wape",
    summary="Absolute error as a share of volume. Choose it for a percentage that survives zero actuals.",
    formula="sum(abs(e)) / sum(abs(y))",
    loss=absolute_error,
    value=lambda sums: sums.total(absolute_error) / sums.total(absolute_actual),
    rewards=Statistic.MEDIAN,
    range=NON_NEGATIVE,
    unit=Unit.SHARE,
    undefined="every actual is zero",
)
MAPE = Metric(
    name="mape",
    summary="Mean absolute percentage error, without zero actuals. It favours low predictions; prefer wape.",
    formula="mean(abs(e) / abs(y))",
    loss=lambda rows: np.abs(rows.error) / np.abs(rows.actual),
    range=NON_NEGATIVE,
    unit=Unit.SHARE,
    domain=Domain(lambda rows: rows.actual != 0, "a zero actual", skipped=True),
)
SMAPE = Metric(
    name="smape",
    summary="Symmetric MAPE; 0 against 0 is no error. Choose it to compare with forecasting competitions.",
    formula="mean(2 abs(e) / (abs(y) + abs(p)))",
    loss=symmetric_relative_error,
    range=(0.0, 2.0),
    unit=Unit.SHARE,
)
OUTCOME_RATE = Metric(
    name="outcome_rate",
    summary="Share of predictions that have an outcome, whatever their weight. Choose it to gate on late outcomes.",
    formula="rows with y / all rows",
    value=lambda sums: sums.outcome_rate(),
    best=Best.HIGHEST,
    range=(0.0, 1.0),
    unit=Unit.SHARE,
)
