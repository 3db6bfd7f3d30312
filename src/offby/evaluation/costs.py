"""The cost of each scenario, from its settings."""

from typing import Any

from offby.config import code
from offby.config.settings import Config, Scenario
from offby.errors import ConfigError
from offby.metrics.cost import Cost

_RATES = {"over", "under", "tolerance", "penalty"}


def costs_of(config: Config) -> dict[str, Cost]:
    """By scenario, `base` first."""
    if not config.cost:
        return {}
    base = {key: getattr(config.cost, key) for key in config.cost.model_fields_set & set(Scenario.model_fields)}
    changes = {
        name: {key: getattr(scenario, key) for key in scenario.model_fields_set}
        for name, scenario in config.cost.scenarios.items()
    }
    return {name: _cost(name, base, changes.get(name, {})) for name in ["base", *changes]}


def _cost(scenario: str, base: dict[str, Any], change: dict[str, Any]) -> Cost:
    """A scenario keeps what it does not change or set to null, but a loss function and rates replace each other."""
    subject = "`cost`" if scenario == "base" else f'Scenario "{scenario}"'
    replaced = {"loss"} if _RATES & set(change) else set()
    if change.get("loss"):
        replaced = _RATES
    given = {key: value for key, value in base.items() if key not in replaced} | change
    given = {key: value for key, value in given.items() if value is not None}
    if "loss" in given and _RATES & set(given):
        raise ConfigError(f"{subject} has both a `loss` function and rates. The function replaces them, so keep one.")
    if "loss" in given:
        given["loss"] = code.load(given["loss"])
        if not callable(given["loss"]):
            raise ConfigError(f"The `loss` of {subject} must be a function of (actual, prediction).")
    if penalty := given.pop("penalty", None):
        sides = ("under", "over") if penalty.side == "both" else (penalty.side,)
        given |= {"penalty": penalty.amount, "penalty_beyond": penalty.beyond, "penalty_sides": sides}
    cost = Cost(**given)
    if isinstance(cost.floor, float) and isinstance(cost.capacity, float) and cost.floor > cost.capacity:
        raise ConfigError(f"{subject} has its `floor` above its `capacity`.")
    return cost
