"""Metrics for many series of different scale, and the two ways to derive one metric from another."""

import math
from dataclasses import replace

import numpy as np

from offby.errors import ConfigError
from offby.metrics.definition import Best, Domain, Metric, Statistic, Sums, Unit
from offby.metrics.expression import Floats
from offby.metrics.point import NON_NEGATIVE
from offby.metrics.rows import Rows

_NO_SCALE = "a missing or zero scale"


def squared_scaled_error(rows: Rows) -> Floats:
    return (rows.error / rows.scale(rms=True)) ** 2


MASE = Metric(
    name="mase",
    summary="MAE in units of each series' naive error. Choose it across series of different scale.",
    formula="mean(abs(e) / scale)",
    loss=lambda rows: np.abs(rows.error) / rows.scale(),
    rewards=Statistic.MEDIAN,
    range=NON_NEGATIVE,
    domain=Domain(lambda rows: rows.scale() > 0, _NO_SCALE, skipped=True),
)
RMSSE = Metric(
    name="rmsse",
    summary="RMSE in units of each series' naive error. Choose it for intermittent series.",
    formula="sqrt(mean((e / scale)²))",
    loss=squared_scaled_error,
    value=lambda sums: np.sqrt(sums.mean(squared_scaled_error)),
    rewards=Statistic.MEAN,
    range=NON_NEGATIVE,
    domain=Domain(lambda rows: rows.scale(rms=True) > 0, _NO_SCALE, skipped=True),
)


def skill(metric: Metric) -> Metric:
    if metric.best is not Best.LOWEST:
        raise ConfigError(f"Skill needs a metric whose lowest value is best, and {metric.name} is not one.")

    if metric.per_series:
        raise ConfigError("Skill is taken before the mean over series, not after it: write per_series(skill(m)).")

    def value(sums: Sums) -> Floats:
        return 1 - metric.of(sums) / metric.of(sums.baseline)

    return replace(
        metric,
        name="skill",
        summary="Share of the baseline's metric m that the model removes. Choose it to report progress.",
        formula="1 − m(model) / m(baseline)",
        value=value,
        best=Best.HIGHEST,
        range=(-math.inf, 1.0),
        unit=Unit.SHARE,
        undefined="the baseline scores zero",
    )


def per_series(metric: Metric) -> Metric:
    return replace(
        metric,
        name="per_series",
        summary="Metric m within each series, then their mean. Choose it so that no series counts more for its size.",
        formula="mean over series of m",
        per_series=True,
    )
