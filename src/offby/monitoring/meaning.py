"""What a stored value or sum depends on, so that two runs' are set side by side only where they mean the same."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType
from typing import Any

from offby.aggregates.keys import Bins, Periods, Slicing
from offby.config import code
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import Metric, score
from offby.metrics.expression import Node


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def settings_behind(config: Mapping[str, Any], metric: str) -> list[Any]:
    """The settings, as run.json has them, that the metric's values depend on."""
    columns, words = config["columns"], set(re.findall(r"\w+", metric))
    cost = {key: value for key, value in (config["cost"] or {}).items() if key not in ("rationale", "scenarios")}
    training = config["training"] or {}
    scales = [
        columns["scale"],
        columns["rms_scale"],
        training.get("season"),
        *[True] * training.get("from_first_sale", 0),
    ]
    levels = sorted({level for by_level in columns["quantiles"].values() for level in by_level})
    depends = {
        "cost": cost | {"loss": bool(cost.get("loss"))},  # `code_behind` tells one loss from another, wherever it lies
        "mase": scales,
        "rmsse": scales,
        "skill": config["baseline"],
        "per_series": columns["series"],
    }
    depends |= {"scaled_crps": levels} | ({} if "pinball(" in metric else {"pinball": levels})
    return [columns["actual"], columns["weight"], *(value for word, value in depends.items() if word in words)]


def code_behind(settings: ResolvedSettings, metric: Metric) -> str | None:
    """A digest of what the user's own loss or metric computes. None for a metric that has no code of theirs."""
    config, words = settings.config, set(re.findall(r"\w+", metric.name))
    own = [config.cost.loss] if config.cost and config.cost.loss and "cost" in words else []
    given = (entry for entry in config.metrics or () if code.is_import_path(entry) or isinstance(entry, Metric))
    own += [entry for entry in given if code.load(entry).name in words]
    if not own:
        return None
    model = settings.baseline
    levels = tuple((level, Node(f"quantile {level}")) for level, _ in model.quantiles)
    bound = score(metric, replace(model, name="", prediction=Node("prediction"), quantiles=levels))
    terms = [*bound.totals, *bound.maxima, *dict(bound.quantiles), bound.outside]
    formulas = [term.name for term in terms] if all(term.is_formula for term in terms) else None
    # A formula is the same after a new comment. Of code that has none, any edit counts.
    sources = None if formulas else [code.source_of(entry) or _instructions(entry) for entry in own]
    return digest(formulas, sources, [level for _, level in bound.quantiles], _instructions(metric.value))


def of_slicing(slicing: Slicing) -> str:
    return digest(
        [
            [key.column, key.edges if isinstance(key, Bins) else key.by if isinstance(key, Periods) else None]
            for key in slicing
        ]
    )


def _instructions(thing: Any) -> Any:
    """What a function does, as far as that is the same in every process."""
    if isinstance(thing, Metric):
        return [_instructions(thing.loss), _instructions(thing.value)]
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, list(map(_instructions, thing.co_consts))]
    if hasattr(thing, "__code__"):
        captured = [cell.cell_contents for cell in thing.__closure__ or ()] + list(thing.__defaults__ or ())
        named = [thing.__globals__.get(name) for name in thing.__code__.co_names]
        return [_instructions(thing.__code__), [value for value in captured + named if isinstance(value, int | float)]]
    return thing if isinstance(thing, int | float | str | None) else type(thing).__name__
