"""One module per question, each with an `ANALYSIS`. None knows another."""

from importlib import import_module

from offby.evaluation.analysis import Analysis

# A run's tables come in this order.
_MODULES = [
    "scores",
    "bias",
    "comparisons",
    "levels",
    "costs",
    "offsets",
    "constant",
    "decomposition",
    "findings",
    "large_errors",
    "tails",
    "checks",
    "timeline",
    "distributions",
]

ANALYSES: list[Analysis] = [import_module(f"{__name__}.{name}").ANALYSIS for name in _MODULES]
