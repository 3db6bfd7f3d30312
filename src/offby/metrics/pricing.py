"""Metrics of a price or a rate, as actuaries judge one."""

from offby.metrics.definition import Best, Domain, Metric, Statistic, prediction_of
from offby.metrics.expression import Floats
from offby.metrics.rows import Rows


def actual(rows: Rows) -> Floats:
    return rows._as_rate(rows.actual)


ACTUAL_TO_EXPECTED = Metric(
    name="actual_to_expected",
    summary="Total actual over total prediction, so above 1 is too low. Choose it to see where a price falls short.",
    formula="sum(y) / sum(p)",
    value=lambda sums: sums.total(actual) / sums.total(prediction_of),
    best=Best.ZERO,
    nominal=1.0,
    rewards=Statistic.MEAN,
    undefined="the predictions sum to zero",
    long_tailed=True,
)
GINI = Metric(
    name="gini",
    summary="How well the predictions put the rows in order, whatever their level. Choose it to rank risks.",
    formula="1 − 2 × the area under the Lorenz curve of y in order of p",
    value=lambda sums: sums.gini(),
    best=Best.HIGHEST,
    range=(-1.0, 1.0),
    domain=Domain(lambda rows: actual(rows) >= 0, "a negative actual"),
    undefined="every actual is zero",
)
