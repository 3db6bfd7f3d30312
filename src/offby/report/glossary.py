"""What the metrics and the other words of the field mean, for a reader who knows no statistics."""

import re
from collections.abc import Mapping
from typing import Any

from offby.words import metric_title, metric_value

WORDS = {
    "gate": "A limit that a model must keep to be shipped.",
    "baseline": "The model to beat. It is kept unless another is clearly better.",
    "slice": "A group of rows, such as those of one region.",
    "level": "A way to add up actuals and predictions before they are compared, such as by week.",
    "band": "A range around the forecast that promises to hold a share of the actuals.",
    "offset": "One amount that is added to every prediction.",
    "recalibrating": "Correcting the size of the predictions, and keeping their order.",
}
_MEANINGS = {
    "mae": "The average size of a miss, whether too high or too low",
    "mse": "The average of the squared misses, so large misses count far more",
    "rmse": "The size of a typical miss, with large misses counting far more",
    "r2": "How much of the variation in the actuals is explained: 1 is all, and 0 is no better than their average",
    "bias": "The average of prediction minus actual: below zero, predictions are too low",
    "under_rate": "How often the prediction was too low",
    "over_rate": "How often the prediction was too high",
    "max_error": "The largest single miss",
    "median_ae": "Half of the misses are smaller than this",
    "p90_ae": "Nine misses in ten are smaller than this",
    "wape": "All misses together, as a share of all actuals",
    "mape": "The average miss as a share of its own actual",
    "smape": "The average miss as a share of the midpoint of actual and prediction",
    "outcome_rate": "How many of the predictions have an actual to be judged by",
    "rmsle": "The typical miss as a ratio: 0.1 is about 10% off",
    "relative_bias": "By what share the total is off: below zero, it is too low",
    "poisson_deviance": "A measure of misses that suits counts",
    "gamma_deviance": "A measure of misses that suits amounts, by ratio rather than by difference",
    "tweedie_deviance": "A measure of misses that suits amounts which are often zero",
    "actual_to_expected": "Total actual over total prediction: above 1, predictions are too low",
    "gini": "How well the predictions put the rows in order, from low to high: 0 is no better than chance",
    "scaled_crps": "How far the whole range of forecasts is from the actuals, as a share of them",
    "crossed_rate": "How often a low forecast lies above a high one",
    "mase": "The average miss against that of repeating an earlier value: below 1 beats that",
    "rmsse": "The typical miss against that of repeating an earlier value, with large misses counting far more",
    "cost": "What the misses cost on average, at the prices that were set for too low and too high",
    "huber": "A measure of misses that limits the pull of outliers",
    "within": "How often the miss was no larger than that",
    "within_share": "How often the miss was no larger than that share of the actual",
    "pinball": "The average miss of a low or high forecast, with more weight on the side that it should seldom miss on",
    "observed_level": "How often the actual was at or below the forecast that should be reached that often",
    "coverage": "How often the actual fell inside the band",
    "interval_width": "The average distance between the band's ends",
    "interval_score": "The band's width, plus a charge for each actual outside it",
    "skill": "The share of the baseline's {} that the model removes",
    "per_series": "{} within each series, and then their average",
}


def meaning(metric: str, about: Mapping[str, Any]) -> str:
    """`about` is the metric's entry in run.json. Of a user's own metric, only the better direction is known."""
    name, inner = re.fullmatch(r"(?s)([^(]*)\(?(.*?)\)?", metric).groups()  # type: ignore[union-attr]
    better = {"lowest": "Lower is better.", "highest": "Higher is better."}.get(about["best"])
    better = better or f"The closer to {metric_value(about['nominal'], about['unit']).replace('.0%', '%')}, the better."
    better = "A low share is bought with misses on the other side." if name in ("under_rate", "over_rate") else better
    return f"{_MEANINGS[name].format(metric_title(inner))}. {better}" if name in _MEANINGS else better
