"""offby: which regression model to ship, how sure that is, where it fails and what that costs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offby.errors import ConfigError, GateFailed, InputRefused, OffbyError, PassingFault
from offby.version import __version__

if TYPE_CHECKING:
    from offby.api import Result, compare, evaluate, history, load, schema
    from offby.metrics.definition import Best, Domain, Metric, Statistic, Unit
    from offby.orchestration.flow import evaluation_flow
    from offby.orchestration.triggering import trigger

__all__ = [
    "Best",
    "ConfigError",
    "Domain",
    "GateFailed",
    "InputRefused",
    "Metric",
    "OffbyError",
    "PassingFault",
    "Result",
    "Statistic",
    "Unit",
    "__version__",
    "compare",
    "evaluate",
    "evaluation_flow",
    "history",
    "load",
    "schema",
    "trigger",
]

# Loaded on first use, so that `offby --help` needs no pandas and `offby.evaluate` no Prefect.
_HOMES = {
    **dict.fromkeys(["Result", "compare", "evaluate", "history", "load", "schema"], "offby.api"),
    **dict.fromkeys(["Best", "Domain", "Metric", "Statistic", "Unit"], "offby.metrics.definition"),
    "evaluation_flow": "offby.orchestration.flow",
    "trigger": "offby.orchestration.triggering",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offby' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
