"""The settings of a cost in plain words."""

from collections.abc import Mapping
from typing import Any

from offby.words import amount, number

_SIDES = {"under": "underpredicting", "over": "overpredicting"}
_MISSES = {"under": "an underprediction", "over": "an overprediction", "both": "a miss"}


def cost_terms(settings: Mapping[str, Any], unit: str | None) -> list[str]:
    """A clause for each of these settings, as run.json has them: a whole cost, or what a scenario changes."""

    def size(value: float | str) -> str:
        return _price(value) if isinstance(value, str) else amount(value, unit, 6)

    if loss := settings.get("loss"):
        terms = [f"each row costs what {loss.rpartition('/')[2]} says"]
    else:
        terms = [
            f"{doing} costs {_price(settings[side])} per unit" for side, doing in _SIDES.items() if side in settings
        ]
        terms += ["no loss of your own applies"] * ("loss" in settings)
    if "tolerance" in settings:
        free = settings["tolerance"]
        terms.append(f"each error is free up to {size(free)}" if free else "no error is free")
    if penalty := settings.get("penalty"):
        miss = _MISSES[penalty.get("side", "both")]
        terms.append(f"{miss} beyond {size(penalty['beyond'])} costs {_price(penalty['amount'])} more")
    elif "penalty" in settings:
        terms.append("there is no penalty")
    for bound, clause in (("capacity", "are capped at"), ("floor", "are raised to at least")):
        if bound in settings:
            limit = settings[bound]
            terms.append(f"there is no {bound}" if limit is None else f"predictions {clause} {size(limit)}")
    return terms


def _price(value: float | str) -> str:
    return f'the value of "{value}"' if isinstance(value, str) else number(value, 6)
