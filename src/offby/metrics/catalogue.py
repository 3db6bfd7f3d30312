"""Every built-in metric, and the names that settings call them by."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from offby.errors import ConfigError
from offby.metrics import point, pricing, quantiles, series, skewed
from offby.metrics.definition import Metric
from offby.words import suggestion

# A metric defined at the top level of one of these modules is registered by that alone.
PLAIN: dict[str, Metric] = {
    member.name: member
    for module in (point, skewed, pricing, quantiles, series)
    for member in vars(module).values()
    if isinstance(member, Metric)
}
_BY_LEVEL = [
    quantiles.pinball,
    quantiles.observed_level,
    quantiles.coverage,
    quantiles.interval_width,
    quantiles.interval_score,
]
BY_NUMBER: dict[str, Callable[..., Metric]] = {
    factory.__name__: factory
    for factory in (skewed.tweedie_deviance, skewed.huber, skewed.within, skewed.within_share, *_BY_LEVEL)
}
BY_METRIC: dict[str, Callable[[Metric], Metric]] = {"skill": series.skill, "per_series": series.per_series}
DEFAULTS = ["mae", "mse", "rmse", "r2", "bias", "under_rate", "max_error", "median_ae", "p90_ae", "wape", "mape"]


def find(text: str, own: Mapping[str, Metric]) -> Metric:
    """The metric that `text` names, such as `mae`, `huber(2)` or `per_series(mase)`."""
    if text in own:
        return own[text]
    parsed = re.fullmatch(r"\s*(\w+)\s*(?:\((.+)\))?\s*", text)
    name, argument = (parsed[1].lower(), parsed[2]) if parsed else (text, None)
    if argument is None and (name in own or name in PLAIN):
        return own.get(name) or PLAIN[name]
    if name in BY_METRIC:
        return _of_metric(name, find((argument or "mae").strip(), own))
    if name in BY_NUMBER:
        return _of_number(name, argument)
    if name == "cost":
        raise ConfigError("The metric `cost` needs the `cost` setting, such as `cost: {over: 1, under: 5}`.")
    raise ConfigError(f'There is no metric "{text}". {suggestion(name, [*own, *PLAIN, *BY_NUMBER, *BY_METRIC])}')


def bands_of(levels: Sequence[float]) -> list[float]:
    """The sizes of the central bands that these quantile levels make."""
    lows = (low for low in levels if low < 0.5 and any(math.isclose(1 - low, high) for high in levels))
    return [float(f"{1 - 2 * low:.11g}") for low in lows]


def band_names(levels: Sequence[float]) -> list[str]:
    """The metrics that suit the bands around a point prediction."""
    names = ("coverage", "interval_width", "interval_score")
    return [*(f"{name}({band:.11g})" for band in bands_of(levels) for name in names), "scaled_crps"]


def quantile_names(levels: Sequence[float]) -> list[str]:
    """The metrics that suit models with these quantile levels."""
    by_level = (f"{name}({level:.12g})" for name in ("pinball", "observed_level") for level in levels)
    return ["pinball", *by_level, *band_names(levels), "crossed_rate"]


@lru_cache(maxsize=256)
def _of_metric(name: str, inner: Metric) -> Metric:
    return replace(BY_METRIC[name](inner), name=f"{name}({inner.name})")


@lru_cache(maxsize=256)
def _of_number(name: str, argument: str | None) -> Metric:
    make = BY_NUMBER[name]
    [parameter] = inspect.signature(make).parameters.values()
    if argument is None and parameter.default is not parameter.empty:
        return make()
    try:
        value = float(argument or "")
    except ValueError:
        value = math.nan
    if make in _BY_LEVEL and not 0 < value < 1:
        raise ConfigError(f"The metric {name} needs a level between 0 and 1, as in {name}(0.8).")
    if not 0 <= value < math.inf:
        raise ConfigError(f"The metric {name} needs its {parameter.name} as a number, as in {name}(2).")
    return replace(make(value), name=f"{name}({value:.12g})")
