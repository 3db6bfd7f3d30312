"""Numbers and lists as people read them, the same in messages, tables and reports."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

MISSING = "(missing)"  # as a label
BIN = re.compile(r"(?:\(-inf|\[(?P<low>-?[0-9]+(?:\.[0-9]+)?)), (?:inf|(?P<high>-?[0-9]+(?:\.[0-9]+)?))\)")

_TITLES = {name: name.upper() for name in ("mae", "mse", "rmse", "wape", "mape", "mase", "rmsse", "rmsle")} | {
    "r2": "R²",
    "smape": "sMAPE",
    "under_rate": "share underpredicted",
    "over_rate": "share overpredicted",
    "max_error": "largest error",
    "median_ae": "median error",
    "p90_ae": "90th-percentile error",
    "outcome_rate": "share with an outcome",
    "relative_bias": "relative bias",
    "poisson_deviance": "Poisson deviance",
    "gamma_deviance": "gamma deviance",
    "tweedie_deviance": "Tweedie deviance",
    "huber": "Huber loss",
    "actual_to_expected": "actual ÷ expected",
    "gini": "Gini",
    "scaled_crps": "scaled CRPS",
    "crossed_rate": "share with crossed forecasts",
    "pinball": "pinball loss",
}
_TITLES_BY_NUMBER = {
    "tweedie_deviance": "Tweedie deviance at power {number}",
    "huber": "Huber loss at {number}",
    "within": "share within {number}",
    "within_share": "share within {share}",
    "pinball": "pinball loss at {share}",
    "observed_level": "share up to the {share} forecast",
    "coverage": "{share} band coverage",
    "interval_width": "{share} band width",
    "interval_score": "{share} band score",
}


def number(value: float | None, digits: int = 4, trim: bool = True) -> str:
    """A value to about `digits` significant digits, with no exponent in the everyday range. Tables keep their zeros."""
    if value is None or not math.isfinite(value):
        return "–"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if trim and "." in text else text


def percent(share: float | None, decimals: int = 1) -> str:
    return "–" if share is None or not math.isfinite(share) else f"{share:,.{decimals}%}"


def amount(value: float, unit: str | None, digits: int = 3) -> str:
    return f"{number(value, digits)} {unit or ''}".rstrip()


def count(n: float, noun: str) -> str:
    return f"{n:,.0f} {noun}{'' if n == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8, last: str = "and") -> str:
    """`a, b and c`, cut after `most` items."""
    names = [str(item) for item in items]
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def from_to(first: str, last: str) -> str:
    """`March to May`, or `March` where both ends are the same."""
    return first if first == last else f"{first} to {last}"


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def suggestion(wrong: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(wrong.casefold(), folded, n=1)
    return f'Did you mean "{folded[nearest[0]]}"?' if nearest else f"The choices are {listing(known, 25)}."


def natural_key(text: str) -> tuple[list[Any], str]:
    """Sorts `store_2` before `store_10`."""
    pieces: list[Any] = re.split(r"([0-9]{1,100})", text.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, text


def statistic(level: float | None) -> str:
    return "mean" if level is None else "median" if level == 0.5 else f"{level:.3g} quantile"


def aim(level: float | None) -> str:
    """What a prediction of the mean, or of that quantile, sets out to be."""
    if level is None:
        return "right on average"
    return "too low as often as too high" if level == 0.5 else f"too low {_share(1 - level, 2)} of the time"


def metric_title(name: str) -> str:
    """A metric's name as a sentence spells it. That of a user's own metric stays as it is."""
    if inner := re.fullmatch(r"(per_series|skill)\((.*)\)", name):
        return f"{metric_title(inner[2])} {inner[1].replace('_', ' ')}"
    if (called := re.fullmatch(r"(\w+)\(([-+.e0-9]+)\)", name)) and called[1] in _TITLES_BY_NUMBER:
        return _TITLES_BY_NUMBER[called[1]].format(number=called[2], share=_share(float(called[2]), 10))
    return _TITLES.get(name, name)


def metric_heading(name: str) -> str:
    """The same, to open a sentence or head a column."""
    title = metric_title(name)
    return title if title.startswith("sMAPE") or (title == name and "_" in name) else sentence(title)


def _share(share: float, digits: int) -> str:
    return f"{number(share * 100, digits)}%"


def label_in_words(label: str) -> str:
    """A bin such as `[10, inf)` as `10 or more`. Any other label stays as it is."""
    if not (ends := BIN.fullmatch(label)):
        return label
    if ends["low"] and ends["high"]:
        return f"{ends['low']} to under {ends['high']}"
    return f"{ends['low']} or more" if ends["low"] else f"under {ends['high']}" if ends["high"] else "any value"


def condition(column: str, label: str | None) -> str:
    """Such as `carrier = EV` or `distance is under 500`."""
    label = MISSING if label is None else label
    return f"{column} is {label_in_words(label)}" if BIN.fullmatch(label) else f"{column} = {label}"


def metric_value(value: float | None, kind: str, unit: str | None = None, digits: int = 4, trim: bool = True) -> str:
    """A value of a metric whose `Unit` is `kind`."""
    if kind == "share":
        return percent(value, 1 if trim else 2)
    suffix = {"target": f" {unit}", "squared": f" {unit}²"}.get(kind, "") if unit and value is not None else ""
    return number(value, digits, trim) + suffix


def round_step(span: float, most: int) -> float:
    """The smallest of 1, 2, 5, 10, 20 and so on that covers `span` in at most `most` steps."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next((power * multiple for multiple in (1, 2, 5) if power * multiple * most >= span), power * 10)


def printable(text: object, longest: int | None = None) -> str:
    """Text without the control characters that could steer a terminal or break a line, cut to a length."""
    clean = re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", str(text))
    return clean if longest is None or len(clean) <= longest else clean[: longest - 1] + "…"
