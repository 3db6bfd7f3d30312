"""What forecasting libraries write beside a model's column, and which quantile each such column holds.

Nixtla has ETS-lo-80, NHITS-hi-80.0, NHITS-median, NHITS_ql0.1 and TimeGPT-q-10, and Prophet yhat_lower. The plainer
pred_upper and forecast_q90 are common too.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

PROPHETS_BAND = 80  # percent, unless its `interval_width` was set

_NUMBER = r"\d+(?:\.\d+)?"
_BOUND = re.compile(
    rf"""(?isx)(?P<model>.+?)
    (?: -(?P<side>lo|hi)-(?P<band>{_NUMBER})
      | [-_\ ](?P<end>lower|upper)(?:[-_\ ](?:bound|(?P<size>{_NUMBER})))?
      | [-_]ql?-?(?P<level>{_NUMBER})
      | -(?P<median>median) )"""
)


@dataclass(frozen=True)
class Bound:
    model: str
    level: float | None  # None where the name does not say


def bound_named(column: str) -> Bound | None:
    if not (found := _BOUND.fullmatch(column)):
        return None
    level = 0.5 if found["median"] else _share(found["level"])
    if side := found["side"] or found["end"]:
        band = _share(found["band"] or found["size"] or (str(PROPHETS_BAND) if found["model"] == "yhat" else None))
        level = band and (1 - band if side.lower().startswith("lo") else 1 + band) / 2
    return Bound(found["model"], level and round(level, 12))


def quantiles_among(columns: Iterable[str]) -> dict[str, dict[float, str]]:
    """By model and level, as `columns.quantiles` has them."""
    found: dict[str, dict[float, str]] = {}
    for column in columns:
        if (bound := bound_named(column)) and bound.level:
            found.setdefault(bound.model, {}).setdefault(bound.level, column)
    return {model: dict(sorted(levels.items())) for model, levels in found.items()}


def _share(number: str | None) -> float | None:
    """`0.9` and `90` are the same. `025` could be 2.5% or 25%."""
    if not number or re.fullmatch(r"0\d\d+", number):
        return None
    share = float(number) if number.startswith("0.") else float(number) / 100
    return share if 0 < share < 1 else None
